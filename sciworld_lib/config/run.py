"""What names a run: its paper, agent, mode and seed."""

from typing import NamedTuple, Self

MODES = ("improve", "innovate")
ADMISSION = ".admission"  # This is the name of an admission's record.


class Run(NamedTuple):
    paper: str
    agent: str
    mode: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.agent}-{self.mode}-s{self.seed}"

    def __str__(self) -> str:
        return f"{self.paper}/{self.name}"


class Admission(Run):
    """A paper's admission, for what treats its jobs as it does a run's: retries, kills and memory."""

    @classmethod
    def of(cls, paper: str) -> Self:
        return cls(paper, "", "improve", 0)

    @property
    def name(self) -> str:
        return ADMISSION
