"""What a merge adds to the sweep file and the project, so that the tables show the merged runs."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml

from sciworld_lib.agents.definition.digests import file_digest
from sciworld_lib.config.file_values import agent_values, paper_entry
from sciworld_lib.config.model_server import server_values
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.yaml_text import parse_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.files.deferral import Change, deferring
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.state import State
from sciworld_lib.sharing.belongings import copy_program, find_program, with_equipment_in
from sciworld_lib.sharing.others import Other
from sciworld_lib.sweep.edits import SweepEdit
from sciworld_lib.sweep.steps import named
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import file_name

_OF_SNAKEMAKE = ("profiles", "rules", "workflow")


@dataclass
class Additions:
    entries: dict[str, Any] = field(default_factory=dict)  # By key of the sweep file, this is what is new.
    edit: SweepEdit | None = None  # This adds them to the sweep file.
    copies: list[Change] = field(default_factory=list)  # These bring the new agents' files.
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, sweep: Sweep, file: Path, other: Other, states: dict[Run, State]) -> Self:
        """`states` are those of the other sweep's final runs."""
        runs = [run for run in other.sweep.runs() if run in states]
        papers = [name for name in dict.fromkeys(run.paper for run in runs) if name not in sweep.papers]
        labels = [label for label in dict.fromkeys(run.agent for run in runs) if label not in sweep.agents]
        with deferring() as copies:
            entries = {
                "papers": [_paper(sweep, other, name) for name in papers],
                "agents": {label: _agent(sweep, other, label) for label in labels},
                "servers": _servers(sweep, other, labels),
                "modes": sorted({run.mode for run in runs} - set(sweep.modes)),
                "seeds": sorted({run.seed for run in runs} - set(sweep.seeds)),
            }
        additions = cls({key: new for key, new in entries.items() if new}, copies=copies)
        for label in labels:
            setup = next(states[run].setup for run in runs if run.agent == label)
            additions._add_programs(sweep, other, label, setup["files"] if setup else {})
        if additions.entries:
            additions.edit = _edit_with(sweep, file, additions.entries)
        return additions

    def _add_programs(self, sweep: Sweep, other: Other, label: str, files: dict[str, str]) -> None:
        for name, digest in files.items():
            place = sweep.project / name
            original = find_program(other.sweep, other.project, name, digest)
            if file_digest(place) == digest:
                continue
            if place.exists():
                raise UserError(
                    f"Nothing was merged. The agent {label} ran {file_name(name)}, and you have another "
                    "file of that name. Move yours, and let your sweep file name its new place."
                )
            if original and _is_harmless(sweep, place):
                self.copies.append(partial(copy_program, original, place))
            else:
                self.warnings.append(
                    f"{file_name(name)} of the agent {label} is not brought. New runs need it."
                )


def _is_harmless(sweep: Sweep, place: Path) -> bool:
    """Tells whether a new file there lies in the project, and is none that a tool acts on by itself."""
    if not place.resolve().is_relative_to(sweep.project):
        return False
    parts = place.resolve().relative_to(sweep.project).parts
    return parts[0] not in _OF_SNAKEMAKE and not any(part.startswith(".") for part in parts)


def _paper(sweep: Sweep, other: Other, paper_id: str) -> dict[str, Any]:
    """Returns the entry of a new paper, which names its pinned commit or the copy that the merge makes."""
    paper = other.sweep.papers[paper_id]
    commit = Source(other.data.paper(paper_id).source).origin.get("commit")
    if commit and not paper.path:
        return paper_entry(replace(paper, commit=commit, image=None))
    path = named(DataFolder(sweep.records_dir).paper(paper_id).source, sweep.project)
    return paper_entry(replace(paper, path=path, git=None, commit=None, image=None))


def _agent(sweep: Sweep, other: Other, label: str) -> dict[str, Any]:
    agent = with_equipment_in(sweep.project, other.sweep.agents[label], other.data)
    # An agent's cap can be kept only with a cap for each run.
    return agent_values(replace(agent, usd=sweep.budget.usd and agent.usd), other.sweep.project)


def _servers(sweep: Sweep, other: Other, labels: list[str]) -> dict[str, Any]:
    """Returns the entries of the model servers that these new agents need."""
    names = sorted({name for label in labels for name in other.sweep.agents[label].servers})
    theirs = {name: other.sweep.servers[name] for name in names}
    for name in theirs.keys() & sweep.servers.keys():
        if theirs.pop(name).pin != sweep.servers[name].pin:
            raise UserError(f"Nothing was merged. The server {name} has another command there. Rename yours.")
    return server_values(theirs)


def _edit_with(sweep: Sweep, file: Path, entries: dict[str, Any]) -> SweepEdit:
    """Returns the checked edit that adds the entries."""
    edit = SweepEdit(file)
    if "papers" in entries and not isinstance(sheet := edit.value(["papers"]), list):
        ids = ", ".join(entry["id"] for entry in entries["papers"])
        raise UserError(f"Nothing was merged. First add {ids} to your sheet of papers, {sheet}.")
    for entry in entries.get("papers", ()):
        edit.add(["papers"], _as_read(entry))
    for key in ("agents", "servers"):
        for name, entry in entries.get(key, {}).items():
            edit.add([key], _as_read(entry), name)
    if "modes" in entries:
        edit.replace("modes", _as_read(sorted([*sweep.modes, *entries["modes"]])))
    if "seeds" in entries:
        seeds = sorted([*sweep.seeds, *entries["seeds"]])
        edit.replace("seeds", _as_read(len(seeds) if seeds == list(range(len(seeds))) else seeds))
    edit.checked(f"Add their {' and '.join(entries)} by hand, and merge again")
    return edit


def _as_read(value: Any) -> Any:
    """Returns a value as it is read from a file, in which a number is still a word."""
    return parse_yaml(yaml.safe_dump(value, sort_keys=False))
