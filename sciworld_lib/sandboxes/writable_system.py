"""The host's side of a writable system: what programs/system is told, and how it is started."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sciworld_lib.sandboxes.programs import system

# The image's PATH may lead into the workspace, and this Python starts with the rights to mount.
_PYTHON = '"$(PATH=/usr/bin:/usr/local/bin:/opt/conda/bin; command -v python3)"'


def starter_of(module: str) -> str:
    """Returns the Python code that runs a module of programs/system."""
    return f"import sys; sys.path.append({system.PROGRAMS!r}); from system.{module} import main; main()"


# This goes before all else that runs in the container.
BECOME_ROOT = ["/bin/sh", "-c", f'exec {_PYTHON} -I -S -B -c {shlex.quote(starter_of("root"))} "$@"', "sh"]


@dataclass(frozen=True)
class WritableSystem:
    """One command's writable system. `folder` is a temporary one on the node's own disk."""

    folder: Path

    @property
    def orders(self) -> Path:
        return self.folder / "orders"

    @property
    def overlay(self) -> Path:
        return self.folder / "overlay"

    @property
    def end(self) -> Path:
        return self.orders / system.END

    def lay_out(self, settings: dict[str, Any]) -> None:
        self.overlay.mkdir()
        self.orders.mkdir()
        (self.orders / system.SETTINGS).write_text(json.dumps(settings))
