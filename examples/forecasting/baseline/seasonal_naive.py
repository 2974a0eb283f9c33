"""The value one period ago, corrected for growth since then and blended with the latest value."""

GROWTH_SHARE = 0.25  # share of the change over the last period that is carried forward
LATEST_WEIGHT = 0.1  # weight of the latest value in the blend


class Forecaster:
    def __init__(self, period: int) -> None:
        self.period = period
        self.history: list[float] = []

    def step(self, value: float) -> float:
        self.history.append(value)
        if len(self.history) <= self.period:
            return value
        growth = value - self.history[-self.period - 1]
        seasonal = self.history[-self.period] + GROWTH_SHARE * growth
        return (1 - LATEST_WEIGHT) * seasonal + LATEST_WEIGHT * value
