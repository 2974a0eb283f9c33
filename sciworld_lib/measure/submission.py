"""What an agent has submitted: whether it is done, which row is its method, and whether anything changed."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from sciworld_lib.files import guarded, holes
from sciworld_lib.files.guarded import Cursor
from sciworld_lib.measure.snapshot import CACHES
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.programs.system import LAYERS
from sciworld_lib.scoring.scores import SPLITS, Anchor, Choice, choose, parse_scores, score_file
from sciworld_lib.tasks.data.placement import is_among
from sciworld_lib.tasks.home_paths import whole_text, with_home_moved
from sciworld_lib.tasks.sources.allow_list import deciding_files
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.references import text_of
from sciworld_lib.tasks.sources.source import CONTRACT, Source, is_code, is_within

_STATUS_FILE = "status.json"
_YES = ("true", "yes", "1", "1.0", "done")
_NO = ("false", "no", "0", "0.0", "none", "")
_MOST_LOOSE_BYTES = 2**14
_FENCE_OR_COMMENT = re.compile(r"(```+|~~~+)(json\w?)?|(?<!\S)//.*")
_HOW = f'When your work is complete, {_STATUS_FILE} must hold exactly {{"done": true}}.'

_SHOWN = 12

# A fingerprint leaves these out.
_NEVER = CACHES | {"/.git", "/eval", "/READMEs", "/status.json", "/submission.json", f"/{CONTRACT}"}
_OF_THE_HARNESS = (".venv", ".local", ".profile", ".gitignore", ".search", "scoring/scores.json")
_NOTES = (".md", ".log", "_history")
_SETTINGS = (".json", ".txt")
# The paper's own files here are put back before a measurement, so only a new name can matter.
_BY_NAME = ("data", "baseline")
# A file in these places matters even if no code names it, since libraries look there by themselves.
_FOUND_UNNAMED = re.compile(
    r"\.(venv|local)/lib[^/]*/python[^/]*/site-packages/"
    r"(?!(pip|setuptools|pkg_resources|_distutils_hack|distutils-precedence|sciworld-paper)\b)"
    r"|\.cache/(huggingface|torch)/|\.keras/|nltk_data/"
)


@dataclass(frozen=True)
class Status:
    """The content of status.json. `hint` is for the next prompt, if the file says neither yes nor no."""

    is_done: bool
    hint: str = ""


def read_status(workspace: Path) -> Status:
    """Reads status.json, however a model or a shell wrote it. Raises Refused if it can't be read."""
    try:
        document = _parse(guarded.read_bytes(workspace, _STATUS_FILE))
    except FileNotFoundError:
        return Status(False, f"Your workspace has no {_STATUS_FILE}. {_HOW}")
    fields = {key.strip().lower(): value for key, value in document.items()}
    if "done" not in fields:
        return Status(False, f"Your {_STATUS_FILE} has no key `done`. {_HOW}")
    word = str(fields["done"]).strip().lower()
    if word in (*_YES, *_NO):
        return Status(word in _YES)
    return Status(False, f"In your {_STATUS_FILE}, `done` is neither true nor false. {_HOW}")


def _parse(content: bytes) -> dict[str, Any]:
    try:
        return guarded.parse_object(content, _STATUS_FILE)
    except guarded.Refused:
        document = _parse_loosely(content) if len(content) <= _MOST_LOOSE_BYTES else None
        if not isinstance(document, dict) or "done" not in map(str.lower, document):
            raise
        return document


def _parse_loosely(content: bytes) -> Any:
    """Reads it as YAML, which takes single quotes, no quotes, Python's True and a trailing comma."""
    from sciworld_lib.config.yaml_text import YamlError, parse_yaml

    text = _FENCE_OR_COMMENT.sub("", content.decode(json.detect_encoding(content), errors="replace"))
    # A shell that ate the quotes of {"done":true} leaves no space after the colon, which YAML needs.
    text = re.sub(r"(?i)\bdone:", "done: ", text.expandtabs())
    with suppress(YamlError):
        return parse_yaml(text)
    return None


def named_row(workspace: Path) -> str | None:
    """Returns the row of the score file that submission.json names as the agent's method."""
    try:
        row = guarded.read_object(workspace, "submission.json").get("method")
    except (FileNotFoundError, guarded.Refused):
        return None
    return row if isinstance(row, str) else None


def has_method(document: dict[str, Any] | None, choice: Choice, anchor: Anchor, split: str) -> bool:
    """Tells whether the score file has any cell of the chosen method."""
    cells = anchor.scored(split)
    return len(choice.missing(cells, parse_scores(document or {}))) < len(cells)


def method_values(document: dict[str, Any], anchor: Anchor, named: str | None) -> tuple[list[float], str]:
    """Returns the method's value in every visible cell, or else no values and what to tell the agent."""
    scores = parse_scores(document)
    cells = anchor.scored("train")
    choice = choose(scores, anchor, named)
    if choice.ambiguous:
        rows = ", ".join(choice.ambiguous[:_SHOWN])
        return (
            [],
            f'several rows could be the method ({rows}); name one in submission.json: {{"method": "ROW"}}',
        )
    # The message leaves out the row's name, which in innovate mode would give away the paper's method.
    if missing := sorted({f"{cell.experiment}/{cell.metric}" for cell in choice.missing(cells, scores)}):
        return [], f"the visible scores have no value of the method for {', '.join(missing[:_SHOWN])}"
    return [scores[choice.cell(cell)] for cell in cells], ""


