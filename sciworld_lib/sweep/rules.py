"""What the Snakefile asks: paths, resources and commands. Jobs on other nodes ask too, and plan nothing."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from sciworld_lib.cluster.resources import SIZES, Resources
from sciworld_lib.cluster.slurm import OWN_ALLOCATION
from sciworld_lib.config.run import MODES, Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.sweep import follow_ups, preparations
from sciworld_lib.sweep.steps import JOB_MODULE, SIZED_RULES, Step, named
from sciworld_lib.text import printable

if TYPE_CHECKING:
    from sciworld_lib.sweep.controller import Controller

_RUN_WILDCARDS = {"paper": "[^/]+", "agent": "[^/]+", "mode": "|".join(MODES), "seed": r"0|[1-9]\d*"}
WILDCARDS = _RUN_WILDCARDS | {"subject": "[^/]+"}
JOB_LOG = "job.log"
Inputs = Callable[[Any], list[str]]


class Rules:
    """The Snakefile knows this as `sweep`. A path that it gives has wildcards in it."""

    def __init__(self, workflow: Any) -> None:
        self._controller = _start_controller(workflow) if workflow.is_main_process else None
        if self._controller:
            config = self._controller.config
            self._sweep = self._controller.sweep
            self._resources = self._controller.resources
        else:
            config = Path(workflow.config["sweep"])
            self._sweep = Sweep.load(config)
            self._resources = Resources(self._sweep)
            os.environ[OWN_ALLOCATION] = "1"
        self._data = DataFolder(self._sweep.records_dir)
        self._paper_folder = self._data.paper("{paper}")
        self._record = Record(self._paper_folder.records / "{agent}-{mode}-s{seed}")
        self.job = shlex.join([sys.executable, "-P", "-m", JOB_MODULE, str(config)])
        # The gate ends the retries. Inside a job, a retry would run in the same allocation.
        self.retries = sys.maxsize if self._controller else 0
        # The phases of a run follow each other, so they share one log, which is then that of its last job.
        self.run_log = self._named(self._record.folder / JOB_LOG)
        self.follow_up_rules = list(follow_ups.by_rule())

    def view(self, phase: str) -> str:
        return self._named(self._record.view(phase))

    def marker(self, rule: str) -> str:
        """Returns the output of a rule that is no phase of a run."""
        if rule == "image":
            return self._named(self._data.image_built)
        if rule in self.follow_up_rules:
            return self._named(follow_ups.marker(self._paper_folder, "{subject}", rule))
        return self._named(preparations.marker(self._paper_folder, rule))

    def log(self, rule: str) -> str:
        return f"{self.marker(rule)}.log"

    def targets(self, _: Any) -> list[str]:
        """Leaves final runs out, which keeps planning quick and puts them beyond --forceall."""
        return [self._named(path) for path in self._controller.targets] if self._controller else []

    def arguments(self, wildcards: Any) -> list[str]:
        """Returns the wildcards in the order that a job takes them, and refuses any that the config lacks.

        Snakemake would make any path that fits a pattern, and so start a run that nobody planned.
        """
        sweep = self._sweep
        planned: dict[str, Iterable[str]] = {
            "paper": sweep.papers,
            "agent": sweep.agents,
            "mode": sweep.modes,
            "seed": map(str, sweep.seeds),
        }
        for name, value in wildcards.items():
            if name in planned and value not in planned[name]:
                _refuse(f"The target's {name}, {value}, is not in the config.")
        return [wildcards.get(name) for name in WILDCARDS if wildcards.get(name)]

    def _step(self, rule: str, wildcards: Any) -> Step:
        words = self.arguments(wildcards)
        if wildcards.get("seed"):
            paper_id, agent, mode, seed = words
            return Step(rule, Run(paper_id, agent, mode, int(seed)))
        return Step(rule, None, *words)

    def before_follow_up(self, rule: str) -> Inputs:
        """Gives the step before this one in its chain. The first waits for the runs that are not final."""

        def inputs(wildcards: Any) -> list[str]:
            if not self._controller:
                return []
            plan = self._controller.plan
            step = self._step(rule, wildcards)
            if not (chain := plan.chain_of.get(step)):
                _refuse(f"The {rule} stage of {step.paper_id}/{step.subject} is not due.")
            if earlier := chain.rules[: chain.rules.index(rule)]:
                return [self._named(chain.marker(earlier[-1]))]
            runs = [run for run in chain.runs if run in plan.open and run not in plan.spared]
            return [self._named(self._data.record(run).view("evaluate")) for run in runs]

        return inputs

    def before(self, rule: str) -> Inputs:
        """Gives the paper's preparing rules that come before this one, and are due."""
        order = (*preparations.RULES, "setup")
        earlier = order[: order.index(rule)]

        def inputs(wildcards: Any) -> list[str]:
            run = self._step(rule, wildcards).run
            if not self._controller or (run and not self._controller.plan.is_new(run)):
                return []
            due = self._controller.plan.preparing.get(wildcards.paper, ())
            paper_folder = self._data.paper(wildcards.paper)
            return [self._named(preparations.marker(paper_folder, name)) for name in earlier if name in due]

        return inputs

    def anchors(self, wildcards: Any) -> list[str]:
        paper_id = self.arguments(wildcards)[0]
        if self._controller and paper_id in self._controller.plan.anchoring:
            return [self._named(self._data.paper(paper_id).anchored)]
        return []

    def built_image(self, wildcards: Any) -> list[str]:
        paper_id = self.arguments(wildcards)[0]
        if self._controller and paper_id in self._controller.plan.building:
            return [self._named(self._data.paper(paper_id).image_built)]
        return [self.marker("image")] if preparations.has_sweeps_image(self._sweep, paper_id) else []

    def is_local(self, rule: str) -> bool:
        return self._sweep.site.is_local(self._sweep.site.kind_of(rule))

    def cpus(self, wildcards: Any) -> int:
        return self._sweep.papers[self.arguments(wildcards)[0]].cpus

    def only_talks(self, rule: str) -> bool:
        """Says whether a follow-up's rule measures nothing, so that one core is enough for it."""
        return follow_ups.by_rule()[rule].job_kinds[rule] == "reflect"

    def resources(self, rule: str) -> dict[str, Callable[[Any], Any]]:
        """Tells Snakemake a job's size, for limits such as `--resources gpu=4`."""

        def asked(field: str) -> Callable[[Any], Any]:
            def value(wildcards: Any) -> Any:
                step = self._step(rule, wildcards)
                return getattr(self._resources.of(rule, step.run, step.paper_id), field) or None

            return value

        if rule not in (*SIZED_RULES, *self.follow_up_rules) and self.is_local(rule):
            return {}
        return {name: asked(field) for name, field in SIZES.items()}

    def finish(self) -> None:
        if self._controller:
            self._controller.finish()

    def _named(self, path: Path) -> str:
        return named(path, self._sweep.project)


def _start_controller(workflow: Any) -> "Controller":
    from sciworld_lib.sweep.scheduler import take_ctrl_c

    # The controller's imports take a while, and Ctrl-C may come during them.
    take_ctrl_c()
    from sciworld_lib.sweep.controller import Controller

    try:
        return Controller(workflow)
    except (UserError, OSError) as error:
        sys.exit(printable(str(error)))


def _refuse(message: str) -> NoReturn:
    sys.exit(printable(f"{message} Nothing was started."))
