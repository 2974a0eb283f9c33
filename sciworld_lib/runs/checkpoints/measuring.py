"""Measures and audits each distinct checkpoint once, after the run's own measurement.

Whatever goes wrong with a checkpoint is journalled as its result, so the run always becomes final.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.errors import HarnessError, PaperError, Pause, RunError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.files.folders import size_of
from sciworld_lib.files.hiccups import hiccup_in
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.evaluators import Killed, Measurement, leave_scores
from sciworld_lib.measure.snapshot import freeze
from sciworld_lib.measure.submission import named_row
from sciworld_lib.records.checkpoints import Checkpoints
from sciworld_lib.records.circumstances import evaluators_of
from sciworld_lib.records.events import Finding, Measured
from sciworld_lib.records.state import OUT_OF_MEMORY
from sciworld_lib.runs.audits import audit_run
from sciworld_lib.runs.checkpoints.packing import lay_out, pack_checkpoints
from sciworld_lib.runs.phases import measurements
from sciworld_lib.scoring.scores import choose, parse_scores
from sciworld_lib.search.control import measure_method, scores_the_paper
from sciworld_lib.tasks.sources.edits import record_edits
from sciworld_lib.tasks.workspace import options_of
from sciworld_lib.text import one_line

# A piece of work is given up after this many jobs, whatever ended them. Lack of memory can take several.
MOST_TRIES = 6
_PACKING = "packing of the checkpoints"
_TIME_MARGIN = 1.5


def measure_checkpoints(conversation: Conversation) -> None:
    """Does what is left of the run's checkpoints. Its measured workspace waits aside meanwhile."""
    attempt = conversation.attempt
    record = attempt.record
    state = attempt.state
    assert state.audited
    measurer = Measurer(conversation, has_whole_job=state.attempts[-1].began >= state.audited["time"])
    measurer.pack()
    checkpoints = Checkpoints(state)
    for number in checkpoints.distinct:
        if number not in checkpoints.ended:
            # Files that are not text may name the workspace's path, so each checkpoint is measured there.
            if not record.measured_workspace.exists():
                guarded.make_folder(record.workspace, ".").rename(record.measured_workspace)
            measurer.finish(number)
    if record.measured_workspace.exists():
        guarded.remove(record.workspace)
        record.measured_workspace.rename(record.workspace)
    guarded.remove(record.checkpoints)
    attempt.append({"event": "checkpoints_ended"})


def measure_again(conversation: Conversation) -> None:
    """Measures the splits whose evaluator was mended, once a rescore with that evaluator is adopted."""
    state = conversation.attempt.state
    checkpoints = Checkpoints(state)
    measurer = Measurer(conversation, has_whole_job=False)
    versions = evaluators_of(state)
    for number in checkpoints.distinct:
        own = checkpoints.measured.get(number, {})
        outdated = (
            split for split in own if split in versions and own[split]["evaluator"] != versions[split]
        )
        if splits := list(outdated):
            measurer.measure(number, splits)


