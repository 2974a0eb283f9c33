"""The sweep file's `stop_when_settled`, and the order that it gives the papers."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from sciworld_lib.config.keys import Kind, from_file, key, number, to_file, whole

_Margin = Annotated[float, number("a number of FNI points above 0, such as 10", exclusiveMinimum=0)]
_ErrorRate = Annotated[float, number("a share from 0.001 to 0.2, such as 0.05", minimum=0.001, maximum=0.2)]


@dataclass(frozen=True)
class StoppingRule:
    """Says when a sweep has run enough papers to compare its agents."""

    expected: ClassVar = "true, false, or settings such as {margin: 10, error_rate: 0.05}"

    margin: _Margin | None = key("Two agents are also settled once they are this close in FNI.", None)
    error_rate: _ErrorRate = key("The chance of any wrong verdict, over all comparisons and looks.", 0.05)
    seed: Annotated[int, whole(minimum=0)] = key("Gives the papers their random order.", 0)
    looks: Annotated[int, whole(minimum=2, maximum=50)] = key("How often the results are tested.", 20)
    ahead: Annotated[int, whole(minimum=0, maximum=50)] = key(
        "Runs may start for this many looks beyond the next. More is quicker, and saves less.", 1
    )

    def ordered(self, papers: Iterable[str]) -> list[str]:
        """Shuffles the papers. Neither their order in the file nor a further paper moves any past another."""
        return sorted(papers, key=lambda name: hashlib.sha256(f"{self.seed} {name}".encode()).digest())


def _read(given: bool | dict[str, Any], project: Path) -> StoppingRule | None:
    if isinstance(given, dict):
        return from_file(StoppingRule, given, project)
    return StoppingRule() if given else None


Stopping = Annotated[
    StoppingRule, Kind(StoppingRule.expected, written=lambda: bool | StoppingRule, read=_read, write=to_file)
]
