"""The user's mlebench.yaml, and where a competition's files lie in the checkout and the data root."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

from sciworld_lib.config.keys import Kind, absolute, as_list, key
from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.tasks.formats.base import SuiteGone

SETTINGS = "mlebench.yaml"
_USUAL_DATA = "~/.cache/mle-bench/data"
_NAME = re.compile(r"\w[\w.-]*")
_SPLIT_NAMES = {"lite": "low", "all": "split75"}
_SHARED_CODE = ("competitions/utils.py", "metrics.py", "grade_helpers.py")
_LFS_POINTER = b"version https://git-lfs"

_Path = Annotated[str, Kind("a path", minLength=1)]
_Names = Annotated[
    list[str],
    Kind(
        "a competition, a split or a list of them, such as lite",
        written=lambda: str | list[str],
        read=lambda names, _: as_list(names),
        minItems=1,
    ),
]


@dataclass(frozen=True)
class Settings:
    expected: ClassVar = "the keys of mlebench.yaml, such as {checkout: ~/mle-bench, competitions: lite}"

    checkout: _Path = key("Your checkout of MLE-bench. A relative path starts at this file's folder.")
    competitions: _Names = key(
        "Ids of competitions, splits such as `lite` and `all`, or `.txt` files of ids."
    )
    data: _Path = key("The folder that `mlebench prepare` has filled.", _USUAL_DATA)
    python: _Path | None = key(
        "A Python that has the graders' packages.", None, usual="a pinned environment, installed once"
    )


@dataclass(frozen=True)
class Suite:
    """The competitions that the mlebench.yaml in `folder` names."""

    folder: Path
    settings: Settings

    @property
    def checkout(self) -> Path:
        return absolute(self.folder, self.settings.checkout).resolve()

    @property
    def data(self) -> Path:
        return absolute(self.folder, self.settings.data).resolve()

    @property
    def python(self) -> Path | None:
        return absolute(self.folder, self.settings.python) if self.settings.python else None

    @property
    def package(self) -> Path:
        return self.checkout / "mlebench"

    def splits(self) -> dict[str, list[str]]:
        files = sorted((self.checkout / "experiments/splits").glob("*.txt"))
        return {file.stem: _ids_in(file) for file in files}

    def chosen(self) -> list[str]:
        names = [one for name in self.settings.competitions for one in self._meant_by(name)]
        if not names:
            raise UserError(f"{self.folder / SETTINGS}: its split lists no competition.")
        return [self.competition(name).name for name in dict.fromkeys(names)]

    def _meant_by(self, name: str) -> list[str]:
        """Returns the ids of a split, given by its name or by its file, or else the one id."""
        if not name.endswith(".txt"):
            return self.splits().get(_SPLIT_NAMES.get(name, name), [name])
        places = (self.folder, self.checkout, self.checkout / "experiments/splits")
        files = [absolute(place, name) for place in places]
        return _ids_in(next(filter(Path.is_file, files), files[0]))

    def competition(self, name: str) -> "Competition":
        folder = self.package / "competitions"
        if not folder.is_dir():
            raise SuiteGone(
                f"{self.folder / SETTINGS}: {self.checkout} has no mlebench/competitions. "
                "Set `checkout` to your checkout of MLE-bench."
            )
        if not _NAME.fullmatch(name) or not (folder / name / "config.yaml").is_file():
            from sciworld_lib.config.validation import nearest

            known = [*(file.parent.name for file in folder.glob("*/config.yaml")), *self.splits()]
            hint = nearest(name, [*known, *_SPLIT_NAMES])
            raise UserError(f"{self.folder / SETTINGS}: the checkout has no competition {name!r}.{hint}")
        return Competition(self, name)


@dataclass(frozen=True)
class Competition:
    suite: Suite
    name: str

    @property
    def folder(self) -> Path:
        return self.suite.package / "competitions" / self.name

    @property
    def leaderboard(self) -> Path:
        return self.folder / "leaderboard.csv"

    @property
    def description(self) -> Path:
        return self.suite.checkout / self._value("description")

    @property
    def metric(self) -> str:
        return self._value("grader", "name")

    @property
    def grade_function(self) -> str:
        return self._value("grader", "grade_fn")

    @property
    def public(self) -> Path:
        return (self.suite.data / self.name / "prepared/public").resolve()

    @property
    def answers(self) -> Path:
        return (self.suite.data / self._value("dataset", "answers")).resolve()

    @property
    def sample(self) -> Path:
        """The sample submission, which some competitions keep beside the answers."""
        return (self.suite.data / self._value("dataset", "sample_submission")).resolve()

    @property
    def secret_places(self) -> list[Path]:
        """Lists where answers and graders lie. A part of the data may be a link to another disk."""
        own = self.suite.data / self.name
        places = (self.suite.data, own, own / "raw", self.answers.parent, self.suite.package)
        return [*(place.resolve() for place in places), self.suite.checkout / ".git"]

    def problems(self) -> list[str]:
        """Says all that is missing or wrong, each with its mend."""
        return list(filter(None, [self._checkouts_problem(), self.data_problem()]))

    def data_problem(self) -> str:
        if missing := [path for path in (self.public, self.answers, self.sample) if not path.exists()]:
            command = f"mlebench prepare -c {self.name} --data-dir {self.suite.data}"
            return f"{missing[0]} is missing: run `{command}`"
        if self.answers.is_relative_to(self.public) or self.answers == self.sample:
            return f"the answers, {self.answers}, are among the files that an agent gets: prepare it again"
        return ""

    def pin(self) -> str:
        """Hashes the parts of the checkout that make the task and its score, wherever the checkout lies."""
        code = sorted(file for file in self.folder.rglob("*.py") if file.name != "prepare.py")
        code += (self.suite.package / name for name in _SHARED_CODE)
        files = [self.folder / "config.yaml", self.description, self.leaderboard, *code]
        return digest_of(*filter(Path.is_file, files))

    def _checkouts_problem(self) -> str:
        for file in (self.description, self.leaderboard):
            if not file.is_file():
                return f"{file} is missing: restore it with git"
        if self.leaderboard.read_bytes().startswith(_LFS_POINTER):
            return (
                f"its leaderboard.csv is only a Git LFS pointer: run `git lfs pull` in {self.suite.checkout}"
            )
        return ""

    @cached_property
    def _config(self) -> Any:
        from sciworld_lib.config.yaml_text import YamlError, parse_yaml

        try:
            return parse_yaml(read_text(self.folder / "config.yaml"))
        except YamlError as error:
            raise UserError(f"{self.folder / 'config.yaml'} is not valid YAML: {error}") from None

    def _value(self, *keys: str) -> str:
        node = self._config
        for name in keys:
            node = node.get(name) if isinstance(node, dict) else None
        if not isinstance(node, str) or not node:
            raise UserError(f"{self.folder / 'config.yaml'} has no {'.'.join(keys)}")
        return node


def _ids_in(split: Path) -> list[str]:
    return re.findall(r"[^\s,]+", re.sub(r"#.*", "", read_text(split)))


def digest_of(*files: Path) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
