"""Anchors an imported task: its source gets its starter files, and the scores that runs are compared with."""

from dataclasses import replace

from sciworld_lib.agents.access import papers_hosts
from sciworld_lib.agents.plain import paper_command
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, PaperError
from sciworld_lib.files.atomic import write_json
from sciworld_lib.measure.evaluators import leave_scores, measure, run_script
from sciworld_lib.records.events import ScoreFile
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.runs.preparation.bench import Bench, at_the_bench
from sciworld_lib.runs.preparation.judge import try_judge
from sciworld_lib.runs.preparation.starter_files import take_starter_files, take_verifiers_files
from sciworld_lib.sandboxes.spec import CONTEXT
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
                # `sw check` asks no model, and neither does the reviewer of an export.
                if not (sweep.only_admits or sweep.is_foreign):
                    try_judge(sweep, paper_folder)
                scores, drift = _measure_with_least_rights(bench)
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


def _measure_with_least_rights(bench: Bench) -> tuple[dict[str, ScoreFile], float]:
    """Measures the task's method. One that fails in a read-only image is tried in a writable system."""
    source = Source(bench.paper_folder.source)
    spec = source.spec
    take_verifiers_files(bench.attempt, bench.sandbox)
    try:
        return _prepare_and_measure(bench)
    except PaperError as error:
        if spec.has_writable_system or not (source.root / CONTEXT).is_dir():
            raise
        failure = error
    bench.attempt.log.note("The task's own method failed, so it is tried as root in a writable system.")
    spec.with_writable_system().store(source.root)
    try:
        return _prepare_and_measure(bench)
    except (PaperError, HarnessError) as error:
        bench.attempt.log.note(f"In a writable system, {error}.")
        spec.store(source.root)
        raise failure from None


def _prepare_and_measure(bench: Bench) -> tuple[dict[str, ScoreFile], float]:
    source = Source(bench.paper_folder.source)
    take_starter_files(bench.attempt, bench.sandbox)
    software = anchor_software(bench.sandbox.sweep, bench.sandbox.paper, source)
    replace(source.spec, anchored_in=software).store(source.root)
    return _measure_method(bench)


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
