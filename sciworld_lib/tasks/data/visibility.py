"""Who may see each file that a paper's setup.sh or its data commands have made."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath

from sciworld_lib.tasks.data.prepared_files import HELD_OUT, OF_THE_METHOD, OF_THE_SOFTWARE, VISIBLE
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.ownership import briefing_text, is_named_after_method, ownership
from sciworld_lib.tasks.sources.references import (
    NAMED_LIKE_ANSWERS,
    NAMED_LIKE_HELD_OUT,
    OUTPUT_FOLDERS,
    live_text,
)
from sciworld_lib.tasks.sources.source import (
    BASELINE,
    DOWNLOAD,
    METHOD,
    Source,
    evaluator,
    is_code,
    is_within,
)

_SAYS_NOTHING = frozenset({"data", "downloads", "eval", "home", "user", *OUTPUT_FOLDERS})
# A word counts if it is a part of a path, has an extension, or is all of a line, as Python's texts are here.
_NAME = re.compile(r"(?m)(?<![\w.*-])(?:[\w.*-]+(?=/)|(?<=/)[\w.*-]+|[\w*-]+\.[\w.*-]*[\w*]|^[\w.*-]+$)")
_VARIABLE = re.compile(r"\$?\{[^{}]*\}|\$\w+|%[sd]|<\w+>")
_MAKES_DATA = re.compile(r"(^|/)(prep|build|make|split|scrub|extract|convert|fetch|download)[^/]*$")
_DENIES = re.compile(r"\b(held.?out|hidden|withheld|private|never|not|no)\b|n't", re.IGNORECASE)
_LIKE_RAW_DATA = re.compile(r"(?<![a-z])(raw|all|full|orig\w*|archive|complete)(?![a-z])", re.IGNORECASE)
_OF_THE_AUTHORS = re.compile(r"checkpoint|ckpt|official|author", re.IGNORECASE)
_FOLDER_OF_TOOLS = re.compile(r"(\.[\w.-]+|\w+_data|bin|lib|opt|share|v?env)(/|$)")
_SHORTEST_PATTERN = 3
_SETTINGS = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".conf")


class _Names:
    """The names of files and folders that some code mentions. A star stands for a variable."""

    def __init__(self, texts: Iterable[str]) -> None:
        texts = [_VARIABLE.sub("*", text) for text in texts]
        self._globs = {glob for text in texts for glob in re.findall(r"data/[\w/-]*\*[\w*.-]*", text)}
        found = (name for text in texts for name in _NAME.findall(text))
        self._words = {name.strip(".") for name in found}
        stems = {word: word.partition(".")[0].replace("*", "") for word in self._words if "*" in word}
        self._patterns = [word for word, stem in stems.items() if len(stem) >= _SHORTEST_PATTERN]
        modules = (module for text in texts for module in re.findall(r"-m +([\w.]+)", text))
        self._modules = {part for module in modules for part in module.split(".")}
        self.fits = cache(self._fits)

    def has(self, name: str) -> bool:
        return name in self._words

    def imports(self, module: str) -> bool:
        return module in self._modules

    def globs(self, path: str) -> bool:
        """Tells whether the code goes through the file's folder, as with data/*.txt."""
        return any(PurePosixPath(path).match(glob.replace("**", "*")) for glob in self._globs)

    def _fits(self, name: str) -> bool:
        return self.has(name) or any(fnmatchcase(name, pattern) for pattern in self._patterns)


def _held_out_evaluator(source: Source) -> list[str]:
    """Lists the code in eval/ that the held-out evaluator leads to, also what it shares with the visible one.

    Code beside it that only makes data is left out, since that names the visible files as well.
    """
    reached = list(source.files(evaluator("test")))
    others = [path for path in source.files("eval") if is_code(path) and not is_within(path, "eval/train")]
    for path in reached:
        words = set(re.findall(r"\w+", live_text(source, path)))
        reached += (other for other in others if other not in reached and PurePosixPath(other).stem in words)
    return reached


