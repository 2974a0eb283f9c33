"""Notices each time that the agent runs the visible evaluator, and journals the score as its own figure.

However the evaluator is started, it ends by writing the visible score file, so that file is what is watched.
Nothing is added to the workspace, and nothing that is read here has a part in the measured score.
"""

import threading
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from sciworld_lib.agents.adapters import TurnSetting
from sciworld_lib.agents.evaluator_signs import Sensor, Signs
from sciworld_lib.errors import RunError
from sciworld_lib.files import guarded
from sciworld_lib.measure.submission import named_row
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Progress
from sciworld_lib.records.lease import Busy
from sciworld_lib.scoring.comparison import bounded_gain, compare, native
from sciworld_lib.scoring.scores import Anchor, Choice, Scores, choose, parse_scores, score_file

if TYPE_CHECKING:
    from sciworld_lib.agents.copier import Copier

_SCORES = score_file("train")
# After this many evaluations of a run, the journal gets at most one a minute, and the last of each turn.
MOST_AT_WILL = 1000
_THINNED_SECONDS = 60.0
# After each look the watch rests this many times as long, so that a flood of rewrites takes little CPU.
_REST = 10
_MOST_ROWS = 50  # This many rows are compared, where several could be the method.


class Evaluation(NamedTuple):
    """The method's value in each visible cell, in the source's order, and its native score."""

    values: list[float | None]
    score: float | None
    written: int = 0  # This is the ctime of the score file.


class _Sight(NamedTuple):
    """The score file at one moment. `stamp` is None if there is no such file."""

    stamp: tuple[int, ...] | None
    scores: Scores


def copier_for(attempt: Attempt, setting: TurnSetting) -> "Copier | None":
    """Makes the copier of a turn whose evaluations may become checkpoints. A search has its candidates."""
    is_wanted = setting.sandbox.sweep.checkpoints and attempt.state.are_checkpoints_due
    if not is_wanted or setting.phase != "main" or setting.move or setting.agent.abilities.is_papers_method:
        return None
    from sciworld_lib.agents.copier import Copier

    return Copier(attempt, setting.sandbox)


