"""First Fit over the bins still in service: a bin is retired once it is old or nearly full."""

LIFETIME = 0.1  # a bin serves for this share of the stream
FULL_MARGIN = 0.22  # a bin with less than this share free counts as full


class Packer:
    def __init__(self, capacity: int, count: int) -> None:
        self.capacity = capacity
        self.lifetime = LIFETIME * count
        self.clock = 0
        self.rooms: list[int] = []
        self.opened: list[int] = []

    def place(self, size: int) -> int:
        self.clock += 1
        needed = max(size, FULL_MARGIN * self.capacity)
        for index, room in enumerate(self.rooms):
            if room >= needed and self.clock - self.opened[index] <= self.lifetime:
                self.rooms[index] -= size
                return index
        self.rooms.append(self.capacity - size)
        self.opened.append(self.clock)
        return len(self.rooms) - 1
