"""What Gemini CLI, OpenCode, Pi and EvoScientist share: a folder in the state, and counted requests."""

import json
from io import StringIO
from typing import Any

from sciworld_lib.agents.base import Adapter, Ending, TurnSetting
from sciworld_lib.agents.prices import priced
from sciworld_lib.agents.providers import PROVIDERS, Access, provider
from sciworld_lib.config.model import Agent
from sciworld_lib.files import guarded
from sciworld_lib.records.usage import Usage
from sciworld_lib.sandboxes.process import Process

_HELD_CHARACTERS = 2**20  # more than any one response


class Hosted(Adapter):
    def __init__(self, setting: TurnSetting) -> None:
        super().__init__(setting)
        self._usage = Usage()
        self._ending: Ending | None = None
        self._held: dict[str, tuple[dict[str, Any], StringIO]] = {}
        self.is_asking = True

    @classmethod
    def access(cls, agent: Agent) -> Access:
        return PROVIDERS[provider(agent)]

    @property
    def usage(self) -> Usage:
        return self._usage

    def ending(self, process: Process) -> Ending | None:
        return self._ending

    @property
    def _home(self) -> str:
        """As the CLI sees it. A run may use several CLIs."""
        return f"{self.setting.sandbox.cli_state}/{self.setting.agent.cli}"

    @property
    def _base_url(self) -> str | None:
        name = self.access(self.setting.agent).settings[0]
        url = self.setting.agent.env.get(name) or self.setting.credentials.get(name, "")
        return url.rstrip("/") or None

    def _signed_in(self) -> dict[str, str]:
        """The key, under the first of its names, and the address."""
        access, known = self.access(self.setting.agent), self.setting.credentials
        key = next((known[name] for name in access.keys if name in known), "")
        return {access.keys[0]: key} | ({access.settings[0]: self._base_url} if self._base_url else {})

    def _store(self, name: str, value: Any) -> None:
        """As JSON, which is YAML too."""
        path = f"{self.setting.agent.cli}/{name}"
        guarded.write(self.setting.sandbox.cli_state_folder, path, json.dumps(value, indent=1).encode())

    def _count(self, model: object, request: Usage) -> None:
        self._usage += priced(self.setting.agent, model if isinstance(model, str) else None, request)
        self.progress += 1
        self.is_retrying = False

    def _hold(self, event: dict[str, Any], piece: str) -> None:
        """A text that comes in pieces is recorded whole, since a secret could span two of them."""
        _, text = self._held.setdefault(event["type"], (event, StringIO()))
        if text.tell() < _HELD_CHARACTERS:
            text.write(piece)
        self.progress += 1

    def _after_held(self, text: str) -> str:
        """Ends the held texts. Returns them for the log, before `text`."""
        wholes = [
            first | {"content": self.setting.sandbox.mask(whole.getvalue().encode(errors="replace")).decode()}
            for first, whole in self._held.values()
        ]
        self._held.clear()
        self.joined = "".join(f"{json.dumps(whole)}\n" for whole in wholes)
        return "\n".join(filter(None, (*map(self._render, wholes), text)))

    def _render(self, event: dict[str, Any]) -> str:
        steps = self.steps(event)
        self.progress += bool(steps)
        self.tool_uses.update(step.name for step in steps if step.kind == "call")
        return "\n".join(step.for_log() for step in steps)


def counts(reported: Any, *names: str) -> list[int]:
    """0 for whatever is no count."""
    found = (isinstance(reported, dict) and reported.get(name) for name in names)
    return [max(count, 0) if type(count) is int else 0 for count in found]
