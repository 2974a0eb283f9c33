"""Lets paid runs start on a paper only once its own method is scored, and the score follows the method."""

import math
import time
from dataclasses import asdict

from sciworld_lib.config.plugins import is_engine
from sciworld_lib.config.run import MODES
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import PaperError, Pause
from sciworld_lib.files import guarded
from sciworld_lib.records.attempt import peak_memory_mb
from sciworld_lib.records.journal import is_in_use
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.runs.admission import refusals, verdict
from sciworld_lib.runs.admission.trial import Facts, Result, Trial
from sciworld_lib.runs.admission.verdict import TOLERANCE, Verdict
from sciworld_lib.runs.phases.dispatch import on_record
from sciworld_lib.runs.preparation import baselines
from sciworld_lib.runs.preparation.bench import Bench, at_the_bench
from sciworld_lib.scoring.comparison import relative_gain
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads, prepared_files
from sciworld_lib.tasks.data.downloads import does_more_than_method_sh
from sciworld_lib.tasks.sources import leaks
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.repository import describe_gaps
from sciworld_lib.tasks.sources.source import BASELINE, METHOD, REPRODUCE

# Noise seldom moves a score by this much, so something may be missing that another script makes.
_WORTH_ANOTHER_TRY = 0.1


def admit(sweep: Sweep, paper_folder: PaperFolder, paper_id: str, deadline: float | None = None) -> list[str]:
    """Returns what the user should know of a paper that is admitted, and raises for one that is not."""
    if not verdict.has_work(sweep, paper_folder, paper_id):
        return []
    with at_the_bench(sweep, paper_id, paper_folder.admission_record, "admit", deadline) as bench:
        if failure := verdict.current_failure(sweep, paper_folder, paper_id):
            raise PaperError(failure, retry=False)
        with on_record(bench.attempt, bench.sandbox):
            if not verdict.is_due(sweep, paper_folder, paper_id):
                return _make_lacking_baselines(bench, sweep, paper_id)
            found = _judge(bench, sweep, paper_folder, paper_id)
        found.store(paper_folder)
        if found.failed:
            raise PaperError(found.failure, retry=False)
    if sweep.only_admits:
        return []
    shown = list(dict.fromkeys(leak for mode in sweep.modes for leak in found.leaks[mode]))
    return list(filter(None, [found.distance, *found.warnings, *shown[:3]]))


def _make_lacking_baselines(bench: Bench, sweep: Sweep, paper_id: str) -> list[str]:
    if not verdict.lacks_baselines(sweep, bench.paper_folder, paper_id):
        return []
    admitted = verdict.passed(sweep, bench.paper_folder, paper_id)
    use = baselines.Use(**admitted.use_of_baselines) if admitted else None
    failure = baselines.make(bench, use)
    if use:
        baselines.restrict(bench.paper_folder, use.opened)
    return [failure] if failure else []


