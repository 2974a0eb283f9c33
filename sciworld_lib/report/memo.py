"""What the last call worked out for the tables, so that this one does only what has changed."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sciworld_lib import __version__
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.events import FORMAT

_RELEASE = [__version__, FORMAT]


class Memo:
    """Values by key, in a file of `results_dir`. Losing the file costs time, and nothing else.

    `before` is what the last call saved. `now` is what this call has used, and only that is saved.
    """

    def __init__(self, results_dir: Path | None = None, name: str = "") -> None:
        self._file = results_dir / f".memo/{name}.json" if results_dir else None
        stored = read_json(self._file) if self._file else {}
        self.before: dict[str, Any] = stored["values"] if stored.get("release") == _RELEASE else {}
        self.now: dict[str, Any] = {}

    def get(self, key: str, work_out: Callable[[], Any]) -> Any:
        """Returns the value as JSON has it, with lists for tuples, so that it equals the saved one."""
        self.now[key] = self.before[key] if key in self.before else json.loads(json.dumps(work_out()))
        return self.now[key]

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Remembers a function's value by its name and its arguments."""
        key = hashlib.sha256(repr((function.__name__, *arguments)).encode()).hexdigest()
        return self.get(key, lambda: function(*arguments))

    def save(self) -> None:
        if self._file and self.now != self.before:
            write_json(self._file, {"release": _RELEASE, "values": self.now}, indent=None)
