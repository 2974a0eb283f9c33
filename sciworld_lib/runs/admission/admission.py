"""Lets paid runs start on a paper only once its own method is scored, and the score follows the method."""

import math
import re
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
from sciworld_lib.runs.admission import verdict
from sciworld_lib.runs.admission.trial import Facts, Result, Trial
from sciworld_lib.runs.admission.verdict import TOLERANCE, Verdict, in_words
from sciworld_lib.runs.phases.dispatch import on_record
from sciworld_lib.runs.preparation import baselines
from sciworld_lib.runs.preparation.bench import Bench, at_the_bench
from sciworld_lib.scoring.comparison import relative_gain
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads, prepared_files
from sciworld_lib.tasks.data.downloads import does_more_than_method_sh
from sciworld_lib.tasks.sources import leaks
from sciworld_lib.tasks.sources.allow_list import beyond_an_agents
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.references import live_text
from sciworld_lib.tasks.sources.repository import describe_gaps
from sciworld_lib.tasks.sources.source import BASELINE, METHOD, REPRODUCE, evaluator
from sciworld_lib.text import count, one_line

# Noise seldom moves a score by this much, so something may be missing that another script makes.
_WORTH_ANOTHER_TRY = 0.1
_SPLITS = {"train": "visible", "test": "held-out"}
_SAID = 160  # A reason quotes this many characters of a script's output.


def admit(sweep: Sweep, paper_folder: PaperFolder, paper_id: str, deadline: float | None = None) -> list[str]:
    """Returns what the user should know of a paper that is admitted, and raises for one that is not."""
    if not (
        verdict.is_due(sweep, paper_folder, paper_id)
        or verdict.lacks_baselines(sweep, paper_folder, paper_id)
    ):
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
    failure = baselines.make(bench, baselines.Use(**admitted.use_of_baselines) if admitted else None)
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
        cause = "one step of it needs more than one job's time"
        found.failed["reproduces"] = _sentence(
            bench, "its own method was not scored", [cause], "Raise the paper's `time`"
        )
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
            found.failed[check] = _why_cells_are_missing(bench, result, split, found.notes)
    if not found.failed and found.distance and result.ran.get("mend"):
        found.failed["reproduces"] = _sentence(
            bench, "its own method lacked a host", [found.distance], _mend(bench, result, "")
        )
    if not found.failed and found.distance and describe_gaps(source):
        found.failed["reproduces"] = (
            f"it is not admitted, as {describe_gaps(source)}. Without that, {found.distance}"
        )
    # A referee or a judge keeps the score, and all that is held out, outside the sandbox.
    if not found.failed:
        is_outside = source.spec.referee or source.spec.is_scored_by_judge
        seal = result.measurements["train"]["seal"] if is_outside else trial.with_cheating(result)
        found.seal = seal or {}
    # An imported task's starter is there in either mode, and its evaluator is told where the method lies.
    if found.failed or source.spec.format:
        return
    found.looked_at.append("submission")
    if returned := _split_that_came_back(result, trial.without_method()):
        found.failed["submission"] = _why_the_score_came_back(
            bench, result, returned, bool(found.distance), found.notes
        )


def _best_result(bench: Bench, trial: Trial, found: Verdict) -> Result:
    """Reproduces the paper with the least it can, since baselines slow measuring and may hold the method."""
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
    if prepared_files.stamp(bench.paper_folder, bench.paper_folder.baselines) and is_in_use(
        bench.paper_folder
    ):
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


# The rest says why a paper is not admitted: what failed, the cause and the mend.


def _why_cells_are_missing(bench: Bench, result: Result, split: str, notes: list[str]) -> str:
    facts = result.measurements[split]
    missing = [cell for cell in result.missing if cell["split"] == split]
    if facts["scores"]:
        cause = f"{evaluator(split)} leaves out {count(len(missing), 'cell')} ({in_words(missing[0])})"
        if facts["exit"]:
            cause += f" and exited with {facts['exit']}: {one_line(facts['said'], _SAID)}"
    else:
        cause = one_line(facts["reason"], _SAID + 100)
    what = f"its own method gets no whole score on the {_SPLITS[split]} split"
    return _sentence(bench, what, [cause, *_other_causes(result, notes)], _mend(bench, result, facts["said"]))


def _why_the_score_came_back(bench: Bench, result: Result, split: str, is_far: bool, notes: list[str]) -> str:
    what = f"the {_SPLITS[split]} score does not follow the submission"
    if is_far:
        said = result.measurements[split]["said"]
        causes = ["its own method scores as no method does", *_other_causes(result, notes)]
        if said:
            causes.append(f"the evaluator said: {one_line(said, _SAID)}")
        return _sentence(bench, what, causes, _mend(bench, result, said))
    owners = ownership(bench.source)
    kept = [
        *owners.visible,
        *owners.held_out,
        *prepared_files.paths_in(bench.paper_folder.baselines, prepared_files.VISIBLE),
    ]
    mend = "Name the files that hold the method under the paper's `submission`"
    mend += f" (the evaluator keeps {', '.join(kept[:4])}), " if kept else ", "
    cause = "with the method gone, the paper's score comes back"
    return _sentence(bench, what, [cause], mend + "or mend an evaluator that has the paper's scores built in")


def _other_causes(result: Result, notes: list[str]) -> list[str]:
    failure = result.ran["failure"]
    return [f"before that, {one_line(failure, _SAID + 50)}", *notes] if failure else notes


def _mend(bench: Bench, result: Result, said: str) -> str:
    if mend := result.ran.get("mend"):
        return f"While the method ran, {mend}"
    said += result.ran["failure"]
    if re.search(r"No module named|ImportError", said):
        return "Have environment/setup.sh install what is missing"
    if re.search(r"(?i)cuda|\bgpu", said) and not bench.sandbox.paper.gpus:
        return "Give the paper `gpus`"
    if re.search(r"Read-only file system|Permission denied", said) and bench.sandbox.paper.share_data:
        return "If it writes into its data, give the paper `share_data: false`"
    if "/shared/" in said:
        return "Mount what it looks for in /home/user/shared with `bind_paths`"
    return _mend_of_files(bench, result, said)


def _mend_of_files(bench: Bench, result: Result, said: str) -> str:
    for path in prepared_files.paths_in(bench.paper_folder.downloads, prepared_files.HELD_OUT):
        if path in said and not path.startswith("eval/test/"):
            return f"{path} is taken for held out; if agents may see it, name it in briefing/evaluation.md"
    for path in beyond_an_agents(bench.source, result.script):
        if path in said:
            return f"No agent gets {path}; if it is theirs to write, name it under the paper's `submission`"
    if re.search(r"No such file|FileNotFound|not found", said) and "data/" in said:
        return "Name the commands that make its data in the paper's `prepare`"
    if not bench.sandbox.is_container and _confines_the_method(bench):
        return "Its evaluator confines the method to the system's folders, so use a container backend"
    return "Mend the paper's files, or leave the paper out"


def _confines_the_method(bench: Bench) -> bool:
    code = (path for path in bench.source.files("eval") if path.endswith(".py"))
    return any({"/usr", "/lib"} <= set(live_text(bench.source, path).split("\n")) for path in code)


def _sentence(bench: Bench, what: str, causes: list[str], mend: str) -> str:
    """Words a failure. The mend comes early, since a table cuts a long reason short."""
    more = f" Also: {'; '.join(causes[1:])}." if causes[1:] else ""
    return (
        f"it is not admitted, as {what}: {causes[0]}. {mend}.{more} `sw check` tries again ({bench.see_log})"
    )
