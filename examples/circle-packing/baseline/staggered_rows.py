"""Centres on staggered rows; then each circle in turn takes the room that is left around it."""

import math

MARGIN = 0.8  # distance from the border to the outer centres, in spacings
STAGGER = 0.15  # shift of alternate rows to the left and right, in spacings
FIRST_SHARE = 0.4  # limit on a radius in the first pass, as a share of sqrt(area / count)

Circle = tuple[float, float, float]


def pack(count: int, width: float, holes: list[Circle]) -> list[Circle]:
    rows = max(round(math.sqrt(count / width)), 1)
    columns = math.ceil(count / rows)
    circles: list[Circle] = []
    for index in range(count):
        row, column = divmod(index, columns)
        shift = STAGGER if row % 2 else -STAGGER
        x = width * (column + MARGIN + shift) / (columns - 1 + 2 * MARGIN)
        y = (row + MARGIN) / (rows - 1 + 2 * MARGIN)
        circles.append((min(max(x, 0), width), y, 0))
    for limit in (FIRST_SHARE * math.sqrt(width / count), math.inf):
        for index, (x, y, _) in enumerate(circles):
            others = holes + circles[:index] + circles[index + 1 :]
            room = min(x, y, width - x, 1 - y, *(math.hypot(x - u, y - v) - r for u, v, r in others))
            circles[index] = (x, y, max(min(room, limit), 0))
    return circles
