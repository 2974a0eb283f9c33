"""A sweep from its files and the command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sciworld_lib.agents.definition.digests import with_files
from sciworld_lib.agents.memory import with_memories
from sciworld_lib.agents.skills import with_skills
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.user_files import read_value, read_yaml
from sciworld_lib.tasks.catalogue import resolve
from sciworld_lib.tasks.formats.registry import tasks_in

DEFAULT_CONFIG = "config/config.yaml"


def read_sweep(files: list[Path], overrides: dict[str, Any], project: Path, origin: str) -> Sweep:
    values: dict[str, Any] = {}
    for layer in (*map(read_yaml, files), overrides):
        values = _merged(values, layer)
    return whole_sweep(values, project, origin)


def read_assignments(words: Sequence[str]) -> dict[str, Any]:
    """Reads the KEY=VALUE words of Snakemake's --config by the sweep file's rules, and not by Snakemake's."""
    values: dict[str, Any] = {}
    for word in words:
        key, _, text = word.partition("=")
        values = _merged(values, {key: read_value(key, text)})
    return values


def whole_sweep(values: dict[str, Any], project: Path, origin: str = "the config") -> Sweep:
    """Loads a sweep, and looks up its queries, suites, skills, memories and the files of its agents."""
    return with_files(with_memories(with_skills(load_sweep(values, project, origin, resolve, tasks_in))))


def _merged(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in layer if isinstance(layer[key], dict) and isinstance(base.get(key), dict)}
    return base | layer | {key: _merged(base[key], layer[key]) for key in both}


def overridden(base: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    """Replaces the value at a dotted path, or removes it for None. A key may hold dots, as gpt-5.5 does."""
    known = (key for key in map(str, base) if f"{path}.".startswith(f"{key}."))
    key = max(known, key=len, default=path.partition(".")[0])
    if key != path:
        below = base.get(key)
        value = overridden(below if isinstance(below, dict) else {}, path[len(key) + 1 :], value)
    elif value is None and key in base:
        return {name: kept for name, kept in base.items() if name != key}
    return base | {key: value}
