"""What an agent needs besides its entry in the sweep file: its programs, its skills and its memory."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from sciworld_lib.agents.definition.digests import copy_of, file_digest
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.equipment import Skill
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_bytes
from sciworld_lib.files.deferral import change
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sharing.copies import copy_folder

# An export has files of its own under these names.
_TAKEN = re.compile(r"(?s)(data|results|trajectories|image|programs|\.[^/]*)(/.*)?|config/config\.yaml")
_TAKEN_FILES = ("README.md", "export.json", "SHA256SUMS")


def places_of_program(name: str, digest: str) -> list[str]:
    """Lists where an export may have a pinned file. Its place in the project is first, if that is free."""
    path = PurePosixPath(name)
    is_free = not (path.is_absolute() or ".." in path.parts or _TAKEN.fullmatch(name) or name in _TAKEN_FILES)
    apart = f"programs/{os.path.basename(digest)}/{path.name}"
    return [name, apart] if is_free else [apart]


def find_program(sweep: Sweep, project: Path, name: str, digest: str) -> Path | None:
    """Finds the pinned version of a file: in the project, or among the copies of the sweep or the export."""
    places = (project / name, copy_of(sweep, name, digest), project / places_of_program(name, digest)[-1])
    return next((path for path in places if path.is_file() and file_digest(path) == digest), None)


def copy_program(original: Path, copy: Path) -> None:
    write_bytes(copy, original.read_bytes())
    if os.access(original, os.X_OK):
        copy.chmod(0o755)


def with_equipment_in(project: Path, agent: Agent, store: DataFolder) -> Agent:
    """Copies the pinned memory and skills into a project, and returns the agent with their new paths."""
    if memory := agent.memory:
        path = f"config/memory-{memory.digest}.json"
        original = _kept_or_given(store.memories / f"{memory.digest}.json", memory.path)
        change(partial(write_bytes, project / path, original.read_bytes()))
        agent = replace(agent, memory=replace(memory, path=path))
    if agent.strategy and agent.strategy.reflector:
        reflector = with_equipment_in(project, agent.reflector, store)
        agent = replace(agent, strategy=replace(agent.strategy, reflector=reflector))
    skills = []
    for skill in agent.skills:
        path = f"config/skills/{skill.digest}"
        original = _kept_or_given(store.skills / str(skill.digest), skill.path)
        change(partial(_copy_skill, original, project / path))
        skills.append(Skill(path, name=skill.name, digest=skill.digest))
    return replace(agent, skills=skills)


def _kept_or_given(kept: Path, given: str | None) -> Path:
    """An export has no store of copies, since its sweep file names the pinned versions themselves."""
    return kept if kept.exists() or not given else Path(given)


def _copy_skill(original: Path, copy: Path) -> None:
    if not copy.exists():
        staged = copy.with_name(f".{copy.name}")
        guarded.remove(staged)
        copy_folder(original, staged)
        staged.rename(copy)
