"""Gemini CLI."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

from sciworld_lib.agents.adapters import (
    EVERY_MODEL_KEY,
    PROGRAMS,
    RETRIES,
    WEEK_MS,
    WEEK_SECONDS,
    ModelCli,
    fixed_effort_problems,
)
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.config.agent import Agent
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.process import Process

_SIGNALS = PROGRAMS / "gemini_signals.js"
_UNKNOWN_SESSION = 42
# Otherwise it starts Node a second time, with a larger heap.
_ONE_PROCESS = {"GEMINI_CLI_NO_RELAUNCH": "true"}
_FLASH = "gemini-*flash*"
_OF_ALIAS = {
    "pro": ("gemini-*pro*",),
    "flash": ("gemini-*flash", "gemini-*flash-preview"),
    "flash-lite": ("gemini-*flash-lite*",),
}
# It takes every model but Gemma 4 to have this window, and compresses at a share of that.
_USUAL_WINDOW = 1_048_576
_WINDOW_OF_GEMMA = 256_000
_USUAL_SHARE = 0.5
_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {
        "enableAutoUpdate": False,
        "enableAutoUpdateNotification": False,
        "maxAttempts": 1 + RETRIES,
        "sessionRetention": {"enabled": False},
    },
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    # The first .env above the workspace holds every agent's keys.
    "advanced": {"ignoreLocalEnv": True},
}


class Gemini(ModelCli):
    rank = 3
    program = "gemini"
    takes = EVERY_MODEL_KEY
    state_variables = ("GEMINI_CLI_HOME",)
    version_env = _ONE_PROCESS
    provider = "google"
    cloud_switches = ("GOOGLE_GENAI_USE_VERTEXAI",)
    writes_folder_name = True
    first_prompt = 13_000
    version = "GEMINI_VERSION=0.72.0"
    installation = 'with_node gemini "@google/gemini-cli@$GEMINI_VERSION"'
    _has_answer = False

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        return fixed_effort_problems(key, agent)

    @classmethod
    def own_models(cls, agent: Agent) -> tuple[str, ...]:
        name = _name_of(agent)
        if name.startswith("auto"):
            return ("gemini-*",)
        return _OF_ALIAS.get(name, (name, f"{name}-customtools"))

    @classmethod
    def helper_models(cls, agent: Agent) -> tuple[str, ...]:
        """Allows Flash, which checks for loops, mends edits and searches the web."""
        return (_FLASH,)

    @classmethod
    def stand_ins(cls, agent: Agent) -> tuple[str, ...]:
        """Returns the models that it asks unbidden: newer ones for older ones, and Pro for some work."""
        name = _name_of(agent)
        if name.startswith("auto") or name in _OF_ALIAS:
            return ()
        return ("gemini-*pro*",) if "-pro" in name else ("gemini-*",)

    @staticmethod
    def folder_name(workspace: str) -> str:
        return hashlib.sha256(os.fsencode(workspace)).hexdigest()

    def command(self) -> Command:
        agent = self.setting.agent
        servers = bridges(self.setting)
        tools = {
            "exclude": [] if agent.web_search else ["google_web_search", "web_fetch"],
            # An experiment can be silent for hours.
            "shell": {"inactivityTimeout": WEEK_SECONDS},
        }
        mcp = {name: bridge.entry() | {"trust": True} for name, bridge in servers.items()}
        own = {"tools": tools, "mcpServers": mcp, "model": self._compression()}
        self.store(".gemini/settings.json", _SETTINGS | own)
        place_skills(self.setting, "gemini/.gemini/skills")
        argv = ["gemini", "--output-format", "stream-json", "--yolo", "--skip-trust"]
        if agent.served.model:
            argv += ["--model", agent.served.model]
        if self.setting.conversation:
            argv += ["--resume", self.setting.conversation]
        env = _ONE_PROCESS | {"GEMINI_CLI_HOME": self.home, "NO_COLOR": "1"}
        # This also sets how long it waits for the next part of a stream.
        env["GEMINI_API_HEADERS_TIMEOUT_MS"] = str(WEEK_MS)
        command = Command(argv, env | self.ticket.variables(self.api), host_files=(_SIGNALS,))
        return with_bridges(command, self.setting, servers)

    def final_env(self, env: dict[str, str]) -> dict[str, str]:
        return env | {"NODE_OPTIONS": f'--require "{_SIGNALS}" {env.get("NODE_OPTIONS", "")}'}

    def _compression(self) -> dict[str, float]:
        if not (window := self._window):
            return {}
        is_gemma = _name_of(self.setting.agent).startswith("gemma-4")
        share = window.threshold / (_WINDOW_OF_GEMMA if is_gemma else _USUAL_WINDOW)
        return {"compressionThreshold": min(share, _USUAL_SHARE)}

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "init", "session_id": str(conversation)}:
                self.conversation = conversation
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                self._has_answer = True
                self._hold(event, piece)
                return None
            case {"type": "error", "message": str(message)}:
                if message.startswith("Loop detected"):
                    self._ending = Ending("looped", "Gemini CLI found that the model repeats itself")
                return self._after_held(f"({message})")
            case {"type": "result", "status": "success", "stats": {"total_tokens": 0}} if not (
                self._has_answer or self.tool_uses
            ):
                # It declines to send what it expects to overflow, and calls that a success.
                self._ending = Ending("context_full", "it ended without asking the model")
            case {"type": "result", "status": "success"}:
                self._ending = self._ending or Ending("finished")
            case {"type": "result", "error": {"message": str(message)}} if "ontext window" in message:
                self._ending = Ending("context_full", message)
        return self._after_held(self.render(event))

    def ending(self, process: Process) -> Ending | None:
        if self.setting.conversation and not self.conversation and process.status == _UNKNOWN_SESSION:
            return Ending("conversation_lost", process.last_words)
        return self._ending

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "message", "role": "assistant", "content": str(text)}:
                return [Entry("text", text)]
            case {"type": "tool_use", "tool_name": str(name), "parameters": dict(arguments)}:
                return [call(name, event.get("tool_id"), arguments)]
            case {"type": "tool_result"}:
                text = str(event.get("output") or event.get("error") or "")
                return [Entry("result", text, id=str(event.get("tool_id")))]
        return []


def _name_of(agent: Agent) -> str:
    return (agent.served.model or "auto").removeprefix("models/")
