"""A Harbor task's compose file, as checked values."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.tasks.formats.settings import Settings

_MAIN = "main"
# Of a service's keys, these are heeded, or make no difference to a single container.
_HEEDED = ("build", "image", "environment", "working_dir", "entrypoint", "deploy", "shm_size")
_IDLE = ("tty", "stdin_open", "init", "restart", "container_name", "pull_policy", "labels", "expose")
_USUAL_AT_THE_TOP = re.compile(r"services|version|name|x-.*")
_REFERENCE = re.compile(r"\$(?:(\$)|\{\w+:?-([^}]*)\}|[{A-Za-z_])")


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
        whole = Settings(file, _parsed(file))
        services = whole.value("services", dict) or {}
        if others := [str(name) for name in services if name != _MAIN]:
            names = f"{', '.join(others)} beside {_MAIN}"
            raise UserError(f"{file} asks for several containers ({names}), which a sweep can't give")
        keys = Settings(file, services).value(_MAIN, dict) or {}
        main = Settings(file, keys | {"environment": _as_table(keys.get("environment"))})
        _require_usual_build(main)
        passed_over = [str(key) for key in keys if key not in (*_HEEDED, *_IDLE)]
        passed_over += (str(key) for key in whole.values if not _USUAL_AT_THE_TOP.fullmatch(str(key)))
        if isinstance(keys.get("build"), dict):
            passed_over += (f"build.{key}" for key in keys["build"] if key not in ("context", "dockerfile"))
        if main.value("deploy.resources.limits", object):
            passed_over.append("deploy.resources.limits")
        return cls(
            env=_variables(main),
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


def _variables(main: Settings) -> dict[str, str]:
    """Reads a service's variables. Compose also fills in a `${VAR:-default}` inside a value."""
    env = {}
    for name in main.variables("environment"):
        text = str(main.values["environment"][name])
        if any(found.lastindex is None for found in _REFERENCE.finditer(text)):
            raise main.wrong(f"environment.{name}", "a plain value, since a task gets no credentials")
        env[name] = _REFERENCE.sub(lambda found: found[1] or found[2], text)
    return env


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
