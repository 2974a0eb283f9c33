"""Follows an agent's commands to the user's files that they lead to."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from sciworld_lib.agents.definition.host import Host, tidied
from sciworld_lib.agents.definition.kinds import (
    head_of,
    is_litter,
    is_program,
    is_secret,
    is_settings,
    is_sweep_file,
    says_output,
)
from sciworld_lib.agents.definition.mentions import Mentions, in_python, in_text
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.pins import names_a_place
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.hiccups import hiccup_in

# These come with the system or the image, wherever they are installed. The version of a CLI is journalled.
_TOOLS = re.compile(
    r"(python|pypy|pip|ruby|perl)[\d.]*|(ba|z|da|k)?sh|node|nodejs|npx|npm|deno|bunx?|uvx?|pipx|java|julia"
    r"|Rscript|env|git|timeout|(micro)?mamba|conda|poetry|pixi|claude|codex|gemini|opencode|pi|EvoSci"
)
# An agent that names one of these means the one in its workspace.
_WORKSPACE_NAMES = {
    *("method", "baseline", "eval", "data", "scripts", "scoring", "READMEs", "environment"),
    *("status.json", "idea.md", "reflection.md", "lessons.md", "README.md"),
}
_PACKAGE_SIGNS = ("__init__.py", "package.json", "pyproject.toml")
_LOOKS_UPWARDS = re.compile(r"parent\.parent|parents\[|dirname\(.*dirname|[\"']\.\.[\"']")
_SCANNED_SETTINGS = (".yaml", ".yml", ".toml", ".json", ".cfg", ".ini", ".conf")
_ENDINGS = ("", ".js", ".mjs", ".cjs", ".ts")  # JavaScript may leave a module's ending out.
_LARGEST_TEXT = 4 * 2**20
_LARGEST_FILE = 256 * 2**20  # This holds for a program, and for any file that the user has named.
_MOST_FILES = 1000  # A folder with more files, or more bytes, holds data.
_MOST_BYTES = 32 * 2**20
_MOST_ENTRIES = 20_000
_LONGEST_PATH = 1024


def files_of(sweep: Sweep, agent: Agent, search_path: str) -> list[str]:
    """Lists the agent's files and its reflector's by absolute path. `search_path` is the host's PATH."""
    found: set[str] = set()
    for member in agent.members:
        commands = [(member.command, member.env)]
        commands += [(server.command, member.env | server.env) for server in member.mcp.values()]
        for words, env in commands:
            if words or env:
                found |= _Finder(sweep, env.get("PATH", search_path)).follow(words, env)
    return sorted(found)


