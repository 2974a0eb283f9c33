"""A model server that the sweep starts itself: its keys in the sweep file, and their checks."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from sciworld_lib.config.credentials import is_secret
from sciworld_lib.config.keys import (
    Arguments,
    Kind,
    Megabytes,
    Positive,
    Seconds,
    Variable,
    from_file,
    key,
    to_file,
    whole,
    written_fields,
)
from sciworld_lib.config.site import Allocation, Placement, ShellCommands, Site, layered, load_job

if TYPE_CHECKING:
    from sciworld_lib.config.agent import Agent

_PORT = re.compile(r"\$PORT\b|\$\{PORT\}")
_OPEN_HOST = re.compile(
    r"""--host[\s=\\]+["']?((0\.0\.0\.0|::)(?![\w.:])|(\$\(|`)hostname|\$\{?(HOSTNAME|SLURMD_NODENAME))"""
)
# Unlike the other servers, vLLM listens on every interface unless an option or its settings name one.
_VLLM = re.compile(r"\bvllm[\s\\]+serve\s|\bvllm\.entrypoints\.")
_MAY_NAME_A_HOST = re.compile(r"--host\b|--config\b")
# YAML has folded the line break after this backslash into a space, or an editor has left a space there.
_STRAY_BACKSLASH = re.compile(r"(?<=\s)\\[ \t]+(\n\s*)?")
_BREAK_BEFORE_AN_OPTION = re.compile(r"(?<![\\\s])[ \t]*\n\s*(?=--?[A-Za-z])")
_COMMENT = re.compile(r"(^|\s)#")
_OPTION_AFTER_A_COMMENT = re.compile(r"\S[ \t]+#.*\s--[A-Za-z]|#.*\n\s*--?[A-Za-z]")
_KEY_OPTION = re.compile(r"--api[-_]key")
# This finds a variable or an option whose value is written out, and is long enough for a token.
_GIVEN = re.compile(r"""(?:(\w+)=|--([\w-]+)[= ])["']?[A-Za-z0-9][\w.-]{15}""")
_WORD = re.compile(r"""[^\s=;&|()<>"']+""")
_SCRIPT_SUFFIXES = (".sh", ".py", ".jinja", ".yaml", ".yml", ".toml")


def _as_line(command: str | list[str], _: Path) -> str:
    """Makes a line for bash. In a list of arguments, nothing is expanded but $PORT."""
    if isinstance(command, str):
        return _rejoined(command.strip())
    words = ("${PORT}".join(part and shlex.quote(part) for part in _PORT.split(word)) for word in command)
    return " ".join(word or "''" for word in words)


def _rejoined(command: str) -> str:
    """Mends a command that was pasted over several lines, whichever of YAML's styles holds it."""

    def joined(found: re.Match[str]) -> str:
        line = found.string[: found.start()].rpartition("\n")[2]
        return found[0] if _COMMENT.search(line) else " "

    return _BREAK_BEFORE_AN_OPTION.sub(joined, _STRAY_BACKSLASH.sub("", command))


_Command = Annotated[
    str,
    Kind(
        "a line for bash, such as vllm serve Qwen/Qwen3-32B --host 127.0.0.1 --port $PORT, or its arguments",
        written=lambda: str | Arguments,
        read=_as_line,
    ),
]
_UrlPath = Annotated[str, Kind("a path, such as /health", pattern=r"^/[!-~]*$(?!\n)")]


