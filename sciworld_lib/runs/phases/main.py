"""The main phase, which is the agent's research."""

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.errors import PaperError, Pause, RunError
from sciworld_lib.files import guarded
from sciworld_lib.measure.snapshot import restore
from sciworld_lib.runs import purges
from sciworld_lib.runs.admission import verdict
from sciworld_lib.runs.admission.verdict import Verdict
from sciworld_lib.search import single
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.home_paths import move_home
from sciworld_lib.tasks.workspace import options_of, require_prepared_files
from sciworld_lib.text import one_line


def research(conversation: Conversation) -> None:
    attempt = conversation.attempt
    loss = purges.loss(conversation)
    # A search has its candidates' files in the record.
    if loss and not (attempt.state.moves and attempt.state.has_begun):
        if attempt.state.has_begun or conversation.sandbox.sweep.is_single_run:
            raise loss
        from sciworld_lib.runs.phases.setup import set_up

        attempt.log.note("The workspace lost files before the first turn, and is built again.")
        set_up(conversation)
    paper_folder = attempt.record.paper
    require_prepared_files(paper_folder, conversation.sandbox, options_of(attempt.state))
    if prepared_files.stamp(paper_folder, paper_folder.downloads):
        prepared_files.checked_files(paper_folder, paper_folder.downloads, [prepared_files.VISIBLE])
    purges.expect_only_the_papers_files(conversation)
    if conversation.sandbox.sweep.checkpoints and not attempt.state.checkpoints:
        _begin_checkpoints(conversation)
    if not attempt.state.has_begun:
        admitted = verdict.for_control(conversation.sandbox.sweep, paper_folder, conversation.run)
        if admitted:
            _take_over(conversation, admitted)
            return
    try:
        outcome, reason = _work(conversation, is_intact=not loss)
    except (Pause, RunError):
        purges.take_inventory_unless_lost(attempt.record)
        raise
    purges.take_inventory(attempt.record)
    attempt.append({"event": "main_ended", "outcome": outcome, "reason": one_line(reason)})


def _begin_checkpoints(conversation: Conversation) -> None:
    from sciworld_lib.measure.checkpoints.shelf import refusal

    reason = refusal(conversation.sandbox.spec, is_search=bool(conversation.agent.strategy))
    conversation.attempt.append({"event": "checkpoints", "refusal": reason})


def _take_over(conversation: Conversation, admitted: Verdict) -> None:
    """Gives the control the workspace and the scores of the paper's admission, which did the same work."""
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    frozen = admitted.snapshot
    restore(
        attempt.record.paper.admission_record.folder / frozen["file"], frozen["sha256"], sandbox.workspace
    )
    if frozen["home"] != sandbox.home:
        move_home(sandbox.workspace, {frozen["home"]})
    guarded.write(sandbox.workspace, "status.json", b'{"done": true}\n')
    attempt.log.note("The method and its scores are those of the paper's admission.")
    purges.take_inventory(attempt.record)
    attempt.append(
        {"event": "main_ended", "outcome": "finished", "reason": "", "measurements": admitted.measurements}
    )


def _work(conversation: Conversation, *, is_intact: bool) -> tuple[str, str]:
    if not conversation.agent.strategy:
        ending = single.work(conversation)
        if conversation.sandbox.sweep.checkpoints:
            from sciworld_lib.agents.copier import make_up_for_a_kill

            make_up_for_a_kill(conversation.attempt, conversation.sandbox)
        return ending
    if refusal := conversation.sandbox.spec.search_refusal:
        raise PaperError(refusal, retry=False)
    from sciworld_lib.search.rounds import Search

    return Search(conversation).work(is_intact)
