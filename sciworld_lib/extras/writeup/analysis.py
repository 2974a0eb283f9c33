"""Analysis: an agent's scripts over what the run left, each of which the harness runs again to confirm."""

import csv
import io
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sciworld_lib.extras.writeup.evidence import lay_out_artifacts
from sciworld_lib.extras.writeup.stage import HERE, ID, Degraded, OutOfBudget, Stage, prompt
from sciworld_lib.extras.writeup.tex_installation import NoTex
from sciworld_lib.extras.writeup.typesetter import CompileError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_json
from sciworld_lib.measure.evaluators import run_script
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.tasks.sources.source import evaluator

FILE = "analyses.json"
SCRIPT = "analysis.py"
TABLE = "table.csv"
FIGURE = "figure.png"
_FOLDER = f"{HERE}/analysis"
_PACKAGES = f"{HERE}/packages"
_SECONDS = 600
_MOST_ROWS = 40
_MOST_COLUMNS = 6
_LONGEST_CELL = 60
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_SHOWING = (
    r"\documentclass{article}\usepackage{graphicx}"
    r"\begin{document}\includegraphics[width=9cm]{figure.png}\end{document}"
)


@dataclass
class _Analysis:
    id: str
    title: str
    plot: str | None
    files: dict[str, bytes]


def analyse(stage: Stage) -> str:
    if not stage.has_workspace("analysis"):
        _lay_out(stage, stage.workspace)
    confirmed = list[_Analysis]()
    found = list[str]()

    def objections() -> list[str]:
        confirmed[:], found[:] = _confirm(stage)
        return found

    try:
        stage.ask("analysis", prompt("analysis", most=stage.settings.analyses, seconds=_SECONDS), objections)
    except (Degraded, OutOfBudget):
        if not confirmed:
            raise
    guarded.remove(out := stage.record.out)
    for one in confirmed:
        for name, content in one.files.items():
            guarded.write(out, f"{one.id}/{name}", stage.sandbox.mask.data(content))
    write_json(out / FILE, {"analyses": list(map(_described, confirmed))})
    return "; ".join(f"not confirmed: {objection}" for objection in found)


def _described(one: _Analysis) -> dict[str, Any]:
    table = _rows(one.files[TABLE]) if TABLE in one.files else None
    return {
        "id": one.id,
        "title": one.title,
        "table": table,
        "plot": one.plot,
        "has_figure": FIGURE in one.files,
    }


def _lay_out(stage: Stage, workspace: Path) -> None:
    stage.unpack(workspace)
    # A new measurement is for the harness to make.
    guarded.clear(workspace, evaluator("train"))
    lay_out_artifacts(stage, workspace)


def _confirm(stage: Stage) -> tuple[list[_Analysis], list[str]]:
    """Returns the analyses that stand up to being run again, and the objections to the others."""
    listed, found = stage.read_list(f"{HERE}/{FILE}", "analyses", stage.settings.analyses, "item")
    claimed: dict[str, _Analysis] = {}
    for entry in listed:
        try:
            one = _read(stage, entry)
            claimed[one.id] = one
        except guarded.Refused as refusal:
            found.append(str(refusal))
    if not claimed:
        return [], found
    _lay_out_trial(stage)
    repeatable = []
    for one in claimed.values():
        if objection := _difference(stage, one):
            found.append(objection)
        else:
            repeatable.append(one)
    _empty_trial(stage.record.control_workspace)
    confirmed = []
    for one in repeatable:
        if _run(stage, one)[0] == one.files:
            script = f"{_FOLDER}/{one.id}/{SCRIPT}"
            found.append(f"{script} gives the same without the run's files, so it analyses nothing")
        else:
            confirmed.append(one)
    return confirmed, found


def _lay_out_trial(stage: Stage) -> None:
    """Makes a fresh copy of the frozen run, with the packages that the agent installed for its scripts."""
    trial = stage.record.control_workspace
    _lay_out(stage, trial)
    for path, _ in guarded.walk(guarded.make_folder(stage.workspace, _PACKAGES)):
        with suppress(guarded.Refused), guarded.open_file(stage.workspace, f"{_PACKAGES}/{path}") as file:
            guarded.write(trial, f"{_PACKAGES}/{path}", file.read())


def _empty_trial(trial: Path) -> None:
    """Removes the run's files, and leaves the packages."""
    for path in (*trial.iterdir(), *guarded.make_folder(trial, HERE).iterdir()):
        if path.name not in (".venv", ".local", HERE, Path(_PACKAGES).name):
            guarded.remove(path)


