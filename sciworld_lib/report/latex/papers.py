"""papers.tex: a row for each paper and a column for each agent, in tables that break over pages."""

import math
from collections import defaultdict
from collections.abc import Iterator

from sciworld_lib.report import summary
from sciworld_lib.report.latex.escapes import prose, signed
from sciworld_lib.report.leaderboard import Leaderboard, Line
from sciworld_lib.report.papers import PaperLine
from sciworld_lib.text import count

_MOST_AGENTS = 4
# At \scriptsize, every column has at least this many em.
_COLUMN = 7
_START = r"""% Needs \usepackage{array,booktabs,longtable}.
% longtable can't be set in two columns, so there the tables get pages of their own.
\csname if@twocolumn\endcsname\onecolumn\def\sciworldcolumns{\twocolumn}\else\def\sciworldcolumns{}\fi"""
_END = r"\sciworldcolumns"
_Part = tuple[str, str]  # This is a mode and an origin of coefficients.
_ByPaper = dict[str, dict[str, PaperLine]]  # Each paper has a line for each agent.


def papers_as_latex(board: Leaderboard) -> str:
    papers: dict[_Part, _ByPaper] = defaultdict(lambda: defaultdict(dict))
    for line in board.papers:
        papers[line.mode, line.coefficients][line.paper][line.agent] = line
    code = [_START]
    for part, by_paper in sorted(papers.items()):
        agents = [line for line in board.lines if (line.mode, line.coefficients) == part]
        tables = math.ceil(len(agents) / _MOST_AGENTS)
        width = math.ceil(len(agents) / tables)
        for number in range(tables):
            own = agents[number * width : (number + 1) * width]
            code += _table(part, by_paper, own, number + 1, tables)
    return "\n".join([*code, _END, ""])


def _table(part: _Part, papers: _ByPaper, agents: list[Line], number: int, tables: int) -> Iterator[str]:
    mode, origin = part
    label = f"tab:papers-{mode}-{origin}" + (f"-{number}" if number > 1 else "")
    which = f" ({number} of {tables})" if tables > 1 else ""
    title = f"{'Gain' if origin == 'none' else 'FNI'} on each paper. {summary.heading(*part)}{which}."
    columns = _column("raggedright", len(agents) + 1) + _column("raggedleft", len(agents) + 1) * len(agents)
    names = _row([prose(name, _COLUMN) for name in ("paper", *map(summary.name, agents))])
    header = "\n".join([r"\toprule", names, r"\midrule"])
    across = rf"\multicolumn{{{len(agents) + 1}}}"
    yield r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTcapwidth}{\linewidth}"
    # The caption begins with this name, and would otherwise be as small as the table.
    yield r"\let\sciworldname\tablename\def\tablename{\normalsize\sciworldname}"
    yield rf"\begin{{longtable}}{{{columns}}}"
    yield rf"\caption{{{title}}}\label{{{label}}}\\"
    yield from (header, r"\endfirsthead", rf"{across}{{c}}{{Table~\ref{{{label}}}, continued.}}\\")
    yield from (header, r"\endhead", r"\bottomrule", r"\endfoot", r"\bottomrule")
    shown = [lines[one.agent] for lines in papers.values() for one in agents if one.agent in lines]
    notes = " ".join(_notes(origin, shown))
    if len(shown) < len(papers) * len(agents):
        notes += " An empty cell was not run, as its agent was settled."
    yield rf"{across}{{p{{\dimexpr\linewidth-2\tabcolsep-6pt\relax}}}}{{{notes}}}\\"
    yield r"\endlastfoot"
    for paper_id, lines in papers.items():
        yield _row([prose(paper_id, _COLUMN), *(_cell(lines.get(one.agent)) for one in agents)])
    yield r"\end{longtable}\endgroup"


def _column(alignment: str, columns: int) -> str:
    return rf">{{\{alignment}\arraybackslash}}p{{\dimexpr\linewidth/{columns}-2\tabcolsep-1pt\relax}}"


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(line: PaperLine | None) -> str:
    if not line:
        return ""
    is_gain = line.coefficients == "none"
    mean, deviation = (line.bounded_gain, line.bounded_gain_sd) if is_gain else (line.fni, line.fni_sd)
    factor = 100 if is_gain else 1
    parts = ["--" if mean is None else _math(signed(factor * mean))]
    if deviation is not None:
        parts.append(_math(r"\pm\," + signed(factor * deviation).removeprefix("+")))
    return " ".join(parts) + (r"\rlap{$^\dagger$}" if line.failures else "")


def _math(number: str) -> str:
    return "$" + number.replace("\N{MINUS SIGN}", "-").replace("e", r"\mathrm{e}") + "$"


def _notes(origin: str, lines: list[PaperLine]) -> Iterator[str]:
    score = "bounded gain in percent" if origin == "none" else "FNI"
    seeds = max(line.runs_planned for line in lines)
    if seeds > 1:
        yield rf"Mean {score} $\pm$ its standard deviation over up to {count(seeds, 'seed')}."
    else:
        yield f"The {score} of one seed."
    yield "The paper's method scores 0."
    if any(line.failures for line in lines):
        effect = "is left out" if origin == "none" else "counts as the paper's floor"
        yield rf"$\dagger$: at least one run failed, and {effect}."
    if origin != "none" and any(line.fni is None for line in lines):
        yield "A dash marks a paper that is left out of the FNI."
