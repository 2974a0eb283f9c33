"""Says whose a file is, by the settings that enter.sh wrote and by what the agent's installers recorded."""

from __future__ import annotations

import os
import sys

from . import warden

# The paper's code. Its private part is the evaluator's program and the held-out code.
PAPER = "paper"
PRIVATE = "private"
# The base Python and the paper's packages, or the agent's own version of one of those packages.
LIBRARY = "library"
# Somebody else's package that the agent installed, and all else.
INSTALLED = "installed"
AGENT = "agent"
PAPERS = (PAPER, PRIVATE)
AGENTS = (INSTALLED, AGENT)

OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SITE = os.path.dirname(OWN_FOLDER)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# The warden takes a program that starts like this for a part of a pool.
_WORKER_STARTS = ("from multiprocessing.", "from joblib.", "joblib.externals.loky.", "from loky.", "loky.")
_CODE = (".py", ".pyc", ".sh", ".so", ".ini", ".toml", ".cfg")
_NOT_A_PACKAGE = ("pip.py", "pip-", "sciworld-", "_virtualenv", "__pycache__")
# Of a larger file only the size is compared, since hashing it would slow the measurement.
_LARGEST_HASHED = 32 << 20


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in path


def command_line() -> list[str]:
    if hasattr(sys, "orig_argv"):
        return sys.orig_argv
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def _is_worker() -> bool:
    """Tells whether multiprocessing or loky started this interpreter."""
    words = command_line()
    programs = {word for option, word in zip(words, words[1:]) if option in ("-c", "-m")}
    return any(program.startswith(_WORKER_STARTS) for program in programs)


IS_WORKER = _is_worker()


class Parties:
    def __init__(self) -> None:
        with open(os.path.join(SITE, "settings"), "rb") as file:
            settings = os.fsdecode(file.read()).split("\0")
        entry, self.home, self.agents_venv, self.agents_path, packages, lists = settings[:6]
        self.entry_process = int(entry)
        self.report, papers, importers = lists.split("\n\n")[:3]
        self.importers = importers.split("\n")
        self._homes = {os.path.abspath(self.home), os.path.realpath(self.home)}
        # The nearest of these places above a file decides whose it is.
        self._places: dict[str, str] = {}
        self._add_places(AGENT, self.home, self.agents_venv)
        self._add_places(LIBRARY, sys.prefix, sys.base_prefix, packages or sys.prefix)
        for home in self._homes:
            for path in filter(None, papers.split("\n")):
                self._places[os.path.join(home, path)] = PAPER
        self._answers: dict[str, str] = {}
        self.has_packages = bool(packages)
        self.sites = self._agents_sites()

    def _add_places(self, party: str, *folders: str) -> None:
        for folder in folders:
            self._places[os.path.abspath(folder)] = party
            self._places[os.path.realpath(folder)] = party

    def _agents_sites(self) -> list[str]:
        """Lists the agent's folders of packages that are not empty."""
        found = []
        for root in (self.agents_venv, os.path.join(self.home, ".local")):
            for version in listing(os.path.join(root, "lib")):
                folder = os.path.join(root, "lib", version, "site-packages")
                if any(name != "pip" and not name.startswith(_NOT_A_PACKAGE) for name in listing(folder)):
                    found.append(folder)
        return found

    def owner(self, path: str) -> str:
        """Returns PAPER, LIBRARY or AGENT."""
        path = place = os.path.abspath(path)
        while place and place not in self._places:
            place = place.rpartition(os.sep)[0]
        party = self._places.get(place, AGENT)
        # Data in the workspace is judged by its place alone, since each question takes a system call.
        if party == LIBRARY or self.site_of(path) or (place and not path.endswith(_CODE)):
            return party
        if path not in self._answers:
            self._answers[path] = self._ask_warden(path) or party
        return self._answers[path]

    def _ask_warden(self, path: str) -> str | None:
        """Asks the warden, which knows where the paper's folders are mounted and who has made a new file."""
        is_agents = warden.is_agents(path)
        # It answers for the target of a link, which the agent may have aimed at any of the paper's files.
        if is_agents is None or self.shorten(os.path.realpath(path)) != self.shorten(path):
            return None
        if is_agents:
            return AGENT
        # An image or a cluster may have packages outside its Python's own folder.
        return LIBRARY if "-packages" + os.sep in path else PAPER

    def holds_papers_code(self, folder: str) -> bool:
        start = os.path.abspath(folder) + os.sep
        return self.owner(folder) == PAPER or any(
            party == PAPER and place.startswith(start) and place.endswith(".py")
            for place, party in self._places.items()
        )

    def site_of(self, path: str) -> str | None:
        """Returns the agent's folder of packages in which the file lies, if any."""
        return next((site for site in self.sites if path.startswith(site + os.sep)), None)

    def shorten(self, path: str) -> str:
        """Returns a file's path in the workspace, or else its whole path."""
        path = os.path.abspath(path)
        return next((path[len(home) + 1 :] for home in self._homes if path.startswith(home + os.sep)), path)

    def is_held_out(self, path: str) -> bool:
        return (self.shorten(path) + "/").startswith("eval/test/")

    def is_private(self, path: str) -> bool:
        """Tells whether only the evaluator may import a file.

        A method may import a held-out module that the visible evaluator has under the same name.
        """
        twin = self.shorten(path).replace("eval/test/", "eval/train/", 1)
        return self.is_held_out(path) and not os.path.exists(os.path.join(self.home, twin))


