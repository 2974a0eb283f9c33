"""A Harbor task's task.toml and compose files, as checked values."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import humanfriendly

from sciworld_lib.config.keys import megabytes
from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.scoring.scores import number

_KINDS = {str: "text in quotes", bool: "true or false", list: "a list", dict: "a table"}
_MAIN = "main"
# Of a service's keys, these are heeded, or make no difference to a single container.
_HEEDED = ("build", "image", "environment", "working_dir", "entrypoint", "deploy", "shm_size")
_IDLE = ("tty", "stdin_open", "init", "restart", "container_name", "pull_policy", "labels", "expose")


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


@dataclass(frozen=True)
class Compose:
    """What a compose file says of a task's one container. Without a file it says nothing."""

    env: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    workdir: str | None = None
    entrypoint: list[str] | None = None
    gpus: int = 0
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (file := next(iter(sorted(folder.glob("docker-compose.y*ml"))), None)):
            return cls()
        services = Settings(file, _parsed(file)).value("services", dict) or {}
        if others := [str(name) for name in services if name != _MAIN]:
            names = f"{', '.join(others)} beside {_MAIN}"
            raise UserError(f"{file} asks for several containers ({names}), which a sweep can't give")
        keys = Settings(file, services).value(_MAIN, dict) or {}
        main = Settings(file, keys | {"environment": _as_table(keys.get("environment"))})
        _require_usual_build(main)
        passed_over = [str(key) for key in keys if key not in (*_HEEDED, *_IDLE)]
        if isinstance(keys.get("build"), dict):
            passed_over += (f"build.{key}" for key in keys["build"] if key not in ("context", "dockerfile"))
        if main.value("deploy.resources.limits", object):
            passed_over.append("deploy.resources.limits")
        return cls(
            env=main.variables("environment"),
            image=main.value("image", str),
            workdir=main.value("working_dir", str),
            entrypoint=_entrypoint(main),
            gpus=sum(_gpus(main)),
            notes=[f"`{key}` in {folder.name}/{file.name} is passed over" for key in passed_over],
        )


def _parsed(file: Path) -> dict[str, Any]:
    import yaml

    try:
        values = yaml.safe_load(read_text(file)) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{file} holds no keys")
    return values


def _as_table(variables: Any) -> Any:
    """Returns a service's variables as a table. One without a value would come from the host."""
    if isinstance(variables, list):
        pairs = (str(entry).partition("=") for entry in variables)
        variables = {name: value if sign else None for name, sign, value in pairs}
    if not isinstance(variables, dict):
        return variables
    table = {str(name): f"${{{name}}}" if value is None else value for name, value in variables.items()}
    return {name: str(value).lower() if isinstance(value, bool) else value for name, value in table.items()}


def _require_usual_build(main: Settings) -> None:
    build = main.value("build", object)
    context = build if isinstance(build, str) else main.value("build.context", str) or "."
    recipe = main.value("build.dockerfile", str) or "Dockerfile"
    if Path(context) not in (Path(), Path("${CONTEXT_DIR}")) or Path(recipe) != Path("Dockerfile"):
        raise main.wrong("build", "the Dockerfile beside it, with that folder as its context")


def _entrypoint(main: Settings) -> list[str] | None:
    given = main.value("entrypoint", object)
    try:
        words = shlex.split(given) if isinstance(given, str) else main.value("entrypoint", list)
    except ValueError:
        raise main.wrong("entrypoint", "a command whose quotes are closed") from None
    return None if words is None else list(map(str, words))


def _gpus(main: Settings) -> Iterator[int]:
    for device in main.value("deploy.resources.reservations.devices", list) or []:
        if isinstance(device, dict) and "gpu" in str(device.get("capabilities")):
            count = device.get("count")
            yield count if isinstance(count, int) else 1
