"""A coefficient file: the score that it gives one split, and whether it can be trusted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sciworld_lib.scoring.scores import Cell, Choice, Scores, gain, number


def is_noise(spread: float, gains: Iterable[float], source: float) -> bool:
    """Tells whether a spread is only rounding error, beside the gains or beside the paper's score."""
    return spread < max(1e-9 * max(map(abs, gains), default=0.0), 1e-12 * abs(source))


def coefficient_file(mode: str, split: str) -> str:
    return f"coeffs_{mode}_{split}.json"


class Term(NamedTuple):
    """One cell in the sum that scores a split. `value` is None if the run did not report it."""

    source: float
    value: float | None
    higher_is_better: bool
    coefficient: float | None
    is_pruned: bool

    @property
    def has_weight(self) -> bool:
        return self.coefficient is not None and not self.is_pruned

    @property
    def part(self) -> float | None:
        """Returns coefficient x gain, or None if the cell adds nothing."""
        if self.is_pruned or self.coefficient is None or self.value is None:
            return None
        return self.coefficient * gain(self.value, self.source, self.higher_is_better)


@dataclass(frozen=True)
class Coefficients:
    document: dict[str, Any]

    def _entries(self, key: str) -> dict[Cell, dict[str, Any]]:
        listed = self.document.get(key)
        entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
        return {Cell(*map(str, map(entry.get, Cell._fields))): entry for entry in entries}

    @cached_property
    def cells(self) -> dict[Cell, dict[str, Any]]:
        return self._entries("cells")

    @property
    def origin(self) -> str:
        return "own" if self.document.get("origin") == "own" else "published"

    @property
    def is_excluded(self) -> bool:
        return self.document.get("excluded") is True

    @property
    def n_models(self) -> int:
        return int(number(self.document.get("n_models")) or 0)

    @property
    def date(self) -> str | None:
        return str(self.document["last_updated"])[:10] if self.document.get("last_updated") else None

    def cohort(self) -> dict[str, float]:
        """Returns each member's FNI on this split, from the gains that the file records."""
        pruned = self._entries("pruned_cells")
        totals: dict[str, float] = {}
        for cell, entry in self.cells.items():
            gains = entry.get("cohort_imp")
            if cell in pruned or not isinstance(gains, dict):
                continue
            factor = 100 * (number(entry.get("coefficient")) or 0)
            for member, value in gains.items():
                totals[member] = totals.get(member, 0) + factor * (number(value) or 0)
        return {member: total for member, total in totals.items() if math.isfinite(total)}

    @cached_property
    def _terms_without_values(self) -> dict[Cell, Term]:
        pruned = self._entries("pruned_cells")
        return {
            cell: Term(
                number(entry.get("source")) or 0.0,
                None,
                entry.get("higher_is_better") is not False,
                number(entry.get("coefficient")),
                cell in pruned,
            )
            for cell, entry in self.cells.items()
        }

    def terms(self, scores: Scores, choice: Choice) -> dict[Cell, Term]:
        """Returns the terms of the split's sum. An excluded paper has none."""
        if self.is_excluded:
            return {}
        return {
            cell: Term(
                one.source,
                scores.get(choice.cell(cell)),
                one.higher_is_better,
                one.coefficient,
                one.is_pruned,
            )
            for cell, one in self._terms_without_values.items()
        }

    def score(self, scores: Scores | None, choice: Choice) -> dict[str, Any]:
        """Scores one split. `score` is the unscaled sum of coefficient x gain, or None with a `reason`."""
        if self.is_excluded:
            code = str(self.document.get("reason") or "excluded")
            reason = f"the paper is excluded from FNI ({code})"
            return {"score": None, "reason": reason, "n_models": self.n_models, "excluded": code}
        if scores is None:
            return {"score": None, "reason": "the run has no score file"}
        if not (terms := self.terms(scores, choice).values()):
            return {"score": None, "reason": "the coefficient file has no cells"}
        parts = [part for term in terms if (part := term.part) is not None]
        result: dict[str, Any] = {
            "score": sum(parts) if parts and math.isfinite(100 * sum(parts)) else None,
            "n_cells_used": len(parts),
            "n_cells_missing": sum(term.has_weight and term.value is None for term in terms),
            "n_cells_pruned": sum(term.is_pruned for term in terms),
            "n_models": self.n_models,
        }
        if result["score"] is None:
            result["reason"] = (
                "the sum is not finite" if parts else "the run has none of the coefficients' cells"
            )
        return result

    def is_stale(self, own: Scores) -> bool:
        """Tells whether the file was made for another revision than the one whose scores are `own`."""
        return any(
            cell not in own
            or not math.isclose(own[cell], number(entry.get("source")) or 0.0, rel_tol=1e-9, abs_tol=1e-12)
            for cell, entry in self.cells.items()
        )

    def is_degenerate(self) -> bool:
        """Tells whether a cell was scaled by a spread that is only rounding error."""
        for entry in self.cells.values():
            gains = entry.get("cohort_imp")
            sizes = [abs(number(value) or 0.0) for value in gains.values()] if isinstance(gains, dict) else []
            spread, source = (number(entry.get(key)) or 0.0 for key in ("spread", "source"))
            if spread > 0 and is_noise(spread, sizes, source):
                return True
        return False
