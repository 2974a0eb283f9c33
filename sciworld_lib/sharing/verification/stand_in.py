"""Makes the stand-in for an export: a copy of its records, and a sweep that has only harmless settings.

The export's sweep file is never loaded as it is. Only the keys that are named here are taken from it.
"""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sciworld_lib.config.agent import Agent, Strategy
from sciworld_lib.config.keys import NAME_PATTERN
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.paper import PACKAGES
from sciworld_lib.config.sweep import DEFAULT_BACKEND, DEFAULT_ORG, Sweep
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sharing.copies import copy_folder, copy_paper, copy_record
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG

_OF_A_PAPER = (
    *("gpus", "cpus", "memory", "max_memory", "time", "evaluator_time", "agent_time"),
    *("share_data", "admit", "submission", "prepare"),
)
_OF_THE_HOST = ("bind_paths", "container_args", "passthrough_env")
PAPERS_METHOD = Agent("paper", "paper")


@dataclass(frozen=True)
class Permissions:
    """What the reviewer gives to the export's code. Nothing in the export can widen it."""

    backend: str | None = None
    image: str | None = None
    base_image: str | None = None
    binds: list[str] = field(default_factory=list)
    has_network: bool = False


@dataclass(frozen=True)
class StandIn:
    export: Path
    sweep: Sweep
    asked: dict[str, Any]  # These are the values of the export's sweep file.

    @property
    def data(self) -> DataFolder:
        return DataFolder(self.sweep.records_dir)

    def withheld(self, paper_id: str) -> list[str]:
        """Names what the sweep gave to the paper's measurements, and the reviewer has not given."""
        entry = next(entry for entry in self.asked["papers"] if entry["id"] == paper_id)
        found = [key for key in _OF_THE_HOST if self.asked.get(key)]
        if self.sweep.bind_paths and "bind_paths" in found:
            found.remove("bind_paths")
        if entry.get("test_network") and not self.sweep.papers[paper_id].test_network:
            found.append("test_network")
        if self.asked.get("confine") is False:
            found.append("confine: false")
        return found


def make_stand_in(export: Path, folder: Path, permissions: Permissions) -> StandIn:
    guarded.write(folder, DEFAULT_CONFIG, guarded.read_bytes(export, DEFAULT_CONFIG))
    asked = read_yaml(folder / DEFAULT_CONFIG)
    sweep = load_sweep(_values(asked, permissions), folder, f"{export / DEFAULT_CONFIG}")
    agents = {_name(label): _agent(label, entry) for label, entry in asked["agents"].items()}
    sweep = replace(sweep, agents=agents, is_foreign=True)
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
    return StandIn(export, sweep, asked)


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
        "agents": {PAPERS_METHOD.label: {"cli": PAPERS_METHOD.cli}},
        "backend": permissions.backend or (backend if backend in BACKENDS else DEFAULT_BACKEND),
        "org": asked.get("org", DEFAULT_ORG),
        "image_clis": [],
        "bind_paths": permissions.binds,
    }
    images = {"image": permissions.image, "base_image": permissions.base_image}
    values |= {key: name for key, name in images.items() if name}
    return values | {key: asked[key] for key in ("modes", "seeds") if key in asked}


def _paper(entry: dict[str, Any], permissions: Permissions) -> dict[str, Any]:
    return {key: entry[key] for key in _OF_A_PAPER if key in entry} | {
        "id": entry["id"],
        "path": f"data/envs/{_name(entry['id'])}/source",
        "network": permissions.has_network or PACKAGES,
        "test_network": permissions.has_network and entry.get("test_network") is True,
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
