"""The steps that were declined only because of `sw stop`, and so may yet start in this call."""

import os
from itertools import islice
from pathlib import Path

from sciworld_lib.sweep.steps import Step

# Thousands can be stopped at once, so they take turns at being looked at.
_LOOKS_A_ROUND = 200


class Stops:
    def __init__(self) -> None:
        self._files: dict[Step, set[Path]] = {}

    def __bool__(self) -> bool:
        return bool(self._files)

    def __contains__(self, step: Step) -> bool:
        return step in self._files

    def hold(self, step: Step, *files: Path) -> bool:
        """Says whether all of these stop files exist, and if so remembers the step."""
        if not all(file.exists() for file in files):
            return False
        self._files.setdefault(step, set()).update(files)
        return True

    def lifted(self) -> list[Step]:
        """Returns the steps of which `sw resume` has removed a stop file, and forgets them."""
        found = []
        for step in list(islice(self._files, _LOOKS_A_ROUND)):
            files = self._files.pop(step)
            # If the disk fails this look, the gate only declines the step again.
            if all(os.access(file, os.F_OK) for file in files):
                self._files[step] = files
            else:
                found.append(step)
        return found
