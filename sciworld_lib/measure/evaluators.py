"""Runs one of a paper's evaluators, with no agent and no credentials."""

import json
import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from secrets import token_hex
from typing import Any, NamedTuple

from sciworld_lib.config.paper import Paper
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import require_room
from sciworld_lib.files.openings import watching
from sciworld_lib.measure.clean_tools import Orders, keep_tools, with_clean_tools
from sciworld_lib.measure.seal import Allowances, Bounds, Report
from sciworld_lib.measure.separate_program import separate_program
from sciworld_lib.measure.separate_verifier import verifiers_sandbox
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Finding
from sciworld_lib.records.log import Log
from sciworld_lib.records.seals import SEALED
from sciworld_lib.records.state import OUT_OF_MEMORY
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.hardware import oom_kills
from sciworld_lib.sandboxes.network import with_way_out
from sciworld_lib.sandboxes.process import Process, Stopwatch
from sciworld_lib.sandboxes.spec import IMPORTERS, Software
from sciworld_lib.scoring.rewards import with_mean_reward
from sciworld_lib.scoring.scores import SPLITS, parse_scores, score_file
from sciworld_lib.tasks.data.placement import WorkspaceOptions
from sciworld_lib.tasks.sources.allow_list import deciding_files
from sciworld_lib.tasks.sources.source import Source, evaluator, is_within
from sciworld_lib.tasks.workspace import reset_for_measurement

# An evaluator is started again when one more of its programs turns out to import the method. After this many
# restarts, all of its programs are taken to import it.
_RESTARTS = 3
_DISK_FAILURE = re.compile("Stale file handle|Input/output error|No space left on device|Disk quota exceeded")


class Killed(HarnessError):
    """Something outside ended a script, or one of its processes."""


@dataclass(frozen=True)
class Exit:
    """A script's end. `status` is None if it ran out of time."""

    status: int | None
    last_words: str
    seconds: float
    refereed: dict[str, Any] | None = None  # The score file of the task's referee.
    report: str = ""  # The warden's report, if the script was an evaluator.
    mend: str = ""  # How to allow the hosts that the script was refused.
    program_sha256: str = ""  # The hash of the program that answered it from a sandbox of its own.

    def __str__(self) -> str:
        how = "ran out of time" if self.status is None else f"exited with {self.status}"
        return f"{how}: {self.last_words}" if self.last_words else how


@dataclass(frozen=True)
class Measurement:
    """The result of one evaluator. `scores` is the score file, or None with a `reason` if it has no cell."""

    exit: Exit
    scores: dict[str, Any] | None
    reason: str
    opened: list[str] | None = None  # The workspace's files that were read, if that was watched.
    seal: dict[str, str] | None = None
    findings: list[Finding] = field(default_factory=list)
    # The method was refused something, and it was not yet known what the paper's own needs.
    is_provisional: bool = False
    report: Report = field(default_factory=Report)

    @property
    def tampering(self) -> str:
        """The evidence of the first finding that voids its scores."""
        return next((finding["evidence"] for finding in self.findings if finding["voids"]), "")


class _Try(NamedTuple):
    """One start of an evaluator. A measurement may need several."""

    sandbox: Sandbox
    bounds: Bounds
    exit: Exit
    opened: list[str] | None


def run_script(attempt: Attempt, sandbox: Sandbox, name: str, command: Command, token: str = "") -> Exit:
    """Runs one of the paper's scripts, and logs its output. `token` marks the warden's report in that.

    Raises Killed if something outside ended the script, since that exit is not worth recording.
    """
    attempt.check()
    log = Log(attempt.record.evaluator_log)
    stopwatch = Stopwatch()
    is_late = False
    log.note(name)
    kills = oom_kills()
    limit = _time_limit(sandbox.paper, command)
    with sandbox.start(command) as process:
        for line in process.lines(token):
            if line:
                log.write(line.text)
                continue
            if pause := attempt.pause():
                if token:
                    _await_report(process, token)
                    _note_tampering(attempt, sandbox, command, process.report)
                raise pause
            if not is_late and stopwatch.read() > limit:
                is_late = True
                # A warden is given the chance to report.
                stop = process.terminate if token else process.kill
                stop()
    _note_tampering(attempt, sandbox, command, process.report)
    # A signal to the whole job can reach the script a moment before it reaches this process.
    attempt.sleep(0.2 if process.status else 0)
    # An evaluator whose method is killed gives worst values, which would pass for a score.
    if attempt.has_allocation and oom_kills() > kills:
        raise Killed(f"a process of {name} was killed for lack of memory", cause=OUT_OF_MEMORY)
    if process.killed_by and not is_late:
        raise Killed(f"{name} was ended by {process.killed_by}; it may have run out of memory")
    if process.never_started:
        raise HarnessError(f"the sandbox did not start: {with_way_out(process.last_words)}")
    process.attendants.check()
    require_room(sandbox.workspace.parent)
    log.note(f"{name} {'ran out of time' if is_late else f'exited with {process.status}'}")
    seconds = round(stopwatch.read(), 3)
    referee = process.attendants.referee
    refereed = referee.scores() if referee and not is_late else None
    mend = sandbox.mask.text(process.attendants.mend(sandbox.paper.hosts))
    return Exit(
        None if is_late else process.status, process.last_words, seconds, refereed, process.report, mend
    )


