"""Prints the events, and reads the parts of a message whatever shape the agent has given it."""

from __future__ import annotations

import json
from typing import Any

LONGEST_TEXT = 2**19  # An event with such texts is still one line to the harness, however they are escaped.
QUIET_SECONDS = 1.0


class Failure(Exception):
    """The turn can't go on. `step` is start, exit, resume, or the method that failed."""

    def __init__(self, step: str, message: str, code: object = None) -> None:
        super().__init__(message)
        self.step = step
        self.code = code


def emit(event: str, **fields: Any) -> None:
    print(json.dumps({"type": event, **fields}), flush=True)


def inner(value: Any, *keys: str) -> dict[str, Any]:
    """Returns the object below these keys, or an empty one, whatever the agent has sent."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:LONGEST_TEXT]
