"""The process that draws.

matplotlib keeps its settings in global variables, which it fills from the environment, the home and the
current folder. In a process of its own it sees none of the user's, and its crash takes nothing with it.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path

from sciworld_lib.report import drawing
from sciworld_lib.report.drawing.plots import Plot
from sciworld_lib.report.figures.figure import Figure
from sciworld_lib.text import one_line

# The system's fonts take long to list, and would make the pictures differ between machines.
_SETTINGS = {"MPL_IGNORE_SYSTEM_FONTS": "1", "OPENBLAS_NUM_THREADS": "1"}


class DrawingError(Exception):
    """A figure could not be drawn. The message gives the cause."""


class Painter:
    """Draws one plot at a time. Its process starts with the first, and again after a crash."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._log = Path()

    def draw(self, plot: Plot, formats: Sequence[str]) -> list[bytes]:
        with self._lock:
            try:
                answer = self._ask(plot, formats)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                cause = self._last_words() or str(error)
                self.close()
                raise DrawingError(f"the process that draws has failed: {one_line(cause)}") from None
        if isinstance(answer, str):
            raise DrawingError(one_line(answer))
        return answer

    def close(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._resources.close()

    def _ask(self, plot: Plot, formats: Sequence[str]) -> list[bytes] | str:
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        pickle.dump((plot, formats), process.stdin)
        process.stdin.flush()
        answer: list[bytes] | str = pickle.load(process.stdout)
        return answer

    def _start(self) -> "subprocess.Popen[bytes]":
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="sciworld-figures-"))
        self._log = Path(folder, "log")
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("MPL", "MATPLOTLIB"))
        }
        # It starts in another folder, from which a relative path would lead elsewhere.
        if paths := env.get("PYTHONPATH"):
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        with self._log.open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", drawing.__name__],
                cwd=folder,
                env=env | _SETTINGS | {"MPLCONFIGDIR": folder},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        return process

    def _last_words(self) -> str:
        """Returns the last line that a process which has ended wrote, or else its exit status."""
        if not self._process:
            return ""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return last_line or f"its exit status is {self._process.returncode}"


_ON_REQUEST = Painter()
atexit.register(_ON_REQUEST.close)


@lru_cache(maxsize=64)
def _picture(figure: Figure, form: str) -> bytes:
    return _ON_REQUEST.draw(figure.plot, [form])[0]


def svg_of(figure: Figure) -> bytes:
    """Draws one figure on request, and writes nothing to `results_dir`. Any thread may call it."""
    return _picture(figure, "svg")


def pdf_of(figure: Figure) -> bytes:
    return _picture(figure, "pdf")


def png_of(figure: Figure) -> bytes:
    return _picture(figure, "png")
