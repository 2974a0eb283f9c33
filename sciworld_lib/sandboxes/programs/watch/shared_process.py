"""The watch over a process in which both the evaluator and the method run."""

from __future__ import annotations

import atexit
import os
import sys
from time import perf_counter
from types import CodeType, FrameType, ModuleType

from . import events
from .arrivals import Evaluator
from .authors import Authors, stack
from .bindings import Bindings
from .finder import Finder
from .intrusions import Intrusions
from .operators import Operators
from .parties import AGENT, AGENTS, PAPERS
from .screens import Caches, Screens
from .vouchers import Vouchers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

# The search for new classes takes a few milliseconds, so it waits this many times as long as it last took.
_PATIENCE = 200
# Tracing may take this many seconds, and this share of the time since the start.
_FIRST_SECONDS = 0.06
_SHARE_OF_TIME = 0.003
# What one traced line, and one stop and start of tracing, are taken to cost.
_LINE_SECONDS = 1e-6
_SWITCH_SECONDS = 2e-5
# A frame that runs this many lines without calling other code is in a loop, and is left alone until it ends.
_LINES_IN_A_ROW = 2000
# A generator's or a coroutine's frame lives on after it has handed control back.
_RESUMABLE = 0x20 | 0x80 | 0x200
# This one version shows a frame to Python code while it frees it, and may then crash.
_IS_SAFE = sys.version_info[:3] != (3, 11, 0)


class Watch:
    def __init__(self, authors: Authors, evaluator: Evaluator, finder: Finder) -> None:
        self._authors = authors
        self._evaluator = evaluator
        self._finder = finder
        self._vouchers = Vouchers(authors, evaluator, self._before_vouching)
        self._screens = Screens(authors, evaluator)
        self._bindings = Bindings(authors, evaluator, finder, self._screens.unscreen, self._last_place)
        self._caches = Caches(authors, evaluator, self._screens)
        self._operators = Operators(authors, evaluator)
        self._intrusions = Intrusions(authors)
        self._handovers = _Handovers(authors, self._check, self._on_return)
        self._last_code: CodeType | None = None
        self._returns = 0
        self._next_search = 0.0

    def start(self) -> None:
        self._vouchers.start()
        self._authors.start_watching()
        self._intrusions.start()
        self._screens.start()
        if self._evaluator.runner:
            self._forbid_early_success()
        self._bindings.learn()
        self._caches.guard()
        self._finder.followers.append(self._follow)
        atexit.register(self._at_exit)

    def note_arrival(self, code: CodeType, party: str, frame: FrameType | None) -> None:
        """Takes note of a module or a string that is about to run."""
        if party in PAPERS:
            self._screens.cover_main()
            self._bindings.learn()
        if party == AGENT and self._authors.of_file(code.co_filename):
            self._last_code = code
            self._vouchers.note_agents_code(code)
            self._intrusions.check_code(code)
        if party in AGENTS and not self._authors.agents_frame(frame) and self._authors.is_papers_doing(frame):
            self._returns = 0
            self._handovers.wake(frame)

    def note_unpickling(self) -> None:
        """Screens the main module that a worker has just got from its parent, before its first task."""
        self._screens.cover_main()

    def _follow(self, name: str, spec: ModuleSpec) -> Callable[[ModuleType], None] | None:
        if name == "ctypes":
            return self._intrusions.guard_ctypes
        owner = self._authors.parties.owner(spec.origin or "")
        if owner in PAPERS or name in self._evaluator.mentions.uses:
            return self._after_import
        is_methods = owner == AGENT and not self._authors.parties.site_of(spec.origin or "")
        return self._after_import if is_methods and not self._authors.agents_frame(events.caller()) else None

    def _after_import(self, module: ModuleType) -> None:
        # Python clears this mark a moment later.
        module.__spec__._initializing = False  # type: ignore[union-attr]
        self._screens.cover(module.__name__)
        self._bindings.learn_anew()
        self._caches.guard()
        is_methods = self._authors.of_file(getattr(module, "__file__", None) or "") in AGENTS
        if is_methods and not self._authors.agents_frame(events.caller()):
            self._check(is_after_method=True)
            self._operators.guard()

    def _on_return(self, code: CodeType) -> None:
        """Looks for tampering when the agent's code has handed control back to the evaluator."""
        self._last_code = code
        self._returns += 1
        self._check(is_after_method=True)
        if self._returns <= 3 or perf_counter() > self._next_search:
            self._search_for_operators()

    def _search_for_operators(self) -> None:
        start = perf_counter()
        self._operators.guard()
        self._next_search = start + _PATIENCE * (perf_counter() - start)

    def _before_vouching(self, frame: FrameType | None) -> None:
        self._check()
        if self._last_code and perf_counter() > self._next_search and not self._authors.agents_frame(frame):
            self._search_for_operators()
        self._handovers.wake(frame)

    def _at_exit(self) -> None:
        if self._authors.is_papers_process():
            self._check()

    def _check(self, *, is_after_method: bool = False) -> None:
        self._screens.cover_main()
        self._caches.guard()
        self._intrusions.check_tracers()
        self._bindings.learn()
        self._bindings.check(is_after_method=is_after_method)

    def _last_place(self) -> str:
        return self._authors.line(self._last_code) if self._last_code else "an unknown place"

    def _forbid_early_success(self) -> None:
        """Keeps the method from ending a verifier with the exit status 0, which would be a pass."""
        leave = os._exit
        verifier = os.getpid()

        def _exit(status: int) -> None:
            is_methods = os.getpid() == verifier and self._authors.agents_frame(events.caller())
            leave(1 if is_methods and not status else status)

        os._exit = _exit  # type: ignore[assignment]


