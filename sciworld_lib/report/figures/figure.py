"""A figure, as the report and the files know it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from sciworld_lib.report.drawing.plots import Plot

FOLDER = "figures"


@dataclass(frozen=True)
class Figure:
    """One picture of one mode and origin of coefficients. `problem` says why it could not be drawn."""

    kind: str
    mode: str
    origin: str
    title: str
    caption: str
    alt: str
    plot: Plot = field(repr=False)
    problem: str = ""

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.mode}-{self.origin}"

    @property
    def svg(self) -> str:
        return f"{FOLDER}/{self.name}.svg"

    @property
    def pdf(self) -> str:
        return f"{FOLDER}/{self.name}.pdf"

    @cached_property
    def digest(self) -> str:
        """Returns a text that changes whenever the picture does."""
        return hashlib.sha256(repr(self.plot).encode()).hexdigest()[:32]

    def __hash__(self) -> int:
        return hash(self.digest)
