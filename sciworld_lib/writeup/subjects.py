"""Which runs of a sweep are written up. A subject is a run's name, or BEST for its paper's best run."""

import math
from collections import defaultdict

from sciworld_lib.config.model import Run, Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.leaderboard import has_failed
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.scoring.comparison import overall

BEST = "best"


def subjects(sweep: Sweep) -> dict[tuple[str, str], list[Run]]:
    """By paper and subject, the runs that it may turn out to be."""
    found = defaultdict(list)
    for run in sweep.runs() if sweep.writeup else ():
        if sweep.writeup and sweep.is_written_up(run.agent):
            found[run.paper, BEST if sweep.writeup.runs == BEST else run.name].append(run)
    return dict(found)


def chosen(sweep: Sweep, runs: list[Run]) -> Run | None:
    """Of final runs. The held-out split has no say, and of equals the first wins."""
    if len(runs) == 1 and sweep.writeup and sweep.writeup.runs != BEST:
        return runs[0]
    rows = [row for row in read_rows(DataFolder(sweep.records_dir), runs, {}) if not has_failed(row)]
    return max(rows, key=_visible_gain).run if rows else None


def _visible_gain(row: Row) -> float:
    gain = overall(row.read_cells().get("train", []))
    return -math.inf if gain is None else gain
