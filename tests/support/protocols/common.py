"""The replies of a script, and the requests and responses of every protocol."""

import json
import re
import threading
import time
import uuid
from dataclasses import dataclass, field
from email.message import Message
from typing import NamedTuple

# The usage of an answer that names none. INPUT_TOKENS counts fresh input only.
INPUT_TOKENS = 100
CACHE_READ_TOKENS = 1000
CACHE_WRITE_TOKENS = 10  # Anthropic only
OUTPUT_TOKENS = 7

SHELL_WAIT_MS = 600_000  # the longest timeout that Claude Code accepts by default
FAILURES = (
    "auth",
    "billing",
    "rate_limit",
    "overloaded",
    "server_error",
    "usage_limit",
    "context",
    "unknown_model",
)


class Tokens(NamedTuple):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0  # Only Anthropic's protocol has these.

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The fields that every reply with the status 200 may have."""

    tokens: Tokens | None = None
    stop: str | None = None  # It is refusal or max_tokens. Each protocol has its own words for them.
    # The stream pauses after its first event, for so many seconds or until the event is set.
    hold: float | threading.Event | None = None
    is_cut: bool = False  # The connection closes after the first event.


@dataclass(frozen=True)
class Say(Answer):
    """End the turn with this text."""

    text: str


@dataclass(frozen=True)
class Shell(Answer):
    """Have the agent run this command and wait for its end."""

    command: str


@dataclass(frozen=True)
class Call(Answer):
    """Have the agent use the one offered tool whose name ends in `tool`."""

    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Delegate(Answer):
    """Have the agent give this task to a sub-agent, whose requests then have it among their prompts."""

    task: str


@dataclass(frozen=True)
class Fail:
    """Refuse the request. A usage limit ends at `resets_at` (epoch seconds; by default in an hour)."""

    kind: str
    resets_at: float | None = None

    def __post_init__(self):
        if self.kind not in FAILURES:
            raise ValueError(f"unknown failure {self.kind!r}: choose from {', '.join(FAILURES)}")

    def reset_time(self) -> int:
        return int(time.time() + 3600 if self.resets_at is None else self.resets_at)


@dataclass(frozen=True)
class Stall:
    """Hold the connection, sending nothing, until the server closes."""


@dataclass
class Response:
    """A script may return one, which is sent as it is and not billed."""

    status: int
    content_type: str
    text: str
    headers: dict[str, str] = field(default_factory=dict)


Reply = Answer | Fail | Stall | Response


@dataclass(eq=False)
class Request:
    protocol: str  # anthropic, openai, chat or google
    model: str
    key: str | None  # the API key or bearer token
    conversation: str | None  # the CLI's session or thread id
    body: dict = field(repr=False)
    prompts: list[str] = field(default_factory=list)  # user text blocks, the CLI's own included
    tool_outputs: list[str] = field(default_factory=list)
    awaiting: bool = False  # the conversation ends in a tool result rather than a prompt
    reply: Reply | None = None
    headers: Message | None = field(default=None, repr=False)
    tokens: Tokens | None = None  # These are billed.
    output_limit: int | None = None
    has_begun: bool = False  # The first event of the answer has been written out.
    answered: bool = False  # All of it has been.
    running: int | None = field(default=None, repr=False)  # Codex's id for a command that has not ended
    has_spawned: bool = field(default=False, repr=False)  # Codex has just started a sub-agent.
    code_mode: bool = field(default=False, repr=False)  # Codex offers its tools through JavaScript
    tools: list[str] = field(default_factory=list, repr=False)  # the names of those offered

    @property
    def is_a_helpers(self) -> bool:
        """Claude Code offers its tools also when it asks for a summary, so that the cache serves."""
        wants_summary = any("create a detailed summary" in prompt for prompt in self.prompts[-2:])
        return wants_summary or not (self.tools or self.code_mode)

    def use(self, reply: Answer) -> tuple[str, dict]:
        """A tool's name and its arguments."""
        if isinstance(reply, Call):
            # Claude Code only lists its rarer tools, and takes a call of one all the same.
            listed = re.findall(r"(?m)^Web\w+$", "\n".join(self.prompts))
            [name] = {name for name in (*self.tools, *listed) if name.endswith(reply.tool)}
            return name, reply.arguments
        if isinstance(reply, Delegate):
            return self._delegation(reply.task)
        name = next(name for name in ("Bash", "bash", "execute", "run_shell_command") if name in self.tools)
        # Kimi has a tool of the same name as Claude Code's, whose timeout is in seconds.
        wait = {"timeout": 300 if "AgentSwarm" in self.tools else SHELL_WAIT_MS}
        return name, {"command": reply.command} | (wait if name == "Bash" else {})

    def _delegation(self, task: str) -> tuple[str, dict]:
        """The CLI is known by its tool for the shell."""
        usual = {"description": "A part of the work", "prompt": task}
        if "Bash" in self.tools:
            return "Agent", usual | {"subagent_type": "general-purpose", "run_in_background": False}
        if "bash" in self.tools:
            return "task", usual | {"subagent_type": "general"}
        if "execute" in self.tools:
            return "task", {"description": task, "subagent_type": "code-agent"}
        if "run_shell_command" in self.tools:
            return "invoke_agent", {"agent_name": "generalist", "prompt": task}
        return self.use(Call("spawn_agent", {"message": task, "task_name": "part", "fork_turns": "none"}))

    def tokens_of(self, reply: Answer) -> Tokens:
        written = CACHE_WRITE_TOKENS if self.protocol == "anthropic" else 0
        return reply.tokens or Tokens(INPUT_TOKENS, OUTPUT_TOKENS, CACHE_READ_TOKENS, written)


def json_response(status: int, body: dict, headers: dict[str, str] | None = None) -> Response:
    return Response(status, "application/json", json.dumps(body), headers or {})


def event_stream(*events: dict) -> Response:
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(200, "text/event-stream", text)


def data_stream(*chunks: dict) -> Response:
    return Response(200, "text/event-stream", "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))


def fresh_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def blocks(content: str | list[dict] | None) -> list[dict]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def texts(content: str | list[dict] | None) -> list[str]:
    return [block["text"] for block in blocks(content) if "text" in block]


def credential(headers: Message) -> str | None:
    return (
        headers.get("x-api-key")
        or headers.get("x-goog-api-key")
        or headers.get("authorization", "").removeprefix("Bearer ")
        or None
    )
