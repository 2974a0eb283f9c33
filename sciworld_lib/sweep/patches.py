"""Every patch of Snakemake and of its Slurm plugin, which are pinned for that reason.

Snakemake's own interfaces do the rest: `cluster/executor.py` is an executor plugin, and a logging filter
drops chatter. A scheduler plugin could hold a job but not decline it. Both it and a logger plugin are
chosen by an option, which a user's profile would lack.

What is replaced, and why:

- `settings.types.load_configfile`. Snakemake parses the sweep file before any Snakefile, and its parser
  hangs on a bomb of aliases and crashes on deep brackets.
- The files in `workflow.config_settings`. A queued job would read the user's file, which may have changed.
- `workflow._prepare_dag`. The lease must be taken, and stale views removed, before Snakemake looks at the
  files. `onstart` comes later, and a flag turns it off.
- `workflow._build_dag`. One hiccup of the disk would end the call.
- The DAG's `stats`, and its sets of jobs, by `waves.py`. Snakemake would hold every job of a sweep at once.
- `workflow.JobScheduler`, by `GatedScheduler`. Each of its methods gives its own reason.
- `Job.is_local`. A step that only writes its output again would wait in Slurm's queue.
- `Job.postprocess`. An error in checking one job's files would cancel every job.
- The executor's `cancel`. A controller that fails would cancel paid jobs, which the next one can wait for.
- `local.Executor.cached_or_run`. Ctrl-C would hit a job that is still starting, before it can take it.
- `shell.sp`, by `job_forks`. Each job on this machine would start Python and import the harness anew.
- The Slurm plugin's `validate_or_get_slurm_job_id`. It takes any number in a site's banner for a job's id.
- `get_function_params`, and the dry run's `printjob`. For every job Snakemake would read the signatures of
  its input functions again, and word a description that it doesn't print.

The executor also uses `_partitions`, `_fallback_account_arg` and `_job_submission_executor` of its base,
and the workflow's `_parsed_default_resources`.
"""

import atexit
import gc
import re
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import psutil
from snakemake import common, rules
from snakemake.common.configfile import load_configfile
from snakemake.exceptions import WorkflowError
from snakemake.executors import dryrun, local
from snakemake.jobs import Job
from snakemake.logging import is_quiet_about, logger
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake.settings import types

from sciworld_lib import interrupts
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.sweep import job_forks, waves
from sciworld_lib.sweep.steps import JOB_MODULE, Decision, Step, step_of
from sciworld_lib.text import printable

if TYPE_CHECKING:
    from sciworld_lib.sweep.controller import Controller
    from sciworld_lib.sweep.gate import Gate

_SECONDS_BETWEEN_ROUNDS = 1.0
_SECONDS_BETWEEN_SIGNALS = 0.5
# Under Slurm, Snakemake doesn't limit local jobs, which share a login node.
_MOST_LOCAL_JOBS = 4
# Each job says in one line how it ended, and the gate decides what is tried again.
_CHATTER = re.compile(
    r"Select jobs to|Execute \d+ jobs|Trying to restart|Using shell|Assuming unrestricted"
    r"|Exception in run_job for rule|Falling back to 'sacct'"
    rf"|RuleException:\nCalledProcessError.*\n.*{re.escape(JOB_MODULE)}.*exit status (1|75)\.$"
)
# Snakemake would call the interrupted jobs failures, and they are none.
_AFTER_CTRL_C = re.compile(
    r"Terminating processes|Exiting because a job|At least one job did not|RuleException"
)
_ctrl_c = threading.Event()


def screen_sweep_files() -> None:
    """Has each sweep file read by our rules before Snakemake parses it."""

    def load(path: Path | str) -> Any:
        try:
            read_yaml(Path(path))
        except UserError as error:
            sys.exit(printable(str(error)))
        return load_configfile(path)

    types.load_configfile = load


def take_ctrl_c() -> None:
    """Makes Ctrl-C end the jobs in order while they are scheduled, and the process at once at other times."""

    def react() -> None:
        if not (scheduler := GatedScheduler.at_work):
            interrupts.exit_at_once()
        _ctrl_c.set()
        interrupts.announce()
        threading.Thread(target=scheduler.end_jobs, daemon=True).start()

    interrupts.on_ctrl_c(react)
    atexit.register(interrupts.ignore_ctrl_c)


