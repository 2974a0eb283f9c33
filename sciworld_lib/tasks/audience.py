"""Who gets each file that a paper's setup.sh or its data steps have made (docs/data.md)."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath

from sciworld_lib.environments.closures import (
    NAMED_LIKE_ANSWERS,
    NAMED_LIKE_HELD_OUT,
    OUTPUT_FOLDERS,
    live_text,
)
from sciworld_lib.environments.rewriting import is_code
from sciworld_lib.environments.source import BASELINE, DOWNLOAD, METHOD, Source, evaluator, is_within
from sciworld_lib.environments.stores import HELD_OUT, OF_THE_METHOD, OF_THE_SOFTWARE, VISIBLE
from sciworld_lib.environments.workspace import given_files
from sciworld_lib.tasks.ownership import briefing_text, ownership

_SAYS_NOTHING = frozenset({"data", "downloads", "eval", "home", "user", *OUTPUT_FOLDERS})
# A word counts if it is a part of a path, has an extension, or is all of a line, as Python's texts are here.
_NAME = re.compile(r"(?m)(?<![\w.*-])(?:[\w.*-]+(?=/)|(?<=/)[\w.*-]+|[\w*-]+\.[\w.*-]*[\w*]|^[\w.*-]+$)")
_VARIABLE = re.compile(r"\$?\{[^{}]*\}|\$\w+|%[sd]|<\w+>")
_MAKES_DATA = re.compile(r"(^|/)(prep|build|make|split|scrub|extract|convert|fetch|download)[^/]*$")
_SHORTEST_PATTERN = 3


class _Names:
    """The names of files and folders that some code mentions. A star stands for a variable."""

    def __init__(self, texts: Iterable[str]) -> None:
        found = (name for text in texts for name in _NAME.findall(_VARIABLE.sub("*", text)))
        self._words = {name.strip(".") for name in found}
        stems = {word: word.partition(".")[0].replace("*", "") for word in self._words if "*" in word}
        self._patterns = [word for word, stem in stems.items() if len(stem) >= _SHORTEST_PATTERN]
        self.fits = cache(self._fits)

    def has(self, name: str) -> bool:
        return name in self._words

    def _fits(self, name: str) -> bool:
        return self.has(name) or any(fnmatchcase(name, pattern) for pattern in self._patterns)


def _held_out_evaluator(source: Source) -> list[str]:
    """Without the code beside it that only makes data, which names the visible files as well."""
    reached = list(source.files(evaluator("test")))
    others = [path for path in source.files("eval/test") if is_code(path, b"")]
    for path in reached:
        words = set(re.findall(r"\w+", live_text(source, path)))
        reached += (other for other in others if other not in reached and PurePosixPath(other).stem in words)
    return reached


class Audience:
    """`steps` is the code that made the files. What it names proves nothing, as it handles both splits."""

    def __init__(self, source: Source, steps: str) -> None:
        def is_a_step(path: str) -> bool:
            may_be_one = path == BASELINE or bool(_MAKES_DATA.search(path))
            return path == DOWNLOAD or (may_be_one and path.rpartition("/")[2] in steps)

        def texts(paths: Iterable[str]) -> list[str]:
            return [live_text(source, path) for path in paths if is_code(path, b"") and not is_a_step(path)]

        everyones = [*texts(given_files(source, "innovate", is_paper=False).values()), briefing_text(source)]
        owners = ownership(source)
        self._everyones = _Names(everyones)
        methods = [*source.files("method"), *source.files(METHOD), *owners.submission]
        self._visible = _Names([*everyones, *texts(methods)])
        held_out = [*_held_out_evaluator(source), *owners.held_out]
        self._held_out = _Names(texts(held_out))
        self._has_held_out = bool(held_out) and not source.spec.format

    def part_of(self, path: str, *, is_raw: bool, is_of_setup: bool, clones: Collection[str]) -> str:
        """`is_raw` says that a step which handled held-out files read it, or made it in passing."""
        if is_within(path, "eval/test"):
            return HELD_OUT
        # A repository that was cloned, and that nothing but the method uses, is the authors' own code.
        clone = next((folder for folder in clones if is_within(path, folder)), None)
        if is_within(path, "method") or (clone and not self._is_named(self._everyones, clone)):
            return OF_THE_SOFTWARE if clone and self._is_named(self._held_out, clone) else OF_THE_METHOD
        if self._has_held_out and self._is_held_out(path, is_raw):
            return HELD_OUT
        if is_of_setup and not is_within(path, "data", "eval", "baseline"):
            return OF_THE_SOFTWARE
        return VISIBLE

    def _is_held_out(self, path: str, is_raw: bool) -> bool:
        """The innermost part of the path that some code names decides."""
        names = [name for name in reversed(path.split("/")) if name not in _SAYS_NOTHING]
        if not names or is_code(path, b""):
            return False
        is_like_answers = NAMED_LIKE_HELD_OUT.search(path) and NAMED_LIKE_ANSWERS.search(path)
        if is_like_answers and (is_raw or self._held_out.fits(names[0])):
            # Code that serves both splits has a pattern that fits these too, so only their own name counts.
            return not self._visible.has(names[0])
        for name in names:
            if self._visible.fits(name):
                return False
            if self._held_out.has(name):
                return True
        return is_raw

    @staticmethod
    def _is_named(names: _Names, folder: str) -> bool:
        return names.has(folder.rpartition("/")[2])
