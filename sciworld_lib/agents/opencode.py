"""OpenCode."""

import json
import os
from contextlib import closing, suppress
from typing import Any

from sciworld_lib.agents.base import Ending, Step, TurnSetting, call
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.agents.failures import provider_failure
from sciworld_lib.agents.hosted import Hosted, counts
from sciworld_lib.agents.providers import COMPATIBLE, provider
from sciworld_lib.agents.recent import Recent
from sciworld_lib.files import guarded
from sciworld_lib.records.usage import Usage
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.process import Process

_DATABASE = "opencode/data/opencode/opencode.db"
_FINISHED_STEPS = """
    select part.rowid, part.id, part.data, json_extract(message.data, '$.modelID')
    from part left join message on message.id = part.message_id
    where part.rowid > ? and json_extract(part.data, '$.type') = 'step-finish' order by part.rowid
"""
_FOLDERS = {f"XDG_{kind.upper()}_HOME": kind for kind in ("data", "config", "state", "cache")}
# What the agent's commands install or download belongs in the workspace, where it is frozen.
_SHELL = f'#!/bin/sh\nunset {" ".join(_FOLDERS)}\nexec bash "$@"\n'
_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "PROJECT_CONFIG")
_WITH_PLUGIN_KIT = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
_VERSIONS = {"anthropic": "/v1", "google": "/v1beta"}
_TOOL_MS = 3_600_000
# Where compacting doesn't help, it would go on compacting for ever.
_OVERFLOWS = 3


