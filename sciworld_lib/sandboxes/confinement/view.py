"""What a command sees of the host's files, and which parts of the system are always shown or hidden."""

import os
import pwd
import sys
import tempfile
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path

from sciworld_lib.sandboxes.confinement.plan import DEVICE, HIDDEN, READ, WRITE, Place, nearest, parent_of

_MOST_LINKS = 40
_ESSENTIAL = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/sys")
_SOFTWARE = (
    *("/opt", "/snap", "/nix/store", "/gnu/store", "/cvmfs", "/home/linuxbrew/.linuxbrew"),
    *("/var/cache/fontconfig", "/var/lib/ca-certificates", "/var/lib/dpkg", "/var/lib/texmf"),
)
# These are often links into /run.
_SETTINGS = ("/etc/resolv.conf", "/etc/hosts", "/etc/localtime")
_DEVICE_FOLDER = "/dev"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_ACCELERATORS = ("nvidia*", "dri", "kfd", "dxg", "accel*", "gdrdrv", "infiniband")
# Root owns these, and so needs no capability to read them.
_ROOTS_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab"),
    *("/etc/munge", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private"),
)
_OF_EVERYONE = ("/", "/dev", "/dev/shm", "/home", "/run", "/tmp", "/var", "/var/tmp")
# Through these SSSD names the users of a site's directory.
_USER_NAMES = ("/var/lib/sss/mc", "/var/lib/sss/pipes/nss")
# The Python on which the harness's virtual environment is built. That environment itself is not shown.
PYTHON: str = getattr(sys, "_base_executable", sys.executable)


class View:
    """Collects the places that are shown or hidden. Of two places that hold a path, the nearer one decides.

    `show` is for what the harness or the user names, and shows it wherever it lies. `offer` is for what is
    only thought to be needed. It never shows a whole `private` folder, such as the user's home, nor any part
    of a `secret` one.
    """

    def __init__(self, private: Iterable[Path | str], secret: Iterable[Path | str]) -> None:
        self._secret = set(map(os.path.realpath, secret))
        self._private = set(map(os.path.realpath, private)) | self._secret
        self._access = dict.fromkeys(self._private, HIDDEN)
        self._sources: dict[str, str] = {}  # Of the places that are not at their own path.
        self.links: dict[str, str] = {}
        # Most paths begin with the same few folders.
        self._is_link = cache(os.path.islink)

    def show(self, path: Path | str, access: str = READ) -> None:
        """Shows a path, if it exists."""
        if os.path.exists(path):
            self._access[self._resolve(path)] = access

    def hide(self, path: Path | str) -> None:
        self._access.setdefault(os.path.realpath(path), HIDDEN)

    def offer(self, path: str) -> str | None:
        """Shows a path read-only, if it may be shown, and then returns its real path."""
        if not os.path.isabs(path) or not os.path.exists(path) or self._is_off_limits(os.path.normpath(path)):
            return None
        real = self._resolve(path)
        if self.is_private(real) or self._is_off_limits(real):
            return None
        self._access.setdefault(real, READ)
        return real

    def show_elsewhere(self, host: Path | str, path: str, access: str = READ) -> None:
        """Shows `host` at `path`, which needs a mount.

        What is hidden below `host` is hidden below `path` too.
        """
        source = os.path.realpath(host)
        path = self._resolve(path)
        self._make_room(path)
        self._access[path] = access
        self._sources[path] = source
        for hidden in [one for one in self._private if one.startswith(f"{source}/")]:
            twin = path + hidden.removeprefix(source)
            self._access[twin] = HIDDEN
            self._sources[twin] = hidden

    def is_private(self, real: str) -> bool:
        return real in self._private

    def access_at(self, real: str) -> str:
        place = nearest(real, self._access)
        return self._access[place] if place else HIDDEN

    def places(self) -> list[Place]:
        """Lists the places, outer ones first, without those that would change nothing."""
        kept: dict[str, Place] = {}
        for path in sorted(self._access):
            place = Place(path, self._access[path], self._sources.get(path, path))
            above = nearest(path, kept)
            is_elsewhere = place.access != HIDDEN and (path in self._sources or above in self._sources)
            differs = place.access != (kept[above].access if above else HIDDEN)
            if (differs or is_elsewhere) and os.path.exists(place.source):
                kept[path] = place
        return list(kept.values())

    def _is_off_limits(self, path: str) -> bool:
        """Tells whether a path is secret or writable.

        Where an agent can write, it could lay a link to whatever it wants to be shown.
        """
        return nearest(path, self._secret) is not None or self.access_at(path) == WRITE

    def _make_room(self, path: str) -> None:
        """Shows the folder above a new mount point entry by entry, so that it need not be the host's own.

        No mount point can be made in a folder of the host's.
        """
        folder = path
        while not os.path.lexists(folder):
            folder = parent_of(folder)
        if folder == path or (access := self.access_at(folder)) == HIDDEN:
            return
        self._access[folder] = HIDDEN
        for entry in os.scandir(folder):
            if entry.is_symlink():
                self.links[entry.path] = os.readlink(entry)
            else:
                self._access.setdefault(entry.path, access)

    def _resolve(self, path: Path | str) -> str:
        """Returns the real path, and notes the links on the way, since a new root needs them too."""
        real = "/"
        waiting = os.fspath(path).split("/")[::-1]
        followed = 0
        while waiting:
            step = os.path.normpath(os.path.join(real, waiting.pop()))
            if step == real or followed == _MOST_LINKS or not self._is_link(step):
                real = step
                continue
            followed += 1
            self.links[step] = content = os.readlink(step)
            waiting += content.split("/")[::-1]
            real = "/" if content.startswith("/") else real
        return real


