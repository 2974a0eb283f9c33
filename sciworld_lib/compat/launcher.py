"""The process that launch.sh starts. Its arguments are SCRIPT TURNS [VARIABLE]..."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sciworld_lib.compat.single_run import require_price, retry_delay
from sciworld_lib.config.credentials import variables
from sciworld_lib.config.run import Run
from sciworld_lib.config.settings import load_settings
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import Pause, RunError, UserError
from sciworld_lib.files.atomic import write_text
from sciworld_lib.files.hiccups import watch_lookups
from sciworld_lib.records.attempt import SIGNALS
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import VIEWS, Record
from sciworld_lib.records.lease import Busy, Lease
from sciworld_lib.records.log import Log, Tail
from sciworld_lib.records.state import SCORED
from sciworld_lib.runs.phases.runner import run_phase
from sciworld_lib.runs.pins import needs_setup, setup_inputs
from sciworld_lib.runs.preparation.on_demand import prepare
from sciworld_lib.sweep.job import TRY_AGAIN
from sciworld_lib.sweep.preflight import credentials_problem
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import say


def main(script: str, turns: str, *names: str) -> int:
    record = Record(Path(script).parent)
    if not record.journal.exists():
        say(f"{record.folder} holds no run any more. Start one with `sw research`.")
        return 1
    try:
        with Lease(record.launcher("lease")):
            return _supervise(record, int(turns), names)
    except Busy as holder:
        say(f"This run is in use by {holder}. Let that end, or stop it.")
        return TRY_AGAIN


def _supervise(record: Record, turns: int, names: tuple[str, ...]) -> int:
    """Works on the run, and keeps the files that `sw status` reads. Returns the exit status."""
    is_over = threading.Event()
    echo = threading.Thread(target=_echo, args=(Tail(record.log, from_end=True), is_over), daemon=True)
    echo.start()
    status = 1
    note = "The launcher failed."
    try:
        _on_signals(_leave)
        record.launcher("exit").unlink(missing_ok=True)
        record.stop.unlink(missing_ok=True)
        write_text(
            record.launcher("pid"), f"pid={os.getpid()}\npgid={os.getpgrp()}\nhost={socket.gethostname()}\n"
        )
        status, note = _work(record, turns, names)
    except (Pause, RunError, UserError, OSError) as error:
        if isinstance(error, Pause) and error.ending == "interrupted":
            status = 128 + signal.Signals[error.cause]
        note = f"Not finished: {str(error).rstrip('.')}. To carry on: bash {record.launch('sh')}"
    finally:
        _on_signals(signal.SIG_IGN)
        with suppress(OSError):
            Log(record.log).note(note)
            # This is written before the pid file goes, so that a reader always finds one of them.
            write_text(record.launcher("exit"), f"{status}\n")
        record.launcher("pid").unlink(missing_ok=True)
        is_over.set()
        echo.join(5)
    return status


def _work(record: Record, turns: int, names: tuple[str, ...]) -> tuple[int, str]:
    """Takes the run through its phases. Returns the exit status, and a last line for the log."""
    sweep = Sweep.load(record.launch("json"))
    state = read_state(record.journal)
    watch_lookups((sweep.data_dir, sweep.records_dir), is_job=True)
    recovery = replace(sweep.recovery, first_wait=retry_delay())
    sweep = replace(sweep, recovery=recovery, pause_after_turns=state.counted_turns("work") + turns)
    [run] = sweep.runs()
    if not state.is_complete("main") and (problem := credentials_problem(sweep, sweep.agents[run.agent])):
        raise UserError(problem)
    if not state.tested and (missing := [name for name in names if name not in variables(sweep.project)]):
        raise UserError(
            f"the run was prepared with {', '.join(missing)}, and another account or endpoint could get the "
            f"work without. Export that, put it in {sweep.project / '.env'}, or take it out of launch.sh"
        )
    if needs_setup(state, setup_inputs(sweep, run, record, Source(record.paper.source).pin)):
        raise UserError(
            "its source or place has changed since it was prepared. Use `sw research --overwrite`"
        )
    # The caps follow the settings only after the setup, which other caps would make again.
    run_phase(sweep, run, record, "setup")
    if not state.tested:
        sweep = replace(sweep, budget=load_settings().capped(sweep.budget))
        require_price(sweep, state.usage)
        prepare(sweep, record.paper, run.paper, state)
    for phase in VIEWS:
        if phase != "setup":
            _run_patiently(sweep, run, record, phase)
    tested = read_state(record.journal).tested
    assert tested
    note = f"The run has ended as {tested['outcome']}. {tested['reason']}".strip()
    return int(tested["outcome"] not in SCORED), note


def _run_patiently(sweep: Sweep, run: Run, record: Record, phase: str) -> None:
    """Runs a phase, and sleeps through its waits. A Slurm job gives its allocation back instead."""
    while True:
        try:
            run_phase(sweep, run, record, phase)
            return
        except Pause as pause:
            if pause.ending != "waiting" or "SLURM_JOB_ID" in os.environ:
                raise
            time.sleep(max(pause.not_before - time.time(), 0))


def _leave(number: int, _: object) -> None:
    """Handles a signal between phases. Within one, the attempt has its own handler."""
    _on_signals(signal.SIG_IGN)
    name = signal.Signals(number).name
    raise Pause("interrupted", f"the job was ended by {name}", cause=name)


def _on_signals(handler: "signal._HANDLER") -> None:
    for number in SIGNALS:
        signal.signal(number, handler)


def _echo(tail: Tail, is_over: threading.Event) -> None:
    """Copies the log to stdout, for whoever attaches to the session or reads Slurm's output."""
    with suppress(OSError):
        while True:
            is_last = is_over.wait(0.5)
            for line in tail.lines():
                os.write(1, f"{line}\n".encode())
            if is_last:
                return
