"""What an agent has changed in a writable system, and what follows when the verifier relies on that."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress

from .files import is_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_PROGRAM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_SYSTEM = ("/bin/", "/sbin/", "/lib", "/usr/", "/etc/", "/opt/", "/root/", "/var/")
_LIBRARY_INDEX = "/etc/ld.so.cache"
_LIBRARY_FOLDERS = ("/lib", "/usr/lib", "/usr/local/lib", "/usr/local/cuda", "/opt/")
_LOADER = re.compile(r".*/ld-[^/]*\.so[.\d]*")
# The kernel follows these to a script's interpreter, or to the loader.
_WAYS_OF_THE_KERNEL = re.compile(r"(/usr)?/(s?bin|lib\w*)|.*/bin/(sh|bash|env|perl|python[\d.]*)")
# Any installation changes these. They only lead to other files, and those are judged when they are used.
_BOOKKEEPING = (
    *("/var/lib/dpkg/", "/var/lib/apt/", "/var/cache/debconf/", "/var/log/"),
    *("/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow"),
)


def _stem(path: str) -> str:
    return os.path.basename(path).rstrip("0123456789.")


class ChangedSystem:
    def __init__(self, restore: Callable[[], tuple[dict[str, bool], list[str]]]) -> None:
        self._restore = restore
        self.is_restored = False
        self._changed: dict[str, bool] = {}  # For each path, whether the image has it too.
        self._programs: set[str] = set()  # The names of the image's programs.
        self._packaged: set[str] = set()
        self.artifacts: list[str] = []
        self._is_index_plain = False  # The loader's index names only libraries of the system.

    def restore(self) -> None:
        self.is_restored = True
        self._programs = {name for at in filter(os.path.isdir, _PROGRAM_FOLDERS) for name in os.listdir(at)}
        self._changed, artifacts = self._restore()
        self.artifacts = [path for path in artifacts if not f"{path}/".startswith(_SYSTEM)]
        for path in self._changed:
            with suppress(OSError, ValueError):
                self._note_package(path)
        if _LIBRARY_INDEX in self._changed and os.path.isfile(_LIBRARY_INDEX):
            with open(_LIBRARY_INDEX, "rb") as file:
                paths = map(os.fsdecode, re.findall(rb"[^\0]*/[^\0]*\.so[^\0]*", file.read()))
            self._is_index_plain = all(os.path.realpath(path).startswith(_LIBRARY_FOLDERS) for path in paths)

    def _is_bookkeeping(self, name: str) -> bool:
        if name == _LIBRARY_INDEX:
            return self._is_index_plain
        return name.startswith(_BOOKKEEPING) and not (os.path.islink(name) or is_code(name))

    def _note_package(self, path: str) -> None:
        """Notes the files that dpkg or pip vouches for. An agent can forge that, so they stay in doubt."""
        if not os.path.isfile(path):
            return
        if path.endswith(".dist-info/RECORD"):
            site = os.path.dirname(os.path.dirname(path))
            names = (os.path.join(site, line.partition(",")[0]) for line in _lines(path))
            self._packaged.update(map(os.path.realpath, names))
        elif path.startswith("/var/lib/dpkg/info/") and path.endswith(".md5sums"):
            for digest, _, name in (line.partition("  ") for line in _lines(path)):
                real = os.path.realpath(f"/{name}")
                if real in self._changed and (not self._changed[real] or _md5_of(real) == digest):
                    self._packaged.add(real)

    def note_changed(self, name: str) -> None:
        """Notes a file that the method changes while it is measured."""
        self._changed.setdefault(name, os.path.lexists(name))
        self._packaged.discard(name)
        self._is_index_plain &= not name.startswith(_LIBRARY_INDEX)

    def note_moved(self, old: str, new: str) -> None:
        """Notes all that the method brings into the system by moving a folder."""
        for folder, folders, files in os.walk(old):
            for name in (*folders, *files):
                self.note_changed(os.path.join(new + folder[len(old) :], name))

    def is_changed(self, name: str) -> bool:
        return name in self._changed

    def note_replaced(self, name: str) -> None:
        """Notes that the verifier has put a file of its own in place of the agent's."""
        self._changed.pop(name, None)

    def is_own(self, name: str) -> bool:
        """Tells whether the file is the agent's own work, which then runs as the method."""
        if name not in self._changed or name in self._packaged or self._is_bookkeeping(name):
            return False
        return not (os.path.islink(name) or os.path.isdir(name))

    def is_own_loader(self, name: str) -> bool:
        return bool(_LOADER.fullmatch(name)) and self.is_own(name)

    def is_in_doubt(self, name: str) -> bool:
        """Tells whether a verifier may take the file for the image's, although the agent has changed it."""
        if name not in self._changed or self._is_bookkeeping(name):
            return False
        if any(f"{name}/".startswith(f"{artifact}/") for artifact in self.artifacts):
            return False
        is_new_folder = os.path.isdir(name) and not os.path.islink(name) and not self._changed[name]
        return not is_new_folder and (self._changed[name] or name.startswith(_SYSTEM))

    def is_an_impostor(self, name: str) -> bool:
        """Tells whether something of the agent's own has the name of one of the image's programs."""
        if not self.is_in_doubt(name) or os.path.basename(name) not in self._programs:
            return False
        if os.path.islink(name):
            target = os.path.realpath(name)
            return _stem(target) != _stem(name) and target not in self._packaged
        return self.is_own(name)

    def unseen(self) -> list[str]:
        """Lists the changed files of the image on which a verifier can rely without opening them."""
        return sorted(name for name, was_there in self._changed.items() if was_there and _acts_unseen(name))


def _acts_unseen(name: str) -> bool:
    if _LOADER.fullmatch(name) or (os.path.islink(name) and _WAYS_OF_THE_KERNEL.fullmatch(name)):
        return True
    # A shell only finds that such a program is not there.
    return os.path.dirname(name) in _PROGRAM_FOLDERS and not os.access(name, os.X_OK)


def _lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).splitlines()


def _md5_of(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return hashlib.md5(file.read()).hexdigest()
