"""Does what is left of one phase of one run, and writes its view. This is the one engine."""

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.damage import sound_state
from sciworld_lib.records.layout import VIEWS, Record
from sciworld_lib.records.lease import Lease
from sciworld_lib.records.results import write_view
from sciworld_lib.records.state import State
from sciworld_lib.runs import pins
from sciworld_lib.tasks.sources.source import Source


def run_phase(sweep: Sweep, run: Run, record: Record, phase: str, deadline: float | None = None) -> None:
    """Raises Pause, RunError or Busy if the phase is not complete. `deadline` is a time to hand over at."""
    source = Source(record.paper.source).pin

    def is_open(state: State) -> bool:
        if phase == "setup":
            return pins.needs_setup(state, pins.setup_inputs(sweep, run, record, source))
        return not state.is_complete(phase)

    state = patiently(lambda: sound_state(record))
    if is_open(state):
        _refuse_out_of_turn(state, phase)
        record.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with Lease(record.lease) as lease:
            attempt = Attempt(record, lease, deadline)
            state = attempt.state
            if is_open(state):
                was_killed = state.was_killed
                with attempt.working_on(phase):
                    from sciworld_lib.runs.phases.dispatch import converse, work

                    work(converse(sweep, run, attempt, phase), phase, was_killed)
    if phase == "evaluate":
        from sciworld_lib.report.evaluation import write_result

        write_result(record)
    else:
        write_view(record, phase, state)


def _refuse_out_of_turn(state: State, phase: str) -> None:
    phases = list(VIEWS)
    for earlier in phases[: phases.index(phase)]:
        if not state.is_complete(earlier):
            raise HarnessError(f"the journal has no complete {earlier} phase")
