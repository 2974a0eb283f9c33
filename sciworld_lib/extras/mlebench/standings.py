"""MLE-bench's own figures for a sweep: each run's standing, and their means over seeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.extras.mlebench.medals import Standing, Teams
from sciworld_lib.extras.mlebench.task_format import HUMANS, UNDEFINED, MleBench
from sciworld_lib.files.atomic import read_json
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.sandboxes.spec import Spec

# The splits for which the benchmark gives figures, by the names of their files.
_REPORTED = {"low": "lite", "medium": "medium", "high": "high", "split75": "all"}
SWEEP = "sweep"  # As a split, this stands for all competitions of the sweep.


@dataclass(frozen=True)
class Field:
    """What the table knows of one paper's competition. It has no teams until it has been imported."""

    name: str
    splits: dict[str, list[str]]
    teams: Teams | None = None

    @classmethod
    def imported(cls, paper_folder: PaperFolder) -> "Field | None":
        if not (humans := read_json(paper_folder.source / HUMANS)):
            return None
        referee = Spec.of(paper_folder.source).referee
        teams = Teams([math.nan if score is None else score for score in humans["scores"]])
        return cls(referee["competition"], humans["splits"], teams)


class Entry(NamedTuple):
    """One run. It is missing until it is final, and then has a score only if its submission counts."""

    run: Run
    field: Field
    is_missing: bool = True
    is_valid: bool = False
    score: float | None = None
    standing: Standing = Standing()

    @classmethod
    def of(cls, row: Row, field: Field) -> "Entry":
        score = row.native.score_test
        if not row.is_final or not field.teams:
            return cls(row.run, field)
        if score is None or not row.is_scored or "tampered" in row.flags:
            return cls(row.run, field, is_missing=False)
        if UNDEFINED in row.reported.get("test", {}):
            return cls(row.run, field, is_missing=False, is_valid=True)
        standing = field.teams.standing(score)
        return cls(row.run, field, is_missing=False, is_valid=True, score=score, standing=standing)


# Each gives a run's part in a figure, from 0 to 100.
FIGURES: dict[str, Callable[[Entry], float]] = {
    "any_medal": lambda entry: 100 * bool(entry.standing.medal),
    "gold": lambda entry: 100 * (entry.standing.medal == "gold"),
    "silver": lambda entry: 100 * (entry.standing.medal == "silver"),
    "bronze": lambda entry: 100 * (entry.standing.medal == "bronze"),
    "above_median": lambda entry: 100 * entry.standing.is_above_median,
    "valid": lambda entry: 100 * entry.is_valid,
    "percentile": lambda entry: entry.standing.percentile,
}


class Estimate(NamedTuple):
    mean: float
    error: float | None  # The standard error over seeds, if there are several.


class Line(NamedTuple):
    agent: str
    mode: str
    split: str
    competitions: int
    in_sweep: int  # So many of the split's competitions are in the sweep.
    seeds: int
    missing: int
    figures: dict[str, Estimate]


def read_entries(sweep: Sweep) -> list[Entry]:
    data = DataFolder(sweep.records_dir)
    fields = {name: field for name in sweep.papers if (field := _field(sweep, data, name))}
    if not fields:
        return []
    rows = read_rows(data, sorted(run for run in sweep.runs() if run.paper in fields), {})
    return [Entry.of(row, fields[row.run.paper]) for row in rows]


def _field(sweep: Sweep, data: DataFolder, paper_id: str) -> Field | None:
    if not (path := sweep.papers[paper_id].path):
        return None
    task = MleBench.at(Path(path))
    try:
        if field := Field.imported(data.paper(paper_id)):
            return field
        return Field(task.competition.name, task.competition.suite.splits()) if task else None
    except (OSError, RunError, UserError):
        # The paper's rows in runs.tsv say what is wrong.
        return Field(task.folder.name, {}) if task else None


def lines(entries: list[Entry]) -> Iterator[Line]:
    """Yields each agent's figures, for the sweep and for each split of which it has a competition."""
    names = {entry.field.name for entry in entries}
    known = {split: set(ids) for entry in entries for split, ids in entry.field.splits.items()}
    splits = {word: known[split] for split, word in _REPORTED.items() if names & known.get(split, set())}
    if names not in splits.values():
        splits = {SWEEP: names} | splits
    by_agent = defaultdict(list)
    for entry in entries:
        by_agent[entry.run.agent, entry.run.mode].append(entry)
    for split, members in splits.items():
        for (agent, mode), own in sorted(by_agent.items()):
            yield _line(agent, mode, split, members, own)


def _line(agent: str, mode: str, split: str, members: set[str], entries: list[Entry]) -> Line:
    """A competition of the split that a seed lacks counts as 0, and one that it has twice as their mean."""
    seeds = sorted({entry.run.seed for entry in entries})
    cells: dict[int, dict[str, list[Entry]]] = {seed: defaultdict(list) for seed in seeds}
    for entry in entries:
        if entry.field.name in members and not entry.is_missing:
            cells[entry.run.seed][entry.field.name].append(entry)
    figures = {}
    for name, part in FIGURES.items():
        shares = [sum(fmean(map(part, own)) for own in cells[seed].values()) / len(members) for seed in seeds]
        error = stdev(shares) / math.sqrt(len(seeds)) if len(seeds) > 1 else None
        figures[name] = Estimate(fmean(shares), error)
    in_sweep = len(members & {entry.field.name for entry in entries})
    missing = len(members) * len(seeds) - sum(map(len, cells.values()))
    return Line(agent, mode, split, len(members), in_sweep, len(seeds), missing, figures)
