"""What an importer is, and the parts of a source that every importer writes."""

import fnmatch
import os
import shlex
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from sciworld_lib.config.keys import from_file
from sciworld_lib.config.plugins import Plugin
from sciworld_lib.config.user_files import read_text, read_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.files.clones import clone
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.tasks.sources.source import CONTRACT, Source, evaluator

_HERE = Path(__file__).parent
_ENTRY = '#!/usr/bin/env bash\ncd "$(dirname "$0")/.." && exec {command} "$@"\n'


class SuiteGone(UserError):
    """A suite's description is there, but the files that it points to are not."""


@dataclass(frozen=True)
class Format(Plugin, ABC):
    """Imports the task in `folder`. Any fault of the task raises a UserError that names the file."""

    folder: Path

    name: ClassVar[str]
    # Any of these files marks a folder as such a task. Where two formats fit, the lower `rank` counts.
    signs: ClassVar[tuple[str, ...]]
    # Without a method to beat, its runs have no gain and no FNI. Its contract then says so too.
    has_method: ClassVar[bool] = True

    @classmethod
    def at(cls, folder: Path) -> Self | None:
        """Returns the task at a path, if it is of this format."""
        return cls(folder) if any((folder / sign).is_file() for sign in cls.signs) else None

    @classmethod
    def suite_at(cls, folder: Path) -> list[Path]:
        """Lists the tasks of a suite that a file in the folder describes. Their paths need not exist."""
        return []

    def pin(self) -> str | None:
        """Hashes a task whose files lie outside its folder. Any other task is pinned by its own files."""
        return None

    @abstractmethod
    def spec(self) -> Spec:
        """Checks the task, and returns what it needs. It must be quick, since every call of a sweep asks."""

    @abstractmethod
    def convert(self, target: Path) -> Spec:
        """Writes the source, without its scores, which the rule `anchor` measures."""

    def need(self, path: str, purpose: str) -> Path:
        if not (self.folder / path).is_file():
            raise UserError(f"{self.folder / path} is missing: {purpose}")
        return self.folder / path

    def options(self, path: str) -> Any:
        """Reads the task's YAML file at `path` as the format's `Options`, and checks it."""
        from sciworld_lib.config.validation import problems

        section = type(self).Options
        values = read_yaml(self.folder / path, section)
        if found := problems(values, section=section):
            raise UserError(f"{self.folder / path}: {found[0]}")
        return from_file(section, values, self.folder)

    def toml(self, path: str, purpose: str) -> dict[str, Any]:
        try:
            return tomllib.loads(read_text(self.need(path, purpose)))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.folder / path} is not valid TOML: {error}") from None

    def imports(self, name: str) -> bool:
        """Says whether an entry at the top of the folder is a part of the task."""
        return name[0] != "." and name != "venv"

    def imported(self) -> list[str]:
        """Lists the files whose change makes it another task."""
        own = sorted(path.name for path in self.folder.iterdir() if self.imports(path.name))
        return [path for name in own for path in Source(self.folder).files(name)]

    def files(self, below: str = ".") -> list[str]:
        """Lists the files below a folder of the task, relative to that folder."""
        return [path.removeprefix(f"{below}/") for path in Source(self.folder).files(below)]

    def copy(self, below: str, files: Iterable[str], target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        for path in files:
            _use_unix_line_ends(clone(self.folder / below / path, guarded.clear(target, path)))

    def copy_whole(self, below: str, target: Path, rules: str) -> None:
        """Copies a folder with its links, empty folders and .git, but not what its file `rules` names."""
        root = self.folder / below
        target.mkdir(parents=True)
        paths = [
            str(Path(at, name).relative_to(root))
            for at, dirs, names in os.walk(root)
            for name in dirs + names
        ]
        for path in without_ignored(paths, root / rules, at_any_depth=False):
            if (root / path).is_symlink():
                guarded.clear(target, path).symlink_to((root / path).readlink())
            elif (root / path).is_dir():
                guarded.make_folder(target, path)
            elif (root / path).is_file():
                self.copy(below, [path], target)


def _use_unix_line_ends(file: Path) -> None:
    """Converts a shell script that was checked out on Windows, which would not run as it is."""
    if file.suffix == ".sh" and b"\0" not in (content := file.read_bytes()):
        file.write_bytes(content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))


def without_ignored(files: list[str], rules: Path, *, at_any_depth: bool) -> list[str]:
    """Drops the files that a pattern in the file `rules` matches.

    The patterns are those of .gitignore or, without `at_any_depth`, those of .dockerignore.
    """
    lines = [line.strip() for line in read_text(rules).splitlines()] if rules.is_file() else []

    def is_kept(path: str) -> bool:
        kept = True
        for line in (line for line in lines if line and not line.startswith("#")):
            pattern = line.removeprefix("!").removeprefix("./").rstrip("/")
            depth = ["**"] if at_any_depth and "/" not in pattern else []
            if _matches(path.split("/"), depth + pattern.lstrip("/").split("/")):
                kept = line.startswith("!")
        return kept

    return list(filter(is_kept, files))


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Tells whether the pattern matches the path, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def add_program(program: str | Path, path: Path) -> None:
    """Copies a program to `path`: one of programs/ by its name, or any other by its absolute path."""
    write_text(path, (_HERE / "programs" / program).read_text("utf-8"))


def add_script(target: Path, path: str, *command: str) -> None:
    write_text(target / path, _ENTRY.format(command=shlex.join(command)))


def add_evaluator(target: Path, split: str, *arguments: str) -> None:
    add_program("output.py", target / "eval/train/output.py")
    add_script(target, evaluator(split), "python3", "-I", "eval/train/evaluate.py", *arguments)


def add_pages(target: Path, file: str | Path, **facts: Any) -> None:
    """Renders the pages in a file, each of which stands below a line `=== PATH`.

    The file is one of pages/ by its name, or any other by its absolute path.
    """
    import jinja2

    first, *pages = (_HERE / "pages" / file).read_text("utf-8").split("=== ")
    assert not first
    for path, _, text in (page.partition("\n") for page in pages):
        template = jinja2.Template(text, undefined=jinja2.StrictUndefined, trim_blocks=True)
        write_text(target / path, template.render(facts).strip() + "\n")


def add_contract(
    target: Path, experiments: Iterable[str], row: str, metric: str, *, has_method: bool = True
) -> None:
    names = list(experiments)
    one = {
        "weight": 1 / len(names),
        "primary_metric": metric,
        "metrics": {metric: {"higher_is_better": True, "coefficient": 1}},
        "results": {row: {"type": "proposed"}},
    }
    contract = {"experiments": dict.fromkeys(names, one)}
    write_json(target / CONTRACT, contract if has_method else contract | {"has_method": False})
