"""Codex."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from sciworld_lib.agents.base import Adapter, Ending, Step, TurnSetting, call
from sciworld_lib.agents.equipment import Bridge, bridges, place_skills, with_bridges
from sciworld_lib.agents.prices import priced
from sciworld_lib.agents.recent import Recent
from sciworld_lib.files import guarded
from sciworld_lib.records.usage import Usage
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.network import NETWORK
from sciworld_lib.sandboxes.process import MAX_LINE, Process

# A failed turn has only a message. The first match decides; anything else is an outage.
_FAILURES = {
    "auth": r"status:? 40[13]|Missing environment variable|refresh token|sign in again",
    "usage_limit": r"hit your usage limit",
    "billing": r"Quota exceeded",
    "rate_limit": r"status:? 429|rate limit",
    "context_full": r"ran out of room|context_length_exceeded",
    "unknown_model": r"status:? 404|model_not_found|model is not supported",
}
_RESET = re.compile(r"try again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", re.IGNORECASE)
# The rollout files name only the model that was asked for.
_REROUTED = re.compile(r"model rerouted: \S+ -> (\S+)")
_CONFIG = """\
check_for_update_on_startup = false
analytics.enabled = false
"""


class Codex(Adapter):
    keys = ("OPENAI_API_KEY", "CODEX_API_KEY")
    settings = ("OPENAI_BASE_URL",)
    login = ".codex/auth.json"
    endpoint = "https://api.openai.com/v1"
    program = "codex"

    def __init__(self, setting: TurnSetting) -> None:
        super().__init__(setting)
        self._usage = Usage()
        self._counted = Recent[None]()
        self._running = Recent[None]()
        self._ending: Ending | None = None

    @property
    def usage(self) -> Usage:
        return self._usage

    def command(self) -> Command:
        agent, sandbox, credentials = self.setting.agent, self.setting.sandbox, self.setting.credentials
        # The time at which a usage limit ends comes without a zone.
        env = {"CODEX_HOME": sandbox.cli_state, "TZ": "UTC"}
        config = _CONFIG + (f'model_reasoning_effort = "{agent.effort}"\n' if agent.effort else "")
        config += f'web_search = "{"live" if agent.web_search else "disabled"}"\n'
        # By default the model gets only a skill's name.
        config += "features.omit_skill_descriptions = false\n" if agent.skills else ""
        if key := credentials.get("CODEX_API_KEY") or credentials.get("OPENAI_API_KEY"):
            env["CODEX_API_KEY"] = key
        if url := agent.env.get("OPENAI_BASE_URL") or credentials.get("OPENAI_BASE_URL"):
            # The built-in provider would first try a WebSocket, seven times.
            config += 'model_provider = "gateway"\n[model_providers.gateway]\nname = "gateway"\n'
            config += f"base_url = {json.dumps(url)}\n"
            config += 'env_key = "CODEX_API_KEY"\n' if key else "requires_openai_auth = true\n"
        servers = bridges(self.setting)
        config += "".join(_server(name, bridge, self.setting) for name, bridge in servers.items())
        place_skills(self.setting, "skills")
        guarded.write(sandbox.cli_state_folder, "config.toml", config.encode())
        conversation = [self.setting.conversation] if self.setting.conversation else []
        argv = ["codex", "exec", *(["resume"] if conversation else []), "--json", "--skip-git-repo-check"]
        argv += ["--dangerously-bypass-approvals-and-sandbox", *(["-m", agent.model] if agent.model else [])]
        for feature in ("unbounded_connection_retries", "apps", "plugins"):
            argv += ["--disable", feature]
        # SQLite's files break on NFS, and resuming needs none of them.
        command = Command([*argv, *conversation, "-"], env, local_variable="CODEX_SQLITE_HOME")
        return with_bridges(command, self.setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        text = ""
        match event:
            case {"type": "thread.started", "thread_id": str(conversation)}:
                self.conversation = conversation
            case {"type": "turn.completed"}:
                self._ending = Ending("finished")
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                kinds = (
                    kind for kind, signs in _FAILURES.items() if re.search(signs, message, re.IGNORECASE)
                )
                self._ending = Ending(next(kinds, "outage"), message, _reset_time(message))
            case {"type": "error", "message": str(message)} | {
                "item": {"type": "error", "message": str(message)}
            }:
                self.is_retrying = self.is_retrying or message.startswith("Reconnecting")
                if rerouted := _REROUTED.match(message):
                    self.models |= {rerouted[1]}
                text = f"({message})"
            case {"type": str(), "item": dict()}:
                self.progress += 1
                self.is_retrying = False
                text = self._read_item(event)
        self.is_asking = not self._running
        return text

    def read_text(self, text: str) -> None:
        if self.conversation is None and "no rollout found" in text:
            self._ending = Ending("conversation_lost", text)

    def ending(self, process: Process) -> Ending | None:
        return self._ending

    def poll(self) -> None:
        """The output has usage only at a turn's end, and as a total. The rollout files have each response."""
        state = self.setting.sandbox.cli_state_folder
        if not guarded.is_real(state, "sessions"):
            return
        with suppress(FileNotFoundError, guarded.Refused):
            for name, status in guarded.walk(state / "sessions"):
                if name.endswith(".jsonl") and status.st_size > self.cursor.get(name, 0):
                    self._read_rollout(name)

    def _read_rollout(self, name: str) -> None:
        with guarded.open_file(self.setting.sandbox.cli_state_folder, f"sessions/{name}") as file:
            file.seek(self.cursor.get(name, 0))
            while (line := file.readline(MAX_LINE)).endswith(b"\n") or len(line) == MAX_LINE:
                self.cursor[name] = file.tell()
                if b'"token_usage_record"' in line:
                    with suppress(guarded.Refused):
                        self._count(guarded.parse_object(line, name))

    def _count(self, entry: dict[str, Any]) -> None:
        match entry:
            case {
                "type": "token_usage_record",
                "payload": {"response_id": str(response), "usage": dict(counts)},
            }:
                if not self._counted.is_new(response):
                    return
                names = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
                found = (counts.get(name) for name in names)
                total, output, read, written = (max(n, 0) if type(n) is int else 0 for n in found)
                request = Usage(max(total - read - written, 0), output, read, written, requests=1)
                model = entry["payload"].get("model")
                self._usage += priced(self.setting.agent, str(model), request)
                self.models |= {model} if isinstance(model, str) else set()
                self.progress += 1
                self.is_retrying = False

    @staticmethod
    def steps(event: dict[str, Any]) -> list[Step]:
        match event:
            case {"type": "item.started", "item": {"type": "command_execution", "command": command} as item}:
                return [call("shell", item.get("id"), {"command": command})]
            case {"type": "item.completed", "item": {"type": str(kind)} as item} if kind != "error":
                if kind in ("agent_message", "reasoning"):
                    return [Step("text" if kind == "agent_message" else kind, str(item.get("text", "")))]
                if kind == "command_execution":
                    output, status = str(item.get("aggregated_output", "")), f"exit {item.get('exit_code')}"
                    return [Step("result", output, status, str(item.get("id")))]
                return [
                    call({"file_change": "file_edit"}.get(kind, kind), item.get("id"), dict(event["item"]))
                ]
        return []

    def _read_item(self, event: dict[str, Any]) -> str:
        steps = self.steps(event)
        self.tool_uses.update(step.name for step in steps if step.kind == "call")
        for step in steps:
            if step.kind == "result":
                self._running.pop(step.id, None)
            elif step.name == "shell":
                self._running[step.id] = None
        return "\n".join(step.for_log() for step in steps)


def _server(name: str, bridge: Bridge, setting: TurnSetting) -> str:
    """Codex gives a server only the variables that are listed."""
    inherited = (*NETWORK, *setting.sandbox.sweep.passthrough_env, *setting.agent.env, "CUDA_VISIBLE_DEVICES")
    values = {"command": bridge.argv[0], "args": bridge.argv[1:], "env_vars": [*bridge.variables, *inherited]}
    limits = {"required": True, "startup_timeout_sec": 120, "tool_timeout_sec": 3600}
    # Otherwise the model would have to search for its tools.
    values["omit_tools_from"] = ["deferred"]
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in (values | limits).items())
    return f"[mcp_servers.{name}]\n{''.join(lines)}"


def _reset_time(message: str) -> float | None:
    """The end of the minute that the message names."""
    if not (match := _RESET.search(message)):
        return None
    now = datetime.now(UTC)
    day = f"{match[1]} {match[2]}" if match[1] else f"{now:%b %d %Y}"
    try:
        reset = datetime.strptime(f"{day} {match[3]} +0000", "%b %d %Y %I:%M %p %z")
    except ValueError:
        return None
    return (reset + timedelta(minutes=1)).timestamp()