def _judge(bench: Bench, sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> Verdict:
    source = bench.source
    found = Verdict(
        source.pin,
        verdict.inputs(sweep, paper_folder, paper_id),
        verdict.settings(sweep, paper_folder, paper_id),
        time.time(),
    )
    build = software.Build.read(software.folder_of(sweep, paper_folder, paper_id))
    found.notes = [*(build.notes if build else ()), *downloads.notes(paper_folder)]
    found.notes += filter(None, [describe_gaps(source)])
    found.leaks = {mode: leaks.leaks(source, paper_folder, mode) for mode in MODES}
    found.looked_at = ["installs", "hidden"]
    try:
        ownership(source).require_decided()
    except PaperError as error:
        found.failed["submission"] = f"it is not admitted, as {error}"
        return found
    trial = Trial(bench, found.settings)
    try:
        result = _best_result(bench, trial, found)
        _note_result(bench, trial, result, found)
        _run_checks(bench, trial, result, found)
    except Pause as pause:
        # The paper's scripts start from nothing each time, so the next job would get no further.
        if pause.ending != "handed_over" or trial.has_advanced:
            raise
        found.failed["reproduces"] = refusals.overrun(bench)
    found.memory_mb = None if is_engine(sweep.backend) else peak_memory_mb()
    return found


def _note_result(bench: Bench, trial: Trial, result: Result, found: Verdict) -> None:
    found.cells = result.cells
    found.script = result.script
    found.measurements = result.measurements
    found.snapshot = {key: result.ran[key] for key in ("file", "sha256", "home")}
    found.has_baselines = bool(prepared_files.stamp(bench.paper_folder, bench.paper_folder.baselines))
    found.seconds = {
        "main": result.ran["seconds"],
        "test": sum(m["seconds"] for m in result.measurements.values()),
    }
    found.looked_at.append("reproduces")
    if "test" in result.measurements:
        found.looked_at.append("held_out")
    seen = {split: facts.pop("opened") for split, facts in result.measurements.items()}
    opened = {split: paths for split, paths in seen.items() if paths is not None}
    is_watched = opened == seen
    if found.has_baselines:
        found.use_of_baselines = trial.once(
            "use of baselines",
            lambda: asdict(baselines.restrict(bench.paper_folder, opened if is_watched else None)),
        )
    if is_watched and "test" in opened:
        found.opened = opened["test"]
        found.warnings = leaks.doubts(bench.source, bench.paper_folder, opened["train"], opened["test"])


def _run_checks(bench: Bench, trial: Trial, result: Result, found: Verdict) -> None:
    source = bench.source
    for split, check in (("train", "reproduces"), ("test", "held_out")):
        if any(cell["split"] == split for cell in result.missing):
            found.failed[check] = refusals.missing_cells(bench, result, split, found.notes)
    if not found.failed and found.distance and result.ran.get("mend"):
        found.failed["reproduces"] = refusals.lacked_host(bench, result, found.distance)
    if not found.failed and found.distance and describe_gaps(source):
        found.failed["reproduces"] = (
            f"it is not admitted, as {describe_gaps(source)}. Without that, {found.distance}"
        )
    if found.failed:
        return
    # A referee or a judge keeps the score, and all that is held out, outside the sandbox.
    is_outside = source.spec.referee or source.spec.is_scored_by_judge
    seal = result.measurements["train"]["seal"] if is_outside else trial.with_cheating(result)
    found.seal = seal or {}
    # An imported task's starter is there in either mode, and its evaluator is told where the method lies.
    if source.spec.format:
        return
    found.looked_at.append("submission")
    if returned := _split_that_came_back(result, trial.without_method()):
        found.failed["submission"] = refusals.returned_score(
            bench, result, returned, bool(found.distance), found.notes
        )


def _best_result(bench: Bench, trial: Trial, found: Verdict) -> Result:
    """Tries method.sh, then reproduce.sh, then the baselines, for as long as the scores are far off.

    The baselines come last, since they slow measuring and may hold the method.
    """
    source = bench.source
    paper_folder = bench.paper_folder
    if trial.is_new and not is_in_use(paper_folder):
        guarded.remove(paper_folder.baselines)
    best = trial.with_method("method", METHOD)
    if _is_far(best) and source.has(REPRODUCE) and does_more_than_method_sh(source):
        other = trial.with_method("reproduce", REPRODUCE)
        best = other if other.is_closer_than(best) else best
    if _is_far(best) and (source.has(BASELINE) or baselines.committed(source)):
        made = trial.once("baselines", lambda: _make_baselines(bench, best))
        if made["failure"]:
            found.notes.append(made["failure"])
        # A method may need the baselines' files too.
        other = trial.with_method("with baselines", best.script, best.ran)
        if _is_far(other) and best.ran["failure"]:
            other = trial.with_method("after baselines", best.script)
        if other.is_closer_than(best):
            best = other
        elif made["are_new"]:
            guarded.remove(paper_folder.baselines)
    for archive in bench.attempt.record.folder.glob("*.tar"):
        if archive.name != best.ran["file"]:
            archive.unlink()
    return best


def _make_baselines(bench: Bench, result: Result) -> Facts:
    """Makes the baselines anew, unless runs have begun on those that are there."""
    paper_folder = bench.paper_folder
    if prepared_files.stamp(paper_folder, paper_folder.baselines) and is_in_use(paper_folder):
        return {"failure": "", "are_new": False}
    return {"failure": baselines.make(bench, baselines.Use(result.ran["made"])), "are_new": True}


def _is_far(result: Result) -> bool:
    return bool(result.missing) or any(one > _WORTH_ANOTHER_TRY for one in result.deviations)


def _split_that_came_back(with_method: Result, without: Result) -> str | None:
    """Finds a split that gets the paper's score although the method is gone."""
    for split in with_method.measurements:
        pairs = zip(with_method.cells, without.cells, strict=True)
        both = [(own, other) for own, other in pairs if own["split"] == split]
        both = [(own, other) for own, other in both if own["weight"]] or both
        if any(other["run"] is None for _, other in both):
            continue
        are_close = all(
            abs(relative_gain(other["run"], own["run"], True)) <= TOLERANCE for own, other in both
        )
        # A timed cell is never the same twice. Zero and one are what a failure gets, too.
        same = [
            own for own, other in both if math.isclose(own["run"], other["run"]) and own["run"] not in (0, 1)
        ]
        if are_close or sum(own["weight"] for own in same) > sum(own["weight"] for own, _ in both) / 2:
            return split
    return None
