"""A command under a keeper, as the harness sees it: lines of output, and ways to end it."""

import json
import os
import selectors
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import BufferedWriter, FileIO
from typing import Any, NamedTuple, Self

from sciworld_lib import forks
from sciworld_lib.files import hiccups
from sciworld_lib.files.masks import Mask
from sciworld_lib.sandboxes import keeper
from sciworld_lib.sandboxes.attendants import Attendants
from sciworld_lib.text import one_line

# Set for every process of a run, so that those which lost their keeper can be found.
MARKER = "SCIWORLD_RUN_KEY"
KEEPERS = forks.ForkServer(keeper.__name__, has_own_sessions=True)
MAX_LINE = 16 * 2**20
_STARTED = "sciworld: started"  # from enter.sh
_TICK = 0.2
_GRACE = 4.0
_FROM_OUTSIDE = {
    128 + number: number.name for number in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
}


# A command's owner looks at the clock several times a second. A longer gap is a pause of the disk or the job.
LONGEST_GAP = 10.0


class Line(NamedTuple):
    text: str
    is_stderr: bool


def clean_up(order: dict[str, Any], key: str) -> None:
    """Kills a run's marked processes and tidies up, in place of a keeper that was killed."""
    import psutil

    keeper.remove_containers(order)
    while marked := [
        p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARKER) == key
    ]:
        for process in marked:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    keeper.tidy(order)


def _pipe() -> tuple[FileIO, FileIO]:
    reader, writer = os.pipe()
    return FileIO(reader), FileIO(writer, "w")


class Process:
    """A command under a keeper, whose output is masked.

    Leaving the `with` block ends the command and all that it started.
    """

    def __init__(self, order: dict[str, Any], key: str, stdin: str, attendants: Attendants) -> None:
        self.attendants = attendants
        self._order = order
        self._key = key
        self._stdin = stdin
        self._mask = Mask(order["secrets"])
        self._kill_at = float("inf")
        self._last_lines: dict[bool, deque[str]] = {False: deque(maxlen=3), True: deque(maxlen=3)}
        self._has_started = False
        self.status = 0
        self.report = ""
        self._token = ""
        self._lifeline_lock = threading.Lock()
        self._is_killed = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        hiccups.require_whole_view()
        self._servers = self.attendants.start()
        with ExitStack() as theirs:
            stdin = theirs.enter_context(tempfile.TemporaryFile())
            stdin.write(self._stdin.encode(errors="replace"))
            stdin.seek(0)
            self._stdout, stdout = _pipe()
            self._stderr, stderr = _pipe()
            lifeline, self._lifeline = _pipe()
            order, order_writer = _pipe()
            files = [theirs.enter_context(file).fileno() for file in (stdout, stderr, lifeline, order)]
            # With that argument, `ps` shows whose keeper it is.
            self._keeper = KEEPERS.fork([str(os.getpid())], os.environ, [stdin.fileno(), *files])
        terms = {"silence": keeper.SILENCE, "watched": hiccups.watched_folders()}
        with suppress(BrokenPipeError), BufferedWriter(order_writer) as file:
            file.write(json.dumps(self._order | terms).encode())
        # A keeper that waits for the disk may leave the pipe full, which must hold up nobody.
        os.set_blocking(self._lifeline.fileno(), False)
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with self._servers, self._stdout, self._stderr:
            status = self._keeper.wait()
        self._heart.join()
        if status < 0:
            clean_up(self._order, self._key)
        self.status = status if status >= 0 else 128 - status

    def lines(self, token: str = "") -> Iterator[Line | None]:
        """Yields the output until the command ends, with a None several times a second.

        What follows `token` in a line is kept as the `report`.
        """
        self._token = token
        with selectors.DefaultSelector() as selector:
            selector.register(self._stdout, selectors.EVENT_READ, bytearray())
            selector.register(self._stderr, selectors.EVENT_READ, bytearray())
            tick = 0.0
            while selector.get_map():
                ready = selector.select(_TICK)
                for pipe, _ in ready:
                    if not (chunk := os.read(pipe.fd, 2**16)):
                        selector.unregister(pipe.fileobj)
                    yield from self._split(pipe.data, chunk, pipe.fileobj is self._stderr)
                if (now := time.monotonic()) >= tick:
                    tick = now + _TICK
                    # A keeper that was killed leaves its command holding the pipes.
                    if (status := self._keeper.poll()) is not None and (status < 0 or not ready):
                        return
                    if now >= self._kill_at:
                        self.kill()
                    yield None

    def terminate(self) -> None:
        """Ask the command to end, and kill it if it doesn't."""
        self._tell(b"T")
        self._kill_at = min(self._kill_at, time.monotonic() + _GRACE)

    def kill(self) -> None:
        with self._lifeline_lock:
            self._lifeline.close()
        self._is_killed.set()

    def cpu_seconds(self) -> float:
        import psutil

        total = 0.0
        with suppress(psutil.Error):
            for process in psutil.Process(self._keeper.pid).children(recursive=True):
                with suppress(psutil.Error):
                    total += sum(process.cpu_times()[:4])
        return total

    @property
    def killed_by(self) -> str | None:
        """The signal that ended the command, if it is one that comes from outside rather than from a bug."""
        return _FROM_OUTSIDE.get(self.status)

    @property
    def never_started(self) -> bool:
        """The backend failed before the command could, so the exit status is not the command's."""
        return not self._has_started and not self.killed_by

    @property
    def last_words(self) -> str:
        return one_line(" | ".join(self._last_lines[True] or self._last_lines[False]))

    @property
    def last_errors(self) -> str:
        """Returns the last lines of standard error alone."""
        return one_line(" | ".join(self._last_lines[True]))

    def _split(self, pending: bytearray, chunk: bytes, is_stderr: bool) -> Iterator[Line]:
        pending += chunk
        if not chunk or len(pending) > MAX_LINE:
            end = len(pending)
        else:
            end = pending.rfind(b"\n") + 1 if b"\n" in chunk else 0
        complete = self._mask(self._without_report(bytes(pending[:end]))).decode(errors="replace")
        del pending[:end]
        if not complete:
            return
        for text in complete.removesuffix("\n").split("\n"):
            if text == _STARTED and not self._has_started:
                self._has_started = True
                continue
            if text.strip():
                self._last_lines[is_stderr].append(text[:300])
            yield Line(text, is_stderr)

    def _without_report(self, output: bytes) -> bytes:
        """Takes the report out of the output.

        It names files, which the masks for ordinary words must leave as they are.
        """
        if not self._token or self._token.encode() not in output:
            return output
        before, _, rest = output.partition(self._token.encode())
        report, newline, after = rest.partition(b"\n")
        self.report = self._mask.data(report).decode(errors="replace")
        is_alone = not before or before.endswith(b"\n")
        return before + (b"" if is_alone else newline) + self._without_report(after)

    def _beat(self) -> None:
        while not self._is_killed.wait(_TICK):
            self._tell(b".")

    def _tell(self, message: bytes) -> None:
        with self._lifeline_lock, suppress(BrokenPipeError):
            if not self._lifeline.closed:
                self._lifeline.write(message)


class Stopwatch:
    """Measures the time that a command has had, so that no pause uses up its hours or its time limit."""

    def __init__(self) -> None:
        self._looked_at = time.monotonic()
        self._seconds = 0.0

    def read(self) -> float:
        now = time.monotonic()
        if now - self._looked_at <= LONGEST_GAP:
            self._seconds += now - self._looked_at
        self._looked_at = now
        return self._seconds
