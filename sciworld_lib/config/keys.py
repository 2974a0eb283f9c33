"""How a field of a dataclass becomes a key of a user's file.

    @dataclass(frozen=True)
    class Recovery:
        idle: Seconds = key("How long a turn may show no sign of life.", 3600)

That one line is the key's type, default, entry in the schema and row in docs/sweep-file.md. pydantic makes
the schema of it (`schema.py`). Nothing here imports pydantic, since every job imports these dataclasses.
"""

import copy
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

_Section = TypeVar("_Section")
# This is Slurm's [DAYS-]HOURS:MINUTES:SECONDS. With one colon, 1:30 could be hours or minutes.
CLOCK = r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)"


class Kind:
    """Says, inside `Annotated`, which values a key takes and how they are stored.

    `expected` follows "Expected" in the message about a wrong value. `rules` are keywords of JSON Schema.
    Where a value is stored otherwise than it is written, `written` returns its type in the file, `read`
    converts it (given the project's folder), and `write` converts it back.
    """

    def __init__(
        self,
        expected: str = "",
        *,
        written: Callable[[], Any] | None = None,
        read: Callable[[Any, Path], Any] = lambda value, _: value,
        write: Callable[[Any], Any] = lambda value: value,
        **rules: Any,
    ) -> None:
        self.written = written
        self.read = read
        self.write = write
        self.rules = rules | {"expected": expected} if expected else rules

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler.generate_schema(self.written() if self.written else source)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return handler(schema) | self.rules


class Key(NamedTuple):
    """One key of a file, as `keys_of` finds it in a dataclass."""

    field: str
    kind: Kind
    description: str
    default: Any
    usual: str
    is_written_if_default: bool


def key(
    description: str, default: Any = MISSING, *, name: str = "", usual: str = "", only_if_set: bool = False
) -> Any:
    """Makes a dataclass's field a key, which is required if it has neither a `default` nor a `usual`.

    `name` is its name in the file, if that is not the field's. `usual` describes a default that is no plain
    value. With `only_if_set`, a file that the harness writes leaves the default out.
    """
    metadata = {"description": description, "name": name, "usual": usual, "only_if_set": only_if_set}
    if isinstance(default, list | dict):
        return field(default_factory=partial(copy.copy, default), metadata=metadata)
    return field(default=default, metadata=metadata)


@cache
def keys_of(section: Any) -> dict[str, Key]:
    """Returns a dataclass's keys by their names in the file. A field without `key` is only stored."""
    return {one.metadata["name"] or one.name: _key_of(one) for one in fields(section) if one.metadata}


def _key_of(one: Field[Any]) -> Key:
    default = one.default if one.default_factory is MISSING else one.default_factory()
    facts = one.metadata
    is_written = not facts["only_if_set"] and default not in ([], {})
    return Key(one.name, _kind_of(one.type), facts["description"], default, facts["usual"], is_written)


def _kind_of(annotation: Any) -> Kind:
    if get_origin(annotation) in (Union, UnionType):
        annotation = get_args(annotation)[0]
    if is_dataclass(annotation) and isinstance(annotation, type):
        return Kind(read=partial(from_file, annotation), write=to_file)
    kinds = [one for one in getattr(annotation, "__metadata__", ()) if isinstance(one, Kind)]
    return kinds[0] if kinds else Kind()


def read_fields(section: Any, entry: dict[str, Any], project: Path) -> dict[str, Any]:
    """Converts those keys of a valid entry that belong to a dataclass into the values of its fields."""
    keys = keys_of(section)
    return {one.field: one.kind.read(entry[name], project) for name, one in keys.items() if name in entry}


def from_file(section: type[_Section], entry: dict[str, Any], project: Path, /, **own: Any) -> _Section:
    """Builds a dataclass from a valid entry. `own` has the fields that the caller has worked out itself."""
    return section(**read_fields(section, entry, project) | own)


