"""The part of the gate that says which of the backlog's steps enter the DAG, and which runs need not."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from sciworld_lib.config.run import Run
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sweep.backlog import Backlog
from sciworld_lib.sweep.retries import Retries
from sciworld_lib.sweep.serving import Serving
from sciworld_lib.sweep.steps import Decision, Step

if TYPE_CHECKING:
    from sciworld_lib.sweep.settling import Settling


class Intake:
    """Gives the scheduler the backlog's next wave, and keeps out the runs that could not start anyway.

    `refusal` says why a run's agent is not started, and `decline_unfunded` declines a run for a cap.
    """

    def __init__(
        self,
        size: int,
        retries: Retries,
        serving: Serving,
        settling: "Settling | None",
        refusal: Callable[[Run], str | None],
        decline_unfunded: Callable[[Run, str], Decision],
    ) -> None:
        self._plan = retries.plan
        self._data = DataFolder(self._plan.sweep.records_dir)
        self._retries = retries
        self._serving = serving
        self._settling = settling
        self._refusal = refusal
        self._decline_unfunded = decline_unfunded
        self._has_adopted = False
        self._stopped: set[Step] = set()  # These are the setups of the runs that `sw stop` keeps out.
        self.backlog = Backlog(self._plan, retries.ledger, size, self._may_enter)

    def next_wave(self, ready: list[Step], running: list[Step]) -> list[Step]:
        """Returns the steps that enter the DAG now. If none is ready or running, no others ever will."""
        backlog = self.backlog
        queue = self._retries.queue
        steps = []
        if queue.is_known and not self._has_adopted:
            self._has_adopted = True
            steps += backlog.take_adopted(lambda step: queue.has(step.label))
        if not (ready or running or steps):
            backlog.make_room()
        backlog.fund_in_order()
        steps += backlog.take(running)
        while backlog.has_runs and not backlog.has_funded_runs and _only_follow_ups(*steps, *ready, *running):
            self._spend_what_is_left()
            steps += backlog.take(running)
        return steps

    def left(self, step: Step, *, has_finished: bool) -> None:
        """Takes note that a step has left the DAG."""
        self._retries.forget(step, has_finished=has_finished)
        if has_finished:
            self.backlog.finished(step)
            return
        self.backlog.lost(step)
        if step.run and step.rule == "evaluate" and step.run in self._plan.spared:
            self.backlog.ended(step.run)

    def resumed(self, step: Step) -> None:
        """Puts the step's run in line again, if `sw stop` had kept it out of the DAG."""
        if step.run and step in self._stopped:
            self._stopped.remove(step)
            self.backlog.offer(step.run)

    def _spend_what_is_left(self) -> None:
        """Funds the blocks that fit, or else declines all. No run is left that could free money."""
        self.backlog.fund_all()
        if self.backlog.has_funded_runs:
            return
        for run in self.backlog.drop_unfunded():
            if not (shortfall := self._retries.ledger.fund(run)):
                self.backlog.offer(run)
            elif not self._keep_out_if_stopped(run):
                self._decline_unfunded(run, shortfall)

    def _keep_out_if_stopped(self, run: Run) -> bool:
        step = Step("setup", run)
        with suppress(OSError):
            if self._retries.stops.hold(step, self._data.record(run).stop):
                self._stopped.add(step)
        return step in self._stopped

    def _may_enter(self, run: Run) -> bool:
        """Declines a new run that could not start anyway, so that Snakemake need not plan it."""
        if self._settling and self._settling.settlement.is_needless(run):
            self._settling.spare(run)
            self.backlog.ended(run)
            return False
        if self._keep_out_if_stopped(run):
            return False
        if refusal := self._refusal(run):
            self._retries.decline(run, "pending", refusal)
        elif refusal := self._serving.refusal(Step("setup", run)):
            self._retries.decline(run, "provider_error", refusal)
        return not refusal


def _only_follow_ups(*steps: Step) -> bool:
    return all(step.subject for step in steps)
