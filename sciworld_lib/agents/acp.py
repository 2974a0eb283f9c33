"""Agents that speak the Agent Client Protocol. programs/acp_client drives them, and prints the events."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from sciworld_lib.agents import mailbox
from sciworld_lib.agents.adapters import PROGRAMS, ModelCli, cli_programs, on_host
from sciworld_lib.agents.equipment import bridges, with_bridges
from sciworld_lib.agents.plain import model_variables
from sciworld_lib.config.agent import MODEL_KEYS, Agent
from sciworld_lib.config.keys import Kind, key, texts_by_name
from sciworld_lib.config.providers import names_a_server
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.network import NETWORK
from sciworld_lib.sandboxes.process import Process
from sciworld_lib.text import one_line

_CLIENT = PROGRAMS / "acp_client"
_MAIN = "import sys; sys.path.append(sys.argv.pop(1)); from acp_client import client; client.main()"
CLIENT_ARGUMENTS = ("-I", "-S", "-c", _MAIN, str(PROGRAMS))  # Python starts the client with these.
MAILBOX_LIMIT = 2**20
_HANDSHAKE_SECONDS = 300
_NEEDS_LOGIN = -32000
_STOPS = {
    "end_turn": Ending("finished"),
    "max_turn_requests": Ending("finished", "it reached its own limit on the requests of a turn"),
    "max_tokens": Ending("cut_off", "the agent reached its limit on tokens"),
    "refusal": Ending("refused", "the agent refused to go on"),
}
# These steps fail in the same way however often they are tried.
_SETTING_UP = ("start", "session/set_mode", "session/set_config_option")
_TOOL_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "switch_mode", "other")
_FETCH = "web_fetch"  # The audit knows a web tool by its name.
# An agent may start an MCP server with no variables but those that it is told to.
_FOR_SERVERS = ("PATH", "HOME", "TMPDIR", "LANG", *NETWORK)
_OF_THE_MODEL = ("SCIWORLD_MODEL", "SCIWORLD_MODEL_URL", "SCIWORLD_MODEL_KEY")


class AcpCli(ModelCli):
    """The base of a CLI that speaks the protocol. A subclass says how its agent is started."""

    # A call that has only a title is named by its kind.
    outlined_calls = (*_TOOL_KINDS, _FETCH)
    _auth_methods: tuple[str, ...] = ()

    def driven(
        self, agent: Command, auth_method: str | None = None, options: dict[str, str] | None = None
    ) -> Command:
        """Returns the command that starts the `agent`, gives it the MCP servers, and takes one turn."""
        setting = self.setting
        sandbox = setting.sandbox
        servers = bridges(setting)
        plan = {
            "command": agent.argv,
            "env": list(setting.agent.env),
            "cwd": sandbox.home,
            "conversation": setting.conversation,
            "servers": [
                {"name": name, "argv": bridge.argv, "variables": [*bridge.variables, *_FOR_SERVERS]}
                for name, bridge in servers.items()
            ],
            "mailbox": mailbox.path_in(sandbox),
            "auth_method": auth_method,
            "options": options or {},
            # A hang is told as such, before the turn counts as idle.
            "patience": min(_HANDSHAKE_SECONDS, sandbox.sweep.recovery.idle / 2),
        }
        self.store("turn.json", plan)
        command = replace(
            agent,
            argv=[sandbox.python, *CLIENT_ARGUMENTS, f"{self.home}/turn.json"],
            env=agent.env | {"SCIWORLD_STATE": self.home},
            host_files=(*sorted(_CLIENT.glob("*.py")), *agent.host_files),
            programs=(agent.argv[0], *agent.programs),
        )
        return with_bridges(command, setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "alive"}:
                self.progress += 1
                return None
            case {"type": "agent", "version": version, "auth_methods": list(methods)}:
                self.reported_version = one_line(str(version or ""), 100)
                self._auth_methods = tuple(map(str, methods))
                # Only the gateway can show that a message has arrived.
                if event.get("is_steerable") and self.setting.agent.has_model:
                    self.mailbox_limit = MAILBOX_LIMIT
            case {"type": "conversation", "id": str(conversation)}:
                self.conversation = conversation
            case {"type": "stopped", "reason": reason}:
                unusual = Ending("crashed", f"the agent ended its turn with the reason {reason!r}")
                self._ending = _STOPS.get(str(reason), unusual)
            case {"type": "failed", "step": str(step), "message": str(message), "code": code}:
                self._ending = self._failure(step, one_line(message, 600).rstrip("."), code)
                return f"({step}: {one_line(message, 2000)})"
        return self.render(event)

    def _failure(self, step: str, message: str, code: object) -> Ending | None:
        if step == "exit":
            return None
        if step == "resume":
            return Ending("conversation_lost", message)
        if code == _NEEDS_LOGIN or step == "authenticate":
            methods = ", ".join(self._auth_methods) or "none"
            return Ending("auth", f"the agent wants a login ({message}); its auth methods are: {methods}")
        if step in _SETTING_UP:
            return Ending("never_started", message if step == "start" else f"{step}: {message}")
        # The protocol has no code for a provider's trouble, which only the gateway could tell from a crash.
        is_passing = step == "session/prompt" and self.setting.agent.is_unmetered
        return Ending("outage" if is_passing else "crashed", f"{step}: {message}")

    def ending(self, process: Process) -> Ending | None:
        if self._ending and self._ending.kind == "crashed" and process.last_errors:
            return replace(self._ending, reason=f"{self._ending.reason}; {process.last_errors}")
        return self._ending

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "text" | "reasoning" as kind, "text": str(text)}:
                return [Entry(kind, text)]
            case {"type": "call", "id": identity, "title": str(title), "input": given}:
                return [_call(_tool_of(event), identity, title, given)]
            case {"type": "result", "id": identity, "text": str(text)}:
                return [Entry("result", text, _tool_of(event), str(identity))]
        return []


def _tool_of(event: dict[str, Any]) -> str:
    kind = event.get("kind")
    if kind == "fetch":
        return _FETCH
    return str(event.get("name") or (kind if kind in _TOOL_KINDS else "other"))


def _call(tool: str, identity: object, title: str, given: object) -> Entry:
    match given:
        case dict() if isinstance(given.get("command"), list):
            return call(tool, identity, given | {"command": shlex.join(map(str, given["command"]))})
        case dict():
            return call(tool, identity, given)
        case None:
            return Entry("call", title, tool, str(identity), {"title": title})
    return Entry("call", str(given), tool, str(identity), {"input": given})


_SessionOptions = Annotated[
    dict[str, str], texts_by_name("its options by their ids, such as {mode: yolo}", str)
]
_Hosts = Annotated[
    list[Annotated[str, Kind("a host's name, such as api.example.org", pattern=r"^[\w*.-]+(:\d+)?$")]],
    Kind("a list of hosts, such as [api.example.org]"),
]


class UsersAgent(AcpCli):
    """Drives the agent that the user's `command` starts. The gateway meters it if it has a `model`."""

    rank = 13
    takes = (*MODEL_KEYS, "command", "mcp")
    runs_command = True
    runs_claude_code = True
    placeholders = (*_OF_THE_MODEL, "SCIWORLD_STATE")

    @dataclass(frozen=True)
    class Options:
        auth_method: Annotated[str, Kind("the id of one of its auth methods", minLength=1)] | None = key(
            "The method with which it is told to sign in.", None
        )
        session_options: _SessionOptions | None = key("The options to set in each of its sessions.", None)
        hosts: _Hosts | None = key("Without a `model`: the hosts at which it asks its own.", None)

    @classmethod
    def is_metered(cls, model: str | None) -> bool:
        return bool(model)

    @classmethod
    def model_hosts(cls, agent: Agent) -> tuple[str, ...]:
        return tuple(agent.options.get("hosts", ()))

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        if not agent.command:
            yield f"{key}.command is missing. Expected a list such as [gemini, --acp]."
        if agent.model and agent.options.get("hosts"):
            yield f"{key} has both hosts and a model, which it must ask through the gateway. Remove one."
        texts = json.dumps([agent.command, agent.env, agent.options])
        for name in sorted(set(re.findall(r"\$\{?(SCIWORLD_MODEL\w*)", texts))):
            if name not in _OF_THE_MODEL:
                yield f"{key} names {name}, which is never set. Expected one of {', '.join(_OF_THE_MODEL)}."
            elif not agent.model:
                yield f"{key} names {name}, but {key}.model is missing. Name the model."
        for name, value in agent.env.items():
            if names_a_server([name]) and "SCIWORLD_MODEL_URL" in value:
                yield f"{key}.env.{name} would be taken for the model's server. Remove it: it is set for you."

    def command(self) -> Command:
        sandbox = self.setting.sandbox
        argv, files = on_host(sandbox.sweep.project, self.setting.agent.command)
        env = model_variables(self.setting)
        agent = Command(argv, env, host_files=tuple(files), programs=cli_programs())
        return self.driven(agent, self.options.auth_method, self.options.session_options)
