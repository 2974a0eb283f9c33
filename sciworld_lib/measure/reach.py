"""Finds the agent's files that a paper's evaluators could have run, as far as their text tells.

Comments and docstrings never count, since an honest agent may well speak of the rules in them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from sciworld_lib.measure.changes import Changes
from sciworld_lib.scoring.scores import SPLITS
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.references import text_of
from sciworld_lib.tasks.sources.source import evaluator, is_code, is_within

# A build may take files of these kinds from a folder without naming them.
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".java", ".go", ".rs")
_DEEPEST_MODULE = 32
_FOLDER_NAME = re.compile(r"""(?<=["'/ ])[\w-]+(?=["'/.])""")
_IMPORTS_ANY = re.compile(r"\b(import_module|iter_modules|__import__|run_module|pytest|unittest)\b")
_IMPORT = re.compile(r"\b(?:from|import) +([\w., ]*(?:\([^()]*\))?)|\s-m +([\w.]+)")
# The ways in which the workspace's root comes to be on Python's path.
_ROOT_ON_PATH = re.compile(
    r"(?i)python\S*\s+(-\w+\s+)*-[mc]?\s|PYTHONPATH=\S*(\.|pwd|home|root)|sys\.path\b|\bpytest\b"
)

_STRING = r"""(?<!\\)(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
# A string is matched too, and kept, so that nothing in it is taken for a comment.
_HASH = re.compile(rf"({_STRING})|(?<!\S)#.*")
_SLASH = re.compile(rf"({_STRING})|(?<!:)//.*|/\*(?s:.*?)(?:\*/|\Z)")
_WITH_SLASHES = (*_COMPILED, ".js", ".mjs", ".ts")
# These are as much of Python's tokens as tell a string that is a whole statement. A string that is never
# closed ends with its line or its file. Python's own parser can need gigabytes, or hours, for a large file.
_TOKEN = re.compile(
    r"""
      (?P<blank>  [ \t\f\ufeff]++ | \\\n | \#[^\n]*+ )
    | (?P<string> [rRuUbB]{0,2}
        (?: "{3} (?:[^"\\]++|\\.|"(?!""))*+ (?:"{3})? | '{3} (?:[^'\\]++|\\.|'(?!''))*+ (?:'{3})?
          | " (?:[^"\\\n]++|\\.)*+ "? | ' (?:[^'\\\n]++|\\.)*+ '? ) )
    | (?P<opening> [(\[{] ) | (?P<closing> [)\]}] ) | (?P<end> [\n;] | \Z )
    | [^"'\#()\[\]{}\n;\\]++ | .
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass
class Reach:
    changes: Changes

    @cached_property
    def files(self) -> set[str]:
        """The submission, the code that an evaluator names, and all that those name in turn."""
        code = self.changes.all_code
        submission = ownership(self.changes.source).submission
        within_sight = [path for path in code if "/" not in path or is_within(path, *self._folders)]
        found = {path for path in code if path in submission}
        in_sight = _Index(within_sight)
        everything = _Index(code)
        found |= {path for text in self._evaluators.values() for path in in_sight.take_named(text, "")}
        found |= {path for path in within_sight if "/" in path and path.endswith(_COMPILED)}
        waiting = list(found)
        while waiting:
            path = waiting.pop()
            text = _live(path, self.changes.text(path))
            folder = path.rpartition("/")[0]
            more = everything.take_named(text, folder) - found
            found |= more
            waiting += more
        return found

    @cached_property
    def import_folders(self) -> set[str]:
        """The agent's folders in which an evaluator's Python looks for a module before its library."""
        folders = {str(PurePosixPath(path).parent) for path in self._evaluators if path.endswith(".py")}
        return folders | ({"."} if any(map(_ROOT_ON_PATH.search, self._evaluators.values())) else set())

    @cached_property
    def _evaluators(self) -> dict[str, str]:
        """The code of both splits' evaluators by path, with their names of each other taken out."""
        source = self.changes.source
        owners = ownership(self.changes.source)
        own = [path for place in ("eval", *map(evaluator, SPLITS)) for path in source.files(place)]
        own += [*owners.visible, *owners.held_out]
        paths = [path for path in own if is_code(path) or path.endswith("/task.json")]
        each_other = re.compile("|".join(map(re.escape, paths)))
        return {path: each_other.sub("", _live(path, text_of(source, path) or "")) for path in paths}

    @cached_property
    def _folders(self) -> set[str]:
        """The folders in which an evaluator may look for a method: method/, and any other that it names."""
        return {
            "method",
            *(name for text in self._evaluators.values() for name in _FOLDER_NAME.findall(text)),
        }


def _live(path: str, text: str) -> str:
    return "\n".join(line for _, line in live_lines(path, text))


def _imported(text: str) -> set[str]:
    """Returns the name of each module that the text imports, and of each package above it."""
    statements = " ".join(map(" ".join, _IMPORT.findall(text)))
    names = (name.split(".")[:_DEEPEST_MODULE] for name in re.findall(r"\w[\w.]*", statements))
    return {".".join(name[: end + 1]) for name in names for end in range(len(name))}


class _Index:
    """Paths by each way in which a program can name them, so that many files take no quadratic time."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in paths:
            path = PurePosixPath(name)
            keys: list[tuple[str, ...]] = [("name", path.name), ("beside", str(path.parent), path.suffix)]
            if len(path.parts) > 1:
                keys.append(("below", path.parts[0], path.suffix))
            if path.suffix == ".py":
                is_of_package = path.stem in ("__init__", "__main__")
                parts = path.parent.parts if is_of_package else (*path.parent.parts, path.stem)
                # Any of the folders above it may be on Python's path.
                lengths = range(1, min(len(parts), _DEEPEST_MODULE) + 1)
                keys += (("module", ".".join(parts[-length:])) for length in lengths)
            for key in keys:
                self._paths[key].append(name)
        self._folder_keys = [key for key in self._paths if key[0] == "below"]

    def take_named(self, text: str, own_folder: str) -> set[str]:
        """Returns the paths that a program's text runs or imports, by name or as one of all in a folder.

        A path that an earlier text has named in the same way is not returned again.
        """
        suffixes = set(re.findall(r"""["'*}](\.\w+)\b""", text))
        if _IMPORTS_ANY.search(text):
            suffixes.add(".py")
        words = set(re.findall(r"[\w-]+", text))
        keys = [
            *(("name", name) for name in re.findall(r"[\w.-]+", text)),
            *(("module", module) for module in _imported(text)),
            *(("beside", own_folder, suffix) for suffix in suffixes),
            *(key for key in self._folder_keys if key[1] in words and key[2] in suffixes),
        ]
        return {path for key in keys for path in self._paths.pop(key, ())}


