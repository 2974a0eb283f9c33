"""All that reaches into Snakemake and its Slurm plugin, which are pinned for that reason."""

import gc
import re
import shlex
import threading
import time
from collections.abc import AsyncIterator, Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from snakemake import common, rules
from snakemake.executors import dryrun
from snakemake.jobs import Job
from snakemake.logging import is_quiet_about, logger
from snakemake.scheduling.job_scheduler import JobScheduler

from sciworld_lib.config.model import Run
from sciworld_lib.workflow.gate import Gate
from sciworld_lib.workflow.steps import Step, Verdict

_RECHECK = 1.0
_SBATCH_ERROR = re.compile(r"The error message was '(.*?)'\.\n", re.DOTALL)
# Under Slurm, Snakemake doesn't limit local jobs, which share a login node.
_LOCAL_JOBS = 4
# As Snakemake's own job step: the job's other settings would contradict those of srun.
_STEP = """for name in ${!SLURM_@} ${!SRUN_@} ${!SBATCH_@}; do
    [[ $name =~ ^SLURM_(JOB_?ID|CLUSTER_NAME|SUBMIT_.*|CONF.*|JWT|TMPDIR)$ ]] || unset "$name"
done
exec srun -n1 --cpu-bind=q "$@\""""
_POLL_SECONDS = (1.0, 30.0)
# Each job says in one line how it ended, and the gate decides what is tried again.
_CHATTER = re.compile(
    r"Select jobs to|Execute \d+ jobs|Trying to restart|Using shell|Assuming unrestricted"
    r"|Exception in run_job for rule|Falling back to 'sacct'"
    r"|RuleException:\nCalledProcessError.*\n.*workflow\.job.*exit status (1|75)\.$"
)


def given_config(workflow: Any) -> tuple[list[Path], dict[str, Any]]:
    """The files of --configfile and the values of --config."""
    return list(workflow.config_settings.configfiles), dict(workflow.config_settings.config)


def set_job_config(workflow: Any, path: Path) -> None:
    """Jobs on other nodes read this file, and not the user's, which may be edited while they queue."""
    workflow.config_settings.configfiles = [path]
    workflow.config_settings.config_args = []


def drop_chatter() -> None:
    logger.addFilter(lambda record: not _CHATTER.match(str(record.msg)))


def spare_work(workflow: Any) -> None:
    """docs/scale.md says what each of these saves."""
    # It reads an input function's signature again for every job.
    common.get_function_params = rules.get_function_params = lru_cache(256)(common.get_function_params)
    # A DAG is millions of objects that stay, which the collector would go through again and again.
    gc.set_threshold(100_000, 50, 100)
    output = workflow.output_settings
    if is_quiet_about(output.quiet or (), "rules") and not output.printshellcmds:
        dryrun.Executor.printjob = lambda *_: None


def before_scheduling(start: Callable[[Any, bool], None], preview: Callable[[], None]) -> None:
    """Calls `start(scheduler, on_slurm)` before the first job. Unlike `onstart`, no flag turns this off."""
    schedule = JobScheduler.schedule

    def wrapped(scheduler: Any) -> Any:
        if scheduler.dryrun or scheduler.touch:
            preview()
        else:
            start(scheduler, hasattr(scheduler._executor, "run_uuid"))
        return schedule(scheduler)

    JobScheduler.schedule = wrapped


def install_gate(scheduler: Any, gate: Gate, may_start: Callable[[], bool]) -> None:
    select, rewriting, is_local = scheduler.job_selector, set(), Job.is_local.fget
    Job.is_local = property(lambda job: job in rewriting or is_local(job))
    timer = threading.Timer(0, lambda: None)

    def recheck(delay: float) -> None:
        """Snakemake starts a timer in every round, and each timer starts a round."""
        nonlocal timer
        timer.cancel()
        timer = threading.Timer(delay, scheduler._open_jobs.release)
        timer.daemon = True
        timer.start()

    def gated(ready: set[Any]) -> list[Any]:
        jobs = {_step(job): job for job in ready}
        verdicts = gate.decide(list(jobs), [_step(job) for job in scheduler.running])
        room = _LOCAL_JOBS - sum(job.is_local for job in scheduler.running)
        allowed = []
        for step, verdict in verdicts.items():
            job = jobs[step]
            if verdict == Verdict.DECLINE or not may_start():
                scheduler.workflow.dag._ready_jobs.discard(job)
                scheduler.failed.add(job)
                scheduler._open_jobs.release()
            elif verdict != Verdict.HOLD:
                if verdict == Verdict.REWRITE:
                    rewriting.add(job)
                room -= job.is_local
                if room >= 0 or not job.is_local or scheduler.workflow.local_exec:
                    allowed.append(job)
        selected = list(select(allowed)) if allowed else []
        for job in selected:
            gate.launched(_step(job))
        recheck(_RECHECK)
        return selected

    scheduler.job_selector, scheduler._schedule_reevalutation = gated, recheck