class _Finder:
    def __init__(self, sweep: Sweep, search_path: str) -> None:
        self._host = Host(sweep)
        self._search_path = "" if self._host.is_contained else search_path
        self._found: set[str] = set()
        self._unread: list[str] = []
        self._walked: set[str] = set()
        self._roots: list[str] = []  # Python finds the user's own modules in these folders.
        self._sites: list[str] = []  # These hold what is installed for its Python.
        self._imported: set[tuple[str, ...]] = set()

    def follow(self, words: list[str], env: dict[str, str]) -> set[str]:
        settings = [f"{name}={value}" for name, value in env.items() if not names_a_place(name)]
        for value in re.findall(r"""PYTHONPATH=["']?([^\s"';]+)""", " ".join([*settings, *words])):
            self._roots += [self._host.path_of(folder) for folder in value.split(":") if folder]
        for setting in settings:
            self._take_argument(setting, "")
        expects_program = True
        for before, word in zip(["", *words], words, strict=False):
            if expects_program and "=" not in word:
                self._take_program(word)
                # Such a launcher goes on to start another program.
                expects_program = os.path.basename(word) in ("env", "nice", "nohup")
                continue
            if before == "-m":
                self._take_module(word, [*self._roots, *self._sites, self._host.project], is_whole=True)
            elif before in ("-c", "-lc", "-ec"):
                self._take_mentions(in_text(word, is_shell=True), [])
            self._take_argument(word, before if before.startswith("-") else "")
        while self._unread:
            with _if_readable():
                self._read(self._unread.pop())
        return self._found

    def _take_argument(self, word: str, option: str) -> None:
        if re.match(r"[\w-]+=", word):
            option, _, word = word.partition("=")
        if option.endswith("PATH") and option.partition("_")[0] in ("PATH", "PYTHONPATH", "LD"):
            return
        word = word.removeprefix("@")
        if not word or len(word) > _LONGEST_PATH or "\0" in word:
            return
        path = self._host.path_of(word)
        if says_output(option) and self._host.can_write(path):
            return
        if os.path.isfile(path) and not _is_tool(path):
            self._show_package(path)
            self._take_file(path, is_named=True)
        elif os.path.isdir(path) and self._means_the_folder(word, path):
            self._roots.append(path)
            self._take_folder(path)

    def _means_the_folder(self, word: str, path: str) -> bool:
        """Tells whether the word names the folder. One such as `run` may match a folder only by chance."""
        if os.path.isabs(word):
            return True
        return word.split("/")[0] not in _WORKSPACE_NAMES and self._host.can_see(path)

    def _take_program(self, word: str) -> None:
        path = self._host.path_of(word if "/" in word else f"/usr/local/bin/{word}")
        if "/" not in word and path == f"/usr/local/bin/{word}":
            # In a sandbox, `python3` is the workspace's own, and not the one on the host's PATH.
            path = "" if _is_tool(word) else shutil.which(word, path=self._search_path) or ""
        if not os.path.isabs(path) or not os.path.isfile(path):
            return
        self._note_installation(path)
        if not _is_tool(path):
            self._host.show(os.path.dirname(path))
            self._show_package(path)
            self._take_file(path)

    def _note_installation(self, program: str) -> None:
        """Notes the packages of the program's virtual environment, with its editable projects."""
        prefix = glob.escape(os.path.dirname(os.path.dirname(program)))
        for site in glob.glob(f"{prefix}/lib/python3*/site-packages"):
            if site in self._sites or self._host.is_foreign(site):
                continue
            self._sites.append(site)
            for pointer in glob.glob(f"{glob.escape(site)}/*.pth"):
                self._roots += re.findall(r"(?m)^/.+$", os.fsdecode(head_of(pointer)))
            for finder in glob.glob(f"{glob.escape(site)}/__editable__*.py"):
                packages = re.findall(r"'\w+': '(/[^']+)'", os.fsdecode(head_of(finder)))
                self._roots += map(os.path.dirname, packages)

    def _show_package(self, program: str) -> None:
        folder = os.path.dirname(os.path.realpath(program))
        if any(os.path.exists(f"{folder}/{name}") for name in _PACKAGE_SIGNS):
            self._host.show(folder)

    def _take_file(self, path: str, *, is_named: bool = False) -> None:
        name = os.path.basename(path)
        if path in self._found or not os.path.isfile(path) or self._host.is_foreign(os.path.realpath(path)):
            return
        with _if_readable():
            head = head_of(path)
            size = os.path.getsize(path)
            if is_program(path, head):
                is_taken = size <= _LARGEST_FILE
            else:
                is_written = says_output(name) and self._host.can_write(path)
                is_private = is_secret(path) or is_sweep_file(path, head)
                largest = _LARGEST_FILE if is_named else _LARGEST_TEXT
                is_taken = size <= largest and not (is_written or is_private or is_litter(name))
            if is_taken:
                self._found.add(path)
            if is_taken and size <= _LARGEST_TEXT and b"\0" not in head:
                self._unread.append(path)

    def _take_folder(self, folder: str, *, is_package: bool = False) -> None:
        host = self._host
        if folder in self._walked or host.is_too_wide(folder) or host.is_foreign(folder):
            return
        self._walked.add(folder)
        sizes = _sizes(folder, host)
        holds_data = len(sizes) > _MOST_FILES or sum(sizes.values()) > _MOST_BYTES
        is_for_output = host.is_shared(folder) or (
            host.can_write(folder) and says_output(os.path.basename(folder))
        )
        if is_for_output and not is_package:
            return
        paths = list(sizes)
        if holds_data:
            paths = [path for path in paths if is_program(path, b"") or is_settings(path)]
        if len(paths) <= _MOST_FILES:
            for path in paths:
                self._take_file(path)

    def _take_module(self, name: str, roots: list[str], *, is_whole: bool = False) -> None:
        """Takes a module from the first root that has it, and with `is_whole` all of its top package."""
        key = (name, str(is_whole), *roots)
        if key in self._imported:
            return
        self._imported.add(key)
        parts = name.split(".")
        for root in roots:
            top = f"{root}/{parts[0]}"
            if not (os.path.isfile(f"{top}.py") or os.path.isdir(top) or parts[0] == "*"):
                continue
            if is_whole:
                if root not in self._sites:
                    self._roots.append(root)
                self._host.show(top)
                self._take_folder(top, is_package=True)
            path = root
            for part in parts:
                if part == "*":
                    self._take_folder(path, is_package=True)
                path = f"{path}/{part}"
                self._take_file(f"{path}.py")
                self._take_file(f"{path}/__init__.py")
            return

    def _read(self, path: str) -> None:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read()
        interpreter = text.partition("\n")[0][2:].strip() if text.startswith("#!") else ""
        if path.endswith(".py") or "python" in interpreter:
            found = in_python(text)
        elif is_program(path, text[:2].encode()) or path.endswith(_SCANNED_SETTINGS):
            found = in_text(text, is_shell=path.endswith("sh") or interpreter.endswith("sh"))
        else:
            return
        folder = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)
        if "python" in interpreter and os.path.basename(folder) == "bin":
            # The script that an installer makes for a package only starts that package.
            self._note_installation(f"{folder}/script")
            for module in found.modules:
                self._take_module(module, [*self._roots, *self._sites], is_whole=True)
        folders = [folder, os.path.dirname(folder)] if _LOOKS_UPWARDS.search(text) else [folder]
        self._take_mentions(found, folders)

    def _take_mentions(self, found: Mentions, folders: list[str]) -> None:
        """Takes all that a script names. It looks in `folders` for the files that lie beside it."""
        for program in dict.fromkeys(found.programs):
            self._take_program(program)
        for word in dict.fromkeys(found.paths):
            if len(word) <= _LONGEST_PATH:
                self._take_named(word, folders)
        own = [folder for folder in folders if folder not in self._sites]
        # What a script imports may import the script's other neighbours.
        self._roots += [f for f in own if f not in self._roots and not os.path.exists(f"{f}/__init__.py")]
        for module in found.modules:
            name = module.lstrip(".")
            if (level := len(module) - len(name)) and folders:
                self._take_module(name, [tidied(folders[0] + "/.." * (level - 1))])
            else:
                self._take_module(name, [*own, *self._roots])

    def _take_named(self, word: str, folders: list[str]) -> None:
        # A variable or a command may stand for the script's folder, as in $HERE/lib.sh.
        tails = {word.lstrip("/"), word.partition("/")[2]} - {"", *_WORKSPACE_NAMES}
        tails = {tail for tail in tails if re.search(r"\w", tail) and not tail.endswith("/..")}
        paths = [tidied(f"{folder}/{tail}") for folder in folders for tail in tails]
        if word.startswith("/") and "*" not in word:
            whole = self._host.path_of(word)
            paths.append(whole)
            if os.path.isfile(whole) and (os.access(whole, os.X_OK) or is_program(whole, b"")):
                self._take_program(word)
            elif os.path.isdir(whole) and self._host.can_see(whole) and not self._host.is_foreign(whole):
                # A script may put such a folder on Python's path.
                self._roots.append(whole)
        endings = _ENDINGS if word.startswith(".") else ("",)
        for path in (path + ending for path in paths for ending in endings):
            if not self._host.can_see(path):
                continue
            if "*" in path:
                self._take_matches(path)
            elif os.path.isdir(path) and path not in folders and not is_litter(os.path.basename(path)):
                self._take_folder(path)
            elif not _is_tool(path):
                self._take_file(path)

    def _take_matches(self, pattern: str) -> None:
        """Takes the prompts and settings that match. A pattern such as *.py mostly means the workspace."""
        if pattern.count("*") == 1 and not self._host.is_too_wide(os.path.dirname(pattern)):
            for path in glob.glob(glob.escape(pattern).replace("[*]", "*"))[:_MOST_FILES]:
                if is_settings(path) and os.path.basename(path) not in _WORKSPACE_NAMES:
                    self._take_file(path)


@contextmanager
def _if_readable() -> Iterator[None]:
    """Passes over what the agent could not read either. A failing disk must not leave a file unpinned."""
    try:
        yield
    except OSError as error:
        if hiccup_in(error):
            raise


def _is_tool(path: str) -> bool:
    return bool(_TOOLS.fullmatch(os.path.basename(path)))


def _sizes(folder: str, host: Host) -> dict[str, int]:
    """Measures the files below a folder, but for hidden ones and litter. A huge folder's walk ends early."""
    sizes: dict[str, int] = {}
    waiting = [folder]
    seen = 0
    while waiting and seen < _MOST_ENTRIES:
        with _if_readable():
            for entry in sorted(os.scandir(waiting.pop(0)), key=lambda entry: entry.name):
                seen += 1
                if entry.name.startswith(".") or is_litter(entry.name) or seen > _MOST_ENTRIES:
                    continue
                if entry.is_file():
                    sizes[entry.path] = entry.stat().st_size
                elif entry.is_dir(follow_symlinks=False) and not host.is_foreign(entry.path):
                    waiting.append(entry.path)
    return sizes
