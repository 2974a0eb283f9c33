"""Puts an agent's skills and MCP servers where its CLI finds them, anew for each turn."""

import json
import re
import shlex
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sciworld_lib.agents.adapters import PROGRAMS, TurnSetting, on_host
from sciworld_lib.config.equipment import Server
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sandboxes.base import Command, Sandbox

# A server's variable goes under another name, so that the CLI never takes it for a key of its own.
ALIAS = "SCIWORLD_MCP_"
_BRIDGE = PROGRAMS / "mcp_bridge.py"


@dataclass(frozen=True)
class Bridge:
    """A stdio server that stands for one of the config's. The CLI must pass `variables` on to it."""

    argv: list[str]
    variables: list[str]
    files: list[Path]

    def entry(self) -> dict[str, object]:
        """Describes the server in the form that most CLIs read."""
        env = {name: f"${{{name}}}" for name in self.variables}
        return {"command": self.argv[0], "args": self.argv[1:], "env": env}


def for_bridge(variables: dict[str, str]) -> dict[str, str]:
    """Renames the variables for the bridge, and percent-encodes them, since Gemini CLI expands a `$`."""
    return {
        ALIAS + name: re.sub(r"[$%\\]", lambda found: f"%{ord(found[0]):X}", value)
        for name, value in variables.items()
    }


def place_skills(setting: TurnSetting, folder: str, root: Path | None = None) -> None:
    """Copies the skills to `folder`, in place of those of an earlier turn's agent.

    The folder is below `root`, which by default is the CLI's state.
    """
    state = root or setting.sandbox.cli_state_folder
    store = DataFolder(setting.sandbox.sweep.records_dir).skills
    if guarded.is_real(state, folder):
        for earlier in (state / folder).glob("[!.]*"):
            guarded.remove(earlier)
    for skill in setting.agent.skills:
        if not skill.digest or not (store / skill.digest).is_dir():
            raise HarnessError(f"the skill {skill.name} is not in {store}; call the sweep again", retry=False)
        shutil.copytree(store / skill.digest, guarded.clear(state, f"{folder}/{skill.name}"))


def bridges(setting: TurnSetting) -> dict[str, Bridge]:
    """Sets up a bridge for each server that this turn's role may use."""
    servers = setting.agent.mcp.items()
    return {
        name: bridge_to(name, one, setting.sandbox) for name, one in servers if setting.role in one.expose_to
    }


def bridge_to(name: str, server: Server, sandbox: Sandbox) -> Bridge:
    command, files = on_host(sandbox.sweep.project, server.command)
    plan = asdict(server) | {"name": name, "command": command}
    guarded.write(sandbox.cli_state_folder, f"mcp/{name}.json", json.dumps(plan).encode())
    python = f"{sandbox.home}/.venv/bin/python"
    file = f"{sandbox.cli_state}/mcp/{name}.json"
    variables = [ALIAS + variable for variable in server.variables]
    return Bridge([python, "-I", "-S", str(_BRIDGE), file], variables, [_BRIDGE, *files])


def with_bridges(command: Command, setting: TurnSetting, servers: dict[str, Bridge]) -> Command:
    """Adds the servers to a command. Each is tried first, since a CLI would work on without one."""
    if not servers:
        return command
    wanted = {name for bridge in servers.values() for name in bridge.variables}
    env = {name: value for name, value in setting.tool_variables.items() if name in wanted}
    env["SCIWORLD_FIRST"] = " && ".join(shlex.join([*bridge.argv, "--try"]) for bridge in servers.values())
    files = dict.fromkeys([*command.host_files, *(file for one in servers.values() for file in one.files)])
    return replace(command, env=command.env | env, host_files=tuple(files))
