"""Keeps Snakemake's DAG small: the backlog's steps enter it in waves, and a job leaves it when it is over.

Snakemake can grow a DAG in two ways, and neither will do. A checkpoint is a barrier. An input `from_queue`
keeps every finished job, and goes through the whole DAG again for each addition. So this module calls what
both of them call, `DAG.update` and `DAG.delete_job`, and marks the new jobs as due itself. The plan has
already read from the records that they are. `patches.py` lists the DAG's private fields that this sets.
"""

import os
from collections import Counter
from collections.abc import Iterable
from itertools import count, islice
from typing import Any

from tabulate import tabulate

from sciworld_lib.records.layout import VIEWS
from sciworld_lib.sweep import follow_ups
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.steps import Step, named, step_of

# This many runs of each agent wait in the DAG. Tests set the variable, to have waves in a small sweep.
SIZE = 32
SIZE_VARIABLE = "SCIWORLD_WAVE_SIZE"
_ALL = "all"
_RULE_ORDER = ("fetch", "image", "task_image", "software", "download", "anchor", "admit", *VIEWS)


def wave_size() -> int:
    return max(int(os.environ.get(SIZE_VARIABLE) or SIZE), 1)


def are_wanted(workflow: Any, plan: Plan) -> bool:
    """Says whether a call plans in waves. One that picks, forces or lists jobs needs the whole DAG."""
    dag = workflow.dag
    # With a stopping rule, a write-up's runs are known only once the others have been spared.
    is_small = len(plan.new) + len(plan.chains) <= wave_size() and not plan.sweep.stop_when_settled
    if is_small or plan.sweep.only_admits:
        return False
    # An input that a project has added to the rule may be made from all of the runs.
    is_for_all = [(rule.name, len(rule.input)) for rule in dag.targetrules] == [(_ALL, 1)]
    choices = (
        dag.targetfiles,
        dag.forcerules,
        dag.priorityrules,
        dag.untilrules,
        dag.omitrules,
        dag.omitfiles,
        dag.batch,
        workflow.dag_settings.allowed_rules,
        workflow.remote_execution_settings.immediate_submit,
        workflow.touch,
    )
    # Snakemake makes groups and software environments once, for the jobs that it knows of then.
    needs_every_job = any(rule.group or rule.conda_env or rule.container_img for rule in workflow.rules)
    return is_for_all and not any(choices) and not needs_every_job


class Waves:
    """The DAG of a call that plans in waves. It begins with what the runs that have a record still need."""

    def __init__(self, workflow: Any, plan: Plan) -> None:
        self._workflow = workflow
        self._plan = plan
        self.size = wave_size()
        self.first_targets = list(plan.unfinished)
        if workflow.dryrun:
            # A dry run has no second wave. With this one, Snakemake's summary gives a reason for each rule.
            sample = (Step("evaluate", run) for run in islice(plan.new, self.size))
            self.first_targets += map(plan.output_of, sample)
        self._shared = set(plan.shared_steps())  # These have yet to finish.

    def count_every_job(self) -> None:
        """Makes Snakemake's figures those of the whole call, once it has built the first DAG."""
        self._dag = dag = self._workflow.dag
        first = set(map(step_of, dag.needrun_jobs()))
        later = self._shared.union(self._plan.chain_of)
        counts = Counter(step.rule for step in later - first)
        counts.update(dict.fromkeys(VIEWS, len(self._plan.new)))
        counts.update(step.rule for step in first if step.run not in self._plan.new)
        order = dict.fromkeys((*_RULE_ORDER, *follow_ups.by_rule(), *counts))
        stats = {rule: counts[rule] for rule in order if counts[rule]} | {"total": counts.total()}
        table = tabulate(stats.items(), headers=("job", "count"))
        dag.stats = lambda: (f"Job stats:\n{table}\n", stats)
        self._total = counts.total()

    def begin(self) -> None:
        """Leaves only the due jobs in the first DAG, and holds the rule `all` back."""
        dag = self._dag
        self._ids = count(len(dag._jobid))
        [self._all] = dag.targetjobs
        dag._n_until_ready[self._all] += 1
        dag.ready_jobs.discard(self._all)
        # Snakemake needs these only to check the first DAG.
        for checked in (dag._checked_jobs, dag._checked_needrun_jobs, dag._seen_outputs):
            checked.clear()
        self._remove([job for job in dag.jobs if not dag.needrun(job)])

    def add(self, steps: list[Step]) -> None:
        """Adds the jobs of these steps, and those of the shared steps that they wait for."""
        dag = self._dag
        # A dict keeps its order, so the jobs that this wave adds are the last.
        known = len(dag.jobs)
        self._workflow.async_run(self._update(steps))
        added = list(dag.jobs)[known:]
        wanted = set(steps)
        self._remove(
            [job for job in added if step_of(job) not in wanted and step_of(job) not in self._shared]
        )
        due = [job for job in added if job in dag.jobs]
        for job in due:
            dag._needrun.add(job)
            dag._jobid[job] = next(self._ids)
            dag._priority[job] = job.rule.expand_priority(job.wildcards_dict, job.input, job.attempt)
            dag._n_until_ready[job] = len(dag.dependencies[job])
            dag.reason(job).missing_output.update(job.output)
        dag.update_ready(due)

    def remove_finished(self) -> list[Any]:
        jobs = list(self._dag._finished)
        self._shared.difference_update(map(step_of, jobs))
        self._remove(jobs)
        return jobs

    def remove_declined(self, declined: list[Any]) -> list[Any]:
        """Removes and returns these jobs, all that wait for them, and the setups that now lead nowhere."""
        dag = self._dag
        jobs = set(dag.bfs(dag.depending, *declined))
        before = {other for job in jobs if step_of(job).rule == "main" for other in dag.dependencies[job]}
        jobs.update(job for job in before if job in dag.ready_jobs and step_of(job).run)
        self._remove(jobs)
        return list(jobs)

    def end(self) -> None:
        """Lets the rule `all` run, if nothing else is left."""
        dag = self._dag
        if len(dag.jobs) == 1 and self._all in dag.jobs and dag._n_until_ready.pop(self._all, 0):
            dag.update_ready([self._all])

    async def _update(self, steps: list[Step]) -> None:
        for step in steps:
            rule = self._workflow.get_rule(step.rule)
            output = named(self._plan.output_of(step), self._plan.sweep.project)
            await self._dag.update([await self._dag.new_job(rule, output)])

    def _remove(self, jobs: Iterable[Any]) -> None:
        """Takes the jobs out of the DAG, and out of the caches in which Snakemake would keep them."""
        dag = self._dag
        for job in jobs:
            dag.delete_job(job, recursive=False)
            dag._running.discard(job)
            dag._jobid.pop(job, None)
            dag._priority.pop(job, None)
            dag.job_factory.cache.pop((job.rule.name, *sorted(job.wildcards_dict.items())), None)
        dag.job_cache.clear()
        dag._len = self._total
