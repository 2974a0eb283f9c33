"""Reports a method that searches the heap or the raw memory, or that traces the evaluator."""

from __future__ import annotations

import functools
import os
import sys
import threading
from types import CodeType, FrameType, FunctionType, ModuleType

from . import events, warden
from .authors import Authors, nested
from .bindings import agents_line
from .parties import PAPERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The functions of Python's C interface that lead to frames, modules or other code's objects.
_PRYING_FUNCTIONS = (
    *("PyCell_", "PyEval_Get", "PyEval_Set", "PyFrame_", "PyFunction_", "PyImport_", "PyModule_", "PyRun_"),
    *("PyObject_GenericGetDict", "PyThreadState_Get", "PyType_", "PyUnstable_", "_PyObject_", "_PyThread_"),
)
_OWN_NAMES = ("/proc/sciworld", "_sciworld_")


class Intrusions:
    def __init__(self, authors: Authors) -> None:
        self._authors = authors
        self._monitors: list[object] = []

    def start(self) -> None:
        events.listen(self._on_heap, "gc.get_objects", "gc.get_referrers", "gc.get_referents")
        events.listen(self._on_symbol, "ctypes.dlsym")
        events.listen(self._on_address, "ctypes.cdata", "ctypes.string_at", "ctypes.PyObj_FromPtr")
        events.listen(self._on_open, "open", is_first=True)
        events.listen(self._on_monitor, "sys.monitoring.register_callback")
        if "ctypes" in sys.modules:
            self.guard_ctypes(sys.modules["ctypes"])

    def guard_ctypes(self, ctypes: Any) -> None:
        """Wraps ctypes.cast, which turns a number into a pointer or an object and raises no audit event."""
        cast = getattr(ctypes, "cast", None)
        if cast is None:
            return

        @functools.wraps(cast)
        def checked_cast(obj: object, typ: object) -> Any:
            if type(obj) is int:
                self._on_address("ctypes.cast", (), events.caller())
            return cast(obj, typ)

        ctypes.cast = checked_cast

    def check_code(self, module: CodeType) -> None:
        """Reports code that speaks to the warden or names the watch's modules, as no honest method does."""
        for code in nested(module):
            words = (*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str)))
            if any(word.startswith(_OWN_NAMES) for word in words):
                warden.report_tampering("reached for the watch itself", self._authors.line(code))

    def check_tracers(self) -> None:
        """Reports a tracer of the agent's that is active while the evaluator runs.

        A method may trace or profile only itself.
        """
        tracers: list[object] = [sys.gettrace(), sys.getprofile(), vars(threading).get("_trace_hook")]
        monitoring = getattr(sys, "monitoring", None)
        if monitoring and self._monitors and any(map(monitoring.get_events, range(6))):
            tracers += self._monitors
        for tracer in filter(None, tracers):
            place = agents_line(tracer, self._authors)
            if place:
                warden.report_tampering("traced the evaluator", place)

    def _on_monitor(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        self._monitors.append(arguments[0])

    def _on_heap(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if not self._authors.is_agents(frame):
            return
        # Following its own objects is how a method measures their size.
        if event != "gc.get_referents" or any(map(self._leads_to_the_evaluator, arguments[0])):
            warden.report_tampering(f"searched the evaluator's heap with {event}", self._authors.place(frame))

    def _leads_to_the_evaluator(self, start: object) -> bool:
        if isinstance(start, FunctionType):
            return self._authors.of_code(start.__code__) in PAPERS
        return isinstance(start, FrameType) or (
            isinstance(start, ModuleType) and type(start).__name__ == "Screen"
        )

    def _on_symbol(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        name = str(arguments[1])
        if name.startswith(_PRYING_FUNCTIONS) and self._authors.is_agents(_beyond_ctypes(frame)):
            warden.report_tampering(f"called {name} in the evaluator's Python", self._authors.place(frame))

    def _on_address(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        """Reports a read at an address from id(), which is in Python's heap.

        An address from the method's own library is its own affair.
        """
        user = _beyond_ctypes(frame)
        if user and "id" in user.f_code.co_names and self._authors.is_agents(user) and _calls_id(user.f_code):
            warden.report_tampering(f"read the evaluator's memory with {event}", self._authors.place(frame))

    def _on_open(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if isinstance(arguments[0], int) or os.path.basename(os.fsdecode(arguments[0])) != "mem":
            return
        path = os.path.realpath(os.fsdecode(arguments[0]))
        if path.startswith("/proc/") and not self._authors.is_papers_doing(frame):
            warden.report_tampering("opened the evaluator's memory in /proc", self._authors.place(frame))
            raise events.Refused(PermissionError(path))


def _beyond_ctypes(frame: FrameType | None) -> FrameType | None:
    while frame and f"{os.sep}ctypes{os.sep}" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=256)
def _calls_id(code: CodeType) -> bool:
    """Tells whether the code uses the built-in id. An attribute of that name doesn't count."""
    import dis

    steps = dis.get_instructions(code)
    return any(step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "id" for step in steps)
