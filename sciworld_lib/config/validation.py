"""Gives each text of a user's file the type of its key, checks the values, and words each error.

Both go by the JSON schema of a dataclass, the `section`, which by default is the whole sweep file. A text
that fits no type of its key stays as it was typed, so that the message can show it.
"""

import difflib
import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sciworld_lib.config.credentials import stray_character
from sciworld_lib.config.keys import CLOCK, megabytes, seconds
from sciworld_lib.config.plugins import Registry
from sciworld_lib.config.secrecy import is_surely_random
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.yaml_text import Unquoted

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DIGITS = r"\d{1,30}(_\d{1,30}){0,9}"
_WHOLE = re.compile(rf"[-+]?{_DIGITS}", re.ASCII)
# YAML 1.1 reads these as octal numbers, and so as less than they look.
_OCTAL = re.compile(r"\+?0[0_]*[1-7](_*[0-7])+")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,30}")
_FRACTION = re.compile(rf"[-+]?({_DIGITS}(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WITH_UNIT = re.compile(r"\d{1,30}(\.\d+)? ?[A-Za-z]+")
# Under these keys `no` is a name. Under any other that takes text, as in `prompts: {system: no}`, it is an
# attempt to turn something off, which validation must refuse.
_KEYS_OF_NAMES = {
    *("id", "name", "agent", "reflector", "org", "notes", "search"),
    *("account", "partition", "qos", "constraint"),
}
_KEYS_OF_PROSE = ("prompts", "compute", "notes")
_SOUNDS_SECRET = re.compile(r"(key|token|secret|password)$", re.IGNORECASE)
_NAMES_VARIABLES = re.compile(r"_env(\[\d+\])?$")
_SHORT = reprlib.Repr()
_SHORT.maxstring = 120


def converted(value: Any, section: type = Sweep) -> Any:
    """Returns the values with the types of their keys. A second pass changes nothing."""
    from sciworld_lib.config.schema import schema_of

    schema = schema_of(section)
    return _converted(value, schema, schema.get("$defs", {}), is_name=False)


def without_schema(value: Any) -> Any:
    """Reads unquoted numbers, `true` and `false` as YAML 1.2 does, and all else as text."""
    if isinstance(value, dict):
        return {key: without_schema(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_schema(inner) for inner in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return SWITCHES[value.lower()]
    number = _number(value)
    return str(value) if number is None else number


def _converted(value: Any, schema: dict[str, Any], definitions: dict[str, Any], *, is_name: bool) -> Any:
    if isinstance(value, dict):
        return {key: _entry(key, inner, schema, definitions) for key, inner in value.items()}
    if isinstance(value, list):
        return [_converted(inner, schema.get("items", {}), definitions, is_name=True) for inner in value]
    return _scalar(value, schema, is_name) if isinstance(value, str) else value


def _entry(key: str, value: Any, parent: dict[str, Any], definitions: dict[str, Any]) -> Any:
    parent = parent.get("then", parent)
    if "$ref" in parent:
        parent = definitions[parent["$ref"].rpartition("/")[2]]
    if key in parent.get("properties", ()):
        return _converted(value, parent["properties"][key], definitions, is_name=key in _KEYS_OF_NAMES)
    return _converted(value, parent.get("additionalProperties") or {}, definitions, is_name=True)


def types_of(schema: dict[str, Any]) -> set[str]:
    types = schema.get("type", [])
    return {types} if isinstance(types, str) else set(types)


def _scalar(text: str, schema: dict[str, Any], is_name: bool) -> Any:
    types = types_of(schema)
    word = text.strip()
    may_be_switch = "boolean" in types or (isinstance(text, Unquoted) and not is_name)
    if may_be_switch and word.lower() in SWITCHES:
        return SWITCHES[word.lower()]
    if "string" in types or not types & {"integer", "number"}:
        return str(text)
    if schema.get("unit") == "hours" and _is_time_span(word):
        return seconds(word) / 3600
    if schema.get("namesRuns") and _OCTAL.fullmatch(word):
        return str(text)
    number = _number(word)
    if isinstance(number, float) and "number" not in types and number.is_integer():
        return int(number)
    return str(text) if number is None else number


def _number(word: str) -> int | float | None:
    """Reads a number. A leading zero means nothing, so 010 is ten."""
    if _WHOLE.fullmatch(word):
        return int(word)
    if _HEXADECIMAL.fullmatch(word):
        return int(word, 16)
    return float(word) if _FRACTION.fullmatch(word) else None


def _is_time_span(text: str) -> bool:
    from humanfriendly import InvalidTimespan

    try:
        return bool(re.fullmatch(CLOCK, text) or _WITH_UNIT.fullmatch(text)) and seconds(text) > 0
    except InvalidTimespan:
        return False


def nearest(word: object, known: Iterable[str]) -> str:
    """Returns ' Did you mean x?' if a known word is close, and otherwise nothing."""
    close = difflib.get_close_matches(str(word).lower(), list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def problems(values: dict[str, Any], paper_names: Sequence[str] = (), section: type = Sweep) -> list[str]:
    """Words each value that the schema refuses. `paper_names` says where each paper stands."""
    errors = _validator(section).iter_errors(values)
    found = (problem for error in errors for problem in _worded(error, paper_names))
    return list(dict.fromkeys(found)) or list(_pasting_problems(values, [], paper_names))


@cache
def _validator(section: Any) -> Any:
    import jsonschema
    from humanfriendly import InvalidSize

    from sciworld_lib.config.schema import schema_of

    formats = jsonschema.FormatChecker(formats=())
    formats.checks("size", InvalidSize)(
        lambda value: not isinstance(value, str) or bool(_WITH_UNIT.fullmatch(value) and megabytes(value) > 0)
    )
    formats.checks("time-span")(lambda value: not isinstance(value, str) or _is_time_span(value))
    formats.checks("finite")(lambda value: not isinstance(value, float) or math.isfinite(value))
    return jsonschema.Draft202012Validator(schema_of(section), format_checker=formats)


def _pasting_problems(value: Any, path: list[str | int], paper_names: Sequence[str]) -> Iterator[str]:
    """Finds curly quotes and invisible characters in single words. A sentence may well hold them."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, inner in value.items():
            if key not in _KEYS_OF_PROSE:
                yield from _pasting_problems(inner, [*path, key], paper_names)
    elif isinstance(value, str) and " " not in value and (stray := stray_character(value)):
        yield f"{_key(path, paper_names)} has {stray}, which pasting brings along. Type it again."


def _key(path: list[str | int], paper_names: Sequence[str]) -> str:
    if len(path) > 1 and path[0] == "papers":
        path = [paper_names[int(path[1])], *path[2:]]
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def _worded(error: Any, paper_names: Sequence[str]) -> Iterator[str]:
    """Words one of jsonschema's errors as key, value and fix."""
    key = _key(list(error.absolute_path), paper_names)
    inside = f"{key}." if key else ""
    schema = error.schema
    value = error.instance
    if error.validator == "additionalProperties":
        known = schema["properties"]
        for name in (name for name in value if name not in known):
            fix = nearest(name, known) or f" The keys here are {', '.join(known)}."
            # An unknown key has no type, so even a number is text here, and quotes would mislead.
            shown = _SHORT.repr(value[name]).strip("'")
            setting = "" if _SOUNDS_SECRET.search(str(name)) else f" (set to {shown})"
            yield f"{inside}{name}{setting} is not a known key.{fix}"
    elif error.validator == "required":
        for name in (name for name in schema["required"] if name not in value):
            yield f"{inside}{name} is missing. Expected {schema['expected']}."
    else:
        shown = _shown(key, value)
        fix = nearest(value, schema.get("enum", ()))
        if "plugins" in schema:
            fix = plugin_hint(value, Registry(schema["plugins"]), schema["enum"])
        yield f"{key} is {shown}. Expected {schema['expected']}.{fix}"


def _shown(key: str, value: Any) -> str:
    """Words a wrong value. A secret that was pasted in place of a variable's name is not repeated."""
    if value is None:
        return "empty"
    if _NAMES_VARIABLES.search(key) and ("=" in str(value) or is_surely_random(str(value))):
        return "what looks like a secret, which belongs in .env"
    return _SHORT.repr(value)


def plugin_hint(name: object, registry: Registry[Any], usable: Iterable[str]) -> str:
    """Says what to do about a name that is none of the `usable` plugins. A broken one raises its error."""
    if isinstance(name, str) and name in registry:
        registry[name]
        return ""
    return f"{nearest(name, usable)} Any other needs the package that adds it, installed in this Python."