class _Alarm:
    """Calls a function when the frame that holds it is freed."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __call__(self, *_: object) -> None:
        """Does nothing. Python calls the alarm as the frame's trace function if a method traces itself."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():
            return
        try:
            self._action()
        except Exception as error:
            events.complain(error)


class _Handovers:
    """Notices when the method returns to the evaluator, without tracing the method or any library.

    Only the paper's own frames are traced. When one calls other code, tracing stops, and an alarm is left on
    the new frame, which goes off when Python frees that frame. All this has an allowance of time, so in an
    evaluator that makes very many calls only the first are seen.
    """

    def __init__(
        self, authors: Authors, on_call: Callable[[], None], on_return: Callable[[CodeType], None]
    ) -> None:
        self._authors = authors
        self._on_call = on_call
        self._on_return = on_return
        self._started = perf_counter()
        self._spent = 0.0
        self._lines = 0
        self._tracer = self._trace

    def wake(self, frame: FrameType | None) -> None:
        """Starts to trace this thread, if the method is not at work in it."""
        allowance = _FIRST_SECONDS + _SHARE_OF_TIME * (perf_counter() - self._started)
        if not _IS_SAFE or self._spent > allowance or sys.gettrace() is not None:
            return
        if self._authors.agents_frame(frame):
            return
        self._spent += _SWITCH_SECONDS
        self._lines = 0
        # A frame reports its lines only if it has a trace function, and those tell how long a loop runs.
        for caller in stack(frame):
            if caller.f_trace is None:
                caller.f_trace = self._tracer
        sys.settrace(self._tracer)

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        try:
            return self._step(frame, event) if sys.gettrace() is self._tracer else None
        except Exception as error:
            events.complain(error)
            return None

    def _step(self, frame: FrameType, event: str) -> Any:
        self._spent += _LINE_SECONDS
        self._lines += 1
        if event in ("call", "return"):
            code = frame.f_code
            party = self._authors.of_code(code)
            agents_code = code if party in AGENTS else None
            if event == "call" and agents_code:
                self._spend(self._on_call)
            if event == "call" and party not in PAPERS and not code.co_flags & _RESUMABLE:
                return self._sleep_through(frame, agents_code)
            if event == "return" and agents_code:
                self._note_return(agents_code, frame.f_back)
        if self._lines > _LINES_IN_A_ROW:
            agents = self._authors.agents_frame(frame)
            return self._sleep_through(frame, agents.f_code if agents else None)
        return self._tracer

    def _sleep_through(self, frame: FrameType, agents_code: CodeType | None) -> None:
        sys.settrace(None)
        # Before Python 3.10, a frame with a trace function would report a stale line from now on.
        for caller in stack(frame):
            if caller.f_trace is self._tracer:
                caller.f_trace = None
        frame.f_trace = _Alarm(lambda: self._on_alarm(agents_code))

    def _on_alarm(self, agents_code: CodeType | None) -> None:
        frame = events.caller(3)
        if agents_code:
            self._note_return(agents_code, frame)
        if self._authors.is_papers_doing(frame):
            self.wake(frame)

    def _note_return(self, agents_code: CodeType, frame: FrameType | None) -> None:
        if self._authors.agents_frame(frame) or not self._authors.is_papers_doing(frame):
            return
        self._spend(lambda: self._on_return(agents_code))

    def _spend(self, action: Callable[[], None]) -> None:
        start = perf_counter()
        action()
        # One slow look must not use up the allowance for all later ones.
        self._spent += min(perf_counter() - start, _FIRST_SECONDS / 20)
