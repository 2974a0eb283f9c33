"""What the last call worked out for the tables, so that this one does only what has changed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sciworld_lib import __version__
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.state import FORMAT


class Memo:
    """Only what this call has used is saved. Losing the file costs time, and nothing else."""

    def __init__(self, results_dir: Path | None = None, name: str = "") -> None:
        self._file, self._release = results_dir and results_dir / f".memo/{name}.json", [__version__, FORMAT]
        stored = read_json(self._file) if self._file else {}
        self.before: dict[str, Any] = stored["values"] if stored.get("release") == self._release else {}
        self.now: dict[str, Any] = {}

    def get(self, key: str, work_out: Callable[[], Any]) -> Any:
        self.now[key] = self.before[key] if key in self.before else work_out()
        return self.now[key]

    def save(self) -> None:
        if self._file and self.now != self.before:
            write_json(self._file, {"release": self._release, "values": self.now}, indent=None)
