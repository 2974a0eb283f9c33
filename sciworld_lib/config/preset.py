"""A preset: a file of defaults, which every key of the sweep file and of the command line outranks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import yaml

from sciworld_lib.config import validation
from sciworld_lib.config.budget import Budgets
from sciworld_lib.config.keys import Kind, absolute, either, key
from sciworld_lib.config.manuscript import Manuscript
from sciworld_lib.config.paper import Resources
from sciworld_lib.config.plugins import SECTIONS
from sciworld_lib.config.user_files import read_text, read_yaml
from sciworld_lib.errors import UserError

Values = dict[str, Any]

_SHIPPED = Path(__file__).with_name("presets")
# These keys of `writeup` say what is paid for and who is paid, so they are the sweep file's alone.
_ORDERS = ("stages", "agent")


@dataclass(frozen=True)
class Preset:
    """Describes the keys of a preset's file."""

    expected: ClassVar = "defaults for budget, resources, manuscript and writeup"

    budget: Budgets | None = key("Defaults for `budget`.", None)
    resources: Resources | None = key("Defaults for `resources`.", None)
    manuscript: Manuscript | None = key("Defaults for `manuscript`.", None)
    writeup: Annotated[Any, Kind(written=lambda: SECTIONS["writeup"])] = key(
        "Defaults for `writeup`, where the sweep file has that key.", None
    )


def with_preset(values: Values, project: Path) -> tuple[Values, Values]:
    """Returns a sweep's values with its preset's defaults, and the defaults that hold by dotted key."""
    defaults = _defaults(values, project)
    filled = _filled(values, defaults)
    own = dict(_leaves(values))
    merged = dict(_leaves(filled))
    given = {path: value for path, value in _leaves(defaults) if path in merged and path not in own}
    if "budget" in defaults.get("writeup", {}):
        filled = _with_inherited_caps(filled, values)
    return filled, given


def with_removals(values: Values, paths: Iterable[str], project: Path) -> Values:
    """Puts null at each of these dotted keys that the preset has, so that its default is removed too."""
    defaults = dict(_leaves(_defaults(values, project)))
    for path in filter(defaults.__contains__, paths):
        values = _with_null(values, path)
    return values


def _with_null(values: Any, path: str) -> Any:
    if not isinstance(values, dict):
        return values
    name, _, rest = path.partition(".")
    return values | {name: _with_null(values.get(name, {}), rest) if rest else None}


def _defaults(values: Values, project: Path) -> Values:
    name = values.get("preset")
    # The sweep file's own check refuses any other value.
    if not name or not isinstance(name, str):
        return {}
    defaults = _read(_file_of(name, project))
    if "writeup" not in values:
        defaults.pop("writeup", None)
    return defaults


def _file_of(name: str, project: Path) -> Path:
    shipped = {file.stem: file for file in sorted(_SHIPPED.glob("*.yaml"))}
    file = shipped.get(name) or absolute(project, name)
    if not file.is_file():
        raise UserError(
            f"preset is {name!r}, and there is no file {file}. "
            f"Expected {either([*shipped, 'the path of a YAML file'])}.{validation.nearest(name, shipped)}"
        )
    return file


def _read(file: Path) -> Values:
    values = read_yaml(file, Preset)
    if not values:
        raise UserError(f"The preset {file} holds no keys. Expected {Preset.expected}.")
    if problems := list(_problems(values)):
        lines = dict(_lines(yaml.compose(read_text(file), yaml.BaseLoader)))
        listed = [f"{file}, line {_line_of(problem, lines)}: {problem}" for problem in problems[:20]]
        raise UserError("\n  ".join(["Nothing was started. In the preset:", *listed]))
    return values


def _problems(values: Values) -> Iterator[str]:
    if isinstance(writeup := values.get("writeup"), dict):
        for name in filter(writeup.__contains__, _ORDERS):
            yield f"writeup.{name} orders paid work, which a preset may not. Move it to the sweep file."
        # The schema requires stages, which the sweep file will give.
        settings = {name: value for name, value in writeup.items() if name not in _ORDERS}
        values = values | {"writeup": settings | {"stages": ["paper"]}}
    yield from validation.problems(values, section=Preset)


def _lines(node: yaml.Node | None, above: str = "") -> Iterator[tuple[str, int]]:
    """Yields each dotted key of a file with its line."""
    if isinstance(node, yaml.MappingNode):
        for name, child in node.value:
            yield f"{above}{name.value}", name.start_mark.line + 1
            yield from _lines(child, f"{above}{name.value}.")


def _line_of(problem: str, lines: dict[str, int]) -> int:
    """Returns the line of the key with which a message begins, or else of the nearest key above it."""
    paths = [path for path in lines if problem.startswith((f"{path} ", f"{path}."))]
    return lines[max(paths, key=len)] if paths else 1


def _filled(own: Values, defaults: Values) -> Values:
    """Adds the defaults that `own` lacks, at every depth. A null in `own` removes a single default."""
    filled = defaults | own
    for name in own.keys() & defaults.keys():
        if not isinstance(defaults[name], dict):
            if own[name] is None:
                del filled[name]
        elif isinstance(own[name], dict):
            filled[name] = _filled(own[name], defaults[name])
            if own[name] and not filled[name]:
                del filled[name]
    return filled


def _with_inherited_caps(filled: Values, own: Values) -> Values:
    """Keeps the caps that a write-up takes from a run, which a preset's `writeup.budget` would displace."""
    if not isinstance(own["writeup"], dict) or "budget" in own["writeup"]:
        return filled
    inherited = {
        path.removeprefix("budget.run."): cap
        for path, cap in _leaves(filled)
        if path.startswith("budget.run.") and path != "budget.run.turns"
    }
    return filled | {"writeup": filled["writeup"] | {"budget": inherited | filled["writeup"]["budget"]}}


def _leaves(values: Values, above: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value that is no mapping, after its dotted key."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{above}{name}.")
        else:
            yield f"{above}{name}", value
