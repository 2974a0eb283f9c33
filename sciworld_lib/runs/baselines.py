"""Runs a paper's baseline.sh with its method at hand, and keeps what that makes for every measurement."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath

from sciworld_lib.environments import furnishing, stores
from sciworld_lib.environments.closures import NAMED_LIKE_HELD_OUT, live_text
from sciworld_lib.environments.source import BASELINE, METHOD, evaluator, is_within
from sciworld_lib.files import guarded
from sciworld_lib.runs.bench import Bench
from sciworld_lib.tasks.audience import Audience
from sciworld_lib.tasks.ownership import is_declared, ownership

# An evaluator would run the paper's method too, and leave its results among the baselines'.
_EVALUATORS = ("scripts/evaluate.sh", evaluator("train"), evaluator("test"))
_NOT_A_BASELINE = re.compile(
    r"(method|\.cache|\.local|\.config)(/.*)?|scoring/scores(_train|_test)?\.json|.*\.log"
)
_USES_HELD_OUT = re.compile(r"eval[/.](test|\$|\*)")


def make(bench: Bench, also_the_methods: Collection[str] = ()) -> str:
    """Returns how baseline.sh failed, if it did. Many do at their very end, so what it made is kept.

    `also_the_methods` are files that the paper's method writes. A baseline's version of one is only a start.
    """
    place, source, workspace = bench.place, bench.source, bench.sandbox.workspace
    store = stores.Store(place, place.baselines, workspace)
    terms = furnishing.new_terms(bench.sandbox.sweep, place, bench.sandbox.paper.id, "improve", is_paper=True)
    sandbox, _ = furnishing.furnish(place, bench.sandbox, terms, "improve", is_paper=True)
    # What it makes with nothing held out at hand gives nothing away.
    made, failure = _call(replace(bench, sandbox=sandbox))
    store.keep(stores.VISIBLE, made)
    code = (path for path in (BASELINE, *source.files("baseline")) if path.endswith((".py", ".sh")))
    if failure or any(_USES_HELD_OUT.search(live_text(source, path)) for path in code):
        audience, was_cut_short = Audience(source, BASELINE), bool(failure)
        more, failure = _call(replace(bench, sandbox=furnishing.refurnish(place, sandbox, terms, "test")))
        for path in more:
            may_be_visible = was_cut_short and not NAMED_LIKE_HELD_OUT.search(path)
            part = audience.part_of(path, is_raw=True, is_of_setup=False, clones=())
            store.keep(part if may_be_visible else stores.HELD_OUT, [path])
        made += more
    methods_text = live_text(source, METHOD) if source.has(METHOD) else ""
    starters = [path for path in made if path in also_the_methods or _is_named(path, methods_text)]
    store.seal(sandbox.home, starters=starters)
    guarded.remove(workspace)
    return failure


def _call(bench: Bench) -> tuple[list[str], str]:
    source, workspace = bench.source, bench.sandbox.workspace
    bench.silence(*_EVALUATORS)
    before = stores.listing(workspace)
    ended = bench.run(BASELINE, "bash", BASELINE)
    bench.sandbox.mask.folder(workspace, frozenset({"/.venv"}))
    submission = ownership(source).submission
    made = [
        path
        for path in stores.made_since(before, workspace)
        if not (_NOT_A_BASELINE.fullmatch(path) or path in submission or is_declared(source, path))
    ]
    # An empty folder would be put back in place of whatever an agent has there.
    return [
        path for path in made if not (workspace / path).is_dir()
    ], "" if ended.status == 0 else f"{BASELINE} {ended}"


def _is_named(path: str, script: str) -> bool:
    return path in script or (is_within(path, "scripts") and PurePosixPath(path).name in script)
