"""The folders of a sweep: their links to each other, what a purge took, and whether they can be written."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

from sciworld_lib.config.loader import refuse
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import require_room
from sciworld_lib.files.folders import nearest_existing, why_unwritable
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import TO_RECORDS, TO_WORKSPACES, DataFolder, Record, linked
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.tasks.formats.registry import format_of
from sciworld_lib.text import count

_MIN_FREE_FILES = 1000
_TABLES = ("runs", "fni", "pairs", "cells", "audit", "cohort", "papers", "progress", "checkpoints", "budgets")
_FILES_OF_RESULTS = (*(f"{name}.tsv" for name in _TABLES), "fni.md", "fni.tex", "papers.tex", "index.html")
_FOLDERS_OF_RESULTS = ("runs", "papers", ".memo")


def require_same_folders(sweep: Sweep, origin: str) -> None:
    """Refuses a config that would overlook the records of runs, and so pay for them again."""
    data_dir = sweep.data_dir
    records_dir = sweep.records_dir
    before = linked(data_dir, TO_RECORDS)
    if before.resolve() != records_dir.resolve() and any(before.glob("envs/*/.sciworld/[!.]*/journal.jsonl")):
        problem = f"The runs of {data_dir} have their records in {before}, and the config says {records_dir}."
        refuse(origin, [f"{problem} Undo that, or move them as docs/cluster.md says."])
    if run := _left_behind(sweep):
        problem = f"{run.name} is open, with its workspace in {run.workspace}, and data_dir is {data_dir}."
        other_way = ", or stop the sweep and move the workspaces there"
        refuse(origin, [f"{problem} Undo that{other_way if BACKENDS[sweep.backend].remaps_paths else ''}."])


def link(sweep: Sweep, origin: str) -> bool:
    """Links the two folders to each other, and returns whether that changed anything."""
    require_same_folders(sweep, origin)
    data_dir = sweep.data_dir
    records_dir = sweep.records_dir
    has_changed = False
    for folder, name, target in ((records_dir, TO_WORKSPACES, data_dir), (data_dir, TO_RECORDS, records_dir)):
        # Inside the project it is relative, so that a copy of the project doesn't lead to the original.
        is_inside = all(path.resolve().is_relative_to(sweep.project.resolve()) for path in (folder, target))
        if linked(folder, name) != target:
            has_changed = True
            (folder / name).unlink(missing_ok=True)
            if folder != target:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).symlink_to(os.path.relpath(target, folder) if is_inside else target)
    return has_changed


def _left_behind(sweep: Sweep) -> Record | None:
    """Returns a run that needs its workspace, which a new `data_dir` would hide."""
    if linked(sweep.records_dir, TO_WORKSPACES).resolve() == sweep.data_dir.resolve():
        return None
    for paper in DataFolder(sweep.records_dir).papers():
        for record in paper.every_record():
            if record.workspace.exists() and not (sweep.data_dir / "envs" / record.name).exists():
                state = read_state(record.journal)
                if state.has_begun and not state.frozen:
                    return record
    return None


def lost_records(sweep: Sweep, unbegun: set[Run]) -> Iterator[str]:
    """Finds the runs that the last table shows as paid for, and whose records are gone."""
    table = sweep.results_dir / "runs.tsv"
    data = DataFolder(sweep.records_dir)
    if not unbegun or not table.is_file():
        return
    by_words: dict[tuple[str | None, ...], Run] = {tuple(map(str, run)): run for run in unbegun}
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        # What a `command` agent spends is not known, only that it has worked.
        rows = csv.DictReader(file, delimiter="\t")
        paid = (row for row in rows if (row.get("tokens") or row.get("hours") or "0") != "0")
        named = [tuple(map(row.get, Run._fields)) for row in paid]
    found = [by_words[words] for words in named if words in by_words]
    lost = [run for run in found if not any(data.paper(run.paper).archive.glob(f"{run.name}-*"))]
    if lost:
        yield (
            f"{table} shows {count(len(lost), 'paid run')}, such as {lost[0]}, with no record in "
            f"{sweep.records_dir}. Put the records back. To pay for new runs, move that table away or choose "
            "another results_dir."
        )


def free_room(folder: Path) -> tuple[int, int | None]:
    """Returns the free megabytes, and files where the file system counts them."""
    facts = os.statvfs(next(path for path in (folder, *folder.parents) if path.exists()))
    return facts.f_bavail * facts.f_frsize // 2**20, facts.f_favail if facts.f_files else None


def shortage(sweep: Sweep) -> str | None:
    for folder in (sweep.data_dir, sweep.records_dir):
        megabytes, files = free_room(folder)
        if megabytes < sweep.site.min_free_mb:
            return f"{folder} has less than site.min_free ({sweep.site.min_free_mb:,} MB) free"
        if files is not None and files < _MIN_FREE_FILES:
            return f"{folder} has room for fewer than {_MIN_FREE_FILES:,} more files"
    return None


def folder_problems(sweep: Sweep) -> Iterator[str]:
    """Says why a folder of the sweep can't be used. It writes nothing, so a dry run can ask too."""
    folders = _folders(sweep)
    tasks = {os.path.realpath(paper.path) for paper in sweep.papers.values() if paper.path}
    for folder, key in folders.items():
        problem = results_problem(sweep) if key == "results_dir" else why_unwritable(folder)
        if problem := problem or _inside_a_task(folder, tasks):
            yield f"{key} is {folder}, and {problem}. Mend that, or choose another folder."


def results_problem(sweep: Sweep) -> str | None:
    """Says why the tables and the report can't go to `results_dir`."""
    folder = sweep.results_dir
    if problem := why_unwritable(folder):
        return problem
    for own in (sweep.data_dir, sweep.records_dir):
        if folder.resolve().is_relative_to(own.resolve() / "envs"):
            return "it lies among the sweep's sources and workspaces"
    for name in _FILES_OF_RESULTS:
        if os.path.isdir(folder / name):
            return f"its {name} is a folder"
    for name in _FOLDERS_OF_RESULTS:
        if problem := why_unwritable(folder / name):
            return f"its folder {name} can't be written ({problem})"
    return None


def try_writing(sweep: Sweep) -> None:
    """Writes and removes a file in each folder. Only that tells of a full quota or a server that refuses."""
    for folder, key in _folders(sweep).items():
        try:
            require_room(nearest_existing(folder))
        except OSError as error:
            raise UserError(
                f"Nothing was started. {key} is {folder}, which can't be written ({error.strerror}). "
                "Mend that, or choose another folder."
            ) from None


def _folders(sweep: Sweep) -> dict[Path, str]:
    """Gives each folder once, with the key that names it. `sw check` writes no results."""
    found = {} if sweep.only_admits else {sweep.results_dir: "results_dir"}
    return found | {sweep.records_dir: "records_dir"} | {sweep.data_dir: "data_dir"}


def _inside_a_task(folder: Path, tasks: set[str]) -> str | None:
    """Objects to a folder inside a paper's, which is pinned by its content."""
    real = folder.resolve()
    for task in (path for path in (real, *real.parents) if str(path) in tasks):
        importer = format_of(task)
        if real == task or not importer or importer.imports(real.relative_to(task).parts[0]):
            return f"it lies inside the paper {task}, which would then change with every call"
    return None