class OpenCode(Hosted):
    program = "opencode"

    def __init__(self, setting: TurnSetting) -> None:
        super().__init__(setting)
        self._counted = Recent[None]()
        self._changed: object = None
        self._has_stopped = False
        self._usual_status = 0
        self._overflows = 0  # since it last used a tool

    def command(self) -> Command:
        agent, servers = self.setting.agent, bridges(self.setting)
        name, state = provider(agent), self.setting.sandbox.cli_state_folder
        web = "allow" if agent.web_search else "deny"
        guarded.write(state, "opencode/shell/bash", _SHELL.encode(), 0o755)
        place_skills(self.setting, "opencode/skills")
        # Unless it seems to be there, every start fetches the kit for plugins, which are off.
        guarded.make_folder(state, "opencode/config/opencode/node_modules")
        self._store("config/opencode/package-lock.json", _WITH_PLUGIN_KIT)
        config = {
            "provider": {name: self._provider(name)},
            "permission": {"webfetch": web, "websearch": web},
            "mcp": {
                label: {"type": "local", "command": bridge.argv, "timeout": _TOOL_MS}
                for label, bridge in servers.items()
            },
            "skills": {"paths": [f"{self._home}/skills"] if agent.skills else []},
            "shell": f"{self._home}/shell/bash",
            "share": "disabled",
            # Its own copy of the workspace after every step.
            "snapshot": False,
        }
        env = {variable: f"{self._home}/{kind}" for variable, kind in _FOLDERS.items()}
        env |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in _OFF}
        env |= {"OPENCODE_ENABLE_EXA": "1"} if agent.web_search else {}
        env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config)} | self._signed_in()
        # Without a title it asks another model for one, and does not report the cost.
        argv = ["opencode", "run", "--title", "research", "--format", "json", "--auto", "--pure"]
        argv += ["--thinking", "--model", f"{name}/{agent.model_name}"]
        argv += ["--variant", agent.effort] if agent.effort else []
        argv += ["--session", self.setting.conversation] if self.setting.conversation else []
        return with_bridges(Command(argv, env), self.setting, servers)

    def _provider(self, name: str) -> dict[str, Any]:
        agent = self.setting.agent
        options = {"apiKey": f"{{env:{self.access(agent).keys[0]}}}"}
        if self._base_url:
            options["baseURL"] = self._base_url + _VERSIONS.get(name, "")
        # It refuses a model that is newer than its own list, unless the config names it.
        model: dict[str, Any] = {}
        if name == COMPATIBLE and agent.effort:
            model["variants"] = {agent.effort: {"reasoningEffort": agent.effort}}
        package = {"npm": "@ai-sdk/openai-compatible"} if name == COMPATIBLE else {}
        return package | {"options": options, "models": {agent.model_name: model}}

    def read(self, event: dict[str, Any]) -> str | None:
        if isinstance(conversation := event.get("sessionID"), str):
            self.conversation = self.conversation or conversation
        match event:
            case {"type": "tool_use"}:
                self._overflows = 0
            case {"type": "step_start"} if not self.is_hopeless:
                # It says nothing of a command until that has ended.
                self.progress += 1
                self.is_asking, self._has_stopped, self._ending = False, False, None
            case {"type": "step_finish", "part": dict(part)}:
                self.is_asking, self._has_stopped = True, part.get("reason") != "tool-calls"
                self._count_step(str(part.get("id")), part, None)
            case {"type": "error", "error": {"name": str(name), "data": dict(data)}}:
                message = f"{name}: {data.get('responseBody') or data.get('message')}"
                ending = provider_failure(message, data.get("statusCode"))
                if name == "APIError" or ending.kind != "outage":
                    self._ending = ending
                # It exits with 1 after any error, even an overflow that it got over by compacting.
                self._usual_status = 1
                self._overflows += ending.kind == "context_full"
                self._has_stopped, self.is_hopeless = False, self.is_hopeless or self._overflows >= _OVERFLOWS
                return f"({message})"
        return self._render(event)

    def read_text(self, text: str) -> None:
        if self.conversation is None and "Session not found" in text:
            self._ending = Ending("conversation_lost", "OpenCode has no such session")

    def ending(self, process: Process) -> Ending | None:
        """It has no last event."""
        is_finished = self._has_stopped and process.status in (0, self._usual_status)
        return self._ending or (Ending("finished") if is_finished else None)

    def poll(self) -> None:
        """The output lacks the requests of sub-agents. The database has them."""
        import sqlite3

        state = self.setting.sandbox.cli_state_folder
        files = [name for name in (_DATABASE, f"{_DATABASE}-wal") if os.path.lexists(state / name)]
        if not files or not all(guarded.is_real(state, name) for name in files):
            return
        with suppress(OSError, sqlite3.Error):
            changed = [
                (status.st_mtime_ns, status.st_size) for status in map(os.stat, map(state.joinpath, files))
            ]
            if changed == self._changed:
                return
            address = f"{(state / _DATABASE).absolute().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, timeout=0.2, uri=True)) as database:
                rows = database.execute(_FINISHED_STEPS, [self.cursor.get(_DATABASE, 0)]).fetchall()
            self._changed = changed
            for self.cursor[_DATABASE], step, part, model in rows:
                with suppress(guarded.Refused):
                    self._count_step(step, guarded.parse_object(str(part).encode(), "the step"), model)

    def _count_step(self, step: str, part: dict[str, Any], model: object) -> None:
        if isinstance(tokens := part.get("tokens"), dict) and self._counted.is_new(step):
            fresh, output, reasoning = counts(tokens, "input", "output", "reasoning")
            read, written = counts(tokens.get("cache"), "read", "write")
            self._count(model, Usage(fresh, output + reasoning, read, written, requests=1))

    @staticmethod
    def steps(event: dict[str, Any]) -> list[Step]:
        match event:
            case {"type": "text" | "reasoning" as kind, "part": {"text": str(text)}} if text:
                return [Step(kind, text)]
            case {"type": "tool_use", "part": {"tool": str(name), "state": {"input": dict(arguments)}}}:
                state, identity = event["part"]["state"], str(event["part"].get("callID"))
                output = str(state.get("output") or state.get("error") or "")
                return [call(name, identity, arguments), Step("result", output, id=identity)]
        return []
