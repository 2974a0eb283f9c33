"""A paper of the sweep file, with its resources, and a query that picks papers from the catalogue."""

import posixpath
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, get_args

from sciworld_lib.config.keys import (
    Commit,
    GitUrl,
    Kind,
    Megabytes,
    Positive,
    Seconds,
    absolute,
    as_list,
    key,
    whole,
)

PACKAGES = "packages"  # In a paper's `network`, it stands for the package indexes and the model hub.

# These say how much of its paper an environment reproduces, from least to most.
_Milestone = Literal[
    "none",
    "method_runs",
    "core_claim",
    "core_claim_plus",
    "secondary_claims",
    "majority",
    "near_complete",
    "full",
]
MILESTONES: tuple[str, ...] = get_args(_Milestone)


def in_workspace(path: str) -> str:
    """Counts a path from the workspace, however the user has spelt that."""
    return posixpath.normpath(path.strip().removeprefix("/home/user/").removeprefix("~/"))


Image = Annotated[str, Kind("the path of an image, or for Docker and Podman its tag", pattern="^[^-]")]
_Host = Annotated[str, Kind("a host's name, without https://", pattern=r"^[\w.*-]+(:\d+)?$")]
Network = Annotated[
    bool | list[str],
    Kind(
        "packages, true, false, or a list such as [packages, '*.example.org', 'localhost:8000']",
        written=lambda: bool | list[_Host] | str,
        read=lambda value, _: [PACKAGES] if value == PACKAGES else value,
        write=lambda value: value or False,
        pattern="^packages$",
    ),
]
_Submitted = Annotated[str, Kind("a path in the workspace, such as scripts/predict.sh", pattern=r"\S")]
_Submission = Annotated[
    list[str],
    Kind(
        "the files that are the agent's to write, such as [scripts/predict.sh]",
        written=lambda: str | list[_Submitted],
        read=lambda paths, _: list(map(in_workspace, as_list(paths))),
        pattern=r"\S",
    ),
]
_DataStep = Annotated[str, Kind("a command, such as bash scripts/prepare_data.sh", pattern=r"\S")]
_DataSteps = Annotated[
    list[str],
    Kind(
        "the commands that make the data, such as [bash scripts/prepare_data.sh]",
        written=lambda: str | list[_DataStep],
        read=lambda commands, _: as_list(commands),
        pattern=r"\S",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Holds those keys of a paper for which the sweep's `resources` gives defaults."""

    expected: ClassVar = "every paper's defaults, such as {gpus: 1, cpus: 8, memory: 32G, time: 12h}"

    gpus: Annotated[int, whole(minimum=0)] = key("The GPUs of one job.", 0)
    cpus: Positive = key("The CPUs of one job.", 2)
    memory_mb: Megabytes = key("The memory of one job.", 8 * 1024, name="memory")
    max_memory_mb: Megabytes | None = key(
        "The most that a Slurm job gets after running out of memory.",
        None,
        name="max_memory",
        usual="4 times `memory`",
    )
    job_seconds: Seconds = key(
        "The wall time of one Slurm job. A longer run goes on in the next job.", 12 * 3600, name="time"
    )
    evaluator_seconds: Seconds = key(
        "The limit for one call of an evaluator, of `setup.sh` or of a data step.",
        6 * 3600,
        name="evaluator_time",
    )
    share_data: bool = key(
        "Share the paper's data between its runs, in place of a copy for each.", True, only_if_set=True
    )
    admit: bool = key("Run the paper's own method before any paid run.", True, only_if_set=True)


@dataclass(frozen=True)
class Query:
    """Picks papers from the catalogue, the most complete first."""

    search: Annotated[str, Kind("words to look for, such as graph")] = key(
        "Makes the entry a query, for the catalogue's papers with every word in their id, title or topics.",
        "",
    )
    min_milestone: Annotated[str, Kind(written=lambda: _Milestone)] = key(
        "Makes it a query, for the papers that reproduce at least this much.", ""
    )
    has_fni: bool | None = key(
        "Makes it a query, for the papers with (or without) published coefficients for one of the sweep's "
        "modes. This takes a request or two a paper, so set a GitHub token.",
        None,
    )
    limit: Positive | None = key("Makes it a query, for the first so many, the most complete first.", None)


@dataclass(frozen=True)
class _Notes:
    notes: str = key("Any text. It has no effect.", "")


@dataclass(frozen=True)
class Paper(Resources):
    """One environment, with its settings in this sweep."""

    expected: ClassVar = "an arXiv id, {path: FOLDER}, {id: NAME, git: URL} or {search: WORDS}"

    id: Annotated[str, Kind("an arXiv id or a name", minLength=1)] = key(
        "An arXiv id in any spelling, or a name. Zeros that YAML or a spreadsheet dropped are put back.",
        usual="the folder's or repository's name",
    )
    path: (
        Annotated[str, Kind("a path", read=lambda path, project: str(absolute(project, path)), minLength=1)]
        | None
    ) = key(
        "A folder with an environment, a task of another format, or a suite of them. "
        "Its `normalization/` holds the coefficients.",
        None,
    )
    git: GitUrl | None = key("A repository. The coefficients come from its `normalization` branch.", None)
    commit: Commit | None = key("The commit to fetch.", None, usual="the head, when first fetched")
    test_network: bool = key("Let the evaluators use the network.", False)
    self_report: bool = key(
        "Where measuring yields nothing, let the agent run the held-out evaluator. Such a run is flagged.",
        False,
    )
    image: Image | None = key("This paper's own image.", None, usual="the sweep's")
    network: Network = key("What the agent may reach besides its model.", [PACKAGES], only_if_set=True)
    agent_seconds: Seconds | None = key(
        "A cap on each run's hours on this paper, beside `budget.run.hours`.", None, name="agent_time"
    )
    submission: _Submission | None = key(
        "The files that are the agent's, where the evaluator leaves that open. Folders and `*` work too.",
        None,
        usual="found",
    )
    prepare: _DataSteps | None = key(
        "The commands that make its data, after `download.sh`.", None, usual="found"
    )
    is_memory_given: bool = False  # Only then does a local job set its memory aside.

    @staticmethod
    def more_keys() -> list[type]:
        return [_Notes, Query]

    @property
    def pins(self) -> dict[str, list[str]]:
        """Returns those of the keys that are set which can't change once a run has begun."""
        keys = {"submission": self.submission, "prepare": self.prepare}
        return {name: value for name, value in keys.items() if value is not None}

    @property
    def hosts(self) -> tuple[str, ...] | None:
        """Returns the hosts that the agent may reach besides its model's. None stands for all."""
        return None if self.network is True else tuple(self.network or ())

    @property
    def memory_limit(self) -> int:
        """Returns the most megabytes that a job gets after running out of memory."""
        return max(self.max_memory_mb or 4 * self.memory_mb, self.memory_mb)
