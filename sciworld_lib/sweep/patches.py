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
- The DAG's `stats`, by `waves.py`. It would count only the first wave's jobs.
- `workflow.JobScheduler`, by `scheduler.py`. Each method there gives its own reason.
- `Job.is_local`. A step that only writes its output again would wait in Slurm's queue.
- `Job.postprocess`. An error in checking one job's files would cancel every job.
- The executor's `cancel`. A controller that fails would cancel paid jobs, which the next one can wait for.
- `local.Executor.cached_or_run`. Ctrl-C would hit a job that is still starting, before it can take it.
- `shell.sp`, by `job_forks`. Each job on this machine would start Python and import the harness anew.
- The Slurm plugin's `validate_or_get_slurm_job_id`. It takes any number in a site's banner for a job's id.
- `get_function_params`, and the dry run's `printjob`. For every job Snakemake would read the signatures of
  its input functions again, and word a description that it doesn't print.

Snakemake would hold every job of a sweep at once, and its `postprocess` goes through the whole DAG for each
addition. So `waves.py` keeps these fields of the DAG up to date itself:

- `_needrun`. A new job is due because the plan says so, and no file need be looked at.
- `_jobid` and `_priority`. Each new job needs both, and an ended job would stay in memory through them.
- `_n_until_ready`. It counts the jobs that a new job waits for. One more holds the rule `all` back.
- `_finished` and `_running`. Ended jobs are found in the first, and taken out of the second.
- `_len`. The progress is to be out of the whole call's jobs, and deleting a job would lower it.
- `_checked_jobs`, `_checked_needrun_jobs` and `_seen_outputs`. They would keep the first DAG's jobs.
- `job_cache` and `job_factory.cache`. They would keep every job, and give a deleted one out again.

The scheduler takes a declined job out of the DAG's `ready_jobs`, and puts a resumed one back. Of its base it
uses `_executor`, `_open_jobs`, `_validated_jobs`, `_input_sizes`, `_errors` and `_user_kill`. The executor
uses `_partitions`, `_fallback_account_arg` and `_job_submission_executor` of its base, and the workflow's
`_parsed_default_resources`.
"""

import gc
import re
import sys
from contextlib import nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake import common, rules
from snakemake.common.configfile import load_configfile
from snakemake.executors import dryrun, local
from snakemake.logging import is_quiet_about, logger
from snakemake.settings import types

from sciworld_lib import interrupts
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.sweep import job_forks, waves
from sciworld_lib.sweep.scheduler import CTRL_C, GatedScheduler
from sciworld_lib.sweep.steps import JOB_MODULE, is_added
from sciworld_lib.text import printable

if TYPE_CHECKING:
    from sciworld_lib.sweep.controller import Controller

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


def screen_sweep_files() -> None:
    """Has each sweep file read by our rules before Snakemake parses it."""

    def load(path: Path | str) -> Any:
        try:
            read_yaml(Path(path))
        except UserError as error:
            sys.exit(printable(str(error)))
        return load_configfile(path)

    types.load_configfile = load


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
    return not _CHATTER.match(message) and not (CTRL_C.is_set() and _AFTER_CTRL_C.search(message))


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
        with nullcontext() if is_added(job) else interrupts.held_back():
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
