"""Best Fit that avoids leaving slivers: gaps too large to write off and too small to fill."""

USABLE_GAP = 0.24  # a gap of this share of a bin is expected to be filled later
OPEN_GAP_COST = 0.05  # cost of leaving a usable gap
OPEN_GAP_SLOPE = 0.1  # and its growth with the gap, which favours fuller bins
NEW_BIN_COST = 0.03  # extra cost of opening a bin


class Packer:
    def __init__(self, capacity: int, count: int) -> None:
        self.capacity = capacity
        self.rooms: list[int] = []
        self.costs = [gap_cost(gap / capacity) for gap in range(capacity + 1)]

    def place(self, size: int) -> int:
        options = [(self.costs[room - size], index) for index, room in enumerate(self.rooms) if room >= size]
        _, index = min([*options, (self.costs[self.capacity - size] + NEW_BIN_COST, len(self.rooms))])
        if index == len(self.rooms):
            self.rooms.append(self.capacity)
        self.rooms[index] -= size
        return index


def gap_cost(gap: float) -> float:
    """A sliver costs all the space that it wastes; a usable gap costs little."""
    return gap if gap < USABLE_GAP else OPEN_GAP_COST + OPEN_GAP_SLOPE * gap
