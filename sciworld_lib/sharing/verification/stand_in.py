"""Makes the stand-in for an export: a copy of its records, and a sweep that has only harmless settings.

The export's sweep file is never loaded as it is. Only the keys that are named here are taken from it.
"""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sciworld_lib.config.agent import Agent, Strategy
from sciworld_lib.config.judge import ExperimentModel
from sciworld_lib.config.keys import NAME_PATTERN
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.paper import PACKAGES
from sciworld_lib.config.sweep import DEFAULT_BACKEND, DEFAULT_ORG, Sweep
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.runs.preparation.software import has_own_image
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sharing.copies import copy_folder, copy_paper, copy_record
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG
from sciworld_lib.tasks.sources.source import Source

_OF_A_PAPER = (
    *("gpus", "cpus", "memory", "max_memory", "time", "evaluator_time", "agent_time"),
    *("share_data", "admit", "submission", "prepare"),
)
_OF_THE_HOST = ("container_args", "passthrough_env")
PAPERS_METHOD = Agent("paper", "paper")


@dataclass(frozen=True)
class Permissions:
    """What the reviewer gives to the export's code. Nothing in the export can widen it."""

    backend: str | None = None
    image: str | None = None
    base_image: str | None = None
    binds: list[str] = field(default_factory=list)
    has_network: bool = False
    may_build: bool = False  # The papers' own recipes may be built, which nothing confines.


@dataclass(frozen=True)
class StandIn:
    export: Path
    sweep: Sweep
    asked: dict[str, Any]  # These are the values of the export's sweep file.
    permissions: Permissions

    @property
    def data(self) -> DataFolder:
        return DataFolder(self.sweep.records_dir)

    def withheld(self, paper_id: str) -> list[str]:
        """Names what the sweep gave to the paper's measurements, and they lack here."""
        found = self.grantable(paper_id) + [key for key in _OF_THE_HOST if self.asked.get(key)]
        return [*found, "confine: false"] if self.asked.get("confine") is False else found

    def grantable(self, paper_id: str) -> list[str]:
        """Names those of them that the reviewer can give, each with its option."""
        entry = next(entry for entry in self.asked["papers"] if entry["id"] == paper_id)
        found = []
        if self.asked.get("bind_paths") and not self.permissions.binds:
            found.append("bind_paths (--bind)")
        if entry.get("test_network") and not self.permissions.has_network:
            found.append("test_network (--network)")
        if not BACKENDS[self.sweep.backend].has_image or self.permissions.image:
            return found
        if entry.get("image") or self.asked.get("image"):
            found.append("a given image (--image)")
        elif not self.permissions.may_build and has_own_image(Source(self.data.paper(paper_id).source)):
            found.append("a paper's own image (--build)")
        return found


def make_stand_in(export: Path, folder: Path, permissions: Permissions) -> StandIn:
    guarded.write(folder, DEFAULT_CONFIG, guarded.read_bytes(export, DEFAULT_CONFIG))
    asked = read_yaml(folder / DEFAULT_CONFIG)
    sweep = load_sweep(_values(asked, permissions), folder, f"{export / DEFAULT_CONFIG}")
    agents = {_name(label): _agent(label, entry) for label, entry in asked["agents"].items()}
    # It has no `judge`, so nothing here can ask one.
    sweep = replace(sweep, agents=agents, experiment_models=_experiment_models(asked), is_foreign=True)
    original = DataFolder(export / "data")
    copy = DataFolder(sweep.records_dir)
    for paper_id in sweep.papers:
        if _is_real(export, original.paper(paper_id).folder):
            copy_paper(original.paper(paper_id), copy.paper(paper_id))
    for run in sweep.runs():
        if _is_real(export, original.record(run).folder):
            copy_record(original.record(run), copy.record(run), with_snapshot=False)
    if _is_real(export, original.sweep):
        copy_folder(original.sweep, copy.sweep)
    return StandIn(export, sweep, asked, permissions)


def _is_real(export: Path, path: Path) -> bool:
    return guarded.is_real(export, str(path.relative_to(export)))


def _name(text: str) -> str:
    if not re.search(NAME_PATTERN, text):
        raise UserError(f"its sweep file has {text!r} for a name")
    return text


def _values(asked: dict[str, Any], permissions: Permissions) -> dict[str, Any]:
    backend = asked.get("backend")
    values = {
        "papers": [_paper(entry, permissions) for entry in asked["papers"]],
        # These two are replaced. A stopping rule is refused with fewer.
        "agents": {label: {"cli": PAPERS_METHOD.cli} for label in ("first", "second")},
        "backend": permissions.backend or (backend if backend in BACKENDS else DEFAULT_BACKEND),
        "org": asked.get("org", DEFAULT_ORG),
        "image_clis": [],
        "bind_paths": permissions.binds,
    }
    images = {"image": permissions.image, "base_image": permissions.base_image}
    values |= {key: name for key, name in images.items() if name}
    harmless = ("modes", "seeds", "stop_when_settled", "checkpoints")
    return values | {key: asked[key] for key in harmless if key in asked}


def _paper(entry: dict[str, Any], permissions: Permissions) -> dict[str, Any]:
    return {key: entry[key] for key in _OF_A_PAPER if key in entry} | {
        "id": entry["id"],
        "path": f"data/envs/{_name(entry['id'])}/source",
        "network": permissions.has_network or PACKAGES,
        "test_network": permissions.has_network and entry.get("test_network") is True,
    }


def _experiment_models(asked: dict[str, Any]) -> dict[str, ExperimentModel]:
    """Keeps what the experiments' requests were priced by."""
    return {
        name: ExperimentModel(model=one.get("model"), price=one.get("price"), base_url=one.get("base_url"))
        for name, one in (asked.get("experiment_models") or {}).items()
    }


def _agent(label: str, entry: dict[str, Any]) -> Agent:
    """Keeps what tables and prices need. The agent is never started, and its CLI need not be installed."""
    strategy = entry.get("strategy")
    reflector = strategy and strategy.get("reflector")
    return Agent(
        label,
        entry["cli"],
        entry.get("model"),
        price=entry.get("price"),
        server=entry.get("server"),
        base_url=entry.get("base_url"),
        strategy=strategy and Strategy(strategy["name"], reflector=reflector and _agent(label, reflector)),
    )
