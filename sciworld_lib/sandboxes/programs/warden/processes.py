"""The party of each process of a measurement, and what makes it change."""

from __future__ import annotations

import os
from contextlib import suppress

from .files import CURRENT_FOLDER, Files, absolute, is_code, resolve
from .kernel import Memory

PAPER = "paper"
# The evaluator's Python started it, perhaps with a command line that the agent wrote. No file of the agent's
# has run in it yet.
STARTED = "started"
SHARED = "shared"  # It is the paper's Python, and has loaded the agent's code.
METHOD = "method"

_INTERPRETER_NAMES = (
    "bash sh dash zsh ksh python pypy perl ruby node deno Rscript julia lua luajit php tclsh octave java"
)
_INTERPRETERS = frozenset(_INTERPRETER_NAMES.split())
# These read code as they read any other file.
_TOOL_NAMES = (
    "cat cp mv install rsync tar gzip zip diff cmp comm grep rg head tail wc sort uniq cut tr od dd file "
    "md5sum sha1sum sha256sum sha512sum cksum base git find stat strings awk gawk mawk sed jq"
)
_TOOLS = frozenset(_TOOL_NAMES.split())
_TAKE_A_PROGRAM_FILE = ("awk", "gawk", "mawk", "sed", "jq", "make")
# After one of these, an interpreter takes no argument for its script.
_WITHOUT_SCRIPT = ("-", "-c", "-m")
_STANDARD_INPUT = frozenset(("-", "/dev/stdin"))
_LONGEST_PATH = 1000
_LONGEST_ARGUMENT = 128 * 1024  # Linux passes no longer one to a program.
_WORKER_STARTS = ("from multiprocessing.", "from joblib.", "joblib.externals.loky.", "from loky.", "loky.")


class Process:
    """One process of the measurement, with the state that its threads share."""

    def __init__(self, pid: int, parent: Process | None = None) -> None:
        self.pid = pid
        self.party: str = parent.party if parent else PAPER
        # The process with which the method's call began, if this one is a part of such a call.
        self.call: int | None = parent.call if parent else None
        self.program: str = parent.program if parent else ""
        self.script: str = parent.script if parent else ""  # The file that its interpreter was told to run.
        self.is_hooked: bool = parent.is_hooked if parent else False  # It is a Python that has the watch.
        self.held_out: str = parent.held_out if parent else ""  # A held-out file that is in its memory.
        self.has_read_agents: bool = parent.has_read_agents if parent else False
        self.may_be_fed = False  # It is an interpreter that may get code by a pipe or an argument.
        self.is_fork = parent is not None  # It still runs its parent's program.
        self.is_vouched_for = False  # The paper's code started it, from a shared process.
        self.last_read = ""
        self._memory: Memory | None = None

    @property
    def memory(self) -> Memory:
        self._memory = self._memory or Memory(self.pid)
        return self._memory

    def forget_memory(self) -> None:
        if self._memory:
            self._memory.close()
        self._memory = None

    def become(self, party: str) -> None:
        self.party = party
        if party in (PAPER, STARTED):
            self.call = None
        elif self.call is None:
            self.call = self.pid

    def begin(self, start: Start) -> None:
        """Forgets the former program, of which an exec leaves nothing."""
        self.program = start.program
        self.script = start.script
        self.may_be_fed = start.may_be_fed
        self.is_hooked = False
        self.is_vouched_for = False
        self.is_fork = False
        self.has_read_agents = False
        self.held_out = ""

    def open_files(self) -> list[str]:
        return [f"/proc/{self.pid}/fd/{number}" for number in os.listdir(f"/proc/{self.pid}/fd")]

    def would_run(self, name: str) -> bool:
        """Tells whether a file that it opens is code to it. The evaluator's Python reports that itself."""
        if self.is_hooked:
            return False
        return name == self.script or (self.program not in _TOOLS and is_code(name))


class Thread:
    def __init__(self, number: int, process: Process) -> None:
        self.number = number
        self.process = process
        # What the evaluator's Python has said of the next call: the paper asks for it, or the agent does.
        self.asker: str | None = None
        # For an open call that is under way: the party, the file's name, and whether it is for writing.
        self.opening: tuple[str, str, bool] | None = None


