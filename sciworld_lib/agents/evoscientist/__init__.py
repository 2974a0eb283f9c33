"""EvoScientist. starter.py starts it, and adds the event `request`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sciworld_lib.agents.adapters import EVERY_MODEL_KEY, WEEK_SECONDS, ModelCli, fixed_effort_problems
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.providers import COMPATIBLE
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command

_STARTER = Path(__file__).resolve().with_name("starter.py")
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


class EvoScientist(ModelCli):
    rank = 6
    program = "EvoSci"
    takes = EVERY_MODEL_KEY
    state_variables = ("EVOSCIENTIST_DATA_DIR",)
    cloud_switches = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")
    search_hosts = ("api.tavily.com",)
    search_key = "TAVILY_API_KEY"
    first_prompt = 20_500
    version = "EVOSCIENTIST_VERSION=0.3.8"
    installation = """
        from_conda_forge /opt/agents/python "python=$PYTHON_VERSION"
        /opt/agents/python/bin/python -m venv /opt/agents/evoscientist
        /opt/agents/evoscientist/bin/pip install --disable-pip-version-check "evoscientist==$EVOSCIENTIST_VERSION"
        ln -s /opt/agents/evoscientist/bin/EvoSci /usr/local/bin/EvoSci
        EvoSci --version
    """  # noqa: E501
    _has_failed = False

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        if agent.served.api in ("anthropic", "google"):
            yield from fixed_effort_problems(key, agent)

    @classmethod
    def own_models(cls, agent: Agent) -> tuple[str, ...]:
        """Adds the names of Google's models as EvoScientist spells them out."""
        names = super().own_models(agent)
        return (*names, f"{agent.served.model}-preview") if agent.served.api == "google" else names

    def command(self) -> Command:
        agent = self.setting.agent
        sandbox = self.setting.sandbox
        servers = bridges(self.setting)
        model = {"provider": _PROVIDERS.get(self.api, self.api), "model": agent.served.model}
        self.store("evoscientist/config.yaml", _SETTINGS | model | {"reasoning_effort": agent.effort or ""})
        shown = {"transport": "stdio", "expose_to": _AGENTS}
        self.store("evoscientist/mcp.yaml", {name: one.entry() | shown for name, one in servers.items()})
        place_skills(self.setting, "evoscientist/data/skills")
        env = {"XDG_CONFIG_HOME": self.home, "EVOSCIENTIST_DATA_DIR": f"{self.home}/data"}
        signed_in = self.ticket.variables(self.api)
        env |= {name.replace("GEMINI_API", "GOOGLE_API"): value for name, value in signed_in.items()}
        # With this key it searches the web.
        env[self.search_key] = self.setting.tool_variables.get(self.search_key, "")
        limits = {"window": agent.context_window, "output": agent.output_limit, "timeout": WEEK_SECONDS}
        tuning = limits | {"may_think": not self._forbids_thinking}
        argv = [f"{sandbox.home}/.venv/bin/python", "-I", "-S", str(_STARTER), json.dumps(tuning)]
        # Without --dangerous it rewrites every absolute path in a command.
        argv += ["--dangerous", "--output-format", "stream-json", "--workdir", sandbox.home]
        if self.setting.conversation:
            argv += ["--resume", self.setting.conversation]
        return with_bridges(Command(argv, env, host_files=(_STARTER,)), self.setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "request", "thread_id": str(thread)}:
                self.conversation = self.conversation or thread
            case {"type": "text" | "thinking" | "subagent_text", "content": str(piece)}:
                self._hold(event, piece)
                return None
            case {"type": "error", "message": str(message)}:
                self._has_failed = True
                self._ending = None
                return self._after_held(f"({message})")
            case {"type": "done"} if not self._has_failed:
                self._ending = Ending("finished")
        return self._after_held(self.render(event))

    def read_text(self, text: str) -> None:
        if self.conversation is None and _UNKNOWN_THREAD.match(text):
            self._ending = Ending("conversation_lost", text)

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "text", "content": str(text)}:
                return [Entry("text", text)]
            case {"type": "thinking", "content": str(text)}:
                return [Entry("reasoning", text)]
            case {"type": "tool_call" | "subagent_tool_call", "name": str(name), "args": dict(arguments)}:
                return [call(name, event.get("id"), arguments)]
            case {"type": "tool_result" | "subagent_tool_result", "content": content}:
                return [Entry("result", str(content), id=str(event.get("id")))]
        return []
