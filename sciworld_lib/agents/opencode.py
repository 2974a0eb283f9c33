"""OpenCode."""

import json
from collections.abc import Iterator
from typing import Any

from sciworld_lib.agents.adapters import EVERY_MODEL_KEY, WEEK_MS, ModelCli, thinking_problems
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.providers import COMPATIBLE
from sciworld_lib.files import guarded
from sciworld_lib.gateway.providers import PROVIDERS
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.process import Process

_FOLDERS = {f"XDG_{kind.upper()}_HOME": kind for kind in ("data", "config", "state", "cache")}
# What the agent's commands install or download belongs in the workspace, where it is frozen.
_SHELL = f'#!/bin/sh\nunset {" ".join(_FOLDERS)}\nexec bash "$@"\n'
_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "PROJECT_CONFIG")
_WITH_PLUGIN_KIT = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
_VERSIONS = {"anthropic": "/v1", "google": "/v1beta"}
_TOOL_MS = 3_600_000
_MOST_RESERVED = 20_000  # It compacts when only the room for an answer, or this, is left of the input.


class OpenCode(ModelCli):
    rank = 4
    program = "opencode"
    takes = EVERY_MODEL_KEY
    search_hosts = ("mcp.exa.ai", "search.parallel.ai")
    first_prompt = 8_500
    version = "OPENCODE_VERSION=1.19.5"
    installation = """
        from_npm "opencode-$platform@$OPENCODE_VERSION"
        ln -s "$modules/opencode-$platform/bin/opencode" /usr/local/bin/opencode
        opencode --version
    """
    _has_stopped = False
    _usual_status = 0

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        return thinking_problems(key, agent)

    @classmethod
    def own_models(cls, agent: Agent) -> tuple[str, ...]:
        """Adds the model's real name, since OpenCode's list names a fast mode as a model of its own."""
        names = super().own_models(agent)
        return (*names, *(name.removesuffix("-fast") for name in names if agent.served.api != COMPATIBLE))

    def command(self) -> Command:
        agent = self.setting.agent
        servers = bridges(self.setting)
        state = self.setting.sandbox.cli_state_folder
        web = "allow" if agent.web_search else "deny"
        guarded.write(state, "opencode/shell/bash", _SHELL.encode(), 0o755)
        place_skills(self.setting, "opencode/skills")
        # Unless it seems to be there, every start fetches the kit for plugins, which are off.
        guarded.make_folder(state, "opencode/config/opencode/node_modules")
        self.store("config/opencode/package-lock.json", _WITH_PLUGIN_KIT)
        config = {
            "provider": {self.api: self._provider(self.api)},
            "permission": {"webfetch": web, "websearch": web},
            "mcp": {
                label: {"type": "local", "command": bridge.argv, "timeout": _TOOL_MS}
                for label, bridge in servers.items()
            },
            "skills": {"paths": [f"{self.home}/skills"] if agent.skills else []},
            "shell": f"{self.home}/shell/bash",
            "share": "disabled",
            # It would copy the workspace after every step.
            "snapshot": False,
        }
        env = {variable: f"{self.home}/{kind}" for variable, kind in _FOLDERS.items()}
        env |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in _OFF}
        if agent.web_search:
            env["OPENCODE_ENABLE_EXA"] = "1"
        if agent.output_limit:
            env["OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX"] = str(agent.output_limit)
        env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config)} | self.ticket.variables(self.api)
        # Without a title it asks another model for one.
        argv = ["opencode", "run", "--title", "research", "--format", "json", "--auto", "--pure"]
        argv += ["--thinking", "--model", f"{self.api}/{agent.served.model}"]
        if agent.effort:
            argv += ["--variant", agent.effort]
        if self.setting.conversation:
            argv += ["--session", self.setting.conversation]
        return with_bridges(Command(argv, env), self.setting, servers)

    def _provider(self, name: str) -> dict[str, Any]:
        agent = self.setting.agent
        options: dict[str, Any] = {"headerTimeout": WEEK_MS, "chunkTimeout": WEEK_MS}
        options |= {"apiKey": f"{{env:{PROVIDERS[name].keys[0]}}}"}
        options["baseURL"] = self.ticket.url(name) + _VERSIONS.get(name, "")
        # It refuses a model that is newer than its own list, unless the config names it.
        model: dict[str, Any] = {}
        if name == COMPATIBLE and agent.effort:
            model["variants"] = {agent.effort: {"reasoningEffort": agent.effort}}
        if window := self._window:
            most_input = window.threshold + min(window.output, _MOST_RESERVED)
            model["limit"] = {"context": window.size, "input": most_input, "output": window.output}
        package = {"npm": "@ai-sdk/openai-compatible"} if name == COMPATIBLE else {}
        return package | {"options": options, "models": {agent.served.model: model}}

    def read(self, event: dict[str, Any]) -> str | None:
        if isinstance(conversation := event.get("sessionID"), str):
            self.conversation = self.conversation or conversation
        match event:
            case {"type": "step_start"}:
                self._has_stopped = False
            case {"type": "step_finish", "part": dict(part)}:
                self._has_stopped = part.get("reason") != "tool-calls"
            case {"type": "error", "error": {"name": str(name), "data": dict(data)}}:
                # It exits with 1 after any error, even an overflow that it got over by compacting.
                self._has_stopped = False
                self._usual_status = 1
                return f"({name}: {data.get('responseBody') or data.get('message')})"
        return self.render(event)

    def read_text(self, text: str) -> None:
        if self.conversation is None and "Session not found" in text:
            self._ending = Ending("conversation_lost", "OpenCode has no such session")

    def ending(self, process: Process) -> Ending | None:
        """Goes by the last step and the exit status, since OpenCode has no last event."""
        is_finished = self._has_stopped and process.status in (0, self._usual_status)
        return self._ending or (Ending("finished") if is_finished else None)

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "text" | "reasoning" as kind, "part": {"text": str(text)}} if text:
                return [Entry(kind, text)]
            case {"type": "tool_use", "part": {"tool": str(name), "state": {"input": dict(arguments)}}}:
                state = event["part"]["state"]
                identity = str(event["part"].get("callID"))
                output = str(state.get("output") or state.get("error") or "")
                return [call(name, identity, arguments), Entry("result", output, id=identity)]
        return []
