"""Signs that a paper shows its agents what it means to hold out."""

import filecmp
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.scoring.scores import score_file
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.sources.allow_list import given_files, has_method
from sciworld_lib.tasks.sources.references import NAMED_LIKE_ANSWERS, NAMED_LIKE_HELD_OUT
from sciworld_lib.tasks.sources.source import Source, is_code, is_within
from sciworld_lib.text import first_few

_SMALLEST = 32
_LARGEST_PARSED = 1_000_000
_PROSE_KEY = re.compile(r"_?(description|comments?|notes?|about)", re.IGNORECASE)
_SHARED_BY_DESIGN = re.compile(
    r"\.md$|config|schema|requirements|license|^eval/train/task\.json$", re.IGNORECASE
)
_TRUTH = re.compile(r"label|answer|truth|solution", re.IGNORECASE)
NAMED_LIKE_INPUTS = re.compile(r"input|feature|quer(y|ies)|unlabel|prompt|image|instance", re.IGNORECASE)
_CHOICE_OF_ROWS = re.compile(
    r"(?<![a-z])(ids?|idx|ind(ex|ices)|splits?|rows|manifest)(?![a-z])", re.IGNORECASE
)


def leaks(source: Source, paper_folder: PaperFolder, mode: str) -> list[str]:
    """Returns a sentence for each leak that the files' names and contents prove."""
    visible = _visible(source, paper_folder, mode)
    found = [
        f"{path} is visible, and is named like held-out answers"
        for path in visible
        if is_within(path, "data")
        and NAMED_LIKE_HELD_OUT.search(path)
        and _TRUTH.search(path)
        and _is_data(path)
    ]
    hidden = {path: host for path, host in _held_out(source, paper_folder).items() if _is_data(path)}
    hidden |= {path: source.root / path for path in source.files(score_file("test"))}
    if mode == "innovate":
        hidden |= {
            path: source.root / path for path in source.files("method") if not path.endswith("__init__.py")
        }
    return [*found, *_copies(visible, hidden), *_reworded_copies(visible, hidden)]


def doubts(
    source: Source, paper_folder: PaperFolder, by_visible: list[str], by_held_out: list[str]
) -> list[str]:
    """Returns the likely leak, if any, from the files that the visible and the held-out evaluator opened.

    The files that their methods opened count too.
    """
    visible = _visible(source, paper_folder, "innovate")
    held_out = _held_out(source, paper_folder)
    opened = [path for path in by_held_out if _is_data(path)]
    shown = [path for path in opened if path in visible and is_within(path, "data", "eval")]
    hidden = [path for path in opened if path in held_out and path not in visible]
    if shown and not hidden:
        return [
            f"the held-out evaluator opens no held-out data, but opens {first_few(shown)}, which agents see; "
            "its answers seem to be there, unless its code makes them"
        ]
    only_for_it = [path for path in shown if path not in by_visible and not NAMED_LIKE_INPUTS.search(path)]
    if only_for_it:
        return [
            f"only the held-out evaluator opens {first_few(only_for_it)}, which agents see; "
            "its answers may be there"
        ]
    data = [path for path in shown if not NAMED_LIKE_INPUTS.search(path)]
    if data and all(_CHOICE_OF_ROWS.search(path.rpartition("/")[2]) for path in hidden):
        return [
            f"the held-out evaluator opens only {first_few(hidden)} beside {first_few(data)}, "
            "which agents see; its answers may be there"
        ]
    return []


def _is_data(path: str) -> bool:
    return not is_code(path) and not _SHARED_BY_DESIGN.search(path) and not path.endswith(".pyc")


def _visible(source: Source, paper_folder: PaperFolder, mode: str) -> dict[str, Path]:
    """Returns each file that an agent gets, with its place on the host."""
    removed = prepared_files.stamp(paper_folder, paper_folder.downloads).get("removed", ())
    given = given_files(source, mode, is_control=False)
    tracked = {to: source.root / path for to, path in given.items() if to not in removed}
    files = tracked | _stored(paper_folder, prepared_files.VISIBLE)
    if has_method(source, mode, is_control=False):
        files |= _stored(paper_folder, prepared_files.OF_THE_METHOD)
        files |= _stored(paper_folder, prepared_files.OF_THE_SOFTWARE)
    return files


def _held_out(source: Source, paper_folder: PaperFolder) -> dict[str, Path]:
    tracked = {path: source.root / path for path in source.files("eval/test")}
    return tracked | _stored(paper_folder, prepared_files.HELD_OUT)


def _stored(paper_folder: PaperFolder, part: str) -> dict[str, Path]:
    return {
        path: paper_folder.downloads / part / path
        for path in prepared_files.paths_in(paper_folder.downloads, part)
    }


def _copies(visible: dict[str, Path], hidden: dict[str, Path]) -> Iterator[str]:
    """Yields a sentence for each visible file that has the content of a hidden one."""
    by_size = defaultdict(list)
    for path, host in hidden.items():
        if (size := host.stat().st_size) >= _SMALLEST:
            by_size[size].append(path)
    for path, host in visible.items():
        for other in by_size[host.stat().st_size]:
            # A download that is held out may be no more than the visible data as it was fetched.
            if not is_within(other, "data") and filecmp.cmp(host, hidden[other], shallow=False):
                yield f"{path} is visible, and is the same as {other}"


def _reworded_copies(visible: dict[str, Path], hidden: dict[str, Path]) -> Iterator[str]:
    """Yields a sentence for each visible JSON file that has held-out answers in another wording or layout."""
    answers = (path for path in hidden if is_within(path, "eval/test") and NAMED_LIKE_ANSWERS.search(path))
    by_data = {data: path for path in answers if len(data := _json_data(hidden[path])) >= _SMALLEST}
    if not by_data:
        return
    for path, host in visible.items():
        other = by_data.get(_json_data(host))
        if other and not filecmp.cmp(host, hidden[other], shallow=False):
            yield f"{path} is visible, and has the same data as {other}"


def _json_data(file: Path) -> str:
    """Returns a small JSON file's data in one layout, without its description. Any other file gives ""."""
    if file.suffix != ".json" or file.stat().st_size > _LARGEST_PARSED:
        return ""
    try:
        data = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        return ""
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if not _PROSE_KEY.fullmatch(key)}
    return json.dumps(data, sort_keys=True)
