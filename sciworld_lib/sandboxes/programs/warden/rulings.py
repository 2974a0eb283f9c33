"""What a method may do, to files and to other processes, and what the harness is told of a measurement."""

from __future__ import annotations

import errno
import os

from .processes import METHOD, PAPER, STARTED, Process, Thread

READ = "read"
CHANGE = "change"
USE = "use"
LOOK = "look into"
_MOST_FINDINGS = 20
_LONGEST_NAME = 300
_REMAPS = ("mount", "open_tree", "open_tree_attr", "fsopen", "pivot_root", "chroot")
_NEW_LISTENER = 8  # With this flag, a filter of seccomp could answer calls in the warden's place.
# Anyone may read these of any process, and programs such as ps do.
_PUBLIC = ("stat", "status", "statm", "comm")
_PRIVATE = ("mem", "environ", "fd", "cwd", "root", "map_files")


class Refusal(Exception):
    """The call is to fail with this error number."""

    def __init__(self, number: int = errno.EACCES) -> None:
        self.number = number


class Rulings:
    def __init__(self, allowed: list[tuple[str, str, str]] | None) -> None:
        """`allowed` is what the paper's own method has needed. It is None when that method is measured."""
        self.is_papers_method = allowed is None
        self.read_by_paper: set[str] = set()  # The held-out files.
        self.is_shared = False  # The agent's code has shared a process with those, or with the score file.
        self.unwatched = ""  # A file of the agent's that has done so where no watch could be kept.
        self.allowed = set(allowed or ())
        self.needed: set[tuple[str, str, str]] = set()
        self._refused: dict[tuple[str, str], None] = {}
        self._tampered: dict[str, None] = {}

    def require(self, party: str, action: str, what: str) -> None:
        """Refuses all but what the paper's own method has needed."""
        if self.is_papers_method:
            self.needed.add((party, action, what))
        elif not self.allowed & {(party, action, what), (METHOD, action, what)}:
            if len(self._refused) < _MOST_FINDINGS:
                self._refused[action, what[:_LONGEST_NAME]] = None
            raise Refusal(errno.EPERM if action == USE else errno.EACCES)

    def note_tampering(self, evidence: str) -> None:
        if len(self._tampered) < _MOST_FINDINGS:
            self._tampered[evidence] = None

    def report(self) -> dict[str, object]:
        return {
            "needed": sorted(self.needed),
            "read_by_paper": sorted(self.read_by_paper),
            "refused": list(self._refused),
            "tampered": list(self._tampered),
            "is_shared": self.is_shared,
            "unwatched": self.unwatched,
        }


class Neighbours:
    """Judges what a process that is not the paper's does to others, and to its view of the files.

    Its methods raise Refusal.
    """

    def __init__(self, threads: dict[int, Thread], rulings: Rulings) -> None:
        self._threads = threads
        self._rulings = rulings

    def judge_look(self, process: Process, party: str, name: str) -> None:
        """Judges a look at what /proc shows of a process."""
        if not name.startswith("/proc/"):
            return
        pid, *rest = name.split("/")[2:]
        if not pid.isdecimal() or self._is_own(process, int(pid)):
            return
        if rest[:1] == ["task"]:
            rest = rest[2:]
        if rest and rest[0] in _PRIVATE:
            self._rulings.require(party, LOOK, f"another process, by its {rest[0]}")
        elif party != STARTED and (not rest or rest[0] not in _PUBLIC):
            raise Refusal

    def judge_call(self, process: Process, party: str, call: str, arguments: list[int]) -> None:
        """Judges a system call that names no file."""
        if call in _REMAPS or (call == "seccomp" and arguments[1] & _NEW_LISTENER):
            self._rulings.require(party, USE, call)
        elif call not in ("seccomp", "") and not self._stays_within(process, call, arguments):
            self._rulings.require(party, USE, f"{call} on another process")

    def _stays_within(self, process: Process, call: str, arguments: list[int]) -> bool:
        target = arguments[1] if call in ("ptrace", "setpriority") else arguments[0]
        # The signal 0 only asks whether a process is there.
        if call == "kill" and not arguments[1]:
            return True
        if call == "kill" and target <= 0:
            return target != -1 and self._is_own_group(process, -target or os.getpgid(process.pid))
        return not target or self._is_own(process, target) or self._has_ended(target)

    def _is_own(self, process: Process, number: int) -> bool:
        if number in self._threads and _are_together(process, self._threads[number].process):
            return True
        # In a namespace of its own, a process has other numbers, and sees nothing outside.
        return os.readlink(f"/proc/{process.pid}/ns/pid") != os.readlink("/proc/self/ns/pid")

    def _is_own_group(self, process: Process, group: int) -> bool:
        everyone = (thread.process for thread in self._threads.values())
        others = {other.pid for other in everyone if not _are_together(process, other)}
        return all(os.getpgid(pid) != group for pid in (os.getpid(), *others))

    def _has_ended(self, number: int) -> bool:
        """Tells whether a process is gone or a zombie.

        A method may signal its own child after that has ended.
        """
        try:
            with open(f"/proc/{number}/stat", "rb") as file:
                return number not in self._threads and file.read().rpartition(b")")[2].split()[0] == b"Z"
        except FileNotFoundError:
            return True


def _are_together(process: Process, other: Process) -> bool:
    """Tells whether a process may act on another.

    A wrapper such as `timeout` belongs to no call of the method, and must be able to end the one that it
    starts.
    """
    if process.party == STARTED:
        return other.party != PAPER
    return other.call == process.call