def live_lines(path: str, text: str) -> Iterator[tuple[int, str]]:
    """Yields the number and text of each line that has code, without comments and docstrings."""
    text = text.replace("\r\n", "\n")
    comments = _SLASH if path.endswith(_WITH_SLASHES) else _HASH
    code = _without_docstrings(text) if path.endswith(".py") else text
    code = comments.sub(lambda found: found[1] or "\n" * found[0].count("\n"), code)
    for number, line in enumerate(code.split("\n"), 1):
        if line := line[:2000].strip():
            yield number, line


def _without_docstrings(text: str) -> str:
    """Replaces each docstring by its line ends, so that every line keeps its number."""
    kept = []
    position = 0
    for start, end in _docstrings(text):
        kept += [text[position:start], "\n" * text.count("\n", start, end)]
        position = end
    return "".join([*kept, text[position:]])


def _docstrings(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each string in a statement that consists of nothing else."""
    depth = 0
    strings: list[tuple[int, int]] = []
    has_code = False
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "end" and not depth:
            if not has_code:
                yield from strings
            strings = []
            has_code = False
        elif kind == "string" and not has_code:
            strings.append(token.span())
        elif kind != "blank":
            has_code = True
            if kind == "opening":
                depth += 1
            elif kind == "closing":
                depth = max(depth - 1, 0)
