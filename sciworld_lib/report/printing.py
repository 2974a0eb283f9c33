"""Tables in a terminal."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sciworld_lib.text import one_line

if TYPE_CHECKING:
    from sciworld_lib.report.leaderboard import Leaderboard


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    """The first columns are text, and the rest numbers. No cell is cut short or read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as output:
        console.print(table)
    print(*map(str.rstrip, output.get().splitlines()), sep="\n")


def print_results(board: "Leaderboard", results_dir: Path) -> None:
    from sciworld_lib.report import summary

    rows = [summary.cells(line) for line in board.lines]
    # A terminal is narrow, so a column with nothing in it goes.
    kept = [
        index
        for index, name in enumerate(summary.HEADER)
        if name == "FNI" or any(r[index] != "-" for r in rows)
    ]
    print()
    print_table(
        [summary.HEADER[i] for i in kept], ([row[i] for i in kept] for row in rows), summary.TEXT_COLUMNS
    )
    print("", *map(one_line, summary.notes(board)), sep="\n")
    for title, items in summary.problems(board).items():
        print(f"{title}:", *(f"  {item}" for item in items), sep="\n")
    for waiting in summary.open_runs(board):
        print(waiting, "The same command carries on.")
    print(f"Tables and report: {results_dir}", flush=True)