class Visibility:
    """Sorts the files that the shell code `commands` has made, by which other code names them.

    The names in `commands` itself prove nothing, since it handles both splits.
    """

    def __init__(self, source: Source, commands: str) -> None:
        def is_a_command(path: str) -> bool:
            may_be_one = path == BASELINE or bool(_MAKES_DATA.search(path))
            return path == DOWNLOAD or (may_be_one and path.rpartition("/")[2] in commands)

        def texts(paths: Iterable[str]) -> list[str]:
            return [live_text(source, path) for path in paths if is_code(path) and not is_a_command(path)]

        # A briefing also names files in order to say that the agent doesn't get them.
        sentences = re.split(r"(?<=[.;])\s|\n\s*\n|\n(?=\s*[-*|])", briefing_text(source))
        offered = [sentence for sentence in sentences if not _DENIES.search(re.sub(r"\S*/\S*", "", sentence))]
        everyones = [*texts(given_files(source, "innovate", is_control=False).values()), *offered]
        owners = ownership(source)
        methods = texts([*source.files("method"), *source.files(METHOD), *owners.submission])
        held_out = [*_held_out_evaluator(source), *owners.held_out]
        self._source = source
        self._has_held_out = bool(held_out) and not source.spec.format
        self._everyones = _Names(everyones)
        self._visible = _Names([*everyones, *methods])
        self._held_out = _Names(texts(held_out))

    def part_of(self, path: str, *, is_suspect: bool, is_of_setup: bool, clones: Collection[str]) -> str:
        """Returns the part of the prepared files that the path belongs in.

        A file `is_suspect` if a command that handled held-out files may have put some of them into it.
        `clones` are the folders that hold a git repository.
        """
        if is_within(path, "eval/test"):
            return HELD_OUT
        if is_within(path, "method"):
            return OF_THE_METHOD
        if self._has_held_out and self._is_held_out(path, is_suspect):
            return HELD_OUT
        clone = next((folder for folder in clones if is_within(path, folder)), None)
        is_beside_the_data = is_of_setup and not is_within(path, "data", "eval", "baseline")
        if not (clone or is_beside_the_data or self._is_like_the_authors(path)):
            return VISIBLE
        own_names = [clone.rpartition("/")[2]] if clone else _names_on(path)
        if any(map(self._everyones.has, own_names)):
            return OF_THE_SOFTWARE if is_beside_the_data else VISIBLE
        # Libraries look for their own files in such folders, so no code of the paper's has to name them.
        is_a_librarys = is_beside_the_data and not clone and _FOLDER_OF_TOOLS.match(path)
        is_needed = any(map(self._held_out.has, own_names)) or is_a_librarys
        return (
            OF_THE_SOFTWARE if is_needed and not is_named_after_method(self._source, path) else OF_THE_METHOD
        )

    def is_named_by_visible(self, path: str) -> bool:
        return not self._is_held_out(path, True)

    def _is_like_the_authors(self, path: str) -> bool:
        """Tells whether it seems to be the code or the trained model of the paper's method."""
        if self._source.spec.format or path.startswith("."):
            return False
        return (
            is_code(path) or bool(_OF_THE_AUTHORS.search(path)) or is_named_after_method(self._source, path)
        )

    def _is_held_out(self, path: str, is_suspect: bool) -> bool:
        """Tells whether a file is held out. The innermost name on its path that code uses decides."""
        names = _names_on(path)
        if not names:
            return False
        if is_code(path):
            return self._is_held_out_code(path)
        is_like_answers = NAMED_LIKE_HELD_OUT.search(path) and NAMED_LIKE_ANSWERS.search(path)
        if is_like_answers and (is_suspect or self._held_out.fits(names[0])):
            # Code that serves both splits has a pattern that fits these too, so only their own name counts.
            return not self._visible.has(names[0])
        for name in names:
            if self._visible.fits(name):
                return False
            if self._held_out.has(name):
                return True
        is_plain = not (NAMED_LIKE_HELD_OUT.search(path) or _LIKE_RAW_DATA.search(path))
        return is_suspect and not (is_plain and self._visible.globs(path))

    def _is_held_out_code(self, path: str) -> bool:
        """Tells whether a file of settings or of code holds answers. Most are a library's or the authors'."""
        file = PurePosixPath(path)
        is_like_answers = NAMED_LIKE_HELD_OUT.search(file.name) or NAMED_LIKE_ANSWERS.search(file.name)

        def is_used_by(names: _Names) -> bool:
            return names.has(file.name) or (file.suffix == ".py" and names.imports(file.stem))

        if not is_used_by(self._held_out) or is_used_by(self._visible):
            return False
        return bool(is_like_answers) or (file.suffix in _SETTINGS and not self._visible.fits(file.name))


def _names_on(path: str) -> list[str]:
    """Lists the telling names on the path, the innermost first."""
    return [name for name in reversed(path.split("/")) if name not in _SAYS_NOTHING]
