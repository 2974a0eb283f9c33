"""The tables in `results_dir`, and their columns."""

import csv
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, fields
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.plugins import has_known_usage
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError
from sciworld_lib.files.atomic import replacing, write_if_changed
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.seals import SEALS
from sciworld_lib.records.state import OUTCOMES
from sciworld_lib.report.latex.leaderboard import as_latex
from sciworld_lib.report.latex.papers import papers_as_latex
from sciworld_lib.report.leaderboard import Leaderboard, Line, Reference
from sciworld_lib.report.markdown import as_markdown
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.pairs import Pair
from sciworld_lib.report.papers import PaperLine
from sciworld_lib.report.progress import Point, Yardstick, points_of
from sciworld_lib.report.rows import Row
from sciworld_lib.report.tsv import as_frame, number_field, text_field, write_tsv
from sciworld_lib.scoring.assessment import (
    AGENT_FLAGS,
    CHANGED_SYSTEM,
    CONTRADICTED,
    NOT_REPRODUCED,
    PAPER_FLAGS,
    REFUSED,
    STEERED,
    UNCONFINED,
)
from sciworld_lib.scoring.scores import gain
from sciworld_lib.text import say

if TYPE_CHECKING:
    from pandas import DataFrame

_FINDING_COLUMNS = ("check", "voids", "place", "evidence")
_CELL_COLUMNS = ("split", "experiment", "method", "metric", "paper_value", "run_value", "gain", "weight")
# fni.tsv counts the runs that have each of these, in this order.
_COUNTED = (
    *OUTCOMES,
    *AGENT_FLAGS,
    *PAPER_FLAGS,
    STEERED,
    NOT_REPRODUCED,
    UNCONFINED,
    *SEALS,
    REFUSED,
    CONTRADICTED,
    CHANGED_SYSTEM,
)


def write_tables(sweep: Sweep, board: Leaderboard) -> dict[str, "DataFrame"]:
    """Writes every table, and returns those of `frames` and of the checkpoints."""
    folder = sweep.results_dir
    _write_cells(folder, [row for row in board.rows if row.record])
    tables = frames(sweep, board)
    for name, frame in tables.items():
        write_tsv(folder / f"{name}.tsv", frame)
    if sweep.checkpoints:
        from sciworld_lib.report.checkpoints.means import checkpoint_frames

        tables |= checkpoint_frames(sweep, board, saves=True)
    for name in ("checkpoints", "budgets"):
        if name in tables:
            write_tsv(folder / f"{name}.tsv", tables[name])
        else:
            (folder / f"{name}.tsv").unlink(missing_ok=True)
    write_if_changed(folder / "fni.md", as_markdown(board))
    write_if_changed(folder / "fni.tex", as_latex(board))
    write_if_changed(folder / "papers.tex", papers_as_latex(board))
    return tables


def frames(sweep: Sweep, board: Leaderboard) -> dict[str, "DataFrame"]:
    """Makes each table under the name of its file. The cells are left out, as they may not fit in memory."""
    runs = [run_columns(row, sweep.agents[row.run.agent]) for row in board.rows]
    lines = list(map(line_columns, board.lines))
    findings = [[*row.run, *map(one.get, _FINDING_COLUMNS)] for row in board.rows for one in row.findings]
    return {
        "audit": as_frame([*Run._fields, *_FINDING_COLUMNS], findings),
        "fni": as_frame(list(lines[0]), (line.values() for line in lines)),
        "pairs": as_frame([field.name for field in fields(Pair)], map(astuple, board.pairs)),
        "cohort": as_frame([field.name for field in fields(Reference)], map(astuple, board.references)),
        "progress": progress_frame(sweep, board.rows),
        "papers": as_frame(PaperLine._fields, board.papers),
        "runs": as_frame(list(runs[0]), (run.values() for run in runs)),
    }


def progress_frame(sweep: Sweep, rows: list[Row]) -> "DataFrame":
    """Makes progress.tsv, from the results of final runs and the journals of open ones."""
    data = DataFolder(sweep.records_dir)
    yardsticks = cache(lambda paper, mode: Yardstick.read(data.paper(paper), mode))

    def read(row: Row) -> list[Sequence[Any]]:
        if row.record:
            return row.read_progress()
        return list(points_of(data.record(row.run), yardsticks(row.run.paper, row.run.mode)))

    lines = []
    for row in rows:
        if row.is_damaged or row.usage is None:
            continue
        try:
            lines += [[*row.run, *point] for point in in_isolation(partial(read, row))]
        except (OSError, RunError) as error:
            say(f"The progress of {row.run} is left out: {error}")
    frame = as_frame([*Run._fields, *Point._fields], lines)
    numbers = ("hours", "cost_usd", "score", "relative_gain", "bounded_gain", "fni_train")
    return frame.astype(dict.fromkeys(numbers, "float64") | {"evaluation": "Int64", "tokens": "Int64"})


