"""A value that is worked out again when it is asked for, without slow work holding up a request."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_PATIENCE = 2.0
# Work that takes more than this many seconds of CPU is followed by a rest several times as long.
_QUICK = 0.3
_REST = 4


class Recent(Generic[_Value]):
    """Gives each caller a fresh value if that is quick to work out, and otherwise the last one.

    `work_out` is given the value that it returned last, or None.
    """

    def __init__(self, work_out: Callable[[_Value | None], _Value]) -> None:
        self._work_out = work_out
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._last: Future[_Value] | None = None
        self._rests_until = 0.0

    def get(self, meanwhile: _Value | None = None) -> _Value:
        """Returns the value, or raises what working it out has raised.

        It waits for the first value however long that takes, unless there is one for the `meanwhile`.
        """
        with self._lock:
            if not self._worker or (not self._worker.is_alive() and time.monotonic() >= self._rests_until):
                self._worker = threading.Thread(target=self._work, daemon=True)
                self._worker.start()
            worker = self._worker
        worker.join(_PATIENCE if self._last or meanwhile else None)
        if self._last:
            return self._last.result()
        assert meanwhile
        return meanwhile

    def _work(self) -> None:
        began = time.thread_time()
        outcome: Future[_Value] = Future()
        before = self._last.result() if self._last and not self._last.exception() else None
        try:
            outcome.set_result(self._work_out(before))
        except Exception as error:
            outcome.set_exception(error)
        seconds = time.thread_time() - began
        # The first time is slow for its imports, which says nothing of the next.
        if self._last and seconds > _QUICK:
            self._rests_until = time.monotonic() + _REST * seconds
        self._last = outcome
