"""What the runs' records don't say of a stopping rule's looks. Verdicts are worked out, and not stored."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import DataFolder


def _design_of(sweep: Sweep) -> dict[str, Any]:
    """Describes all that the verdicts depend on, by the keys of the sweep file. Labels may be renamed."""
    assert sweep.stop_when_settled
    return {
        "papers": hashlib.sha256(" ".join(sorted(sweep.papers)).encode()).hexdigest()[:16],
        "agents": len(sweep.agents),
        "modes": sorted(sweep.modes),
        "seeds": sorted(sweep.seeds),
        "stop_when_settled": vars(replace(sweep.stop_when_settled, ahead=0)),
    }


@dataclass
class Looks:
    """The looks that controllers have taken under one design."""

    design: dict[str, Any] = field(default_factory=dict)
    # Each look has the runs that it passed over, since they had failed, and for each whether it had begun.
    passed_over: list[dict[Run, bool]] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # These keys were changed after a look.

    @classmethod
    def read(cls, data: DataFolder) -> Self:
        """Reads the file as it is. Without a sound one, the looks wait for every run."""
        stored = read_json(data.looks)
        try:
            passed_over = [
                {Run(*run): bool(has_begun) for *run, has_begun in look} for look in stored["passed_over"]
            ]
            return cls(dict(stored["design"]), passed_over, list(map(str, stored["changed"])))
        except (LookupError, TypeError, ValueError):
            return cls()

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        """Returns the looks of the sweep's present design. Under a new one they begin again."""
        stored = cls.read(DataFolder(sweep.records_dir))
        design = _design_of(sweep)
        if stored.design == design:
            return stored
        changed = [key for key in design if stored.design.get(key, design[key]) != design[key]]
        return cls(design, [], sorted({*stored.changed, *changed}))

    def write(self, data: DataFolder) -> None:
        passed_over = [[[*run, has_begun] for run, has_begun in look.items()] for look in self.passed_over]
        write_json(data.looks, vars(self) | {"passed_over": passed_over}, indent=None)


def rename_in_looks(data: DataFolder, old: str, new: str) -> None:
    looks = Looks.read(data)
    for look in looks.passed_over:
        for run in [run for run in look if run.agent == old]:
            look[run._replace(agent=new)] = look.pop(run)
    if looks.design:
        looks.write(data)
