"""The runs as a DataFrame, with the columns that say which means, wins and ranks each has a part in."""

import itertools
import math
from typing import TYPE_CHECKING

from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.assessment import PAPER_FLAGS

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# Runs are compared with each other only within one paper and mode.
CONTEST = ["paper", "mode"]
ByPaper = dict[str, list[float]]  # Each paper has a value for each seed.


def compared_runs(rows: list[Row]) -> "DataFrame":
    """Makes a frame of the runs. Its index is the run's place in `rows`."""
    # Planning and jobs import this package, and must not wait for pandas.
    import pandas as pd

    return _compared(pd.DataFrame(map(_facts, rows)))


def _facts(row: Row) -> dict[str, object]:
    """Lists what the statistics use of a run. A number is NaN where the run has no part in its mean."""
    has_no_merit = "self_reported" in row.flags or bool(row.native.metric and not row.native.has_anchor)
    has_gains = not (row.has_failed or row.is_beyond)
    return row.run._asdict() | {
        "coefficients": row.coefficients,
        "is_counted": row.is_final and not row.is_beyond,
        "is_beyond": row.is_beyond,
        "is_spared": row.is_spared,
        "is_flagged": any(flag in PAPER_FLAGS for flag in row.flags) and not row.is_beyond,
        "has_no_merit": has_no_merit and not row.is_beyond,
        "fni": _number(row.fni_counted),
        "published_fni": _number(row.fni) if row.is_scored else math.nan,
        "gap": math.nan if row.has_failed else _number(row.fni_train) - _number(row.fni_test),
        "relative_gain": _number(row.relative_gain) if has_gains else math.nan,
        "bounded_gain": _number(row.bounded_gain) if has_gains else math.nan,
    }


def _number(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _compared(runs: "DataFrame") -> "DataFrame":
    """Adds the columns that depend on the other runs of the paper and mode, and blanks what those spoil.

    One run's flag about the paper spoils the FNI of all. Wins and ranks need no coefficients, so only
    self-reported scores or the lack of a method to beat spoil them. A line of the table takes only the seeds
    that are final for every agent that a stopping rule has taken as far. Ranks need all agents.
    """
    contests = runs.groupby(CONTEST)
    is_flagged = contests["is_flagged"].transform("any")
    has_no_merit = contests["has_no_merit"].transform("any")
    blocks = runs.groupby([*CONTEST, "seed"])
    finishers = blocks["is_counted"].transform("sum")
    absent = blocks["is_beyond"].transform("sum")
    is_complete = finishers + absent == contests["agent"].transform("nunique")
    is_comparable = is_complete & runs["is_counted"] & ~has_no_merit
    is_fair = is_comparable & ~is_flagged
    # Wins and ranks go by merit, in which a failure loses to any gain.
    merit = runs["bounded_gain"].fillna(-math.inf)
    return runs.assign(
        fni=runs["fni"].mask(is_flagged),
        merit=merit.mask(has_no_merit),
        win=(merit > 0).astype(float).where(is_comparable),
        rank=_ranks(runs[[*CONTEST, "agent"]].assign(merit=merit)[is_comparable & (absent == 0)]),
        is_comparable=is_comparable,
        is_fair=is_fair,
        fair_fni=runs["fni"].where(is_fair),
        fair_gap=runs["gap"].where(is_fair),
    )


def _ranks(runs: "DataFrame") -> "Series":
    """Gives each run's expected place against one run of each other agent. A tie counts as half a loss."""
    lost = runs.assign(lost=0.0)["lost"]
    for _, rivals in runs.groupby("agent"):
        others = runs.drop(rivals.index).reset_index(names="run")
        duels = others.merge(rivals, on=CONTEST, suffixes=("", "_rival"))
        losses = (duels["merit_rival"] > duels["merit"]) + (duels["merit_rival"] == duels["merit"]) / 2
        lost = lost.add(losses.groupby(duels["run"]).mean(), fill_value=0)
    return 1 + lost


def by_paper(runs: "DataFrame", *columns: str) -> dict[str, ByPaper]:
    """Lists each column's known values for each paper that has any.

    The papers come in the order of their ids, so that the config's order changes no interval.
    """
    papers = sorted(runs.groupby("paper").indices.items())
    found = {}
    for column in columns:
        values = runs[column].to_numpy()
        seeds = {
            paper_id: list(itertools.filterfalse(math.isnan, values[own].tolist()))
            for paper_id, own in papers
        }
        found[column] = {paper_id: known for paper_id, known in seeds.items() if known}
    return found
