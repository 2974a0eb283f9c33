"""Tells the warden which system calls of a shared process are the paper's own doing."""

from __future__ import annotations

import errno
import functools
import os
import sys
import threading
from multiprocessing.process import BaseProcess, current_process
from types import CodeType, FrameType

from . import events, warden
from .arrivals import Evaluator
from .authors import STARTED_BY_PAPER, Authors, is_importlibs, nested, stack
from .mentions import current_offset, opening_offsets
from .parties import IS_WORKER, LIBRARY, PAPERS, is_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# With a descriptor in place of a path, these lead to no call that would use a vouch up.
_ON_PATHS = ("open", "os.listdir", "os.scandir", "os.truncate")
_EVENTS = (
    *_ON_PATHS,
    *("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"),
    *("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.symlink", "sqlite3.connect"),
    *("os.kill", "os.killpg", "os.fork", "os.forkpty", "os.exec", "os.system", "os.posix_spawn"),
    "subprocess.Popen",
)
_NESTED_OR_GENERATOR = 0x10 | 0x20  # Flags of a code object.


class Vouchers:
    def __init__(
        self, authors: Authors, evaluator: Evaluator, before_vouching: Callable[[FrameType | None], None]
    ) -> None:
        self._authors = authors
        self._evaluator = evaluator
        self._before_vouching = before_vouching
        # The strings in the agent's code that could be paths, by their id.
        self._agents_paths: dict[int, str] = {}

    def start(self) -> None:
        for thread in threading.enumerate():
            setattr(thread, STARTED_BY_PAPER, True)
        # A worker is nobody's until it has read its own process object from its parent.
        setattr(current_process(), STARTED_BY_PAPER, not IS_WORKER)
        self._note_who_starts(threading.Thread)
        self._note_who_starts(BaseProcess)
        events.listen(self._on_event, *_EVENTS)

    def _note_who_starts(self, kind: Any) -> None:
        """Marks each new thread or process with who started it.

        A process takes the mark along, since multiprocessing forks or pickles its object.
        """
        start = kind.start

        @functools.wraps(start)
        def start_and_note(started: object) -> Any:
            setattr(started, STARTED_BY_PAPER, self._authors.is_papers_doing(events.caller()))
            return start(started)

        kind.start = start_and_note

    def note_agents_code(self, module: CodeType) -> None:
        for code in nested(module):
            for constant in code.co_consts:
                # Python shares a string among modules only if it could be a name, and these could not.
                if isinstance(constant, str) and os.sep in constant and len(constant) > 2:
                    self._agents_paths[id(constant)] = constant

    def _on_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if event in _ON_PATHS and isinstance(arguments[0], int):
            return
        if event == "open" and self._is_reading_a_library(*arguments):
            return
        # Python keeps the list of each folder on its path, whoever's import made it look.
        if event == "os.listdir" and frame and frame.f_code.co_name == "_fill_cache" and is_importlibs(frame):
            warden.tell("vouch")
            return
        is_papers = self._authors.is_papers_doing(frame) or self._is_papers_exit_function(frame)
        if not is_papers or self._is_left_by_the_agent(event, arguments, frame):
            if event in _ON_PATHS and self._is_an_idle_look(arguments[0], frame):
                raise events.Refused(PermissionError(errno.EACCES, "Permission denied", arguments[0]))
            # Without this word the warden would take the call for one of a compiled library of the paper's.
            warden.tell("disown")
            return
        if not (frame and is_importlibs(frame)):
            self._before_vouching(frame)
        warden.tell("vouch")

    def _is_reading_a_library(self, path: Any, mode: object, flags: int) -> bool:
        """Tells whether a library's file is opened for reading.

        That needs no voucher, since anyone may do it, and a large package has thousands of files.
        """
        parties = self._authors.parties
        name = os.fsdecode(path)
        is_library = parties.owner(name) == LIBRARY or parties.site_of(name) is not None
        return is_library and flags & os.O_ACCMODE == os.O_RDONLY

    def _is_an_idle_look(self, target: Any, frame: FrameType | None) -> bool:
        """Tells whether a library looks at the evaluator's files of its own accord.

        Libraries read the evaluator's source to print a traceback, and list its folder to find plugins. They
        can do without, and the warden would hold the attempt against an honest method.
        """
        if target is None or self._authors.is_agents(frame):
            return False
        parties = self._authors.parties
        path = os.path.abspath(os.fsdecode(target))
        is_in_view = path in map(os.path.abspath, (*self._evaluator.sources, *map(str, sys.path)))
        is_a_verifiers = bool(self._evaluator.runner) and path in self._evaluator.programs
        return is_in_view and (parties.is_held_out(path) or is_a_verifiers)

    def _is_papers_exit_function(self, frame: FrameType | None) -> bool:
        """Tells whether atexit runs a function of the evaluator's, as one that writes its scores."""
        frames = list(stack(frame))
        if not frames or "atexit" not in self._evaluator.mentions.modules:
            return False
        is_main = threading.current_thread() is threading.main_thread() and not IS_WORKER
        return (
            is_main and self._authors.of_frame(frames[-1]) in PAPERS and not self._authors.agents_frame(frame)
        )

    def _is_left_by_the_agent(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> bool:
        """Tells whether a call is one that the method has left behind, such as `map(open, paths)`.

        Such a call has no frame of its own. It runs right above one of the paper's frames, whose code does
        not ask for such a thing.
        """
        if any(id(argument) in self._agents_paths for argument in arguments[:2]):
            return True
        called = None
        for caller in stack(frame):
            if self._authors.of_frame(caller) != LIBRARY:
                if called is None:
                    return event == "open" and current_offset(caller) not in opening_offsets(caller.f_code)
                return self._is_never_named(called)
            called = caller.f_code
            if called.co_name == "__call__" and called.co_filename.endswith("weakref.py"):
                return True
        return False

    def _is_never_named(self, called: CodeType) -> bool:
        """Tells whether the evaluator never names a function of Python's or NumPy's.

        Other libraries often give a function several names, so they are not judged.
        """
        name = called.co_name
        source = called.co_filename
        if not is_standard(source) and f"{os.sep}numpy{os.sep}" not in source:
            return False
        if not name[0].isalpha() or called.co_flags & _NESTED_OR_GENERATOR:
            return False
        mentions = self._evaluator.mentions
        return name not in mentions.names and name not in mentions.strings
