"""The tables in `results_dir`, and their columns."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import replacing, write_if_changed
from sciworld_lib.records.seals import SEALS
from sciworld_lib.records.state import OUTCOMES
from sciworld_lib.report.latex.leaderboard import as_latex
from sciworld_lib.report.latex.papers import papers_as_latex
from sciworld_lib.report.leaderboard import Leaderboard, Line, Pair, Reference
from sciworld_lib.report.markup import as_markdown
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.papers import PaperLine
from sciworld_lib.report.progress import progress_frame
from sciworld_lib.report.rows import Row, is_metered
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
    progress_memo = Memo(folder, "progress")
    tables = frames(sweep, board, progress_memo)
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
    progress_memo.save()
    return tables


def frames(sweep: Sweep, board: Leaderboard, progress_memo: Memo | None = None) -> dict[str, "DataFrame"]:
    """Makes each table under the name of its file. The cells are left out, as they may not fit in memory."""
    runs = [run_columns(row, sweep.agents[row.run.agent]) for row in board.rows]
    lines = list(map(line_columns, board.lines))
    findings = [[*row.run, *map(one.get, _FINDING_COLUMNS)] for row in board.rows for one in row.findings]
    return {
        "audit": as_frame([*Run._fields, *_FINDING_COLUMNS], findings),
        "fni": as_frame(list(lines[0]), (line.values() for line in lines)),
        "pairs": as_frame([field.name for field in fields(Pair)], map(astuple, board.pairs)),
        "cohort": as_frame([field.name for field in fields(Reference)], map(astuple, board.references)),
        "progress": progress_frame(sweep, board.rows, progress_memo),
        "papers": as_frame(PaperLine._fields, board.papers),
        "runs": as_frame(list(runs[0]), (run.values() for run in runs)),
    }


def cells_frame(board: Leaderboard) -> "DataFrame":
    cells = ([*row.run, *names, *numbers] for row in board.rows for names, numbers in _reported_cells(row))
    return as_frame([*Run._fields, *_CELL_COLUMNS], cells)


def run_columns(row: Row, agent: Agent) -> dict[str, object]:
    """Gives the run's line of runs.tsv."""
    again: Mapping[str, object] = row.rescores[-1] if row.rescores else {}
    usage = row.usage if is_metered(agent.cli, agent.model) else None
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
        new.write(_encoded([[*Run._fields, *_CELL_COLUMNS]]))
        for row in rows:
            checksum, start, length = known.get(str(row.run), (None, 0, 0))
            lines = (
                os.pread(old.fileno(), length, start) if checksum == row.checksum else _encoded(_cells(row))
            )
            memo.now[str(row.run)] = [row.checksum, new.tell(), len(lines)]
            new.write(lines)
    memo.now[path.name] = _stamp(path)
    memo.save()


def _stamp(path: Path) -> str:
    facts = path.stat()
    return f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns}"


def _cells(row: Row) -> Iterator[list[str]]:
    """Yields the fields of each cell that the run has reported."""
    run = list(map(text_field, row.run))
    for names, numbers in _reported_cells(row):
        yield [
            *run,
            *map(text_field, names),
            *("" if math.isnan(one) else number_field(one) for one in numbers),
        ]


def _reported_cells(row: Row) -> Iterator[tuple[tuple[str, ...], tuple[float, ...]]]:
    for split, cells in row.read_cells().items():
        for cell in cells:
            if cell["run"] is not None:
                names = (split, cell["experiment"], cell["method"], cell["metric"])
                source = math.nan if cell["source"] is None else cell["source"]
                change = gain(cell["run"], source, cell["higher_is_better"])
                yield names, (source, cell["run"], change, cell["weight"])


def _encoded(lines: Iterable[list[str]]) -> bytes:
    """Writes lines as pandas would. A DataFrame for each run would take far longer than its few lines."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(lines)
    return text.getvalue().encode(errors="replace")
