"""Reads and divides a competition's tables: CSV, TSV or a JSON list, each of which may be zipped."""

import csv
import io
import json
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

Row = dict[str, Any]
# These are raised for a file that is not what its name says.
FLAWS = (ValueError, KeyError, csv.Error, zipfile.BadZipFile)


def is_json(name: str) -> bool:
    return name.removesuffix(".zip").endswith(".json")


@contextmanager
def opened(path: Path, mode: Literal["r", "w"] = "r") -> Iterator[IO[str]]:
    """Opens a table as text. A zip archive holds one table, which has the archive's name."""
    csv.field_size_limit(sys.maxsize)
    how: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    if path.suffix != ".zip":
        with path.open(mode, **how) as file:
            yield file
        return
    with (
        zipfile.ZipFile(path, mode, zipfile.ZIP_DEFLATED) as archive,
        io.TextIOWrapper(archive.open(path.stem, mode, force_zip64=True), **how) as file,
    ):
        yield file


def header(path: Path) -> list[str]:
    return list(next(rows(path), {}))


def rows(path: Path) -> Iterator[Row]:
    with opened(path) as file:
        if is_json(path.name):
            yield from _objects(file)
            return
        records = _records(path, file)
        names, _ = next(records, ([], ""))
        for fields, _ in records:
            yield dict(zip(names, fields, strict=True))


def take_out(original: Path, rest: Path, is_held: Callable[[Row], bool]) -> list[Row]:
    """Returns the rows that are held, and copies the others to `rest` as they are written."""
    held = []
    with opened(original) as whole, opened(rest, "w") as kept:
        if is_json(original.name):
            objects = _objects(whole)
            json.dump([row for row in objects if not is_held(row)], kept)
            return list(filter(is_held, objects))
        records = _records(original, whole)
        names, text = next(records, ([], ""))
        kept.write(text)
        for fields, text in records:
            row = dict(zip(names, fields, strict=True))
            if is_held(row):
                held.append(row)
            else:
                kept.write(text)
    return held


def write(path: Path, names: list[str], content: Iterable[Row]) -> None:
    """Writes those columns of the rows that `names` lists."""
    with opened(path, "w") as file:
        if is_json(path.name):
            json.dump([{name: row[name] for name in names} for row in content], file)
            return
        writer = csv.writer(file)
        writer.writerow(names)
        writer.writerows([_cell(row[name]) for name in names] for row in content)


def _cell(value: object) -> object:
    """A truth value of a JSON table is 0 or 1 in a submission."""
    return int(value) if isinstance(value, bool) else value


def _objects(file: IO[str]) -> list[Row]:
    found = json.load(file)
    if not isinstance(found, list) or not all(isinstance(row, dict) for row in found):
        raise ValueError("a JSON table is no list of objects")
    return found


def _records(path: Path, file: IO[str]) -> Iterator[tuple[list[str], str]]:
    """Yields each record's fields with its text, which may have several lines."""
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in file:
            lines.append(line)
            yield line

    for fields in csv.reader(remembered(), delimiter="\t" if ".tsv" in path.suffixes else ","):
        if fields:
            yield fields, "".join(lines)
        lines.clear()
