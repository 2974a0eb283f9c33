"""fni.tex. It needs no package but booktabs, so it continues in a further float where a page is full."""

import itertools
import math
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from sciworld_lib.report import summary
from sciworld_lib.report.latex.escapes import prose, signed, width_of
from sciworld_lib.report.leaderboard import Leaderboard, Line
from sciworld_lib.text import shown

_HEADER = ("FNI", "95% interval", "median", "gain", "wins", "papers", "runs", "cost $")
# At \scriptsize, `article` has at least this many em in a line, and room for this many lines in a float.
_WIDTH = 42
_HEIGHT = 50
_GAP = 0.6  # Columns are at least this many em apart.
_LONGEST_WORD = 20  # This is in em.
_LONGEST_PARAGRAPH = 1000  # This is in characters.
_UNKNOWN = "\N{EN DASH}"


class _Block(NamedTuple):
    """Code that stays on one page, with the number of lines that it fills. A note has no heading."""

    code: str
    height: int
    heading: str = ""


def as_latex(board: Leaderboard) -> str:
    has_servers = bool(board.servers.shares)
    header = (*_HEADER, "GPU h") if has_servers else _HEADER
    numbers = [_numbers(line, has_servers) for line in board.lines]
    widths = [max(map(width_of, column)) + _GAP for column in zip(header, *numbers, strict=True)]
    blocks = [*_rows(board.lines, numbers, room=_WIDTH - sum(widths)), *_notes(board)]
    code = [r"% Needs \usepackage{booktabs}."]
    for number, page in enumerate(_pages(blocks)):
        code += [r"\begin{table*}[tp]", r"\centering"]
        if number:
            code.append(r"Table~\ref{tab:fni}, continued.\par")
        else:
            code.append(r"\caption{FNI of each agent.}\label{tab:fni}")
        code.append(r"\smallskip\scriptsize")
        if rows := [block for block in page if block.heading]:
            code += _tabular(header, rows)
        code += [r"\par\smallskip\raggedright", *(block.code for block in page if not block.heading)]
        code.append(r"\end{table*}")
    return "\n".join([*code, ""])


def _numbers(line: Line, has_servers: bool) -> list[str]:
    has_interval = line.fni_low is not None and line.fni_high is not None
    cost_form = ",.0f" if (line.cost_usd or 0) >= 1000 else ".2f"
    hours = _UNKNOWN if line.server_gpu_hours is None else shown(line.server_gpu_hours, ",.1f")
    return [
        _score(line.fni),
        f"[{_score(line.fni_low)}, {_score(line.fni_high)}]" if has_interval else _UNKNOWN,
        _score(line.median),
        _UNKNOWN if line.bounded_gain is None else f"{signed(100 * line.bounded_gain)}%",
        _UNKNOWN if line.win_rate is None else f"{line.win_rate:.0%}",
        str(line.papers),
        f"{line.runs}/{line.runs_planned}",
        _UNKNOWN if line.cost_usd is None else shown(line.cost_usd, cost_form),
        *([hours] if has_servers else []),
    ]


def _score(value: float | None) -> str:
    return _UNKNOWN if value is None else signed(value)


def _rows(lines: list[Line], numbers: list[list[str]], room: float) -> Iterator[_Block]:
    """A name that is wider than `room` gets a line of its own, above its numbers."""
    for line, own in zip(lines, numbers, strict=True):
        name = summary.name(line)
        heading = summary.heading(line.mode, line.coefficients)
        if width_of(name) <= room:
            yield _Block(_row([name, *own]), 1, heading)
        else:
            code = [_across(prose(name, _LONGEST_WORD)), _row(["", *own])]
            yield _Block("\n".join(code), 1 + _lines_of(name), heading)


def _across(code: str) -> str:
    """Makes a row that spans the table. \\multicolumn would push the columns together."""
    return rf"\makebox[0pt][l]{{\parbox[t]{{\linewidth}}{{\raggedright {code}\strut}}}} \\"


def _row(cells: list[str]) -> str:
    return " & ".join(prose(cell, _WIDTH) for cell in cells) + r" \\"


def _tabular(header: tuple[str, ...], rows: list[_Block]) -> Iterator[str]:
    yield r"\setlength{\tabcolsep}{0pt}"
    yield rf"\begin{{tabular*}}{{\linewidth}}{{l@{{\extracolsep{{\fill}}}}{'r' * len(header)}}}"
    yield r"\toprule"
    yield _row(["agent", *header])
    for heading, part in itertools.groupby(rows, lambda row: row.heading):
        yield r"\midrule"
        yield _across(rf"\emph{{{heading}}}")
        yield from (row.code for row in part)
    yield r"\bottomrule"
    yield r"\end{tabular*}"


def _notes(board: Leaderboard) -> Iterator[_Block]:
    listed = [f"{title}: {item}." for title, items in summary.caveats(board).items() for item in items]
    for note in (*summary.notes(board), *listed, *summary.open_runs(board)):
        for text in textwrap.wrap(note, _LONGEST_PARAGRAPH, break_on_hyphens=False):
            yield _Block(prose(text, _LONGEST_WORD) + r"\par", _lines_of(text))


def _lines_of(text: str) -> int:
    """A ragged line is seldom full, so this counts on less than the whole width."""
    return math.ceil(width_of(text) / (0.8 * _WIDTH))


def _pages(blocks: list[_Block]) -> list[list[_Block]]:
    pages: list[list[_Block]] = [[]]
    for block in blocks:
        page = [*pages[-1], block]
        headings = {one.heading for one in page if one.heading}
        if pages[-1] and sum(one.height for one in page) + 2 * len(headings) > _HEIGHT:
            pages.append([])
        pages[-1].append(block)
    return pages