class EvaluationWatch:
    """Watches the score file in a thread of its own, for as long as the `with` block of a turn lasts.

    The file that a turn begins with is never an evaluation, so a resumed job doubles none.
    `save_time` brings the turn's seconds in the journal up to date.
    """

    def __init__(
        self,
        attempt: Attempt,
        setting: TurnSetting,
        save_time: Callable[[], None],
        copier: "Copier | None" = None,
    ) -> None:
        self._copier = copier
        self._changed = 0  # This is the ctime of the score file, as it was last looked at.
        self._attempt = attempt
        self._setting = setting
        self._save_time = save_time
        self._workspace = setting.sandbox.workspace
        self._first: _Sight | None = None
        self._last: _Sight | None = None
        self._written: Evaluation | None = None  # The evaluator may still write another file over this one.
        self._due: Evaluation | None = None  # This one is complete, and not yet in the journal.
        self._has_run = False  # The evaluator's files have been opened since the last evaluation.
        self._next_entry = 0.0
        self._is_ready = threading.Event()
        self._is_over = threading.Event()
        self._sensor = Sensor(self._workspace)
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        if self._setting.phase == "main" and not self._setting.sandbox.spec.is_sealed:
            self._thread.start()
            self._is_ready.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        if self._thread.is_alive():
            self._sensor.wake()
            self._thread.join()

    def _watch(self) -> None:
        try:
            # The turn's own thread finds out by itself that the lease is lost.
            with self._copier or nullcontext(), closing(self._sensor), suppress(Busy):
                self._sensor.open()
                self.look(Signs())
                self._is_ready.set()
                while not self._is_over.is_set():
                    began = time.thread_time()
                    self.look(self._sensor.wait())
                    self._is_over.wait(_REST * (time.thread_time() - began))
                self._next_entry = 0.0
                self.look(self._sensor.wait()._replace(is_running=False))
        finally:
            self._is_ready.set()

    def look(self, signs: Signs) -> None:
        """Takes one look at the score file. What a failing disk prevents is made up for at the next."""
        self._has_run |= signs.may_have_run
        if self._copier and signs.began_before_writing:
            self._copier.note_start()
        with suppress(OSError, RunError):
            self._read(signs.was_written)
            # Some evaluators write the worst scores before they begin, or the file again after each part.
            if self._written and (signs.has_ended or not signs.is_running):
                if self._has_run or not self._is_known(self._written):
                    self._due = self._written
                self._written = None
                self._has_run = signs.is_running
            if self._due and time.monotonic() >= self._next_entry:
                self._journal(self._due)
                self._due = None
        if self._copier and signs.began_after_writing:
            self._copier.note_start()

    def _journal(self, evaluation: Evaluation) -> None:
        """Journals an evaluation. Every evaluation that is noticed passes through here, once."""
        attempt = self._attempt
        with attempt.lock:
            self._save_time()
            usage = attempt.state.usage
            event = Progress(
                event="progress",
                turn=self._setting.number,
                values=evaluation.values,
                score=evaluation.score,
                seconds=round(attempt.state.seconds, 3),
                tokens=usage.tokens,
                usd=usage.usd,
            )
            if self._copier:
                event["written"] = evaluation.written
            # The next evaluation may come soon, so this does not wait for the disk.
            attempt.append(event, is_synced=False)
        if self._copier:
            self._copier.note_evaluation(len(attempt.state.progress), evaluation.written)
        if len(attempt.state.progress) >= MOST_AT_WILL:
            self._next_entry = time.monotonic() + _THINNED_SECONDS

    def _read(self, was_written: bool) -> None:
        """Reads the file if it has changed. Some file systems keep its time only to the second."""
        if self._last and not was_written and self._stamp() == self._last.stamp:
            return
        sight = self._sight()
        if sight is None:
            return
        if self._last and sight != self._last and sight.scores:
            if evaluation := self._evaluation_in(sight.scores):
                self._written = evaluation._replace(written=self._changed)
            # These scores may be those of an evaluation whose start is not known yet.
            if self._copier and (not was_written or self._sensor.is_behind()):
                self._copier.note_start()
            # A file system that did not report the writing may not report the evaluator either.
            self._has_run |= not was_written
        self._first = self._first or sight
        self._last = sight

    def _sight(self) -> _Sight | None:
        """Returns None if the file changed while it was read."""
        stamp = self._stamp()
        scores: Scores = {}
        with suppress(FileNotFoundError, guarded.Refused):
            content = self._setting.sandbox.mask.data(guarded.read_bytes(self._workspace, _SCORES))
            scores = parse_scores(guarded.parse_object(content, _SCORES))
        return _Sight(stamp, scores) if self._stamp() == stamp else None

    def _stamp(self) -> tuple[int, ...] | None:
        with guarded.Cursor(self._workspace, unlocks=False) as cursor:
            status = cursor.status(_SCORES)
        self._changed = status.st_ctime_ns if status else 0
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None

    def _is_known(self, evaluation: Evaluation) -> bool:
        """Tells whether the file has had these scores before, as one does that git has put back."""
        if any(event["values"] == evaluation.values for event in self._attempt.state.progress):
            return True
        first = self._first and self._evaluation_in(self._first.scores)
        return first is not None and first.values == evaluation.values

    @cached_property
    def _anchor(self) -> Anchor:
        return self._setting.source.anchor()

    def _evaluation_in(self, scores: Scores) -> Evaluation | None:
        return evaluation_in(scores, self._anchor, named_row(self._workspace))


def evaluation_in(scores: Scores, anchor: Anchor, named: str | None) -> Evaluation | None:
    """Finds the method's values, if there are any.

    An agent often names its row only at the end. Until then, the best of the possible rows stands for it.
    """
    choice = choose(scores, anchor, named)
    choices = [Choice(row=row) for row in choice.ambiguous[:_MOST_ROWS]] or [choice]
    cells = max((compare(anchor, "train", scores, one)["rows"] for one in choices), key=_merit)
    values = [cell["run"] for cell in cells]
    if all(value is None for value in values):
        return None
    return Evaluation(values, native({"train": cells}, anchor.contract).score_train)


def _merit(cells: list[dict[str, float | None]]) -> tuple[int, float]:
    """Ranks a row by how many cells it fills, and then by its gain."""
    return sum(cell["run"] is not None for cell in cells), bounded_gain({"train": cells}) or 0.0
