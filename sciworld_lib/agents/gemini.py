"""Gemini CLI."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sciworld_lib.agents.base import Ending, Step, TurnSetting, call
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.agents.failures import provider_failure
from sciworld_lib.agents.hosted import Hosted, counts
from sciworld_lib.agents.prices import priced
from sciworld_lib.agents.recent import Recent
from sciworld_lib.files import guarded
from sciworld_lib.records.usage import Usage
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.process import MAX_LINE, Process

_SESSIONS = "gemini/.gemini/tmp"
_UNKNOWN_SESSION = 42
# It exits with the HTTP status modulo 256, and its message has none.
_STATUSES = {status % 256: status for status in (400, 401, 402, 403, 404, 429, 500, 502, 503, 504)}
_RETRY = re.compile(r"Attempt \d+ failed")
_WEEK = 7 * 24 * 3600
_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {
        "enableAutoUpdate": False,
        "enableAutoUpdateNotification": False,
        "maxAttempts": 2,
        "sessionRetention": {"enabled": False},
    },
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    # The first .env above the workspace holds every agent's keys.
    "advanced": {"ignoreLocalEnv": True},
}


class Gemini(Hosted):
    program = "gemini"

    def __init__(self, setting: TurnSetting) -> None:
        super().__init__(setting)
        self._counted = Recent[None]()
        self._read_to: dict[str, int] = {}
        self._running = Recent[None]()
        self._total = Usage()  # its own, at the end
        self._error: str | None = None

    @property
    def usage(self) -> Usage:
        """Its own total also has the requests that are in no session file, such as compression."""
        if self._total.tokens > self._usage.tokens:
            return replace(self._total, requests=max(self._usage.requests, 1))
        return self._usage

    def command(self) -> Command:
        agent, servers = self.setting.agent, bridges(self.setting)
        tools = {
            "exclude": [] if agent.web_search else ["google_web_search", "web_fetch"],
            # An experiment can be silent for hours.
            "shell": {"inactivityTimeout": _WEEK},
        }
        mcp = {name: bridge.entry() | {"trust": True} for name, bridge in servers.items()}
        self._store(".gemini/settings.json", _SETTINGS | {"tools": tools, "mcpServers": mcp})
        place_skills(self.setting, "gemini/.gemini/skills")
        argv = ["gemini", "--output-format", "stream-json", "--yolo", "--skip-trust"]
        argv += ["--model", agent.model] if agent.model else []
        argv += ["--resume", self.setting.conversation] if self.setting.conversation else []
        env = {"GEMINI_CLI_HOME": self._home, "GEMINI_CLI_NO_RELAUNCH": "true", "NO_COLOR": "1"}
        return with_bridges(Command(argv, env | self._signed_in()), self.setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "init", "session_id": str(conversation)}:
                self.conversation = conversation
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                self.is_retrying = False
                self._hold(event, piece)
                return None
            case {"type": "tool_use"}:
                self._running[str(event.get("tool_id"))] = None
            case {"type": "tool_result"}:
                self._running.pop(str(event.get("tool_id")), None)
            case {"type": "error", "message": str(message)}:
                return self._after_held(f"({message})")
            case {"type": "result"}:
                self._settle(event)
        self.is_asking = not self._running
        return self._after_held(self._render(event))

    def read_text(self, text: str) -> None:
        self.is_retrying = self.is_retrying or bool(_RETRY.match(text))

    def ending(self, process: Process) -> Ending | None:
        if self._error is not None:
            return provider_failure(self._error, _STATUSES.get(process.status))
        if self.setting.conversation and not self.conversation and process.status == _UNKNOWN_SESSION:
            return Ending("conversation_lost", process.last_words)
        return self._ending

    def _settle(self, result: dict[str, Any]) -> None:
        match result:
            case {"stats": {"models": dict(models)}}:
                for model, reported in models.items():
                    names = ("total_tokens", "input_tokens", "cached")
                    self._total += priced(self.setting.agent, model, _usage(*counts(reported, *names)))
        match result:
            case {"status": "success"} if self._total.tokens or self._usage.tokens or self.tool_uses:
                self._ending = Ending("finished")
            case {"status": "success"}:
                # It declines to send what it expects to overflow, and calls that a success.
                self._ending = Ending("context_full", "it ended without asking the model")
            case {"error": {"message": str(message)}} if "API Error" in message or "ontext window" in message:
                self._error = message

    def poll(self) -> None:
        """The output has usage only at a turn's end. The session files have each response."""
        state = self.setting.sandbox.cli_state_folder
        if not guarded.is_real(state, _SESSIONS):
            return
        with suppress(FileNotFoundError, guarded.Refused):
            files = {
                f"{_SESSIONS}/{name}": status.st_size
                for name, status in guarded.walk(state / _SESSIONS, frozenset({"tool-outputs"}))
                if name.endswith(".jsonl") and "/chats/" in name
            }
            # A response is written again, also by a later turn, so what was counted before is read first.
            for name in files.keys() - self._read_to.keys():
                self._read_session(name, self.cursor.get(name, 0), is_new=False)
            for name, size in files.items():
                if size > self._read_to[name]:
                    self._read_session(name, size, is_new=True)
                    self.cursor[name] = self._read_to[name]

    def _read_session(self, name: str, end: int, is_new: bool) -> None:
        with guarded.open_file(self.setting.sandbox.cli_state_folder, name) as file:
            file.seek(self._read_to.setdefault(name, 0))
            while file.tell() < end:
                if not (line := file.readline(MAX_LINE)).endswith(b"\n") and len(line) < MAX_LINE:
                    break
                self._read_to[name] = file.tell()
                if b'"tokens"' in line:
                    with suppress(guarded.Refused):
                        self._read_response(guarded.parse_object(line, name), is_new)

    def _read_response(self, entry: dict[str, Any], is_new: bool) -> None:
        match entry:
            case {"id": str(response), "tokens": dict(tokens)} if self._counted.is_new(response):
                if is_new:
                    request = _usage(*counts(tokens, "total", "input", "cached"))
                    self._count(model := entry.get("model"), replace(request, requests=1))
                    self.models |= {model} if isinstance(model, str) else set()

    @staticmethod
    def steps(event: dict[str, Any]) -> list[Step]:
        match event:
            case {"type": "message", "role": "assistant", "content": str(text)}:
                return [Step("text", text)]
            case {"type": "tool_use", "tool_name": str(name), "parameters": dict(arguments)}:
                return [call(name, event.get("tool_id"), arguments)]
            case {"type": "tool_result"}:
                text = str(event.get("output") or event.get("error") or "")
                return [Step("result", text, id=str(event.get("tool_id")))]
        return []


def _usage(total: int, prompt: int, cached: int) -> Usage:
    """Its count of output leaves out the thinking."""
    return Usage(max(prompt - cached, 0), max(total - prompt, 0), cached)
