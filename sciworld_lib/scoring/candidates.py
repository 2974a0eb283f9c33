"""A search's score of a candidate. It never sees the paper's own values, so it can't give them away."""

from sciworld_lib.scoring.choice import Choice
from sciworld_lib.scoring.comparison import compare
from sciworld_lib.scoring.scores import Anchor

_HALF_WAY = 0.1  # the gain that scores 0.75
# 0 is for failure alone.
_LEAST = 1e-9
_LARGEST_GAIN = 1e12


def gain_over(first: list[float], values: list[float], anchor: Anchor) -> float | None:
    """The weighted relative gain. Both lists follow the anchor's visible cells."""
    cells = list(anchor.scored("train"))
    basis = Anchor({"train": dict(zip(cells, first, strict=True))}, anchor.contract)
    comparison = compare(basis, "train", dict(zip(cells, values, strict=True)), Choice())
    # A cell is left out where its gain is too large for a float.
    return comparison["overall"] if comparison["n_reported"] == len(cells) else None


def score_of(gain: float | None) -> float:
    if gain is None:
        return 0.0
    gain = max(min(gain, _LARGEST_GAIN), -_LARGEST_GAIN)
    return max(0.5 + 0.5 * gain / (abs(gain) + _HALF_WAY), _LEAST)
