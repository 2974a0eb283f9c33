"""Pi."""

import re
from collections.abc import Iterator
from typing import Any

from sciworld_lib.agents.adapters import (
    EVERY_MODEL_KEY,
    PROGRAMS,
    RETRIES,
    WEEK_MS,
    ModelCli,
    thinking_problems,
)
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.providers import COMPATIBLE, maker_of
from sciworld_lib.gateway.providers import PROVIDERS
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command

_SETTINGS = {
    # Its providers' own retries would sleep through a usage limit without a word.
    "retry": {"maxRetries": RETRIES, "provider": {"maxRetries": 0}},
    "httpIdleTimeoutMs": WEEK_MS,
    # Those requests would be paid for while an experiment runs.
    "cacheWarming": "off",
    # Otherwise it gives the model only one waiting message with each request.
    "steeringMode": "all",
}
_MAILBOX = PROGRAMS / "pi_mailbox.js"
# Each repeats a message that `message_end` has whole.
_REPEATS = ("message_start", "message_update", "tool_execution_update", "turn_end", "agent_end")
# It takes the gateway for Anthropic's own API, and a cloud may lack these parts of that.
_NOT_ON_A_CLOUD = ("supportsMidConvoEffort", "supportsMidConvoSystemMessages", "supportsMidConvoToolChanges")
_TOOL_SECONDS = 3600
# It keeps so many tokens of a window free, which would leave a small one no room for an answer.
_MARGIN = 4096
_USUALLY_KEPT = 20_000


class Pi(ModelCli):
    rank = 5
    program = "pi"
    takes = EVERY_MODEL_KEY
    state_variables = ("PI_CODING_AGENT_DIR",)
    first_prompt = 2_500
    mailbox_limit = 2**20
    version = "PI_VERSION=1.10.0"
    installation = 'with_node pi "@earendil-works/pi-coding-agent@$PI_VERSION"'

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        yield from thinking_problems(key, agent)
        if agent.web_search:
            yield f"{key}.web_search is true, but pi has no web tool. Remove it, or give it one under mcp."

    @staticmethod
    def folder_name(workspace: str) -> str:
        return "--" + re.sub(r"[/\\:]", "-", workspace[1:]) + "--"

    def command(self) -> Command:
        agent = self.setting.agent
        servers = bridges(self.setting)
        self.store("models.json", {"providers": {self.api: self._provider()}})
        self.store("settings.json", _SETTINGS | self._compaction())
        shown = {"exposure": "direct", "timeout": _TOOL_SECONDS}
        self.store("mcp.json", {"mcpServers": {key: one.entry() | shown for key, one in servers.items()}})
        place_skills(self.setting, "pi/skills")
        argv = ["pi", "--print", "--mode", "json", "--no-approve", "--no-context-files"]
        argv += ["--extension", str(_MAILBOX)]
        argv += ["--provider", self.api, "--model", agent.served.model or ""]
        if effort := agent.effort or ("none" if self._forbids_thinking else None):
            argv += ["--thinking", effort.replace("none", "off")]
        if self.setting.conversation:
            argv += ["--session", self.setting.conversation]
        env = {"PI_CODING_AGENT_DIR": self.home, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        command = Command(argv, env | self.ticket.variables(self.api), host_files=(_MAILBOX,))
        return with_bridges(command, self.setting, servers)

    def _provider(self) -> dict[str, Any]:
        agent = self.setting.agent
        model = agent.served.model
        version = "/v1beta" if self.api == "google" else ""
        provider: dict[str, Any] = {"baseUrl": self.ticket.url(self.api) + version}
        if self.api == COMPATIBLE:
            provider |= {"api": "openai-completions", "apiKey": f"${PROVIDERS[self.api].keys[0]}"}
        if self.api == "anthropic":
            # Otherwise it lets another model answer after a refusal.
            provider["compat"] = {"allowedFallbackModels": []}
            if agent.served.cloud:
                provider["compat"] |= dict.fromkeys(_NOT_ON_A_CLOUD, False)
        limits = {"maxTokens": agent.output_limit} if agent.output_limit else {}
        if agent.context_window:
            limits["contextWindow"] = agent.context_window + _MARGIN
        # It has a list of the makers' own models, and would take any other name for a part of one of theirs.
        if maker_of(model or "") == self.api:
            return provider | {"modelOverrides": {model: limits}}
        return provider | {"models": [{"id": model, "reasoning": bool(agent.effort)} | limits]}

    def _compaction(self) -> dict[str, Any]:
        if not (window := self._window):
            return {}
        reserved = window.size + _MARGIN - window.threshold
        kept = min(window.threshold // 4, _USUALLY_KEPT)
        return {"compaction": {"reserveTokens": reserved, "keepRecentTokens": kept}}

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "session", "id": str(conversation)}:
                self.conversation = conversation
            case {"type": "turn_start"}:
                self._ending = None
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": "error"}}:
                # It exits with 0 whatever the provider said.
                return f"({event['message'].get('errorMessage')})"
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": "stop" | "length"}}:
                self._ending = Ending("finished")
            case {"type": str(kind)} if kind in _REPEATS:
                if kind.endswith("update"):
                    self.progress += 1
                return None
        return self.render(event)

    def read_text(self, text: str) -> None:
        if self.conversation is None and ("No session found" in text or "in different project" in text):
            self._ending = Ending("conversation_lost", text)

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "message_end", "message": {"role": "assistant", "content": list(blocks)}}:
                return list(filter(None, map(_entry, blocks)))
            case {"type": "message_end", "message": {"role": "toolResult", "content": list(blocks)}}:
                text = "\n".join(entry.text for entry in map(_entry, blocks) if entry)
                return [Entry("result", text, id=str(event["message"].get("toolCallId")))]
        return []


def _entry(block: Any) -> Entry | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return Entry("text", text)
        case {"type": "thinking", "thinking": str(text)} if text:
            return Entry("reasoning", text)
        case {"type": "toolCall", "name": str(name), "arguments": dict(arguments)}:
            return call(name, block.get("id"), arguments)
    return None
