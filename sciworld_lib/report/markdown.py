"""The FNI table as Markdown. Every text in it stays text."""

import re

from sciworld_lib.report import summary
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.text import one_line


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#!~$]", r"\\\g<0>", one_line(text, limit=len(text)))


def as_markdown(board: Leaderboard) -> str:
    header, body = summary.table(board)
    lines = _markdown_table([header, *body], summary.TEXT_COLUMNS)
    lines += ["", *(f"- {markdown_text(note)}" for note in _notes(board)), ""]
    if natives := list(summary.native_lines(board)):
        table = _markdown_table([summary.NATIVE_HEADER, *natives], summary.NATIVE_TEXT_COLUMNS)
        lines += ["Native scores:", "", *table, ""]
    return "\n".join(lines)


def _markdown_table(rows: list[tuple[str, ...]], text_columns: int) -> list[str]:
    header, *body = (list(map(markdown_text, row)) for row in rows)
    rule = ["---" if index < text_columns else "--:" for index in range(len(header))]
    return [f"| {' | '.join(row)} |" for row in (header, rule, *body)]


def _notes(board: Leaderboard) -> list[str]:
    listed = [f"{title}: {'; '.join(items)}." for title, items in summary.caveats(board).items()]
    return [*summary.notes(board), *listed, *summary.open_runs(board)]
