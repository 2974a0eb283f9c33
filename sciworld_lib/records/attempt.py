"""One process working on a phase: its hold on the run, and the reasons to let go."""

import errno
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sciworld_lib.errors import HarnessError, Pause, RunError
from sciworld_lib.files.hiccups import failed_lookup, hiccup_in, patiently, require_whole_view
from sciworld_lib.forks import use_of_children
from sciworld_lib.records.events import FORMAT, AttemptEnded, Event, Finding
from sciworld_lib.records.journal import Journal
from sciworld_lib.records.layout import Record
from sciworld_lib.records.lease import Busy, Lease
from sciworld_lib.records.log import Log
from sciworld_lib.records.state import HICCUP, State
from sciworld_lib.records.turns import UNCAPPED, Usage
from sciworld_lib.text import one_line

_IS_UNDER_NOHUP = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
SIGNALS = (
    (signal.SIGTERM, signal.SIGINT) if _IS_UNDER_NOHUP else (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
)
# These events hold whatever the disk has shown. Any other may rest on a file that only seemed to be missing.
_OBSERVATIONS = (
    "attempt_ended",
    "usage",
    "conditions",
    "conversation",
    "hosts",
    "progress",
    "message",
    "delivery",
    "judge_request",
)


def peak_memory_mb() -> int:
    """Returns the peak of the largest process that this one has started and seen end."""
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return use_of_children().peak_memory // unit


def _with_use(event: AttemptEnded) -> AttemptEnded:
    """Adds the memory and the processor time of the processes that this one has started and seen end."""
    return {**event, "memory_mb": peak_memory_mb(), "cpu_seconds": round(use_of_children().cpu_seconds, 1)}


class Attempt:
    def __init__(self, record: Record, lease: Lease, deadline: float | None) -> None:
        self.record = record
        self.log = Log(record.log)
        self._journal = Journal(record.journal)
        self._lease = lease
        self._deadline = deadline
        self._signal: int | None = None
        self.lock = threading.RLock()  # The workers of a search are threads.
        self.appended = 0
        self.reserved: dict[object, Usage] = {}  # This is the most that each request under way can cost.
        self.is_called_off = False
        # By workspace, these findings void a score. They are kept here in case a pause ends the measuring.
        self.tampering: dict[Path, list[Finding]] = {}

    @property
    def state(self) -> State:
        return self._journal.state

    @property
    def has_allocation(self) -> bool:
        """It is a Slurm job of its own, which a controller follows with another."""
        return self._deadline is not None

    @property
    def seconds_left(self) -> float:
        return float("inf") if self._deadline is None else self._deadline - time.time()

    def append(self, event: Event, *, is_synced: bool = True) -> None:
        """Journals an event, and raises Busy if the lease is lost."""
        if event["event"] not in _OBSERVATIONS:
            require_whole_view()
        with self.lock:
            if not patiently(self._lease.renew):
                raise Busy("another attempt, which took over")
            self._journal.append(event, is_synced=is_synced)
            self.appended += 1

    def pause(self) -> Pause | None:
        """Returns the reason for which the attempt must end now, if there is one."""
        if self._lease.is_lost:
            raise Busy("another attempt, which took over")
        # This is asked several times a second, so an answer that a failing disk gives does no harm.
        if os.access(self.record.stop, os.F_OK):
            return Pause("stopped", "stopped by sw stop")
        if self._signal:
            name = signal.Signals(self._signal).name
            return Pause("interrupted", f"the job was ended by {name}", cause=name)
        if self._deadline and time.time() >= self._deadline:
            return Pause("handed_over", "the job reached its time limit")
        if self.is_called_off:
            return Pause("interrupted", "another worker of the run could not go on")
        return None

    def check(self) -> None:
        if pause := self.pause():
            raise pause

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.25))
            self.check()

    @contextmanager
    def working_on(self, phase: str) -> Iterator[None]:
        """Journals the attempt and its ending. Raises only Pause, RunError and Busy."""
        handlers = {}
        if threading.current_thread() is threading.main_thread():
            handlers = {number: signal.signal(number, self._on_signal) for number in SIGNALS}
        try:
            self.append(
                {
                    "event": "attempt",
                    "format": FORMAT,
                    "phase": phase,
                    "host": socket.gethostname(),
                    "pid": os.getpid(),
                    "job": os.environ.get("SLURM_JOB_ID"),
                }
            )
            yield
            self.append(_with_use({"event": "attempt_ended", "ending": "complete"}))
        except Busy:
            raise
        except Pause as pause:
            self._end(pause)
            raise
        except Exception as error:
            cause = self._explained(error)
            self._end(cause)
            raise cause from None
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _: object) -> None:
        self._signal = number

    def _explained(self, error: Exception) -> Pause | RunError:
        # No failure stands that a failing disk may have caused. A full disk is the user's to mend.
        hiccup = hiccup_in(error) or failed_lookup()
        if hiccup and hiccup.errno not in (errno.ENOSPC, errno.EDQUOT):
            return Pause("interrupted", f"the file system failed: {hiccup}", cause=HICCUP)
        if isinstance(error, RunError):
            return error
        if isinstance(error, OSError):
            return HarnessError(str(error))
        import traceback

        with suppress(OSError):
            self.log.note(traceback.format_exc())
        return HarnessError(f"{type(error).__name__}: {error} (the traceback is in agent.log)")

    def _end(self, error: Pause | RunError) -> None:
        event = AttemptEnded(
            event="attempt_ended", reason=one_line(str(error)), cause=error.cause, ending="failed"
        )
        if isinstance(error, Pause):
            event |= {
                "ending": error.ending,
                "outcome": {"stopped": "stopped", "waiting": "provider_error"}.get(error.ending, "pending"),
                "not_before": error.not_before,
                "retry": error.cause != UNCAPPED,
            }
        else:
            event |= {"outcome": error.outcome, "retry": error.retry}
        # On a full disk neither can be written. The controller then finds the cause itself.
        with suppress(OSError):
            self.append(_with_use(event))
            self.log.note(f"This attempt ends: {error}")