def cells_frame(board: Leaderboard) -> "DataFrame":
    cells = ([*row.run, *cell] for row in board.rows for cell in _reported_cells(row))
    return as_frame([*Run._fields, *_CELL_COLUMNS], cells)


def run_columns(row: Row, agent: Agent) -> dict[str, object]:
    """Gives the run's line of runs.tsv."""
    again: Mapping[str, object] = row.rescores[-1] if row.rescores else {}
    usage = row.usage if has_known_usage(agent.cli, agent.model) else None
    # An imported run's record has neither its turns nor how much of its input came from the cache.
    in_parts = None if row.is_imported else usage
    return row.run._asdict() | {
        "outcome": row.outcome,
        "fni": row.fni,
        "fni_train": row.fni_train,
        "fni_test": row.fni_test,
        "relative_gain": row.relative_gain,
        "flags": row.flags,
        "cost_usd": row.usage and row.usage.usd,
        "tokens": usage and usage.tokens,
        "hours": None if row.seconds is None else round(row.seconds / 3600, 6),
        "reason": row.reason,
        "coefficients": row.coefficients,
        "coefficients_date": row.basis.date,
        "fni_rescored": again.get("fni"),
        "relative_gain_rescored": again.get("relative_gain"),
        **vars(row.conditions),
        **row.native._asdict(),
        "seal": row.seal,
        "seal_reason": row.seal_reason,
        "turns": row.turns if row.usage and not row.is_imported else None,
        "requests": usage and usage.requests,
        "input_tokens": in_parts and in_parts.input + in_parts.cache_write,
        "cached_tokens": in_parts and in_parts.cache_read,
        "output_tokens": usage and usage.output,
        "estimated_requests": row.estimates if usage else None,
        "fni_counted": row.fni_counted,
        "bounded_gain": row.bounded_gain,
    }


def line_columns(line: Line) -> dict[str, object]:
    """Gives a line of fni.tsv."""
    last = {name: getattr(line, name) for name in ("bounded_gain", "server_gpu_hours")}
    columns = {name: value for name, value in vars(line).items() if name not in ("counts", *last)}
    counts = {f"n_{word}": line.counts[word] for word in _COUNTED}
    return columns | counts | last


def _write_cells(results_dir: Path, rows: list[Row]) -> None:
    """Writes cells.tsv one run at a time, since it can have millions of lines.

    The lines of a run whose result is unchanged are copied from the old file. The memo says where they are.
    """
    path = results_dir / "cells.tsv"
    memo = Memo(results_dir, "cells")
    # A spreadsheet may have saved the file since.
    known = memo.before if path.exists() and memo.before.get(path.name) == _stamp(path) else {}
    checksums = {str(row.run): row.checksum for row in rows}
    if known and checksums == {name: entry[0] for name, entry in known.items() if name != path.name}:
        return
    with replacing(path) as new, open(path if known else os.devnull, "rb") as old:
        new.write(f"{_fields(*Run._fields, *_CELL_COLUMNS)}\n".encode())
        for row in rows:
            checksum, start, length = known.get(str(row.run), (None, 0, 0))
            lines = os.pread(old.fileno(), length, start) if checksum == row.checksum else _lines_of(row)
            memo.now[str(row.run)] = [row.checksum, new.tell(), len(lines)]
            new.write(lines)
    memo.now[path.name] = _stamp(path)
    memo.save()


def _stamp(path: Path) -> str:
    facts = path.stat()
    return f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns}"


def _reported_cells(row: Row) -> Iterator[tuple[Any, ...]]:
    """Yields the values of _CELL_COLUMNS for each cell that the run has reported."""
    for split, cells in row.read_cells().items():
        for cell in cells:
            source = cell["source"]
            value = cell["run"]
            if value is not None:
                change = None if source is None else gain(value, source, cell["higher_is_better"])
                names = (split, cell["experiment"], cell["method"], cell["metric"])
                yield *names, source, value, change, cell["weight"]


def _lines_of(row: Row) -> bytes:
    """Returns the run's lines of cells.tsv. A DataFrame for each run would take far longer."""
    run = _fields(*row.run)
    lines = (
        f"{run}\t{_fields(split, experiment, method, metric, source)}\t{number_field(value)}"
        f"\t{'' if change is None else number_field(change)}\t{_fields(weight)}\n"
        for split, experiment, method, metric, source, value, change, weight in _reported_cells(row)
    )
    return "".join(lines).encode(errors="replace")


@lru_cache(maxsize=2**12, typed=True)
def _fields(*values: object) -> str:
    """Joins values as pandas would. The cache has what all of a paper's runs share."""
    text = io.StringIO()
    fields = ["" if value is None else text_field(value) for value in values]
    csv.writer(text, delimiter="\t", lineterminator="").writerow(fields)
    return text.getvalue()
