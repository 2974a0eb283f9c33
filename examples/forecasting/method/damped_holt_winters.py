"""Additive Holt-Winters smoothing with a damped trend."""

import math

LEVEL_GAIN = 0.25  # share of a forecast error that goes to the level
TREND_GAIN = 0.02  # to the trend
SEASON_GAIN = 0.4  # to this month's seasonal offset
TREND_DECAY = 0.2  # share of the trend that is lost at each step


class Forecaster:
    def __init__(self, period: int) -> None:
        self.period = period
        self.time = 0
        self.level = 0.0
        self.trend = 0.0
        self.season: list[float] = []

    def step(self, value: float) -> float:
        month = self.time % self.period
        self.time += 1
        if self.time < self.period:
            self.season.append(value)
            return value
        if self.time == self.period:
            first_period = [*self.season, value]
            self.level = math.fsum(first_period) / self.period
            self.season = [seen - self.level for seen in first_period]
        else:
            error = value - (self.level + self.trend + self.season[month])
            self.level += self.trend + LEVEL_GAIN * error
            self.trend = (1 - TREND_DECAY) * self.trend + TREND_GAIN * error
            self.season[month] += SEASON_GAIN * error
        return self.level + self.trend + self.season[self.time % self.period]
