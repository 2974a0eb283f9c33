"""The ways in which a competition keeps its training labels, and how a part of them is held out."""

import hashlib
import os
import re
import shutil
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from sciworld_lib.extras.mlebench.competition import Competition
from sciworld_lib.extras.mlebench.validation import tables
from sciworld_lib.extras.mlebench.validation.tables import Row
from sciworld_lib.files.clones import clone

INPUTS = "validation"  # This names the folder of the held inputs or, with a suffix, their table.
_ONE_IN = 10
_MOST_ROWS = 50_000


def _lot(key: object) -> int:
    return int.from_bytes(hashlib.sha256(str(key).encode(errors="surrogateescape")).digest()[:8])


def _draw(size: int) -> Callable[[object], bool]:
    """Returns the test of whether a key is held out of `size` items. It always draws the same ones."""
    one_in = max(_ONE_IN, size // _MOST_ROWS)
    return lambda key: _lot(key) % one_in == 0


@dataclass(frozen=True)
class Layout(ABC):
    """All paths count from the competition's public folder."""

    labels: str  # This is the table, the folder or the archive that has the training labels.
    id: str = field(default="", kw_only=True)  # This column names a row. By default it is the sample's first.
    # These hold the labels once more, in a form that can't be divided, so a search does not get them.
    left_out: tuple[str, ...] = field(default=(), kw_only=True)
    # These tables, and folders of files named by id, also tell of the labels, and lose the held items too.
    related: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def divided(self) -> tuple[str, ...]:
        """Lists the paths of which `cut` writes a smaller version."""
        return (self.labels, *self.related)

    @property
    @abstractmethod
    def whereabouts(self) -> str:
        """Tells an agent where the validation set's inputs are, as a sentence."""

    @abstractmethod
    def cut(self, competition: Competition, target: Path) -> Iterable[Row]:
        """Writes the held inputs and the rest of the training data into `target`, and returns the answers."""

    def answer_columns(self, competition: Competition) -> list[str]:
        return tables.header(competition.answers)

    def given_columns(self, competition: Competition) -> list[str]:
        """Lists the columns of the answers that an agent may see."""
        return [self.id_column(competition)]

    def obstacle(self, competition: Competition) -> str:
        """Says why no validation set can be cut, if that is so. It reads no more than tables' headers."""
        missing = [path for path in self.divided if not (competition.public / path).exists()]
        return f"it has no {missing[0]}" if missing else ""

    def id_column(self, competition: Competition) -> str:
        return self.id or next(iter(tables.header(competition.sample)), "")

    def _divide_related(self, public: Path, target: Path, column: str, held: set[str]) -> None:
        for path in self.related:
            if (public / path).is_dir():
                names = _names_in(public / path)
                _keep(public / path, target / path, [one for one in names if Path(one).stem not in held])
            else:
                tables.take_out(public / path, target / path, lambda row: str(row[column]) in held)


@dataclass(frozen=True)
class Table(Layout):
    """A table has the labels. Any files of its rows, such as images, stay where they are."""

    inputs: str = ""  # This table of the test set shows which columns are inputs. Without it, the id is.
    group: str = ""  # Rows that agree in this column are held out together.
    classes: str = ""  # The answers have a column for each value of this column.
    made: dict[str, str] = field(default_factory=dict)  # By column of the answers, a format for its value.

    @property
    def _inputs_file(self) -> str:
        return f"{INPUTS}.json" if tables.is_json(self.inputs) else f"{INPUTS}.csv"

    @property
    def whereabouts(self) -> str:
        return (
            f"`data/{self._inputs_file}` has its rows, which were taken out of `data/{self.labels}`. "
            "Any files that belong to them are still among the training files."
        )

    def given_columns(self, competition: Competition) -> list[str]:
        return [self.id_column(competition), *self._input_columns(competition)]

    def obstacle(self, competition: Competition) -> str:
        if missing := super().obstacle(competition):
            return missing
        known = {*tables.header(competition.public / self.labels), *self.made}
        answers = tables.header(competition.answers)
        if not known.issuperset([*self.given_columns(competition), *filter(None, [self.group])]):
            return f"its test set has columns that {self.labels} lacks"
        if not (self.classes in known or known.issuperset(answers)):
            return f"its answers are not made of columns of {self.labels}"
        return ""

    def cut(self, competition: Competition, target: Path) -> Iterable[Row]:
        original = competition.public / self.labels
        key = self.group or self.id_column(competition)
        is_drawn = _draw(sum(1 for _ in tables.rows(original)))
        held = tables.take_out(original, target / self.labels, lambda row: is_drawn(row[key]))
        # The training table may be sorted by its labels.
        held.sort(key=lambda row: _lot(row[key]))
        for row in held:
            row |= {name: pattern.format_map(row) for name, pattern in self.made.items()}
        tables.write(target / self._inputs_file, self._input_columns(competition), held)
        self._divide_related(competition.public, target, key, {str(row[key]) for row in held})
        columns = tables.header(competition.answers)
        return (self._spread(row, columns) for row in held) if self.classes else held

    def _input_columns(self, competition: Competition) -> list[str]:
        if self.inputs:
            return tables.header(competition.public / self.inputs)
        return [self.id_column(competition)]

    def _spread(self, row: Row, columns: list[str]) -> Row:
        """Adds a column for each class. A row may have several, with commas between them."""
        label = str(row[self.classes])
        own = {label} if label in columns else set(label.split(","))
        if not own.issubset(columns):
            raise ValueError(f"a value of {self.classes} is no column of the answers")
        return {name: int(name in own) for name in columns} | row


@dataclass(frozen=True)
class Names(Layout):
    """The labels are in the paths of the files in a folder or a zip archive, so the held ones are renamed."""

    pattern: str = r"([^/]+)/[^/]+"  # It matches the path of a labelled file, and its group is the label.
    values: dict[str, int] = field(default_factory=dict)  # By label, this is the answer where that differs.

    @property
    def whereabouts(self) -> str:
        return f"`data/{INPUTS}/` has its files, which were taken out of `data/{self.labels}` and numbered."

    def answer_columns(self, competition: Competition) -> list[str]:
        return tables.header(competition.sample)

    def cut(self, competition: Competition, target: Path) -> Iterable[Row]:
        original = competition.public / self.labels
        key = self.id_column(competition)
        (label,) = set(self.answer_columns(competition)) - {key}
        is_id_a_file_name = "." in next(tables.rows(competition.sample))[key]
        names = _names_in(original)
        is_drawn = _draw(len(names))
        labels = {name: found[1] for name in names if (found := re.fullmatch(self.pattern, name))}
        held = sorted(filter(is_drawn, labels), key=_lot)
        _keep(original, target / self.labels, sorted(set(names).difference(held)))
        self._divide_related(competition.public, target, key, {PurePosixPath(name).name for name in held})
        (target / INPUTS).mkdir()
        answers = []
        with _reading(original) as read:
            for number, name in enumerate(held, 1):
                file = f"{number}{PurePosixPath(name).suffix}"
                with read(name) as content:
                    (target / INPUTS / file).write_bytes(content.read())
                answer = self.values.get(labels[name], labels[name])
                answers.append({key: file if is_id_a_file_name else number, label: answer})
        return answers


@dataclass(frozen=True)
class Pictures(Layout):
    """Each picture in the `related` folder has its label as a picture, and an answer for each pixel."""

    @property
    def whereabouts(self) -> str:
        return f"`data/{INPUTS}/` has its pictures, which were taken out of `data/{self.related[0]}`."

    def cut(self, competition: Competition, target: Path) -> Iterable[Row]:
        public = competition.public
        names = _names_in(public / self.labels)
        held = list(filter(_draw(len(names)), names))
        for folder in self.divided:
            _keep(public / folder, target / folder, sorted(set(names).difference(held)))
        _keep(public / self.related[0], target / INPUTS, held)
        return (pixel for name in held for pixel in _pixels(public / self.labels / name))


def _pixels(picture: Path) -> Iterator[Row]:
    from PIL import Image

    with Image.open(picture) as image:
        for place, grey in enumerate(image.convert("L").tobytes()):
            row, column = divmod(place, image.width)
            yield {"id": f"{picture.stem}_{row + 1}_{column + 1}", "value": grey / 255}


@dataclass(frozen=True)
class Recordings(Layout):
    """Each line has a recording's number and then its species, or `?` for a recording of the test set."""

    species: int = 19

    @property
    def whereabouts(self) -> str:
        return f"`data/{INPUTS}.csv` has its recordings, whose lines were taken out of `data/{self.labels}`."

    def cut(self, competition: Competition, target: Path) -> Iterable[Row]:
        first, *lines = (competition.public / self.labels).read_text().splitlines()
        is_drawn = _draw(len(lines))
        fields = (line.split(",") for line in lines if "?" not in line)
        held = {number: heard for number, *heard in fields if is_drawn(number)}
        kept = [line for line in lines if line.partition(",")[0] not in held]
        (target / self.labels).write_text("\n".join([first, *kept, ""]))
        self._divide_related(competition.public, target, "rec_id", set(held))
        tables.write(target / f"{INPUTS}.csv", ["rec_id"], ({"rec_id": number} for number in held))
        return (
            {"Id": 100 * int(number) + species, "Probability": str(species) in heard}
            for number, heard in held.items()
            for species in range(self.species)
        )


def _names_in(place: Path) -> list[str]:
    """Lists the paths of the files in a folder or a zip archive."""
    if place.is_dir():
        walked = os.walk(place, followlinks=True)
        return sorted(os.path.relpath(f"{at}/{name}", place) for at, _, names in walked for name in names)
    with zipfile.ZipFile(place) as archive:
        return sorted(member.filename for member in archive.infolist() if not member.is_dir())


@contextmanager
def _reading(place: Path) -> Iterator[Callable[[str], IO[bytes]]]:
    """Gives the function that opens a file of a folder or a zip archive."""
    if place.is_dir():
        yield lambda name: (place / name).open("rb")
        return
    with zipfile.ZipFile(place) as archive:
        yield archive.open


def _keep(original: Path, copy: Path, names: list[str]) -> None:
    """Copies these files of a folder or a zip archive into another."""
    if original.is_dir():
        copy.mkdir(parents=True)
        for name in names:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            clone(original / name, copy / name)
        return
    with _reading(original) as read, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            with read(name) as content, archive.open(name, "w") as member:
                shutil.copyfileobj(content, member)
