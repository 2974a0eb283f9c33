"""Starts a module's program as a fork of a fork server, which is an interpreter that has imported it.

Starting Python and importing cost several times what a keeper or a short job then does. A fork is still a
process of its own, with its own variables, folder, signals and exit status, and it outlives its fork server.

A fork server is a new interpreter with one thread. It is given only descriptors, and the fork itself reads
its order from one of those. So no fork holds anything that its caller or another fork has read.
Once its code has been upgraded it takes no more requests, since a fork would mix old modules with new ones.
If it is stopped by a signal, a caller that waits for it makes it go on.
"""

import atexit
import gc
import json
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

SERVE = "--serve"
# A fork writes its own command line over the fork server's, which this makes long enough.
_ROOM = " " * 512
# Ctrl-C and Slurm send these to every process. They are meant for the forks, and not their parent.
_FOR_FORKS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_MOST_FILES = 8
# After this many seconds without an answer, the fork server may have been stopped.
_PATIENCE = 2
# A message has a fork's id or its exit status, and then what it has used.
_MESSAGE = struct.Struct("idq")

# A program gets its arguments and the descriptors that it was sent, and returns its exit status.
Program = Callable[[list[str], list[int]], int]


class Use(NamedTuple):
    cpu_seconds: float = 0
    peak_memory: int = 0  # This is the largest process's, in the unit of `ru_maxrss`.

    def plus(self, other: "Use") -> "Use":
        return Use(self.cpu_seconds + other.cpu_seconds, max(self.peak_memory, other.peak_memory))


class _Ended:
    """What the forks have used whose end this process has seen."""

    use = Use()
    lock = threading.Lock()


def use_of_children() -> Use:
    """Adds up what the processes have used that this one has started and seen end, forks included."""
    return _use_in(resource.getrusage(resource.RUSAGE_CHILDREN)).plus(_Ended.use)


def _use_in(usage: resource.struct_rusage) -> Use:
    return Use(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)


class Fork:
    """Stands for a running fork, as `subprocess.Popen` does for a child.

    The connection brings the fork's id and later its exit status, and closes once the fork is gone.
    """

    def __init__(self, pid: int, parent_pid: int, connection: socket.socket) -> None:
        self.pid = pid
        self._parent_pid = parent_pid
        self.returncode: int | None = None
        self._connection = connection
        # The fork and its fork server both send the status. If neither does, both were killed.
        self._status = -int(signal.SIGKILL)
        self._use = Use()

    def give(self, order: Mapping[str, object]) -> None:
        # A fork that is killed before it has read this has an exit status like any other.
        with suppress(ConnectionError):
            self._connection.sendall(json.dumps(order).encode() + b"\n")

    def poll(self) -> int | None:
        with suppress(BlockingIOError):
            while self.returncode is None:
                self._read_message()
        return self.returncode

    def wait(self) -> int:
        while self.poll() is None:
            if not _readable([self._connection], _PATIENCE):
                self._continue_parent()
        return self._status

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _read_message(self) -> None:
        if message := _receive(self._connection, socket.MSG_DONTWAIT):
            self._status, self._use = message
            return
        self.returncode = self._status
        self._connection.close()
        with _Ended.lock:
            _Ended.use = _Ended.use.plus(self._use)

    def _continue_parent(self) -> None:
        """Makes the fork server go on, in case it was stopped."""
        import psutil

        # The id of a fork server that has died may by now be another process's.
        with suppress(psutil.Error, OSError):
            if psutil.Process(self.pid).ppid() == self._parent_pid:
                os.kill(self._parent_pid, signal.SIGCONT)


