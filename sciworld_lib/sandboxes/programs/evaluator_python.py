"""Gives each Python process of a measurement the packages of the party whose code it runs.

The evaluator's Python imports this as it starts. The paper's programs go on with the paper's packages, and
one that imports the method gets the agent's in front of those. A program of the agent's starts again in the
agent's own Python. This file must work on Python 3.7.
"""

from __future__ import annotations

import os
import site
import sys

_EVERY_PROGRAM = "*"
# Bash and dash keep the script that they run open under these numbers.
_SCRIPT_DESCRIPTORS = (255, 10)
_NOT_A_PACKAGE = ("pip.py", "pip-", "sciworld-", "_virtualenv", "__pycache__")


class Parties:
    """Reads what enter.sh wrote beside this file."""

    def __init__(self) -> None:
        with open(os.path.join(os.path.dirname(__file__), "settings"), "rb") as file:
            settings = os.fsdecode(file.read()).split("\0")[:-1]
        entry, self.home, self.agents_venv, self.agents_path, packages, lists = settings
        self.entry_process = int(entry)
        self.report, papers, importers = lists.split("\n\n")
        self.importers = importers.split("\n")
        places = [os.path.join(self.home, path) for path in papers.split("\n")]
        places += [sys.prefix, sys.base_prefix, packages or sys.prefix]
        self._papers = {form(place) for place in places for form in (os.path.abspath, os.path.realpath)}

    def is_papers(self, path: str) -> bool:
        path = os.path.abspath(path)
        return any(path == place or path.startswith(place + os.sep) for place in self._papers)

    def agents_sites(self) -> list[str]:
        """The agent's folders of packages, unless they are empty."""
        found = []
        for root in (self.agents_venv, os.path.join(self.home, ".local")):
            for version in listing(os.path.join(root, "lib")):
                folder = os.path.join(root, "lib", version, "site-packages")
                if any(name != "pip" and not name.startswith(_NOT_A_PACKAGE) for name in listing(folder)):
                    found.append(folder)
        return found


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def command_line() -> list[str]:
    if hasattr(sys, "orig_argv"):
        return sys.orig_argv
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def program_name() -> str:
    """The script's path, the module's name, or what stands for code that has neither."""
    if sys.argv[0] == "-m":
        module = command_line()[-len(sys.argv)]
        return module[2:] if module.startswith("-m") else module
    return os.path.abspath(sys.argv[0]) if os.path.exists(sys.argv[0]) else "-c"


def calling_script(parties: Parties) -> str | None:
    """The nearest shell script among this process's ancestors, within the measurement."""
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


def is_agents_program(parties: Parties, name: str) -> bool:
    script = calling_script(parties)
    if script and not parties.is_papers(script):
        return True
    if sys.argv[0] != "-m":
        return name != "-c" and not parties.is_papers(name)
    path = name.replace(".", os.sep)
    for file in (path + ".py", path):
        if os.path.exists(file):
            return not parties.is_papers(file)
    from importlib.util import find_spec

    return find_spec(name.partition(".")[0]) is None


def start_as_agents(parties: Parties) -> None:
    python = os.path.join(parties.agents_venv, "bin", "python")
    own = {"PATH": parties.agents_path, "VIRTUAL_ENV": parties.agents_venv}
    os.execve(python, [python, *command_line()[1:]], {**os.environ, **own})


def put_agents_packages_first(parties: Parties, sites: list[str]) -> None:
    version = os.path.basename(os.path.dirname(os.path.dirname(__file__)))
    if os.path.basename(os.path.dirname(sites[0])) != version:
        start_as_agents(parties)
    before = list(sys.path)
    for folder in sites:
        site.addsitedir(folder)
    added = [path for path in sys.path if path not in before]
    own = before.index(os.path.dirname(__file__))
    sys.path[:] = [*before[:own], *added, *before[own:]]


def watch_for_the_method(parties: Parties, name: str, sites: list[str]) -> None:
    """A process has one version of each package, so one that imports the method needs the agent's."""

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        if event == "exec":
            file = getattr(arguments[0], "co_filename", None)
        elif event == "import":
            file = arguments[1]
        else:
            return
        if not sites or not isinstance(file, str) or not os.path.isfile(file) or parties.is_papers(file):
            return
        try:
            # A worker of multiprocessing has taken over its parent's arguments, and its parent's packages.
            parent = os.path.abspath(sys.argv[0])
            with open(os.path.join(parties.home, parties.report), "a") as report:
                report.write(f"{name}\n{parent}\n")
        except OSError:
            # The evaluator has locked the workspace, so the harness can't be asked to start it again.
            sys.path[:0] = sites
            sites.clear()
            return
        os.write(2, b"This program imports the method, and is measured again with the agent's packages.\n")
        os._exit(1)

    sys.addaudithook(on_event)


def main() -> None:
    # The user's own folder of packages lies in the workspace, so it is the agent's.
    site.ENABLE_USER_SITE = False
    parties, name = Parties(), program_name()
    sites = parties.agents_sites()
    is_importer = {name, _EVERY_PROGRAM} & set(parties.importers) or not hasattr(sys, "addaudithook")
    if is_agents_program(parties, name):
        start_as_agents(parties)
    elif sites and is_importer:
        put_agents_packages_first(parties, sites)
    elif sites:
        watch_for_the_method(parties, name, sites)


if __name__ == "_sciworld_evaluator":
    main()
