"""Snakemake's scheduler, made to ask the gate, to bring in the waves and to end the jobs at Ctrl-C.

`patches.py` installs it, and lists all that is replaced here.
"""

import atexit
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import psutil
from snakemake.exceptions import WorkflowError
from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.scheduling.job_scheduler import JobScheduler

from sciworld_lib import interrupts
from sciworld_lib.sweep import job_forks, waves
from sciworld_lib.sweep.steps import JOB_MODULE, Decision, Step, is_added, is_added_rule, step_of

if TYPE_CHECKING:
    from sciworld_lib.sweep.controller import Controller
    from sciworld_lib.sweep.gate import Gate

_SECONDS_BETWEEN_ROUNDS = 1.0
_SECONDS_BETWEEN_SIGNALS = 0.5
# Under Slurm, Snakemake doesn't limit local jobs, which share a login node.
_MOST_LOCAL_JOBS = 4
CTRL_C = threading.Event()


def take_ctrl_c() -> None:
    """Makes Ctrl-C end the jobs in order while they are scheduled, and the process at once at other times."""

    def react() -> None:
        if not (scheduler := GatedScheduler.at_work):
            interrupts.exit_at_once()
        CTRL_C.set()
        interrupts.announce()
        threading.Thread(target=scheduler.end_jobs, daemon=True).start()

    interrupts.on_ctrl_c(react)
    atexit.register(interrupts.ignore_ctrl_c)


def _steps_of(jobs: Iterable[Any]) -> list[Step]:
    """Lists the steps of those jobs that the gate decides on."""
    return [step_of(job) for job in jobs if not is_added(job)]


def _refuse_groups(workflow: Any) -> None:
    grouped = [rule.name for rule in workflow.rules if rule.group and not is_added_rule(rule)]
    # On this machine, Snakemake ignores groups.
    if grouped and not workflow.local_exec:
        sys.exit(
            f"Nothing was started, as the rule {grouped[0]} can't be in a group. Take it out of --groups."
        )


def _contain_errors_of_outputs() -> None:
    postprocess = Job.postprocess

    async def postprocess_alone(job: Any, **options: Any) -> None:
        try:
            await postprocess(job, **options)
        except Exception as error:
            # Snakemake handles this kind of error by cleaning up after the job, which then must not fail.
            if not options.get("error"):
                raise WorkflowError(f"The output of a job could not be checked: {error}") from None

    Job.postprocess = postprocess_alone


def _cancel_only_on_request(executor: Any) -> None:
    cancel = executor.cancel

    def cancel_unless_failing() -> None:
        if not isinstance(sys.exception(), Exception):
            cancel()

    executor.cancel = cancel_unless_failing