class ForkServer:
    """The caller's side of a fork server, which starts when it is first needed and again if it fails.

    A fork of the caller shares it. `has_own_sessions` keeps the terminal's signals from its forks.
    """

    def __init__(self, module: str, *, has_own_sessions: bool = False) -> None:
        self.command = [sys.executable, "-P", "-m", module]
        self._has_own_sessions = has_own_sessions
        self._lock = threading.Lock()
        self._requests: socket.socket | None = None
        self._pid = 0  # This is the id of the fork server that takes the requests.
        # Each fork server is a child of the process whose id it is listed under.
        self._processes: dict[int, list[subprocess.Popen[bytes]]] = {}
        self._forks: list[Fork] = []
        atexit.register(self.close)

    @property
    def running(self) -> list[Fork]:
        """Lists the forks of this process's own asking whose end it has not seen."""
        return [fork for fork in self._forks if fork.returncode is None]

    def start(self) -> None:
        if self._requests:
            self._requests.close()
            self._requests = None
        ours, theirs = socket.socketpair()
        # The fork server inherits this mask, so the signals are blocked from its first moment.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _FOR_FORKS)
        try:
            with theirs:
                process = subprocess.Popen(
                    [*self.command, SERVE, str(theirs.fileno()), _ROOM],
                    pass_fds=[theirs.fileno()],
                    start_new_session=self._has_own_sessions,
                )
            self._processes.setdefault(os.getpid(), []).append(process)
            self._requests = ours
            self._pid = process.pid
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def fork(self, arguments: Sequence[str], env: Mapping[str, str], files: Sequence[int] = ()) -> Fork:
        """Starts the program in this process's folder, with this thread's signals blocked."""
        order = {
            "command": self.command,
            "arguments": list(arguments),
            "env": dict(env),
            "cwd": _own_folder(),
            "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "has_own_session": self._has_own_sessions,
        }
        with self._lock:
            fork = self._ask(files)
            if not fork:
                self.start()
                fork = self._ask(files)
            if not fork:
                raise OSError(f"{self.command[-1]} could not be started")
            self._forks = [*self.running, fork]
        fork.give(order)
        return fork

    def close(self) -> None:
        """Waits for its fork servers, so that their forks' CPU time and memory count as this process's."""
        processes = self._processes.pop(os.getpid(), [])
        if not (self._requests and processes):
            return
        # Unlike closing, this ends the requests even where a child of this process still has the socket.
        with self._requests, suppress(OSError):
            self._requests.shutdown(socket.SHUT_WR)
        self._requests = None
        if not self.running:
            for process in processes:
                process.send_signal(signal.SIGCONT)
                process.wait()

    def _ask(self, files: Sequence[int]) -> Fork | None:
        """Asks for a fork. Returns None if no fork server takes the request, and then nothing was started."""
        if not self._requests:
            return None
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError, ProcessLookupError):
            socket.send_fds(self._requests, [b"."], [theirs.fileno(), *files])
            # macOS may lose a descriptor that is closed on its way, so `theirs` stays open until the answer.
            # The fork server's end makes `_requests` readable.
            while not _readable([ours, self._requests], _PATIENCE):
                os.kill(self._pid, signal.SIGCONT)
        # Of a fork that was killed before it could give its id, there comes only the negative status.
        if (message := _receive(ours)) and message[0] > 0:
            return Fork(message[0], self._pid, ours)
        ours.close()
        return None


def _own_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def serve(prepare: Callable[[], None], program: Program) -> None:
    """Forks `program` for each request, until its callers and forks are gone. `prepare` does the imports."""
    # These must stay blocked even if whatever started this process has not passed the caller's mask on.
    signal.pthread_sigmask(signal.SIG_BLOCK, _FOR_FORKS)
    requests = socket.socket(fileno=int(sys.argv[2]))
    # The imports make little garbage, and a collection in a fork would copy every page that they filled.
    gc.disable()
    prepare()
    code = _Code()
    gc.freeze()
    gc.enable()
    wakeup, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    connections: dict[int, socket.socket] = {}
    watched = [wakeup, requests]
    while requests in watched or connections:
        ready = _readable(watched)
        if wakeup in ready:
            wakeup.recv(4096)
            _report_ends(connections)
        if requests not in ready:
            continue
        _, received, _, _ = socket.recv_fds(requests, 1, _MOST_FILES)
        pid = _fork_if_able() if received and code.is_as_imported() else None
        if pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (requests, wakeup, alarm, *connections.values()):
                inherited.close()
            _run(program, socket.socket(fileno=received[0]), received[1:])
        if pid:
            connections[pid] = socket.socket(fileno=received.pop(0))
        else:
            # Any caller that is left learns from this that it needs a new fork server.
            watched.remove(requests)
            requests.close()
        for file in received:
            os.close(file)
    signal.set_wakeup_fd(-1)


