"""The executor plugin behind `executor: slurm`. It extends Snakemake's Slurm plugin, and has its settings.

That plugin's own executor lets a profile resize a job, and waits for ever for one that Slurm has forgotten.
"""

import asyncio
import os
import shlex
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from sciworld_lib.cluster import sbatch, slurm
from sciworld_lib.cluster.queries import COMPLETED, FORGOTTEN, chosen_clusters, has_ended, own_accounts
from sciworld_lib.cluster.queue import Polling
from sciworld_lib.cluster.resources import PLACING, Resources, with_profile
from sciworld_lib.cluster.slurm import JobNote
from sciworld_lib.config.site import Allocation
from sciworld_lib.files.hiccups import hiccup_in, patiently
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sweep.steps import Step, is_added, step_of

# Snakemake looks for these two, and for `Executor`, in a plugin's module.
common_settings = plugin.common_settings
ExecutorSettings = plugin.ExecutorSettings

# As in Snakemake's own job step, the job's other settings are dropped. They would contradict those of srun.
_STEP = """for name in ${!SLURM_@} ${!SRUN_@} ${!SBATCH_@}; do
    [[ $name =~ ^SLURM_(JOB_?ID|CLUSTER_NAME|SUBMIT_.*|CONF.*|JWT|TMPDIR)$ ]] || unset "$name"
done"""
_SHORTEST_SLEEP = 0.2
_LOGS_A_SECOND = 100


@dataclass(frozen=True)
class SweepLink:
    """Holds what the executor needs of the sweep that it serves."""

    data: DataFolder
    resources: Resources
    refused: Callable[[Step, str], None]
    say: Callable[[str], None]


@dataclass(frozen=True)
class _Followed:
    job: slurm.QueuedJob
    log: Path
    note: JobNote | None = None


def register() -> None:
    """Registers this module under the Slurm plugin's name, so that every profile that names that gets it."""
    ExecutorPluginRegistry().register_plugin(plugin.__name__, sys.modules[__name__])


