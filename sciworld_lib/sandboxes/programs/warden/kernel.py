"""Linux's ptrace and seccomp, as far as the warden needs them."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

# Each system call at which a process stops, with its number on x86-64 and on AArch64.
_TRAPPED: dict[str, tuple[int, int | None]] = {
    "openat": (257, 56),
    "open": (2, None),
    "creat": (85, None),
    "openat2": (437, 437),
    "truncate": (76, 45),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_open": (434, 434),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "prlimit64": (302, 261),
    "sched_setaffinity": (203, 122),
    "setpriority": (141, 140),
    "seccomp": (317, 277),
    "mount": (165, 40),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "fsopen": (430, 430),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
}
# With a first argument of zero, these concern only the caller.
_ONLY_FOR_OTHERS = ("prlimit64", "sched_setaffinity")
# These would open files without a path that the warden can see. Programs do without them.
_ABSENT = {"io_uring_setup": (425, 425), "open_by_handle_at": (304, 265)}
_PRCTL = (157, 167)
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
# For each machine, the registers that hold a call's number, its result, and its arguments followed by the
# caller's address.
_NUMBER = (15, 8)
_RESULT = (10, 0)
_ARGUMENTS = ((14, 13, 12, 7, 16), (0, 1, 2, 3, 32))
_MACHINES = ("x86_64", "aarch64")

_PTRACE = {
    "cont": 7,
    "syscall": 24,
    "geteventmsg": 0x4201,
    "getregset": 0x4204,
    "setregset": 0x4205,
    "seize": 0x4206,
    "listen": 0x4208,
}
# The sets of registers.
_NT_PRSTATUS = 1
_NT_ARM_SYSTEM_CALL = 0x404
# Mark the ends of calls, follow forks, vforks, threads and execs, stop for seccomp, and die with the warden.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
# The events of ptrace. A birth is a fork, a vfork or a clone.
BIRTHS = (1, 2, 3)
EXEC = 4
TRAP = 7
STOP = 128
END_OF_CALL = 0x85
ALL_THREADS = 0x40000000

# The instructions of a filter, its results, and the offsets in struct seccomp_data.
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_TRACE = 0x7FF00000
_FAIL_WITH = 0x00050000
_OF_NUMBER = 0
_OF_ARCH = 4
_OF_FIRST_ARGUMENT = 16
_X32_CALLS = 0x40000000
# The options of prctl.
_GET_DUMPABLE = 3
_SET_DUMPABLE = 4
_SET_NO_NEW_PRIVS = 38
_KEEP_SPECULATION = 4
_LONGEST_PATH = 4096
_AT_BASE = 7
_AT_EXECFN = 31
_LARGEST_LOADER = 2**20

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = _libc.syscall.argtypes = [ctypes.c_long] * 4
_libc.prctl.argtypes = [ctypes.c_long] * 5


def _checked(result: int) -> None:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


class Kernel:
    """Traces threads. A method raises ProcessLookupError if its thread has been killed."""

    def __init__(self) -> None:
        if os.uname().sysname != "Linux" or os.uname().machine not in _MACHINES:
            raise OSError(errno.ENOSYS, f"{os.uname().sysname} on {os.uname().machine} is not supported")
        self._machine = machine = _MACHINES.index(os.uname().machine)
        numbers = ((pair[machine], name) for name, pair in _TRAPPED.items())
        self._names = {number: name for number, name in numbers if number is not None}
        self._registers = (ctypes.c_long * 34)()
        self._vector = (ctypes.c_long * 2)(ctypes.addressof(self._registers), ctypes.sizeof(self._registers))

    def seize(self, process: int) -> None:
        _checked(_libc.ptrace(_PTRACE["seize"], process, 0, _OPTIONS))

    def trap_own_calls(self) -> None:
        """Makes this process, and all that it starts, stop at the trapped calls."""
        steps = b"".join(struct.pack("HBBI", *step) for step in self._filter())
        code = ctypes.create_string_buffer(steps)
        program = (ctypes.c_long * 2)(len(steps) // 8, ctypes.addressof(code))
        _checked(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        seccomp = _TRAPPED["seccomp"][self._machine]
        # Without this flag, kernels before 5.16 slow a filtered process down, and some methods are timed.
        _checked(_libc.syscall(seccomp, 1, _KEEP_SPECULATION, ctypes.addressof(program)))

    def _filter(self) -> list[tuple[int, int, int, int]]:
        """Builds the seccomp filter.

        Each instruction has an operation, how many to skip if it holds and if it doesn't, and a value.
        """
        machine = self._machine
        allow = (_RETURN, 0, 0, _ALLOW)
        trace = (_RETURN, 0, 0, _TRACE)
        unknown = (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)
        feign = (_RETURN, 0, 0, _FAIL_WITH)
        load_first = (_LOAD, 0, 0, _OF_FIRST_ARGUMENT)
        steps = [(_LOAD, 0, 0, _OF_ARCH), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[machine]), unknown]
        steps += [(_LOAD, 0, 0, _OF_NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), unknown]
        unless_own = [load_first, (_IF_EQUAL, 0, 1, 0), allow, trace]
        answers = {
            number: unless_own if name in _ONLY_FOR_OTHERS else [trace]
            for number, name in self._names.items()
        }
        answers.update({numbers[machine]: [unknown] for numbers in _ABSENT.values()})
        # An evaluator that hides its memory from the method would hide it from the warden too.
        hides = [(_IF_EQUAL, 2, 0, _SET_DUMPABLE), (_IF_EQUAL, 1, 0, _GET_DUMPABLE)]
        answers[_PRCTL[machine]] = [load_first, *hides, allow, feign]
        for number, answer in answers.items():
            steps += [(_IF_EQUAL, 0, len(answer), number), *answer]
        return [*steps, allow]

    def resume(self, thread: int, signal: int = 0) -> None:
        _checked(_libc.ptrace(_PTRACE["cont"], thread, 0, signal))

    def resume_to_end_of_call(self, thread: int) -> None:
        _checked(_libc.ptrace(_PTRACE["syscall"], thread, 0, 0))

    def leave_stopped(self, thread: int) -> None:
        _checked(_libc.ptrace(_PTRACE["listen"], thread, 0, 0))

    def other_thread(self, thread: int) -> int:
        """Returns the thread that this one has just started, or after an exec the one that it was."""
        other = ctypes.c_ulong()
        _checked(_libc.ptrace(_PTRACE["geteventmsg"], thread, 0, ctypes.addressof(other)))
        return other.value

    def call(self, thread: int) -> tuple[str, list[int]]:
        """Returns the name of the call at which a thread has stopped, and its first four arguments.

        The caller's address follows those arguments.
        """
        registers = self._read_registers(thread)
        name = self._names.get(registers[_NUMBER[self._machine]] & 0xFFFFFFFF, "")
        return name, [registers[place] for place in _ARGUMENTS[self._machine]]

    def result(self, thread: int) -> int:
        return int(self._read_registers(thread)[_RESULT[self._machine]])

    def fail(self, thread: int, error: int) -> None:
        """Skips the call that `call` has just read."""
        self._registers[_RESULT[self._machine]] = -error
        if _MACHINES[self._machine] == "x86_64":
            self._registers[_NUMBER[self._machine]] = -1
        else:
            none = ctypes.c_int(-1)
            vector = (ctypes.c_long * 2)(ctypes.addressof(none), ctypes.sizeof(none))
            _checked(
                _libc.ptrace(_PTRACE["setregset"], thread, _NT_ARM_SYSTEM_CALL, ctypes.addressof(vector))
            )
        _checked(_libc.ptrace(_PTRACE["setregset"], thread, _NT_PRSTATUS, ctypes.addressof(self._vector)))

    def _read_registers(self, thread: int) -> ctypes.Array[ctypes.c_long]:
        _checked(_libc.ptrace(_PTRACE["getregset"], thread, _NT_PRSTATUS, ctypes.addressof(self._vector)))
        return self._registers


class Memory:
    """Reads the memory of one process, until its next exec."""

    def __init__(self, process: int) -> None:
        self._process = process
        self._file = open(f"/proc/{process}/mem", "rb", buffering=0)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def text_at(self, address: int) -> str:
        # Most paths are short, and each page that is read costs time.
        for size in (256, _LONGEST_PATH):
            text, end, _ = os.pread(self._file.fileno(), size, address).partition(b"\0")
            if end:
                return os.fsdecode(text)
        raise OSError(errno.ENAMETOOLONG, "the path has no end")

    def number_at(self, address: int) -> int:
        return int.from_bytes(os.pread(self._file.fileno(), 8, address), "little")

    def started_file(self) -> str:
        """Returns the path that was given to exec. For a script it is not the interpreter's."""
        return self.text_at(self._start_up_fact(_AT_EXECFN))

    def is_in_loader(self, address: int) -> bool:
        """Tells whether the address lies in the code that loads shared libraries."""
        return 0 <= address - self._start_up_fact(_AT_BASE) < _LARGEST_LOADER

    def _start_up_fact(self, key: int) -> int:
        with open(f"/proc/{self._process}/auxv", "rb") as file:
            return int(dict(struct.iter_unpack("QQ", file.read()))[key])
