"""Decides each system call at which a process of a measurement stops."""

from __future__ import annotations

import errno
import os

from .files import CURRENT_FOLDER, Files, absolute, is_bytecode, is_code, link_target, resolve
from .processes import METHOD, PAPER, SHARED, STARTED, HeldOutCode, Process, Start, Thread
from .rulings import CHANGE, READ, Neighbours, Refusal, Rulings

# The evaluator's Python speaks to the warden by trying to make a file whose path starts like this.
_MESSAGE = "/proc/sciworld/"
# For each call, the places among its arguments of the folder's descriptor and the path.
_OPENS = {"open": (None, 0), "creat": (None, 0), "openat": (0, 1), "openat2": (0, 1)}
_MAKES = {
    "mkdir": (None, 0),
    "mkdirat": (0, 1),
    "mknod": (None, 0),
    "mknodat": (0, 1),
    "symlink": (None, 1),
    "symlinkat": (1, 2),
}
_REMOVES = {"unlink": (None, 0), "rmdir": (None, 0), "unlinkat": (0, 1)}
_ALTERS = {
    "truncate": (None, 0),
    "chmod": (None, 0),
    "fchmod": (0, None),
    "fchmodat": (0, 1),
    "fchmodat2": (0, 1),
}
_PAIRS = {
    **dict.fromkeys(("link", "rename"), ((None, 0), (None, 1))),
    **dict.fromkeys(("linkat", "renameat", "renameat2"), ((0, 1), (2, 3))),
}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# A shell runs these from its home, which is the agent's workspace.
_START_UP_FILES = ("/.profile", "/.bash_profile", "/.bash_login", "/.bashrc", "/.Rprofile", "/.jq")
# The names of cc1 and f951 are known without their digits.
_COMPILERS = ("cc", "cc1plus", "clang", "clang-", "clang++", "rustc", "compile", "f")
# The evaluator of a task.md is told by --results_dir where to put these, which become the score file.
_RESULTS = ("metrics.json", "correct.json")


def _signed(register: int) -> int:
    """Reads a register as C's int, for which the kernel takes only its lower half."""
    return (register + 2**31) % 2**32 - 2**31


def _flags_of(process: Process, call: str, arguments: list[int]) -> int:
    """Returns the flags of a call that opens a file. They come after its path."""
    if call == "creat":
        return _WRITES
    argument = arguments[_OPENS[call][1] + 1]
    return process.memory.number_at(argument) if call == "openat2" else argument


