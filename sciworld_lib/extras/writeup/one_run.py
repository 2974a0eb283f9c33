"""Writes one run up in this process, for `sw writeup`."""

import math
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from sciworld_lib.cluster import site
from sciworld_lib.config.loader import refuse
from sciworld_lib.config.run import Run
from sciworld_lib.config.settings import load_settings
from sciworld_lib.config.sweep import STAGES, Sweep
from sciworld_lib.config.validation import nearest
from sciworld_lib.errors import UserError
from sciworld_lib.extras.writeup.follow_up import WRITEUPS
from sciworld_lib.extras.writeup.records import COMPLETED, FOLDER, Histories, stop_file
from sciworld_lib.extras.writeup.runner import run_stage
from sciworld_lib.extras.writeup.settings import Writeup
from sciworld_lib.files import guarded
from sciworld_lib.images.image import ensure_image
from sciworld_lib.images.task_image import image_for
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, Record, archive_path
from sciworld_lib.records.lease import Busy, is_held
from sciworld_lib.records.lookup import find_run
from sciworld_lib.report.outputs import refresh
from sciworld_lib.runs.preparation.on_demand import prepare
from sciworld_lib.sweep import lookup, preflight
from sciworld_lib.sweep.controls import holding
from sciworld_lib.sweep.follow_ups import Chain
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.text import one_line, say


def write_up(sweep: Sweep, run: Run, record: Record, *, redo: bool) -> bool:
    """Does each of `sweep.writeup.stages`, prints how it ends, and says whether all are completed."""
    assert sweep.writeup
    stages = sweep.writeup.stages
    histories = Histories.read(record)
    if not read_state(record.journal).tested:
        raise UserError(f"{record.name} is not final. Let it finish first.")
    if sweep.writer(run.agent).abilities.is_control:
        raise UserError(f"{run.agent} is a control, which can't write. Give --agent.")
    if busy := next((name for name, one in histories.items() if is_held(one.record.lease)), None):
        raise UserError(f"A job is working on its {busy} stage. Wait, or use `sw stop`.")
    data = DataFolder(sweep.records_dir)
    is_capped = not sweep.is_single_run and bool(sweep.usd or sweep.writer(run.agent).usd)
    with ExitStack() as held:
        # No other command, and no controller, would see what this one has reserved.
        if is_capped:
            held.enter_context(holding(data))
        if redo or any(histories[stage].state != COMPLETED for stage in stages):
            _check(sweep, run, record, redo, is_capped)
        if redo:
            _set_aside(record, histories, stages[0])
        stop_file(record).unlink(missing_ok=True)
        try:
            states = [_do_stage(sweep, run, record, stage) for stage in stages]
        except Busy as holder:
            raise UserError(f"The write-up is held by {holder}. Wait, or use `sw stop`.") from None
        finally:
            held.close()
            if not sweep.is_single_run:
                # A controller that is running writes the report itself.
                with suppress(UserError), holding(data):
                    refresh(sweep)
    return all(state == COMPLETED for state in states)


def _do_stage(sweep: Sweep, run: Run, record: Record, stage: str) -> str:
    """Works on one stage, and prints and returns its state."""
    before = Histories.read(record)[stage]
    if before.state == COMPLETED:
        say(f"The {stage} stage has ended already. --redo would pay for it again.")
    else:
        say(f"Working on the {stage} stage. Its log is {before.record.log}.")
    history = run_stage(sweep, run, record, stage)
    reason = f" ({history.reason})" if history.reason else ""
    where = f" {history.record.out}" if history.record.out.exists() else ""
    print(one_line(f"{stage}: {history.state}{reason}{where}", 2000))
    return history.state


def _check(sweep: Sweep, run: Run, record: Record, redo: bool, is_capped: bool) -> None:
    assert sweep.writeup
    refuse("the settings", list(WRITEUPS.obstacles(sweep, run, record, [] if redo else sweep.writeup.stages)))
    if server := sweep.writer(run.agent).server:
        raise UserError(
            f"The writer needs the server {server}, which only a sweep starts. "
            "Put `writeup` in the sweep file and run the sweep, or give --agent."
        )
    site.enter(sweep)
    chain = Chain(WRITEUPS, sweep, run.paper, run.name, [run], sweep.writeup.stages)
    chain.run = run
    plan = Plan(sweep, chains=[chain])
    refuse(
        "the settings", [*preflight.config_problems(plan), *preflight.machine_problems(plan, is_local=True)]
    )
    for warning in preflight.warnings(plan):
        say(warning)
    if is_capped:
        of_runs = Plan.make(replace(sweep, writeup=None), "the sweep")
        if shortfall := Ledger(replace(of_runs, sweep=sweep)).fund_chain(chain, afresh=redo):
            raise UserError(f"Nothing was started: {shortfall}.")
    ensure_image(sweep, image_for(sweep, sweep.papers[run.paper], record.paper.source))
    prepare(sweep, record.paper, run.paper, read_state(record.journal))


def _set_aside(record: Record, histories: Histories, first: str) -> None:
    """Archives a stage and the later ones. Those go first, as they rest on it."""
    for name in reversed(STAGES[STAGES.index(first) :]):
        if (own := histories[name].record).folder.exists():
            archived = record.folder / FOLDER / ".archive" / archive_path(own).name
            archived.parent.mkdir(exist_ok=True)
            own.folder.rename(archived)
            guarded.remove(own.workspace)
            say(f"The earlier {name} stage is now in {archived}.")


def run_to_write_up(
    name: str, configfile: Path | None, stages: list[str], agent: str | None, usd: float | None
) -> tuple[Sweep, Run, Record]:
    """Finds the run, and its sweep with the command's options applied."""
    if unknown := [stage for stage in stages if stage not in STAGES]:
        raise UserError(
            f"{unknown[0]} is no stage.{nearest(unknown[0], STAGES)} They are {', '.join(STAGES)}."
        )
    if usd is not None and not 0 < usd < math.inf:
        raise UserError(f"--usd is {usd:g}. Give an amount above 0.")
    sweep, run, record = _find(name, configfile)
    writeup = sweep.writeup or Writeup.read({}, sweep)
    if agent and agent not in sweep.agents:
        raise UserError(f"The sweep has no agent {agent}. It has {', '.join(sweep.agents)}.")
    writeup = replace(
        writeup,
        stages=[stage for stage in STAGES if stage in stages] or writeup.stages,
        agent=sweep.agents[agent] if agent else writeup.agent,
        budget=replace(writeup.budget, usd=usd or writeup.budget.usd),
    )
    return replace(sweep, writeup=writeup), run, record


def _find(name: str, configfile: Path | None) -> tuple[Sweep, Run, Record]:
    given = lookup.prepare(configfile, {}).sweep if configfile else None
    record = find_run(name, given.records_dir if given else None)
    if record.launch("json").exists():
        sweep = Sweep.load(record.launch("json"))
        sweep = replace(sweep, budget=load_settings().capped(sweep.budget))
        return sweep, next(sweep.runs()), record
    sweep = given or lookup.present_sweep(None)
    data = DataFolder(sweep.records_dir)
    for run in sweep.runs():
        if run.name == record.folder.name and data.record(run).folder.resolve() == record.folder.resolve():
            return sweep, run, record
    raise UserError(f"{record.name} is no run of this sweep. Name its sweep with --configfile.")
