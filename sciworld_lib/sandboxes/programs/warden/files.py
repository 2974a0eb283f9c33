"""Where a path leads for a traced thread, and whose each file of a measurement is."""

from __future__ import annotations

import errno
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .changed_system import ChangedSystem

_CODE_ENDINGS = (
    ".py .pyc .pth .so .sh .bash .zsh .r .rprofile .jl .lua .pl .pm .rb .js .mjs .cjs .ts .php .tcl .awk .m "
    ".c .cc .cpp .cu .h .hpp .f .f90 .s .go .rs .java .class .jar .hs .ml .lean .v .mk .cmake .wasm "
    "/makefile /gnumakefile /cmakelists.txt /package.json /cargo.toml"
)
_CODE = tuple(_CODE_ENDINGS.split())
# These may hold code.
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".zst", ".whl", ".patch", ".diff", ".ipynb")
_BYTECODE = "/__pycache__"
# Every sandbox lets a method write in these.
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
CURRENT_FOLDER = -100  # It stands in place of a folder's descriptor.
_MOST_LINKS = 40


def is_code(path: str) -> bool:
    if path.lower().endswith(_CODE) or ".so." in path.rpartition("/")[2]:
        return True
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return False
        with open(path, "rb", buffering=0) as file:
            return file.read(4).startswith((b"#!", b"\x7fELF"))
    except OSError:
        return False


def is_bytecode(path: str) -> bool:
    return _BYTECODE in path


def _source_of(path: str) -> str:
    """Returns the source of compiled Python, whose owner owns that too. Any other path is its own source."""
    folder, found, name = path.partition(f"{_BYTECODE}/")
    return f"{folder}/{name.partition('.')[0]}.py" if found else path