class HeldOutCode:
    """The text of the held-out code that the paper's processes have read.

    Some evaluators give their own text to `python -c` or `python -`, and that worker then loads the method.
    """

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def note_read(self, name: str) -> None:
        """Keeps the file's text at once, since the evaluator may lock the file before it starts a worker."""
        if name in self._texts or not is_code(name):
            return
        with suppress(OSError), open(name, "rb") as file:
            self._texts[name] = os.fsdecode(file.read(_LONGEST_ARGUMENT)).replace("\r\n", "\n").strip()

    def given_to(self, start: Start) -> str:
        """Returns the name of a file whose text a new program may have as its code, or "".

        What comes by standard input can't be seen, so it is taken for the file that was read last. Arguments
        must have a file's whole text, of more than one line, since any command could match a line by chance.
        """
        if start.runs_its_input():
            return next(reversed(list(self._texts)), "")
        line = " ".join(start.arguments).replace("\r\n", "\n")
        return next((name for name, text in self._texts.items() if "\n" in text and text in line), "")


class Start:
    """The program that a process has just begun to run, by an exec."""

    def __init__(self, process: Process, files: Files) -> None:
        self._process = process
        self._files = files
        with open(f"/proc/{process.pid}/cmdline", "rb") as file:
            self.arguments = os.fsdecode(file.read()).split("\0")[1:-1]
        self.executable = files.name_of(os.readlink(f"/proc/{process.pid}/exe"))
        self.program = os.path.basename(self.executable)
        if self.program not in _TOOLS:
            self.program = self.program.rstrip("0123456789.")
        self.file, self.links = self._followed(process.memory.started_file())
        self.script = self._script()
        # It is an interpreter that may get the agent's code by a pipe or an argument.
        self.may_be_fed = False

    def name_of(self, argument: str) -> str:
        """Returns the name of the file that an argument would stand for, if it were a path."""
        try:
            return self._followed(argument[:_LONGEST_PATH])[0]
        except OSError:
            return ""

    def party(self, words: set[str], *, is_vouched_for: bool) -> str:
        """Decides whose the process is from now on. `words` are those that the evaluator's code contains."""
        before = self._process
        if before.party == METHOD or any(map(self._files.is_agents, (self.file, *self.links))):
            return METHOD
        if before.party == SHARED and not is_vouched_for:
            return SHARED if self._is_a_worker() else METHOD
        if self._is_a_worker() or self._runs_papers_code(words):
            return PAPER
        self.may_be_fed = self.program in _INTERPRETERS and not self.script
        is_in_doubt = before.is_hooked or (self.may_be_fed and self._files.has_paper_read_code)
        return STARTED if is_in_doubt or before.party == STARTED else PAPER

    def runs_its_input(self) -> bool:
        """Tells whether it is an interpreter that takes its code from standard input."""
        if self.program not in _INTERPRETERS or self.script or self._after("-m"):
            return False
        line = self._after("-c")
        if line:
            return "exec(" in line and ("stdin" in line or "open(0" in line)
        has_only_options = all(argument.startswith("-") for argument in self.arguments)
        return has_only_options or not _STANDARD_INPUT.isdisjoint(self.arguments)

    def _followed(self, path: str) -> tuple[str, list[str]]:
        pid = self._process.pid
        real, links = resolve(pid, pid, absolute(pid, CURRENT_FOLDER, path))
        return self._files.name_of(real), [self._files.name_of(link) for link in links]

    def _script(self) -> str:
        if self.program in _TAKE_A_PROGRAM_FILE:
            return self.name_of(self._after("-f")) if self._after("-f") else ""
        if self.program not in _INTERPRETERS and self.file == self.executable:
            return ""
        for argument in self.arguments:
            if argument in _WITHOUT_SCRIPT:
                break
            name = self.name_of(argument)
            if os.path.isfile(name):
                return name
        return ""

    def _after(self, option: str) -> str:
        """Returns the argument that follows the option, or ""."""
        following = self.arguments[self.arguments.index(option) + 1 :] if option in self.arguments else []
        return following[0] if following else ""

    def _is_a_worker(self) -> bool:
        """Tells whether it is a worker of a pool of processes, in the evaluator's own Python."""
        is_evaluators = any(map(self._files.is_software, (*self.links, self.file)))
        return is_evaluators and (self._after("-c") or self._after("-m")).startswith(_WORKER_STARTS)

    def _runs_papers_code(self, words: set[str]) -> bool:
        if self._files.is_papers(self.file):
            return True
        if self.script:
            return self._files.is_papers(self.script) or self._files.is_software(self.script)
        module = self._after("-m") if self.program == "python" else ""
        return bool(module) and words.issuperset(module.split("."))
