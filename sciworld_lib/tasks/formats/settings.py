"""A task's file of settings, as checked values."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import humanfriendly

from sciworld_lib.config.keys import megabytes
from sciworld_lib.errors import UserError
from sciworld_lib.scoring.scores import number

_KINDS = {str: "text in quotes", bool: "true or false", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class Settings:
    """The values of one file, by dotted keys. A wrong one raises a UserError that names the file."""

    file: Path
    values: dict[str, Any]

    def value(self, key: str, kind: type) -> Any:
        node: Any = self.values
        for part in key.split("."):
            node = node.get(part) if isinstance(node, dict) else None
        if node is not None and not isinstance(node, kind):
            raise self.wrong(key, _KINDS[kind])
        return node

    def number(self, key: str) -> float | None:
        if (given := self.value(key, object)) is None:
            return None
        if (value := number(given)) is None or not 0 <= value < 1e9:
            raise self.wrong(key, "a number, at least 0")
        return value

    def amount(self, key: str) -> int | None:
        value = self.number(key)
        return None if value is None else math.ceil(value)

    def size(self, key: str) -> int | None:
        try:
            return megabytes(text) if (text := self.value(key, str)) else None
        except humanfriendly.InvalidSize:
            raise self.wrong(key, "a size such as 2G") from None

    def variables(self, key: str) -> dict[str, str]:
        """Reads a table of variables. A task gets none of the host's: `${VAR:-default}` is the default."""
        env = {}
        for name, value in (self.value(key, dict) or {}).items():
            found = re.fullmatch(r"\$\{\w+(?::-(.*))?\}", str(value))
            if not name.isidentifier() or (found and found[1] is None):
                raise self.wrong(f"{key}.{name}", "a plain value, since a task gets no credentials")
            env[name] = found[1] if found else str(value)
        return env

    def tables(self, key: str, *, short_for: str) -> list["Settings"]:
        """Reads a list of tables that each have the key `short_for`. A text stands for that key's value."""
        given = self.value(key, list) or []
        tables = [one if isinstance(one, dict) else {short_for: one} for one in given]
        if not all(isinstance(one.get(short_for), str) for one in tables):
            raise self.wrong(key, f"a {short_for} in each entry")
        return [Settings(self.file, one) for one in tables]

    def wrong(self, key: str, expected: str) -> UserError:
        return UserError(f"{self.file}: {key} is {self.value(key, object)!r}; expected {expected}")
