"""Cursor's CLI, which asks only Cursor's own servers, with a key that it holds itself.

It is written from Cursor's manual and from others' reports, and has met only a stand-in.
"""

import json
import re
from typing import Any

from sciworld_lib.agents.adapters import ModelCli
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.config.agent import Agent
from sciworld_lib.files import guarded
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.process import Process

_TOOL = "ToolCall"  # A call is under a key such as shellToolCall.
# It tells of a failure only in words.
_FAILURES = {
    "auth": r"authentication (required|failed)|api key is invalid|invalid api key|unauthenticated",
    "unknown_model": r"cannot use this model",
    "usage_limit": r"usage limit",
    "rate_limit": r"rate limit|resource_exhausted",
    "outage": r"connection (lost|failed|stalled)|\[unavailable\]",
}


class Cursor(ModelCli):
    rank = 12
    program = "cursor-agent"
    takes = ("model", "api_key_env", "web_search", "skills", "mcp")
    key_variables = ("CURSOR_API_KEY",)
    state_variables = ("CURSOR_CONFIG_DIR", "CURSOR_DATA_DIR")
    version = "CURSOR_VERSION=2026.11.19-f005e9d"
    installation = """
        case $platform in
            linux-x64) digest=a25986eaf0c9330aeeec599a139711cb9f267c64562d073a72b751edf5161695 ;;
            *) digest=5ff05be0d7c0b7754574dbcd677c35254a3ff190ed6457e71bbee0f276237e29 ;;
        esac
        curl --fail --silent --show-error --location --cacert /.build/ca.pem --output /.build/cursor.tar.gz \\
            "https://downloads.cursor.com/lab/$CURSOR_VERSION/linux/${platform#linux-}/agent-cli-package.tar.gz"
        echo "$digest  /.build/cursor.tar.gz" | sha256sum --check
        mkdir /opt/agents/cursor
        tar -x -f /.build/cursor.tar.gz --no-same-owner --strip-components=1 -C /opt/agents/cursor
        ln -s /opt/agents/cursor/cursor-agent /usr/local/bin/cursor-agent
        cursor-agent --version
    """

    @classmethod
    def is_metered(cls, model: str | None) -> bool:
        return False

    @classmethod
    def model_hosts(cls, agent: Agent) -> tuple[str, ...]:
        return ("*.cursor.sh", "*.cursorapi.com")

    def command(self) -> Command:
        agent = self.setting.agent
        workspace = self.setting.sandbox.workspace
        servers = bridges(self.setting)
        permissions = {"allow": [], "deny": [] if agent.web_search else ["WebFetch(*)", "WebSearch(*)"]}
        config = {"version": 1, "editor": {"vimMode": False}, "permissions": permissions}
        # Its HTTP/2 does not pass every proxy.
        self.store("cli-config.json", config | {"network": {"useHttp1ForAgent": True}})
        # It looks for these two only in the home folder, which is the workspace.
        entries = {
            name: bridge.entry() | {"env": {one: f"${{env:{one}}}" for one in bridge.variables}}
            for name, bridge in servers.items()
        }
        guarded.write(workspace, ".cursor/mcp.json", json.dumps({"mcpServers": entries}).encode())
        place_skills(self.setting, ".cursor/skills", workspace)
        argv = ["cursor-agent", "--disable-auto-update", "--print", "--output-format", "stream-json"]
        argv += ["--trust", "--force", "--approve-mcps"]
        if agent.model:
            argv += ["--model", agent.model]
        if self.setting.conversation:
            argv += ["--resume", self.setting.conversation]
        env = dict.fromkeys(self.state_variables, self.home) | {"NODE_USE_ENV_PROXY": "1"}
        return with_bridges(Command(argv, env), self.setting, servers)

    def read(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(conversation)}:
                self.conversation = conversation
            case {"type": "thinking", "subtype": "delta", "text": str(piece)}:
                self.progress += 1
                self._hold({"type": "thinking"}, piece)
                return None
            case {"type": "result", "is_error": True}:
                text = str(event.get("result", ""))
                self._ending = _failure_in(text) or Ending("outage", text)
                return self._after_held(f"({text})")
            case {"type": "result"}:
                self._ending = Ending("finished")
                usage = event.get("usage")
                return self._after_held(f"(By Cursor's own count: {json.dumps(usage)})" if usage else "")
        return self._after_held(self.render(event))

    def ending(self, process: Process) -> Ending | None:
        return self._ending or _failure_in(process.last_errors)

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        match event:
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                texts = (block.get("text") for block in blocks if isinstance(block, dict))
                return [Entry("text", text) for text in texts if text and isinstance(text, str)]
            case {"type": "thinking", "content": str(text)}:
                return [Entry("reasoning", text)]
            case {"type": "tool_call", "subtype": str(step), "tool_call": dict(tools)}:
                identity = str(event.get("call_id"))
                calls = {name: one for name, one in tools.items() if name.endswith(_TOOL)}
                found = (_entry(step, identity, name, one) for name, one in calls.items())
                return list(filter(None, found))
        return []


def _entry(step: str, identity: str, tool: str, content: object) -> Entry | None:
    match step, content:
        case "started", {"args": dict(arguments)}:
            return call(tool.removesuffix(_TOOL), identity, arguments)
        case "completed", {"result": {"success": {"stdout": str(output)} as fields}}:
            return Entry("result", output + str(fields.get("stderr", "")), id=identity)
        case "completed", {"result": result}:
            return Entry("result", json.dumps(result), id=identity)
    return None


def _failure_in(text: str) -> Ending | None:
    kinds = (kind for kind, words in _FAILURES.items() if re.search(words, text, re.IGNORECASE))
    return next((Ending(kind, text) for kind in kinds), None)