class Installations:
    """Compares the files of the agent's packages with what their installer recorded."""

    def __init__(self, parties: Parties) -> None:
        self._parties = parties
        # For each installed file: the rest of its line in RECORD, and whether an index supplied it.
        self._records: dict[str, tuple[str, bool]] = {}
        self._folders_read: set[str] = set()
        self._needed_by_libraries: set[str] = set()

    def is_listed(self, path: str) -> bool:
        return path in self._read()

    def is_changed(self, path: str) -> bool:
        import base64
        import hashlib

        digest, _, size = self._read().get(path, ("", False))[0].partition(",")
        algorithm, _, expected = digest.partition("=")
        if algorithm not in hashlib.algorithms_guaranteed:
            return False
        if size.isdigit() and int(size) > _LARGEST_HASHED:
            return os.path.getsize(path) != int(size)
        with open(path, "rb") as file:
            found = hashlib.new(algorithm, file.read())
        # A few builders write the digest in hexadecimal.
        forms = (base64.urlsafe_b64encode(found.digest()).decode().rstrip("="), found.hexdigest())
        return expected.rstrip("=") not in forms

    def party(self, path: str) -> str:
        """Returns whose code an unchanged file in one of the agent's folders of packages is."""
        if not self.is_listed(path):
            return AGENT
        if self.stands_in(path):
            return LIBRARY
        is_from_an_index = self._read()[path][1]
        if not is_from_an_index:
            return AGENT
        # Where the paper has no packages of its own, the evaluator uses the agent's.
        return INSTALLED if self._parties.has_packages else LIBRARY

    def is_vendored(self, path: str) -> bool:
        """Tells whether a file came unchanged from an index to another folder, as by pip's --target."""
        for folder in list(sys.path):
            if isinstance(folder, str) and path.startswith(os.path.abspath(folder) + os.sep):
                self._read_folder(os.path.abspath(folder))
        is_from_an_index = self._records.get(path, ("", False))[1]
        return is_from_an_index and not self.is_changed(path)

    def stands_in(self, path: str) -> bool:
        """Tells whether the paper has this file's package too, or has one whose stand-in needs it."""
        package = self.package(path)
        folders = (folder for folder in sys.path if self._parties.owner(folder) == LIBRARY)
        return package in self._needed_by_libraries or any(
            os.path.exists(os.path.join(folder, package)) for folder in folders
        )

    def note_as_needed(self, path: str) -> None:
        if self.party(path) == INSTALLED:
            self._needed_by_libraries.add(self.package(path))

    def package(self, path: str) -> str:
        """Returns the name of the file or folder that lies directly in the folder of packages."""
        return path[len(self._parties.site_of(path) or "") + 1 :].partition(os.sep)[0]

    def _read(self) -> dict[str, tuple[str, bool]]:
        for site in self._parties.sites:
            self._read_folder(site)
        return self._records

    def _read_folder(self, folder: str) -> None:
        if folder in self._folders_read:
            return
        for name in listing(folder):
            if name.endswith(".dist-info"):
                self._records.update(_read_record(folder, os.path.join(folder, name)))
        self._folders_read.add(folder)


def _read_record(site: str, folder: str) -> dict[str, tuple[str, bool]]:
    try:
        with open(os.path.join(folder, "RECORD"), "rb") as file:
            lines = os.fsdecode(file.read()).splitlines()
    except OSError:
        return {}
    is_from_an_index = not os.path.exists(os.path.join(folder, "direct_url.json"))
    rows = (line.partition(",") for line in lines)
    return {site + os.sep + path: (rest, is_from_an_index) for path, _, rest in rows}
