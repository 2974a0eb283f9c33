"""What a run worked on and with, over all of its attempts."""

from dataclasses import dataclass, field
from typing import Self

from sciworld_lib.records.state import State


@dataclass(frozen=True)
class Conditions:
    """`gpu_use` is the share of the GPUs' time in which they were busy."""

    cpu: list[str] = field(default_factory=list)
    gpu: list[str] = field(default_factory=list)
    gpu_use: float | None = None
    gpu_hours: float = 0.0
    cli_version: list[str] = field(default_factory=list)
    served_model: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, state: State) -> Self:
        ends = [end for end in state.attempts if end.phase != "rescore"]
        hours = [(end.gpu_use, len(end.gpus) * (end.time - end.began) / 3600) for end in ends]
        sampled = sum(spent for use, spent in hours if use is not None)
        return cls(
            cpu=sorted({end.cpu for end in ends if end.cpu and not end.only_reflects}),
            gpu=sorted({gpu for end in ends for gpu in end.gpus}),
            gpu_use=round(sum((use or 0) * spent for use, spent in hours) / sampled, 3) if sampled else None,
            gpu_hours=round(sum(spent for _, spent in hours), 6),
            cli_version=sorted({end.cli_version for end in ends if end.cli_version}),
            served_model=sorted({model for end in ends for model in end.models}),
        )
