"""What is known of each example environment."""

from dataclasses import dataclass


def packer(answer: str) -> str:
    return f"class Packer:\n  def __init__(self, *_): pass\n  def place(self, size): return {answer}\n"


def forecaster(answer: str) -> str:
    return f"class Forecaster:\n  def __init__(self, *_): pass\n  def step(self, value): return {answer}\n"


def circles(answer: str) -> str:
    return f"def pack(count, width, holes): return {answer}\n"


def padded(*chosen: str) -> str:
    """A packing whose other circles are valid, so that only the chosen ones can be at fault."""
    return circles(f"[{', '.join(chosen)}] + [(0, 0, 0)] * (count - {len(chosen)})")


@dataclass(frozen=True)
class Example:
    name: str
    method: str
    hidden_token: str
    giveaways: str  # words that would reveal the paper's method
    worst: dict[str, float]
    plain: str  # the simplest valid method, from the same template as the invalid ones
    invalid: dict[str, str]


ALL = [
    Example(
        name="bin-packing",
        method="sliver_guard",
        hidden_token="738204951",
        giveaways="sliver|best fit",
        worst={"waste_percent": 100.0, "fill_score": 0.0},
        plain=packer("next(vars(self).setdefault('bins', iter(range(1000))))"),
        invalid={
            "overfull": packer("0"),
            "unopened_bin": packer("7"),
            "negative_bin": packer("-1"),
            "fraction": packer("0.5"),
            "nothing": packer("None"),
        },
    ),
    Example(
        name="circle-packing",
        method="pressure_relaxation",
        hidden_token="592816374",
        giveaways="pressure|relax|force",
        worst={"radius_score": 0.0, "uncovered_percent": 100.0},
        plain=padded("(0.01, 0.01, 0.01)"),
        invalid={
            "too_few": circles("[(0.01, 0.01, 0.01)]"),
            "overlapping": padded("(0.01, 0.01, 0.01)", "(0.011, 0.01, 0.01)"),
            "outside": padded("(width, 0.5, 0.01)"),
            "in_a_hole": padded("holes[0] if holes else (0.5, 0.5, 0.1)"),
            "negative_radius": padded("(0.5, 0.5, -0.1)"),
            "not_a_number": padded("(0.01, float('nan'), 0.01)"),
            "nothing": circles("None"),
        },
    ),
    Example(
        name="forecasting",
        method="damped_holt_winters",
        hidden_token="461937285",
        giveaways="holt|winters|damp|smoothing",
        worst={"mase": 10.0, "hit_rate": 0.0},
        plain=forecaster("value"),
        invalid={
            "not_a_number": forecaster("float('nan')"),
            "sometimes_infinite": forecaster("float('inf') if value > 280 else value"),
            "text": forecaster("str(value)"),
            "several": forecaster("[value, value]"),
            "nothing": forecaster("None"),
        },
    ),
]
