"""runs.tsv, cells.tsv and fni.tsv."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from pathlib import Path

from sciworld_lib.config.model import Run, Sweep
from sciworld_lib.files.atomic import write_text
from sciworld_lib.report.leaderboard import Line, leaderboard
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.scores import gain
from sciworld_lib.text import one_line

_OF_A_RUN = "outcome fni fni_train fni_test relative_gain flags cost_usd tokens hours reason"
_RUN_COLUMNS = [*Run._fields, *_OF_A_RUN.split()]
_CELL_COLUMNS = "split experiment method metric paper_value run_value gain weight"


def write_tables(sweep: Sweep, rows: list[Row]) -> None:
    rows = sorted(rows, key=lambda row: row.run)
    runs = (run_columns(row, sweep.agents[row.run.agent].cli).values() for row in rows)
    _write(sweep.results_dir / "runs.tsv", _RUN_COLUMNS, runs)
    _write(sweep.results_dir / "cells.tsv", [*Run._fields, *_CELL_COLUMNS.split()], _cells(rows))
    lines = ([*astuple(line), sweep.agents[line.agent].is_control] for line in leaderboard(rows))
    _write(sweep.results_dir / "fni.tsv", [*(field.name for field in fields(Line)), "control"], lines)


def run_columns(row: Row, cli: str) -> dict[str, object]:
    scores = (row.fni, row.fni_train, row.fni_test, row.relative_gain)
    cost = row.usage and row.usage.usd
    # The harness can't see what a user's own program asks of a model.
    tokens = row.usage.tokens if row.usage and cli != "command" else None
    hours = None if row.seconds is None else round(row.seconds / 3600, 6)
    values = [*row.run, row.outcome, *scores, row.flags, cost, tokens, hours, row.reason]
    return dict(zip(_RUN_COLUMNS, values, strict=True))


def _cells(rows: list[Row]) -> Iterator[list[object]]:
    for row in rows:
        for split, cells in row.cells.items():
            for cell in cells:
                if (value := cell["run"]) is not None:
                    names = (cell["experiment"], cell["method"], cell["metric"])
                    change = gain(value, cell["source"], cell["higher_is_better"])
                    yield [*row.run, split, *names, cell["source"], value, change, cell["weight"]]


def _write(path: Path, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([header, *([_field(value) for value in row] for row in rows)])
    write_text(path, text.getvalue())


def _field(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value + 0.0:.12g}"
    text = one_line(",".join(value) if isinstance(value, list) else str(value), limit=2000)
    # A spreadsheet would run it as a formula.
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
