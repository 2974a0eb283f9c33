"""The TSV files."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from pathlib import Path

from sciworld_lib.config.model import Run, Sweep
from sciworld_lib.files.atomic import write_text
from sciworld_lib.records.state import OUTCOMES
from sciworld_lib.report.leaderboard import Leaderboard, Line, Pair, Reference
from sciworld_lib.report.manuscript import as_latex, as_markdown
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.assessment import AGENT_FLAGS, PAPER_FLAGS
from sciworld_lib.scoring.scores import gain
from sciworld_lib.text import one_line

_CELL_COLUMNS = "split experiment method metric paper_value run_value gain weight"
_FINDING_COLUMNS = ("check", "voids", "place", "evidence")


def write_tables(sweep: Sweep, board: Leaderboard) -> None:
    rows, folder = sorted(board.rows, key=lambda row: row.run), sweep.results_dir
    runs = [run_columns(row, sweep.agents[row.run.agent].cli) for row in rows]
    lines = list(map(line_columns, board.lines))
    findings = ([*row.run, *map(finding.get, _FINDING_COLUMNS)] for row in rows for finding in row.findings)
    _write(folder / "cells.tsv", [*Run._fields, *_CELL_COLUMNS.split()], _cells(rows))
    _write(folder / "audit.tsv", [*Run._fields, *_FINDING_COLUMNS], findings)
    _write(folder / "fni.tsv", list(lines[0]), (line.values() for line in lines))
    _write(folder / "pairs.tsv", [field.name for field in fields(Pair)], map(astuple, board.pairs))
    _write(
        folder / "cohort.tsv", [field.name for field in fields(Reference)], map(astuple, board.references())
    )
    _write(folder / "runs.tsv", list(runs[0]), (run.values() for run in runs))
    write_text(folder / "fni.md", as_markdown(board))
    write_text(folder / "fni.tex", as_latex(board))


def run_columns(row: Row, cli: str) -> dict[str, object]:
    again = row.rescores[-1] if row.rescores else {}
    return row.run._asdict() | {
        "outcome": row.outcome,
        "fni": row.fni,
        "fni_train": row.fni_train,
        "fni_test": row.fni_test,
        "relative_gain": row.relative_gain,
        "flags": row.flags,
        "cost_usd": row.usage and row.usage.usd,
        # The harness can't see what a user's own program asks of a model.
        "tokens": row.usage.tokens if row.usage and cli != "command" else None,
        "hours": None if row.seconds is None else round(row.seconds / 3600, 6),
        "reason": row.reason,
        "coefficients": row.coefficients,
        "coefficients_date": row.basis.date,
        "fni_rescored": again.get("fni"),
        "relative_gain_rescored": again.get("relative_gain"),
        **vars(row.conditions),
    }


def line_columns(line: Line) -> dict[str, object]:
    counts = {f"n_{word}": line.counts[word] for word in (*OUTCOMES, *AGENT_FLAGS, *PAPER_FLAGS)}
    return {name: value for name, value in vars(line).items() if name != "counts"} | counts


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
