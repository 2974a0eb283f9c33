"""Claude Code."""

import json
import os
from dataclasses import replace
from typing import Any

from sciworld_lib.agents.base import Adapter, Ending, Step, TurnSetting, call
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.agents.prices import priced
from sciworld_lib.agents.recent import Recent
from sciworld_lib.files import guarded
from sciworld_lib.records.usage import Usage
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.process import Process

_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
}
_WEB = "WebSearch,WebFetch"
_PLUGIN = "lab"
_COUNTS = {
    "input": ("input_tokens", "inputTokens"),
    "output": ("output_tokens", "outputTokens"),
    "cache_read": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_write": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}
_BY_ERROR = {"authentication_failed": "auth", "billing_error": "billing", "rate_limit": "rate_limit"}
_BY_STATUS = {401: "auth", 403: "auth", 404: "unknown_model", 429: "rate_limit"}
# A login's token may be refreshed between tries. After these, the rest would only take three minutes.
_AUTH_TRIES = 2


class ClaudeCode(Adapter):
    keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
    settings = ("ANTHROPIC_BASE_URL",)
    login = ".claude/.credentials.json"
    endpoint = "https://api.anthropic.com"
    program = "claude"

    def __init__(self, setting: TurnSetting) -> None:
        super().__init__(setting)
        # Each `result` accounts for the requests before it. Until then they are counted from the stream.
        self._settled = self._seen = Usage()
        self._requests = Recent[tuple[str, Usage]]()
        self._streaming = Recent[str]()
        self._result: dict[str, Any] | None = None
        self._error: str | None = None
        self._resets_at: float | None = None

    @property
    def usage(self) -> Usage:
        return self._settled + self._seen

    def command(self) -> Command:
        agent, sandbox, conversation = self.setting.agent, self.setting.sandbox, self.setting.conversation
        argv = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"]
        argv += ["--setting-sources", "", "--strict-mcp-config"]
        allowed, servers = ["Bash,Edit,Write,Read,Glob,Grep"], bridges(self.setting)
        if agent.web_search:
            allowed.append(_WEB)
        else:
            argv += ["--disallowedTools", _WEB]
        if agent.skills:
            # Without setting sources, only a plugin's skills are loaded.
            place_skills(self.setting, f"{_PLUGIN}/skills")
            argv += ["--plugin-dir", f"{sandbox.cli_state}/{_PLUGIN}"]
            allowed.append("Skill")
        if servers:
            # Otherwise the model would have to search for their tools.
            shown = {"alwaysLoad": True}
            config = {"mcpServers": {name: bridge.entry() | shown for name, bridge in servers.items()}}
            guarded.write(sandbox.cli_state_folder, "mcp.json", json.dumps(config).encode())
            argv += ["--mcp-config", f"{sandbox.cli_state}/mcp.json"]
            allowed += (f"mcp__{name}" for name in servers)
        own = {
            name: v for name, v in self.setting.credentials.items() if name in (*self.keys, *self.settings)
        }
        env = _QUIET | own | {"CLAUDE_CONFIG_DIR": sandbox.cli_state}
        if sandbox.is_container:
            env["IS_SANDBOX"] = "1"
        if sandbox.is_container or os.geteuid():
            argv.append("--dangerously-skip-permissions")
        else:
            # Root may skip permissions only in a container.
            argv += ["--permission-mode", "dontAsk", "--allowedTools", ",".join(allowed)]
        if agent.model:
            argv += ["--model", agent.model]
        if agent.effort:
            argv += ["--effort", agent.effort]
        if conversation:
            argv += ["--resume", conversation]
        command = Command(argv, env, scratch_variables=("CLAUDE_CODE_TMPDIR",))
        return with_bridges(command, self.setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(conversation)}:
                self.conversation, self._result = conversation, None
            case {"type": "system", "subtype": "status", "status": "requesting"}:
                self.is_asking = True
            case {"type": "system", "subtype": "api_retry", "attempt": int(attempt)}:
                self.is_retrying, self.is_receiving, self._error = True, False, str(event.get("error"))
                self.is_hopeless = self._error == "authentication_failed" and attempt >= _AUTH_TRIES
                return f"(retry {attempt}: {self._error})"
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": int(at)}}:
                self._resets_at = at
            case {"type": "stream_event", "event": dict(inner)}:
                return self._read_stream(inner, str(event.get("parent_tool_use_id")))
            case {"type": "assistant", "message": {"model": "<synthetic>"}}:
                self._error = str(event.get("error"))
            case {"type": "assistant", "message": {"content": list()} as message}:
                self._count(message, event["message"].get("usage"))
                if isinstance(model := event["message"].get("model"), str) and not event.get(
                    "parent_tool_use_id"
                ):
                    self.models.add(model)
                self.is_asking = self.is_receiving
                return self._render(event)
            case {"type": "user", "message": {"content": list()}}:
                self.progress += 1
                return self._render(event)
            case {"type": "result"}:
                self._result, self.is_asking, self.is_receiving = event, False, False
                self._settle(event.get("model_usage_since_last_result"))
        return ""

    def ending(self, process: Process) -> Ending | None:
        if self.is_hopeless:
            return Ending("auth", "the provider refused the key or login")
        if (result := self._result) is None or result.get("terminal_reason") == "aborted_streaming":
            return None
        if not result.get("is_error"):
            return Ending("finished")
        reason = str(result.get("result") or "; ".join(map(str, result.get("errors") or ())))
        if result.get("terminal_reason") == "prompt_too_long":
            return Ending("context_full", reason)
        if result.get("terminal_reason") != "api_error":
            return Ending("conversation_lost", reason) if reason.startswith("No conversation found") else None
        if result.get("api_error") == "usage_limit_reached":
            return Ending("usage_limit", reason, self._resets_at)
        status = result.get("api_error_status")
        kind = _BY_ERROR.get(self._error or "") or _BY_STATUS.get(status if isinstance(status, int) else 0)
        return Ending(kind or "outage", reason)

    def _read_stream(self, event: dict[str, Any], thread: str) -> str | None:
        self.progress += event.get("type") != "ping"
        match event:
            case {"type": "message_start", "message": {"id": str(request)} as message}:
                self._streaming[thread], self.is_receiving = request, True
                self._count(message, event["message"].get("usage"))
            case {"type": "message_delta"} if thread in self._streaming:
                self._count({"id": self._streaming[thread]}, event.get("usage"))
                self.is_asking = self.is_receiving = False
            case _:
                # Whole blocks follow as `assistant` events, and a secret could span two pieces.
                return None
        return ""

    def _count(self, message: Any, reported: Any) -> None:
        """One request is reported several times, each time with counts that are no lower."""
        self.progress += 1
        self.is_retrying, self._error = False, None
        request = str(message.get("id"))
        model, before = self._requests.get(request, (str(message.get("model")), Usage()))
        counts = {kind: max(count, getattr(before, kind)) for kind, count in _counts(reported, 0).items()}
        if (now := Usage(requests=1, **counts)) != replace(before, usd=0.0):
            now = priced(self.setting.agent, model, now)
            self._requests[request] = model, now
            self._seen += _growth(before, now)

    def _settle(self, by_model: Any) -> None:
        """The CLI's own count also has what the stream omits, such as compaction."""
        seen, total, self._seen = self._seen, Usage(), Usage()
        for model, reported in by_model.items() if isinstance(by_model, dict) else ():
            usage = priced(self.setting.agent, model, Usage(**_counts(reported, 1)))
            match reported:
                # Its price knows each request's tier and the lifetime of its cache entries.
                case {"costBasis": "list", "costUSD": float(usd)} if not self.setting.agent.price:
                    usage = replace(usage, usd=usd)
            total += usage
        self._settled += replace(total, requests=seen.requests) if total.tokens >= seen.tokens else seen
        self._requests.clear()
        self._streaming.clear()

    @staticmethod
    def steps(event: dict[str, Any]) -> list[Step]:
        match event:
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                return list(filter(None, map(_step, blocks)))
        return []

    def _render(self, event: dict[str, Any]) -> str:
        steps = self.steps(event)
        self.tool_uses.update(step.name for step in steps if step.kind == "call")
        return "\n".join(step.for_log() for step in steps)


def _step(block: Any) -> Step | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return Step("text", text)
        case {"type": "thinking", "thinking": str(text)} if text:
            return Step("reasoning", text)
        case {"type": "tool_use", "name": str(name), "input": dict(arguments)}:
            return call(name, block.get("id"), arguments)
        case {"type": "tool_result", "content": content}:
            text = content if isinstance(content, str) else json.dumps(content)
            return Step("result", text, id=str(block.get("tool_use_id")))
    return None


def _growth(before: Usage, now: Usage) -> Usage:
    counts = {kind: getattr(now, kind) - getattr(before, kind) for kind in (*_COUNTS, "requests")}
    return Usage(usd=None if now.usd is None else now.usd - (before.usd or 0), **counts)


def _counts(reported: Any, spelling: int) -> dict[str, Any]:
    found = {
        kind: isinstance(reported, dict) and reported.get(names[spelling]) for kind, names in _COUNTS.items()
    }
    return {kind: max(count, 0) if type(count) is int else 0 for kind, count in found.items()}
