"""What a step asks of Slurm, and what a Snakemake profile may add to that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sciworld_lib.config.run import Admission, Run
from sciworld_lib.config.site import GRES, Allocation, allocation, objection, options_in
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.side_files import MemoryNote
from sciworld_lib.sweep.follow_ups import by_rule


class Resources:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._data = DataFolder(sweep.records_dir)
        # Slurm refused their job without a GPU, so they reflect with one.
        self.keep_gpus: set[Run] = set()

    def of(self, rule: str, run: Run | None, paper_id: str = "") -> Allocation:
        """Returns a step's allocation, which for a run also depends on how far it has come."""
        if follow_up := by_rule().get(rule):
            return allocation(self._sweep.site, follow_up.job_kinds[rule], self._sweep.papers[paper_id])
        if rule == "anchor":
            return allocation(self._sweep.site, "test", self._sweep.papers[paper_id])
        if rule == "admit":
            return self.of("test", run or Admission.of(paper_id))
        if run is None:
            return allocation(self._sweep.site, self._sweep.site.kind_of(rule))
        paper = self._sweep.papers[run.paper]
        asked = allocation(self._sweep.site, "reflect" if self.only_reflects(rule, run) else rule, paper)
        raised = MemoryNote.read(self._data.record(run)).memory_mb
        return replace(asked, memory_mb=max(asked.memory_mb, min(raised, paper.memory_limit)))

    def only_reflects(self, rule: str, run: Run) -> bool:
        """Says whether all that is left of the step is a reflection, which needs no GPU."""
        if rule != "test" or not self._sweep.papers[run.paper].gpus or run in self.keep_gpus:
            return False
        try:
            return read_state(self._data.record(run).journal).only_reflects
        except OSError:
            # Snakemake asks this of every job before it starts any. A job with a GPU can reflect too.
            return False


# Each of these resources stands for a field of an allocation.
SIZES = {"cpus_per_task": "cpus", "gpu": "gpus", "mem_mb": "memory_mb", "runtime": "minutes"}
_OPEN = {
    "slurm_account": "account",
    "slurm_partition": "partition",
    "qos": "qos",
    "constraint": "constraint",
    "gpu_model": "gpu_type",
}
_RESHAPING = ("mem_mb_per_cpu", "cpus_per_gpu", "nodes", "tasks", "tasks_per_gpu", "tasks_per_node", "mpi")
_CLUSTERS = ("cluster", "clusters", "slurm_cluster")
# These resources say where a job runs, and nothing of its size.
PLACING = (*_OPEN, *_CLUSTERS, "gres", "slurm_extra")


def with_profile(
    asked: Allocation, resources: Mapping[str, Any], settings: Any
) -> tuple[Allocation, list[str]]:
    """Returns the allocation, and those of the profile's values that contradict it and are left out.

    A profile only fills in what the sweep file leaves open.
    `resources` are those of the Snakemake job, and `settings` those of the Slurm plugin.
    """
    given = {name: value for name, value in resources.items() if value}
    if settings.qos:
        given["qos"] = settings.qos
    unused = [name for name in _RESHAPING if name in given]
    unused += [
        name for name, field in SIZES.items() if name in given and given[name] != getattr(asked, field)
    ]
    filled: dict[str, Any] = {
        field: str(given[name])
        for name, field in _OPEN.items()
        if name in given and not getattr(asked, field)
    }
    options = _plugin_options(settings)
    options += [f"--clusters={given[name]}" for name in _CLUSTERS if name in given]
    options += [GRES + entry for entry in str(given.get("gres", "")).split(",") if entry]
    options += options_in(str(given.get("slurm_extra", "")))
    unused += [option for option in options if objection(option)]
    kept = [option for option in options if not objection(option)]
    # Of two values for one option sbatch takes the last, so the site's come last.
    return replace(asked, **filled, sbatch_options=(*kept, *asked.sbatch_options)), unused


def _plugin_options(settings: Any) -> list[str]:
    options = []
    if settings.requeue:
        options.append("--requeue")
    if settings.no_requeue:
        options.append("--no-requeue")
    if settings.reservation:
        options.append(f"--reservation={settings.reservation}")
    if settings.exclude_failed_nodes:
        options.append(f"--exclude={settings.exclude_failed_nodes.replace(' ', '')}")
    return options
