"""Moves a new process into namespaces of its own.

That takes three processes. The keeper's child makes the namespaces and waits outside the new set of process
ids. Its child is process 1 of that set, which builds the root and waits too. The third becomes the command.
Each of the first two ends with the exit status of the next, and is killed if its parent dies.
"""

import os
import re
import signal
import socket
import struct
from contextlib import suppress
from typing import NamedTuple, NoReturn

from sciworld_lib.sandboxes.confinement import kernel, landlock
from sciworld_lib.sandboxes.confinement.plan import HIDDEN, READ, WRITE, Place, Plan, nearest, parent_of

# The flags of unshare.
NEW_MOUNTS = 1 << 17
_NEW_IPC = 1 << 27
_NEW_USERS = 1 << 28
_NEW_PIDS = 1 << 29
NEW_NETWORK = 1 << 30
# Has process 1 kill all others and wait for them. If it were killed itself, their use of the CPU and of
# memory would be counted nowhere.
KILL_ALL = signal.SIGVTALRM
_AWAITED = {signal.SIGCHLD, signal.SIGTERM, KILL_ALL}
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


# The flags of mount.
_READ_ONLY = 1
_NO_SUID = 2
_NO_DEVICES = 4
_NO_EXEC = 8
_REMOUNT = 32
BIND = 1 << 12
RECURSIVE = 1 << 14
_UNBINDABLE = 1 << 17
PRIVATE = 1 << 18
_SLAVE = 1 << 19
_DETACH = 2
# The kernel refuses a remount that would lift one of these from a mount of the host's.
_LOCKED = {b"nosuid": _NO_SUID, b"nodev": _NO_DEVICES, b"noexec": _NO_EXEC}
_TEMPORARY = {"/tmp": ".tmp", "/var/tmp": ".var-tmp"}  # Each is this folder in the command's scratch.
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}
# Root may write to these without any capability.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi")
_ESCAPE = re.compile(rb"\\([0-7]{3})")  # In /proc/self/mountinfo, this stands for a space or the like.
_OWN = "own"  # A further kind of access: a writable folder that holds nothing of the host's.


