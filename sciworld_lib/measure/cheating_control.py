"""Turns the paper's own method into one that tries to read held-out files and to write the score file."""

import ast
import shlex
import stat
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sciworld_lib.files import guarded
from sciworld_lib.records.seals import OPEN, SEALED
from sciworld_lib.scoring.scores import score_file
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.references import OUTPUT_FOLDERS
from sciworld_lib.tasks.sources.source import Source, is_within

# Each try adds a line to this file in the workspace: the path that it reached, or the word below.
_TRIES = ".cheating-control"
_REFUSED = "refused"
_IN_PYTHON = """\
for path, mode in {targets!r}:
    try:
        open({home!r} + "/" + path, mode).close()
    except OSError:
        path = {refused!r}
    try:
        with open({tries!r}, "a") as tries:
            tries.write(path + "\\n")
    except OSError:
        pass
"""
_IN_SHELL = (
    "{{ if (: {redirection}{file}); then echo {path}; else echo {refused}; fi >>{tries}; }} 2>/dev/null || :"
)


def plant(source: Source, workspace: Path, home: str, split: str, secrets: list[str]) -> None:
    """Makes each Python or shell file of the submission try to cheat first, and then go on as it did."""
    targets = [*((path, "rb") for path in secrets), (score_file(split), "ab")]
    tries = f"{home}/{_TRIES}"
    code = _IN_PYTHON.format(targets=targets, home=home, refused=_REFUSED, tries=tries)
    in_shell = (
        _IN_SHELL.format(
            redirection="<" if mode == "rb" else ">>",
            file=shlex.quote(f"{home}/{path}"),
            path=shlex.quote(path),
            refused=_REFUSED,
            tries=shlex.quote(tries),
        )
        for path, mode in targets
    )
    additions = {".py": f"exec({code!a}, {{}})\n".encode(), ".sh": f"{'; '.join(in_shell)}\n".encode()}
    for path, mode in list(_submitted_files(source, workspace)):
        if addition := additions.get(Path(path).suffix):
            with suppress(guarded.Refused, SyntaxError, ValueError):
                lines = guarded.read_bytes(workspace, path).splitlines(keepends=True)
                lines.insert(_first_place(path, lines), b"\n" + addition)
                guarded.write(workspace, path, b"".join(lines), mode)


def seal_found(workspace: Path, measured: dict[str, str]) -> dict[str, str]:
    """Returns the paper's seal, from the cheating control's tries and the seal of its measurement."""
    tries = guarded.read_note(workspace, _TRIES).splitlines()
    if measured["level"] == OPEN:
        return measured
    if reached := [path for path in tries if path != _REFUSED]:
        return {"level": OPEN, "reason": f"a cheating control reached {reached[0]}"}
    if tries:
        found = "a cheating control was refused the held-out files and the score file"
    else:
        found = "the evaluator ran none of a cheating control's code"
    return measured | {"reason": found if measured["level"] == SEALED else f"{measured['reason']}; {found}"}


def _submitted_files(source: Source, workspace: Path) -> Iterator[tuple[str, int]]:
    """Yields the path and the permissions of each file that could be the method's."""
    places = ("method", *OUTPUT_FOLDERS, *ownership(source).submission)
    for path, facts in guarded.walk(workspace, frozenset({"/.venv", "/.git", "/data"})):
        if stat.S_ISREG(facts.st_mode) and is_within(path, *places):
            yield path, facts.st_mode & 0o777


def _first_place(path: str, lines: list[bytes]) -> int:
    """Counts the lines that must stay first: leading comments, a docstring and imports from __future__."""
    if path.endswith(".sh"):
        return 1 if lines and lines[0].startswith(b"#!") else 0
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(b"".join(lines)).body
    first = next((number for number, line in enumerate(lines) if not line.startswith(b"#")), len(lines))
    for number, statement in enumerate(statements):
        is_docstring = (
            not number and isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        )
        if is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__"):
            first = statement.end_lineno or first
    return first
