"""The commands that make a paper's data, and whether they still have to run.

The commands are named in the paper's config, or guessed from its scripts.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from sciworld_lib.config.paper import Paper
from sciworld_lib.records.journal import is_in_use
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.sources.references import live_text
from sciworld_lib.tasks.sources.source import (
    BASELINE,
    DOWNLOAD,
    METHOD,
    REPRODUCE,
    RUN,
    SETUP,
    Source,
    is_within,
)
from sciworld_lib.text import first_few

if TYPE_CHECKING:
    from sciworld_lib.files.shell import Call

_WHOLE_PIPELINES = (REPRODUCE, RUN)
_PREPARES = re.compile(
    r"(scripts|data)/(prep(are|rocess)?([_-][\w-]+)?|(make|build|gen(erate)?|setup|create)[_-]data\w*)\.sh"
    r"|scripts/(prep(are|rocess)?|make|build|gen(erate)?|setup|create)[_-]data\w*\.py"
)
_MAKES_DATA = re.compile(
    r"^data/|/(prep|build|gen|make|create|split|scrub|extract|convert|fetch|download)[^/]*$"
)
_COMES_AFTER_THE_DATA = re.compile(r"(^|/)(method|baseline|evaluate\w*|validate)([./]|$)")
_FILE_TOOLS = frozenset({"rm", "mv", "tar", "unzip", "gunzip", "shred"})
_INTERPRETER = re.compile(r"(ba)?sh|python[\d.]*|uv|Rscript|julia")


def are_wanted(paper_folder: PaperFolder, paper: Paper) -> bool:
    """Tells whether the paper has any data to make before its runs."""
    source = Source(paper_folder.source)
    return source.has(DOWNLOAD) or _has_files_of_setup(paper_folder) or bool(data_commands(source, paper))


def inputs(paper_folder: PaperFolder, paper: Paper) -> dict[str, object]:
    """Returns what goes into the data besides the source and its download.sh."""
    commands = data_commands(Source(paper_folder.source), paper)
    found = {
        "steps": [command.script for command in commands if command.name != DOWNLOAD],
        "files_of_setup": _has_files_of_setup(paper_folder),
    }
    return {key: value for key, value in found.items() if value}


def are_missing(paper_folder: PaperFolder, paper: Paper) -> bool:
    """Tells whether the data must be made, or made again. Data on which runs have begun stays as it is."""
    if not are_wanted(paper_folder, paper):
        return False
    if not (stamp := prepared_files.stamp(paper_folder, paper_folder.downloads)):
        return True
    return stamp.get("inputs", {}) != inputs(paper_folder, paper) and not is_in_use(paper_folder)


def _has_files_of_setup(paper_folder: PaperFolder) -> bool:
    return any(paper_folder.software.glob(f"*/{software.FILES}"))


def passed_over(paper_folder: PaperFolder) -> list[str]:
    """Returns a sentence for each guessed command that failed."""
    return list(prepared_files.stamp(paper_folder, paper_folder.downloads).get("passed_over", ()))


def notes(paper_folder: PaperFolder) -> list[str]:
    """Says which guessed commands failed, and which files outside eval/test/ were taken for held out."""
    sentences = passed_over(paper_folder)
    held_out = prepared_files.paths_in(paper_folder.downloads, prepared_files.HELD_OUT)
    if inferred := [path for path in held_out if not is_within(path, "eval/test")]:
        sentences.append(f"taken for held out, and given to no agent: {first_few(inferred)}")
    return sentences


class DataCommand(NamedTuple):
    """Shell code that makes data. It runs from a file in scripts/, where published scripts expect to be."""

    name: str
    script: str
    is_guessed: bool = False  # Neither the format nor the config says that it must run.


def data_commands(source: Source, paper: Paper) -> list[DataCommand]:
    named = [DataCommand(f"`{command}` of `prepare`", command) for command in paper.prepare or ()]
    is_download_named = any(DOWNLOAD in command.script for command in named)
    commands = []
    if source.has(DOWNLOAD) and not is_download_named:
        commands.append(DataCommand(DOWNLOAD, f"bash {DOWNLOAD}"))
    if paper.prepare is not None or source.spec.format:
        return commands + named
    opening = next(filter(None, (_opening_of(source, path) for path in _WHOLE_PIPELINES)), None)
    called = (live_text(source, DOWNLOAD) if commands else "") + (opening.script if opening else "")
    scripts = list(_preparing_scripts(source))
    for path in scripts:
        others = "\n".join(live_text(source, other) for other in scripts if other != path)
        if path.rpartition("/")[2] not in called + others:
            program = "python" if path.endswith(".py") else "bash"
            commands.append(DataCommand(path, f"{program} {path}", is_guessed=True))
    return [*commands, opening] if opening else commands


def does_more_than_method_sh(source: Source) -> bool:
    """Tells whether reproduce.sh has its own way to run or to register the paper's method."""
    from sciworld_lib.files import shell

    for call in shell.calls(source.text(REPRODUCE)):
        file = _file_run_by(source, call) or ""
        if file == METHOD and not call.words[-1].endswith(("method.sh", "$@")):
            return True
        is_known = (
            file in (METHOD, BASELINE, DOWNLOAD) or re.search(r"eval|valid", file) or _MAKES_DATA.search(file)
        )
        if file.startswith(("method/", "scripts/")) and not is_known:
            return True
    return False


