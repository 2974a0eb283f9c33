"""A task.md's task_contract.json: what it declares of the final evaluation, and the hashes of its files."""

import hashlib
import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.scoring.scores import number
from sciworld_lib.tasks.formats.settings import Settings

NAME = "task_contract.json"
_BY_REQUESTS = "python_rpc_v1:handle"
_SCORE = "combined_score"
_LONGEST_TEXT = 2**20


@dataclass(frozen=True)
class TaskContract(Settings):
    """A task without the file has an empty contract."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / NAME
        try:
            values = json.loads(read_text(file)) if file.is_file() else {}
        except (ValueError, RecursionError) as error:
            raise UserError(f"{file} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise UserError(f"{file} holds no keys")
        return cls(file, values)

    @property
    def asks_by_requests(self) -> bool:
        return bool(self.value("candidate.interface", str) == _BY_REQUESTS)

    @property
    def final_root(self) -> str:
        """The folder of the final evaluation's data."""
        root = posixpath.normpath(self.value("resources.final_root", str) or "resources/final")
        if root.startswith((".", "/")):
            raise self.wrong("resources.final_root", "a folder inside the task's")
        return root

    def require_evaluators(self, search: str, final: str) -> None:
        for key, name in (("evaluators.search", search), ("evaluators.final", final)):
            if posixpath.normpath(self.value(key, str) or name) != name:
                raise self.wrong(key, name)

    def final_terms(self) -> dict[str, Any]:
        """Returns what the final evaluation is held to."""
        metrics = {one.values["name"]: one.values for one in self.tables("metrics.final", short_for="name")}
        worst = metrics.get(_SCORE, {}).get("worst")
        if metrics and (_SCORE not in metrics or (worst is not None and number(worst) is None)):
            raise self.wrong("metrics.final", f"{_SCORE} among them, and a number for its worst")
        seeds = self.value("protocol.final_seeds", list) or []
        return {"metrics": list(metrics), "worst": worst, "seeds": seeds}

    def check_hashes(self) -> None:
        for path, expected in _hashes_in(self.values):
            file = self.file.parent / path
            if file.is_file() and expected.lower() not in _digests_of(file):
                raise UserError(f"{file} does not have the sha256 that {NAME} gives; mend one of the two")

    def notes(self) -> list[str]:
        """Says what a sweep passes over."""
        absent = (path for path, _ in _hashes_in(self.values) if not (self.file.parent / path).is_file())
        notes = [f"the hash of {path} in {NAME} is passed over, as there is no such file" for path in absent]
        if self.value("compute", object):
            notes.append(f"`compute` in {NAME} is passed over, so set its limits in the paper's entry")
        if self.value("candidate.interface", str) not in (None, _BY_REQUESTS):
            notes.append(f"`candidate.interface` in {NAME} is passed over")
        return notes


def _hashes_in(node: Any) -> Iterator[tuple[str, str]]:
    match node:
        case {"path": str(path), "sha256": str(digest)}:
            yield path, digest
        case dict() | list():
            for child in node.values() if isinstance(node, dict) else node:
                yield from _hashes_in(child)


def _digests_of(file: Path) -> Iterator[str]:
    """Yields a file's hash, and that of a short one as it was before a checkout on Windows."""
    with file.open("rb") as stream:
        yield hashlib.file_digest(stream, "sha256").hexdigest()
    if file.stat().st_size < _LONGEST_TEXT:
        text = file.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        yield hashlib.sha256(text).hexdigest()