class Arbiter:
    def __init__(self, files: Files, words: list[str], rulings: Rulings) -> None:
        """`words` are those that the evaluator's code contains."""
        self.threads: dict[int, Thread] = {}
        self._files = files
        self._words = set(words)
        self._rulings = rulings
        self._neighbours = Neighbours(self.threads, rulings)
        self._held_out_code = HeldOutCode()
        self._has_compiled_held_out = False  # A program of the agent's may then have a test linked into it.

    def on_exec(self, thread: Thread) -> bool:
        """Takes note of a new program, and returns whether the process may go on."""
        process = thread.process
        process.forget_memory()
        if process.party != METHOD:
            self._place(thread)
        if process.party != METHOD:
            return True
        try:
            program = self._files.name_of(os.readlink(f"/proc/{process.pid}/exe"))
            if self._files.is_held_out(program):
                self._require(METHOD, READ, program)
        except (OSError, Refusal):
            return False
        if self._has_compiled_held_out and self._files.is_agents(program):
            self._rulings.unwatched = self._files.key_of(program)
        return True

    def _place(self, thread: Thread) -> None:
        """Gives a process that has just started a program its party."""
        process = thread.process
        is_vouched_for = process.is_vouched_for or thread.asker == PAPER
        thread.asker = None
        try:
            start = Start(process, self._files)
            is_verifiers = process.party != SHARED or is_vouched_for
            process.become(start.party(self._words, is_vouched_for=is_vouched_for))
            if is_verifiers:
                self._note_programs(start)
            process.begin(start)
            process.held_out = self._held_out_code.given_to(start)
            if process.party == METHOD or self._files.is_agents(start.script):
                self._note_handed(process, start)
        except OSError:
            process.become(METHOD)
            return
        if process.party == PAPER and "--results_dir" in start.arguments[:-1]:
            folder = start.name_of(start.arguments[start.arguments.index("--results_dir") + 1])
            if self._files.is_papers(start.script):
                for name in _RESULTS:
                    self._files.add_score(f"{folder}/{name}")

    def _note_programs(self, start: Start) -> None:
        """Notes the files through which the verifier has started a program, up to the agent's first."""
        if not self._files.system:
            return
        for name in (*start.links, start.file, start.executable):
            self._note_use(name)
            if self._files.is_agents(name):
                return

    def _note_use(self, name: str) -> None:
        if self._files.system:
            self._files.system.note_use(name)

    def _restore_system(self) -> int:
        """Puts the agent's changes in place, now that the harness's own programs have all started."""
        system = self._files.system
        if system and not system.is_restored:
            try:
                self._files.restore_system()
            except OSError as error:
                return error.errno or errno.EIO
        return errno.EEXIST

    def _note_handed(self, process: Process, start: Start) -> None:
        """Notes the files that a method inherits, and for the paper's own method those in its arguments."""
        inherited = process.open_files()
        told = start.arguments if self._rulings.is_papers_method else []
        for path in (*inherited, *(argument.rpartition("=")[2] for argument in told)):
            name = start.name_of(path)
            if path in inherited:
                self._files.note_changed_by_method(name)
            if self._files.is_held_out(name) and os.path.exists(name):
                self._rulings.needed.add((METHOD, READ, self._files.key_of(name)))
            elif self._files.is_score(name) and path in inherited:
                self._rulings.needed.add((METHOD, CHANGE, self._files.key_of(name)))

    def on_call(self, thread: Thread, call: str, arguments: list[int]) -> None:
        """Judges a system call before it is made. Raises Refusal."""
        process = thread.process
        asker = thread.asker
        thread.asker = None
        party = asker if asker and process.party == SHARED else process.party
        try:
            if call in _OPENS:
                self._open(thread, party, call, arguments)
            elif call in _MAKES:
                path = self._path(thread, arguments, *_MAKES[call])
                if path.startswith(_MESSAGE):
                    thread.asker = asker
                    raise Refusal(self._hear(thread, path[len(_MESSAGE) :]))
                self._make(thread, party, path, is_link=call.startswith("symlink"))
            elif call in _PAIRS:
                old, new = (self._path(thread, arguments, *places) for places in _PAIRS[call])
                self._move(thread, party, old, new, is_link=call.startswith("link"))
            elif call in _REMOVES or call in _ALTERS:
                path = self._path(thread, arguments, *(_REMOVES.get(call) or _ALTERS[call]))
                self._change(thread, party, path, follows_last=call in _ALTERS)
            elif party != PAPER:
                self._neighbours.judge_call(process, party, call, list(map(_signed, arguments)))
        except (OSError, OverflowError) as error:
            # Most such calls would fail anyway, and what the warden can't judge must not pass.
            if party != PAPER:
                raise Refusal(getattr(error, "errno", None) or errno.EFAULT) from None

    def on_opened(self, thread: Thread, descriptor: int) -> bool:
        """Checks which file an open call really got, and returns whether the process may go on.

        Another thread could have changed the path after it was judged.
        """
        opening = thread.opening
        thread.opening = None
        if descriptor < 0 or not opening:
            return True
        try:
            name = self._files.name_of(os.readlink(f"/proc/{thread.number}/fd/{descriptor}"))
        except OSError:
            return True
        party, judged, is_writing = opening
        if name in (judged, f"{judged} (deleted)"):
            return True
        try:
            self._judge_opening(thread.process, party, name, is_writing=is_writing)
        except Refusal:
            self._rulings.note_tampering(
                f"it opened {self._files.key_of(name)} by changing a path while it was checked"
            )
            return False
        return True

    def _path(self, thread: Thread, arguments: list[int], folder: int | None, path: int | None) -> str:
        text = "" if path is None else thread.process.memory.text_at(arguments[path])
        return absolute(thread.number, CURRENT_FOLDER if folder is None else _signed(arguments[folder]), text)

    def _name(self, thread: Thread, party: str, path: str, action: str, *, follows_last: bool = True) -> str:
        """Returns the name of the file to which a path leads.

        Refuses a way there that is closed to the party.
        """
        files = self._files
        real, links = resolve(thread.number, thread.process.pid, path, follows_last=follows_last)
        name = files.name_of(real)
        if party != PAPER:
            for link in links:
                self._neighbours.judge_look(thread.process, party, link)
            return name
        for link in links:
            self._note_use(link)
        # A submission can be a link to the answers, which the evaluator would follow in good faith.
        is_misled = any(files.is_agents_link(files.name_of(link)) for link in links)
        if is_misled and (files.is_held_out(name) if action == READ else files.is_protected(name)):
            self._require(METHOD, action, name)
        return name

    def _open(self, thread: Thread, party: str, call: str, arguments: list[int]) -> None:
        process = thread.process
        files = self._files
        flags = _flags_of(process, call, arguments)
        if flags & os.O_PATH:
            return
        is_writing = bool(flags & _WRITES)
        path = self._path(thread, arguments, *_OPENS[call])
        name = self._name(thread, party, path, CHANGE if is_writing else READ)
        is_verifiers = party in (PAPER, STARTED)
        if not is_writing and process.party in (PAPER, STARTED) and files.is_agents(name):
            self._read_agents_file(process, path, name, arguments[-1])
            party = process.party
        if is_verifiers and files.system and flags & os.O_TRUNC:
            files.system.note_replaced(name)
        elif is_verifiers and not flags & os.O_WRONLY:
            self._note_use(name)
        if party != PAPER:
            self._judge_opening(process, party, name, is_writing=is_writing)
            thread.opening = party, name, is_writing
        if is_writing:
            self._note_written(process, party, name)
        else:
            process.last_read = name
        if party in (PAPER, STARTED) and (files.is_score(name) if is_writing else files.is_held_out(name)):
            self._note_secret(process, name, is_writing=is_writing)

    def _read_agents_file(self, process: Process, path: str, name: str, caller: int) -> None:
        """Notes that the evaluator reads a file of the agent's. Loading it as code makes it the method."""
        if not os.path.exists(name):
            return
        if path.endswith(_START_UP_FILES):
            raise Refusal(errno.ENOENT)
        if process.would_run(name) or (".so" in name and process.memory.is_in_loader(caller)):
            # A shell's fork opens the files that the next program is to get, and that program starts afresh.
            if process.held_out and not (process.is_fork and process.held_out == process.script):
                self._rulings.unwatched = self._files.key_of(name)
            self._give_to_method(process)
            return
        self._files.note_read_by_paper(name)
        if self._files.has_paper_read_code and not process.is_hooked:
            self._doubt_interpreters()
        if process.has_read_agents or os.path.isdir(name):
            return
        process.has_read_agents = True
        # It may be copying the agent's file to one that a shell has opened for it.
        output = self._files.name_of(os.readlink(f"/proc/{process.pid}/fd/1"))
        if is_code(output) or not self._files.is_protected(output):
            self._files.note_filled_from_agents(output)

    def _give_to_method(self, process: Process) -> None:
        """Makes a process the method's, with the files that it has open, such as a linker's output."""
        process.become(METHOD)
        for path in process.open_files():
            self._files.note_changed_by_method(self._files.name_of(link_target(path) or ""))

    def _doubt_interpreters(self) -> None:
        """Stops trusting the interpreters that read a pipe, which may now bring them the agent's code."""
        for process in (thread.process for thread in self.threads.values()):
            if process.party == PAPER and process.may_be_fed:
                process.become(STARTED)

    def _note_secret(self, process: Process, name: str, *, is_writing: bool) -> None:
        """Notes that the paper's code has read a held-out file, or is writing a score file."""
        self._rulings.is_shared |= process.party == SHARED
        if is_writing or "/__init__." in name or not os.path.isfile(name):
            return
        if not is_bytecode(name):
            self._rulings.read_by_paper.add(self._files.key_of(name))
            self._held_out_code.note_read(name)
        self._has_compiled_held_out |= process.program in _COMPILERS
        # Some papers keep the Python script that only loads the method among their held-out files.
        if name != process.script or process.is_hooked or process.program != "python":
            process.held_out = name

    def _judge_opening(self, process: Process, party: str, name: str, *, is_writing: bool) -> None:
        self._neighbours.judge_look(process, party, name)
        if is_writing and self._files.is_protected(name):
            self._require(party, CHANGE, name)
        elif self._files.is_held_out(name) and os.path.exists(name):
            self._require(party, READ, name)

    def _make(self, thread: Thread, party: str, path: str, *, is_link: bool = False) -> None:
        name = self._name(thread, party, path, CHANGE, follows_last=False)
        if os.path.lexists(name):
            return
        if party != PAPER and self._files.is_protected(name):
            self._require(party, CHANGE, name)
        if is_link and party == PAPER:
            self._files.note_linked_by_paper(name)
        else:
            self._note_written(thread.process, party, name)

    def _change(self, thread: Thread, party: str, path: str, *, follows_last: bool) -> str:
        files = self._files
        name = self._name(thread, party, path, CHANGE, follows_last=follows_last)
        if party != PAPER:
            is_decisive = files.is_protected(name) or files.holds_protected(name)
            if is_decisive and (files.is_score(name) or os.path.lexists(name)):
                self._require(party, CHANGE, name)
            files.note_changed_by_method(name)
        return name

    def _move(self, thread: Thread, party: str, old: str, new: str, *, is_link: bool) -> None:
        if is_link:
            # The call may be one that follows a link.
            self._change(thread, party, old, follows_last=True)
        old_name = self._change(thread, party, old, follows_last=False)
        new_name = self._change(thread, party, new, follows_last=False)
        if party != PAPER:
            self._make(thread, party, new)
            for name in (old_name, new_name):
                self._files.note_moved_by_method(name)
            if self._files.system and self._files.is_of_system(new_name):
                self._files.system.note_moved(old_name, new_name)
        elif not is_link:
            self._files.note_moved_by_paper(old_name, new_name)
            self._rulings.is_shared |= thread.process.party == SHARED and self._files.is_score(new_name)

    def _note_written(self, process: Process, party: str, name: str) -> None:
        """Notes who writes a file. The paper's code is taken to copy a namesake that it has just read."""
        if party == PAPER:
            origin = process.last_read
            is_namesake = os.path.basename(origin) == os.path.basename(name)
            if not (is_namesake or process.program in ("cp", "install")) or not os.path.isfile(origin):
                origin = ""
            self._files.note_written_by_paper(name, origin, has_read_agents=process.has_read_agents)
            return
        self._files.note_changed_by_method(name)
        if not os.path.lexists(name):
            self._files.note_made_by_method(name)

    def _require(self, party: str, action: str, name: str) -> None:
        """Refuses an access to a guarded file, unless the paper's own method has needed it."""
        # Python and numba try to keep compiled code beside its source, and do without.
        if is_bytecode(name) or self._files.is_software(name):
            raise Refusal
        key = self._files.key_of(name)
        is_known = key.endswith("/*") or os.path.lexists(name) or self._files.is_score(name)
        # A new file may have another name in each measurement, so its folder stands for it.
        if action == CHANGE and not is_known:
            key = f"{self._files.key_of(os.path.dirname(name))}/*"
        self._rulings.require(party, action, key)

    def _hear(self, thread: Thread, message: str) -> int:
        """Takes a message of the evaluator's Python. The answer is an error number."""
        process = thread.process
        word, _, text = message.partition("/")
        if word == "papers":
            name = self._files.name_of(resolve(thread.number, process.pid, f"/{text}")[0])
            return errno.EACCES if self._files.is_agents(name) else errno.EEXIST
        if process.party == METHOD:
            return errno.ENOENT
        if word == "system":
            return self._restore_system()
        process.is_vouched_for = False
        if word == "hooked":
            process.is_hooked = True
        elif word == "method":
            self._give_to_method(process)
        elif word == "shared":
            self._rulings.is_shared |= bool(process.held_out)
            process.become(SHARED)
        elif word in ("vouch", "disown"):
            thread.asker = PAPER if word == "vouch" else METHOD
        elif word == "tampered":
            self._rulings.note_tampering(text)
        return errno.ENOENT
