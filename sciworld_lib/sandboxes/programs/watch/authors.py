"""Says whose code a frame runs, and on whose behalf a stack of frames does."""

from __future__ import annotations

import os
import sys
from _weakref import ref

from .parties import AGENT, AGENTS, INSTALLED, LIBRARY, PAPER, PAPERS, PRIVATE, Installations, Parties

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType, ModuleType
    from typing import Any

# The paper's threads and worker processes have this attribute.
STARTED_BY_PAPER = "_sciworld_is_papers"
# The functions by which multiprocessing runs its parent's main module again in a worker.
MAIN_LOADERS = ("_fixup_main_from_path", "_fixup_main_from_name")


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yields the code, and that of every function and class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from nested(constant)


def variables_of(module: ModuleType) -> dict[str, Any]:
    """Returns a module's own dictionary, whatever its class puts before that."""
    variables: dict[str, Any] = vars(type(sys))["__dict__"].__get__(module)
    return variables


def is_importlibs(frame: FrameType) -> bool:
    name = frame.f_code.co_filename
    return name.startswith("<frozen importlib") or f"{os.sep}importlib{os.sep}" in name


def importer_of(frame: FrameType | None) -> FrameType | None:
    """Returns the innermost frame that is not importlib's."""
    return next((caller for caller in stack(frame) if not is_importlibs(caller)), None)


def _line_number(frame: FrameType) -> int | None:
    """Finds a frame's line.

    Before Python 3.10, f_lineno stands still in a frame that has a trace function but is not traced.
    """
    from dis import findlinestarts

    passed = [line for offset, line in findlinestarts(frame.f_code) if offset <= frame.f_lasti and line]
    return passed[-1] if passed else None


class Authors:
    def __init__(self, parties: Parties) -> None:
        self.parties = parties
        self.installations = Installations(parties)
        # Until this is set, no code of the agent's can have asked for anything.
        self.is_watched = False
        self._of_files: dict[str, str | None] = {}
        # Code can claim any file as its source, so what is known better is kept here, by the code's id.
        self._marks: dict[int, tuple[str, object]] = {}

    def start_watching(self) -> None:
        """Keeps the modules that know of threads and processes.

        An evaluator may clear from sys.modules all that was imported while the method ran, and these with it.
        """
        import threading
        from multiprocessing.process import current_process

        self._threading: Any = threading
        self._current_process = current_process
        self.is_watched = True

    def of_file(self, name: str) -> str | None:
        """Returns the party of code that names this source, or None if the name is of no file."""
        if name not in self._of_files:
            self._of_files[name] = self._find_author(name)
        return self._of_files[name]

    def _find_author(self, name: str) -> str | None:
        if name.startswith("<frozen "):
            return LIBRARY
        if not os.path.isabs(name) and not os.path.isfile(name):
            return None
        path = os.path.abspath(name)
        if self.parties.site_of(path):
            return AGENT if self.installations.is_changed(path) else self.installations.party(path)
        party = self.parties.owner(path)
        if party == AGENT and self.installations.is_vendored(path):
            return INSTALLED
        return PRIVATE if party == PAPER and self.parties.is_private(path) else party

    def of_code(self, code: CodeType) -> str:
        mark = self._marks.get(id(code))
        return mark[0] if mark else self.of_file(code.co_filename) or AGENT

    def of_frame(self, frame: FrameType) -> str:
        return self.of_code(frame.f_code)

    def is_agents(self, frame: FrameType | None) -> bool:
        return frame is not None and self.of_frame(frame) == AGENT

    def mark(self, code: CodeType, party: str) -> None:
        for part in nested(code):
            self._mark_one(part, party)

    def _mark_one(self, code: CodeType, party: str) -> None:
        marks = self._marks
        key = id(code)
        marks[key] = (party, ref(code, lambda _: marks.pop(key, None)))

    def nearest(self, frame: FrameType | None) -> FrameType | None:
        """Returns the innermost frame that is no library's."""
        return next((caller for caller in stack(frame) if self.of_frame(caller) != LIBRARY), None)

    def agents_frame(self, frame: FrameType | None) -> FrameType | None:
        return next((caller for caller in stack(frame) if self.of_frame(caller) in AGENTS), None)

    def is_papers_doing(self, frame: FrameType | None) -> bool:
        """Tells whether the paper, and no code of the agent's, asked for what a frame of this thread does.

        The evaluator's private code acts for the paper whoever calls it, since a method can honestly have
        such a function only from the evaluator. That is how an evaluator answers a method's queries.
        """
        if not self.is_watched:
            return True
        outermost_party = None
        names = []
        for caller in stack(frame):
            code = caller.f_code
            party = self.of_code(code)
            if party in AGENTS:
                return outermost_party == PRIVATE
            if party in PAPERS:
                outermost_party = party
            names.append(code.co_name)
        return outermost_party == PRIVATE or self._was_started_by_the_paper(names)

    def _was_started_by_the_paper(self, names: list[str]) -> bool:
        """Judges a stack without private code, from the names of its functions and from its thread."""
        threading = self._threading
        if getattr(self._current_process(), "_inheriting", False):
            return any(name in MAIN_LOADERS for name in names)
        if not self.is_papers_process():
            return False
        thread = threading._active.get(threading.get_ident())
        if thread is threading.main_thread():
            # Any other first frame is of a function that was left to run at the exit.
            return names[-1:] in (["<module>"], ["_run_module_as_main"], ["_bootstrap"])
        return getattr(thread, STARTED_BY_PAPER, False)

    def is_papers_process(self) -> bool:
        # A process that was started before the watch has no such attribute.
        return getattr(self._current_process(), STARTED_BY_PAPER, True)

    def place(self, frame: FrameType | None) -> str:
        """Names the line of the agent's that led to this frame, for a finding."""
        frames = list(stack(frame))
        own = [caller for caller in frames if self.of_frame(caller) == AGENT]
        in_files = [caller for caller in own if self.of_file(caller.f_code.co_filename) == AGENT]
        best = in_files or own or frames
        return self.line(best[0].f_code, _line_number(best[0])) if best else "an unknown place"

    def line(self, code: CodeType, number: int | None = None) -> str:
        name = code.co_filename
        return f"{self.parties.shorten(name) if self.of_file(name) else name}:{number or code.co_firstlineno}"
