"""Codex."""

import json
from typing import Any

from sciworld_lib.agents import mailbox
from sciworld_lib.agents.adapters import EVERY_MODEL_KEY, RETRIES, WEEK_MS, ModelCli, TurnSetting
from sciworld_lib.agents.equipment import Bridge, bridges, place_skills, with_bridges
from sciworld_lib.files import guarded
from sciworld_lib.gateway.subscriptions import CodexLogin
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.hardware import GPU_VARIABLES
from sciworld_lib.sandboxes.network import NETWORK

_TRUST_HOOKS = "--dangerously-bypass-hook-trust"
_CONFIG = """\
check_for_update_on_startup = false
analytics.enabled = false
features.multi_agent_v2.expose_spawn_agent_model_overrides = false
"""
_PATIENT = f"""\
request_max_retries = 0
stream_max_retries = {RETRIES}
stream_idle_timeout_ms = {WEEK_MS}
"""


class Codex(ModelCli):
    rank = 2
    program = "codex"
    takes = EVERY_MODEL_KEY
    state_variables = ("CODEX_HOME",)
    provider = "openai"
    key_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")
    login = CodexLogin
    first_prompt = 10_500
    is_in_default_image = True
    installation = """
        from_npm "@openai/codex@$CODEX_VERSION-$platform"
        ln -s "$modules/@openai/codex/vendor/$(uname -m)-unknown-linux-musl/bin/codex" /usr/local/bin/codex
        codex --version
    """
    outlined_calls = ("file_edit", "mcp_tool_call", "collab_tool_call", "todo_list", "web_search")
    mailbox_limit = mailbox.HOOK_LIMIT
    sub_agent_headers = ("x-openai-subagent",)
    _running_commands = 0

    @property
    def is_running_a_command(self) -> bool:
        return self._running_commands > 0

    def command(self) -> Command:
        sandbox = self.setting.sandbox
        servers = bridges(self.setting)
        place_skills(self.setting, "skills")
        guarded.write(sandbox.cli_state_folder, "config.toml", self._config(servers).encode())
        hooks = mailbox.hooks(sandbox, "PostToolUse")
        guarded.write(sandbox.cli_state_folder, "hooks.json", json.dumps(hooks).encode())
        env = {"CODEX_HOME": sandbox.cli_state, "CODEX_API_KEY": self.ticket.token}
        env |= self.ticket.variables(self.api)
        conversation = [self.setting.conversation] if self.setting.conversation else []
        argv = ["codex", "exec", "resume"] if conversation else ["codex", "exec"]
        argv += ["--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        # Otherwise it runs no hook until a person has approved that in its terminal.
        argv.append(_TRUST_HOOKS)
        if model := self.setting.agent.served.model:
            argv += ["-m", model]
        for feature in ("unbounded_connection_retries", "apps", "plugins", "image_generation"):
            argv += ["--disable", feature]
        # SQLite's files break on NFS, and resuming needs none of them.
        command = Command([*argv, *conversation, "-"], env, local_variable="CODEX_SQLITE_HOME")
        return with_bridges(command, self.setting, servers)

    def _config(self, servers: dict[str, Bridge]) -> str:
        agent = self.setting.agent
        config = _CONFIG
        if agent.effort:
            config += f'model_reasoning_effort = "{agent.effort}"\n'
        config += f'web_search = "{"live" if agent.web_search else "disabled"}"\n'
        if agent.skills:
            # By default the model gets only a skill's name.
            config += "features.omit_skill_descriptions = false\n"
        if window := self._window:
            config += f"model_context_window = {window.size}\n"
            config += f"model_auto_compact_token_limit = {window.threshold}\n"
        # The built-in provider would first try a WebSocket, seven times.
        config += 'model_provider = "gateway"\n[model_providers.gateway]\nname = "gateway"\n'
        config += f'base_url = "{self.ticket.url(self.api)}"\nenv_key = "CODEX_API_KEY"\n{_PATIENT}'
        return config + "".join(_server(name, bridge, self.setting) for name, bridge in servers.items())

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "thread.started", "thread_id": str(conversation)}:
                self.conversation = conversation
            case {"type": "turn.completed"}:
                self._ending = Ending("finished")
            case {"type": "item.started", "item": {"type": "command_execution"}}:
                self._running_commands += 1
            case {"type": "item.completed", "item": {"type": "command_execution"}}:
                self._running_commands -= 1
            case {"type": "error", "message": str(message)} | {
                "item": {"type": "error", "message": str(message)}
            }:
                return "" if _TRUST_HOOKS in message else f"({message})"
        return self.render(event)

    def read_text(self, text: str) -> None:
        if self.conversation is None and "no rollout found" in text:
            self._ending = Ending("conversation_lost", text)

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "item.started", "item": {"type": "command_execution", "command": command} as item}:
                return [call("shell", item.get("id"), {"command": command})]
            case {"type": "item.completed", "item": {"type": str(kind)} as item} if kind != "error":
                if kind in ("agent_message", "reasoning"):
                    return [Entry("text" if kind == "agent_message" else kind, str(item.get("text", "")))]
                if kind == "command_execution":
                    output = str(item.get("aggregated_output", ""))
                    return [Entry("result", output, f"exit {item.get('exit_code')}", str(item.get("id")))]
                tool = "file_edit" if kind == "file_change" else kind
                return [call(tool, item.get("id"), dict(event["item"]))]
        return []


def _server(name: str, bridge: Bridge, setting: TurnSetting) -> str:
    """Returns a server's part of config.toml. Codex gives a server only the variables that are listed."""
    inherited = (*NETWORK, *setting.sandbox.sweep.passthrough_env, *setting.agent.env, *GPU_VARIABLES)
    values = {"command": bridge.argv[0], "args": bridge.argv[1:], "env_vars": [*bridge.variables, *inherited]}
    limits = {"required": True, "startup_timeout_sec": 120, "tool_timeout_sec": 3600}
    # Otherwise the model would have to search for its tools.
    values["omit_tools_from"] = ["deferred"]
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in (values | limits).items())
    return f"[mcp_servers.{name}]\n{''.join(lines)}"
