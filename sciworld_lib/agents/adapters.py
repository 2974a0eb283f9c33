"""What the harness needs of a CLI, and what the adapters of the model CLIs share."""

import json
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from sciworld_lib.config.agent import MODEL_KEYS, Agent
from sciworld_lib.config.plugins import Cli, Registry
from sciworld_lib.config.run import Run
from sciworld_lib.files import guarded
from sciworld_lib.gateway.providers import Ticket
from sciworld_lib.records.turns import Ending, Entry
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.process import Process
from sciworld_lib.tasks.sources.source import Source

ADAPTERS: "Registry[type[Adapter]]" = Registry("sciworld.agents", "CLI")
PROGRAMS = Path(__file__).resolve().with_name("programs")


@dataclass(frozen=True)
class TurnSetting:
    """Holds all that an adapter is told about its turn."""

    agent: Agent
    run: Run
    sandbox: Sandbox
    source: Source
    tool_variables: dict[str, str]  # Its MCP servers and its search service need these.
    phase: str
    number: int
    conversation: str | None  # The turn resumes this one, if there is one.
    ticket: Ticket | None = None  # An agent with a model has one.
    is_login: bool = False  # The gateway signs in with a subscription, not with a key.
    role: str = "executor"  # In a search it may be "reflector".
    move: int = 0  # In a search, this is the move's number.


class Adapter(Cli, ABC):
    """Starts a CLI for one turn and reads its output. `Cli` has all that an adapter can declare."""

    # Its events only outline these calls, so a transcript has them as the gateway saw them.
    outlined_calls: ClassVar[tuple[str, ...]] = ()
    writes_folder_name: ClassVar[bool] = False  # Its files hold the `folder_name` too.
    # It takes a message of up to this many bytes from the mailbox as it works, and else is interrupted.
    mailbox_limit: int = 0
    sub_agent_headers: ClassVar[tuple[str, ...]] = ()  # Only a sub-agent's request has one of these.

    def __init__(self, setting: TurnSetting) -> None:
        self.setting = setting
        self.options = type(self).Options(**setting.agent.options)
        self.conversation: str | None = None
        self.reported_version = ""  # A CLI that has no `program` to ask may tell its version in an event.
        self.tool_uses: Counter[str] = Counter()
        self.progress = 0  # It grows with every sign of real work in the CLI's output.
        # These lines were joined from earlier pieces. The trajectory gets them before the event just read.
        self.joined = ""

    @property
    def is_running_a_command(self) -> bool:
        """Says whether a command goes on although its tool call has returned, so that the model waits."""
        return False

    @classmethod
    def own_models(cls, agent: Agent) -> tuple[str, ...]:
        """Returns the names, or patterns, under which the CLI asks for the agent's model."""
        return tuple(filter(None, {agent.served.model, agent.model})) or ("*",)

    @classmethod
    def helper_models(cls, agent: Agent) -> tuple[str, ...]:
        """Returns the models that the CLI asks on its own, as for a summary."""
        return ()

    @classmethod
    def stand_ins(cls, agent: Agent) -> tuple[str, ...]:
        """Returns the models that the CLI insists on. The gateway asks the agent's model in their place."""
        return ()

    @staticmethod
    def folder_name(workspace: str) -> str:
        """Returns the name of its folder for a workspace's conversations, if that depends on the path."""
        return ""

    @abstractmethod
    def command(self) -> Command:
        """Returns the turn's command. The harness adds the mounts, and the prompt as standard input."""

    def final_env(self, env: dict[str, str]) -> dict[str, str]:
        """Returns the turn's variables, given all of them. The user's `env` overrides the `command`'s."""
        return env

    @abstractmethod
    def ending(self, process: Process) -> Ending | None:
        """Says how the turn ended, if the CLI knows. The gateway knows what the provider said."""

    @staticmethod
    def entries(event: dict[str, Any]) -> list[Entry]:
        """Returns what the agent said or did, according to a JSON line."""
        return []

    @abstractmethod
    def read(self, event: dict[str, Any]) -> str | None:
        """Takes in a JSON line. Returns its text for the log, or None to keep it out of the trajectory."""

    def read_text(self, text: str) -> None:
        """Takes in a line that is no event."""


def state_variables() -> tuple[str, ...]:
    """Returns every variable that points a CLI to a folder for its state."""
    own = (variable for adapter in ADAPTERS.values() for variable in adapter.state_variables)
    return (*own, *(f"XDG_{kind}_HOME" for kind in ("DATA", "CONFIG", "STATE", "CACHE")))


def cli_programs() -> tuple[str, ...]:
    """Returns the program of every CLI that has one. A user's own command may start any of them."""
    return tuple(adapter.program for adapter in ADAPTERS.values() if adapter.program)


