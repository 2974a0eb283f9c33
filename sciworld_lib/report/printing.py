"""The table that a call ends with."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sciworld_lib.config.model import Sweep
from sciworld_lib.report.leaderboard import group, leaderboard, left_out
from sciworld_lib.report.rows import Row
from sciworld_lib.text import count, one_line

_SHOWN = 8


def make_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> Table:
    """The first columns are text, and the rest numbers. No cell is cut short or read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    return table


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as output:
        console.print(make_table(header, rows, text_columns))
    print(*map(str.rstrip, output.get().splitlines()), sep="\n")


def shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def print_results(sweep: Sweep, rows: list[Row]) -> None:
    print()
    print_table(
        ("agent", "mode", "coefficients", "FNI", "FNI all", "gain", "papers", "runs", "wins", "cost $"),
        (
            (
                line.agent + (" (control)" if sweep.agents[line.agent].is_control else ""),
                line.mode,
                line.coefficients,
                shown(line.fni, "+z.1f"),
                shown(line.fni_all, "+z.1f"),
                shown(line.relative_gain, "+z.1%"),
                str(line.papers),
                f"{line.runs}/{line.runs_planned}",
                shown(line.win_rate, ".0%"),
                shown(line.cost_usd, ",.2f"),
            )
            for line in leaderboard(rows)
        ),
        text_columns=3,
    )
    print("", *_remarks(rows), f"Tables: {sweep.results_dir}", sep="\n", flush=True)


def _remarks(rows: list[Row]) -> Iterator[str]:
    yield "FNI is the gain over the paper's own method, which scores 0."
    if any(row.coefficients == "own" for row in rows):
        yield "An FNI from own coefficients can't be compared with a published one."
    excluded = {f"{paper} ({mode})": reason for (paper, mode), reason in left_out(rows).items()}
    for row in rows:
        if row.coefficients == "none":
            excluded.setdefault(f"{row.run.paper} ({row.run.mode})", "no coefficients")
    yield from _listed(
        "Left out of FNI:", [f"{paper}: {reason}" for paper, reason in sorted(excluded.items())]
    )
    flagged = group((row for row in rows if row.flags), lambda row: ", ".join(row.flags))
    yield from _listed("Flagged:", [f"{_named(runs)}: {flags}" for flags, runs in flagged.items()])
    unscored = group((row for row in rows if not row.is_scored), lambda row: f"{row.outcome}: {row.reason}")
    yield from _listed("Not scored:", [f"{_named(runs)}: {why}" for why, runs in unscored.items()])
    if waiting := sum(not row.is_final for row in rows):
        yield f"{count(waiting, 'run')} not final. The same command carries on."


def _named(rows: list[Row]) -> str:
    return str(rows[0].run) + (f" and {len(rows) - 1} more" if len(rows) > 1 else "")


def _listed(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield title
        yield from (f"  {one_line(item, 400)}" for item in items[:_SHOWN])
    if len(items) > _SHOWN:
        yield f"  ... and {len(items) - _SHOWN} more: see runs.tsv"