@dataclass(frozen=True)
class ModelServer:
    """One entry of `servers`. `placement` has those fields of a `Placement` that the entry sets."""

    expected: ClassVar = "a server's settings, such as {command: bash serve.sh $PORT, gpus: 2}"

    command: _Command = key("It runs in the project's folder, and must listen at 127.0.0.1 on `$PORT`.")
    gpus: Annotated[int, whole(minimum=0)] = key("The GPUs of one replica.", 0)
    cpus: Positive = key("The CPUs of one replica's job.", 4)
    memory_mb: Megabytes = key("The memory of one replica's job.", 32 * 1024, name="memory")
    seconds: Seconds = key(
        "The wall time of one job. Another job takes over in time.", 12 * 3600, name="time"
    )
    replicas: Positive = key("The most copies of the server that share the runs.", 1)
    before_job: ShellCommands = key("Bash commands that run after the site's, and are not pinned.", [])
    passthrough_env: Annotated[list[Variable], Kind("a list of variable names, such as [HF_TOKEN]")] = key(
        "Variables of `.env` that the server gets, and no agent. Their values are masked.", []
    )
    health: _UrlPath = key("The path that answers with status 200 once the model is loaded.", "/health")
    start_seconds: Seconds = key("How long the model may take to load.", 1800, name="start_time")
    hang_seconds: Seconds = key("How long it may send nothing while requests wait.", 1800, name="hang_time")
    idle_seconds: Seconds = key(
        "How long it lives on without a controller, once no run is at work on it.", 180, name="idle_time"
    )
    placement: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def more_keys() -> list[type]:
        return [Placement]

    @property
    def pin(self) -> str:
        """Returns the command, whichever way it is broken into lines."""
        return " ".join(self.command.replace("\\\n", " ").split())

    def scripts(self, project: Path) -> list[str]:
        """Lists the paths of the scripts, templates and settings that the command names."""
        words = (word for word in _WORD.findall(self.command) if word.endswith(_SCRIPT_SUFFIXES))
        return [os.path.normpath(project / os.path.expanduser(word)) for word in words]

    def anywhere(self) -> "ModelServer":
        """Returns it without the settings that hold only on this site."""
        return replace(self, placement={}, before_job=[])

    def allocation(self, site: Site) -> Allocation:
        size = {"gpus": self.gpus, "cpus": self.cpus, "memory_mb": self.memory_mb, "seconds": self.seconds}
        kinds = ["all", "gpu"] if self.gpus else ["all"]
        return layered(*(site.jobs.get(kind, {}) for kind in kinds), self.placement, size)


def load_servers(entries: dict[str, Any], project: Path) -> dict[str, ModelServer]:
    return {
        name: from_file(
            ModelServer, entry, project, placement=load_job(entry, f"servers.{name}", project, Placement)
        )
        for name, entry in entries.items()
    }


def server_values(servers: dict[str, ModelServer]) -> dict[str, Any]:
    """Undoes `load_servers`."""
    return {name: to_file(one) | written_fields(Placement, one.placement) for name, one in servers.items()}


def problems(servers: dict[str, ModelServer], agents: Iterable["Agent"]) -> Iterator[str]:
    """Finds the mistakes that would otherwise show only after a model has been loaded."""
    from sciworld_lib.config.validation import nearest

    for name, server in servers.items():
        yield from _command_problems(f"servers.{name}.command", server.command)
        for variable, option in _GIVEN.findall("\n".join([*server.before_job, server.command])):
            if is_secret(variable or option.upper().replace("-", "_")):
                yield (
                    f"servers.{name} sets {variable or '--' + option}, which looks like a secret and "
                    f"would be stored. Put it in .env, and name it in servers.{name}.passthrough_env."
                )
    for agent in agents:
        setting = agent.label if agent.label == "writeup.agent" else f"agents.{agent.label}"
        if not agent.server:
            continue
        if agent.server not in servers:
            hint = nearest(agent.server, servers) or " Add it there."
            yield f"{setting}.server is {agent.server!r}, which is not under servers.{hint}"
            continue
        if agent.base_url or agent.api_key_env:
            other = "base_url" if agent.base_url else "api_key_env"
            yield f"{setting} has both server and {other}. Remove one: the sweep makes address and key."
        words = _WORD.findall(servers[agent.server].command)
        if agent.model in words and agent.served.model not in words:
            yield (
                f"{setting}.model is read as PROVIDER/MODEL, so the server would be asked for "
                f"{agent.served.model}. Write lab/{agent.model}."
            )


def _command_problems(setting: str, command: str) -> Iterator[str]:
    if _OPTION_AFTER_A_COMMENT.search(command):
        yield f"{setting} has a comment among its options, which would cut them off. Move it above the key."
    if not _PORT.search(command):
        yield (
            f"{setting} does not use $PORT, which the sweep chooses. Add --port $PORT, "
            "or give $PORT to your script as an argument."
        )
    if _OPEN_HOST.search(command) or (_VLLM.search(command) and not _MAY_NAME_A_HOST.search(command)):
        yield f"{setting} would open the server to the whole network. Write --host 127.0.0.1: runs reach it."
    if _KEY_OPTION.search(command):
        yield f"{setting} has a key among its arguments, where `ps` shows it. Remove it: the sweep makes one."
