"""Writes chosen papers as a sheet, from which the sweep file gets the same papers with the same settings."""

import csv
import io
import json
import os
from pathlib import Path
from typing import Any

from sciworld_lib.config.keys import keys_of
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.user_files import parse_sheet
from sciworld_lib.errors import UserError
from sciworld_lib.files.deferral import deferring
from sciworld_lib.sweep.steps import named
from sciworld_lib.tasks.formats.registry import tasks_in

_NOTE = "Chosen by sw plan. A mean over chosen papers is not the catalogue's mean."


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise UserError(f"{path} exists, and is left as it is. Give --sheet another name.")


def write_sheet(
    path: Path, sweep: Sweep, values: dict[str, Any], papers: list[str], seeds: list[int]
) -> None:
    """`values` are those of the sweep file. What its `resources` give is not repeated in the sheet."""
    chosen = [sweep.papers[paper_id] for paper_id in papers]
    names = [_name(paper, sweep.project) for paper in chosen]
    plain = _loaded(values, names, sweep.project)
    entries = [name | _settings(paper, plain[paper.id]) for name, paper in zip(names, chosen, strict=True)]
    shared = {"seeds": len(seeds) if seeds == list(range(len(seeds))) else seeds, "notes": _NOTE}
    text = _text([entry | shared for entry in entries], "\t" if path.suffix.lower() == ".tsv" else ",")
    read = [{key: row[key] for key in row if key not in shared} for row in parse_sheet(path, text).values()]
    again = _loaded(values, read, sweep.project)
    if changed := [paper.id for paper in chosen if again.get(paper.id) != paper]:
        raise UserError(f"A sheet can't hold the settings of {changed[0]}, so none is written.")
    file = path.open("x", encoding="utf-8", newline="")
    try:
        with file:
            file.write(text)
    except BaseException:
        # Half a sheet would pass for a whole one.
        path.unlink()
        raise


def _loaded(values: dict[str, Any], entries: list[dict[str, Any]], project: Path) -> dict[str, Paper]:
    with deferring():
        return load_sweep(
            values | {"papers": entries, "seeds": 1}, project, "the sheet", tasks=tasks_in
        ).papers


def _name(paper: Paper, project: Path) -> dict[str, Any]:
    """Returns the keys that say which paper it is."""
    if not paper.path:
        return {"id": paper.id, "git": paper.git} if paper.git else {"id": paper.id}
    path = named(Path(paper.path), project)
    # A spreadsheet would run a cell that begins with = or the like.
    return {"id": paper.id, "path": path if path[0].isalnum() or path[0] == "/" else f"./{path}"}


def _settings(paper: Paper, plain: Paper) -> dict[str, Any]:
    """Returns the keys in which the paper differs from one that is only named."""
    settings = {}
    for name, key in keys_of(Paper).items():
        value = getattr(paper, key.field)
        is_needed = name == "memory" and paper.is_memory_given != plain.is_memory_given
        if is_needed or value != getattr(plain, key.field):
            settings[name] = key.kind.write(value)
    return settings


def _text(entries: list[dict[str, Any]], delimiter: str) -> str:
    columns = sorted(dict.fromkeys(key for entry in entries for key in entry), key="notes".__eq__)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    for entry in entries:
        writer.writerow({key: one if isinstance(one, str) else json.dumps(one) for key, one in entry.items()})
    return text.getvalue()
