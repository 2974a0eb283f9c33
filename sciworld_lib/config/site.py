"""The `site` key: what each kind of job asks of Slurm, and which options for sbatch a site may add."""

import math
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from sciworld_lib.config.keys import (
    Kind,
    Megabytes,
    PathText,
    Positive,
    Seconds,
    from_file,
    key,
    read_fields,
    to_file,
    written_fields,
)
from sciworld_lib.errors import UserError

if TYPE_CHECKING:
    from sciworld_lib.config.paper import Paper

PLACEMENT = ("account", "partition", "qos", "constraint")
_HOUR = 3600
# These are the sizes of the jobs that a paper's resources don't decide.
_SIZES = {
    "fetch": {"cpus": 1, "memory_mb": 2048, "seconds": _HOUR},
    "download": {"cpus": 2, "memory_mb": 8192, "seconds": 6 * _HOUR},
    "image": {"cpus": 2, "memory_mb": 8192, "seconds": _HOUR},
    "controller": {"cpus": 2, "memory_mb": 4096, "seconds": 12 * _HOUR},
}

_SlurmName = Annotated[
    str,
    Kind("a name as sbatch takes it, without spaces (put a number in quotes)", pattern=r"^[^-\s]\S*$(?!\n)"),
]
_Option = Annotated[
    str,
    Kind(
        "one long option with its value, such as --reservation=course",
        pattern=r"^--[a-z][a-z-]*(=[^\n\0]+)?$(?!\n)",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Says where a job runs, and in which words the site wants to be asked."""

    expected: ClassVar = "where the job runs, such as {partition: gpu}"

    account: _SlurmName | None = key("The account that is charged.", None, usual="Slurm's")
    partition: _SlurmName | None = key("The partition.", None, usual="Slurm's")
    qos: _SlurmName | None = key("The quality of service.", None, usual="Slurm's")
    constraint: _SlurmName | None = key("The features that a node must have.", None)
    gpu_option: Literal["gpus", "gres", "gpus-per-node", "gpus-per-task", "none"] = key(
        "The option of sbatch that asks for GPUs.", "gpus"
    )
    gpu_type: _SlurmName | None = key("Slurm's name of a GPU.", None, usual="any")
    cpu_option: Literal["cpus-per-task", "cpus-per-gpu", "none"] = key(
        "The option of sbatch that asks for CPUs.", "cpus-per-task"
    )
    memory_option: Literal["mem", "mem-per-cpu", "mem-per-gpu", "none"] = key(
        "The option of sbatch that asks for memory.", "mem"
    )
    sbatch_options: Annotated[
        tuple[_Option, ...], Kind("a list of options for sbatch, such as [--reservation=course, --exclusive]")
    ] = key("Further options for sbatch. Those of a kind of job are added to the common ones.", ())


@dataclass(frozen=True)
class Allocation(Placement):
    """Holds all that one job asks of Slurm."""

    expected: ClassVar = "a job's settings, such as {partition: cpu}"

    cpus: Positive = key("The job's CPUs.", usual="by its kind")
    memory_mb: Megabytes = key("The job's memory.", name="memory", usual="by its kind")
    seconds: Seconds = key("The job's wall time.", name="time", usual="by its kind")
    gpus: int = 0

    @property
    def minutes(self) -> int:
        return math.ceil(self.seconds / 60)


_MaybeLocal = Annotated[
    Allocation | str,
    Kind("a job's settings, such as {partition: cpu, time: 4h}, or local", pattern="^local$"),
]


@dataclass(frozen=True)
class Jobs:
    """Describes the keys of `site.jobs`."""

    expected: ClassVar = (
        "settings for each kind of job, such as {gpu: {partition: gpu}, fetch: {partition: transfer}}"
    )

    main: Placement | None = key("A run's main phase, which has the paper's resources.", None)
    test: Placement | None = key("A run's test phase, an anchor or an admission.", None)
    gpu: Placement | None = key(
        "Either of those, or a model server, where it asks for GPUs. This outranks `main` and `test`.", None
    )
    reflect: Allocation | None = key(
        "The reflection of a run with GPUs, which it gives back first. "
        "It has the paper's memory, and up to 2 CPUs and `1h`.",
        None,
    )
    controller: Allocation | None = key("`sw sweep --submit`, with 2 CPUs, `4G` and `12h`.", None)
    fetch: _MaybeLocal | None = key("Fetching a paper, with 1 CPU, `2G` and `1h`.", None)
    download: _MaybeLocal | None = key(
        "A paper's data steps, and its software unless `image` is set, with 2 CPUs, `8G` and `6h`.", None
    )
    image: _MaybeLocal | None = key(
        "Building the image, and if this is set each paper's software, with 2 CPUs, `8G` and `1h`.", None
    )


ShellCommands = Annotated[
    list[Annotated[str, Kind("a shell command (put it in quotes if it has a colon)")]],
    Kind("a list of shell commands, such as [module load apptainer]"),
]


@dataclass(frozen=True)
class Site:
    """Holds the `site` key. `jobs` has the fields set for each kind, and the common ones as `all`."""

    expected: ClassVar = (
        "your cluster's settings, such as {account: my-lab, before_job: [module load apptainer]}"
    )

    before_job: ShellCommands = key(
        "Bash commands that run before a fetch, a build, a download, an anchor, an admission, "
        "a main or test phase, a write-up's stage, and a model server.",
        [],
    )
    cache_dir: PathText | None = key("The folder for the base image's layers.", None, usual="`~/.apptainer`")
    temp_dir: PathText | None = key(
        "The folder for each command's temporary files, and for building the image.", None, usual="`$TMPDIR`"
    )
    max_queued: Positive = key(
        "The most of the sweep's jobs in the queue at once, without its controllers.", 100
    )
    min_free_mb: Megabytes = key("No run starts while a disk has less free.", 1024, name="min_free")
    jobs: Annotated[dict[str, dict[str, Any]], Kind(written=lambda: Jobs)] = key(
        "Settings for one kind of job.", {}
    )

    @staticmethod
    def more_keys() -> list[type]:
        return [Placement]

    def kind_of(self, rule: str) -> str:
        """Returns the kind of job that a rule starts, which for most rules is their own name."""
        software = "image" if "image" in self.jobs else "download"
        return {"task_image": "image", "software": software}.get(rule, rule)

    def is_local(self, kind: str) -> bool:
        """Tells whether a fetch, build or download runs beside the controller, as it does by default."""
        return kind not in self.jobs or "local" in self.jobs[kind]


def load_site(values: dict[str, Any], project: Path) -> Site:
    given = values.get("jobs", {})
    jobs = {kind: load_job(job, f"site.jobs.{kind}", project) for kind, job in given.items()}
    return from_file(Site, values, project, jobs=jobs | {"all": load_job(values, "site", project)})


def load_job(
    values: dict[str, Any] | str, where: str, project: Path, section: type = Allocation
) -> dict[str, Any]:
    """Returns those fields of `section` that the entry sets."""
    if isinstance(values, str):
        return {"local": True}
    for option in values.get("sbatch_options", ()):
        if reason := objection(option):
            raise UserError(f"{where}.sbatch_options has {option}. Remove it: {reason}.")
    return read_fields(section, values, project)


def site_values(site: Site) -> dict[str, Any]:
    """Undoes `load_site`."""
    jobs: dict[str, Any] = {
        kind: "local" if "local" in job else written_fields(Allocation, job)
        for kind, job in site.jobs.items()
    }
    common: dict[str, Any] = jobs.pop("all", {})
    return to_file(site) | common | {"jobs": jobs}


def allocation(site: Site, kind: str, paper: "Paper | None" = None) -> Allocation:
    """Returns what a kind of job asks for. Those of main, test and reflect need their `paper`."""
    values: dict[str, Any] = dict(_SIZES.get(kind, {}))
    if paper and kind not in _SIZES:
        values = {"cpus": paper.cpus, "memory_mb": paper.memory_mb, "seconds": paper.job_seconds}
        if kind == "reflect":
            values |= {"cpus": min(paper.cpus, 2), "seconds": min(paper.job_seconds, _HOUR)}
        else:
            values["gpus"] = paper.gpus
    kinds = ["all", kind, "gpu"] if values.get("gpus") else ["all", kind]
    return layered(values, *(site.jobs.get(one, {}) for one in kinds))


def layered(*layers: dict[str, Any]) -> Allocation:
    """Makes an allocation in which each layer outranks the earlier ones, but adds to their options."""
    values: dict[str, Any] = {}
    options: list[str] = []
    for layer in layers:
        values |= layer
        options += layer.get("sbatch_options", ())
    values["sbatch_options"] = tuple(options)
    values.pop("local", None)
    return Allocation(**values)


_GPUS = "the paper's gpus, site.gpu_option and site.gpu_type decide that"
_TASKS = "every job is one task on one node"
_OWN = "the sweep sets that itself"
# For each reason, these are the options that it rules out.
_RULED_OUT = {
    _GPUS: "gpus gpus-per-node gpus-per-socket gpus-per-task tres-per-task",
    _TASKS: "nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket array",
    "the job's cpus and site.cpu_option decide that": "cpus-per-task cpus-per-gpu overcommit",
    "the job's memory and site.memory_option decide that": "mem mem-per-cpu mem-per-gpu",
    "the job's time decides that": "time time-min signal",
    "it has a key of its own under site": "account partition qos constraint",
    _OWN: "job-name output error open-mode chdir export export-file parsable quiet wait wrap test-only",
}
_LETTERS = {
    "A": "account",
    "C": "constraint",
    "D": "chdir",
    "G": "gpus",
    "J": "job-name",
    "N": "nodes",
    "O": "overcommit",
    "Q": "quiet",
    "W": "wait",
    "a": "array",
    "c": "cpus-per-task",
    "e": "error",
    "n": "ntasks",
    "o": "output",
    "p": "partition",
    "q": "qos",
    "t": "time",
}
GRES = "--gres="


def objection(option: str) -> str | None:
    """Says why an option may not be added, if it may not."""
    if option.startswith(GRES):
        return _GPUS if any(map(is_gpu, option.removeprefix(GRES).split(","))) else None
    name = option[2:].partition("=")[0] if option.startswith("--") else _LETTERS.get(option[1:2])
    if not name:
        return None
    for reason, names in _RULED_OUT.items():
        # sbatch also takes the first letters of an option for the whole.
        if any(known.startswith(name) for known in names.split()):
            return reason
    return None


def is_gpu(resource: str) -> bool:
    """Tells whether an entry of --gres, such as gpu:a100:2, asks for GPUs."""
    return resource.removeprefix("gres:").removeprefix("gres/").partition(":")[0] == "gpu"


def options_in(line: str) -> list[str]:
    """Splits a piece of a command line into options, each joined to its value."""
    options: list[str] = []
    for word in shlex.split(os.path.expandvars(line)):
        if word.startswith("-") or not options:
            options.append(word)
        elif options[-1].startswith("--"):
            options[-1] += f"={word}"
        else:
            options[-1] += word
    return options
