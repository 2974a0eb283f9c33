"""Measures and audits frozen methods again, and compares what that gives with their records."""

import shutil
from collections import Counter
from pathlib import Path

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.evaluators import Measurement
from sciworld_lib.measure.snapshot import freeze
from sciworld_lib.measure.submission import named_row
from sciworld_lib.records.checkpoints import OWN, Checkpoints
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.runs.admission.verdict import TOLERANCE
from sciworld_lib.runs.audits import audit_run
from sciworld_lib.runs.checkpoints.packing import lay_out
from sciworld_lib.runs.phases.measurements import choice_of
from sciworld_lib.runs.repeats import (
    PapersMethod,
    agreement,
    counted_places,
    in_words,
    measure_frozen,
    restore_frozen,
    score_files,
    values_of,
)
from sciworld_lib.runs.rescores import reopened
from sciworld_lib.scoring import noise
from sciworld_lib.scoring.scores import choose, parse_scores
from sciworld_lib.sharing.manifest import Manifest
from sciworld_lib.sharing.verification.baselines import contradicted_baselines
from sciworld_lib.sharing.verification.excuses import Excuses, other_release, steady_places
from sciworld_lib.sharing.verification.judgments import check_judgment
from sciworld_lib.sharing.verification.machine import measuring_sweep, ready_paper
from sciworld_lib.sharing.verification.stand_in import StandIn
from sciworld_lib.sharing.verification.verdict import Verdict
from sciworld_lib.tasks.sources.edits import SCORES, current_edits
from sciworld_lib.text import count, say


def check_scores(stand_in: StandIn, runs: list[Run], manifest: Manifest | None, verdict: Verdict) -> None:
    levels: Counter[str] = Counter()
    with verdict.trying(count(len(runs), "run"), "nothing can be measured here"):
        sweep = measuring_sweep(stand_in.sweep, stand_in.permissions)
        for paper_id in dict.fromkeys(run.paper for run in runs):
            own = [run for run in runs if run.paper == paper_id]
            with verdict.trying(f"{paper_id}, with {count(len(own), 'run')}", "it can't be prepared here"):
                levels.update(_Paper(stand_in, sweep, manifest, verdict).check(own))
    if agreeing := levels[noise.SAME] + levels[noise.WITHIN_NOISE]:
        verdict.checked.append(
            f"{agreeing} of {count(verdict.measurable, 'run')} measured and audited again, and found to "
            f"agree: {levels[noise.SAME]} exactly, and {levels[noise.WITHIN_NOISE]} within the noise here."
        )


def _frozen_at(conversation: Conversation, checkpoint: int) -> State:
    """Makes the stand-in's snapshot and the attempt's state those of a run that ended at the checkpoint."""
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    state = Checkpoints(attempt.state).as_run(checkpoint)
    assert state.setup
    lay_out(attempt, sandbox, checkpoint)
    state.frozen = {"event": "frozen", "sha256": freeze(sandbox.workspace, attempt.record.snapshot, Mask())}
    state.setup = {**state.setup, "home": sandbox.home}
    vars(attempt.state).update(vars(state))
    return state


