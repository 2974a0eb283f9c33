"""A paper's own software, as a sandbox uses it (docs/software.md)."""

import re
from dataclasses import dataclass, field
from pathlib import Path

# An evaluator that is about to import the method names its own program in this file of the workspace.
IMPORTERS = ".local/sciworld/importers"
_NAMES_THE_METHOD = re.compile(r"\bmethod\b")


@dataclass(frozen=True)
class Software:
    """Where a field is empty, the backend's own image or Python serves, and there are no packages."""

    image: str | None = None
    python: Path | None = None  # The folder of a Python that was installed for the paper.
    packages: Path | None = None  # The virtual environment that its setup.sh filled.
    local_paths: list[str] = field(default_factory=list)  # Folders of the workspace that it installed.
    variables: dict[str, str] = field(default_factory=dict)  # The values are shell code.
    # Evaluators always get the packages. Other commands get them only along with the paper's method.
    is_shown: bool = False
    is_being_built: bool = False

    def exports(self, taken: dict[str, str], *, has_method: bool, has_network: bool) -> str:
        """Shell code that sets its variables, but for those that are `taken`."""
        lines = []
        for name, value in self.variables.items():
            is_telling = not has_method and _NAMES_THE_METHOD.search(value)
            would_cut_off = has_network and name.endswith("_OFFLINE")
            if not (name in taken or is_telling or would_cut_off):
                lines.append(f"export {name}={value}")
        return "; ".join(lines)