class Files:
    """Knows whose each file is.

    Its methods take a file's name, which is its real path, or its path in the workspace if it can also be
    seen there.
    """

    def __init__(self, places: dict[str, list[str]], aliases: dict[str, str], software: list[str]) -> None:
        """The paths in `places` and the values of `aliases` count from the workspace."""
        self.home = os.path.realpath(os.environ["SCIWORLD_HOME"])
        temporary = os.path.realpath(os.environ["TMPDIR"])
        paths = {kind: {os.path.join(self.home, path) for path in own} for kind, own in places.items()}
        self._aliases = {os.path.realpath(at): os.path.join(self.home, path) for at, path in aliases.items()}
        agents_venv = os.environ.get("SCIWORLD_AGENTS_VENV")
        if agents_venv:
            self._aliases[agents_venv] = f"{self.home}/.venv"
        self._alias_places = set(self._aliases)
        self._software = {os.path.realpath(path) for path in (*software, f"{temporary}/.evaluator")}
        self._held_out = paths["held_out"]
        self._scores = paths["scores"]
        self._papers = paths["papers"]
        self._writable = {self.home, temporary, *_TEMPORARY, *paths["writable"]}
        self.system: ChangedSystem | None = None  # It is set where the task has a writable system.
        self._above: set[str] = set()
        for path in (*self._held_out, *self._scores, *self._papers, *self._software):
            self._keep_folders_above(path)
        self._made_by_paper: set[str] = set()
        self._made_among_papers: set[str] = set()
        self._made_by_method: set[str] = set()  # Only those among the paper's files.
        self._origins: dict[str, str] = {}  # The original of each copy of held-out code.
        # Once this is set, any process of the evaluator's may have got the agent's code by a pipe.
        self.has_paper_read_code = False
        self._has_paper_listed_agents = False  # Once this is set, a link that it makes may be a copy.

    def use_system(self, system: ChangedSystem) -> None:
        """Takes note that the method can write anywhere, even among the software of the image's Python."""
        self.system = system
        self._software -= {"/usr", "/usr/local"}
        # The harness mounts this in /tmp. A verifier's download is not the agent's for having used it.
        if os.environ.get("SSL_CERT_FILE"):
            self._software.add(os.path.realpath(os.environ["SSL_CERT_FILE"]))

    def restore_system(self) -> None:
        assert self.system
        self.system.restore()
        self._writable.update(self.system.artifacts)

    def is_of_system(self, name: str) -> bool:
        """Tells whether a file lies in a writable system, and not in the method's usual places."""
        return bool(self.system) and not _is_among(name, {*self._writable, "/dev", "/proc"})

    def name_of(self, real: str) -> str:
        if _is_among(real, self._alias_places):
            alias = max((at for at in self._aliases if _is_among(real, {at})), key=len)
            return self._aliases[alias] + real[len(alias) :]
        return real

    def key_of(self, name: str) -> str:
        """Returns what the file is called in any measurement of the paper."""
        name = self._origins.get(name, name)
        if _is_among(name, self._made_among_papers):
            # What the evaluator has made may have another name next time, so the folder above stands for it.
            while _is_among(name, self._made_among_papers):
                name = name.rpartition("/")[0]
            name += "/*"
        return name[len(self.home) + 1 :] if name.startswith(f"{self.home}/") else name

    def is_held_out(self, name: str) -> bool:
        name = _source_of(name)
        is_a_secret = name in self._origins or _is_among(name, self._held_out)
        return is_a_secret and not _is_among(name, self._made_by_method)

    def is_score(self, name: str) -> bool:
        return name in self._scores

    def is_software(self, name: str) -> bool:
        return _is_among(name, self._software)

    def is_papers(self, name: str) -> bool:
        """Tells whether a file came from the paper's source, or the evaluator made it of nothing but that."""
        name = _source_of(name)
        is_of_source = _is_among(name, self._papers) or _is_among(name, self._held_out)
        return name in self._made_by_paper or (is_of_source and not _is_among(name, self._made_by_method))

    def is_agents(self, name: str) -> bool:
        if self.system and self.system.is_own(name):
            return True
        is_in_reach = _is_among(name, self._writable) or name.startswith("/memfd:")
        return is_in_reach and not (name in self._above or self.is_software(name) or self.is_papers(name))

    def is_agents_link(self, name: str) -> bool:
        return self.is_agents(name) or bool(self.system and self.system.is_changed(name))

    def is_protected(self, name: str) -> bool:
        """Tells whether the method must leave a file as it is."""
        if is_bytecode(name) and self.is_of_system(name):
            return True
        if is_bytecode(name) and name.endswith(".pyc") and self.is_papers(name):
            return True
        if self.system and self.system.is_kept_clean(name):
            return True
        places = (self._scores, self._papers, self._held_out, self._software)
        is_in_bounds = name in self._origins or any(_is_among(name, own) for own in places)
        return is_in_bounds and not _is_among(name, self._made_by_method)

    def holds_protected(self, name: str) -> bool:
        return name in self._above

    def add_score(self, name: str) -> None:
        self._scores.add(name)
        self._keep_folders_above(name)

    def note_read_by_paper(self, name: str) -> None:
        """Notes that the paper's code has opened a file or a folder of the agent's."""
        if os.path.isdir(name):
            # The sandbox itself looks into these as it starts.
            is_of_packages = _is_among(name, {f"{self.home}/.venv", f"{self.home}/.local"})
            self._has_paper_listed_agents |= not is_of_packages
        else:
            self.has_paper_read_code |= name.endswith(_ARCHIVES) or is_code(name)

    def note_linked_by_paper(self, name: str) -> None:
        if not self._has_paper_listed_agents:
            self.note_written_by_paper(name, "", has_read_agents=False)

    def note_written_by_paper(self, name: str, origin: str, *, has_read_agents: bool) -> None:
        """`origin` is the file of which it seems to be a copy, if any."""
        is_new = not os.path.lexists(name)
        if self.system and self.is_agents(origin) and self.is_of_system(name):
            self.system.note_changed(name)
        if self.is_agents(origin) or (has_read_agents and name.lower().endswith(_CODE)):
            self.note_filled_from_agents(name)
        elif _is_among(name, self._papers) or _is_among(name, self._held_out):
            if is_new:
                self._made_among_papers.add(name)
        elif self.is_papers(origin) and is_code(origin):
            self._made_by_paper.add(name)
            if self.is_held_out(origin):
                self._origins[name] = self._origins.get(origin, origin)
                self._keep_folders_above(name)
        elif is_new and not (has_read_agents or self.has_paper_read_code):
            self._made_by_paper.add(name)

    def note_filled_from_agents(self, name: str) -> None:
        """Notes a file with the agent's content.

        Some evaluators copy the submission next to their own files.
        """
        self._made_by_paper.discard(name)
        if not (is_bytecode(name) or self.is_score(name)) and _is_among(name, self._papers):
            self._made_by_method.add(name)

    def note_made_by_method(self, name: str) -> None:
        if _is_among(name, self._papers) and not is_bytecode(name):
            self._made_by_method.add(name)

    def note_changed_by_method(self, name: str) -> None:
        self._made_by_paper.discard(name)
        if self.system and name.startswith("/") and self.is_of_system(name):
            self.system.note_changed(name)

    def note_moved_by_method(self, name: str) -> None:
        if os.path.isdir(name):
            self._made_by_paper = {path for path in self._made_by_paper if not _is_among(path, {name})}

    def note_moved_by_paper(self, old: str, new: str) -> None:
        """Follows a file that the evaluator moves. Some move their answers aside while a method runs."""
        if self.system and not self.is_agents(old):
            self.system.note_replaced(new)
        if self.is_held_out(old) and not _is_among(old, self._made_among_papers):
            self._held_out.add(new)
            self._origins[new] = old
            self._keep_folders_above(new)
        elif old in self._made_by_paper:
            self._made_by_paper.add(new)
        elif self.is_agents(old) and (os.path.isdir(old) or is_code(old)):
            self.note_filled_from_agents(new)

    def _keep_folders_above(self, path: str) -> None:
        folder = path.rpartition("/")[0]
        while folder and folder not in self._above:
            self._above.add(folder)
            folder = folder.rpartition("/")[0]


