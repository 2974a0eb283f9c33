"""A search's score of a candidate. It never sees the paper's own values, so it can't give them away."""

from sciworld_lib.scoring.scores import Anchor, gain, number

_HALF_WAY = 0.1  # the gain that scores 0.75
# 0 is for failure alone.
_LEAST = 1e-9
_ZERO, _LARGEST_GAIN = 1e-12, 1e12


def gain_over(first: list[float], values: list[float], anchor: Anchor) -> float | None:
    """The weighted relative gain, or None if it is no number. Both lists follow the visible cells."""
    cells, contract = list(anchor.scored("train")), anchor.contract
    weights = list(map(contract.weight, cells))
    weights = weights if sum(weights) else [1.0] * len(cells)
    # From 0, the change itself, so that a larger one still ranks higher.
    gains = (
        gain(value, base, contract.higher_is_better(cell)) / (abs(base) if abs(base) >= _ZERO else 1)
        for cell, base, value in zip(cells, first, values, strict=True)
    )
    return number(
        sum(weight * one for weight, one in zip(weights, gains, strict=True) if weight) / sum(weights)
    )


def score_of(g: float | None) -> float:
    if g is None:
        return 0.0
    g = max(min(g, _LARGEST_GAIN), -_LARGEST_GAIN)
    return max(0.5 + 0.5 * g / (abs(g) + _HALF_WAY), _LEAST)
