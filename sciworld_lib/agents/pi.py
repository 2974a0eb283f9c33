"""Pi."""

from typing import Any

from sciworld_lib.agents.base import Ending, Step, call
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.agents.failures import provider_failure
from sciworld_lib.agents.hosted import Hosted, counts
from sciworld_lib.agents.providers import COMPATIBLE, provider
from sciworld_lib.records.usage import Usage
from sciworld_lib.sandboxes.base import Command

_SETTINGS = {
    # Its providers' own retries would sleep through a usage limit without a word.
    "retry": {"maxRetries": 2, "provider": {"maxRetries": 0}},
    # Those requests are in no event.
    "cacheWarming": "off",
}
# Each repeats a message that `message_end` has whole.
_REPEATS = ("message_start", "message_update", "tool_execution_update", "turn_end", "agent_end")
_TOOL_SECONDS = 3600


class Pi(Hosted):
    program = "pi"

    def command(self) -> Command:
        agent, servers = self.setting.agent, bridges(self.setting)
        name = provider(agent)
        served: dict[str, Any] = {}
        if self._base_url:
            served["baseUrl"] = self._base_url + "/v1beta" * (name == "google")
        if name == COMPATIBLE:
            served |= {"api": "openai-completions", "apiKey": f"${self.access(agent).keys[0]}"}
            served["models"] = [{"id": agent.model_name, "reasoning": bool(agent.effort)}]
        self._store("models.json", {"providers": {name: served} if served else {}})
        self._store("settings.json", _SETTINGS)
        shown = {"exposure": "direct", "timeout": _TOOL_SECONDS}
        self._store("mcp.json", {"mcpServers": {key: one.entry() | shown for key, one in servers.items()}})
        place_skills(self.setting, "pi/skills")
        argv = ["pi", "--print", "--mode", "json", "--no-approve", "--no-context-files"]
        argv += ["--provider", name, "--model", agent.model_name or ""]
        argv += ["--thinking", agent.effort.replace("none", "off")] if agent.effort else []
        argv += ["--session", self.setting.conversation] if self.setting.conversation else []
        env = {"PI_CODING_AGENT_DIR": self._home, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        return with_bridges(Command(argv, env | self._signed_in()), self.setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "session", "id": str(conversation)}:
                self.conversation = conversation
            case {"type": "turn_start"}:
                self.is_asking, self._ending = True, None
            case {"type": "message_end", "message": {"role": "assistant"}}:
                self._read_response(event["message"])
                if self._ending and self._ending.reason:
                    return f"({self._ending.reason})"
            case {"type": "compaction_end", "result": {"usage": reported}}:
                self._count_request(None, reported)
            case {"type": "auto_retry_start"}:
                self.is_retrying = True
            case {"type": str(kind)} if kind in _REPEATS:
                self.progress += kind.endswith("update")
                return None
        return self._render(event)

    def read_text(self, text: str) -> None:
        if self.conversation is None and ("No session found" in text or "in different project" in text):
            self._ending = Ending("conversation_lost", text)

    def _read_response(self, message: dict[str, Any]) -> None:
        """It exits with 0 whatever the provider said."""
        model, reason = message.get("responseModel") or message.get("model"), message.get("stopReason")
        if self._count_request(model, message.get("usage")) and isinstance(model, str):
            self.models.add(model)
        self.is_asking = reason != "toolUse"
        if reason == "error":
            self._ending = provider_failure(str(message.get("errorMessage")))
        elif reason in ("stop", "length"):
            self._ending = Ending("finished")

    def _count_request(self, model: object, reported: Any) -> bool:
        fresh, output, read, written = counts(reported, "input", "output", "cacheRead", "cacheWrite")
        if (request := Usage(fresh, output, read, written, requests=1)).tokens:
            self._count(model, request)
        return bool(request.tokens)

    @staticmethod
    def steps(event: dict[str, Any]) -> list[Step]:
        match event:
            case {"type": "message_end", "message": {"role": "assistant", "content": list(blocks)}}:
                return list(filter(None, map(_step, blocks)))
            case {"type": "message_end", "message": {"role": "toolResult", "content": list(blocks)}}:
                text = "\n".join(step.text for step in map(_step, blocks) if step)
                return [Step("result", text, id=str(event["message"].get("toolCallId")))]
        return []


def _step(block: Any) -> Step | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return Step("text", text)
        case {"type": "thinking", "thinking": str(text)} if text:
            return Step("reasoning", text)
        case {"type": "toolCall", "name": str(name), "arguments": dict(arguments)}:
            return call(name, block.get("id"), arguments)
    return None