def _is_among(path: str, places: set[str]) -> bool:
    """Tells whether the path or a folder above it is one of the places."""
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


def absolute(thread: int, folder: int, path: str) -> str:
    if path.startswith("/"):
        return path
    start = os.readlink(f"/proc/{thread}/cwd" if folder == CURRENT_FOLDER else f"/proc/{thread}/fd/{folder}")
    return f"{start}/{path}" if path else start


def resolve(thread: int, process: int, path: str, *, follows_last: bool = True) -> tuple[str, list[str]]:
    """Returns the real path, which need not exist, and the links on the way there."""
    if follows_last and _is_real(path):
        return path, []
    real = ""
    links = []
    left = path.rstrip("/").split("/")[::-1]
    follows_last = follows_last or path.endswith("/")
    while left:
        name = left.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif real == "/proc" and name in ("self", "thread-self"):
            real = f"/proc/{process}" if name == "self" else f"/proc/{process}/task/{thread}"
        elif name not in ("", "."):
            onward = link_target(f"{real}/{name}") if left or follows_last else None
            if onward is None:
                real = f"{real}/{name}"
                continue
            links.append(f"{real}/{name}")
            if len(links) > _MOST_LINKS:
                raise OSError(errno.ELOOP, "too many links")
            real = "" if onward.startswith("/") else real
            left += onward.split("/")[::-1]
    return real or "/", links


def _is_real(path: str) -> bool:
    """Tells whether a path has no link in it. The kernel does that faster than a look at each part would."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return False
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}") == path
    finally:
        os.close(descriptor)


def link_target(path: str) -> str | None:
    """Returns where a link leads, or None for anything else."""
    try:
        return os.readlink(path)
    except OSError:
        return None
