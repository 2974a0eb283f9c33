"""Checks values against the schema, and words each error as key, value and fix."""

import difflib
import math
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import humanfriendly
import jsonschema
import yaml

SCHEMA = yaml.safe_load(Path(__file__).with_name("schema.yaml").read_bytes())
_FORMATS = jsonschema.FormatChecker(formats=())
_WITH_UNIT = re.compile(r"\d+(\.\d+)? ?[A-Za-z]+")


def megabytes(size: str) -> int:
    return math.ceil(int(humanfriendly.parse_size(size, binary=True)) / 2**20)


def seconds(duration: str) -> float:
    return float(humanfriendly.parse_timespan(duration))


def _has_unit(parse: Callable[[str], float]) -> Callable[[object], bool]:
    return lambda value: not isinstance(value, str) or bool(_WITH_UNIT.fullmatch(value) and parse(value) > 0)


_FORMATS.checks("size", humanfriendly.InvalidSize)(_has_unit(megabytes))
_FORMATS.checks("time-span", humanfriendly.InvalidTimespan)(_has_unit(seconds))
_FORMATS.checks("finite")(lambda value: not isinstance(value, float) or math.isfinite(value))
_VALIDATOR = jsonschema.Draft202012Validator(SCHEMA, format_checker=_FORMATS)
_SHORT = reprlib.Repr()
_SHORT.maxstring = 120


def nearest(word: object, known: Iterable[str]) -> str:
    """' Did you mean x?', or nothing."""
    close = difflib.get_close_matches(str(word).lower(), list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def problems(values: dict[str, Any], paper_names: Sequence[str] = (), definition: str = "") -> list[str]:
    """By the sweep file's schema, or one of its definitions. `paper_names` says where each paper stands."""
    validator = _VALIDATOR.evolve(schema=SCHEMA["$defs"][definition]) if definition else _VALIDATOR
    found = (problem for error in validator.iter_errors(values) for problem in _worded(error, paper_names))
    return list(dict.fromkeys(found))


def _worded(error: jsonschema.ValidationError, paper_names: Sequence[str]) -> Iterator[str]:
    path = list(error.absolute_path)
    if len(path) > 1 and path[0] == "papers":
        path[:2] = [paper_names[int(path[1])]]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    inside = f"{key}." if key else ""
    schema: Any = error.schema
    value: Any = error.instance
    if error.validator == "additionalProperties":
        known = schema["properties"]
        for name in (name for name in value if name not in known):
            fix = nearest(name, known) or f" The keys here are {', '.join(known)}."
            yield f"{inside}{name} (set to {_SHORT.repr(value[name])}) is not a known key.{fix}"
    elif error.validator == "required":
        for name in (name for name in schema["required"] if name not in value):
            yield f"{inside}{name} is missing. Expected {schema['description']}."
    else:
        shown = "empty" if value is None else _SHORT.repr(value)
        yield f"{key} is {shown}. Expected {schema['description']}.{nearest(value, schema.get('enum', ()))}"
