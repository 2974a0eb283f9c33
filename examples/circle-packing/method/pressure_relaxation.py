"""Force-directed packing: circles swell under a fading pressure, and overlaps push them apart."""

import math
import random

STEPS = 60
PRESSURE = 0.012  # growth of a radius in the first step
PUSH = 0.25  # share of an overlap by which a circle moves away
SQUEEZE = 0.2  # share of an overlap by which a circle shrinks

Circle = tuple[float, float, float]


def pack(count: int, width: float, holes: list[Circle]) -> list[Circle]:
    rng = random.Random(0)
    circles = [((index + 1) / (count + 1) * width, rng.random(), 0.0) for index in range(count)]
    for step in range(int(STEPS)):
        growth = PRESSURE * (1 - step / STEPS)
        for index, circle in enumerate(circles):
            circles[index] = relax(circle, growth, width, holes + circles[:index] + circles[index + 1 :])
    # Overlaps remain. The first pass removes them, and the second takes up the slack.
    for _ in range(2):
        for index, (x, y, _) in enumerate(circles):
            others = holes + circles[:index] + circles[index + 1 :]
            room = min(x, y, width - x, 1 - y, *(distance(x - u, y - v) - r for u, v, r in others))
            circles[index] = (x, y, max(room, 0))
    return circles


def relax(circle: Circle, growth: float, width: float, others: list[Circle]) -> Circle:
    x, y, radius = circle
    radius += growth
    # A contact is its depth and the direction that leads out of it.
    contacts = [(radius - x, 1, 0), (radius + x - width, -1, 0), (radius - y, 0, 1), (radius + y - 1, 0, -1)]
    for u, v, r in others:
        if abs(x - u) < radius + r and (gap := distance(x - u, y - v)):
            contacts.append((radius + r - gap, (x - u) / gap, (y - v) / gap))
    for depth, dx, dy in contacts:
        if depth > 0:
            x += PUSH * depth * dx
            y += PUSH * depth * dy
            radius -= SQUEEZE * depth
    return min(max(x, 0), width), min(max(y, 0), 1), max(radius, 0)


def distance(dx: float, dy: float) -> float:
    return math.sqrt(dx * dx + dy * dy)