def _preparing_scripts(source: Source) -> Iterator[str]:
    for folder in ("scripts", "data"):
        paths = (f"{folder}/{path.name}" for path in sorted((source.root / folder).glob("*.*")))
        yield from (path for path in paths if _PREPARES.fullmatch(path) and source.has(path))


def _opening_of(source: Source, path: str) -> DataCommand | None:
    """Returns the part of a script that comes before any method or evaluator, if that makes data."""
    if not source.has(path):
        return None
    from sciworld_lib.files import shell

    kept = []
    later_functions: set[str] = set()
    makes_data = False
    for statement in shell.statements(source.text(path)):
        files = {file for call in statement.calls if (file := _file_run_by(source, call))}
        if files and files <= {DOWNLOAD, SETUP} and not statement.is_function:
            continue
        is_later = any(
            _comes_later(source, call) or call.program in later_functions for call in statement.calls
        )
        if is_later and statement.is_function:
            later_functions.add(re.split(r"[\s(]", statement.text.removeprefix("function").strip())[0])
        elif is_later:
            break
        else:
            makes_data |= any(_MAKES_DATA.search(file) for file in files - {DOWNLOAD})
            makes_data |= any(map(_handles_data, statement.calls))
        kept.append(statement.text)
    return DataCommand(f"the start of {path}", "\n".join(kept), is_guessed=True) if makes_data else None


def _comes_later(source: Source, call: "Call") -> bool:
    """Tells whether the call is past the making of data, or does something that the harness can't name."""
    file = _file_run_by(source, call)
    if file is None:
        runs_code = _INTERPRETER.fullmatch(call.program) or call.program.endswith((".sh", ".py"))
        return bool(runs_code) and any(_COMES_AFTER_THE_DATA.search(word) for word in call.words)
    is_sourced = call.program in ("source", ".")
    return not (is_sourced or file == SETUP or _MAKES_DATA.search(file))


def _handles_data(call: "Call") -> bool:
    return call.program in _FILE_TOOLS and any(re.search(r"(^|/)data/", word) for word in call.arguments)


def _file_run_by(source: Source, call: "Call") -> str | None:
    """Returns the source's file that the call runs, as a script or as a module."""
    words = call.words[:1]
    if _INTERPRETER.fullmatch(call.program) or call.program in ("source", ".") or "$" in call.program:
        words = call.words[:5]
    for before, word in zip(("", *words), words, strict=False):
        parts = (word.replace(".", "/") + ".py" if before == "-m" else word).split("/")
        # The script's own way to its root comes first, and may be anything.
        ends = ["/".join(parts[start:]) for start in range(len(parts)) if parts[start] not in ("", ".", "..")]
        for path in (*ends, f"scripts/{parts[-1]}"):
            if path.endswith((".py", ".sh")) and source.has(path):
                return path
    return None
