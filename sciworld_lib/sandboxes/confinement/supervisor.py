"""Threads of the keeper that answer the questions of a supervised command's seccomp filter.

They judge its connections, where it shares the host's network, and its signals. The command's processes are
told from all others by being descendants of the keeper.
"""

import ctypes
import errno
import os
import select
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache

from sciworld_lib.sandboxes.confinement import kernel, seccomp
from sciworld_lib.sandboxes.confinement.plan import HIDDEN, NAMESPACES, Plan, nearest

_RECEIVE = 0xC0502100
_SEND = 0xC0182101
# These are struct seccomp_notif and struct seccomp_notif_resp.
_QUESTION = struct.Struct("QI4xi12x6Q")
_ANSWER = struct.Struct("QqiI")
_CONTINUE = 1
_LONGEST_ADDRESS = 128
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
# As /proc/net shows them.
_TCP_LISTENS = b"0A"
_UNIX_LISTENS = b"00010000"


class Supervisor:
    def __init__(self, plan: Plan, listener: int) -> None:
        self._listener = listener
        self._is_measurement = plan.is_measurement
        self._connections = Connections(plan)
        asking = ("connect", "listen", "fcntl", "prlimit64", *seccomp.SIGNALLING)
        self._names = {kernel.number_of(name): name for name in asking}

    def start(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        # The listener hangs up when the last process under the filter is gone.
        while not poller.poll()[0][1] & select.POLLHUP:
            question = ctypes.create_string_buffer(_QUESTION.size)
            try:
                kernel.call("ioctl", self._listener, _RECEIVE, question)
            except OSError:
                # The caller was interrupted or killed in the meantime.
                continue
            ticket, caller, number, *arguments = _QUESTION.unpack(question.raw)
            call = (ticket, caller, self._names[number], arguments)
            if self._names[number] == "connect":
                # It can take minutes, and the other calls must not wait for it.
                threading.Thread(target=self._answer, args=call, daemon=True).start()
            else:
                self._answer(*call)

    def _answer(self, ticket: int, caller: int, name: str, arguments: list[int]) -> None:
        error = errno.EPERM
        flags = 0
        try:
            flags = 0 if self._judge(caller, name, arguments) else _CONTINUE
            error = 0
        except OSError as refusal:
            error = refusal.errno or errno.EPERM
        finally:
            with suppress(OSError):
                kernel.call("ioctl", self._listener, _SEND, _ANSWER.pack(ticket, 0, -error, flags))

    def _judge(self, caller: int, name: str, arguments: list[int]) -> bool:
        """Judges a call, and raises its error.

        Returns True if it has been carried out here, and False if it is left to the kernel.
        """
        first, _, third = (ctypes.c_int(argument).value for argument in arguments[:3])
        match name:
            case "connect":
                return self._connections.connect(caller, first, arguments[1], third)
            case "listen":
                self._connections.note_server(caller, first)
            case "kill":
                self._require_signalable(caller, first or -os.getpgid(caller))
            case "pidfd_send_signal":
                self._require_signalable(caller, _process_behind(caller, first))
            case "fcntl":
                self._require_signalable(caller, third or caller)
            case _:
                self._require_signalable(caller, first)
        return False

    def _require_signalable(self, caller: int, target: int) -> None:
        require_inside(target)
        # The warden never sees a call that is judged here, so the evaluator has to be protected here too.
        if self._is_measurement:
            _require_no_ancestor(caller, target)


class Connections:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._access = {place.path: place.access for place in plan.places}
        self._servers: set[int] = set()  # The inodes of the sockets on which the command has listened.

    def note_server(self, caller: int, handle: int) -> None:
        with suppress(FileNotFoundError):
            self._servers.add(os.stat(f"/proc/{caller}/fd/{handle}").st_ino)

    def connect(self, caller: int, handle: int, pointer: int, length: int) -> bool:
        """Judges a connection, and raises its error.

        Returns True if it has been made here, and False if it is left to the kernel.
        """
        address = _read_address(caller, pointer, length)
        family = int.from_bytes(address[:2], sys.byteorder)
        name = address[2:]
        with ExitStack() as opened:
            if family in (socket.AF_INET, socket.AF_INET6):
                self._require_reachable(caller, family, address)
            elif family == socket.AF_UNIX and name.startswith(b"\0"):
                self._require_own(_abstract_listeners(caller, name))
            elif family == socket.AF_UNIX and self._plan.mechanism == NAMESPACES:
                # Its root has no socket of the host's, and only the command itself looks a path up there.
                return False
            elif family == socket.AF_UNIX:
                file = os.open(_as_seen_by(caller, name.partition(b"\0")[0]), os.O_PATH)
                opened.callback(os.close, file)
                path = f"/proc/self/fd/{file}"
                self._require_shown(os.readlink(path))
                address = address[:2] + path.encode()
            # The kernel would read the address again, and another thread may have changed it by then. So the
            # keeper connects to the address that it has judged, wherever it may borrow the socket.
            if (borrowed := _borrow(caller, handle)) is None:
                return False
            opened.callback(os.close, borrowed)
            kernel.call("connect", borrowed, address, len(address))
        return True

    def _require_reachable(self, caller: int, family: int, address: bytes) -> None:
        if self._plan.ports is None:
            return
        host = (address[4:8] if family == socket.AF_INET else address[8:24]).removeprefix(_IPV4_IN_IPV6)
        port = int.from_bytes(address[2:4])
        if not _is_loopback(host) and host not in _own_addresses():
            raise OSError(errno.ENETUNREACH, "it is not on this machine")
        if not _is_loopback(host) or port not in self._plan.ports:
            self._require_own(set(_tcp_listeners(caller, port)))

    def _require_own(self, listeners: set[int]) -> None:
        if not listeners or not listeners <= self._servers:
            raise OSError(errno.ECONNREFUSED, "no server of the command's is there")

    def _require_shown(self, path: str) -> None:
        place = nearest(path, self._access)
        if place is None or self._access[place] == HIDDEN:
            raise OSError(errno.EACCES, "it is a socket of the host's")


def _read_address(caller: int, pointer: int, length: int) -> bytes:
    if not 0 <= length <= _LONGEST_ADDRESS or pointer > sys.maxsize:
        raise OSError(errno.EINVAL, "it is no address")
    with open(f"/proc/{caller}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), length, pointer)


def _as_seen_by(caller: int, path: bytes) -> bytes:
    own = b"/proc/%d/" % caller
    if path.startswith(b"/proc/self/"):
        return own + path.removeprefix(b"/proc/self/")
    return os.path.join(own, b"cwd", path)


def _borrow(caller: int, handle: int) -> int | None:
    """Returns a copy of one of the caller's descriptors, or None.

    Docker's own seccomp filter does not allow this.
    """
    with suppress(OSError), ExitStack() as opened:
        process = kernel.system_call("pidfd_open", _process_of(caller), 0)
        opened.callback(os.close, process)
        return kernel.system_call("pidfd_getfd", process, handle, 0)
    return None


def _is_loopback(host: bytes) -> bool:
    """Tells whether a packed address is the loopback. An address of all zeros leads there too."""
    return not any(host) or (host[0] == 127 if len(host) == 4 else int.from_bytes(host) == 1)


@cache
def _own_addresses() -> set[bytes]:
    """Returns this machine's addresses, by which libraries such as NCCL reach their own servers."""
    import psutil

    found = (one for interface in psutil.net_if_addrs().values() for one in interface)
    of_the_internet = (one for one in found if one.family in (socket.AF_INET, socket.AF_INET6))
    # An address of a link, such as fe80::1%eth0, may be another machine's on another link.
    return {socket.inet_pton(one.family, one.address) for one in of_the_internet if "%" not in one.address}


def _tcp_listeners(caller: int, port: int) -> Iterator[int]:
    """Yields the inodes of all sockets that listen on that port, at any address."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/{caller}/net/{table}", "rb") as lines:
            next(lines)
            for fields in map(bytes.split, lines):
                # The table begins with those that listen.
                if fields[3] != _TCP_LISTENS:
                    break
                if int(fields[1].rpartition(b":")[2], 16) == port:
                    yield int(fields[9])


def _abstract_listeners(caller: int, name: bytes) -> set[int]:
    shown = name.replace(b"\0", b"@")
    with open(f"/proc/{caller}/net/unix", "rb") as lines:
        rows = [line.rstrip(b"\n").split(maxsplit=7) for line in lines]
    return {int(row[6]) for row in rows if row[7:] == [shown] and row[3] == _UNIX_LISTENS}


def require_inside(target: int) -> None:
    """Raises unless the target is one of the command's processes.

    A negative target is a process group, as for `kill`.
    """
    if target in (-1, -os.getpgrp()):
        raise OSError(errno.EPERM, "it includes the keeper")
    # A group lies within one session, and the keeper is the only outsider in any session of the command's.
    process = target if target > 0 else _member_of(-target)
    if os.getpid() not in _ancestors(process):
        raise OSError(errno.EPERM, "it is not the command's")


def _require_no_ancestor(caller: int, target: int) -> None:
    above = _ancestors(caller)
    is_above = _process_of(target) in above if target > 0 else -target in map(os.getpgid, above)
    if is_above:
        raise OSError(errno.EPERM, "it started the caller")


def _process_behind(caller: int, handle: int) -> int:
    """Returns the process that one of the caller's pidfds stands for."""
    if (process := _field(f"/proc/{caller}/fdinfo/{handle}", b"Pid")) < 0:
        raise OSError(errno.ESRCH, "it has ended")
    return process


def _process_of(thread: int) -> int:
    return _field(f"/proc/{thread}/status", b"Tgid")


def _ancestors(process: int) -> Iterator[int]:
    """Yields a process's ancestors, from its parent up to the keeper or else to the first process of all."""
    ancestor = _parent(process)
    while ancestor:
        yield ancestor
        if ancestor == os.getpid():
            return
        try:
            ancestor = _parent(ancestor)
        except ProcessLookupError:
            # It has just ended. If it was the command's, its children are now the keeper's.
            yield _parent(process)
            return


def _parent(process: int) -> int:
    return _field(f"/proc/{process}/status", b"PPid")


def _member_of(group: int) -> int:
    for process in (group, *map(int, filter(str.isdecimal, os.listdir("/proc")))):
        with suppress(OSError):
            if os.getpgid(process) == group:
                return process
    raise OSError(errno.ESRCH, "there is no such group")


def _field(path: str, name: bytes) -> int:
    try:
        with open(path, "rb") as lines:
            for line in lines:
                key, _, value = line.partition(b":")
                if key == name:
                    return int(value)
    except FileNotFoundError:
        raise OSError(errno.ESRCH, "it has ended") from None
    raise OSError(errno.EPERM, "it is no process")
