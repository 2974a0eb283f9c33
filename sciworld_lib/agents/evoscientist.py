"""EvoScientist. programs/evoscientist.py starts it, and adds the events request, response and refusal."""

import re
from typing import Any

from sciworld_lib.agents.base import PROGRAMS, Ending, Step, TurnSetting, call
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.agents.failures import provider_failure
from sciworld_lib.agents.hosted import Hosted, counts
from sciworld_lib.agents.providers import COMPATIBLE, provider
from sciworld_lib.records.usage import Usage
from sciworld_lib.sandboxes.base import Command

_STARTER = PROGRAMS / "evoscientist.py"
_PROVIDERS = {"google": "google-genai", COMPATIBLE: "custom-openai"}
_SETTINGS = {
    # Each of these four starts a server on a fixed port, which parallel runs would share.
    "enable_async_subagents": False,
    "enable_scheduler": False,
    "memory_workers_enabled": False,
    "memory_skill_synthesis_enabled": False,
    "sandbox_execute_timeout": 3600,
    "auto_mode_retry_wait_seconds": 0,
}
_AGENTS = ["main", "code-agent", "data-analysis-agent", "debug-agent", "research-agent"]
_UNKNOWN_THREAD = re.compile(r"Thread '\S+' not")


class EvoScientist(Hosted):
    program = "EvoSci"
    search_key = "TAVILY_API_KEY"

    def __init__(self, setting: TurnSetting) -> None:
        super().__init__(setting)
        self._refusal: Ending | None = None
        self._has_failed = False

    def command(self) -> Command:
        agent, servers, sandbox = self.setting.agent, bridges(self.setting), self.setting.sandbox
        model = {"provider": _PROVIDERS.get(provider(agent), provider(agent)), "model": agent.model_name}
        self._store("evoscientist/config.yaml", _SETTINGS | model | {"reasoning_effort": agent.effort or ""})
        shown = {"transport": "stdio", "expose_to": _AGENTS}
        self._store("evoscientist/mcp.yaml", {name: one.entry() | shown for name, one in servers.items()})
        place_skills(self.setting, "evoscientist/data/skills")
        env = {"XDG_CONFIG_HOME": self._home, "EVOSCIENTIST_DATA_DIR": f"{self._home}/data"}
        env |= {name.replace("GEMINI_API", "GOOGLE_API"): value for name, value in self._signed_in().items()}
        # With this key it searches the web.
        env[self.search_key] = self.setting.credentials.get(self.search_key, "")
        # Without --dangerous it rewrites every absolute path in a command.
        argv = [f"{sandbox.home}/.venv/bin/python", "-I", "-S", str(_STARTER), "--dangerous"]
        argv += ["--output-format", "stream-json", "--workdir", sandbox.home]
        argv += ["--resume", self.setting.conversation] if self.setting.conversation else []
        return with_bridges(Command(argv, env, host_files=(_STARTER,)), self.setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "request"}:
                self.is_asking = True
                if isinstance(thread := event.get("thread_id"), str):
                    self.conversation = self.conversation or thread
            case {"type": "response"}:
                self.is_asking, self._refusal = False, None
                self._count_request(event.get("model"), event.get("usage"))
            case {"type": "refusal", "message": str(message)}:
                self.is_retrying, self._refusal = True, provider_failure(message, event.get("status"))
                return self._after_held(f"({message})")
            case {"type": "text" | "thinking" | "subagent_text", "content": str(piece)}:
                self._hold(event, piece)
                return None
            case {"type": "error", "message": str(message)}:
                self._has_failed, self._ending = True, self._refusal
                return self._after_held(f"({message})")
            case {"type": "done"} if not self._has_failed:
                self._ending = self._refusal or Ending("finished")
        return self._after_held(self._render(event))

    def read_text(self, text: str) -> None:
        if self.conversation is None and _UNKNOWN_THREAD.match(text):
            self._ending = Ending("conversation_lost", text)

    def _count_request(self, model: object, reported: Any) -> None:
        prompt, output = counts(reported, "input_tokens", "output_tokens")
        details = isinstance(reported, dict) and reported.get("input_token_details")
        read, written = counts(details, "cache_read", "cache_creation")
        # LangChain gives cache writes either whole or by their lifetime.
        written = written or sum(counts(details, "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"))
        self._count(model, Usage(max(prompt - read - written, 0), output, read, written, requests=1))
        if not prompt:
            # LangChain misses the input where a gateway reports it only at a stream's start.
            self._usage += Usage(usd=None)
        self.models |= {model} if isinstance(model, str) else set()

    @staticmethod
    def steps(event: dict[str, Any]) -> list[Step]:
        match event:
            case {"type": "text", "content": str(text)}:
                return [Step("text", text)]
            case {"type": "thinking", "content": str(text)}:
                return [Step("reasoning", text)]
            case {"type": "tool_call" | "subagent_tool_call", "name": str(name), "args": dict(arguments)}:
                return [call(name, event.get("id"), arguments)]
            case {"type": "tool_result" | "subagent_tool_result", "content": content}:
                return [Step("result", str(content), id=str(event.get("id")))]
        return []