def _difference(stage: Stage, one: _Analysis) -> str | None:
    """Runs an analysis again, and says which of its files came out otherwise."""
    made, ending = _run(stage, one)
    for name in (TABLE, FIGURE):
        if name in one.files and made.get(name) != one.files[name]:
            how = "another" if name in made else "no"
            return f"run again on the frozen run, {_FOLDER}/{one.id}/{SCRIPT} {ending} and gave {how} {name}"
    return None


def _read(stage: Stage, entry: Any) -> _Analysis:
    match entry:
        case {"id": str(name), "title": str(title)} if ID.fullmatch(name) and 0 < len(title) <= 300:
            if any(character.isnumeric() for character in title):
                raise guarded.Refused(f"the title of {name} holds a number, which only its table may")
        case _:
            raise guarded.Refused(f"each item of {HERE}/{FILE} needs a short title and an id of a-z and _")
    files = _files(stage.workspace, name)
    folder = f"{_FOLDER}/{name}"
    plot = entry.get("plot")
    if SCRIPT not in files or len(files) == 1:
        raise guarded.Refused(f"{folder} needs {SCRIPT}, and the {TABLE} or {FIGURE} that it writes")
    if FIGURE in files and not _is_png(stage, files[FIGURE]):
        raise guarded.Refused(f"{folder}/{FIGURE} is no whole PNG")
    try:
        header, *rows = _rows(files[TABLE]) if TABLE in files else [[""]]
    except ValueError as error:
        raise guarded.Refused(f"{folder}/{TABLE}: {error}") from None
    if plot and (plot not in header[1:] or any(isinstance(row[header.index(plot)], str) for row in rows)):
        raise guarded.Refused(f"`plot` of {name} must name a column of numbers in its {TABLE}")
    return _Analysis(name, title, plot or None, files)


def _is_png(stage: Stage, content: bytes) -> bool:
    """Says whether TeX can read the picture. A bad one would fail the manuscript, beyond repair."""
    if not content.startswith(_PNG) or not content.endswith(_PNG_END):
        return False
    with suppress(CompileError):
        return isinstance(stage.tex, NoTex) or bool(stage.tex.compile(_SHOWING, {FIGURE: content}).pdf)
    return False


def _files(workspace: Path, name: str) -> dict[str, bytes]:
    files = {}
    for file in (SCRIPT, TABLE, FIGURE):
        with suppress(FileNotFoundError):
            files[file] = guarded.read_bytes(workspace, f"{_FOLDER}/{name}/{file}")
    return files


def _rows(content: bytes) -> list[list[Any]]:
    """Reads a table, whose first row and column are names. Other cells are numbers where they can be."""
    try:
        rows = [row for row in csv.reader(io.StringIO(content.decode("utf-8-sig"))) if row]
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if not 1 < len(rows) <= _MOST_ROWS + 1 or not 1 < len(rows[0]) <= _MOST_COLUMNS:
        raise ValueError(f"it needs a header, 1 to {_MOST_ROWS} rows and 2 to {_MOST_COLUMNS} columns")
    if any(len(row) != len(rows[0]) or max(map(len, row)) > _LONGEST_CELL for row in rows):
        raise ValueError(
            f"every row needs as many cells as the header, each of at most {_LONGEST_CELL} characters"
        )
    return [rows[0], *([row[0], *map(_value, row[1:])] for row in rows[1:])]


def _value(cell: str) -> float | str:
    with suppress(ValueError):
        if math.isfinite(value := float(cell)):
            return value
    return cell


def _run(stage: Stage, one: _Analysis) -> tuple[dict[str, bytes], str]:
    """Runs the script offline and apart from the agent's files. Returns what it made, and its ending."""
    workspace = stage.record.control_workspace
    folder = f"{_FOLDER}/{one.id}"
    sandbox = replace(
        stage.sandbox, workspace=workspace, paper=replace(stage.sandbox.paper, evaluator_seconds=_SECONDS)
    )
    if not guarded.is_real(workspace, ".git"):
        sandbox = replace(sandbox, shared={})
    guarded.clear(workspace, folder)
    guarded.write(workspace, f"{folder}/{SCRIPT}", one.files[SCRIPT])
    line = f"PYTHONPATH=$HOME/{_PACKAGES} exec python {folder}/{SCRIPT}"
    try:
        ended = run_script(
            stage.attempt, sandbox, f"{folder}/{SCRIPT}", Command(["bash", "-c", line], network=False)
        )
        return (_files(workspace, one.id) if ended.status == 0 else {}), str(ended)
    except guarded.Refused as error:
        return {}, f"failed ({error})"
