"""Where a run stands, in the words and keys of `sw status`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sciworld_lib.compat.sessions import exit_status, holder
from sciworld_lib.config.run import Run
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded, hiccups
from sciworld_lib.records.damage import explained, sound_state, trouble_in
from sciworld_lib.records.layout import LEASE, LOG, PaperFolder, Record
from sciworld_lib.records.results import backed_result
from sciworld_lib.records.state import SCORED, State
from sciworld_lib.records.turns import UNCAPPED
from sciworld_lib.scoring.scores import SPLITS, score_file
from sciworld_lib.sweep import live
from sciworld_lib.sweep.live import Jobs, Live
from sciworld_lib.tasks.sources.source import evaluator
from sciworld_lib.text import say

ACTIVE = ("running", "test phase")
_UNSCORED = "finished (no test scores)"


def log_of(record: Record) -> Path | None:
    """Finds the run's log, which early releases of `sw` kept in the workspace."""
    if record.log.exists():
        return record.log
    is_there = guarded.is_real(record.workspace, "agent.log") and (record.workspace / "agent.log").is_file()
    return record.workspace / "agent.log" if is_there else None


def statuses(
    paper_folder: PaperFolder, jobs: Jobs | None = None, planned: Iterable[Run] = ()
) -> Iterator[dict[str, Any]]:
    """Yields the status of each of a paper's runs, and then of those `planned` that have no record yet."""
    paper_id = paper_folder.folder.name
    # Joining strings is much quicker than joining paths, which counts with thousands of runs.
    records = str(paper_folder.records)
    workspaces = str(paper_folder.workspaces)
    try:
        names = hiccups.patiently(paper_folder.run_names)
    except OSError as error:
        say(f"The runs of {paper_id} are left out: {trouble_in(paper_folder.folder, error)}.")
        return
    for name in names:
        final = None
        with suppress(OSError):
            final = _of_final(paper_id, f"{records}/{name}", f"{workspaces}/{name}")
        yield final or status_of(Record(paper_folder.records / name), jobs)
    begun = set(names)
    for run in planned:
        if run.name not in begun:
            unstarted = live.unstarted_state(jobs.of(run) if jobs else None)
            yield _bare(paper_id, f"{workspaces}/{run.name}", "not started", "pending", "") | vars(unstarted)


def _bare(paper_id: str, workspace: str, state: str, outcome: str, reason: str) -> dict[str, Any]:
    """Returns the status of a run of whose work nothing is known."""
    return {
        "arxiv_id": paper_id,
        "run": workspace.rpartition("/")[2],
        "path": workspace,
        **dict.fromkeys(("last_activity", "log", "launcher_pid", "launcher_host", "exit_status")),
        **dict.fromkeys(("done", "scores_train", "scores_test"), False),
        "state": state,
        "outcome": outcome,
        "reason": reason,
    }


def _of_final(paper_id: str, folder: str, workspace: str) -> dict[str, Any] | None:
    """Returns the status of a sweep's scored run without reading its journal, and None for any other."""
    result = backed_result(folder)
    is_scored = result and result["outcome"] in SCORED
    if not (result and is_scored and all(map(result["tested"]["has_scores"].get, SPLITS))):
        return None
    if "self_reported" in result["flags"]:
        return None
    files = os.listdir(folder)
    if LOG not in files or any(name.startswith((LEASE, "launch")) for name in files):
        return None
    return {
        "arxiv_id": paper_id,
        "run": workspace.rpartition("/")[2],
        "state": "finished",
        "done": True,
        "scores_train": True,
        "scores_test": True,
        "last_activity": os.stat(f"{folder}/{LOG}").st_mtime,
        "path": workspace,
        "log": f"{folder}/{LOG}",
        "launcher_pid": None,
        "launcher_host": None,
        "exit_status": None,
        "outcome": result["outcome"],
        "reason": result["tested"]["reason"],
        **vars(live.final_state(result)),
    }


def status_of(record: Record, jobs: Jobs | None = None) -> dict[str, Any]:
    """Returns a run's status. A record that can't be read gives a failed run, with the reason."""
    try:
        return hiccups.patiently(lambda: _status_of(record, jobs))
    except Exception as error:
        reason = explained(record, error)
        failed = _bare(
            record.paper.folder.name, str(record.workspace), "failed", HarnessError.outcome, reason
        )
        return failed | vars(Live(live.WAITING))


def _status_of(record: Record, jobs: Jobs | None) -> dict[str, Any]:
    workspace = record.workspace
    who = holder(record)
    log = log_of(record)
    status = exit_status(record)
    # A run of `sw` 0.3 has no journal.
    state = sound_state(record) if record.journal.exists() else State()
    has_scores = {
        split: bool(state.scores(split)) or guarded.is_real(workspace, score_file(split)) for split in SPLITS
    }
    if state.attempts:
        now = live.live_state(record, state, jobs.of(record.named_run) if jobs else None)
        is_done = state.is_complete("main")
        in_test = is_done
        word = _word_by_journal(state, status)
    else:
        is_done = says_done(workspace)
        in_test = guarded.is_real(workspace, evaluator("test"))
        lacks_scores = not has_scores["test"] and bool(in_test or status)
        word = _word_by_files(status, is_done=is_done, lacks_scores=lacks_scores, has_log=bool(log))
        at_rest = live.FINAL if is_done else live.WAITING
        now = Live(live.WORKING if who else at_rest)
    outcome, reason = _outcome(state, is_at_work=bool(who))
    return {
        "arxiv_id": record.paper.folder.name,
        "run": workspace.name,
        "state": ACTIVE[in_test] if who else word,
        "done": is_done,
        "scores_train": has_scores["train"],
        "scores_test": has_scores["test"],
        "last_activity": log and log.stat().st_mtime,
        "path": str(workspace),
        "log": log and str(log),
        "launcher_pid": who and who.pid,
        "launcher_host": who and who.host,
        "exit_status": status,
        "outcome": outcome,
        "reason": reason,
        **vars(now),
    }


def says_done(workspace: Path) -> bool:
    try:
        return guarded.read_object(workspace, "status.json").get("done") is True
    except (FileNotFoundError, guarded.Refused):
        return False


def _word_by_files(status: int | None, *, is_done: bool, lacks_scores: bool, has_log: bool) -> str:
    """Gives the state of a run of `sw` 0.3 that is at rest. `status` is its launcher's exit status."""
    if is_done:
        return _UNSCORED if lacks_scores else "finished"
    if status is None and not has_log:
        return "not started"
    return "failed" if status else "stopped"


def _word_by_journal(state: State, status: int | None) -> str:
    """Gives the state of a run that is at rest. `status` is its launcher's exit status, if it has one."""
    if state.tested:
        is_whole = state.tested["outcome"] in SCORED and all(e["scores"] for e in state.measured.values())
        return "finished" if is_whole else _UNSCORED
    last = state.attempts[-1]
    if last.cause == UNCAPPED or last.outcome == "stopped":
        return "stopped"
    if last.ending == "failed" or status:
        return "failed"
    return "stopped" if state.turns or state.main else "not started"


def _outcome(state: State, *, is_at_work: bool) -> tuple[str | None, str]:
    """Returns the outcome and its reason. A run without a journal has neither."""
    if not state.attempts:
        return None, ""
    if is_at_work:
        return "pending", ""
    if state.tested:
        return state.tested["outcome"], state.tested["reason"]
    return state.attempts[-1].outcome, state.attempts[-1].reason
