"""Each agent's mean held-out score at each point, and the two tables of checkpoints."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.report.checkpoints.readings import LATE, Reading, readings_of
from sciworld_lib.report.leaderboard import Leaderboard, Line
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.tsv import as_frame
from sciworld_lib.scoring import statistics as stats

if TYPE_CHECKING:
    from pandas import DataFrame

_Block = tuple[str, int]  # This is a paper and a seed.


class Mean(NamedTuple):
    """A line of budgets.tsv. `score` says what is averaged."""

    agent: str
    mode: str
    coefficients: str
    unit: str
    point: float
    score: str
    mean: float | None
    low: float | None
    high: float | None
    papers: int
    runs: int
    runs_left_out: int
    late_copies: int


def checkpoint_frames(sweep: Sweep, board: Leaderboard, *, saves: bool = False) -> dict[str, "DataFrame"]:
    """Makes checkpoints.tsv and budgets.tsv. Only the caller that writes the tables `saves` the memo."""
    memo = Memo(sweep.results_dir, "checkpoints")
    readings = {row.run: readings_of(sweep, row, memo) for row in board.rows}
    units = dict.fromkeys(point.kind for point in sweep.checkpoints.points) if sweep.checkpoints else {}
    parts = [
        list(lines) for _, lines in itertools.groupby(board.lines, lambda one: (one.mode, one.coefficients))
    ]
    means = [mean for lines in parts for unit in units for mean in _means(board, lines, unit, readings, memo)]
    if saves:
        memo.save()
    lines = ([*run, *reading] for run, own in readings.items() for reading in own)
    return {
        "checkpoints": as_frame([*Run._fields, *Reading._fields], lines),
        "budgets": as_frame(Mean._fields, means),
    }


def _means(
    board: Leaderboard, lines: list[Line], unit: str, readings: dict[Run, list[Reading]], memo: Memo
) -> Iterator[Mean]:
    """Averages over the papers and seeds at which every agent that has a curve has every point.

    So a curve can't rise because runs drop out, and the agents are compared on the same work.
    """
    has_fni = lines[0].coefficients != "none"
    score = "fni_test_counted" if has_fni else "gain_test_counted"
    compared = {
        line.agent: board.rows_of(line, only="is_fair" if has_fni else "is_comparable") for line in lines
    }
    whole: dict[str, dict[_Block, list[Reading]]] = {line.agent: {} for line in lines}
    for row in itertools.chain(*compared.values()):
        own = [reading for reading in readings[row.run] if reading.unit == unit]
        if all(getattr(reading, score) is not None for reading in own):
            whole[row.run.agent][row.run.paper, row.run.seed] = own
    with_curves = [line for line in lines if whole[line.agent]]
    if not with_curves:
        return
    blocks = sorted(set.intersection(*(set(whole[line.agent]) for line in with_curves)))
    level = board.level_of(lines[0].mode, *(line.agent for line in with_curves))
    for line in with_curves:
        for at_point in zip(*(whole[line.agent][block] for block in blocks), strict=True):
            by_paper: dict[str, list[float]] = {}
            for (paper_id, _), reading in zip(blocks, at_point, strict=True):
                by_paper.setdefault(paper_id, []).append(getattr(reading, score))
            sample = list(by_paper.values())
            low, high = memo.call(stats.mean_interval, sample, level)
            yield Mean(
                agent=line.agent,
                mode=line.mode,
                coefficients=line.coefficients,
                unit=unit,
                point=at_point[0].point,
                score=score,
                mean=stats.estimate(stats.mean, sample),
                low=low,
                high=high,
                papers=len(sample),
                runs=len(blocks),
                runs_left_out=len(compared[line.agent]) - len(blocks),
                late_copies=sum(reading.copy == LATE for reading in at_point),
            )
