"""Makes an export's tables and pages again from its records, and compares them with its own."""

import csv
import html
import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import BinaryIO

from sciworld_lib.config.run import Run
from sciworld_lib.files import guarded
from sciworld_lib.report.atif import run_facts
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.sharing.manifest import Contents, Manifest
from sciworld_lib.sharing.verification.excuses import other_release
from sciworld_lib.sharing.verification.stand_in import StandIn
from sciworld_lib.sharing.verification.verdict import Verdict
from sciworld_lib.text import count, file_name, first_few, one_line

_HTML_TABLE = re.compile(r"(?s)<table\b.*?</table>")
_TAG = re.compile(r"<[^>]*>")
# A run's page has times in the reader's zone, and a figure's bytes depend on several libraries' versions.
_NOT_COMPARED = ("runs/", "figures/")
_LONGEST_HEAD = 2**24
_MOST_LINES = 5


def check_results(stand_in: StandIn, contents: Contents, manifest: Manifest | None, verdict: Verdict) -> None:
    """Compares the stand-in's results, which the caller has written, with those of the export."""
    folder = stand_in.sweep.results_dir
    made = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}
    names = [
        name for name in made if name.endswith(tuple(_COMPARISONS)) and not name.startswith(_NOT_COMPARED)
    ]
    before = verdict.findings
    for name in names:
        path = f"results/{name}"
        # Another release may work a thing out or word it otherwise. The cells must hold in any.
        excuse = "" if name == "cells.tsv" else other_release(manifest)
        if path not in contents.files:
            if manifest:
                verdict.leave_open(path, "the export does not have it")
            continue
        with verdict.trying(path, "it could not be read"), guarded.open_file(stand_in.export, path) as file:
            for difference in _COMPARISONS[made[name].suffix](file, made[name]):
                verdict.object_to(path, difference, excuse)
    if verdict.findings == before:
        compared = count(sum(f"results/{name}" in contents.files for name in names), "file")
        verdict.checked.append(f"The records give the same tables as in results/ ({compared}).")
    own = (path.removeprefix("results/") for path in contents.files if path.startswith("results/"))
    others = [file_name(name) for name in own if name not in made and not name.startswith(_NOT_COMPARED)]
    also = f", nor {first_few(others)}" if others else ""
    verdict.notes.append(
        f"The figures, the pages of single runs and the text around a page's tables were not compared{also}. "
        "--output makes them again."
    )


def _table_differences(stored: BinaryIO, made: Path) -> Iterator[str]:
    """Compares the columns that the export has, since a later release may have added some."""
    with made.open(encoding="utf-8", newline="") as file:
        theirs = csv.DictReader(io.TextIOWrapper(stored, "utf-8", "replace", newline=""), delimiter="\t")
        ours = csv.DictReader(file, delimiter="\t")
        if not theirs.fieldnames:
            yield "it is empty"
            return
        if unknown := [name for name in theirs.fieldnames if name not in (ours.fieldnames or ())]:
            yield f"the records give no column {unknown[0]}"
        pairs = enumerate(zip_longest(theirs, ours), 2)
        differences = filter(None, (_line_difference(number, *pair) for number, pair in pairs))
        yield from islice(differences, _MOST_LINES)


def _line_difference(number: int, theirs: dict[str, str] | None, ours: dict[str, str] | None) -> str:
    if theirs is None or ours is None:
        return f"line {number}{_subject(theirs or ours or {})} {'is missing' if ours else 'has no record'}"
    # The reason for a damaged record names the folder that it lies in.
    is_damaged = ours.get("outcome") == "harness_error"
    for column in (name for name in ours if name in theirs and not (is_damaged and name == "reason")):
        if not _is_same(theirs[column], ours[column]):
            found = f"{column} is {one_line(repr(theirs[column]), 80)}"
            return f"in line {number}{_subject(ours)}, {found}, and the records give {ours[column]!r}"
    return ""


def _subject(line: dict[str, str]) -> str:
    if all(name in line for name in Run._fields):
        return " ({paper}/{agent}-{mode}-s{seed})".format_map(line)
    return f" ({line['agent']})" if "agent" in line else ""


def _is_same(one: str | None, other: str) -> bool:
    """Another machine's arithmetic may move the last digit."""
    with suppress(ValueError, TypeError):
        return one == other or math.isclose(float(one or ""), float(other), rel_tol=1e-9, abs_tol=1e-12)
    return False


def _text_differences(stored: BinaryIO, made: Path) -> Iterator[str]:
    for number, (theirs, ours) in enumerate(zip_longest(stored, io.BytesIO(made.read_bytes())), 1):
        if theirs != ours:
            yield f"line {number} should be {one_line((ours or b'').decode(), 200)!r}"
            return


def _page_differences(stored: BinaryIO, made: Path) -> Iterator[str]:
    theirs = set(_tables_in(stored.read().decode(errors="replace")))
    for table in _tables_in(made.read_text("utf-8")):
        if table not in theirs:
            yield f"its table that begins {table[:60]!r} is not the one that the records give"


def _tables_in(page: str) -> Iterator[str]:
    return (" ".join(html.unescape(_TAG.sub(" ", table)).split()) for table in _HTML_TABLE.findall(page))


_COMPARISONS = {
    ".tsv": _table_differences,
    **dict.fromkeys((".md", ".tex"), _text_differences),
    ".html": _page_differences,
}


def check_trajectories(export: Path, contents: Contents, board: Leaderboard, verdict: Verdict) -> None:
    """Compares what each trajectory says of its run's result. That stands in its first line."""
    for row in board.rows:
        path = f"trajectories/{row.run}.json"
        if path not in contents.files or row.is_damaged:
            continue
        with verdict.trying(path, "it could not be read"), guarded.open_file(export, path) as file:
            said = json.loads(file.readline(_LONGEST_HEAD) + b"]}")["extra"]
            for name, value in run_facts(row).items():
                if name in said and not _is_same(str(said[name]), str(value)):
                    verdict.contradict(path, f"its {name} is {said[name]!r}, and the records give {value!r}")
                    break
