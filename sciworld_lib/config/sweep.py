"""The whole sweep file as a frozen dataclass, and its stored form, which is what jobs read.

A field that is made with `key` is a key of the file (see `keys.py`). The other fields are only stored.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from sciworld_lib.config import plugins, stored_text
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.binds import Bind
from sciworld_lib.config.budget import Budget, Budgets, Checkpoints, Recovery
from sciworld_lib.config.channel import Channel
from sciworld_lib.config.judge import ExperimentModel, Judge, restored_models
from sciworld_lib.config.keys import (
    Arguments,
    Kind,
    Name,
    PathText,
    Variable,
    as_list,
    from_file,
    key,
    to_file,
    whole,
)
from sciworld_lib.config.manuscript import Manuscript
from sciworld_lib.config.model_server import ModelServer, load_servers, server_values
from sciworld_lib.config.paper import Image, Paper, Resources
from sciworld_lib.config.pins import agent_pins
from sciworld_lib.config.plugins import BACKEND_ABILITIES, CLIS, SECTIONS
from sciworld_lib.config.run import MODES, Run
from sciworld_lib.config.site import Site, load_site, site_values
from sciworld_lib.config.stopping import Stopping, StoppingRule

STAGES = ("ablations", "analysis", "paper", "review", "revision")
DEFAULT_BACKEND = "venv"
DEFAULT_ORG = "ScientistWorld"
Origin = tuple[str | None, str | None]


@dataclass(frozen=True)
class TextFile:
    """Describes a text that is given by its file."""

    expected: ClassVar = "text, or {file: PATH}"

    file: PathText = key("The file that holds the text.")


_Text = Annotated[str, Kind(TextFile.expected, written=lambda: str | TextFile)]


@dataclass(frozen=True)
class Prompts:
    """Describes the keys of `prompts`."""

    expected: ClassVar = "texts that replace the built-in ones, such as {improve: {file: improve.md}}"

    system: _Text = key("Begins a run's first prompt. An empty one is left out.", "")
    improve: _Text = key("Follows it in the mode `improve`.", "")
    innovate: _Text = key("Follows it in the mode `innovate`.", "")
    go_on: _Text = key("Begins each later turn.", "", name="continue")
    reflect: _Text = key("Asks for a reflection once the work is frozen.", "")
    test: _Text = key("Has the agent run the held-out evaluator, with `self_report`.", "")
    executor: _Text = key("In a search, tells the executor its role.", "")
    reflector: _Text = key("In a search, tells the reflector its role.", "")


_Folder = Annotated[Path, Kind(written=lambda: PathText, write=str)]
_Papers = Annotated[
    dict[str, Paper],
    Kind("a list of papers, or the path of a CSV or TSV sheet", written=lambda: list[Paper], minItems=1),
]
_Agents = Annotated[
    dict[Name, Agent],
    Kind(
        "labels with their settings, such as {opus: {cli: claude-code, model: claude-opus-4-6}}",
        minProperties=1,
    ),
]
_Servers = Annotated[
    dict[Name, ModelServer],
    Kind(
        "names with their settings, such as {qwen: {command: bash serve.sh $PORT, gpus: 2}}",
        read=load_servers,
        write=server_values,
    ),
]
_ExperimentModels = Annotated[
    dict[str, ExperimentModel],
    Kind(
        "names or patterns with their settings, such as {'gpt-4o*': {}, gpt-4: {model: gpt-4.1}}",
        read=lambda models, project: {
            name: from_file(ExperimentModel, entry, project) for name, entry in models.items()
        },
        write=lambda models: {name: to_file(model) for name, model in models.items()},
    ),
]
_Mode = Annotated[Literal["improve", "innovate", "scratch"], Kind("improve or innovate")]
_Modes = Annotated[
    list[str],
    Kind(
        "a list of different modes, such as [improve, innovate]",
        written=lambda: list[_Mode],
        read=lambda modes, _: list(dict.fromkeys(mode.replace("scratch", "innovate") for mode in modes)),
        minItems=1,
        uniqueItems=True,
    ),
]
_Seed = Annotated[
    int,
    whole(
        "a whole number, 0 or more, without a leading zero (earlier releases took 010 for seed 8)",
        minimum=0,
        namesRuns=True,  # Conversion takes no number here that has two readings.
    ),
]
_Seeds = Annotated[
    list[int],
    Kind(
        "a count up to 1000, such as 3, or a list of different seeds, such as [0, 1, 2]",
        written=lambda: int | list[_Seed],
        read=lambda seeds, _: list(map(int, seeds) if isinstance(seeds, list) else range(int(seeds))),
        minimum=1,
        maximum=1000,
        minItems=1,
        uniqueItems=True,
    ),
]
_BaseImage = Annotated[str, Kind("docker://NAME, or the path of an image, with apt in it", minLength=1)]
_Preset = Annotated[str, Kind("quick, full, or the path of a YAML file", minLength=1)]
_ImageClis = Annotated[
    list[Annotated[str, CLIS.kind(plugins.model_clis)]],
    Kind("a list of further CLIs for the image, such as [codex]"),
]
_RunBudget = Annotated[
    Budget,
    Kind(written=lambda: Budgets, read=lambda caps, project: from_file(Budget, caps.get("run", {}), project)),
]
_Mount = Annotated[
    str,
    Kind(
        "HOST:CONTAINER or HOST, without a comma, and with :rw at the end if it is to be writable",
        pattern="^[^:,]+(:/[^:,]*)?(:r[ow])?$",
    ),
]
Mounts = Annotated[list[_Mount], Kind("a list such as [/datasets:/home/user/shared/datasets]")]
Variables = Annotated[list[Variable], Kind("a list of variable names, such as [HF_TOKEN]")]
_Notify = Annotated[
    list[str],
    Kind(
        'a list of Apprise URLs, or of variables that hold one, such as ["${SLACK_URL}"]',
        written=lambda: str | list[Annotated[str, Kind('an Apprise URL, or "${VARIABLE}"')]],
        read=lambda urls, _: as_list(urls),
    ),
]


@dataclass(frozen=True)
class _PaperDefaults:
    resources: Resources | None = key("Defaults for every paper.", None)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """A whole sweep file. `options` has the fields of its backend's `Options`."""

    expected: ClassVar = "keys and values, with at least papers and agents"

    project: Path
    papers: _Papers = key("The papers to run.")
    agents: _Agents = key("The agents to compare.")
    servers: _Servers = key("Model servers that the sweep starts while its agents need them.", {})
    modes: _Modes = key("In `improve` the agent gets the paper's method, and in `innovate` not.", list(MODES))
    seeds: _Seeds = key("The seeds of each paper, agent and mode.", [0])
    stop_when_settled: Stopping | None = key(
        "Start no more of an agent's runs once its comparisons are settled.",
        None,
        usual="`false`",
    )
    data_dir: _Folder = key(
        "Holds sources, workspaces and records. Compute nodes must share it.", Path("data")
    )
    records_dir: _Folder = key("Holds all but the workspaces.", usual="`data_dir`")
    results_dir: _Folder = key("Holds the tables and the report.", Path("results"))
    drop_workspaces: bool = key("Remove each workspace once its run is final.", False)
    backend: Annotated[str, BACKEND_ABILITIES.kind()] = key("What the agents run in.", DEFAULT_BACKEND)
    confine: bool = key(
        "With `false`, the `venv` backend is not confined, and agents' runs have the flag `unconfined`.",
        True,
        only_if_set=True,
    )
    image: Image | None = key("The agents' image.", None, usual="built once")
    base_image: _BaseImage | None = key(
        "What that image is built on, and what stands in for a paper's base: Debian or Ubuntu.",
        None,
        usual="`docker://ubuntu:24.04`",
    )
    image_clis: _ImageClis | None = key("Further CLIs for the image, as those that a `command` calls.", None)
    container_args: Arguments = key("More arguments for the container runtime.", [])
    # This has the host's path for each path in the container.
    bind_paths: Annotated[dict[str, str], Kind(written=lambda: Mounts)] = key(
        "Mounts: `HOST:CONTAINER`, or `HOST` for a program to put on `PATH`. They are read-only unless they "
        "end in `:rw`. With `venv`, each is also at its own path.",
        {},
    )
    passthrough_env: Variables = key(
        "Further variables for every agent and for a paper's own scripts. Their values are masked.", []
    )
    preset: _Preset | None = key(
        "A file of [defaults](sweeps.md#presets) for `budget`, `resources`, `manuscript` and `writeup`.", None
    )
    budget: _RunBudget = key("What each run, and the sweep, may spend.", Budget())
    checkpoints: Checkpoints | None = key(
        "Points of a run's budget at which [its method is measured too](checkpoints.md).", None
    )
    recovery: Recovery = key("How often a run is tried again in one call of the sweep.", Recovery())
    site: Annotated[Site, Kind(read=load_site, write=site_values)] = key("How jobs are asked for.", Site())
    prompts: Annotated[dict[str, str], Kind(written=lambda: Prompts)] = key(
        "Texts that replace the built-in prompts. Each is sent as it is.", {}
    )
    compute: _Text = key(
        "What the agent is told about its machine.", "", usual="the paper's resources", only_if_set=True
    )
    org: Name = key(
        "The GitHub organisation that arXiv ids are looked up in.",
        DEFAULT_ORG,
        usual=f"`$SCIWORLD_ORG`, else `{DEFAULT_ORG}`",
    )
    notify: _Notify = key("Where to send news of the sweep.", [])
    channel: Channel | None = key("Where the controller takes commands, and sends answers and news.", None)
    judge: Judge | None = key("The model that scores conclusions, and assesses rubrics in prose.", None)
    experiment_models: _ExperimentModels | None = key(
        "The models that an agent's experiments may ask, on a task that has such experiments.",
        None,
        usual="all of each provider that has a key",
    )
    # Its dataclass is `Writeup` in extras/writeup/settings.py.
    writeup: Annotated[Any, Kind(written=lambda: SECTIONS["writeup"])] = key(
        "Ablations, a manuscript and its reviews for finished runs.", None
    )
    manuscript: Manuscript = key("The form of a write-up's manuscript.", Manuscript(), only_if_set=True)

    from_preset: dict[str, Any] = field(default_factory=dict)  # It has what the preset gave, by dotted key.
    options: dict[str, Any] = field(default_factory=dict)
    usd: float | None = None  # This is `budget.sweep.usd`.
    writable_binds: list[str] = field(default_factory=list)  # These keys of `bind_paths` end in :rw.
    agent_files: dict[str, dict[str, str]] = field(default_factory=dict)  # It has each label's digests.
    is_foreign: bool = False  # `sw verify` runs it, so even its data steps reach only their paper's hosts.
    only_admits: bool = False  # It is a call of `sw check`, which has no runs.
    all_origins: list[Origin] | None = None  # It is set where `papers` has only a job's own.
    # Only a single run has the last two. Unlike the budget's cap, a pause leaves the run open.
    pause_after_turns: int | None = None
    described: dict[str, str | None] = field(default_factory=dict)  # run.json gets this tag and session.

    @staticmethod
    def more_keys() -> list[type]:
        return [_PaperDefaults, *(backend.Options for backend in BACKEND_ABILITIES.values())]

    @property
    def binds(self) -> list[Bind]:
        return [Bind(host, inside, inside in self.writable_binds) for inside, host in self.bind_paths.items()]

    @property
    def origins(self) -> list[Origin]:
        """Lists the folder and the repository of each paper that names one. No agent may see those."""
        if self.all_origins is not None:
            return self.all_origins
        return [(paper.path, paper.git) for paper in self.papers.values() if paper.path or paper.git]

    @property
    def is_single_run(self) -> bool:
        return bool(self.described)

    @property
    def members(self) -> list[Agent]:
        """Returns its agents, their reflectors and its writer."""
        helpers = [member for agent in self.agents.values() for member in agent.members[1:]]
        if self.writeup and self.writeup.agent:
            helpers.append(self.writeup.agent)
        return [*self.agents.values(), *(member for member in helpers if member.label not in self.agents)]

    @property
    def clis(self) -> tuple[str, ...]:
        """Returns the model CLIs that its image holds. A `command` agent may call the default ones."""
        used = {agent.cli for agent in self.members}
        if self.image_clis is not None:
            used.update(self.image_clis)
        elif any(agent.abilities.is_users_program for agent in self.members):
            used.update(plugins.default_clis())
        return tuple(cli for cli in plugins.model_clis() if cli in used)

    def runs(self) -> Iterator[Run]:
        """Yields every run, in the order of `blocks`."""
        if not self.only_admits:
            for (paper_id, seed), label, mode in product(self.blocks(), self.agents, self.modes):
                yield Run(paper_id, label, mode, seed)

    def blocks(self) -> Iterator[tuple[str, int]]:
        """Yields each paper and seed in the order in which they run.

        Each paper's first seed comes before any second one. A stopping rule needs whole papers instead.
        """
        if self.stop_when_settled:
            return product(self.stop_when_settled.ordered(self.papers), self.seeds)
        return ((paper_id, seed) for seed, paper_id in product(self.seeds, self.papers))

    def writer(self, label: str) -> Agent:
        """Returns the agent that writes up this label's runs."""
        return (self.writeup and self.writeup.agent) or self.agents[label]

    def is_written_up(self, label: str) -> bool:
        return (
            bool(self.writeup)
            and not self.agents[label].abilities.is_papers_method
            and not self.writer(label).abilities.is_control
        )

    def budget_on(self, paper_id: str) -> Budget:
        """Returns a run's caps, with the paper's own time limit."""
        seconds = self.papers[paper_id].agent_seconds
        if not seconds:
            return self.budget
        return replace(self.budget, hours=min(seconds / 3600, self.budget.hours or math.inf))

    def pinned_agent(self, label: str) -> dict[str, Any]:
        return agent_pins(self.agents[label], self.project)

    def dumps(self) -> str:
        """Returns the stored form, with the addresses of the plugins."""
        return stored_text.encoded(vars(self) | {"plugins": plugins.addresses(), "all_origins": self.origins})

    @classmethod
    def load(cls, path: Path, *, with_plugins: bool = False, only_paper: str | None = None) -> Self:
        """Reads the stored form. A job takes the controller's plugins too, and so looks for none itself.

        It also reads `only_paper`, its own, so that its cost doesn't grow with the sweep.
        """
        values = stored_text.decoded(path.read_bytes(), only_paper)
        if not only_paper:
            values.pop("all_origins", None)
        addresses = values.pop("plugins", {})
        if with_plugins:
            plugins.use_addresses(addresses)
        values |= {name: Path(values[name]) for name in ("project", "data_dir", "records_dir", "results_dir")}
        values["papers"] = {paper_id: Paper(**paper) for paper_id, paper in values["papers"].items()}
        values["agents"] = {label: Agent.restore(agent) for label, agent in values["agents"].items()}
        values["servers"] = {name: ModelServer(**one) for name, one in values.get("servers", {}).items()}
        values["budget"] = Budget(**values["budget"])
        values["checkpoints"] = values.get("checkpoints") and Checkpoints(**values["checkpoints"])
        values["recovery"] = Recovery(**values["recovery"])
        values["channel"] = values.get("channel") and Channel(**values["channel"])
        rule = values.get("stop_when_settled")
        values["stop_when_settled"] = rule and StoppingRule(**rule)
        values["judge"] = values.get("judge") and Judge(**values["judge"])
        values["experiment_models"] = restored_models(values.get("experiment_models"))
        values["manuscript"] = Manuscript(**values.get("manuscript", {}))
        values["site"] = Site(**values["site"])
        values["writeup"] = values.get("writeup") and SECTIONS["writeup"].restore(values["writeup"])
        return cls(**values)
