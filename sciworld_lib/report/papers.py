"""Each paper's mean and spread over its seeds, for papers.tsv and papers.tex."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sciworld_lib.config.run import Run
from sciworld_lib.report.rows import Row, group
from sciworld_lib.scoring.assessment import mean_of_known


class PaperLine(NamedTuple):
    """A line of papers.tsv. Its means over the papers are the `fni` and the gains of fni.tsv."""

    paper: str
    agent: str
    mode: str
    coefficients: str
    runs: int
    runs_planned: int
    failures: int
    seeds: int
    fni: float | None
    fni_sd: float | None
    fni_min: float | None
    fni_max: float | None
    bounded_gain: float | None
    bounded_gain_sd: float | None
    relative_gain: float | None
    relative_gain_sd: float | None
    metric: str | None
    score_train: float | None
    score_train_sd: float | None
    score_test: float | None
    score_test_sd: float | None
    paper_train: float | None
    paper_test: float | None
    note: str


def paper_lines(rows: list[Row], fair: set[Run], left_out: dict[tuple[str, str], str]) -> list[PaperLine]:
    """`fair` has the runs that the table's FNI takes, and `left_out` says why a paper and mode has none."""
    grouped = group(rows, lambda row: (row.run.paper, row.run.agent, row.run.mode))
    return [
        _line(own, [row for row in own if row.run in fair], left_out.get((paper_id, mode), ""))
        for (paper_id, _, mode), own in grouped.items()
    ]


def _line(rows: list[Row], fair: list[Row], why_left_out: str) -> PaperLine:
    final = [row for row in rows if row.is_final]
    scored = [row for row in final if not row.has_failed]
    counted = [row.fni_counted for row in fair if row.fni_counted is not None]
    native = next((row.native for row in final if row.native.metric), rows[0].native)
    run = rows[0].run
    if rows[0].is_beyond:
        why_left_out = "it comes after the agent's last look"
    return PaperLine(
        run.paper,
        run.agent,
        run.mode,
        rows[0].coefficients,
        len(final),
        len(rows),
        len(final) - len(scored),
        len(counted),
        *_mean_and_deviation(counted),
        min(counted, default=None),
        max(counted, default=None),
        *_mean_and_deviation(row.bounded_gain for row in scored),
        *_mean_and_deviation(row.relative_gain for row in scored),
        native.metric,
        *_mean_and_deviation(row.native.score_train for row in scored),
        *_mean_and_deviation(row.native.score_test for row in scored),
        native.paper_train,
        native.paper_test,
        why_left_out and f"left out of FNI: {why_left_out}",
    )


def _mean_and_deviation(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    """Gives the sample's standard deviation, of which one value has none. No diverged score overflows it."""
    known = [value for value in values if value is not None]
    mean = mean_of_known(known)
    if mean is None or len(known) == 1:
        return mean, None
    if min(known) == max(known):
        return known[0], 0.0
    return mean, math.hypot(*(value - mean for value in known)) / math.sqrt(len(known) - 1)
