"""Shares out this machine's GPUs and memory among the jobs of a local sweep. Snakemake sees to the cores."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import IO

from sciworld_lib.cluster import site
from sciworld_lib.cluster.claims import Claim, Claims
from sciworld_lib.cluster.resources import Resources
from sciworld_lib.config.site import Allocation
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.sandboxes.hardware import Gpu, memory_mb, named_gpus
from sciworld_lib.sweep.steps import Decision, Step
from sciworld_lib.text import count

_DEVICES = "CUDA_VISIBLE_DEVICES"
_ORDER = "CUDA_DEVICE_ORDER"


def gpu_variables(words: list[str], jobs_env: dict[str, str]) -> dict[str, str]:
    """Returns the variables that give a job the GPUs of these names."""
    variables = {_DEVICES: ",".join(words)}
    # The numbers are nvidia-smi's unless they are the user's, and CUDA may count in another order.
    if _DEVICES not in jobs_env and _ORDER not in jobs_env:
        variables[_ORDER] = "PCI_BUS_ID"
    return variables


class Sharing:
    """Claims GPUs and memory for the steps that the gate would start, and names those that don't fit."""

    def __init__(self, sweep: Sweep, resources: Resources, say: Callable[[str], None]) -> None:
        self._sweep = sweep
        self._resources = resources
        self._say = say
        self._claims = Claims(sweep)
        self._memory_mb = memory_mb()
        self._needs: dict[Step, Allocation] = {}
        self._granted: dict[Step, Claim] = {}  # These were granted in this round.
        self._held: dict[Step, IO[str]] = {}

    def without_room(self, decisions: dict[Step, Decision], running: list[Step]) -> list[Step]:
        """Returns those of the steps that may start for which the machine has no room now."""
        for step in self._held.keys() - running:
            self._held.pop(step).close()
        self._granted.clear()
        steps = [step for step in decisions if decisions[step] == Decision.START and step.is_sized]
        if not steps:
            return []
        # nvidia-smi can take long, and other controllers must not wait for that.
        gpus = self._gpus
        with self._claims.turn():
            taken = self._claims.live()
            return [step for step in steps if not self._grant(step, gpus, taken)]

    def launched(self, step: Step) -> None:
        self._needs.pop(step, None)
        if step in self._granted and step not in self._held:
            # Such a claim has no GPU, and a full /tmp must not end the controller for its sake.
            with suppress(OSError), self._claims.turn():
                self._hold(step, self._granted[step])

    def _grant(self, step: Step, gpus: dict[str, Gpu], taken: dict[str, Claim]) -> bool:
        """Adds the step's claim to `taken`, if it fits."""
        name = self._name_of(step)
        # Its job of an earlier controller is still starting, or ending.
        if name in taken:
            return False
        try:
            need = self._need_of(step)
        except OSError:
            return False
        paper = self._sweep.papers[step.run.paper if step.run else step.paper_id]
        # A job that asks for more memory than there is takes all of it.
        # The default is a generous one for Slurm, by which a laptop would work on one run at a time.
        memory = min(need.memory_mb, self._memory_mb) if paper.is_memory_given else 0
        busy = {uuid for claim in taken.values() for uuid in claim.gpus}
        free = [word for word, gpu in gpus.items() if gpu.uuid not in busy]
        if len(free) < need.gpus <= len(gpus):
            self._say(f"Some runs wait for a GPU. This machine has {len(gpus)} for them.")
            return False
        if memory + sum(claim.memory_mb for claim in taken.values()) > self._memory_mb:
            self._say(
                "Some runs wait, as the `memory` of all your runs on this machine adds up to more than "
                f"{self._memory_mb:,} MB. If they need less, lower it."
            )
            return False
        if need.gpus > len(gpus):
            self._say(
                f"{paper.id} asks for {count(need.gpus, 'GPU')}, and this machine gives it {len(gpus)}. "
                "Lower its `gpus`, or use --profile slurm."
            )
        if not gpus or need.gpus > len(gpus):
            # A job that lacks its GPUs refuses by itself, before anything is paid.
            claim = Claim(memory)
        else:
            words = free[: need.gpus]
            claim = Claim(memory, [gpus[word].uuid for word in words], gpu_variables(words, self._jobs_env))
        taken[name] = self._granted[step] = claim
        # Another sweep must not take the GPUs before Snakemake has chosen among the steps.
        if claim.gpus:
            self._hold(step, claim)
        return True

    def _hold(self, step: Step, claim: Claim) -> None:
        self._held[step] = self._claims.make(self._name_of(step), claim)

    def _name_of(self, step: Step) -> str:
        return self._claims.name_of([step.rule, *step.wildcards])

    def _need_of(self, step: Step) -> Allocation:
        if step not in self._needs:
            self._needs[step] = self._resources.of(step.rule, step.run, step.paper_id)
        return self._needs[step]

    @cached_property
    def _gpus(self) -> dict[str, Gpu]:
        """Lists the GPUs to share out. A sweep that asks for none leaves its jobs' variables as they are."""
        has_servers = any(server.gpus for server in self._sweep.servers.values())
        if not (has_servers or any(paper.gpus for paper in self._sweep.papers.values())):
            return {}
        return named_gpus(self._jobs_env.get(_DEVICES), self._jobs_env)

    @cached_property
    def _jobs_env(self) -> dict[str, str]:
        return site.jobs_env(self._sweep)