def written_fields(section: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Undoes `read_fields`. It leaves out what is not set."""
    entry = {}
    for name, one in keys_of(section).items():
        value = values.get(one.field)
        if value is not None and (one.is_written_if_default or value != one.default):
            entry[name] = one.kind.write(value)
    return entry


def to_file(instance: Any) -> dict[str, Any]:
    """Undoes `from_file`."""
    return written_fields(type(instance), vars(instance))


@dataclass(frozen=True)
class NoOptions:
    """Stands for the keys of a plugin that has none of its own."""


def absolute(project: Path, path: str) -> Path:
    return Path(os.path.abspath(os.path.join(project, os.path.expanduser(path))))


def either(words: Iterable[object]) -> str:
    """Lists alternatives, as in "a, b or c"."""
    *others, last = map(str, words)
    return f"{', '.join(others)} or {last}" if others else last


def megabytes(size: str) -> int:
    import humanfriendly

    return math.ceil(int(humanfriendly.parse_size(size, binary=True)) / 2**20)


def seconds(duration: str) -> float:
    import humanfriendly

    if clock := re.fullmatch(CLOCK, duration):
        days, hours, minutes, rest = map(int, clock.groups("0"))
        return float(((days * 24 + hours) * 60 + minutes) * 60 + rest)
    return float(humanfriendly.parse_timespan(duration))


def whole(expected: str = "", *, minimum: int, **rules: Any) -> Kind:
    """Returns the kind of a whole number from `minimum`, and up to `maximum` if that is given."""
    bounds = f" from {minimum} to {rules['maximum']}" if "maximum" in rules else f", {minimum} or more"
    expected = expected or f"a whole number{bounds}"
    return Kind(expected, read=lambda number, _: int(number), minimum=minimum, **rules)


def number(expected: str, **rules: Any) -> Kind:
    """Returns the kind of a finite number."""
    return Kind(expected, format="finite", **rules)


NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)"
NAME_IN_WORDS = "up to 100 letters, digits, dots, hyphens and underscores, the first a letter or digit"

Name = Annotated[str, Kind(NAME_IN_WORDS, pattern=NAME_PATTERN)]
Variable = Annotated[str, Kind("a variable's name", pattern="^[A-Za-z_][A-Za-z0-9_]*$")]
PathText = Annotated[str, Kind("a path", minLength=1)]
GitUrl = Annotated[str, Kind("a git URL", pattern=r"^[^-\s]")]
Commit = Annotated[
    str, Kind("7 to 40 hexadecimal digits", read=lambda text, _: text.lower(), pattern="^[0-9a-fA-F]{7,40}$")
]
Arguments = Annotated[
    list[Annotated[str, Kind("text (put a number in quotes)")]],
    Kind('a list of arguments, such as [python3, /path/to/agent.py, "5"]'),
]
Positive = Annotated[int, whole(minimum=1)]
Amount = Annotated[float, number("a plain number such as 50 or 0.5, above 0", exclusiveMinimum=0)]
Hours = Annotated[
    float,
    number(
        "a plain number of hours above 0, such as 1.5, or a time such as 90min or 1:30:00",
        exclusiveMinimum=0,
        unit="hours",  # Conversion turns a time into this unit.
    ),
]
Megabytes = Annotated[
    int,
    Kind(
        "a size with its unit, such as 500M or 32G",
        written=lambda: str,
        read=lambda size, _: megabytes(size),
        write="{}M".format,
        format="size",
    ),
]
Seconds = Annotated[
    float,
    Kind(
        "a time with its unit, such as 30s, 90min, 12h or 2d, or one such as 1:30:00",
        written=lambda: str,
        read=lambda duration, _: seconds(duration),
        write=lambda number: f"{number:f}".removesuffix(".000000") + "s",
        format="time-span",
    ),
]


def texts_by_name(expected: str, names: Any = Variable) -> Kind:
    """Returns the kind of a mapping whose values are stored as text, although a whole number may be given."""
    return Kind(
        expected,
        written=lambda: dict[names, Annotated[str | int, Kind("text or a whole number")]],
        read=lambda given, _: {name: str(value) for name, value in given.items()},
    )


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)
