"""Claude Code."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from sciworld_lib.agents import mailbox
from sciworld_lib.agents.adapters import EVERY_MODEL_KEY, RETRIES, WEEK_MS, ModelCli, Window
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.config.agent import Agent
from sciworld_lib.files import guarded
from sciworld_lib.gateway.providers import SWITCHES
from sciworld_lib.gateway.subscriptions import ClaudeLogin
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command

_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
}
# It would go on with another model after a refusal or an error, or ask a stronger one for advice.
_ONE_MODEL = {
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_ADVISOR_TOOL": "1",
}
_PATIENT = {
    "API_TIMEOUT_MS": str(WEEK_MS),
    "API_FORCE_IDLE_TIMEOUT": "0",
    "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
    "CLAUDE_ENABLE_BYTE_WATCHDOG": "0",
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS": str(WEEK_MS),
    "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
}
_WEB = "WebSearch,WebFetch"
_PLUGIN = "lab"
# It compacts when its window has room only for a summary and for a margin.
_LONGEST_SUMMARY = 20_000
_MARGIN = 13_000
_LEAST_WINDOW = 100_000  # It takes no smaller one for a model that it knows.
_ALIAS = re.compile(r"opus|sonnet|haiku|fable|mythos")
_OF_ITS_CHOICE = ("default", "best", "opusplan")


class ClaudeCode(ModelCli):
    rank = 1
    program = "claude"
    takes = EVERY_MODEL_KEY
    state_variables = ("CLAUDE_CONFIG_DIR",)
    provider = "anthropic"
    reads_cloud_names = True
    runs_claude_code = True
    key_variables = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
    login = ClaudeLogin
    cloud_switches = tuple(name for name, switch in SWITCHES.items() if switch.api == "anthropic")
    first_prompt = 14_500
    is_in_default_image = True
    mailbox_limit = mailbox.HOOK_LIMIT
    sub_agent_headers = ("x-claude-code-agent-id",)
    installation = """
        from_npm "@anthropic-ai/claude-code-$platform@$CLAUDE_CODE_VERSION"
        ln -s "$modules/@anthropic-ai/claude-code-$platform/claude" /usr/local/bin/claude
        claude --version
    """

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        if agent.effort in ("none", "minimal"):
            yield f"{key}.effort is {agent.effort!r}. Claude Code's lowest is low."

    @classmethod
    def own_models(cls, agent: Agent) -> tuple[str, ...]:
        name = _name_of(agent)
        # On a cloud, a variable may give an alias a name such as us.anthropic.claude-opus-4-7, or an ARN.
        if _ALIAS.fullmatch(name):
            pinned = agent.env.get(f"ANTHROPIC_DEFAULT_{name.upper()}_MODEL", "").removesuffix("[1m]")
            return (pinned or f"*claude-{name}-*",)
        return ("*claude-*",) if name in _OF_ITS_CHOICE else (name,)

    @classmethod
    def helper_models(cls, agent: Agent) -> tuple[str, ...]:
        return () if _is_its_own_helper(agent) else ("*claude-*haiku-*",)

    @staticmethod
    def folder_name(workspace: str) -> str:
        return re.sub(r"[^A-Za-z0-9]", "-", workspace)

    def command(self) -> Command:
        agent = self.setting.agent
        sandbox = self.setting.sandbox
        argv = ["claude", "-p", "--output-format", "stream-json", "--verbose"]
        argv += ["--setting-sources", "", "--strict-mcp-config"]
        # Its standard input takes messages too, but must be closed for it to end, and then takes no more.
        hooks = mailbox.hooks(sandbox, "PostToolUse", "PostToolUseFailure", "UserPromptSubmit")
        self.store("hooks.json", hooks)
        argv += ["--settings", f"{self.home}/hooks.json"]
        servers = bridges(self.setting)
        if not agent.web_search:
            argv += ["--disallowedTools", _WEB]
        if agent.skills:
            # Without setting sources, only a plugin's skills are loaded.
            place_skills(self.setting, f"{_PLUGIN}/skills")
            argv += ["--plugin-dir", f"{sandbox.cli_state}/{_PLUGIN}"]
        if servers:
            # Otherwise the model would have to search for their tools.
            shown = {"alwaysLoad": True}
            config = {"mcpServers": {name: bridge.entry() | shown for name, bridge in servers.items()}}
            guarded.write(sandbox.cli_state_folder, "mcp.json", json.dumps(config).encode())
            argv += ["--mcp-config", f"{sandbox.cli_state}/mcp.json"]
        env = _QUIET | self._signed_in() | {"CLAUDE_CONFIG_DIR": sandbox.cli_state}
        env |= _PATIENT | self._models() | self._limits()
        if sandbox.is_container:
            env["IS_SANDBOX"] = "1"
        argv += self._permissions(servers)
        if agent.served.model:
            argv += ["--model", agent.served.model]
        if agent.effort:
            argv += ["--effort", agent.effort]
        if self.setting.conversation:
            argv += ["--resume", self.setting.conversation]
        command = Command(argv, env, scratch_variables=("CLAUDE_CODE_TMPDIR",))
        return with_bridges(command, self.setting, servers)

    def _permissions(self, servers: Iterable[str]) -> list[str]:
        """Returns the options that let it use its tools without asking."""
        # Root may skip permissions only in a container.
        if self.setting.sandbox.is_container or os.geteuid():
            return ["--dangerously-skip-permissions"]
        allowed = ["Bash,Edit,Write,Read,Glob,Grep"]
        if self.setting.agent.web_search:
            allowed.append(_WEB)
        if self.setting.agent.skills:
            allowed.append("Skill")
        allowed += (f"mcp__{name}" for name in servers)
        return ["--permission-mode", "dontAsk", "--allowedTools", ",".join(allowed)]

    def _models(self) -> dict[str, str]:
        agent = self.setting.agent
        env = dict(_ONE_MODEL)
        if model := agent.served.model:
            # Otherwise the model may choose a stronger one for a sub-agent.
            env |= {"CLAUDE_CODE_SUBAGENT_MODEL": model, "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1"}
        if _is_its_own_helper(agent):
            env["ANTHROPIC_DEFAULT_HAIKU_MODEL"] = _name_of(agent)
        return env

    def _limits(self) -> dict[str, str]:
        agent = self.setting.agent
        limits = {"CLAUDE_CODE_DISABLE_THINKING": 1} if self._forbids_thinking else {}
        if output := agent.output_limit:
            limits["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = output
        if window := self._window:
            limits |= _compaction(agent, window)
        return {name: str(value) for name, value in limits.items()}

    def _signed_in(self) -> dict[str, str]:
        name = "CLAUDE_CODE_OAUTH_TOKEN" if self.setting.is_login else "ANTHROPIC_API_KEY"
        return {name: self.ticket.token, "ANTHROPIC_BASE_URL": self.ticket.url(self.api)}

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(conversation)}:
                self.conversation = conversation
                self._ending = None
            case {"type": "assistant", "message": {"model": "<synthetic>"}}:
                return ""
            case {"type": "result"}:
                self._ending = _ending_of(event)
        return self.render(event)

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                return list(filter(None, map(_entry, blocks)))
            case {"type": "user", "message": {"content": list(blocks)}}:
                # A text here repeats a sub-agent's task or a summary.
                return [entry for entry in map(_entry, blocks) if entry and entry.kind == "result"]
        return []


def _name_of(agent: Agent) -> str:
    """Returns the model's name as it is sent. A long context is asked for in a header, not in the name."""
    return re.sub(r"\[1[mM]\]$", "", agent.served.model or agent.env.get("ANTHROPIC_MODEL") or "default")


