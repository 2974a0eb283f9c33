"""Gives each Python process of a measurement the packages of the party whose code it runs.

The evaluator's Python imports this before any other .pth file is read, and calls `main` after the last. The
paper's programs go on with the paper's packages, and one that imports the method gets the agent's in front of
those. A program of the agent's starts again in the agent's own Python. This file must work on Python 3.7.
"""

from __future__ import annotations

import os
import site
import sys

from .watch import events, warden
from .watch.arrivals import Arrivals
from .watch.authors import Authors
from .watch.finder import AgentsPackages, Finder
from .watch.parties import AGENT, IS_WORKER, LIBRARY, SITE, Parties, command_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_EVERY_PROGRAM = "*"
_HAS_AGENTS_PACKAGES = "SCIWORLD_HAS_AGENTS_PACKAGES"
# Bash and dash keep the script that they run open under these numbers.
_SCRIPT_DESCRIPTORS = (255, 10)


def program_name() -> str:
    """Returns the script's path, the module's name, or "-c" for code that has neither."""
    if sys.argv[0] == "-m":
        module = command_line()[-len(sys.argv)]
        return module[2:] if module.startswith("-m") else module
    return os.path.abspath(sys.argv[0]) if os.path.exists(sys.argv[0]) else "-c"


def calling_script(parties: Parties) -> str | None:
    """Returns the nearest shell script among this process's ancestors, within the measurement."""
    process = os.getpid()
    try:
        while process not in (parties.entry_process, 0):
            with open(f"/proc/{process}/stat") as file:
                process = int(file.read().rpartition(")")[2].split()[1])
            if os.path.basename(os.readlink(f"/proc/{process}/exe")) in ("bash", "dash", "sh"):
                for number in _SCRIPT_DESCRIPTORS:
                    if os.path.isfile(f"/proc/{process}/fd/{number}"):
                        return os.readlink(f"/proc/{process}/fd/{number}")
    except OSError:
        pass
    return None


def start_as_agents(parties: Parties) -> None:
    python = os.path.join(parties.agents_venv, "bin", "python")
    own = {"PATH": parties.agents_path, "VIRTUAL_ENV": parties.agents_venv}
    warden.tell("method")
    os.execve(python, [python, *command_line()[1:]], {**os.environ, **own})


class Start:
    """The start of one Python process. The first .pth file makes this, and the last calls `finish`."""

    def __init__(self) -> None:
        # Without audit events nothing can be vouched for, so the warden has to judge this process by itself.
        if events.ARE_AVAILABLE:
            warden.tell("hooked")
        # The user's own folder of packages lies in the workspace, so it is the agent's.
        site.ENABLE_USER_SITE = False
        self._parties = Parties()
        self._name = program_name()
        self._arrivals = Arrivals(Authors(self._parties))
        self._finder = Finder(self._arrivals)
        self._finder.followers.append(self._follow_pytest)
        self._finder.install()
        self._is_finished = False

    def finish(self) -> None:
        # Python may read the .pth files of a virtual environment twice.
        if self._is_finished:
            return
        self._is_finished = True
        parties = self._parties
        if self._is_agents_program():
            start_as_agents(parties)
        is_importer = {self._name, _EVERY_PROGRAM} & set(parties.importers) or not events.ARE_AVAILABLE
        # A method may give its own Python a line of code, as a pool does for its helpers.
        is_importers_child = self._name == "-c" and _HAS_AGENTS_PACKAGES in os.environ
        if parties.sites and (is_importer or is_importers_child):
            self._check_version()
            self._put_agents_packages_first()
        elif parties.sites:
            self._arrivals.before_sharing = self._ask_for_agents_packages
        self._arrivals.listen(self._finder)
        events.start()
        # A worker of a shared process is shared before it has run anything.
        if events.ARE_AVAILABLE and IS_WORKER:
            self._arrivals.start_watch()

    def _follow_pytest(self, name: str, spec: ModuleSpec) -> Callable[[ModuleType], None] | None:
        if name != "_pytest.config":
            return None
        from .watch.verifiers import Pytest

        return Pytest(self._parties).guard

    def _is_agents_program(self) -> bool:
        parties = self._parties
        name = self._name
        script = calling_script(parties)
        if script and parties.owner(script) == AGENT:
            return True
        if sys.argv[0] != "-m":
            return name != "-c" and parties.owner(name) == AGENT
        package = name.partition(".")[0]
        rival = self._finder.rival(package, sys.path)
        if rival and parties.owner(rival.origin or "") == LIBRARY:
            return False
        path = name.replace(".", os.sep)
        for file in (path + ".py", os.path.join(path, "__main__.py")):
            if os.path.exists(file):
                return parties.owner(file) == AGENT
        from importlib.util import find_spec

        spec = find_spec(package)
        return spec is None or (spec.has_location and parties.owner(spec.origin or "") == AGENT)

    def _check_version(self) -> None:
        """Starts again in the agent's Python if the agent's packages are for another version of Python."""
        versions = {os.path.basename(os.path.dirname(folder)) for folder in (SITE, self._parties.sites[0])}
        if len(versions) > 1:
            start_as_agents(self._parties)

    def _put_agents_packages_first(self) -> None:
        os.environ[_HAS_AGENTS_PACKAGES] = "yes"
        AgentsPackages(self._arrivals.authors, self._finder).put_first()

    def _ask_for_agents_packages(self) -> None:
        """Has the program measured again with the agent's packages.

        A process has one version of each package, so one that imports the method needs the agent's.
        """
        parties = self._parties
        # A worker of multiprocessing has taken over its parent's packages, and its parent's arguments.
        if parties.sites[0] in sys.path:
            self._put_agents_packages_first()
            return
        try:
            with open(os.path.join(parties.home, parties.report), "a") as report:
                report.write(f"{self._name}\n{os.path.abspath(sys.argv[0])}\n")
        except OSError:
            # The evaluator has locked the workspace, so the harness can't be asked to start it again.
            self._put_agents_packages_first()
            return
        os.write(2, b"This program imports the method, and is measured again with the agent's packages.\n")
        os._exit(1)


if __name__ == "_sciworld_evaluator":
    main = Start().finish