def install(workflow: Any, controller: "Controller") -> None:
    """Makes the patches that hold from the Snakefile on. The scheduler makes the others when it starts."""
    # Snakemake's modules import each other in a circle, so this one can't be the first.
    import snakemake.workflow

    workflow.config_settings.configfiles = [controller.job_config]
    workflow.config_settings.config_args = []
    snakemake.workflow.JobScheduler = partial(GatedScheduler, controller)
    _begin_before_the_dag(workflow, controller)
    _shield_starting_jobs()
    job_forks.install()
    _spare_work(workflow)
    logger.addFilter(_is_worth_saying)


def _is_worth_saying(record: Any) -> bool:
    message = str(record.msg)
    return not _CHATTER.match(message) and not (_ctrl_c.is_set() and _AFTER_CTRL_C.search(message))


def _begin_before_the_dag(workflow: Any, controller: "Controller") -> None:
    prepare = workflow._prepare_dag
    build = workflow._build_dag
    options: dict[str, Any] = {}
    outdated: list[str] = []

    def begin_and_prepare(**given: Any) -> None:
        if workflow.dryrun or workflow.touch:
            outdated.extend(controller.preview())
        elif workflow.executor_plugin:
            controller.begin(is_local=workflow.local_exec)
        options.update(given)
        prepare(**options)
        is_call = workflow.dryrun or workflow.executor_plugin
        lists_jobs = workflow.dryrun and _prints_jobs(workflow)
        if is_call and not lists_jobs and waves.are_wanted(workflow, controller.plan):
            controller.waves = waves.Waves(workflow, controller.plan)

    def build_once() -> None:
        # A real call has removed these by now.
        if workflow.dryrun:
            workflow.dag.forcefiles.update(outdated)
        try:
            build()
        except Exception:
            # The next try needs a DAG that is not half built.
            prepare(**options)
            raise
        if controller.waves:
            controller.waves.count_every_job()

    workflow._prepare_dag = begin_and_prepare
    workflow._build_dag = lambda: patiently(build_once)


def _shield_starting_jobs() -> None:
    run = local.Executor.cached_or_run

    def shielded(executor: Any, job: Any, *arguments: Any) -> None:
        # A rule that a project has added would never take the signal up again.
        is_ours = JOB_MODULE in (job.shellcmd or "")
        with interrupts.held_back() if is_ours else nullcontext():
            run(executor, job, *arguments)

    local.Executor.cached_or_run = shielded


def _spare_work(workflow: Any) -> None:
    common.get_function_params = rules.get_function_params = lru_cache(256)(common.get_function_params)
    # A DAG is millions of objects that stay, which the collector would go through again and again.
    gc.set_threshold(100_000, 50, 100)
    if not _prints_jobs(workflow):
        dryrun.Executor.printjob = lambda *_: None


def _prints_jobs(workflow: Any) -> bool:
    output = workflow.output_settings
    return output.printshellcmds or not is_quiet_about(output.quiet or (), "rules")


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
        for job in selected:
            self._gate.launched(step_of(job))
        self._schedule_reevalutation(_SECONDS_BETWEEN_ROUNDS)
        return selected

    def _allowed(self, ready: set[Any], gate: "Gate") -> list[Any]:
        jobs = {step_of(job): job for job in ready}
        decisions = gate.decide(list(jobs), [step_of(job) for job in self.running])
        local_jobs = sum(job.is_local for job in self.running)
        allowed = []
        for step, decision in decisions.items():
            job = jobs[step]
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
            # This works out the job's resources for this round, which depend on its record.
            with gate.troubles.around(step):
                self._validated_jobs.discard(job)
                self.validate_job(job)
                allowed.append(job)
        return allowed

    def _decline(self, job: Any) -> None:
        self.workflow.dag._ready_jobs.discard(job)
        self.failed.add(job)
        self._declined[step_of(job)] = job
        self._just_declined.append(job)
        self._open_jobs.release()

    def _offer_resumed_jobs(self, gate: "Gate") -> None:
        """Takes back the jobs that were declined for `sw stop`, once `sw resume` has undone that."""
        for step in gate.stops.lifted():
            if job := self._declined.pop(step, None):
                self.failed.discard(job)
                self.workflow.dag._ready_jobs.add(job)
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
        running = [step_of(job) for job in self.running]
        while steps := gate.intake.next_wave([step_of(job) for job in self.open_jobs], running):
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
                    self._gate.troubles.note(step_of(job), error)
                    self.error_callback(job)

    def _finish_jobs(self) -> None:
        """Raises Ctrl-C between two rounds, since from the signal's handler it could fall anywhere.

        It also brings in the next wave, and has the model servers tended in the rounds in which Snakemake
        asks the gate nothing.
        """
        super()._finish_jobs()
        if _ctrl_c.is_set():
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
                gate.serving.tend([step_of(job) for job in self.running])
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
