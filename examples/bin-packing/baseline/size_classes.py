"""In the manner of Harmonic: small, medium and large items get separate bins, each filled by First Fit."""

SMALL_LIMIT = 0.22  # items up to this share of a bin are small
LARGE_LIMIT = 0.45  # items above this share are large


class Packer:
    def __init__(self, capacity: int, count: int) -> None:
        self.capacity = capacity
        self.rooms: list[int] = []
        self.classes: list[int] = []

    def place(self, size: int) -> int:
        share = size / self.capacity
        size_class = (share > SMALL_LIMIT) + (share > LARGE_LIMIT)
        for index, room in enumerate(self.rooms):
            if room >= size and self.classes[index] == size_class:
                self.rooms[index] -= size
                return index
        self.rooms.append(self.capacity - size)
        self.classes.append(size_class)
        return len(self.rooms) - 1
