"""Measures a final run's snapshot again. The first measurement stands, unless a mended one is adopted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sciworld_lib.agents.access import Credentials
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, PaperError
from sciworld_lib.files import guarded
from sciworld_lib.measure.evaluators import Measurement, leave_scores
from sciworld_lib.measure.submission import named_row
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.circumstances import evaluators_of
from sciworld_lib.records.events import Adoption, Measuring, Rescored
from sciworld_lib.records.layout import Record
from sciworld_lib.records.lease import Lease
from sciworld_lib.runs import circumstances
from sciworld_lib.runs.phases import measurements
from sciworld_lib.runs.phases.dispatch import on_record, open_sandbox, require_confinement
from sciworld_lib.runs.repeats import PapersMethod, agreement, restore_frozen
from sciworld_lib.sandboxes.backends import share_packages
from sciworld_lib.scoring.noise import CONTRADICTED
from sciworld_lib.scoring.scores import Choice, choose, parse_scores
from sciworld_lib.search.control import measure_method, scores_the_paper
from sciworld_lib.tasks.sources.edits import record_edits
from sciworld_lib.tasks.workspace import options_of, with_software
from sciworld_lib.text import one_line


def rescore(sweep: Sweep, run: Run, record: Record, paper: PapersMethod, *, adopts: bool = False) -> None:
    """Journals a new measurement, and whether it contradicts the one that counts."""
    with reopened(sweep, run, record) as conversation:
        restore_frozen(conversation)
        event = _measure(conversation, adopts)
        # Another evaluator is expected to give other scores.
        mended = record_edits(record.paper).outdated(evaluators_of(conversation.attempt.state))
        again = {split: scores for split, scores in event["scores"].items() if split not in mended}
        found = agreement(conversation, again, paper)
        if found.level == CONTRADICTED:
            event["contradiction"] = one_line(found.words)
        conversation.attempt.append(event)
        if adopts and conversation.attempt.state.checkpoint_events:
            from sciworld_lib.runs.checkpoints.measuring import measure_again

            measure_again(conversation)


@contextmanager
def reopened(sweep: Sweep, run: Run, record: Record) -> Iterator[Conversation]:
    """Opens a final run for measuring, in a folder of its own, so that its workspace stays as it is."""
    with Lease(record.lease) as lease:
        attempt = Attempt(record, lease, None)
        state = attempt.state
        agent = sweep.agents[run.agent]
        credentials = Credentials.find(sweep, agent)
        assert state.setup and state.frozen
        sandbox = replace(
            open_sandbox(sweep, run.paper, record, credentials),
            workspace=record.control_workspace,
            is_searching=bool(state.moves),
        )
        if not share_packages(state.setup["run"]["backend"], sweep.backend):
            raise HarnessError(
                f"its packages were installed with the backend {state.setup['run']['backend']}"
            )
        require_confinement(sandbox, agent)
        sandbox = with_software(record.paper, sandbox, options_of(state))
        with attempt.working_on("rescore"), on_record(attempt, sandbox):
            try:
                yield Conversation(attempt, run, agent, sandbox, credentials)
            finally:
                guarded.remove(sandbox.workspace)


def _measure(conversation: Conversation, adopts: bool) -> Rescored:
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    options = options_of(attempt.state)
    anchor = conversation.source.anchor()
    choice = first_choice = measurements.choice_of(attempt.state)
    named = named_row(sandbox.workspace)
    edits = record_edits(attempt.record.paper)
    versions = {split: edits.current[split] for split in attempt.state.measured}
    # A split whose evaluator is the same keeps its score, or a mend of the other would draw it again.
    adopted = edits.outdated(evaluators_of(attempt.state)) if adopts else []
    found: dict[str, Measurement] = {}
    for split, first in attempt.state.measured.items():
        again = measure_method(attempt, sandbox, split, options, conversation.credentials.passed_through)
        found[split] = again
        cells = anchor.scored(split)
        scores = parse_scores(again.scores or {})
        if split == "train" and split in adopted:
            choice = choose(scores, anchor, named)
        lacked = len(first_choice.missing(cells, parse_scores(first["scores"] or {})))
        lacks_more = len(choice.missing(cells, scores)) > lacked
        if lacks_more and split not in adopted:
            raise PaperError(again.reason or f"the {split} split lacks cells that it had at first")
        # A mended evaluator may turn a method down, but only one that scores the paper's own is believed.
        is_turned_down = lacks_more or sandbox.spec.is_at_floor(scores.values())
        if split in adopted and is_turned_down and not scores_the_paper(conversation, anchor, split):
            why = again.reason or f"it {again.exit}"
            raise PaperError(f"the mended evaluator fails on the paper's own method too: {why}")
        leave_scores(sandbox, {name: one.scores for name, one in found.items()})
    event: Rescored = {
        "event": "rescored",
        "scores": {split: one.scores for split, one in found.items()},
        "seals": {split: one.seal for split, one in found.items()},
        "findings": [finding for one in found.values() for finding in one.findings],
        "evaluators": versions,
    }
    if adopted:
        counting = {split: found[split] for split in adopted}
        event["adopted"] = _adoption(conversation, counting, versions, choice)
    return event


def _adoption(
    conversation: Conversation, found: dict[str, Measurement], versions: dict[str, str], choice: Choice
) -> Adoption:
    """Returns the fields that replace those of the run's `measured` and `tested` events."""
    measured: dict[str, Measuring] = {
        split: {
            "choice": measurements.rows_of(choice, split),
            "self_reported": False,
            "exit": one.exit.status,
            "reason": one_line(one.reason),
            "seal": one.seal,
            "evaluator": versions[split],
            "circumstances": circumstances.of_measurement(conversation.sandbox),
        }
        for split, one in found.items()
    }
    state = conversation.attempt.state
    replaced = {split: (one.scores, one.reason) for split, one in found.items()}
    lack = "the mended evaluator has no row for the method"
    outcome, reason = measurements.outcome(state, conversation.source.anchor(), choice, lack, replaced)
    return {"measured": measured, "tested": {"outcome": outcome, "reason": one_line(reason)}}
