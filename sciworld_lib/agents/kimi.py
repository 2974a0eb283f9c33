"""Kimi Code."""

import hashlib
import json
import os
import re
from collections.abc import Iterator

from sciworld_lib.agents.acp import AcpCli
from sciworld_lib.agents.adapters import EVERY_MODEL_KEY, RETRIES, WEEK_MS, thinking_problems
from sciworld_lib.agents.equipment import place_skills
from sciworld_lib.config.agent import USUAL_OUTPUT, Agent
from sciworld_lib.config.providers import COMPATIBLE
from sciworld_lib.files import guarded
from sciworld_lib.sandboxes.base import Command

_PROVIDER_TYPES = {"openai": "openai_responses", "google": "google-genai", COMPATIBLE: "openai"}
_MAKERS = ("moonshot", "moonshotai")  # Their servers speak a dialect of chat completions.
# These need a person, or a process that outlasts the turn.
_UNUSABLE = ("AskUserQuestion", "CronCreate", "CronDelete", "CronList")
_WEB_TOOLS = ("WebSearch", "FetchURL")
_LONGEST_SLUG = 40
_VARIABLES = {
    "KIMI_DISABLE_TELEMETRY": "1",
    "KIMI_CODE_NO_AUTO_UPDATE": "1",
    "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
    "KIMI_CODE_MODEL_CATALOG_REFRESH_INTERVAL_MS": "0",
    "KIMI_DISABLE_CRON": "1",
    "KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": str(1 + RETRIES),
    # An experiment can take hours.
    "KIMI_CODE_BACKGROUND_BASH_TASK_TIMEOUT_S": "0",
    "KIMI_SUBAGENT_TIMEOUT_MS": str(WEEK_MS),
    "KIMI_MCP_TOOL_TIMEOUT_MS": "3600000",
}


class Kimi(AcpCli):
    rank = 11
    program = "kimi"
    takes = EVERY_MODEL_KEY
    state_variables = ("KIMI_CODE_HOME", "KIMI_CODE_CACHE_DIR")
    writes_folder_name = True
    first_prompt = 19_000
    version = "KIMI_VERSION=2.1.0"
    installation = 'with_node kimi "@moonshot-ai/kimi-code@$KIMI_VERSION"'

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        return thinking_problems(key, agent)

    @staticmethod
    def folder_name(workspace: str) -> str:
        slug = re.sub(r"[^a-z0-9._-]+", "-", os.path.basename(workspace).lower()).strip("-")
        digest = hashlib.sha256(os.fsencode(workspace)).hexdigest()
        return f"wd_{slug[:_LONGEST_SLUG].strip('-')}_{digest[:12]}"

    def command(self) -> Command:
        guarded.write(self.setting.sandbox.cli_state_folder, "kimi/config.toml", self._config().encode())
        place_skills(self.setting, "kimi/skills")
        folders = {"KIMI_CODE_HOME": self.home, "KIMI_CODE_CACHE_DIR": f"{self.home}/cache"}
        return self.driven(Command([self.program, "acp"], _VARIABLES | folders | self._model_variables()))

    def _model_variables(self) -> dict[str, str]:
        agent = self.setting.agent
        is_makers = agent.served.vendor in _MAKERS
        # For any other model than its maker's and Claude, it would ask for an answer as long as the window.
        usual_output = None if is_makers or self.api == "anthropic" else USUAL_OUTPUT
        model = {
            "NAME": agent.served.model,
            "PROVIDER_TYPE": "kimi" if is_makers else _PROVIDER_TYPES.get(self.api, self.api),
            "BASE_URL": self.ticket.url(self.api),
            "API_KEY": self.ticket.token,
            "MAX_CONTEXT_SIZE": agent.context_window,
            "MAX_COMPLETION_TOKENS": agent.output_limit or usual_output,
        }
        return {f"KIMI_MODEL_{name}": str(value) for name, value in model.items() if value}

    def _config(self) -> str:
        agent = self.setting.agent
        # In this mode it asks for no permission.
        config: dict[str, object] = {"default_permission_mode": "auto"}
        config["tools.disabled"] = [*_UNUSABLE, *([] if agent.web_search else _WEB_TOOLS)]
        if agent.effort == "none" or self._forbids_thinking:
            config["thinking.enabled"] = False
        elif agent.effort:
            config["thinking.effort"] = agent.effort
        if window := self._window:
            config["loop_control.reserved_context_size"] = window.size - window.threshold
        # These values are written alike in JSON and in TOML.
        return "".join(f"{name} = {json.dumps(value)}\n" for name, value in config.items())
