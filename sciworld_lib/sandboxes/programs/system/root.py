"""Makes the container's system writable, gives up all rights over the host, and starts the command as root.

That root is the user who runs the sweep. Calls that would change an owner or a user succeed and do nothing,
so package managers work without a second id, and every file on the host stays the user's.
"""

from __future__ import annotations

import ctypes
import os
import signal
import struct
import sys

from . import HOME, OVERLAY, settings
from .places import is_within, mount_points

# The runtime mounts these, some of them from the host. The writable system gets copies or the image's own.
_COPIED = ("/etc/hosts", "/etc/resolv.conf")
_NOT_MOUNTED = (*_COPIED, "/etc/localtime", "/etc/passwd", "/etc/group", OVERLAY)
_APT_SETTINGS = "/etc/apt/apt.conf.d"

_BIND_ALL = 0x1000 | 0x4000
_PRIVATE_ALL = 0x40000 | 0x4000
_DETACH = 2
# Root may pass over a file's mode and owner, and listen on a low port.
_KEPT_CAPABILITIES = (1, 3, 10)
_WHATEVER_THE_USER = 4  # With this secure bit, capabilities outlast setuid, and count for access(2).
_CAPABILITIES_VERSION = 0x20080522
# The options of prctl.
_DROP_FROM_BOUNDS = 24
_SET_SECURE_BITS = 28
_SET_NO_NEW_PRIVS = 38
_AMBIENT = 47

_MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_PIVOT_ROOT = (155, 41)
_SECCOMP = (317, 277)
_KEEP_SPECULATION = 4  # Without this flag, kernels before 5.16 slow a filtered process down.
# A seccomp filter's instructions, and two of its results.
_LOAD = 0x20
_IF_EQUAL = 0x15
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_SUCCEED = 0x00050000  # The call fails with the error number 0, which its caller takes for success.
# The calls that return 0 at once, with their numbers on each machine. For getuid, that 0 is root's id.
_FEIGNED = {
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "setuid": (105, 146),
    "setgid": (106, 144),
    "setreuid": (113, 145),
    "setregid": (114, 143),
    "setgroups": (116, 159),
    "setresuid": (117, 147),
    "setresgid": (119, 149),
    "getuid": (102, 174),
    "getgid": (104, 176),
    "geteuid": (107, 175),
    "getegid": (108, 177),
}

_libc = ctypes.CDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_long] * 5
_libc.mount.argtypes = [ctypes.c_char_p] * 3 + [ctypes.c_ulong, ctypes.c_char_p]


def _check(result: int, what: str) -> None:
    if result == -1:
        raise OSError(f"{what} failed ({os.strerror(ctypes.get_errno())})")


def _machine() -> int:
    return _MACHINES.index(os.uname().machine)


def _refuse_agents_libraries(writable: list[str]) -> None:
    """Raises if this program, which still has all its rights, could have loaded a library of the agent's."""
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT"):
        for path in filter(None, os.environ.get(name, "").replace(" ", ":").split(":")):
            if is_within(os.path.realpath(path), writable):
                raise OSError(f"{name} names {path}, which an agent can write to")


def _overlay_the_root() -> None:
    """Moves into a writable view of the image, and takes the runtime's mounts along.

    Apptainer's own overlay lacks the option userxattr, without which no folder of the image can be removed.
    """
    upper, work, root = (f"{OVERLAY}/{name}" for name in ("upper", "work", "root"))
    for folder in (upper, work, root):
        os.mkdir(folder)
    points = [point for point in mount_points() if not is_within(point, _NOT_MOUNTED)]
    _check(_libc.mount(None, b"/", None, _PRIVATE_ALL, None), "making the mounts private")
    options = f"lowerdir=/,upperdir={upper},workdir={work},userxattr".encode()
    _check(_libc.mount(b"overlay", root.encode(), b"overlay", 0, options), "mounting an overlay")
    for point in points:
        if not is_within(os.path.dirname(point), points):
            result = _libc.mount(os.fsencode(point), os.fsencode(root + point), None, _BIND_ALL, None)
            _check(result, f"mounting {point}")
    for path in filter(os.path.exists, _COPIED):
        if os.path.lexists(root + path):
            os.remove(root + path)
        with open(path, "rb") as original, open(root + path, "wb") as copy:
            copy.write(original.read())
    os.chdir(root)
    _check(_libc.syscall(_PIVOT_ROOT[_machine()], b".", b"."), "changing the root")
    _check(_libc.umount2(b".", _DETACH), "leaving the old root")


def _give_up_rights(owner: list[int] | None) -> None:
    """Keeps only the capabilities that installing needs. `owner` are the user's ids, if root's are not."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
    held = (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, held), "reading the capabilities")
    kept = [number for number in _KEPT_CAPABILITIES if held[1] >> number & 1]
    with open("/proc/sys/kernel/cap_last_cap") as file:
        last = int(file.read())
    for number in set(range(last + 1)) - set(kept):
        _check(_libc.prctl(_DROP_FROM_BOUNDS, number, 0, 0, 0), "dropping a capability")
    if owner:
        user, group = owner
        _check(_libc.prctl(_SET_SECURE_BITS, _WHATEVER_THE_USER, 0, 0, 0), "keeping the capabilities")
        os.setgroups([])
        os.setgid(group)
        os.setuid(user)
    mask = sum(1 << number for number in kept)
    _check(_libc.capset(header, (ctypes.c_uint32 * 6)(mask, mask, mask)), "setting the capabilities")
    for number in kept:
        _check(_libc.prctl(_AMBIENT, 2, number, 0, 0), "passing a capability on")
    _check(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "refusing new rights")


def _feign_root() -> None:
    """Installs the filter under which the calls in _FEIGNED return 0 and do nothing."""
    machine = _machine()
    allow = (_RETURN, 0, 0, _ALLOW)
    # The filter allows all calls of another architecture, and then goes by the call's number.
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[machine]), allow, (_LOAD, 0, 0, 0)]
    for number in filter(None, (numbers[machine] for numbers in _FEIGNED.values())):
        steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _SUCCEED)]
    steps.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = (ctypes.c_long * 2)(len(steps), ctypes.addressof(code))
    _check(_libc.syscall(_SECCOMP[machine], 1, _KEEP_SPECULATION, program), "installing a filter")


def _prepare_the_system() -> None:
    try:
        os.mkdir("/usr/.sciworld")
        os.rmdir("/usr/.sciworld")
    except OSError:
        raise OSError("its /usr can't be changed; an image that is a folder must belong to you") from None
    os.makedirs("/root", exist_ok=True)
    if os.path.isdir(_APT_SETTINGS):
        # apt notices that it has not become another user.
        with open(f"{_APT_SETTINGS}/00sciworld", "w") as file:
            file.write('APT::Sandbox::User "root";\n')
            if os.environ.get("SSL_CERT_FILE"):
                file.write(f'Acquire::https::CaInfo "{os.environ["SSL_CERT_FILE"]}";\n')


def main() -> None:
    orders = settings()
    try:
        _refuse_agents_libraries(orders["writable"])
        if os.path.isdir(OVERLAY):
            _overlay_the_root()
        _give_up_rights(orders["owner"])
        # With this, git trusts the user's folders as it would root's.
        os.environ["SUDO_UID"] = str(os.getuid())
        _feign_root()
        _prepare_the_system()
    except OSError as error:
        sys.exit(f"the task needs a writable system, and {error}. See docs/sandboxes.md")
    os.chdir(HOME)
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[1], sys.argv[1:])