def _await_report(process: Process, token: str) -> None:
    """Ends a measurement, and waits for the warden's report of it."""
    process.terminate()
    for _ in process.lines(token):
        pass


def _note_tampering(attempt: Attempt, sandbox: Sandbox, command: Command, report: str) -> None:
    if not command.split:
        return
    if voiding := [finding for finding in Report.parse(report).findings(command.split) if finding["voids"]]:
        attempt.tampering.setdefault(sandbox.workspace, []).extend(voiding)


def _time_limit(paper: Paper, command: Command) -> float:
    """Returns a script's seconds. A task's verifier may have a minute where its solution has hours."""
    if command.split:
        return paper.evaluator_seconds
    return max(
        paper.evaluator_seconds, paper.agent_seconds or 0, paper.job_seconds if command.is_method else 0
    )


def measure(
    attempt: Attempt,
    sandbox: Sandbox,
    split: str,
    options: WorkspaceOptions,
    *,
    is_papers_method: bool = False,
    is_watched: bool = False,
) -> Measurement:
    """Scores the method in the sandbox's workspace on one split.

    The paper's own method is refused nothing, and every method is then allowed what that one has needed.
    `is_watched` also records which files are opened.
    """
    if sandbox.spec.is_scored_by_judge:
        return _judged(attempt, sandbox, is_papers_method)
    with verifiers_sandbox(sandbox, partial(run_script, attempt, sandbox)) as verifiers:
        once = partial(_measure_in, attempt, verifiers, split, options, is_papers_method, is_watched)
        if not verifiers.spec.has_writable_system:
            return once(None)
        if is_papers_method:
            return once(Orders.of(verifiers.spec))
        return with_clean_tools(attempt, verifiers, once)


def _measure_in(
    attempt: Attempt,
    sandbox: Sandbox,
    split: str,
    options: WorkspaceOptions,
    is_papers_method: bool,
    is_watched: bool,
    orders: Orders | None,
) -> Measurement:
    """Makes one measurement in the evaluator's own sandbox. `orders` are for a writable system."""
    paper_folder = attempt.record.paper
    allowances = Allowances.read(paper_folder, split)
    rules = {
        "allowed": None if is_papers_method else allowances.accesses,
        "system": orders and asdict(orders),
    }
    tries = list(_tries(attempt, sandbox, split, options, rules, is_watched))
    if tries[-1].exit.status and _DISK_FAILURE.search(tries[-1].exit.last_words):
        attempt.log.note(f"The disk may have failed {evaluator(split)}, so it runs once more.")
        tries += _tries(attempt, sandbox, split, options, rules, is_watched)
    sandbox, bounds, ended, opened = tries[-1]
    report = Report.of_tries([Report.parse(one.exit.report) for one in tries])
    scores, problem = _scores_of(sandbox, split, ended, Source(paper_folder.source))
    if scores and not report.is_whole:
        scores = None
        problem = "the measurement was cut short before it could be vouched for"
    if is_papers_method and report.is_whole and not report.obstacle:
        keep_tools(paper_folder, sandbox)
        allowances.learn(report.needed, report.read_by_paper, bounds)
        allowances.are_known |= bool(scores)
        allowances.store(paper_folder, split)
    return Measurement(
        ended,
        scores,
        problem and f"{problem}; {evaluator(split)} {ended}",
        opened,
        report.seal(allowances, bounds),
        report.findings(split),
        is_provisional=bool(report.refused) and not allowances.are_known,
        report=report,
    )


