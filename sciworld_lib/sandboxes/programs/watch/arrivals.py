"""Finds whose each piece of code is as it is about to run, and tells the warden when it is the agent's."""

from __future__ import annotations

import os

from . import events, warden
from .authors import MAIN_LOADERS, Authors, importer_of, is_importlibs, stack
from .parties import (
    AGENT,
    AGENTS,
    INSTALLED,
    IS_WORKER,
    LIBRARY,
    PAPER,
    PAPERS,
    PRIVATE,
    Parties,
    command_line,
    is_standard,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    from .finder import Finder
    from .mentions import Mentions
    from .pickles import Pickles
    from .shared_process import Watch

_FILES_KEPT = 16
# A library function that makes code of its own has one of these names in it. A pool that calls exec has not.
_MAKERS = frozenset(("exec", "eval", "FunctionType", "LambdaType", "__code__"))
# These modules of the standard library run whatever text they are given.
_RUNNERS = ("timeit.py", "cProfile.py", "profile.py", "bdb.py", "code.py", "doctest.py", "trace.py")
_STARTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "socket.connect")


class Evaluator:
    """Collects what is known of the evaluator in this process: its code, and the files that it has opened."""

    def __init__(self, parties: Parties) -> None:
        self._parties = parties
        # The sources of its modules. Those of the paper's that only the method imports are not among them.
        self.sources: set[str] = set()
        # The sources of the modules that were run as its program, or as a verifier's tests.
        self.programs: set[str] = set()
        # The globals that may have been filled from a held-out file, as a module's name and their own.
        self.caches: set[tuple[str, str]] = set()
        self.has_agents_data = False
        self.is_last_file_papers = False
        self._papers_files: list[str] = []
        self._unread: list[CodeType] = []
        self._mentions: Mentions | None = None

    @property
    def runner(self) -> str:
        """The test runner that is this process's program, if one is."""
        start = " ".join(command_line()[1:4]).replace("py.test", "pytest")
        words = start.replace("/", " ").replace("-m", " ").split()
        return next((name for name in ("pytest", "unittest") if name in words), "")

    def add_code(self, code: CodeType) -> None:
        self.sources.add(code.co_filename)
        self._unread.append(code)

    @property
    def mentions(self) -> Mentions:
        if self._mentions is None:
            from .mentions import Mentions

            self._mentions = Mentions()
        while self._unread:
            self._mentions.add(self._unread.pop())
        return self._mentions

    def note_reading(self, path: str) -> None:
        if path.startswith(("/proc/", "/sys/", "/etc/", "/usr/share/", "/dev/null", "/dev/urandom")):
            return
        owner = self._parties.owner(path)
        if owner == AGENT:
            self.has_agents_data = True
            self.is_last_file_papers = False
        elif owner == PAPER:
            self.is_last_file_papers = True
            others = [other for other in self._papers_files if other != path]
            self._papers_files = [path, *others][:_FILES_KEPT]

    def note_reader(self, frame: FrameType) -> None:
        """Notes a frame that reads a held-out file.

        Any empty global that it names may be filled from that.
        """
        variables = frame.f_globals
        names = [name for name in frame.f_code.co_names if _is_empty(variables.get(name))]
        # A function may be wrapped in a cache.
        for name in (*names, frame.f_code.co_name):
            self.caches.add((variables.get("__name__", ""), name))

    def has_read(self, *forms: bytes) -> bool:
        """Tells whether one of the paper's files that it opened lately holds one of these byte strings."""
        import mmap

        for path in self._papers_files:
            try:
                with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    if any(data.find(form) >= 0 for form in forms):
                        return True
            except (OSError, ValueError):
                continue
        return False


