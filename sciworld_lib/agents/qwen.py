"""Qwen Code."""

import re
from collections.abc import Iterator
from typing import Any

from sciworld_lib.agents.acp import MAILBOX_LIMIT, AcpCli
from sciworld_lib.agents.adapters import EVERY_MODEL_KEY, RETRIES, WEEK_MS, thinking_problems
from sciworld_lib.agents.equipment import place_skills
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.providers import COMPATIBLE
from sciworld_lib.sandboxes.base import Command

_AUTH_TYPES = {"openai": "openai-responses", "google": "gemini", COMPATIBLE: "openai"}
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_FOR_A_USER = ("ask_user_question", "enter_plan_mode")  # These wait for a person's answer.
_WEB_TOOLS = ("web_fetch", "web_search")
_KEPT_FREE = 33_000  # It compacts this far below the end of the window, however small that is.
_SETTINGS = {
    "general": {"enableAutoUpdate": False, "preventSystemSleep": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    # Each of these sends paid requests that are no part of the work.
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
    "ui": {"enableFollowupSuggestions": False},
    "experimental": {"emitToolUseSummaries": False, "cron": False, "artifact": False},
    # Runs on one machine could write to each other.
    "agents": {"crossSessionMessaging": False},
    "mcp": {"toolIdleTimeoutMs": 3_600_000},
}


class Qwen(AcpCli):
    rank = 10
    program = "qwen"
    takes = EVERY_MODEL_KEY
    state_variables = ("QWEN_HOME",)
    mailbox_limit = MAILBOX_LIMIT
    first_prompt = 20_000
    version = "QWEN_VERSION=0.24.4"
    installation = 'with_node qwen "@qwen-code/qwen-code@$QWEN_VERSION"'

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        yield from thinking_problems(key, agent)
        if agent.effort not in (None, *_EFFORTS):
            yield f"{key}.effort is {agent.effort!r}. For qwen, expected one of {', '.join(_EFFORTS)}."

    @staticmethod
    def folder_name(workspace: str) -> str:
        return re.sub(r"[^a-zA-Z0-9]", "-", workspace)

    def command(self) -> Command:
        agent = self.setting.agent
        self.store("settings.json", _SETTINGS | {"tools": self._tools()} | self._model_settings())
        place_skills(self.setting, "qwen/skills")
        argv = ["qwen", "--acp", "--approval-mode", "yolo", "--model", agent.served.model or ""]
        argv += ["--auth-type", _AUTH_TYPES.get(self.api, self.api)]
        env = {
            "QWEN_HOME": self.home,
            "QWEN_CODE_NO_RELAUNCH": "true",
            "QWEN_CODE_DISABLE_PRECONNECT": "1",
            "QWEN_DISABLE_AUTO_TITLE": "1",
            "QWEN_CODE_API_TIMEOUT_MS": str(WEEK_MS),
            "QWEN_STREAM_IDLE_TIMEOUT_MS": "0",
            "QWEN_STREAM_MAX_LIFETIME_MS": "0",
            # Otherwise its first request may go out before the MCP servers have answered.
            "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",
        }
        if agent.output_limit:
            env["QWEN_CODE_MAX_OUTPUT_TOKENS"] = str(agent.output_limit)
        env |= self.ticket.variables("openai" if self.api == COMPATIBLE else self.api)
        return self.driven(Command(argv, env))

    def _tools(self) -> dict[str, Any]:
        agent = self.setting.agent
        return {
            "disabled": [*_FOR_A_USER, *([] if agent.web_search else _WEB_TOOLS)],
            # An experiment can take hours.
            "shell": {"defaultTimeoutMs": 0},
            # With this it offers an MCP server's tools, and doesn't only let the model search for them.
            "toolSearch": {"threshold": 100 if agent.mcp else 0},
        }

    def _model_settings(self) -> dict[str, Any]:
        generation: dict[str, Any] = {"maxRetries": RETRIES}
        # It would halt a turn after a thousand calls.
        model: dict[str, Any] = {"maxToolCallsPerTurn": 0, "generationConfig": generation}
        effort = self.setting.agent.effort
        if effort and self.api == COMPATIBLE:
            # By itself it would use a field that vLLM and llama.cpp don't read.
            generation["extra_body"] = {"reasoning_effort": effort}
        elif effort:
            model["reasoningEffort"] = effort
        elif self._forbids_thinking:
            generation["reasoning"] = False
        if not (window := self._window):
            return {"model": model}
        generation["contextWindowSize"] = window.threshold + _KEPT_FREE
        return {"model": model, "context": {"autoCompactThreshold": 1}}