class Measurer:
    """Measures checkpoints in the conversation's workspace. `has_whole_job` holds until it has done any."""

    def __init__(self, conversation: Conversation, *, has_whole_job: bool) -> None:
        self._conversation = conversation
        self._attempt = conversation.attempt
        self._state = conversation.attempt.state
        self._sandbox = conversation.sandbox
        self._has_whole_job = has_whole_job
        self._anchor = conversation.source.measurable_anchor()
        self._scores_the_paper = cache(partial(scores_the_paper, conversation, self._anchor))
        self._left = conversation.attempt.record.checkpoints / "left.json"

    def pack(self) -> None:
        checkpoints = Checkpoints(self._state)
        settings = self._sandbox.sweep.checkpoints
        if checkpoints.packed or not checkpoints.kept or not settings:
            return
        try:
            self._try(_PACKING)
            pack_checkpoints(self._attempt, settings.points)
        except (RunError, OSError) as error:
            _unless_passing(error)
            for number in checkpoints.kept:
                self._attempt.append({"event": "checkpoint_kept", "number": number, "problem": str(error)})
        guarded.remove(self._attempt.record.checkpoints)
        self._has_whole_job = False

    def finish(self, number: int) -> None:
        """Measures the splits of a checkpoint that are left, audits it, and journals its end."""
        done = Checkpoints(self._state).measured.get(number, {})
        waiting = [split for split in self._anchor.scores if split not in done]
        self._hand_over_unless_in_time(waiting)
        findings: list[Finding] = []
        problem = ""
        try:
            self.measure(number, waiting)
            self._try(f"audit of checkpoint {number}")
            findings = audit_checkpoint(self._conversation, number)
        except (RunError, OSError) as error:
            _unless_passing(error)
            problem = one_line(self._sandbox.mask.text(str(error)))
        self._attempt.append(
            {"event": "checkpoint_ended", "number": number, "findings": findings, "problem": problem}
        )
        result = f"has no score: {problem}" if problem else "is measured"
        self._attempt.log.note(f"Checkpoint {number} {result}.")

    def measure(self, number: int, splits: list[str]) -> None:
        for split in splits:
            # The controller and `unless_hopeless` know a measurement by this name.
            work = f"checkpoint {number}'s {split}"
            self._try(work)
            if split == splits[0] and not self._is_as_left(number, split):
                lay_out(self._attempt, self._sandbox, number)
                if split != "train":
                    self._replay(number, work)
            self._attempt.tampering.clear()
            try:
                measured = self._measured(number, split, work)
            except Pause as pause:
                if pause.ending != "handed_over":
                    raise
                # A method that has tampered may have left the answers in its workspace.
                if self._sandbox.workspace not in self._attempt.tampering:
                    self._leave(number, split)
                raise self._handing_over(pause, work) from None
            self._attempt.append({"event": "checkpoint_measured", "number": number, "measured": measured})
            self._has_whole_job = False

    def _try(self, work: str) -> None:
        """Journals that a piece of work begins, and raises if too many jobs have ended in it."""
        if not self._state.tested and Checkpoints(self._state).tries[work] >= MOST_TRIES:
            raise HarnessError(f"{MOST_TRIES} jobs were cut short, each at this work: {work}")
        self._attempt.check()
        self._attempt.append({"event": "checkpoint_tried", "work": work})

    def _hand_over_unless_in_time(self, splits: list[str]) -> None:
        """Ends a job in which the checkpoint would not be finished, going by the run's own measurement."""
        seconds = sum(one.get("seconds", 0) for split, one in self._state.measured.items() if split in splits)
        if not self._has_whole_job and self._attempt.seconds_left < _TIME_MARGIN * seconds:
            raise Pause("handed_over", "the next checkpoint needs more time than the job has left")

    def _handing_over(self, pause: Pause, work: str) -> Pause:
        """An evaluator starts from nothing, so after a whole job the next would get no further."""
        return measurements.overrun(self._sandbox.paper, work) if self._has_whole_job else pause

    def _leave(self, number: int, split: str) -> None:
        """Notes what the workspace holds, so that the next job need not repeat the visible split."""
        with suppress(OSError):
            write_json(self._left, {"work": [number, split], "size": size_of(self._sandbox.workspace)})

    def _is_as_left(self, number: int, split: str) -> bool:
        left = read_json(self._left)
        self._left.unlink(missing_ok=True)
        is_ours = split != "train" and left.get("work") == [number, split]
        return is_ours and left["size"] == list(size_of(self._sandbox.workspace))

    def _replay(self, number: int, work: str) -> None:
        """Runs the visible evaluator for the files that it leaves, which the held-out one may need."""
        visible = Checkpoints(self._state).measured[number]["train"]
        if visible["scores"] or visible["exit"] is not None:
            self._measurement("train", work)
            self._has_whole_job = False

    def _measured(self, number: int, split: str, work: str) -> Measured:
        earlier = Checkpoints(self._state).as_run(number)
        leave_scores(self._sandbox, {} if split == "train" else {"train": earlier.scores("train")})
        named = named_row(self._sandbox.workspace)
        version = record_edits(self._attempt.record.paper).current[split]
        measurement = self._measurement(split, work)
        scores = parse_scores(measurement.scores or {})
        choice = choose(scores, self._anchor, named) if split == "train" else measurements.choice_of(earlier)
        has_row = measurements.has_any_method(measurement.scores, choice, self._anchor, split)
        reason = measurement.reason or ("" if has_row else "the evaluator gave no row for the method")
        has_failed = not has_row or self._sandbox.spec.is_at_floor(scores.values())
        if has_failed and not self._scores_the_paper(split):
            raise PaperError(f"the evaluator fails on the paper's own method too: {reason}")
        return measurements.measured_event(split, replace(measurement, reason=reason), choice, version)

    def _measurement(self, split: str, work: str) -> Measurement:
        """Measures again after a kill, and takes a second kill for the method's failure."""
        attempt = self._attempt
        env = self._conversation.credentials.passed_through
        once = partial(measure_method, attempt, self._sandbox, split, options_of(self._state), env)
        for _ in range(2):
            try:
                return measurements.unless_hopeless(attempt, self._sandbox.paper, work, once)
            except Killed as error:
                # The next job gets more memory.
                if error.cause == OUT_OF_MEMORY:
                    raise
                reason = f"twice, {error}"
        return measurements.failure(reason)


def audit_checkpoint(conversation: Conversation, number: int) -> list[Finding]:
    """Audits a checkpoint as the run itself is audited, for which it is frozen for a moment."""
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    archive = attempt.record.checkpoints / "audited.tar"
    state = Checkpoints(attempt.state).as_run(number)
    lay_out(attempt, sandbox, number)
    assert state.setup
    state.setup = {**state.setup, "home": sandbox.home}
    try:
        freeze(sandbox.workspace, archive, Mask())
        return audit_run(sandbox.sweep, conversation.run, attempt.record, state, archive)[0]
    finally:
        archive.unlink(missing_ok=True)


def _unless_passing(error: RunError | OSError) -> None:
    """Raises an error that the next job may not meet: one of the disk, or a lack of memory."""
    if hiccup_in(error) or (isinstance(error, Killed) and error.cause == OUT_OF_MEMORY):
        raise error
