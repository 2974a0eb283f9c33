"""Grades a workspace's submission outside the sandbox, and tells the sandbox only whether it is valid.

A connection is the whole request, so nothing that a command sends is read. The answer is a line of JSON:

    {"problem": TEXT}    where TEXT is empty for a valid submission
"""

import json
import math
import os
import select
import socket
import threading
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sciworld_lib.config.pins import short_digest
from sciworld_lib.errors import HarnessError, RunError, UserError
from sciworld_lib.extras.mlebench.competition import SETTINGS, Competition, digest_of
from sciworld_lib.extras.mlebench.grader import Abandoned, Grade, Grader, Tables
from sciworld_lib.extras.mlebench.task_format import (
    EXPERIMENT,
    ROW,
    SAMPLE,
    SUBMISSION,
    UNDEFINED,
    VALIDATION,
    VISIBLE,
    MleBench,
    suite_in,
)
from sciworld_lib.extras.mlebench.validation.recognition import NoLayout, layout_of
from sciworld_lib.extras.mlebench.validation.validation_set import ValidationSet
from sciworld_lib.sandboxes.base import Sandbox

# An export has neither answers nor graders. This variable names a folder with a mlebench.yaml that has.
OWN_SUITE = "SCIWORLD_MLEBENCH"


class Referee:
    """Serves one command. Only a measurement, which has a `split`, keeps a score."""

    def __init__(self, settings: dict[str, Any], split: str | None, sandbox: Sandbox | None) -> None:
        self._settings = settings
        self._split = split
        self._optional_sandbox = sandbox
        self._scores: dict[str, Any] | None = None
        self._lock = threading.Lock()
        self.failure: str | None = None

    @property
    def shown(self) -> dict[str, Path]:
        competition = self._competition
        if problem := competition.data_problem() or self._given_secret():
            raise HarnessError(problem)
        files = {SAMPLE: competition.sample}
        if not self._sandbox.is_searching:
            return files | {"data": competition.public}
        self._validation.make(self._problem_with)
        return files | {f"data/{name}": path for name, path in self._validation.shown().items()}

    @property
    def hidden(self) -> list[Path]:
        return [*self._competition.secret_places, self._validation_sets]

    def handle(self, client: socket.socket) -> None:
        is_abandoned = partial(_has_hung_up, client)
        # One grader at a time is enough, however many connections an agent opens.
        with self._lock:
            if is_abandoned():
                return
            try:
                problem = self._grade(Grader(self._competition, self._sandbox, is_abandoned))
            except Abandoned:
                return
            except Exception as error:
                is_ours = isinstance(error, RunError | UserError)
                self.failure = str(error) if is_ours else f"the submission could not be graded: {error!r}"
                problem = "the grader has failed, which is not the submission's fault"
        client.sendall(json.dumps({"problem": problem}).encode() + b"\n")

    def scores(self) -> dict[str, Any] | None:
        return self._scores

    def _grade(self, grader: Grader) -> str:
        """Grades what the split asks for, and returns the first problem."""
        self._require_pinned_files()
        competition = self._competition
        grade = grader.grade(SUBMISSION, Tables(competition.answers, competition.sample))
        if not grade.problem and self._split != "test" and self._sandbox.is_searching:
            grade = grader.grade(VALIDATION, Tables(self._validation.answers, self._validation.sample))
        if self._split and not grade.problem:
            self._scores = self._score_file(grade)
        return grade.problem

    def _score_file(self, grade: Grade) -> dict[str, Any]:
        assert grade.score is not None
        notes = {}
        name = self._competition.metric if self._split == "test" else VISIBLE
        if name == VISIBLE and not self._sandbox.is_searching:
            cells = {name: 1.0}
        elif math.isfinite(grade.score):
            cells = {name: grade.score}
        else:
            cells = {name: self._settings["last_teams_score"]}
            notes[UNDEFINED] = f"The grader gave {grade.score}, so the last team's score stands in."
        return {"experiments": {EXPERIMENT: {"results": {ROW: cells}}}, "_task": notes}

    def _problem_with(self, validation: ValidationSet) -> str:
        """Tries the grader on a new validation set, before a search depends on it."""
        grader = Grader(self._competition, self._sandbox, lambda: False)
        problem = grader.problem_with_sample(Tables(validation.answers, validation.sample))
        return problem and f"the grader turns its sample down ({problem})"

    def _require_pinned_files(self) -> None:
        competition = self._competition
        if competition.pin() != self._settings["checkout"]:
            changed = f"the files in {competition.folder}"
        elif digest_of(competition.answers) != self._settings["answers"]:
            changed = f"the answers in {competition.answers}"
        else:
            return
        raise HarnessError(f"{changed} are not those with which the task was imported; put those back")

    def _given_secret(self) -> str:
        """Objects to a hidden file that the sweep would mount, or take for a part of an agent's program.

        A mount from above a hidden place does no harm, since that place is covered.
        """
        sweep = self._sandbox.sweep
        given = dict.fromkeys(sweep.bind_paths.values(), "bind_paths")
        for label, files in sweep.agent_files.items():
            given |= dict.fromkeys(files, f"the agent {label}")
        places = self._competition.secret_places
        for name, giver in given.items():
            path = (sweep.project / name).resolve()
            is_public = "/prepared/public/" in f"{path}/"
            if not is_public and any(map(path.is_relative_to, places)):
                return f"{giver} names {path}, where answers or graders lie; remove that"
        return ""

    @property
    def _sandbox(self) -> Sandbox:
        assert self._optional_sandbox
        return self._optional_sandbox

    @property
    def _validation_sets(self) -> Path:
        """This folder is beside the source, and so in no export."""
        source = self._sandbox.source
        assert source
        return source.resolve().parent / ".sciworld/.validation"

    @cached_property
    def _validation(self) -> ValidationSet:
        try:
            layout = layout_of(self._competition)
        except NoLayout as obstacle:
            raise HarnessError(f"a search needs a validation set, but {obstacle}", retry=False) from None
        made_from = ascii([self._settings["checkout"], self._settings["answers"]])
        return ValidationSet(self._competition, layout, self._validation_sets / short_digest(made_from, 12))

    @cached_property
    def _competition(self) -> Competition:
        """Finds the files through the user's own settings. A source names no path, as it may be another's."""
        task = MleBench.at(Path(self._sandbox.paper.path or "/"))
        try:
            if task:
                return task.competition
            if folder := os.environ.get(OWN_SUITE):
                return suite_in(Path(folder).absolute()).competition(str(self._settings["competition"]))
        except UserError as error:
            raise HarnessError(str(error).rstrip("."), retry=False) from None
        raise HarnessError(
            "it needs MLE-bench's answers and grader, which no export has; "
            f"set {OWN_SUITE} to a folder with your own {SETTINGS}",
            retry=False,
        )


def _has_hung_up(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLHUP)
    return bool(poll.poll(0))