class _Code:
    """The files of the fork server's main module, and of this package's modules that it has imported."""

    def __init__(self) -> None:
        names = (name for name in sys.modules if name.partition(".")[0] in ("__main__", __package__))
        self._files = [file for name in names if (file := getattr(sys.modules[name], "__file__", None))]
        self._imported = self._stamps()

    def is_as_imported(self) -> bool:
        return self._stamps() == self._imported

    def _stamps(self) -> list[tuple[int, int]] | None:
        try:
            return [(facts.st_mtime_ns, facts.st_size) for facts in map(os.stat, self._files)]
        except OSError:
            return None


def _fork_if_able() -> int | None:
    """Returns None if the user may have no more processes, or the machine has no memory for one."""
    try:
        return os.fork()
    except OSError:
        return None


def _readable(sockets: list[socket.socket], seconds: float | None = None) -> list[socket.socket]:
    """Waits until any can be read. `select` would refuse the high descriptors of a busy caller."""
    poll = select.poll()
    for one in sockets:
        poll.register(one, select.POLLIN)
    ready = dict(poll.poll(seconds and 1000 * seconds))
    return [one for one in sockets if one.fileno() in ready]


def _report_ends(connections: dict[int, socket.socket]) -> None:
    while connections and (ended := os.wait4(-1, os.WNOHANG))[0]:
        if connection := connections.pop(ended[0], None):
            _send(connection, os.waitstatus_to_exitcode(ended[1]), _use_in(ended[2]))
            connection.close()


def _receive(connection: socket.socket, flags: int = 0) -> tuple[int, Use] | None:
    """Reads one message, or returns None once the other side has closed."""
    with suppress(ConnectionResetError):
        if message := connection.recv(_MESSAGE.size, flags):
            number, *use = _MESSAGE.unpack(message)
            return number, Use(*use)
    return None


def _send(connection: socket.socket, number: int, use: Use) -> None:
    with suppress(ConnectionError):
        connection.sendall(_MESSAGE.pack(number, *use))


def _run(program: Program, connection: socket.socket, files: list[int]) -> NoReturn:
    """Runs the program in a new fork, and ends as Python would, but without tearing down the modules."""
    status = 1
    try:
        if (arguments := _take_order(connection)) is not None:
            status = program(arguments, files)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            _send(connection, status, use_of_children())
            os._exit(status)


def _take_order(connection: socket.socket) -> list[str] | None:
    """Takes on what a new process would be given. Returns the arguments, or None if the caller has died."""
    connection.set_inheritable(False)
    _send(connection, os.getpid(), Use())
    _Ended.use = Use()
    try:
        with connection.makefile("rb") as lines:
            order = json.loads(lines.readline())
    except (ConnectionError, ValueError):
        return None
    if order["has_own_session"]:
        os.setsid()
    # The folder is nearly always the fork server's, and then a failing disk is not asked.
    if order["cwd"] != _own_folder():
        os.chdir(order["cwd"])
    for name in os.environ.keys() - order["env"].keys():
        del os.environ[name]
    os.environ.update(order["env"].items() - os.environ.items())
    time.tzset()
    tempfile.tempdir = None
    _show_as([*order["command"], *order["arguments"]])
    signal.pthread_sigmask(signal.SIG_SETMASK, order["blocked"])
    arguments: list[str] = order["arguments"]
    return arguments


def _show_as(command: list[str]) -> None:
    """Has `ps` show this command line, where the system allows that."""
    with suppress(OSError), open("/proc/self/stat", "rb") as stat, open("/proc/self/mem", "r+b", 0) as memory:
        # These are the fields arg_start and arg_end of proc(5).
        start, end = map(int, stat.read().rpartition(b")")[2].split()[45:47])
        line = b"\0".join(map(os.fsencode, command))[: end - start - 1]
        os.pwrite(memory.fileno(), line.ljust(end - start, b"\0"), start)
