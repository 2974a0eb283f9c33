"""What a terminal shows: tables, a sweep's results, and its progress."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.state import SPARED
from sciworld_lib.text import one_line, printable, say

if TYPE_CHECKING:
    from sciworld_lib.report.leaderboard import Leaderboard

# Looking at the records may take this share of the time, on however slow a file system.
_SHARE = 0.05


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    """Prints columns of text and then columns of numbers. No cell is cut short or read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as output:
        console.print(table)
    print(*map(str.rstrip, output.get().splitlines()), sep="\n")


def _print_filled(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """Prints a table without its empty columns, since a terminal is narrow."""
    kept = [i for i, name in enumerate(header) if name == "FNI" or any(row[i] != "-" for row in rows)]
    print_table([header[i] for i in kept], ([row[i] for i in kept] for row in rows), text_columns)


def print_results(board: "Leaderboard", results_dir: Path, more: Iterable[str] = ()) -> None:
    # This brings numpy, which the commands that only print a table should not wait for.
    from sciworld_lib.report import summary

    print()
    _print_filled(*summary.table(board), summary.TEXT_COLUMNS)
    if natives := list(summary.native_lines(board)):
        most = summary.NATIVE_LINES_SHOWN
        print("\nNative scores:")
        _print_filled(summary.NATIVE_HEADER, natives[:most], summary.NATIVE_TEXT_COLUMNS)
        if len(natives) > most:
            print(f"... and {len(natives) - most} more: see runs.tsv.")
    print("", *map(one_line, summary.notes(board)), sep="\n")
    for title, items in summary.problems(board).items():
        print(f"{title}:", *(f"  {item}" for item in items), sep="\n")
    for line in more:
        print(line)
    for waiting in summary.open_runs(board):
        print(waiting, "The same command carries on.")
    print(f"Tables and report: {results_dir}", flush=True)


class Progress:
    """Shows how far a sweep has come: as a bar in a terminal, and elsewhere as a line at each change."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._data = DataFolder(sweep.records_dir)
        self._records = list(map(self._data.record, sweep.runs()))
        self._spared = 0
        self._looks = b""  # The spared runs were counted when the file of the looks held this.
        self._console = Console(stderr=True)
        columns = (
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeElapsedColumn(),
        )
        self._bar = progress.Progress(
            *columns, console=self._console, disable=not (self._console.is_terminal and self._records)
        )
        self._task = self._bar.add_task("Planning", total=len(self._records))
        self._next_look = 0.0
        self._shown = ""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def say(self, message: str) -> None:
        self._console.print(Text(printable(message)), soft_wrap=True)

    def update(self, *, force: bool) -> None:
        began = time.monotonic()
        if not self._records or (began < self._next_look and not force):
            return
        counts = Counter(map(_activity, self._records))
        counts[SPARED] = self._count_spared()
        total = len(self._records) - counts[SPARED]
        rest = [f"{counts[word]} {word}" for word in ("researching", "being tested", SPARED) if counts[word]]
        line = ", ".join([f"{counts['final']}/{total} runs final", *rest])
        self._bar.update(self._task, total=total, completed=counts["final"], description=line)
        if line != self._shown and not self._console.is_terminal:
            say(line)
        pause = max(1 if self._console.is_terminal else 10, (time.monotonic() - began) / _SHARE)
        self._next_look = began + pause
        self._shown = line

    def _count_spared(self) -> int:
        """Counts the runs that a stopping rule spares. It reads their records only after a new look."""
        if not self._sweep.stop_when_settled:
            return 0
        # This brings numpy, which no other sweep should wait for.
        from sciworld_lib.report.settlement import spared_runs

        with suppress(OSError):
            if (looks := self._data.looks.read_bytes()) != self._looks:
                self._spared = len(spared_runs(self._sweep))
                self._looks = looks
        return self._spared


def _activity(record: Record) -> str:
    # The controller says what is wrong with a record.
    with suppress(OSError):
        if record.view("evaluate").exists():
            return "final"
        if is_held(record.lease) and record.view("setup").exists():
            return "being tested" if record.view("main").exists() else "researching"
    return "waiting"