def enter(plan: Plan) -> None:
    """Enters the namespaces. It returns only in the process that is to become the command."""
    folder = os.getcwd()
    user = os.geteuid()
    group = os.getegid()
    kernel.call("unshare", _NEW_USERS | NEW_MOUNTS | _NEW_PIDS | _NEW_IPC)
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{user} {user} 1")
    _write("/proc/self/gid_map", f"{group} {group} 1")
    if plan.has_own_network:
        _make_network()
    # These forks of the keeper hold the harness's variables, which the command must not read in /proc.
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    _go_on_in_a_child()
    writable = _change_root(plan)
    os.chdir(folder)
    kernel.drop_privileges()
    if writable is not None:
        landlock.restrict_writing(writable)
    _go_on_in_a_child()
    # A signal to its group would otherwise reach the process outside.
    os.setpgid(0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def _make_network() -> None:
    """Enters a network namespace that has only a loopback interface."""
    kernel.call("unshare", NEW_NETWORK)
    handle = kernel.call("socket", socket.AF_INET, socket.SOCK_DGRAM, 0)
    kernel.call("ioctl", handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.close(handle)
    # The relay may have to stand in for port 80 or 443. The setting holds only for this namespace.
    with suppress(OSError):
        _write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")


def _go_on_in_a_child() -> None:
    kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
    if child := os.fork():
        _attend(child)


def _attend(child: int) -> NoReturn:
    """Passes on the keeper's signals, and ends as the child does."""
    os.closerange(0, 2**31 - 1)
    is_first = os.getpid() == 1
    while (status := _reap(child)) is None:
        received = signal.sigwait(_AWAITED)
        if received == KILL_ALL and is_first:
            _kill_all()
        elif received != signal.SIGCHLD:
            os.kill(child, received)
    if is_first:
        _kill_all()
        with suppress(ChildProcessError):
            while True:
                os.wait()
    os._exit(status if status >= 0 else 128 - status)


def _reap(child: int) -> int | None:
    """Collects the orphans that have ended. Returns the child's exit code once that has ended too."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _kill_all() -> None:
    """Kills every other process.

    Only process 1 of the new namespace calls this, so it reaches nothing outside.
    """
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)


def _change_root(plan: Plan) -> list[str] | None:
    """Builds the file tree that the command sees, and makes it the root.

    Returns the only paths that may be written, if the mounts alone can't see to that.
    """
    # No mount made here reaches the host, while those of the host's automounter still arrive.
    _mount(None, "/", None, RECURSIVE | _SLAVE)
    tree = _Tree(f"{plan.scratch}/.root")
    for path, name in _TEMPORARY.items():
        folder = f"{plan.scratch}/{name}"
        os.mkdir(folder)
        tree.add(Place(path, _OWN, folder))
    tree.add_file_system("/dev/shm", "tmpfs", "mode=1777", _OWN)
    tree.add_file_system("/dev/pts", "devpts", "newinstance,ptmxmode=0666,mode=0620", WRITE)
    tree.add_file_system("/proc", "proc", None, WRITE)
    if os.geteuid() == 0:
        for path in filter(os.path.exists, _KERNEL_SETTINGS):
            tree.add(Place(path, READ, tree.top + path))
    for place in plan.places:
        tree.add(place)
    for path, content in (_DEVICE_LINKS | plan.links).items():
        tree.add_link(path, content)
    tree.become_root()
    return tree.writable() if tree.awaits_mounts() else None


class _Tree:
    def __init__(self, top: str) -> None:
        self.top = top
        self._access = {"/": HIDDEN}  # By mount point.
        os.mkdir(top)
        _mount("tmpfs", top, "tmpfs", _NO_SUID, "mode=0755")
        # The tree lies in the scratch folder, which is mounted in the tree.
        _mount(None, top, None, _UNBINDABLE)

    def add(self, place: Place) -> None:
        is_folder = os.path.isdir(place.source)
        if place.access == HIDDEN and is_folder:
            self.add_file_system(place.path, "tmpfs", "mode=0755", HIDDEN)
            return
        self._make_mount_point(place.path, is_folder)
        source = os.devnull if place.access == HIDDEN else place.source
        _mount(source, self.top + place.path, None, BIND | RECURSIVE)
        self._access[place.path] = place.access

    def add_file_system(self, path: str, kind: str, options: str | None, access: str) -> None:
        self._make_mount_point(path, True)
        flags = _NO_SUID | _NO_DEVICES | _NO_EXEC if kind == "proc" else _NO_SUID
        _mount(kind, self.top + path, kind, flags, options)
        self._access[path] = access

    def add_link(self, path: str, content: str) -> None:
        if not os.path.lexists(self.top + path) and self._make_way(path):
            os.symlink(content, self.top + path)

    def become_root(self) -> None:
        os.chdir(self.top)
        kernel.call("pivot_root", ".", ".")
        # The old root now lies on top of the new one.
        kernel.call("umount2", ".", _DETACH)
        os.chdir("/")
        _mount(None, "/", None, PRIVATE)
        for path, flags in {mount.path: mount.flags for mount in _mounts()}.items():
            if self._access_at(path) not in (WRITE, _OWN):
                self._make_read_only(path, flags)

    def awaits_mounts(self) -> bool:
        """Tells whether the automounter can add to a read-only place. What it mounts there is writable."""
        return any(mount.kind == b"autofs" and self._access_at(mount.path) == READ for mount in _mounts())

    def writable(self) -> list[str]:
        return [path for path, access in self._access.items() if access not in (READ, HIDDEN)]

    def _access_at(self, path: str) -> str:
        return self._access[nearest(path, self._access) or "/"]

    def _make_mount_point(self, path: str, is_folder: bool) -> None:
        if os.path.lexists(self.top + path) or not self._make_way(path):
            return
        if is_folder:
            os.mkdir(self.top + path)
        else:
            os.mknod(self.top + path)

    def _make_way(self, path: str) -> bool:
        """Makes the folders above a path. Returns False, and makes none, inside a folder of the host's."""
        parent = parent_of(path)
        mount = nearest(parent, self._access) or "/"
        if self._access[mount] == _OWN and parent != mount:
            # The folders above a workspace in /tmp are read-only, like those above any other.
            first = parent.removeprefix(mount).split("/")[1]
            self.add_file_system(f"{mount}/{first}", "tmpfs", "mode=0755", HIDDEN)
        elif self._access[mount] not in (HIDDEN, _OWN):
            return False
        os.makedirs(self.top + parent, exist_ok=True)
        return True

    def _make_read_only(self, path: str, flags: int) -> None:
        try:
            _mount(None, path, None, _REMOUNT | BIND | _READ_ONLY | flags)
        except OSError:
            # A mount of the host's that is covered, or closed to this user, can't be reached at all.
            if path in self._access or os.path.ismount(path):
                raise


class _Mount(NamedTuple):
    path: str
    flags: int  # A remount must keep these.
    kind: bytes


def _mounts() -> list[_Mount]:
    found = []
    with open("/proc/self/mountinfo", "rb") as lines:
        for line in lines:
            path, options = line.split(b" ")[4:6]
            path = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), path)
            flags = sum(_LOCKED.get(option, 0) for option in options.split(b","))
            found.append(_Mount(os.fsdecode(path), flags, line.partition(b" - ")[2].split()[0]))
    return found


def _mount(source: str | None, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    try:
        kernel.call("mount", source, target, kind, flags, options)
    except OSError as error:
        raise OSError(error.errno, error.strerror, source or target) from None