def _is_its_own_helper(agent: Agent) -> bool:
    """Tells whether the model must do Haiku's chores, since Haiku may be missing, or stronger than it."""
    name = _name_of(agent)
    if _ALIAS.fullmatch(name) or name in _OF_ITS_CHOICE:
        return False
    return agent.has_address or "claude-" not in name or "haiku" in name


def _compaction(agent: Agent, window: Window) -> dict[str, int]:
    """Returns the variables that make it compact at the window's threshold."""
    summary = min(window.output, _LONGEST_SUMMARY)
    told = window.threshold + summary + _MARGIN
    # The first is for a model that it doesn't know, and the second for one that it knows.
    limits = {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": told, "CLAUDE_CODE_AUTO_COMPACT_WINDOW": told}
    name = _name_of(agent)
    is_known = "claude-" in name or _ALIAS.fullmatch(name) or name in _OF_ITS_CHOICE
    if is_known and told < _LEAST_WINDOW:
        limits["CLAUDE_AUTOCOMPACT_PCT_OVERRIDE"] = max(
            100 * window.threshold // (_LEAST_WINDOW - summary), 1
        )
    return limits


def _ending_of(result: dict[str, Any]) -> Ending | None:
    if not result.get("is_error"):
        return None if result.get("terminal_reason") == "aborted_streaming" else Ending("finished")
    errors = result.get("errors")
    listed = errors if isinstance(errors, list) else []
    reason = str(result.get("result") or "; ".join(map(str, listed)))
    # It declines to send what it expects to overflow.
    if result.get("terminal_reason") in ("prompt_too_long", "blocking_limit"):
        return Ending("context_full", reason)
    return Ending("conversation_lost", reason) if reason.startswith("No conversation found") else None


def _entry(block: Any) -> Entry | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return Entry("text", text)
        case {"type": "thinking", "thinking": str(text)} if text:
            return Entry("reasoning", text)
        case {"type": "tool_use", "name": str(name), "input": dict(arguments)}:
            return call(name, block.get("id"), arguments)
        case {"type": "tool_result", "content": content}:
            text = content if isinstance(content, str) else json.dumps(content)
            return Entry("result", text, id=str(block.get("tool_use_id")))
    return None
