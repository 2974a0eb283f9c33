"""What an agent has changed in a writable system, and which of those changes the verifier relies on.

A verifier may use the work that the task asks for, and tools that equal the reference solution's. If it uses
any other change, the harness measures again without that (measure/clean_tools.py). A lenient measurement
spares those of the other changes that may be another way to do the work.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress

from .files import is_code
from .packages import DPKG, Packages, is_metadata, sha256_of
from .reference import HOOKS, INSTALL, JUDGE, RUN, WORK, Reference, place_of, steers_tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .rulings import Rulings

_PROGRAM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_SYSTEM = ("/bin/", "/sbin/", "/lib", "/usr/", "/etc/", "/opt/", "/root/", "/home/", "/var/")
_LIBRARY_INDEX = "/etc/ld.so.cache"
_LIBRARY_FOLDERS = ("/lib", "/usr/lib", "/usr/local/lib", "/usr/local/cuda", "/opt/")
_LOADER = re.compile(r".*/ld-[^/]*\.so[.\d]*")
# The kernel follows these to a script's interpreter, or to the loader.
_WAYS_OF_THE_KERNEL = re.compile(r"(/usr)?/(s?bin|lib\w*)|.*/bin/(sh|bash|env|perl|python[\d.]*)")
_ACCOUNTS = ("/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow")
# Any installation changes these. They only lead to other files, and those are judged when they are used.
_BOOKKEEPING = (DPKG, "/var/lib/apt/", "/var/cache/debconf/", "/var/cache/ldconfig/", "/var/log/", *_ACCOUNTS)
_CACHES = ("/root/.cache/", "/var/cache/")
_SETTINGS_AND_STATE = ("/etc/", "/usr/local/etc/", "/var/", "/root/.")
_OF_PYTHON = re.compile(r"/(lib(64)?/python|(site|dist)-packages/)")
# An editable installation leaves these, which every Python runs as it starts.
_EDITABLE = re.compile(r".*-packages/(__editable__[^/]*|[^/]+\.pth)")
_MOST_NAMED = 20
_MOST_WITHHELD = 2**21  # In characters, which the report's one line must hold.


class ChangedSystem:
    def __init__(self, measurement: Any, rulings: Rulings, home: str, orders: dict[str, Any]) -> None:
        """`measurement` is that module of programs/system, and `orders` has the fields of `Orders`."""
        self._measurement = measurement
        self._reference = Reference(rulings)
        self._method = f"{home}/method/"
        self._orders = orders
        self._withheld = set(orders["withheld"])
        self._above_withheld = {folder for name in self._withheld for folder in _folders_above(name)}
        self.is_restored = False
        self.artifacts: list[str] = []
        self._changed: dict[str, bool] = {}  # For each path, whether the image has it too.
        self._made_late: set[str] = set()  # The new files that the method makes while it is measured.
        self._changed_late: set[str] = set()  # Those, and the other files that it changes then.
        self._packages = Packages(())
        self._genuine: dict[str, bool] = {}  # Whether a file equals the reference solution's.
        self._plain_indexes: dict[tuple[int, int], bool] = {}
        self._used_tools: set[str] = set()
        self._relied_on: dict[str, bool] = {}  # For each path, whether it may be the work all the same.
        self._trusted = ""

    def restore(self) -> None:
        self.is_restored = True
        self._changed, artifacts = self._measurement.restore(self._is_withheld, self._orders["has_tools"])
        self.artifacts = [path for path in artifacts if not f"{path}/".startswith(_SYSTEM)]
        for name in self._withheld:
            if name.startswith(self._method) and os.path.isfile(name):
                os.remove(name)
        self._packages = Packages(self._changed)
        for name, was_there in self._changed.items():
            if self._reference.is_measured and not (self._is_bookkeeping(name) or self._is_a_tool(name)):
                self._reference.note(WORK, place_of(name, is_data=True))
            if was_there and _acts_unseen(name):
                self.note_use(name)

    def _is_withheld(self, name: str, is_of_image: bool, is_removal: bool) -> bool:
        """Tells whether a change of the agent's is to be left out of this measurement."""
        if not self._withheld or (is_removal and not is_of_image):
            return False
        # A folder is made anyway if anything in it stays.
        if name in self._withheld or name in self._above_withheld:
            return True
        if name in _ACCOUNTS or self._reference.shows(WORK, place_of(name, is_data=True)):
            return False
        if self._orders["is_lenient"] and name.startswith(_SETTINGS_AND_STATE):
            return False
        return is_removal or (self._orders["is_bare"] and _is_of_system(name, is_of_image))

    def is_kept_clean(self, name: str) -> bool:
        """Tells whether the method must leave a file alone, because the verifier is to get a clean one."""
        if self._orders["is_lenient"] and self._reference.shows(INSTALL, ""):
            return False
        if not (self._orders["is_bare"] or name in self._withheld) or self._is_judged(name):
            return False
        if self._is_bookkeeping(name) or os.path.isdir(name):
            return False
        is_of_image = self._changed.get(name, os.path.lexists(name) and name in self._withheld)
        return _is_of_system(name, is_of_image) and self._is_the_verifiers(name, is_of_image)

    def note_changed(self, name: str) -> None:
        """Notes a file that the method changes while it is measured."""
        if self._reference.is_measured and (name.startswith(DPKG) or is_metadata(name)):
            self._reference.note(INSTALL, "")
        self._changed_late.add(name)
        if name not in self._changed and not os.path.lexists(name):
            self._made_late.add(name)
        self._changed.setdefault(name, os.path.lexists(name))
        self._packages.forget(name)
        self._genuine[name] = False

    def note_moved(self, old: str, new: str) -> None:
        """Notes all that the method brings into the system by moving a folder."""
        for folder, folders, files in os.walk(old):
            for name in (*folders, *files):
                self.note_changed(os.path.join(new + folder[len(old) :], name))

    def note_replaced(self, name: str) -> None:
        """Notes that the verifier has put a file of its own in place of the agent's."""
        self._changed.pop(name, None)

    def note_use(self, name: str) -> None:
        """Notes that the verifier runs or reads a file, or follows a link."""
        if not self._is_in_doubt(name):
            if self._reference.is_measured and self._is_own_tool(name):
                self._reference.note(RUN, _place_of(name))
        elif self._reference.is_measured:
            self._learn(name)
        elif not (self._is_judged(name) or self._is_genuine(name)):
            self._doubt(name)

    def _is_own_tool(self, name: str) -> bool:
        return self.is_restored and name.startswith(_SYSTEM) and os.path.isfile(name) and is_code(name)

    def _learn(self, name: str) -> None:
        if not self._is_a_tool(name):
            self._reference.note(JUDGE, _place_of(name))
        elif name not in self._used_tools:
            self._used_tools.add(name)
            self._reference.note_tool(name, _digest_of(name))

    def _doubt(self, name: str) -> None:
        is_late = name in self._made_late
        # A program that the verifier has started may read back its own scratch files, under any name.
        if is_late and name.startswith(_CACHES):
            return
        is_unlike_the_solution = self._orders["is_guided"] and not is_late
        if not (is_unlike_the_solution or self._is_surely_no_work(name, self._changed.get(name, False))):
            if is_code(name) and not self.is_own(name):
                self._trusted = name
        elif self._orders["is_lenient"] and self._may_be_work(name):
            self._trusted = name
        else:
            self._relied_on[name] = self._may_be_work(name)

    def _is_surely_no_work(self, name: str, is_of_image: bool) -> bool:
        """Judges a change where no solution shows what the work looks like."""
        is_plain_data = os.path.isfile(name) and not is_code(name)
        replaces_code = is_of_image and not is_plain_data
        return replaces_code or steers_tools(name) or self._reference.shows(RUN, _place_of(name))

    def _is_the_verifiers(self, name: str, is_of_image: bool) -> bool:
        """Tells whether a change there takes the place of a tool of the verifier's, or of the task's data."""
        if self._is_surely_no_work(name, is_of_image) or self._reference.has_a_tool_like(name):
            return True
        return is_of_image and not name.startswith(_SETTINGS_AND_STATE)

    def _may_be_work(self, name: str) -> bool:
        """Tells whether a file that is unlike the solution's may be another way to do the task."""
        if name in self._changed_late and self._reference.shows(INSTALL, ""):
            return True
        is_of_image = self._changed.get(name, False)
        if _EDITABLE.fullmatch(name) and not is_of_image:
            return self._reference.judges_a_module
        # Python tries to import many modules that need not exist, so a new one can get into any verifier.
        if _OF_PYTHON.search(name) and not self._reference.judges_a_module:
            return False
        return not self._is_the_verifiers(name, is_of_image)

    def _is_judged(self, name: str) -> bool:
        return self._reference.shows(JUDGE, _place_of(name))

    def _is_genuine(self, name: str) -> bool:
        if name not in self._genuine:
            digests = self._reference.digests_of(name)
            self._genuine[name] = bool(digests) and _digest_of(name) in digests
        return self._genuine[name]

    def _is_a_tool(self, name: str) -> bool:
        """Tells whether it is a package's file, or a link to one or to a file of the image."""
        target = os.path.realpath(name)
        if target != name and target not in self._changed:
            return target.startswith(_SYSTEM) and not target.startswith(self._method)
        return self._packages.has(target)

    def is_changed(self, name: str) -> bool:
        return name in self._changed

    def is_own(self, name: str) -> bool:
        """Tells whether the file is the agent's own work, which then runs as the method."""
        if name not in self._changed or self._is_bookkeeping(name) or os.path.isdir(name):
            return False
        # No record of a package lets the work run with the verifier's rights.
        if self._is_judged(name):
            return True
        # A Python that began as the method could not read the tests.
        if self._orders["is_lenient"] and _EDITABLE.fullmatch(name) and self._may_be_work(name):
            return False
        return not (os.path.islink(name) or self._packages.has(name) or self._is_genuine(name))

    def _is_in_doubt(self, name: str) -> bool:
        """Tells whether a verifier may take the file for the image's, although the agent has changed it."""
        if os.path.basename(name) in HOOKS and (name in self._changed or name.startswith(self._method)):
            return os.path.isfile(name)
        if name not in self._changed or self._is_bookkeeping(name):
            return False
        if any(f"{name}/".startswith(f"{artifact}/") for artifact in self.artifacts):
            return False
        is_new_folder = os.path.isdir(name) and not os.path.islink(name) and not self._changed[name]
        return not is_new_folder and _is_of_system(name, self._changed[name])

    def _is_bookkeeping(self, name: str) -> bool:
        if name == _LIBRARY_INDEX:
            return self._is_index_plain()
        is_a_record = name.startswith(_BOOKKEEPING) or (is_metadata(name) and not steers_tools(name))
        return is_a_record and not (os.path.islink(name) or is_code(name))

    def _is_index_plain(self) -> bool:
        """Tells whether the loader's index names only libraries of the system."""
        if not os.path.isfile(_LIBRARY_INDEX):
            return False
        status = os.stat(_LIBRARY_INDEX)
        version = status.st_ino, status.st_ctime_ns
        if version not in self._plain_indexes:
            with open(_LIBRARY_INDEX, "rb") as file:
                paths = map(os.fsdecode, re.findall(rb"[^\0]*/[^\0]*\.so[^\0]*", file.read()))
            real = map(os.path.realpath, paths)
            self._plain_indexes[version] = all(path.startswith(_LIBRARY_FOLDERS) for path in real)
        return self._plain_indexes[version]

    def finish(self) -> dict[str, Any]:
        """Returns its part of the report. After the reference solution, it stores that one's tools."""
        if self._used_tools:
            tools = self._packages.with_their_packages(self._used_tools)
            links = [name for name in self._changed if os.path.realpath(name) in tools]
            with suppress(OSError):
                self._measurement.store_tools(tools.union(links))
        relied_on = list(self._relied_on)
        withheld = self._with_all_that_belongs(relied_on)
        no_work = self._with_all_that_belongs([name for name in relied_on if not self._relied_on[name]])
        if len(ascii(withheld)) > _MOST_WITHHELD:
            withheld = set(relied_on[:1])
        has_a_like_tool = any(map(self._reference.has_a_tool_like, relied_on))
        return {
            "trusted": self._trusted,
            "relied_on": relied_on[:_MOST_NAMED],
            "withheld": sorted(withheld),
            "spared": sorted(withheld - no_work),
            "needs_tools": has_a_like_tool or any(self._genuine.values()),
        }

    def _with_all_that_belongs(self, names: list[str]) -> set[str]:
        found = self._packages.with_their_packages(names)
        # Without its records, apt installs again what the verifier asks for.
        if any(name.startswith(DPKG) for name in found):
            found.update(name for name in self._changed if name.startswith(DPKG))
        return found


def _is_of_system(name: str, is_of_image: bool) -> bool:
    """Tells a file that a verifier's tools may use by themselves from one that only a task would name."""
    return is_of_image or name.startswith(_SYSTEM) or (steers_tools(name) and not os.path.isdir(name))


def _place_of(name: str) -> str:
    return place_of(name, is_data=not is_code(name))


def _digest_of(name: str) -> str:
    return os.path.realpath(name) if os.path.islink(name) else sha256_of(name)


def _folders_above(name: str) -> list[str]:
    return [name[:end] for end, letter in enumerate(name) if end and letter == "/"]


def _acts_unseen(name: str) -> bool:
    """Tells whether a verifier can rely on a changed file of the image without opening it."""
    if _LOADER.fullmatch(name) or (os.path.islink(name) and _WAYS_OF_THE_KERNEL.fullmatch(name)):
        return True
    # A shell only finds that such a program is not there.
    return os.path.dirname(name) in _PROGRAM_FOLDERS and not os.access(name, os.X_OK)