class GatedScheduler(JobScheduler):  # type: ignore[misc]
    """Snakemake's scheduler, which here starts only what the gate lets through, whatever the profile."""

    at_work: ClassVar["GatedScheduler | None"] = None

    def __init__(self, controller: "Controller", *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._controller = controller
        self._gate: Gate | None = None  # A dry run and --touch have none.
        self._rewriting: set[Any] = set()
        self._declined: dict[Step, Any] = {}
        self._just_declined: list[Any] = []
        self._timer: threading.Timer | None = None

    def schedule(self) -> Any:
        """Opens the gate before the first job. Unlike `onstart`, no flag turns this off."""
        if not (self.dryrun or self.touch):
            self._open_gate()
        GatedScheduler.at_work = None if self.dryrun else self
        try:
            has_succeeded = super().schedule()
        finally:
            GatedScheduler.at_work = None
        # A controller that fails leaves its jobs at work, and so it leaves their servers too.
        if self._gate and self._controller.has_lease:
            self._gate.serving.close()
        return has_succeeded

    def _open_gate(self) -> None:
        import snakemake_executor_plugin_slurm as slurm_plugin

        _refuse_groups(self.workflow)
        is_on_slurm = isinstance(self._executor, slurm_plugin.Executor)
        self._gate = self._controller.open_gate(self._executor if is_on_slurm else None)
        if is_on_slurm:
            slurm_plugin.validate_or_get_slurm_job_id = self._executor.job_id_in
        is_local = Job.is_local.fget
        Job.is_local = property(lambda job: job in self._rewriting or is_local(job))
        _contain_errors_of_outputs()
        _cancel_only_on_request(self._executor)
        if self._controller.waves:
            self._controller.waves.begin()

    def job_selector(self, ready: set[Any]) -> Any:
        """Asks the gate first, and lets Snakemake choose among the jobs that it allows."""
        if not self._gate:
            return super().job_selector(ready)
        allowed = self._allowed(ready, self._gate)
        selected = list(super().job_selector(allowed)) if allowed else []
        for step in _steps_of(selected):
            self._gate.launched(step)
        self._schedule_reevalutation(_SECONDS_BETWEEN_ROUNDS)
        return selected

    def _allowed(self, ready: set[Any], gate: "Gate") -> list[Any]:
        local_jobs = sum(job.is_local for job in self.running)
        allowed = []
        for job, decision in self._decisions(ready, gate).items():
            if decision == Decision.DECLINE or not self._controller.has_lease:
                self._decline(job)
                continue
            if decision == Decision.HOLD:
                continue
            if decision == Decision.REWRITE:
                self._rewriting.add(job)
            if job.is_local and not self.workflow.local_exec:
                local_jobs += 1
                if local_jobs > _MOST_LOCAL_JOBS:
                    continue
            try:
                # This works out the job's resources for this round, which depend on its record.
                self._validated_jobs.discard(job)
                self.validate_job(job)
                allowed.append(job)
            except Exception as error:
                self._note_trouble(job, error, gate)
                if is_added(job):
                    self._decline(job)
        return allowed

    def _decisions(self, ready: set[Any], gate: "Gate") -> dict[Any, Decision]:
        """Gives the gate's decisions by job, and after them a start for each job of an added rule."""
        jobs = {step_of(job): job for job in ready if not is_added(job)}
        decisions = gate.decide(list(jobs), _steps_of(self.running))
        added = dict.fromkeys(filter(is_added, ready), Decision.START)
        return {jobs[step]: decision for step, decision in decisions.items()} | added

    def _note_trouble(self, job: Any, error: Exception, gate: "Gate") -> None:
        if is_added(job):
            logger.error(f"A job of the rule {job.name} could not be started: {error}")
            self._errors = True
        else:
            gate.troubles.note(step_of(job), error)

    def _decline(self, job: Any) -> None:
        self.workflow.dag.ready_jobs.discard(job)
        self.failed.add(job)
        self._declined[step_of(job)] = job
        self._just_declined.append(job)
        self._open_jobs.release()

    def _offer_resumed_jobs(self, gate: "Gate") -> None:
        """Takes back the jobs that were declined for `sw stop`, once `sw resume` has undone that."""
        for step in gate.stops.lifted():
            if job := self._declined.pop(step, None):
                self.failed.discard(job)
                self.workflow.dag.ready_jobs.add(job)
            elif gate.intake:
                gate.intake.resumed(step)
        # With no job ready, Snakemake would sleep until one ends.
        if gate.stops:
            self._schedule_reevalutation(_SECONDS_BETWEEN_ROUNDS)

    def _remove_ended_jobs(self, dag: waves.Waves, gate: "Gate") -> None:
        """Forgets the jobs that are over. Those that `sw stop` holds stay, since `sw resume` may follow."""
        assert gate.intake
        declined = []
        for job in self._just_declined:
            if step_of(job) in gate.stops:
                gate.intake.backlog.stopped(step_of(job))
            else:
                declined.append(job)
        self._just_declined.clear()
        finished = dag.remove_finished()
        lost = dag.remove_declined(declined)
        for jobs, has_finished in ((finished, True), (lost, False)):
            for job in jobs:
                gate.intake.left(step_of(job), has_finished=has_finished)
                self._declined.pop(step_of(job), None)
            for kept in (self.failed, self._validated_jobs, self._rewriting):
                kept.difference_update(jobs)

    def _add_wave(self, dag: waves.Waves, gate: "Gate") -> None:
        """Fills the DAG up. It leaves no job ready or running only if the call has nothing more to do."""
        assert gate.intake
        running = _steps_of(self.running)
        while steps := gate.intake.next_wave(_steps_of(self.open_jobs), running):
            dag.add(steps)
        dag.end()
        # With no job ready, Snakemake would sleep until one ends.
        self._schedule_reevalutation(_SECONDS_BETWEEN_ROUNDS)

    def _schedule_reevalutation(self, delay: float) -> None:
        """Keeps one timer. Snakemake starts another in every round, and each timer starts a round."""
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(delay, self._open_jobs.release)
        self._timer.daemon = True
        self._timer.start()

    async def update_input_sizes(self, jobs: list[Any]) -> None:
        """Takes every input for empty. An error in looking up one size would cancel every job."""
        self._input_sizes = dict.fromkeys((path for job in jobs for path in job.input), 0)

    def run(self, jobs: list[Any], executor: Any = None) -> None:
        """Fails only the job whose files can't be prepared, where Snakemake would cancel them all."""
        if not self._gate:
            super().run(jobs, executor)
            return
        # A remote executor submits a batch in threads, and reports its failures itself.
        is_local = executor or self.workflow.local_exec
        batches = [[job] for job in jobs] if is_local else [jobs]
        for batch in batches:
            try:
                super().run(batch, executor)
            except Exception as error:
                for job in batch:
                    self._note_trouble(job, error, self._gate)
                    self.error_callback(job)

    def _finish_jobs(self) -> None:
        """Raises Ctrl-C between two rounds, since from the signal's handler it could fall anywhere.

        It also brings in the next wave, and has the model servers tended in the rounds in which Snakemake
        asks the gate nothing.
        """
        super()._finish_jobs()
        if CTRL_C.is_set():
            raise KeyboardInterrupt
        if not (gate := self._gate):
            return
        dag = self._controller.waves
        if dag:
            self._remove_ended_jobs(dag, gate)
        self._offer_resumed_jobs(gate)
        if dag and self._controller.has_lease and not self._user_kill:
            self._add_wave(dag, gate)
        if gate.serving.fleets and self._controller.has_lease:
            if self._user_kill or not any(self.open_jobs):
                gate.serving.tend(_steps_of(self.running))
            self._schedule_reevalutation(_SECONDS_BETWEEN_ROUNDS)

    def end_jobs(self) -> None:
        """Passes Ctrl-C on again and again, for a job that started just after it or that it didn't reach."""
        self._open_jobs.release()
        while True:
            for fork in job_forks.JOBS.running:
                fork.send_signal(signal.SIGINT)
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if JOB_MODULE in child.cmdline():
                        child.send_signal(signal.SIGINT)
            time.sleep(_SECONDS_BETWEEN_SIGNALS)