class Executor(plugin.Executor):  # type: ignore[misc]
    def __init__(self, workflow: Any, logger: Any) -> None:
        self._followed: dict[Any, _Followed] = {}  # The keys are Snakemake's jobs.
        self._found: dict[str, slurm.QueuedJob] = {}  # The plugin has just submitted these.
        self._accepted_accounts: set[str] = set()
        self._polling = Polling(time.monotonic())
        settings = workflow.executor_settings
        # The jobs of an array could not be told apart in the queue.
        settings.array_jobs = None
        # The plugin would warn about a choice between squeue and sacct, and both are used here.
        settings.status_command = None
        # Inside a job the plugin drops every SLURM_ variable, also those that say where Slurm is.
        if "SLURM_JOB_ID" in os.environ:
            for name in os.environ.keys() - sbatch.outside_job().keys():
                del os.environ[name]
        super().__init__(workflow, logger)
        # It would guess an account from the user's last job, which may be another project's.
        self._fallback_account_arg = ""

    def serve(self, link: SweepLink) -> None:
        """Links the executor with its sweep, which must be done before the first job."""
        self._link = link
        self.run_uuid: str = f"{link.data.key}_{self.run_uuid}"

    def run_job(self, job: Any) -> None:
        """Submits a job, in one of the plugin's threads."""
        try:
            if is_added(job):
                # A rule that a project has added may use all that the plugin offers.
                super().run_job(job)
                return
            followed = self._submit(job)
        except Exception as error:
            self._fail_submission(job, error)
            return
        self._followed[job] = followed
        self.report_job_submission(SubmittedJobInfo(job, followed.job.id))
        self.logger.info(
            f"Job {job.jobid} has been submitted with SLURM jobid {followed.job.id} (log: {followed.log})."
        )

    def _submit(self, job: Any) -> _Followed:
        step = step_of(job)
        asked = self._allocation(job, step)
        self._require_account(asked.account)
        folder = self.slurm_logdir / f"rule_{job.name}" / step.label
        patiently(lambda: folder.mkdir(parents=True, exist_ok=True))
        comment = f"rule_{job.name}_wildcards_{step.label}" if step.label else f"rule_{job.name}"
        request = sbatch.Request(asked, Path.cwd(), self.run_uuid, folder / "%j.log", comment)
        queued, note = sbatch.submit(self._link.data, step.label, request, self._script(job, asked))
        return _Followed(queued, folder / f"{queued.id}.log", note)

    def _allocation(self, job: Any, step: Step) -> Allocation:
        asked = self._link.resources.of(step.rule, step.run, step.paper_id)
        asked, unused = with_profile(asked, dict(job.resources.items()), self.workflow.executor_settings)
        for name in unused:
            self._link.say(f"The profile's {name} is not used: the sweep file says what a job asks for.")
        if self._partitions and not asked.partition:
            return replace(asked, partition=plugin.get_best_partition(self._partitions, job, self.logger))
        return asked

    def placed(self, asked: Allocation) -> Allocation:
        """Fills in the profile's defaults for a job that is no rule's, as a model server's is."""
        defaults = self.workflow.resource_settings._parsed_default_resources
        facts = {"input": [], "attempt": 1, "threads": asked.cpus, "rulename": "server", "async_run": None}
        given = {name: defaults[name].evaluate(None, **facts).value for name in PLACING if name in defaults}
        asked, _ = with_profile(asked, given, self.workflow.executor_settings)
        self._require_account(asked.account)
        return asked

    def _require_account(self, account: str | None) -> None:
        """Refuses a mistyped account, which a site that enforces none would take."""
        if not account or account in self._accepted_accounts:
            return
        own = own_accounts()
        if own and account.lower() not in own:
            raise sbatch.Refusal(f"you are not in the account {account}; use {' or '.join(own)}")
        self._accepted_accounts.add(account)

    def _script(self, job: Any, asked: Allocation) -> str:
        """Runs the command directly where it can. Starting Snakemake twice first costs ten times as much."""
        if job.env_modules or job.conda_env_spec or job.container_img_url or job.benchmark:
            return str(self.format_job_exec(job))
        binding = "--cpu-bind=none" if asked.cpu_option == "none" else "--cpu-bind=q"
        step = shlex.join(["srun", binding, *sbatch.task_options(asked), "bash", "-c", job.shellcmd])
        return f"{_STEP}\n{slurm.OWN_ALLOCATION}=1 exec {step}"

    def _fail_submission(self, job: Any, error: Exception) -> None:
        if isinstance(error, sbatch.Refusal):
            why = error.said
        elif hiccup := hiccup_in(error):
            # The gate waits out a refusal with these words.
            why = f"the disk is temporarily unavailable: {hiccup.strerror}"
        else:
            why = str(error)
        try:
            self._link.refused(step_of(job), why)
        finally:
            self.workflow.scheduler.error_callback(job)

    def job_id_in(self, _: str, output: str) -> str:
        """Reads sbatch's output for the plugin, which takes any number in a site's banner for an id."""
        found = sbatch.job_in(output, self._link.data, None, chosen_clusters())
        if not found:
            raise sbatch.Refusal(f"sbatch named no job: {output}")
        self._found[found.id] = found
        return found.id

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        if job_info.job not in self._followed:
            queued = self._found.pop(job_info.external_jobid)
            self._followed[job_info.job] = _Followed(queued, job_info.aux["slurm_logfile"])
        super().report_job_submission(job_info, register_job=False)
        # Snakemake's own mark of a started job must not keep the job from being followed.
        with suppress(Exception):
            job_info.job.register(external_jobid=job_info.external_jobid)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Yields the jobs that have not ended. An exception from here would end the controller."""
        remaining = {info.job: info for info in active_jobs}
        try:
            for job, state in self._poll(list(remaining)).items():
                if has_ended(state):
                    self._report_end(remaining[job], state)
                    del remaining[job]
        except Exception as error:
            with suppress(OSError):
                self._link.say(f"The jobs could not be checked ({error}). They are checked again later.")
        for info in remaining.values():
            yield info

    def _poll(self, jobs: list[Any]) -> dict[Any, str]:
        """Gives the state of each job, if it is time to ask and Slurm answers."""
        followed = {job: self._followed[job] for job in jobs}
        if not self._polling.is_due([one.log for one in followed.values()], time.monotonic()):
            return {}
        queued = [one.job for one in followed.values()]
        try:
            listed = slurm.listed_jobs(self._link.data, (job.cluster for job in queued))
            states = slurm.states_of(queued, listed)
        finally:
            self._polling.polled(time.monotonic())
        return {job: states[one.job] for job, one in followed.items()}

    def _report_end(self, info: Any, state: str) -> None:
        has_succeeded = state == COMPLETED or (
            state == FORGOTTEN and all(map(os.path.exists, info.job.output))
        )
        followed = self._followed.pop(info.job)
        if followed.note:
            followed.note.remove()
        if has_succeeded:
            if not self.workflow.executor_settings.keep_successful_logs:
                with suppress(OSError):
                    followed.log.unlink()
            self.report_job_success(info)
        else:
            message = f"Slurm's job {followed.job.id} ended as {state}. "
            self.report_job_error(info, msg=message, aux_logs=[str(followed.log)])

    def print_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        """Prints if it can. The scheduler must learn of the job's end in any case."""
        with suppress(Exception):
            if job_info.external_jobid is None:
                self._link.refused(step_of(job_info.job), (msg or "").partition("sbatch call:")[0])
            super().print_job_error(job_info, msg, **details)

    async def sleep(self) -> None:
        await asyncio.sleep(max(_SHORTEST_SLEEP, len(self._followed) / _LOGS_A_SECOND))

    def cancel(self) -> None:
        """Cancels every job, also those that are just being submitted or checked."""
        self._job_submission_executor.shutdown(cancel_futures=True)
        slurm.cancel(followed.job for followed in list(self._followed.values()))
        self.shutdown()

    def clean_old_logs(self) -> None:
        with suppress(OSError):
            super().clean_old_logs()