class Arrivals:
    def __init__(self, authors: Authors) -> None:
        self.authors = authors
        self.parties = authors.parties
        self.evaluator = Evaluator(self.parties)
        self.is_shared = False
        self.watch: Watch | None = None
        self.before_sharing: Callable[[], None] | None = None
        self._pickles: Pickles | None = None
        self._last_source: object = None
        self._is_agents_bytecode_next = False

    def listen(self, finder: Finder) -> None:
        self._finder = finder
        events.listen(self._on_code, "exec", "function.__new__")
        events.listen(self._on_assignment, "object.__setattr__")
        events.listen(self._on_compile, "compile")
        events.listen(self._on_native_code, "import", "ctypes.dlopen")
        events.listen(self._on_open, "open")
        events.listen(self._on_start, *_STARTS)
        events.listen(self._on_pickled_name, "pickle.find_class")

    def share(self) -> None:
        """Notes that the agent's code is about to run in this process, and starts the watch."""
        if self.is_shared:
            return
        if self.before_sharing:
            self.before_sharing()
        self.is_shared = True
        try:
            self.start_watch()
        finally:
            warden.tell("shared")

    def start_watch(self) -> None:
        if self.watch is None:
            from .shared_process import Watch

            self.watch = Watch(self.authors, self.evaluator, self._finder)
            self.watch.start()

    def _on_code(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        code = arguments[0]
        if not hasattr(code, "co_filename"):
            return
        name = code.co_filename
        # A method may evaluate millions of strings. Code without a file is the agent's unless it is marked.
        if name.startswith("<") and self.is_shared and self.authors.is_agents(frame):
            return
        if self.parties.site_of(name):
            self._admit_installed(name, frame)
        party = self._author(code, frame, is_module=event == "exec")
        if party != self.authors.of_code(code):
            self.authors.mark(code, party)
        if party in AGENTS:
            self.share()
        elif party in PAPERS and self._is_evaluators(name, frame):
            self.evaluator.add_code(code)
        if self.watch and event == "exec":
            self.watch.note_arrival(code, party, frame)

    def _on_assignment(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if arguments[1] == "__code__":
            self._on_code(event, arguments[2:], frame)

    def _author(self, code: CodeType, frame: FrameType | None, *, is_module: bool) -> str:
        runner = self.authors.of_frame(frame) if frame else None
        claimed = self.authors.of_file(code.co_filename)
        is_bytecode = self._is_agents_bytecode_next
        self._is_agents_bytecode_next = False
        if runner == AGENT or is_bytecode or (self._pickles and self._pickles.is_loading(frame)):
            return AGENT
        if claimed == PAPER and is_module and self._is_program(code, frame):
            self.evaluator.programs.add(code.co_filename)
            return PRIVATE
        if claimed:
            return claimed if is_module else self.authors.of_code(code)
        return self._author_of_text(code, frame, runner)

    def _author_of_text(self, code: CodeType, frame: FrameType | None, runner: str | None) -> str:
        """Returns the party of code that has no file. `runner` is the party of the frame that runs it."""
        if frame is None:
            if self.is_shared:
                return AGENT
            # This is the text that `python -c` or `python -` was given.
            return LIBRARY if IS_WORKER else PRIVATE
        if runner in PAPERS:
            return PAPER if self._is_papers_text(code) else AGENT
        if runner == INSTALLED:
            return INSTALLED
        return LIBRARY if _makes_code(frame) or self.authors.is_papers_doing(frame) else AGENT

    def _is_program(self, code: CodeType, frame: FrameType | None) -> bool:
        """Tells whether the interpreter, multiprocessing or a test runner starts this module directly."""
        if os.path.basename(code.co_filename) == "__init__.py" or self.authors.nearest(frame):
            return False
        if IS_WORKER:
            return any(caller.f_code.co_name in MAIN_LOADERS for caller in stack(frame))
        return self.authors.is_papers_doing(frame)

    def _is_evaluators(self, name: str, frame: FrameType | None) -> bool:
        if not self.is_shared or not self.authors.agents_frame(frame):
            return True
        module = os.path.basename(name.replace(os.sep + "__init__.py", ""))
        return module.partition(".")[0] in self.evaluator.mentions.names

    def _is_papers_text(self, code: CodeType) -> bool:
        """Tells whether the paper wrote the text that its own code gives to exec or eval."""
        is_literal = not code.co_names and not any(isinstance(part, type(code)) for part in code.co_consts)
        source = self._last_source
        evaluator = self.evaluator
        if is_literal or not (
            self.is_shared or evaluator.has_agents_data or "stdin" in evaluator.mentions.names
        ):
            return True
        if not isinstance(source, bytes):
            return False
        return source.decode(errors="replace") in evaluator.mentions.strings or evaluator.has_read(source)

    def _on_compile(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        source = arguments[0]
        self._last_source = source.encode(errors="replace") if isinstance(source, str) else source

    def _on_native_code(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        # The event of an import names a file only for a compiled extension.
        name = arguments[1] if event == "import" else arguments[0]
        if not isinstance(name, (str, bytes, os.PathLike)):
            return
        path = os.fsdecode(name)
        if event == "import" and self.parties.site_of(path):
            self._admit_installed(path, frame)
        elif os.sep in path and self.parties.owner(path) == AGENT and not _is_a_systems_library(path):
            self.share()

    def _admit_installed(self, path: str, frame: FrameType | None) -> None:
        """Lets a file of the agent's installed packages run, and reports it if it has been changed."""
        self.share()
        installations = self.authors.installations
        importer = importer_of(frame)
        is_for_a_library = importer and self.authors.of_frame(importer) == LIBRARY
        if importer and is_for_a_library and self.parties.site_of(importer.f_code.co_filename):
            installations.note_as_needed(path)
        if self.authors.of_file(path) != AGENT or not installations.stands_in(path):
            return
        package = installations.package(path).partition(".")[0]
        is_used = package in self.evaluator.mentions.modules or self.authors.is_papers_doing(frame)
        if is_used and installations.is_changed(path):
            deed = f"changed a file of {package}, which the evaluator uses, after it was installed"
            warden.report_tampering(deed, f"{self.parties.shorten(path)}:1")

    def _on_open(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if isinstance(arguments[0], int) or arguments[2] & os.O_ACCMODE == os.O_WRONLY:
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if path.endswith(".pyc"):
            self._check_bytecode(path, frame)
        elif not (frame and is_importlibs(frame)):
            self.evaluator.note_reading(path)
            if self.parties.is_held_out(path) and not path.endswith(".py"):
                self._note_readers(frame)

    def _note_readers(self, frame: FrameType | None) -> None:
        if not self.authors.is_papers_doing(frame):
            return
        for caller in stack(frame):
            party = self.authors.of_frame(caller)
            if party in AGENTS:
                break
            if party == PAPER:
                self.evaluator.note_reader(caller)

    def _check_bytecode(self, path: str, frame: FrameType | None) -> None:
        folder, name = os.path.split(path)
        if os.path.basename(folder) != "__pycache__":
            is_imported = frame is not None and is_importlibs(frame)
            self._is_agents_bytecode_next = is_imported and self.parties.owner(path) == AGENT
            return
        source = os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")
        is_loader = frame is not None and frame.f_code.co_name in ("get_data", "_read_pyc")
        if is_loader and self.parties.owner(source) == PAPER:
            # Python and pytest then compile the paper's source, and not what may have been planted for it.
            raise events.Refused(FileNotFoundError(path))

    def _on_start(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        """Notes a new process or a connection, from which the agent's data may come."""
        self.evaluator.has_agents_data = True
        self.evaluator.is_last_file_papers = False

    def _on_pickled_name(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if self.watch:
            self.watch.note_unpickling()
        if self._pickles is None:
            from .pickles import Pickles

            self._pickles = Pickles(self)
        self._pickles.check(arguments[0], arguments[1], frame)


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, (dict, list, set)) and not value)


def _makes_code(frame: FrameType) -> bool:
    code = frame.f_code
    is_runner = is_standard(code.co_filename) and os.path.basename(code.co_filename) in _RUNNERS
    return not is_runner and not _MAKERS.isdisjoint(code.co_names)


def _is_a_systems_library(path: str) -> bool:
    return os.path.realpath(path).startswith(("/usr/", "/lib/", "/lib64/", "/.singularity.d/"))