def private_folders() -> Iterator[str]:
    yield from (*_OF_EVERYONE, tempfile.gettempdir())
    homes = {os.path.expanduser("~")}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    for home in homes:
        # Programs are installed in ~/.local/bin, and keep their logins in ~/.local/share.
        yield from (home, f"{home}/.local")


def system_secrets() -> tuple[str, ...]:
    return ("/proc", *(_ROOTS_SECRETS if os.geteuid() == 0 else ()))


def show_system(view: View) -> None:
    for path in (*_ESSENTIAL, *_SETTINGS):
        view.show(path)
    for path in (*_SOFTWARE, *_library_folders()):
        view.offer(path)
    for name in _DEVICES:
        view.show(f"{_DEVICE_FOLDER}/{name}", DEVICE)
    for path in (path for pattern in _ACCELERATORS for path in glob(f"{_DEVICE_FOLDER}/{pattern}")):
        view.show(path, DEVICE)


def hide_sockets(view: View, wanted: Container[str]) -> None:
    """Hides the host's Unix sockets in read-only places, but for those that are `wanted`.

    A read-only mount does not stop a connection, and a site may keep munge's socket below /opt.
    """
    with suppress(FileNotFoundError), open("/proc/net/unix", "rb") as lines:
        paths = {os.fsdecode(line[line.index(b" /") + 1 : -1]) for line in lines if b" /" in line}
        for path in paths:
            if view.access_at(path) == READ and not nearest(os.path.realpath(path), wanted):
                view.hide(path)


def show_user_names(view: View) -> None:
    for path in _USER_NAMES:
        view.show(path)


def add_user_entry(view: View, scratch: Path) -> None:
    """Adds the user to /etc/passwd.

    Some programs fail for a user without a name, and a site's directory can't be asked from inside.
    """
    with suppress(KeyError, FileNotFoundError):
        user = pwd.getpwuid(os.geteuid())
        known = Path("/etc/passwd").read_bytes()
        if os.fsencode(f"\n{user.pw_name}:") not in b"\n" + known:
            entry = f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}::{user.pw_dir}:{user.pw_shell}\n"
            (scratch / ".passwd").write_bytes(os.fsencode(entry) + known)
            view.show_elsewhere(scratch / ".passwd", "/etc/passwd")


def add_host_entry(view: View, scratch: Path) -> None:
    """Points the node's name at the loopback in /etc/hosts.

    Programs such as torchrun reach their own servers by that name, whose real address is cut off.
    """
    with suppress(FileNotFoundError):
        name = os.uname().nodename
        known = Path("/etc/hosts").read_bytes()
        names = {name, name.partition(".")[0]}
        others = [line for line in known.splitlines() if not {*map(os.fsencode, names)} & {*line.split()}]
        own = ["127.0.0.1 localhost", f"127.0.0.1 {' '.join(sorted(names))}"]
        (scratch / ".hosts").write_bytes(b"\n".join([*map(os.fsencode, own), *others, b""]))
        view.show_elsewhere(scratch / ".hosts", "/etc/hosts")


def _library_folders() -> Iterator[str]:
    """Yields the loader's folders. A site may keep libraries anywhere, such as those of the GPUs' driver."""
    for file in glob("/etc/ld.so.conf.d/*.conf"):
        with suppress(OSError):
            yield from os.fsdecode(Path(file).read_bytes()).split("\n")
