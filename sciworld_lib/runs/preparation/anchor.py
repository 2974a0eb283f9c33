"""Anchors an imported task: its source gets its starter files, and the scores that runs are compared with."""

import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

from sciworld_lib.agents.access import papers_hosts
from sciworld_lib.agents.plain import paper_command
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import PaperError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.images.dockerfile import Dockerfile
from sciworld_lib.images.task_image import is_own
from sciworld_lib.measure.evaluators import leave_scores, measure, run_script
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import ScoreFile
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.runs.preparation.bench import Bench, at_the_bench
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.spec import CONTEXT, Spec
from sciworld_lib.scoring.comparison import relative_gain
from sciworld_lib.scoring.scores import SPLITS, parse_scores, score_file
from sciworld_lib.tasks.software import anchor_software
from sciworld_lib.tasks.sources.edits import record_edits
from sciworld_lib.tasks.sources.source import Source, evaluator, lacks_anchor

_NOTABLE_DRIFT = 0.01


def anchor(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> list[str]:
    """Measures the task's own method if that is not done yet, and returns the doubts about its score."""
    source = Source(paper_folder.source)
    if not lacks_anchor(source):
        return []
    with at_the_bench(sweep, paper_id, paper_folder.anchor_record, "anchor") as bench:
        try:
            if lacks_anchor(source):
                _take_starter_files(bench.attempt, bench.sandbox)
                software = anchor_software(sweep, bench.sandbox.paper, source)
                replace(source.spec, anchored_in=software).store(source.root)
                scores, drift = _measure_method(bench)
                replace(source.spec, drift=drift if drift > _NOTABLE_DRIFT else 0.0).store(source.root)
                # The visible split's file marks the anchor as whole.
                for split in reversed(scores):
                    write_json(source.root / score_file(split), scores[split])
                record_edits(paper_folder)
        except PaperError as error:
            raise PaperError(f"{error} ({bench.see_log})", retry=False) from None
    if source.spec.drift:
        return [f"its own method's score differs by {source.spec.drift:.0%} between two measurements"]
    if not any(source.anchor().scored("train").values()):
        return [
            "its own method scores 0, so any gain counts as 100%, and nothing shows that the evaluator works"
        ]
    return []


def _measure_method(bench: Bench) -> tuple[dict[str, ScoreFile], float]:
    """Returns the method's score files, and how far a second visible measurement is from the first."""
    attempt = bench.attempt
    source = Source(bench.paper_folder.source)
    options = bench.options()
    sandbox = bench.set_up_workspace(options)
    command = replace(paper_command(source), env=bench.env, hosts=papers_hosts(sandbox))
    ran = run_script(attempt, sandbox, "the paper's method", command)
    refusal = f" ({ran.mend})" if ran.mend else ""
    if ran.status != 0:
        raise PaperError(f"the task's own method{refusal} {ran}")
    scores: dict[str, ScoreFile] = {}
    for split in (split for split in SPLITS if source.has(evaluator(split))):
        measurement = measure(attempt, sandbox, split, options, is_papers_method=True)
        if measurement.scores is None:
            ended = measurement.exit
            why = ended.last_words if ended.status and ended.last_words else measurement.reason
            raise PaperError(f"the task's own method{refusal} got no score: {why}")
        if sandbox.spec.is_at_floor(parse_scores(measurement.scores).values()):
            raise PaperError(
                f"the task's own solution{refusal} scores no more than {sandbox.spec.floor:g} here, so no "
                f"agent could; it said '{ran.last_words}', and the evaluator '{measurement.exit.last_words}'"
            )
        scores[split] = measurement.scores
        leave_scores(sandbox, scores)
    first = parse_scores(scores["train"])
    again = parse_scores(measure(attempt, sandbox, "train", options, is_papers_method=True).scores or {})
    gaps = (
        abs(relative_gain(again[cell], value, True)) if cell in again else 1.0
        for cell, value in first.items()
    )
    return scores, min(sum(gaps) / len(first), 1e6)


_OTHERS = "root"  # In a source and a workspace, this folder stands for the container's /.
_OF_THE_IMAGE = ("PATH", "HOME", "LD_LIBRARY_PATH", "DEBIAN_FRONTEND")
# Its arguments are pairs of a folder and where to copy it, or `-` if it is only to be looked into.
_TAKE = """
while [ $# -gt 0 ]; do
    if [ -n "$(ls -A "$1" 2>/dev/null)" ]; then
        mkdir -p "filled$1"
        [ "$2" = - ] || cp -RP --preserve=mode "$1/." "$2" || exit
    fi
    shift 2
done
"""


def _take_starter_files(attempt: Attempt, sandbox: Sandbox) -> None:
    """Gives the source the files that its Dockerfile makes, from its image or by replaying its steps."""
    source = attempt.record.paper.source
    workspace = sandbox.workspace
    if not (source / CONTEXT).is_dir():
        return
    # This starts from the mounts that the importer gave, whatever an earlier try added.
    spec = sandbox.spec
    own = {inside: path for inside, path in spec.mounts.items() if inside not in spec.folders}
    others = {inside: f"{_OTHERS}{inside}" for inside in spec.folders}
    guarded.remove(workspace)
    for path in (*own.values(), *others.values()):
        (workspace / path).mkdir(parents=True)
    pairs = [word for pair in (own | dict.fromkeys(others, "-")).items() for word in pair]
    _run(attempt, sandbox, Spec(), "copying the task's files from its image", _TAKE, *pairs)
    filled = {inside for inside in others if (workspace / f"filled{inside}").exists()}
    fixed = {}
    env = spec.env
    if not is_own(sandbox.sweep, sandbox.paper, bool(spec.recipe)) and not any(
        (workspace / "method").iterdir()
    ):
        env = _replay(attempt, sandbox, Spec(mounts=own | others)) | env
        fixed = {inside: path for inside, path in others.items() if _has_files(workspace, path)}
        filled = set(fixed)
    # What the image has of the evaluator and the solution is covered while those are not mounted.
    hidden = (inside for inside, path in own.items() if path.startswith(("eval/", "scripts/")))
    fixed |= {inside: f"{_OTHERS}/.empty" for inside in hidden if (workspace / f"filled{inside}").exists()}
    for path in ("method", _OTHERS):
        guarded.remove(source / path)
    for path in (*own.values(), *fixed.values()):
        _keep(workspace, path, source)
    for path in fixed.values():
        guarded.make_folder(source, path)
    empty = {inside: path for inside, path in others.items() if inside not in filled}
    replace(spec, mounts=own | empty, fixed=fixed, env=env).store(source)


def _replay(attempt: Attempt, sandbox: Sandbox, spec: Spec) -> dict[str, str]:
    """Runs the Dockerfile's commands in the given image, and returns the variables that it sets."""
    context = attempt.record.paper.source / CONTEXT
    steps = Dockerfile.read(context)
    names = [name for name in steps.variables if name not in _OF_THE_IMAGE]
    shutil.copytree(context, sandbox.workspace / CONTEXT, symlinks=True)
    # Its folders are there already, as mounts.
    guarded.write(sandbox.workspace, "bin/mkdir", b'#!/bin/sh\nexec /bin/mkdir -p "$@"\n', 0o755)
    script = (
        f"exec 3>variables\nPATH=$HOME/bin:$PATH\n{steps.script(f'{sandbox.home}/{CONTEXT}', installs=False)}"
    )
    write_text(
        sandbox.workspace / "steps.sh", script + "".join(f"printf '%s\\0' \"${n}\" >&3\n" for n in names)
    )
    _run(attempt, sandbox, spec, "replaying the task's Dockerfile in the given image", ". ./steps.sh")
    values = os.fsdecode(guarded.read_bytes(sandbox.workspace, "variables")).split("\0")
    return dict(zip(names, values, strict=False))


def _run(attempt: Attempt, sandbox: Sandbox, spec: Spec, name: str, script: str, *arguments: str) -> None:
    command = Command(["bash", "-c", script, "stock", *arguments])
    if (ended := run_script(attempt, replace(sandbox, other_spec=spec), name, command)).status != 0:
        raise PaperError(f"{name} {ended}")


def _has_files(workspace: Path, path: str) -> bool:
    entries = guarded.walk(guarded.make_folder(workspace, path))
    return any(not stat.S_ISDIR(facts.st_mode) for _, facts in entries)


def _keep(workspace: Path, path: str, source: Path) -> None:
    """Moves a folder's files to the source, except those it has: a task's own tests replace its image's."""
    folder = guarded.make_folder(workspace, path)
    for name, facts in guarded.walk(folder):
        if stat.S_ISDIR(facts.st_mode):
            guarded.make_folder(source, f"{path}/{name}")
        elif stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and not os.path.lexists(
            source / path / name
        ):
            shutil.move(folder / name, guarded.clear(source, f"{path}/{name}"))
