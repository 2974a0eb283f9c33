"""A running average, plus a share of the latest change. It ignores the season."""

GAIN = 0.45  # weight of the newest value in the average
MOMENTUM = 0.15  # share of the latest change that is expected to recur


class Forecaster:
    def __init__(self, period: int) -> None:
        self.level: float | None = None
        self.previous = 0.0

    def step(self, value: float) -> float:
        if self.level is None:
            self.level = self.previous = value
        self.level += GAIN * (value - self.level)
        change, self.previous = value - self.previous, value
        return self.level + MOMENTUM * change