@cache
def _step(job: Any) -> Step:
    wildcards = job.wildcards_dict or {}
    if "seed" not in wildcards:
        return Step(job.rule.name, None, wildcards.get("paper"), wildcards.get("subject"))
    return Step(
        job.rule.name, Run(wildcards["paper"], wildcards["agent"], wildcards["mode"], int(wildcards["seed"]))
    )


def mend_slurm_plugin(scheduler: Any, gate: Gate, name_prefix: str) -> None:
    """Unmended, it waits for ever for a job that was preempted, cancelled (with sacct) or forgotten.

    It also loses track of every job when one query fails.
    """
    import snakemake_executor_plugin_slurm as plugin

    executor, query = scheduler._executor, plugin.query_job_status
    executor.run_uuid, check = f"{name_prefix}_{executor.run_uuid}", executor.check_active_jobs
    # It would guess an account from the user's last job, which may be another project's.
    executor._fallback_account_arg, print_error = "", executor.print_job_error
    submitted: dict[str, float] = {}

    def note_refusal(submission: Any, msg: str | None = None, **details: Any) -> None:
        if submission.external_jobid is None:
            said = _SBATCH_ERROR.search(msg or "")
            gate.refused(_step(submission.job), said[1] if said else msg or "")
        print_error(submission, msg, **details)

    async def query_ends(command: str, log: Any) -> tuple[dict[str, str], float]:
        states, seconds = await query(command, log)
        if states is None:
            return {}, 0.0
        # squeue knows a job from its submission on; sacct may lag.
        states = dict.fromkeys(submitted if command.startswith("squeue") else (), "FAILED") | states
        ended = ("CANCELLED", "PREEMPTED")
        return {job: "CANCELLED" if s.startswith(ended) else s for job, s in states.items()}, seconds

    async def check_at_pace(jobs: list[Any]) -> AsyncIterator[Any]:
        active = {job.external_jobid: submitted.get(job.external_jobid, time.time()) for job in jobs}
        submitted.clear()
        submitted.update(active)
        async for job in check(jobs):
            yield job
        shortest, longest = _POLL_SECONDS
        youngest = time.time() - max(active.values(), default=time.time())
        executor.next_seconds_between_status_checks = min(shortest + youngest / 10, longest)

    plugin.query_job_status, executor.check_active_jobs = query_ends, check_at_pace
    executor.print_job_error = note_refusal


def run_commands_directly(scheduler: Any, variable: str) -> None:
    """A job would start Snakemake twice before its command, which costs ten times what the command does."""
    from snakemake_executor_plugin_slurm_jobstep import get_cpu_setting, get_gpu_setting, get_node_setting

    executor, settings = scheduler._executor, scheduler.workflow.executor_settings
    if settings.array_jobs:
        return
    through_snakemake, settings.pass_command_as_script = executor.format_job_exec, True

    def command(job: Any) -> Any:
        is_plain = not job.is_group() and job.is_shell and "workflow.job" in job.shellcmd
        if not is_plain or job.env_modules or job.conda_env_spec or job.container_img_url or job.benchmark:
            return through_snakemake(job)
        gpus = get_gpu_setting(job)
        options = f"{get_cpu_setting(job, bool(gpus))} {gpus} {get_node_setting(job)}"
        step = shlex.join(["bash", "-c", _STEP, "step", *options.split(), "bash", "-c", job.shellcmd])
        return f"cd {shlex.quote(str(Path.cwd()))} && {variable} exec {step}"

    executor.format_job_exec = command