def _scores_of(
    sandbox: Sandbox, split: str, ended: Exit, source: Source
) -> tuple[dict[str, Any] | None, str]:
    """Returns the score file of an evaluator that has ended, or None and the reason why there is none."""
    if sandbox.spec.referee:
        scores = ended.refereed
        problem = "the referee gave no score"
    else:
        scores, problem = read_scores(sandbox, split)
    if not scores:
        return None, problem
    if ended.program_sha256 and isinstance(scores.get("_task"), dict):
        scores["_task"]["program_sha256"] = ended.program_sha256
    if sandbox.spec.is_sealed:
        scores = with_mean_reward(scores, source.document(score_file(split)))
    return scores, ""


def _judged(attempt: Attempt, sandbox: Sandbox, is_papers_method: bool) -> Measurement:
    """Has the judge score the work, for a task that has no evaluator."""
    from sciworld_lib.measure.judging import judgments

    stopwatch = Stopwatch()
    scores = judgments.scores(attempt, sandbox, is_papers_method=is_papers_method)
    seal = {
        "level": SEALED,
        "reason": "the judge and the answers are outside the sandbox, and no code is run",
    }
    return Measurement(Exit(0, "", round(stopwatch.read(), 3)), scores, "", seal=seal)


def _tries(
    attempt: Attempt,
    sandbox: Sandbox,
    split: str,
    options: WorkspaceOptions,
    rules: dict[str, Any],
    is_watched: bool,
) -> Iterator[_Try]:
    """Runs the split's evaluator under the warden, and again whenever another importer comes to light.

    Each try starts from the source's files, since a method that ran before could have altered them.
    `rules` are further settings of the warden.
    """
    paper_folder = attempt.record.paper
    source = Source(paper_folder.source, sandbox.paper.submission)
    command = Command(
        ["bash", evaluator(split)],
        network=sandbox.paper.test_network,
        split=split,
        papers_code=_papers_code(source),
    )
    if not sandbox.software:
        # A paper whose software could not be built has its packages in the agent's environment.
        command = replace(command, importers=() if source.spec.format else ("*",))
        sandbox = replace(sandbox, software=Software())
    for restart in range(_RESTARTS + 2):
        sandbox, files, placement = reset_for_measurement(paper_folder, sandbox, options, split)
        for stale in (*map(score_file, SPLITS[SPLITS.index(split) :]), IMPORTERS):
            guarded.clear(sandbox.workspace, stale)
        bounds = Bounds.of(paper_folder, source, split, files, placement)
        # This sets the warden's report apart from all else that a measurement prints.
        token = f"sciworld-report-{token_hex(16)}:"
        command = replace(command, stdin=ascii(bounds.for_warden(sandbox) | rules | {"token": token}))
        with (
            separate_program(sandbox, split, Log(attempt.record.evaluator_log)) as program,
            watching({".": sandbox.workspace} | sandbox.shared) if is_watched else nullcontext() as openings,
        ):
            command = replace(command, peer=program.serve if program else None)
            ended = run_script(attempt, sandbox, evaluator(split), command, token)
        if program:
            ended = replace(ended, program_sha256=program.sha256)
        opened = None
        if openings and openings.is_whole:
            opened = sorted(path for path in openings.paths if not path.startswith("."))
        yield _Try(sandbox, bounds, ended, opened)
        importers = set(guarded.read_note(sandbox.workspace, IMPORTERS).split("\n")) - {""}
        if importers <= set(command.importers):
            return
        known = (*command.importers, *sorted(importers)) if restart < _RESTARTS else ("*",)
        command = replace(command, importers=known)


def _papers_code(source: Source) -> tuple[str, ...]:
    """Lists the workspace's folders and files whose code an evaluator's Python takes for the paper's."""
    folders = ("eval", "baseline", "data")
    return (*folders, *(path for path in deciding_files(source) if not is_within(path, *folders)))


def leave_scores(sandbox: Sandbox, documents: dict[str, Any]) -> None:
    """Writes the score files where `sw`, the held-out evaluator and the reflecting agent look for them."""
    for split, document in documents.items():
        guarded.clear(sandbox.workspace, score_file(split))
        if document:
            guarded.write(
                sandbox.workspace, score_file(split), f"{json.dumps(document, indent=2)}\n".encode()
            )


def read_scores(sandbox: Sandbox, split: str) -> tuple[dict[str, Any] | None, str]:
    """Returns the workspace's score file, or None and the reason why there is none to use."""
    name = score_file(split)
    try:
        document = guarded.parse_object(sandbox.mask.data(guarded.read_bytes(sandbox.workspace, name)), name)
    except FileNotFoundError:
        return None, f"{name} was not written"
    except guarded.Refused as refusal:
        return None, str(refusal)
    return (document, "") if parse_scores(document) else (None, f"{name} holds no scores")
