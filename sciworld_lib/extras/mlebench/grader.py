"""Runs a competition's grader: in its own pinned environment, confined, and on a copy of the submission."""

import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sciworld_lib.errors import HarnessError
from sciworld_lib.extras.mlebench.competition import SETTINGS, Competition, digest_of
from sciworld_lib.files import guarded
from sciworld_lib.images.image import Image
from sciworld_lib.records.lease import waiting_for
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.confinement import probe
from sciworld_lib.sandboxes.confinement.plan import NONE
from sciworld_lib.sandboxes.confinement.view import PYTHON
from sciworld_lib.sandboxes.process import Stopwatch
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.sandboxes.venv import Venv
from sciworld_lib.text import one_line

_HERE = Path(__file__).absolute().parent
_PROGRAM = _HERE / "programs/grade.py"
_REQUIREMENTS = _HERE / "requirements.txt"
_COPY = "submission.csv"
_MEGABYTE = 2**20
# A submission may have this many bytes, or so many times those of the sample or of the answers.
_ALWAYS_ALLOWED = 512 * _MEGABYTE
_TIMES_THE_SAMPLE = 4


class Grade(NamedTuple):
    """A valid file has a score, which may be NaN. The `problem` of any other is safe to tell the agent."""

    score: float | None = None
    problem: str = ""


class Tables(NamedTuple):
    answers: Path
    sample: Path


# The grades of valid files, by the answers and the file's hash. A job measures one submission on both
# splits, and a grader can take minutes.
_valid: dict[tuple[Path, str], Grade] = {}


class Abandoned(Exception):
    """Nobody waits for the grade any more."""


@dataclass(frozen=True)
class Grader:
    competition: Competition
    sandbox: Sandbox  # That of the command whose workspace is graded.
    is_abandoned: Callable[[], bool]

    def grade(self, path: str, tables: Tables) -> Grade:
        """Grades a file of the workspace. Raises HarnessError if the grader can't grade the sample either."""
        with tempfile.TemporaryDirectory(prefix="sciworld-") as name:
            folder = Path(name).resolve()
            if problem := self._copy(path, folder / _COPY, tables):
                return Grade(problem=problem)
            key = (tables.answers, digest_of(folder / _COPY))
            grade = _valid.get(key) or self._run(folder, folder / _COPY, tables)
            if not grade.problem:
                _valid[key] = grade
                return grade
            if problem := self.problem_with_sample(tables):
                broken = f"the grader of {self.competition.name} fails on the sample submission too"
                raise HarnessError(f"{broken}: {problem}")
            return Grade(problem=f"{path} is invalid: {grade.problem}")

    def problem_with_sample(self, tables: Tables) -> str:
        with tempfile.TemporaryDirectory(prefix="sciworld-") as name:
            return self._run(Path(name).resolve(), tables.sample, tables).problem

    def _copy(self, path: str, copy: Path, tables: Tables) -> str:
        """Copies the file without following a link. Returns the problem, if it can't be graded."""
        limit = max(_ALWAYS_ALLOWED, *(_TIMES_THE_SAMPLE * table.stat().st_size for table in tables))
        try:
            original = guarded.open_file(self.sandbox.workspace, path)
        except FileNotFoundError:
            return f"{path} is missing"
        except guarded.Refused as refusal:
            return str(refusal)
        with original, copy.open("wb") as file:
            size = original.seek(0, 2)
            if size > limit:
                return f"{path} is larger than {limit // _MEGABYTE} MB"
            original.seek(0)
            # The agent may still be writing to it.
            for start in range(0, size, _MEGABYTE):
                file.write(original.read(min(_MEGABYTE, size - start)))
        return ""

    def _run(self, folder: Path, submission: Path, tables: Tables) -> Grade:
        suite = self.competition.suite
        python = suite.python or _pinned_python(self.sandbox)
        if not python.is_file():
            raise HarnessError(f"{python}, the `python` of {SETTINGS}, is missing")
        shown = (suite.package, python.parents[1], _PROGRAM, *tables)
        arguments = (suite.checkout, self.competition.grade_function, submission, *tables)
        command = Command([str(python), "-I", "-B", *map(str, (_PROGRAM, *arguments))], network=False)
        grade_file = guarded.clear(folder, "grade.json")
        stopwatch = Stopwatch()
        # Its output is dropped, since that may quote the answers.
        with self._confined(folder, shown).start(command) as process:
            for _ in process.lines():
                if self.is_abandoned():
                    raise Abandoned
                if stopwatch.read() > self.sandbox.paper.evaluator_seconds:
                    return Grade(problem="grading it ran out of time")
        if process.never_started:
            raise HarnessError(f"the grader did not start: {process.last_words}")
        if process.killed_by:
            raise HarnessError(f"the grader was ended by {process.killed_by}; it may have run out of memory")
        if process.status:
            return Grade(problem=f"the grader crashed with status {process.status}")
        values = json.loads(grade_file.read_text())
        return Grade(values.get("score"), one_line(values.get("problem", ""), 300))

    def _confined(self, folder: Path, shown: tuple[Path, ...]) -> Sandbox:
        """Returns a sandbox on the host's programs, whatever the backend, that sees only what is `shown`."""
        own = self.sandbox
        sweep = replace(own.sweep, bind_paths={}, writable_binds=[], confine=probe.mechanism().name != NONE)
        shared = {str(path): path for path in shown}
        key = f"{own.key}-{folder.name}"
        return Venv(sweep, own.paper, key, folder, folder, own.mask, shared, other_spec=Spec())


def _pinned_python(sandbox: Sandbox) -> Path:
    """Returns the Python of the graders' environment, which the first job to need it installs."""
    digest = hashlib.sha256(_REQUIREMENTS.read_bytes() + PYTHON.encode()).hexdigest()[:12]
    folder = Image.at(sandbox.sweep.backend, sandbox.sweep.records_dir).folder / f"graders-{digest}"
    python = folder / "bin/python"
    stamp = folder / "installed"
    if stamp.exists():
        return python
    folder.parent.mkdir(parents=True, exist_ok=True)
    with waiting_for(folder.with_suffix(".lease")):
        if not stamp.exists():
            _install(PYTHON, "-m", "venv", "--clear", "--without-pip", folder)
            options = ("--no-input", "--requirement", _REQUIREMENTS)
            _install(sys.executable, "-m", "pip", "--python", python, "install", *options)
            stamp.touch()
    return python


def _install(*argv: str | Path) -> None:
    ended = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if ended.returncode:
        said = one_line(ended.stderr.strip().rpartition("\n")[2])
        raise HarnessError(
            f"the graders' packages could not be installed ({said}). Install those of {_REQUIREMENTS} "
            f"where there is a network, and name that `python` in {SETTINGS}"
        )
