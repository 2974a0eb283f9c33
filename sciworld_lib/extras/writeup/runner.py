"""Does what is left of one stage of one run's write-up. A rule and `sw writeup` both call this."""

from collections.abc import Callable
from dataclasses import replace

from sciworld_lib.agents.access import Credentials
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.budget import Budget
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import STAGES, Sweep
from sciworld_lib.errors import HarnessError, Pause, RunError
from sciworld_lib.extras.writeup import ablations, analysis, manuscript, reviews
from sciworld_lib.extras.writeup.records import COMPLETED, DEGRADED, SKIPPED, Histories, History, StageRecord
from sciworld_lib.extras.writeup.stage import NOTHING, Degraded, Stage
from sciworld_lib.files import guarded
from sciworld_lib.gateway.caps import used
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Data, RunFacts
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.records.lease import Busy, Lease, is_held
from sciworld_lib.records.state import SCORED
from sciworld_lib.runs.phases.dispatch import on_record, open_sandbox, require_confinement
from sciworld_lib.runs.prompt import built_in_prompt
from sciworld_lib.tasks.workspace import as_set_up
from sciworld_lib.text import one_line

# Each returns what a completed stage still lacks, if anything.
_WORK: dict[str, Callable[[Stage], str]] = {
    "ablations": ablations.ablate,
    "analysis": analysis.analyse,
    "paper": manuscript.write,
    "review": reviews.review,
    "revision": manuscript.revise,
}


def run_stage(sweep: Sweep, run: Run, of: Record, name: str, deadline: float | None = None) -> History:
    """Works on a stage `of` a run's record. A failure is journalled; only Pause and Busy are raised."""
    record = StageRecord.of(of, name)
    record.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lease(record.lease) as lease:
        if other := next((s for s in STAGES if s != name and is_held(StageRecord.of(of, s).lease)), None):
            raise Busy(f"its {other} stage")
        histories = Histories.read(of)
        if histories[name].state == COMPLETED:
            return histories[name]
        attempt = Attempt(record, lease, deadline)
        try:
            with attempt.working_on(name):
                state, reason = _work(sweep, run, name, attempt, histories)
                _end(attempt, state, reason, may_resume=False)
        except RunError as error:
            _end(attempt, DEGRADED, str(error), may_resume=True)
        else:
            attempt.log.note(f"{state}. {reason}".rstrip())
            if state != DEGRADED:
                for folder in (record.workspace, record.cli_state, record.candidates):
                    guarded.remove(folder)
    return History.read(record)


def _end(attempt: Attempt, state: str, reason: str, *, may_resume: bool) -> None:
    attempt.append(
        {"event": "stage_ended", "state": state, "reason": one_line(reason), "may_resume": may_resume}
    )


def _work(sweep: Sweep, run: Run, name: str, attempt: Attempt, histories: Histories) -> tuple[str, str]:
    record = histories[name].record
    frozen = read_state(record.run.journal)
    if not frozen.tested or not frozen.setup:
        raise HarnessError("the run is not final")
    if frozen.tested["outcome"] not in SCORED:
        return SKIPPED, "the run has no scores"
    if any(event["self_reported"] for event in frozen.measured.values()):
        return SKIPPED, "the run's scores are the agent's own word, and were not measured"
    if need := histories.lacking(name):
        return SKIPPED, f"there is no {need}"
    assert sweep.writeup
    writer = replace(sweep.writer(run.agent), strategy=None, memory=None)
    paper = replace(sweep.papers[run.paper], agent_seconds=None)
    if name != "ablations":
        paper = replace(paper, gpus=0)
    credentials = Credentials.find(sweep, writer)
    own = replace(
        sweep,
        agents=sweep.agents | {writer.label: writer},
        papers={run.paper: paper},
        budget=_share(sweep, writer, name, histories),
    )
    sandbox = as_set_up(record.paper, open_sandbox(own, run.paper, record, credentials), frozen)
    sandbox = replace(sandbox, is_searching=bool(frozen.moves))
    require_confinement(sandbox, writer)
    _set_up(attempt, own, writer, frozen.data)
    if len(attempt.state.attempts) > 1 and not attempt.state.attempts[-2].ending:
        sandbox.recover()
    stage = Stage(
        name,
        record,
        attempt,
        run._replace(agent=writer.label),
        frozen,
        histories,
        sweep.writeup,
        sandbox,
        credentials,
    )
    progress = (len(stage.steps), len(attempt.state.turns))
    try:
        with on_record(attempt, sandbox, goes_offline=name == "analysis"):
            return COMPLETED, _WORK[name](stage)
    except Degraded as failure:
        return DEGRADED, str(failure)
    except Pause as pause:
        # A measurement starts from nothing each time, so the next job would get no further.
        if pause.ending == "handed_over" and progress == (len(stage.steps), len(attempt.state.turns)):
            raise HarnessError("one of its steps needs more than one job's time") from None
        raise
    finally:
        guarded.remove(record.control_workspace)


def _set_up(attempt: Attempt, sweep: Sweep, writer: Agent, data: Data) -> None:
    facts: RunFacts = {"label": writer.label, "agent": writer.cli, "model": writer.model}
    state = attempt.state
    if not state.setup or (state.setup["run"] != facts and not state.has_begun):
        system = sweep.prompts.get("system", built_in_prompt("system"))
        attempt.append({"event": "setup", "run": facts, "prompts": {"main": system}, "data": data})


def _share(sweep: Sweep, writer: Agent, name: str, histories: Histories) -> Budget:
    """Returns a stage's share of what is left: an equal part before the manuscript, and then all."""
    assert sweep.writeup
    budget = sweep.writeup.budget
    others = [one.journal for stage, one in histories.items() if stage != name]
    later = [stage for stage in sweep.writeup.stages if STAGES.index(stage) > STAGES.index(name)]
    is_needed = STAGES.index(name) >= STAGES.index("paper")
    parts = 1 if is_needed else 1 + sum(histories[stage].state != COMPLETED for stage in later)

    spent = [used(writer, state.usage, state.seconds) for state in others]

    def share(name: str) -> float | None:
        cap: float | None = getattr(budget, name)
        return cap and max((cap - sum(amounts[name] for amounts in spent)) / parts, NOTHING)

    def whole_share(name: str) -> int | None:
        left = share(name)
        return None if left is None else max(int(left), 1)

    counts = {name: whole_share(name) for name in ("tokens", "fresh_tokens", "requests")}
    return Budget(usd=share("usd"), hours=share("hours"), turns=budget.turns, **counts)
