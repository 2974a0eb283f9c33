"""The baselines' results that an evaluator needs: what baseline.sh makes, and what its builders committed."""

import filecmp
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from sciworld_lib.files import guarded
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.runs.preparation.bench import Bench
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.data.visibility import Visibility
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.ownership import is_declared, is_named_after_method, ownership
from sciworld_lib.tasks.sources.references import NAMED_LIKE_HELD_OUT, OUTPUT_FOLDERS, live_text
from sciworld_lib.tasks.sources.source import BASELINE, METHOD, Source, evaluator
from sciworld_lib.tasks.workspace import copy_files, reset_for_measurement

_NOT_A_BASELINE = re.compile(
    r"(method|\.cache|\.local|\.config)(/.*)?|scoring/scores(_train|_test)?\.json|.*\.log"
)
_USES_HELD_OUT = re.compile(r"eval[/.](test|\$|\*)")
_USES_SCORES = re.compile(r"scores(_train)?\.json")


@dataclass
class Use:
    """The use of the baselines' files that a trial has seen. Without a trial, it is guessed from the code."""

    by_method: list[str] = field(default_factory=list)  # The paper's method writes these files.
    opened: dict[str, list[str]] | None = None  # Each split's evaluator read these files.


def committed(source: Source) -> list[str]:
    """Lists the builders' results that no workspace gets. Some may be of baselines, and others held out."""
    paths = [path for folder in OUTPUT_FOLDERS for path in source.files(folder)]
    given = given_files(source, "improve", is_control=True) if paths else {}
    return [path for path in paths if path not in given]


def make(bench: Bench, use: Use | None) -> str:
    """Stores the baselines, and returns how baseline.sh failed. Many fail at the end, so its files stay."""
    paper_folder = bench.paper_folder
    source = bench.source
    workspace = bench.sandbox.workspace
    store = prepared_files.Writer(paper_folder, paper_folder.baselines, workspace)
    options = bench.options()
    sandbox = bench.set_up_workspace(options)
    # Only a trial shows which of these an agent may see, so they are `untried` until `restrict` is called.
    results = committed(source) if use else []
    copy_files(source, {path: path for path in results}, workspace, not sandbox.is_container)

    # What the script makes with nothing held out at hand gives nothing away.
    made, failure = _call(replace(bench, sandbox=sandbox))
    results = [path for path in results if path not in made and (workspace / path).is_file()]
    store.keep(prepared_files.VISIBLE, [*made, *results])
    if failure or _USES_HELD_OUT.search(_code_of_baselines(source)):
        visibility = Visibility(source, BASELINE)
        was_cut_short = bool(failure)
        with_held_out, _, _ = reset_for_measurement(paper_folder, sandbox, options, "test")
        more, failure = _call(replace(bench, sandbox=with_held_out))
        for path in more:
            is_visible = (
                was_cut_short
                and not NAMED_LIKE_HELD_OUT.search(path)
                and visibility.is_named_by_visible(path)
            )
            store.keep(prepared_files.VISIBLE if is_visible else prepared_files.HELD_OUT, [path])
        made += more
    starters = _starters(source, [*made, *results], use)
    store.seal(sandbox.home, starters=starters, committed=results, untried=results)
    guarded.remove(workspace)
    return failure


def restrict(paper_folder: PaperFolder, opened: dict[str, list[str]] | None) -> Use:
    """Gives every agent only the files that the visible evaluator has read. Returns the use that was seen."""
    stamp = prepared_files.stamp(paper_folder, paper_folder.baselines)
    moves: dict[str, str | None] = {}
    visible = prepared_files.paths_in(paper_folder.baselines, prepared_files.VISIBLE)
    by_split = {split: set(paths) for split, paths in (opened or {}).items()}
    for path in visible:
        if path in by_split.get("train", ()):
            continue
        if path in by_split.get("test", ()):
            moves[path] = prepared_files.HELD_OUT
        elif path in stamp["committed"]:
            moves[path] = None
        elif opened and (paper_folder.baselines / prepared_files.VISIBLE / path).stat().st_size:
            moves[path] = prepared_files.OF_THE_METHOD
    prepared_files.move(paper_folder.baselines, prepared_files.VISIBLE, moves)
    prepared_files.write_stamp(paper_folder.baselines, stamp | {"untried": []})
    own = {split: [path for path in visible if path in paths] for split, paths in by_split.items()}
    return Use(stamp["starters"], own or None)


def _call(bench: Bench) -> tuple[list[str], str]:
    """Runs baseline.sh, and returns the baselines' files that it made and how it failed."""
    source = bench.source
    workspace = bench.sandbox.workspace
    if not source.has(BASELINE):
        return [], ""
    # An evaluator would run the paper's method too, and leave its results among the baselines'.
    bench.silence(evaluator("test"))
    if not _USES_SCORES.search(_code_of_baselines(source)):
        bench.silence("scripts/evaluate.sh", evaluator("train"))
    before = prepared_files.listing(workspace)
    ended = bench.run(BASELINE, "bash", BASELINE)
    bench.sandbox.mask.folder(workspace, frozenset({"/.venv"}))
    submission = ownership(source).submission
    methods = [source.root / path for path in source.files("method")]

    def is_a_baselines(path: str) -> bool:
        is_submitted = path in submission or is_declared(source, path) or is_named_after_method(source, path)
        # An empty folder would be put back in place of whatever an agent has there.
        if is_submitted or _NOT_A_BASELINE.fullmatch(path) or (workspace / path).is_dir():
            return False
        return not _is_a_copy(workspace / path, methods)

    made = list(filter(is_a_baselines, prepared_files.made_since(before, workspace)))
    return made, "" if ended.status == 0 else f"{BASELINE} {ended}"


def _is_a_copy(file: Path, originals: Collection[Path]) -> bool:
    namesakes = (one for one in originals if one.name == file.name and one.stat().st_size)
    return file.is_file() and any(filecmp.cmp(file, one, shallow=False) for one in namesakes)


def _code_of_baselines(source: Source) -> str:
    return _code(source, [*source.files(BASELINE), *source.files("baseline")])


def _code(source: Source, paths: list[str]) -> str:
    return "\n".join(live_text(source, path) for path in paths if path.endswith((".py", ".sh")))


def _starters(source: Source, paths: list[str], use: Use | None) -> list[str]:
    """Lists the files that the paper's method writes too. They are the agent's, who starts from these."""
    if use:
        return sorted(set(paths) & set(use.by_method))
    code = _code(source, [*source.files(METHOD), *source.files("method"), *ownership(source).submission])
    return [path for path in paths if PurePosixPath(path).name in code]
