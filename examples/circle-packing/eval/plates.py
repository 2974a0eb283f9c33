"""Draws plates, and checks and measures packings of them. Every plate has height 1."""

import math
import random
from collections import namedtuple

TOLERANCE = 1e-9

Circle = tuple[float, float, float]
Plate = namedtuple("Plate", "count width holes")


def draw_plate(rng: random.Random, count: int, holes: int) -> Plate:
    def between(low: float, high: float) -> float:
        return round(low + (high - low) * rng.random(), 4)

    width = between(1, 1.8)
    strip = width / max(holes, 1)  # one hole to a strip keeps the holes apart
    drilled = [
        (between(i * strip + 0.1, (i + 1) * strip - 0.1), between(0.1, 0.9), between(0.04, 0.1))
        for i in range(holes)
    ]
    return Plate(count, width, drilled)


def check(plate: Plate, circles: list[Circle]) -> None:
    """Raise ValueError or TypeError unless the circles are a valid packing of the plate."""
    if len(circles) != plate.count:
        raise ValueError(f"{len(circles)} circles instead of {plate.count}")
    for index, (x, y, radius) in enumerate(circles):
        if not all(type(number) is float and math.isfinite(number) for number in (x, y, radius)):
            raise ValueError(f"circle {index} is not three finite numbers")
        if not 0 <= radius <= min(x, y, plate.width - x, 1 - y) + TOLERANCE:
            raise ValueError(f"circle {index} has a negative radius or leaves the plate")
        for other_x, other_y, other_radius in [*plate.holes, *circles[:index]]:
            overlap = radius + other_radius - math.hypot(x - other_x, y - other_y)
            if radius and other_radius and overlap > TOLERANCE:
                raise ValueError(f"circle {index} overlaps a hole or another circle")


def area(circles: list[Circle]) -> float:
    return math.pi * math.fsum(radius * radius for _, _, radius in circles)


def measure(packed: list[tuple[Plate, list[Circle]]]) -> dict[str, float]:
    scores, uncovered = [], []
    for plate, circles in packed:
        material = plate.width - area(plate.holes)
        bound = math.sqrt(plate.count * material / math.pi)
        scores.append(math.fsum(radius for _, _, radius in circles) / bound)
        uncovered.append(100 * (1 - area(circles) / material))
    return {
        "radius_score": round(math.fsum(scores) / len(packed), 6),
        "uncovered_percent": round(math.fsum(uncovered) / len(packed), 6),
    }
