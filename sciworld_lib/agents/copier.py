"""Copies the workspace for a checkpoint at each visible evaluation, in a thread that no agent waits for.

The agent may edit on the moment that an evaluation ends. So the workspace is also scanned as an evaluation
begins, and that scan stands in for whatever has changed by the time of the second (docs/checkpoints.md).
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sciworld_lib.errors import Pause, RunError
from sciworld_lib.measure.checkpoints.shelf import Shelf
from sciworld_lib.measure.checkpoints.store import NoRoom
from sciworld_lib.measure.checkpoints.trees import Tree, as_of, late_in
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.checkpoints import Checkpoints, is_within, used_so_far
from sciworld_lib.records.lease import Busy
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.tasks.sources.source import evaluator

# To read these would look like an evaluation. They are put back before a measurement in any case.
_OF_THE_EVALUATOR = ("eval", evaluator("train"))
# After a scan for a start, the next one waits this many times as long, so a flood of starts takes little CPU.
_REST = 3
_TROUBLE = (OSError, RunError, NoRoom)


@dataclass
class _Start:
    """The start of an evaluation, with the first scan that began after it."""

    is_scanned: bool = False
    tree: Tree = field(default_factory=dict)


class _Evaluation(NamedTuple):
    number: int
    ended: int  # This is the ctime of its score file.
    start: _Start


def make_up_for_a_kill(attempt: Attempt, sandbox: Sandbox) -> None:
    """Makes the copy for the last evaluation of a run that takes no more turns, if that is still due."""
    progress = attempt.state.progress
    if progress and "written" in progress[-1] and len(progress) not in Checkpoints(attempt.state).kept:
        # A copier catches up as it is made.
        Copier(attempt, sandbox)


class Copier:
    """Works for as long as the `with` block of a turn lasts. It is made before the turn's clock starts."""

    def __init__(self, attempt: Attempt, sandbox: Sandbox) -> None:
        assert sandbox.sweep.checkpoints
        self._attempt = attempt
        self._points = sandbox.sweep.checkpoints.points
        self._shelf = Shelf(attempt, sandbox, attempt.check)
        self._start = _Start(is_scanned=True)
        self._waiting: list[_Evaluation] = []
        self._is_over = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._catch_up()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify()
        self._thread.join()

    def note_start(self) -> None:
        """Takes note that the evaluator may just have been started."""
        with self._changed:
            self._start = _Start()
            self._changed.notify()

    def note_evaluation(self, number: int, ended: int) -> None:
        with self._changed:
            self._waiting.append(_Evaluation(number, ended, self._start))
            self._start = _Start(is_scanned=True)
            self._changed.notify()

    def _catch_up(self) -> None:
        """Copies the workspace while it is at rest, so that the scans of the turn have little to read.

        A job may have been killed between an evaluation and its copy, and the files may still be the same.
        """
        progress = self._attempt.state.progress
        if progress and len(progress) in self._shelf.lacking() and "written" in progress[-1]:
            self._waiting.append(_Evaluation(len(progress), progress[-1]["written"], self._start))
        if self._waiting or self._has_points_ahead():
            with suppress(Pause):
                self._copy(unread=())
        self._remember()

    def _has_points_ahead(self) -> bool:
        with self._attempt.lock:
            used = used_so_far(self._attempt.state)
        return any(is_within(used, point) for point in self._points)

    def _work(self) -> None:
        # The turn's own thread finds out by itself that the attempt must end.
        with suppress(Pause, Busy):
            rest = 0.0
            while self._wait(rest):
                began = time.thread_time()
                is_for_a_start = not self._waiting
                self._copy(_OF_THE_EVALUATOR)
                rest = _REST * (time.thread_time() - began) if is_for_a_start else 0.0
            self._remember()

    def _wait(self, rest: float) -> bool:
        """Waits until there is something to scan for. Returns False once there will be no more."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_over, rest)
            self._changed.wait_for(lambda: self._waiting or self._is_over or not self._start.is_scanned)
            return bool(self._waiting) or not self._is_over

    def _copy(self, unread: tuple[str, ...]) -> None:
        """Scans once, for the evaluations that have ended and for one that has begun."""
        with self._changed:
            ended = self._waiting
            self._waiting = []
            start = self._start
        needed = self._shelf.needed()
        ended = [one for one in ended if one.number in needed]
        is_first = not start.is_scanned
        start.is_scanned = True
        if not ended and not self._has_points_ahead():
            return
        try:
            tree = self._shelf.scanner.scan(unread)
            if is_first:
                start.tree = tree
            while ended:
                kept = as_of(ended[0].ended, tree, ended[0].start.tree)
                self._shelf.keep(ended[0].number, kept, late_in(kept, ended[0].ended))
                ended.pop(0)
        except _TROUBLE as error:
            with suppress(*_TROUBLE):
                for one in ended:
                    self._shelf.give_up(one.number, error)
        with self._changed:
            starts = [self._start, *(one.start for one in self._waiting)]
        with suppress(*_TROUBLE):
            self._shelf.tidy(one.tree for one in starts)

    def _remember(self) -> None:
        with suppress(*_TROUBLE):
            self._shelf.remember_last_scan()
