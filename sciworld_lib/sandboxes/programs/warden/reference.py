"""What the task's reference solution shows: which changes to a system are work, and which are tools.

The warden learns this while it measures that solution, and keeps it among the task's allowances.
"""

from __future__ import annotations

import os
import re

from .processes import PAPER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .rulings import Rulings

# These are actions among the allowances. The first three concern a place, as `place_of` names it.
WORK = "work on"  # The solution changed it, and not by installing a package.
JUDGE = "judge"  # The verifier used that work.
RUN = "run"  # The verifier ran code there that was the image's, or that it had installed itself.
TOOL = "use the tool"  # The verifier used a package's file that the solution installed. It has a digest.
INSTALL = "install"  # The solution's own program installed packages when the verifier ran it.

_PROGRAM = re.compile(r".*/s?bin/([^/]+)")
_MODULE = re.compile(r".*/(?:site|dist)-packages/([^/.-]+).*")
_LIBRARY = re.compile(r".*/(lib[^/]*)\.so[.\d]*")
# The settings and the state of one service lie in such a folder, under names that the task leaves open.
_SERVICE = re.compile(r"(/usr/local/etc|/etc|/var/lib|/var/spool|/var)/[^/]+(?=/)")
# Python, pytest and uv obey a file with one of these names wherever they find it.
HOOKS = (
    *("conftest.py", "pytest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
    *("sitecustomize.py", "usercustomize.py", "uv.toml"),
)
_STEERS_TOOLS = re.compile(
    r"/etc/(alternatives|apt|bash|dpkg|ld\.so|pip|profile|python|uv|xdg).*"
    r"|/root/\.(curlrc|wgetrc|pip/|config/(pip|uv)/|local/share/uv/|local/bin/env).*"
    r"|/(setup\.cfg|setup\.py|pyproject\.toml|__init__\.py|\.python-version)"
    r"|.*(\.pth|/entry_points\.txt|/pyvenv\.cfg)"
)


def steers_tools(name: str) -> bool:
    """Tells whether a file is one from which a verifier's usual tools take settings or code."""
    return os.path.basename(name) in HOOKS or bool(_STEERS_TOOLS.fullmatch(name))


def place_of(name: str, *, is_data: bool) -> str:
    """Returns what a file stands for, since two solutions may put the same thing at different paths."""
    if steers_tools(name):
        return name
    program = _PROGRAM.fullmatch(name)
    if program:
        return f"the program {program[1]}"
    module = _MODULE.fullmatch(name)
    if module:
        return f"the module {module[1]}"
    library = _LIBRARY.fullmatch(name)
    if library:
        return f"the library {library[1]}"
    service = _SERVICE.match(name)
    return service[0] if service and is_data else name


class Reference:
    def __init__(self, rulings: Rulings) -> None:
        self._rulings = rulings
        self.is_measured = rulings.is_papers_method
        self._digests: dict[str, set[str]] = {}
        for _, action, what in rulings.allowed:
            if action == TOOL:
                name, _, digest = what.partition("\0")
                self._digests.setdefault(name, set()).add(digest)
        self._tool_names = set(map(os.path.basename, self._digests))
        judged = (what for _, action, what in rulings.allowed if action == JUDGE)
        # The verifier imports work that the solution has installed into Python.
        self.judges_a_module = any(what.startswith("the module ") or what.endswith(".pth") for what in judged)

    def note(self, action: str, place: str) -> None:
        self._rulings.needed.add((PAPER, action, place))

    def shows(self, action: str, place: str) -> bool:
        return (PAPER, action, place) in self._rulings.allowed

    def note_tool(self, name: str, digest: str) -> None:
        self.note(TOOL, f"{name}\0{digest}")

    def digests_of(self, name: str) -> set[str]:
        return self._digests.get(name, set())

    def has_a_tool_like(self, name: str) -> bool:
        return os.path.basename(name) in self._tool_names
