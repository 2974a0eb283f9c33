"""A validation set of our own, cut from a competition's training table, on which a search is scored."""

import csv
import hashlib
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Self

from sciworld_lib.errors import PaperError
from sciworld_lib.extras.mlebench.competition import Competition

TRAIN = "train.csv"
INPUTS = "validation.csv"
SAMPLE = "sample_validation.csv"
ANSWERS = "answers.csv"
_TEST = "test.csv"
_ONE_IN = 10


def open_table(path: Path, mode: str = "r") -> IO[str]:
    csv.field_size_limit(sys.maxsize)
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="")


def _first_rows(path: Path, number: int) -> list[list[str]]:
    with open_table(path) as file:
        return list(islice(csv.reader(file), number))


def _header(path: Path) -> list[str]:
    return next(iter(_first_rows(path, 1)), [])


def obstacle(competition: Competition) -> str:
    """Says why no validation set can be cut, if that is so. It reads only the tables' headers."""
    names = {path.name for path in competition.public.iterdir()}
    if not {TRAIN, _TEST} <= names:
        return f"it has no tables {TRAIN} and {_TEST}"
    if others := names - {TRAIN, _TEST, competition.sample.name, "description.md"}:
        return f"its {min(others)} might hold the labels too"
    columns = _Columns.of(competition)
    if not (columns.are_copied or columns.are_one_hot):
        return f"its answers are not made of columns of {TRAIN}"
    return ""


@dataclass(frozen=True)
class _Columns:
    train: list[str]
    test: list[str]
    answers: list[str]
    sample: list[str]

    @classmethod
    def of(cls, competition: Competition) -> Self:
        tables = (competition.public / TRAIN, competition.public / _TEST)
        return cls(*map(_header, (*tables, competition.answers, competition.sample)))

    @property
    def labels(self) -> list[str]:
        return [name for name in self.train if name not in self.test]

    @property
    def are_copied(self) -> bool:
        """Each column of the answers and of a submission is one of the training table."""
        return self._share_an_id and {*self.answers, *self.sample} <= set(self.train)

    @property
    def are_one_hot(self) -> bool:
        """The training table has one label, and the answers have a column for each of its values."""
        classes = set(self.answers[1:])
        is_one_label = len(self.labels) == 1 and len(classes) > 1 and classes.isdisjoint(self.train)
        return self._share_an_id and is_one_label and self.answers == self.sample

    @property
    def _share_an_id(self) -> bool:
        return bool(self.sample) and self.sample[0] in self.test and set(self.test) < set(self.train)

    def answer_to(self, row: dict[str, str]) -> list[str]:
        if self.are_copied:
            return [row[name] for name in self.answers]
        key, *classes = self.answers
        if (label := row[self.labels[0]]) not in classes:
            raise ValueError(f"a value of {self.labels[0]} is no column of the answers")
        return [row[key], *("1" if name == label else "0" for name in classes)]


def cut(competition: Competition, target: Path) -> None:
    """Makes the folder `target` with the four tables, unless it is there. Every cut gives the same rows."""
    if target.is_dir():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cut-") as staging:
        staged = Path(staging, "tables")
        staged.mkdir()
        try:
            _write_tables(competition, staged)
        except (ValueError, csv.Error) as error:
            reason = f"no validation set can be cut from its {TRAIN}, as {error}; set `validation: false`"
            raise PaperError(reason, retry=False) from None
        # Another job may have made the same tables meanwhile.
        with suppress(OSError):
            staged.rename(target)


def _write_tables(competition: Competition, folder: Path) -> None:
    columns = _Columns.of(competition)
    key = columns.sample[0]
    held = []
    with open_table(competition.public / TRAIN) as whole, open_table(folder / TRAIN, "w") as rest:
        kept = csv.writer(rest)
        kept.writerow(columns.train)
        for fields in filter(None, islice(csv.reader(whole), 1, None)):
            row = dict(zip(columns.train, fields, strict=True))
            if _lot(row[key]) % _ONE_IN:
                kept.writerow(fields)
            else:
                held.append(row)
    if not held:
        raise ValueError("it has too few rows")
    # The training table may be sorted by its labels.
    held.sort(key=lambda row: _lot(row[key]))
    _, (_, *guess) = _first_rows(competition.sample, 2)
    _write(folder / INPUTS, columns.test, ([row[name] for name in columns.test] for row in held))
    _write(folder / SAMPLE, columns.sample, ([row[key], *guess] for row in held))
    _write(folder / ANSWERS, columns.answers, map(columns.answer_to, held))


def _lot(row_id: str) -> int:
    return int.from_bytes(hashlib.sha256(row_id.encode(errors="surrogateescape")).digest()[:8])


def _write(path: Path, header: list[str], rows: Iterable[list[str]]) -> None:
    with open_table(path, "w") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