def on_host(project: Path, words: list[str]) -> tuple[list[str], list[Path]]:
    """Resolves the arguments that name a file on the host. Returns the arguments and the files to mount."""
    argv: list[str] = []
    files = []
    for word in words:
        is_on_path = not argv and "/" not in word
        # Path.is_file would raise for a word that can't be a path, such as a long prompt.
        if not is_on_path and os.path.isfile(project / word):
            # A container has its own system programs.
            if not word.startswith(("/usr/", "/bin/")) or word.startswith(f"{project}/"):
                files.append(project / word)
            word = str(project / word)
        argv.append(word)
    return argv, files


# Every timeout of a CLI's own is this long, so that `request_timeout` and `recovery.idle` alone decide.
WEEK_SECONDS = 7 * 24 * 3600
WEEK_MS = WEEK_SECONDS * 1000
# The gateway retries all that it can. What is left to a CLI is an answer that broke off, which is paid for.
RETRIES = 1
# Each of our model CLIs takes these keys.
EVERY_MODEL_KEY = (*MODEL_KEYS, "effort", "skills", "mcp")
_WIDEST_MARGIN = 16_000
_HELD_CHARACTERS = 2**20  # This is more than any one response has.


class Window(NamedTuple):
    """Describes a model's context window, in tokens."""

    size: int
    output: int
    threshold: int  # A conversation of this size is to be compacted.


class ModelCli(Adapter):
    """The base of a CLI that keeps a conversation with a model, which it reaches through the gateway."""

    is_model_cli = True
    takes: ClassVar[tuple[str, ...]] = MODEL_KEYS

    def __init__(self, setting: TurnSetting) -> None:
        super().__init__(setting)
        self._ending: Ending | None = None
        self._held: dict[str, tuple[dict[str, Any], StringIO]] = {}

    def ending(self, process: Process) -> Ending | None:
        return self._ending

    def render(self, event: dict[str, Any]) -> str:
        """Counts the event's `entries` as progress and uses of tools, and returns their text for the log."""
        entries = self.entries(event)
        if entries:
            self.progress += 1
        self.tool_uses.update(entry.name for entry in entries if entry.kind == "call")
        return "\n".join(entry.for_log() for entry in entries)

    @property
    def ticket(self) -> Ticket:
        """Returns the gateway's address and this turn's token."""
        assert self.setting.ticket
        return self.setting.ticket

    @property
    def api(self) -> str:
        """Returns the API that it is to speak: anthropic, openai, google or compatible."""
        return self.setting.agent.served.api

    @cached_property
    def home(self) -> str:
        """Makes this CLI's own folder in the run's state, and returns its path as the CLI sees it."""
        guarded.make_folder(self.setting.sandbox.cli_state_folder, self.setting.agent.cli)
        return f"{self.setting.sandbox.cli_state}/{self.setting.agent.cli}"

    @property
    def _forbids_thinking(self) -> bool:
        """Tells whether thinking must be off, since Anthropic allows it only at the temperature 1."""
        return self.api == "anthropic" and self.setting.agent.temperature not in (None, 1)

    @property
    def _window(self) -> Window | None:
        size = self.setting.agent.context_window
        output = self.setting.agent.output_limit
        if not (size and output):
            return None
        # A CLI goes by the size of its last request, and a tool's result has been added since.
        margin = min((size - output) // 6, _WIDEST_MARGIN)
        return Window(size, output, size - output - margin)

    def store(self, name: str, value: Any) -> None:
        """Writes a file into its own folder as JSON, which is YAML too."""
        path = f"{self.setting.agent.cli}/{name}"
        guarded.write(self.setting.sandbox.cli_state_folder, path, json.dumps(value, indent=1).encode())

    def _hold(self, event: dict[str, Any], piece: str) -> None:
        """Collects a text that comes in pieces. It is recorded whole, since a secret could span two."""
        _, text = self._held.setdefault(event["type"], (event, StringIO()))
        if text.tell() < _HELD_CHARACTERS:
            text.write(piece)

    def _after_held(self, text: str) -> str:
        """Ends the held texts. Returns them for the log, before `text`."""
        wholes = []
        for first, pieces in self._held.values():
            content = self.setting.sandbox.mask(pieces.getvalue().encode(errors="replace"))
            wholes.append(first | {"content": content.decode()})
        self._held.clear()
        self.joined = "".join(f"{json.dumps(whole)}\n" for whole in wholes)
        return "\n".join(filter(None, (*map(self.render, wholes), text)))


def thinking_problems(key: str, agent: Agent) -> Iterator[str]:
    """Refuses an effort together with a temperature, for a CLI that would send both to Anthropic."""
    thinks = agent.served.api == "anthropic" and agent.effort not in (None, "none")
    if thinks and agent.temperature not in (None, 1):
        yield f"{key} has an effort and a temperature, but a Claude that thinks takes only 1. Remove one."


def fixed_effort_problems(key: str, agent: Agent) -> Iterator[str]:
    """Refuses an effort, for a CLI that can't set it."""
    if agent.effort:
        yield f"{key}.effort is {agent.effort!r}, but {agent.cli} can't set it for {agent.model}. Remove it."