@dataclass
class Fingerprint:
    """Tells from the files whether a submission is still the paper's own, as it was handed over.

    It covers the method's files, and all else in the workspace that the paper's code could pick up.
    """

    source: Source
    sandbox: Sandbox
    first_home: str | None = None  # The path that the files named before `sw rename` moved the workspace.

    def taken(self) -> dict[str, str]:
        return {"outline": self._outline(), "content": self._content()}

    def is_still(self, taken: dict[str, str]) -> bool:
        """Compares with an earlier fingerprint. No file is read unless all names and sizes match."""
        if (row := named_row(self.sandbox.workspace)) and self.source.rows != {row}:
            return False
        return taken["outline"] == self._outline() and taken["content"] == self._content()

    def _outline(self) -> str:
        """Hashes the files' names and sizes."""
        digest = hashlib.sha256()
        with Cursor(self.sandbox.workspace) as cursor:
            for path, status in self._counted(cursor):
                size = 0
                if not self._counts_by_name(path):
                    earlier = self._before_renaming(cursor, path, status)
                    size = len(earlier) if earlier else status.st_size
                digest.update(os.fsencode(f"{path}\0{size}\0"))
        return digest.hexdigest()

    def _content(self) -> str:
        digest = hashlib.sha256()
        with Cursor(self.sandbox.workspace) as cursor:
            for path, status in self._counted(cursor):
                if self._counts_by_name(path):
                    continue
                if earlier := self._before_renaming(cursor, path, status):
                    digest.update(earlier)
                elif stat.S_ISLNK(status.st_mode):
                    digest.update(cursor.target(path))
                else:
                    with cursor.open(path) as file:
                        for _, chunk in holes.pieces(file, holes.extents(file)):
                            digest.update(chunk)
        return digest.hexdigest()

    def _before_renaming(self, cursor: Cursor, path: str, status: os.stat_result) -> bytes | None:
        """Returns what a text file or a link held before `sw rename`, if there was one."""
        if not self.first_home:
            return None
        if stat.S_ISLNK(status.st_mode):
            return with_home_moved(cursor.target(path), self.sandbox.home, self.first_home)
        with cursor.open(path) as file:
            content = whole_text(file)
        return content and with_home_moved(content, self.sandbox.home, self.first_home)

    def _counted(self, cursor: Cursor) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the files and links that the fingerprint covers."""
        bound = (bind.in_workspace for bind in self.sandbox.sweep.binds if bind.in_workspace)
        mounted = {*self.sandbox.shared, *bound}
        replaced = {*deciding_files(self.source), *map(score_file, SPLITS)}
        for path, status in cursor.walk(_NEVER):
            is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_file and path not in replaced and self._could_matter(path) and not is_among(path, mounted):
                yield path, status

    def _counts_by_name(self, path: str) -> bool:
        return is_within(path, *_BY_NAME) and not is_within(path, *self._own_places)

    def _could_matter(self, path: str) -> bool:
        """Tells whether the paper's code could pick a file up, as far as the words in that code show."""
        if is_within(path, *self._own_places) or _FOUND_UNNAMED.match(path):
            return True
        if is_within(path, *_OF_THE_HARNESS) or path.endswith(_NOTES):
            return False
        if path.startswith("scripts/") and PurePosixPath(path).parent.name == "scripts":
            path = path.removeprefix("scripts/")
        name = path.partition("/")[0]
        # Programs fill .cache and .config by themselves, and nearly all code has those words without the dot.
        if name.startswith("."):
            return name in self._hidden_names
        # The code may add a number to a name, or take every file of one kind.
        words = re.findall(r"[a-z]+", name.lower())
        return not words or words[0] in self._words or PurePosixPath(name).suffix in self._suffixes

    @cached_property
    def _own_places(self) -> tuple[str, ...]:
        """The places in which every file counts. An imported task's mounts are among them."""
        spec = self.source.spec
        if spec.is_sealed:
            return ("method", LAYERS, *spec.mounts.values())
        return ("method", *ownership(self.source).submission)

    @cached_property
    def _papers_code(self) -> str:
        source = self.source
        own = [path for place in self._own_places for path in source.files(place)]
        paths = [path for path in own if is_code(path) or path.endswith(_SETTINGS)]
        paths += (path for path in deciding_files(source) if is_code(path))
        return "\n".join(text_of(source, path) or "" for path in paths)

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"[a-z]+", self._papers_code.lower()))

    @cached_property
    def _hidden_names(self) -> set[str]:
        return set(re.findall(r"(?<![\w)\]])\.[\w.-]*\w", self._papers_code))

    @cached_property
    def _suffixes(self) -> set[str]:
        return set(re.findall(r"[*}](\.\w+)\b", self._papers_code))