class _Paper:
    """Checks the runs of one paper, which share the measurements of its own method."""

    def __init__(self, stand_in: StandIn, sweep: Sweep, manifest: Manifest | None, verdict: Verdict) -> None:
        self._stand_in = stand_in
        self._sweep = sweep
        self._verdict = verdict
        self._manifest = manifest
        self._own_method = PapersMethod()

    def check(self, runs: list[Run]) -> list[str]:
        """Returns the level of agreement of each run to which there is no objection."""
        levels = []
        for run in runs:
            record = self._stand_in.data.record(run)
            state = read_state(record.journal)
            ready_paper(self._sweep, record.paper, state, self._stand_in.permissions)
            say(f"Measuring {run} ...")
            with self._verdict.trying(run, "it could not be measured"):
                level = self._check_run(run, record, state)
                if not self._verdict.objects_to(run):
                    levels.append(level)
            self._check_checkpoints(run, record, state)
            record.snapshot.unlink(missing_ok=True)
        return levels

    def _check_checkpoints(self, run: Run, record: Record, state: State) -> None:
        checkpoints = Checkpoints(state)
        for number in checkpoints.measured:
            if number in checkpoints.ended and checkpoints.ended[number]["problem"]:
                continue
            subject = f"checkpoint {number} of {run}"
            say(f"Measuring {subject} ...")
            with self._verdict.trying(subject, "it could not be measured"):
                if not (self._stand_in.export / self._name_of(record.packed_checkpoints)).exists():
                    self._verdict.leave_open(subject, "the export lacks its files")
                    continue
                self._bring(record.packed_checkpoints)
                self._check_run(run, record, state, number)
        record.packed_checkpoints.unlink(missing_ok=True)

    def _name_of(self, file: Path) -> str:
        return str(file.relative_to(self._sweep.project))

    def _bring(self, file: Path) -> None:
        """Copies one of the stand-in's files from the export."""
        name = self._name_of(file)
        guarded.clear(self._sweep.project, name)
        with guarded.open_file(self._stand_in.export, name) as original, file.open("wb") as copy:
            shutil.copyfileobj(original, copy)

    def _check_run(self, run: Run, record: Record, state: State, checkpoint: int = OWN) -> str:
        self._bring(record.snapshot)
        subject = run if checkpoint == OWN else f"checkpoint {checkpoint} of {run}"
        with reopened(self._sweep, run, record) as conversation:
            assert conversation.sandbox.is_confined
            if checkpoint != OWN:
                state = _frozen_at(conversation, checkpoint)
            if not self._own_method.measured:
                self._check_published_scores(conversation)
            restore_frozen(conversation)
            named = named_row(conversation.sandbox.workspace)
            found = measure_frozen(conversation)
            excuses = Excuses(self._stand_in, self._manifest, conversation, self._own_method)
            self._check_cells(subject, conversation, found, named, excuses)
            steady = steady_places(conversation, self._own_method)
            agreed = agreement(conversation, score_files(found), self._own_method, steady)
            for place, repeats in agreed.contradicted:
                self._verdict.object_to(
                    subject, in_words(place, repeats), excuses.for_another_value(place, repeats)
                )
            for place, repeats in contradicted_baselines(conversation, score_files(found)).items():
                problem = f"for the baseline {place[1].method}, {in_words(place, repeats)}"
                self._verdict.object_to(subject, problem, excuses.for_anything())
            if checkpoint == OWN:
                check_judgment(conversation, self._stand_in, self._manifest, self._verdict)
        if agreed.level == noise.UNDECIDED:
            causes = "this machine, or a method that is far noisier than the paper's, may be the cause"
            self._verdict.leave_open(subject, f"{agreed.words}; {causes}")
        elif agreed.level == noise.WITHIN_NOISE:
            self._verdict.notes.append(f"{subject} agrees only as far as the noise shows: {agreed.words}.")
        self._check_audit(subject, run, record, state, found)
        return agreed.level

    def _check_published_scores(self, conversation: Conversation) -> None:
        """Checks the scores with which every run is compared, by measuring the paper's own method."""
        paper_id = conversation.run.paper
        state = conversation.attempt.state
        assert state.setup
        places = counted_places(conversation)
        cells = self._own_method.repeats(conversation, 1)
        if places - cells.keys():
            self._verdict.leave_open(
                paper_id, "its own method gets no whole score here, to compare runs with"
            )
            return
        far = [place for place in sorted(places) if cells[place].distance > TOLERANCE]
        if far:
            cells = self._own_method.repeats(conversation, noise.FEWEST_REPEATS)
        far = [place for place in far if cells[place].is_beyond_noise(len(places))]
        if not far:
            self._verdict.checked.append(
                f"The own method of {paper_id} gets the scores that runs are compared with."
            )
            return
        problem = f"for its own method, {in_words(far[0], cells[far[0]])}"
        if current_edits(conversation.attempt.record.paper).has_changed(SCORES):
            self._verdict.contradict(paper_id, f"{problem}, and its published scores were edited")
        elif state.setup["distance"]:
            self._verdict.notes.append(f"{paper_id} is not reproduced, as the table says: {problem}.")
        else:
            self._verdict.leave_open(paper_id, f"{problem}, so every gain on it is in doubt")

    def _check_cells(
        self,
        subject: Run | str,
        conversation: Conversation,
        found: dict[str, Measurement],
        named: str | None,
        excuses: Excuses,
    ) -> None:
        """Checks that the method has the cells that are stored, and no others, under the stored rows."""
        state = conversation.attempt.state
        anchor = conversation.source.measurable_anchor()
        choice = choice_of(state)
        if left_out := anchor.scores.keys() - found.keys():
            is_edited = current_edits(conversation.attempt.record.paper).entries
            self._verdict.object_to(
                subject, f"it has no {min(left_out)} split", "its paper was edited" if is_edited else ""
            )
        visible = parse_scores(found["train"].scores or {})
        if visible and (chosen := choose(visible, anchor, named)) != choice:
            if state.scores("train"):
                self._verdict.object_to(
                    subject, "the rows that count for it are not its method's", excuses.for_anything()
                )
                return
            # No row could be chosen at first, as the visible split had no scores.
            choice = chosen
        for split, again in found.items():
            first = state.measured[split]
            stored = values_of(anchor, {split: first["scores"]}, choice).keys()
            now = values_of(anchor, {split: again.scores}, choice).keys()
            if stored - now:
                problem = f"it is stored with scores on the {split} split, which it does not get here"
                why = excuses.for_a_failure(split, again)
                self._verdict.object_to(
                    subject, f"{problem} ({again.reason or f'the evaluator {again.exit}'})", why
                )
            elif now - stored:
                why = (
                    "it ran out of time or memory at first"
                    if first["exit"] is None
                    else excuses.for_anything()
                )
                self._verdict.object_to(
                    subject, f"it gets scores on the {split} split that its record lacks", why
                )

    def _check_audit(
        self, subject: Run | str, run: Run, record: Record, state: State, found: dict[str, Measurement]
    ) -> None:
        findings = [finding for one in found.values() for finding in one.findings]
        findings += audit_run(self._stand_in.sweep, run, record, state)[0]
        voiding = [finding for finding in findings if finding["voids"]]
        if not voiding or any(finding["voids"] for finding in state.findings):
            return
        first = voiding[0]
        problem = f"it lacks the flag tampered, and the audit finds {first['check']} in {first['place']}"
        self._verdict.object_to(subject, problem, other_release(self._manifest))
