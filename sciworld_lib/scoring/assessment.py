"""A run's comparison, FNI and flags, in the shape that `sw evaluate --json` prints."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.comparison import compare
from sciworld_lib.scoring.scores import SPLITS, Anchor, Choice, Scores

AGENT_FLAGS = ("tampered", "missing_cells", "ambiguous_method")
PAPER_FLAGS = ("stale_coefficients", "degenerate_coefficients", "one_split", "self_reported")
NOT_REPRODUCED = "not_reproduced"  # The score counts, and the table says how far off the paper is.
STEERED = "steered"  # The user sent the agent a message. The score counts.
CONTRADICTED = "contradicted"  # A rescore differs beyond the noise. The first score counts.
UNCHANGED = "unchanged"  # The agent handed the paper's own method back. The score counts.
CHANGED_SYSTEM = "changed_system"  # Clean tools gave a lower reward than the agent's own.
UNCONFINED = "unconfined"  # The agent could reach all that the user can. The score counts.
REFUSED = "refused"  # The model's refusal ended the work. The score counts.


def mean_of_known(values: Iterable[float | None]) -> float | None:
    """Averages all but None. It divides before it adds, so that diverged scores don't overflow."""
    known = [value for value in values if value is not None]
    return sum(value / len(known) for value in known) if known else None


def assess(
    anchor: Anchor,
    coefficients: dict[str, Coefficients],
    mode: str,
    scores: dict[str, Scores],
    choice: Choice,
    *,
    self_reported: bool,
) -> dict[str, Any]:
    """Scores a run. `coefficients` and `scores` have a key for each split that exists."""
    details: dict[str, dict[str, Any]] = {
        split: coefficients[split].score(scores.get(split), choice)
        if split in coefficients
        else {"score": None, "reason": f"no coefficients for {mode} mode"}
        for split in SPLITS
    }
    values = {
        split: None if part["score"] is None else 100 * part["score"] for split, part in details.items()
    }
    raised = {
        "missing_cells": any(choice.missing(anchor.scored(s), scores.get(s, {})) for s in anchor.scores),
        "ambiguous_method": bool(choice.ambiguous),
        **dict.fromkeys(coefficient_flags(anchor, coefficients), True),
        "one_split": len(anchor.scores) == 1 or sum(bool(file.cells) for file in coefficients.values()) == 1,
        "self_reported": self_reported,
    }
    fni = {
        "fni": mean_of_known(values.values()),
        "flags": [flag for flag, is_raised in raised.items() if is_raised],
        "fni_train": values["train"],
        "fni_test": values["test"],
        "complete": None not in values.values(),
        "mode": mode,
        "n_models": max((file.n_models for file in coefficients.values()), default=0),
        "coefficients_updated": Basis.of(coefficients).date,
        "details": details,
    }
    if fni["fni"] is None:
        fni["reason"] = "; ".join(sorted({part["reason"] for part in details.values()}))
    splits = {
        split: compare(anchor, split, scores[split], choice) for split in anchor.scores if split in scores
    }
    return {"splits": splits, "mode": mode, "fni": fni}


@dataclass(frozen=True)
class Basis:
    """A paper's coefficients for one mode: whose (`published`, `own` or `none`), when, and from whom."""

    origin: str = "none"
    date: str | None = None
    cohort: dict[str, float] = field(default_factory=dict)  # The FNI of each member.

    @property
    def floor(self) -> float:
        """Returns the FNI that a failure counts as. It does not depend on who else is in the sweep."""
        return min([-100.0, *self.cohort.values()])

    @classmethod
    def of(cls, coefficients: dict[str, Coefficients]) -> Self:
        usable = [file for file in coefficients.values() if file.cells]
        splits = [file.cohort() for file in usable]
        members = sorted({member for split in splits for member in split})
        return cls(
            min((file.origin for file in usable), default="none"),
            max((file.date for file in coefficients.values() if file.date), default=None),
            {member: mean_of_known([split.get(member) for split in splits]) or 0.0 for member in members},
        )


def coefficient_flags(anchor: Anchor, coefficients: dict[str, Coefficients]) -> list[str]:
    usable = {split: file for split, file in coefficients.items() if file.cells}
    raised = {
        "stale_coefficients": any(
            file.is_stale(anchor.scores[split]) for split, file in usable.items() if split in anchor.scores
        ),
        "degenerate_coefficients": any(file.is_degenerate() for file in usable.values()),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]
