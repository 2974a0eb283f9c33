"""Measures a candidate on the visible split, and gives it its score."""

from dataclasses import dataclass, field

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.errors import PaperError, Pause
from sciworld_lib.evaluation.measuring import Killed, measure
from sciworld_lib.evaluation.submission import method_values, named_row
from sciworld_lib.files.atomic import write_json
from sciworld_lib.records.moves import Move
from sciworld_lib.records.state import OUT_OF_MEMORY
from sciworld_lib.scoring.candidates import gain_over, score_of
from sciworld_lib.strategies.control import scores_the_paper
from sciworld_lib.strategies.workers import Worker


@dataclass
class Judgement:
    failure: str = ""
    seconds: float = 0.0
    values: list[float] = field(default_factory=list)
    gain: float | None = None
    score: float = 0.0


def judge(worker: Worker, move: Move, has_whole_job: bool) -> Judgement:
    """`has_whole_job` says that the attempt has done nothing before it."""
    run, anchor = worker.run, worker.run.source.measurable_anchor()
    earlier = [one for one in run.attempt.state.moves.values() if one.is_candidate]
    first = next((one for one in earlier if one.score), None)
    try:
        found = _measured(worker, move)
    except Pause as pause:
        # An evaluator starts from nothing each time, so the next job would get no further.
        if pause.ending != "handed_over" or not has_whole_job:
            raise
        return Judgement("its measurement needs more than one job's time")
    except Killed as error:
        if not first and error.cause == OUT_OF_MEMORY and not _has_lacked_memory(run):
            raise
        found = _measured_again(worker, move)
    if found.values:
        found.gain = gain_over(first.values if first else found.values, found.values, anchor)
        found.score = score_of(found.gain)
        found.failure = "" if found.score else "its values are too large to compare"
    # Once, before a broken evaluator can use up the budget. The candidate stays, to be measured again.
    elif (
        not first
        and not any(one.seconds for one in earlier)
        and not scores_the_paper(run, anchor, "train", is_blind=True)
    ):
        raise PaperError(f"the evaluator fails on the paper's own method too: {found.failure}", retry=False)
    return found


def _measured(worker: Worker, move: Move) -> Judgement:
    run = worker.run
    worker.candidates.check_out(move.number)
    named = named_row(worker.sandbox.workspace)
    measurement = measure(run.attempt, worker.sandbox, "train", run.credentials.passed_through, is_blind=True)
    seconds = measurement.exit.seconds
    if measurement.scores is None:
        return Judgement(measurement.reason, seconds)
    write_json(worker.candidates.scores_file(move.number), measurement.scores)
    values, problem = method_values(measurement.scores, run.source.anchor(), named)
    return Judgement(problem, seconds, values)


def _measured_again(worker: Worker, move: Move) -> Judgement:
    """What is killed twice is the candidate's own doing."""
    try:
        return _measured(worker, move)
    except Killed as error:
        return Judgement(f"twice, {error}")


def _has_lacked_memory(run: Conversation) -> bool:
    """Whether this job has more memory than the last already."""
    return any(end.cause == OUT_OF_MEMORY for end in run.attempt.state.attempts[-2:])
