"""The test phase, which freezes the workspace, measures and audits it, and lets the agent reflect."""

from sciworld_lib.agents import courier
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.errors import HarnessError, Pause, RunError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_text
from sciworld_lib.measure.snapshot import freeze, restore
from sciworld_lib.measure.submission import Fingerprint
from sciworld_lib.records import messages
from sciworld_lib.records.events import Frozen
from sciworld_lib.records.layout import LESSONS, Record
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import COUNTED, UNCAPPED
from sciworld_lib.runs import dropped_workspaces, purges
from sciworld_lib.runs.audits import audit_run
from sciworld_lib.runs.phases import measurements
from sciworld_lib.tasks.home_paths import follow_rename
from sciworld_lib.tasks.sources.allow_list import LOCKED
from sciworld_lib.text import count, one_line

_REFLECTION = "reflection.md"
_REFLECTION_TRIES = 3
_MAX_LESSONS = 16_000


def test(conversation: Conversation) -> None:
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    state = attempt.state
    if not state.frozen:
        _freeze(conversation)
    guarded.remove(attempt.record.candidates)
    # An attempt may have ended during the reflection. Before the audit, that was one of an archived run.
    only_reflects = state.only_reflects
    if only_reflects:
        _take_measured_back(attempt.record)
    elif state.audited:
        _finish_checkpoints(conversation)
    else:
        guarded.remove(attempt.record.measured_workspace)
    outcome, reason = measurements.measure_run(conversation)
    if not state.audited:
        _audit(conversation)
        _finish_checkpoints(conversation)
    if not only_reflects and attempt.has_allocation and sandbox.paper.gpus and _will_reflect(conversation):
        raise Pause("handed_over", "the reflection needs no GPU")
    if state.measured:
        _reflect(conversation)
        sandbox.mask.folder(sandbox.workspace, frozenset({"/.venv", "/.cache", "/data"}))
    dropped_workspaces.keep_notes(attempt.record, sandbox.mask)
    courier.collect(attempt, sandbox.mask)
    if late := state.messages.keys() - messages.delivered(state):
        reason = "; ".join(filter(None, [reason, f"{count(len(late), 'message')} of sw tell came too late"]))
    attempt.append({"event": "tested", "outcome": outcome, "reason": one_line(reason)})
    if sandbox.sweep.drop_workspaces:
        try:
            dropped_workspaces.drop(attempt.record, state)
        except (HarnessError, OSError) as error:
            attempt.log.note(f"The workspace was not dropped: {error}")


def _freeze(conversation: Conversation) -> None:
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    assert attempt.state.setup
    if loss := purges.loss(conversation):
        if not attempt.state.moves:
            raise loss
        from sciworld_lib.search.rounds import Search

        attempt.log.note("The workspace lost files, and is made again from the winner's.")
        Search(conversation).lay_out_winner()
    event: Frozen = {"event": "frozen", "sha256": ""}
    if given := attempt.state.setup.get("fingerprint"):
        fingerprint = Fingerprint(conversation.source, sandbox, attempt.state.first_home)
        event["is_unchanged"] = fingerprint.is_still(given)
    event["sha256"] = freeze(sandbox.workspace, attempt.record.snapshot, sandbox.mask)
    lessons = sandbox.mask.text(guarded.read_note(sandbox.workspace, LESSONS))[:_MAX_LESSONS]
    if lessons.strip():
        event["lessons"] = lessons
    attempt.append(event)


def _finish_checkpoints(conversation: Conversation) -> None:
    if conversation.attempt.state.are_checkpoints_due:
        from sciworld_lib.runs.checkpoints.measuring import measure_checkpoints

        measure_checkpoints(conversation)


def _will_reflect(conversation: Conversation) -> bool:
    state = conversation.attempt.state
    is_finished = state.measured and state.main and state.main["outcome"] == "finished"
    # No conversation of a search knows the whole of it.
    can_reflect = bool(is_finished) and not state.moves and measurements.can_be_asked(conversation)
    return can_reflect and not conversation.spent_cap() and not conversation.lasting_trouble()


def _reflect(conversation: Conversation) -> None:
    """Lets the agent reflect on its scores. No trouble but the end of the job holds up the run's outcome."""
    state = conversation.attempt.state
    assert state.setup
    if not _will_reflect(conversation) or _has_reflected(state):
        return
    try:
        _set_measured_aside(conversation)
        while _will_reflect(conversation) and not _has_reflected(state):
            ending = conversation.take_turn("test", "reflect", state.setup["prompts"]["reflect"], LOCKED)
            if ending.kind not in (*COUNTED, "crashed", "out_of_budget", "usage_limit"):
                conversation.recover_from(ending)
    except (RunError, OSError, Pause) as error:
        if isinstance(error, Pause) and error.cause != UNCAPPED:
            raise
        conversation.attempt.log.note(f"No reflection: {error}")
    _take_measured_back(conversation.attempt.record)


def _has_reflected(state: State) -> bool:
    endings = [turn.ending for turn in state.turns.values() if turn.phase == "test"]
    return bool({*COUNTED, "crashed"} & set(endings)) or len(endings) >= _REFLECTION_TRIES


def _set_measured_aside(conversation: Conversation) -> None:
    """Gives the agent its frozen workspace and the scores, since an evaluator may leave answers anywhere."""
    record = conversation.attempt.record
    state = conversation.attempt.state
    assert state.frozen
    # A CLI finds its conversation by the workspace's path, so the copy takes that.
    record.workspace.rename(record.measured_workspace)
    restore(record.snapshot, state.frozen["sha256"], record.workspace)
    follow_rename(record.workspace, state)
    if begun := guarded.read_note(record.measured_workspace, _REFLECTION):
        guarded.write(record.workspace, _REFLECTION, begun.encode())
    measurements.leave_measured_scores(conversation)


def _take_measured_back(record: Record) -> None:
    """Puts the measured workspace back. Of all that the agent did meanwhile, only its reflection is kept."""
    if not record.measured_workspace.exists():
        return
    if reflection := guarded.read_note(record.workspace, _REFLECTION):
        guarded.write(record.measured_workspace, _REFLECTION, reflection.encode())
    guarded.remove(record.workspace)
    record.measured_workspace.rename(record.workspace)


def _audit(conversation: Conversation) -> None:
    """Audits the snapshot and the agent's commands, and writes the diff of its method."""
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    findings, diff = audit_run(sandbox.sweep, conversation.run, attempt.record, attempt.state)
    write_text(attempt.record.method_diff, sandbox.mask.text(diff))
    attempt.append({"event": "audited", "findings": findings})
