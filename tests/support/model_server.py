"""A scripted model API on loopback, for running the real Claude Code and Codex in tests.

def script(request):
    return Say("Done.") if request.awaiting else Shell("echo 42 > answer.txt")

with ScriptedModel(script) as model:
    ...  # Claude Code's base URL is model.url, and Codex's is model.url + "/v1"
"""

import json
import re
import ssl
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# The usage that every Say and Shell reports. INPUT_TOKENS counts fresh input only.
INPUT_TOKENS = 100
CACHE_READ_TOKENS = 1000
CACHE_WRITE_TOKENS = 10  # Anthropic only
OUTPUT_TOKENS = 7

SHELL_WAIT_MS = 600_000  # the longest timeout that Claude Code accepts by default
STILL_RUNNING = re.compile(r"Chunk ID: .*\nWall time: .*\nProcess running with session ID (\d+)\n")

# Codex's newer models reach the shell only through JavaScript. The waiting is done there too.
SHELL_SCRIPT = """\
// @exec: {"yield_time_ms": %(wait)d}
let step = await tools.exec_command({cmd: %(command)s, yield_time_ms: %(wait)d});
let output = step.output;
while (step.session_id != null) {
  step = await tools.write_stdin({session_id: step.session_id, yield_time_ms: %(wait)d});
  output += step.output;
}
text(`Process exited with code ${step.exit_code}\\nOutput:\\n${output}`);
"""

# The HTTP status, error type and message of each kind of failure.
ANTHROPIC_ERRORS = {
    "auth": (401, "authentication_error", "invalid x-api-key"),
    "billing": (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    "rate_limit": (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
    "overloaded": (529, "overloaded_error", "Overloaded"),
    "server_error": (500, "api_error", "Internal server error"),
    "usage_limit": (429, "rate_limit_error", "This request would exceed your account's rate limit."),
    "context": (400, "invalid_request_error", "prompt is too long: 250000 tokens > 200000 maximum"),
}
OPENAI_ERRORS = {
    "auth": (401, "invalid_api_key", "Incorrect API key provided."),
    "billing": (429, "insufficient_quota", "You exceeded your current quota."),
    "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached."),
    "overloaded": (503, "server_is_overloaded", "The server is overloaded."),
    "server_error": (500, "server_error", "The server had an error while processing your request."),
    "usage_limit": (429, "usage_limit_reached", "The usage limit has been reached."),
    "context": (400, "context_length_exceeded", "Your input exceeds the context window of this model."),
}


@dataclass(frozen=True)
class Say:
    """End the turn with this text."""

    text: str


@dataclass(frozen=True)
class Shell:
    """Have the agent run this command and wait for its end."""

    command: str


@dataclass(frozen=True)
class Fail:
    """Refuse the request. A usage limit ends at `resets_at` (epoch seconds; by default in an hour)."""

    kind: str
    resets_at: float | None = None

    def __post_init__(self):
        if self.kind not in ANTHROPIC_ERRORS:
            raise ValueError(f"unknown failure {self.kind!r}: choose from {', '.join(ANTHROPIC_ERRORS)}")

    def reset_time(self) -> int:
        return int(time.time() + 3600 if self.resets_at is None else self.resets_at)


@dataclass(frozen=True)
class Stall:
    """Hold the connection, sending nothing, until the server closes."""


Reply = Say | Shell | Fail | Stall


@dataclass(frozen=True)
class Wait:
    """Codex returns from a command after 30 s at most. The server itself tells it to go on waiting."""

    process: int


@dataclass(eq=False)
class Request:
    protocol: str  # "anthropic" or "openai"
    model: str
    key: str | None  # the API key or bearer token
    conversation: str | None  # the CLI's session or thread id
    body: dict = field(repr=False)
    prompts: list[str] = field(default_factory=list)  # user text blocks, the CLI's own included
    tool_outputs: list[str] = field(default_factory=list)
    awaiting: bool = False  # the conversation ends in a tool result rather than a prompt
    reply: Reply | None = None
    answered: bool = False  # a Say or Shell has been written out
    running: int | None = field(default=None, repr=False)  # Codex's id for a command that has not ended
    code_mode: bool = field(default=False, repr=False)  # Codex offers its tools through JavaScript


@dataclass
class Response:
    status: int
    content_type: str
    text: str
    headers: dict[str, str] = field(default_factory=dict)


def json_response(status: int, body: dict, headers: dict[str, str] | None = None) -> Response:
    return Response(status, "application/json", json.dumps(body), headers or {})


def event_stream(*events: dict) -> Response:
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(200, "text/event-stream", text)


def fresh_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def blocks(content: str | list[dict] | None) -> list[dict]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def texts(content: str | list[dict] | None) -> list[str]:
    return [block["text"] for block in blocks(content) if "text" in block]


def credential(headers: Message) -> str | None:
    return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ") or None


def is_reminder(text: str) -> bool:
    """Claude Code adds these to user messages, after a tool result too. They are not a new prompt."""
    return text.lstrip().startswith("<system-reminder>")


class Anthropic:
    @staticmethod
    def parse(headers: Message, body: dict) -> Request:
        conversation = headers.get("x-claude-code-session-id")
        request = Request("anthropic", body["model"], credential(headers), conversation, body)
        for message in body["messages"]:
            if message["role"] != "user":
                continue
            for block in blocks(message["content"]):
                if block["type"] == "tool_result":
                    request.tool_outputs.append("\n".join(texts(block.get("content"))))
                    request.awaiting = True
                elif block["type"] == "text":
                    request.prompts.append(block["text"])
                    request.awaiting = request.awaiting and is_reminder(block["text"])
        return request

    @staticmethod
    def answer(request: Request, reply: Say | Shell, billed: bool) -> Response:
        if isinstance(reply, Shell):
            arguments = {"command": reply.command, "timeout": SHELL_WAIT_MS}
            block = {"type": "tool_use", "id": fresh_id("toolu"), "name": "Bash", "input": arguments}
            opening = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            stop = {"stop_reason": "tool_use", "stop_sequence": None}
        else:
            block = {"type": "text", "text": reply.text}
            opening = block | {"text": ""}
            delta = {"type": "text_delta", "text": reply.text}
            stop = {"stop_reason": "end_turn", "stop_sequence": None}
        usage = {
            "input_tokens": INPUT_TOKENS * billed,
            "cache_read_input_tokens": CACHE_READ_TOKENS * billed,
            "cache_creation_input_tokens": CACHE_WRITE_TOKENS * billed,
            "output_tokens": OUTPUT_TOKENS * billed,
        }
        message = {"id": fresh_id("msg"), "type": "message", "role": "assistant", "model": request.model}
        if not request.body.get("stream"):
            return json_response(200, message | stop | {"content": [block], "usage": usage})
        # As in the real API, the opening event has only a placeholder for the output count.
        message |= dict.fromkeys(stop) | {"content": [], "usage": usage | {"output_tokens": int(billed)}}
        return event_stream(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": opening},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": usage["output_tokens"]}},
            {"type": "message_stop"},
        )

    @staticmethod
    def refuse(failure: Fail) -> Response:
        status, error_type, message = ANTHROPIC_ERRORS[failure.kind]
        headers = {}
        if failure.kind == "usage_limit":  # read only under an OAuth token: with a key it is a plain 429
            headers = {
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-reset": str(failure.reset_time()),
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
            }
        error = {"type": error_type, "message": message}
        return json_response(status, {"type": "error", "error": error}, headers)


class OpenAI:
    @staticmethod
    def parse(headers: Message, body: dict) -> Request:
        conversation = headers.get("thread-id") or body.get("prompt_cache_key")
        request = Request("openai", body["model"], credential(headers), conversation, body)
        for item in body["input"]:
            if item.get("type") == "additional_tools":
                request.code_mode = not body.get("tools") and bool(item["tools"])
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                output = "\n".join(texts(item["output"]))
                if request.running is None:
                    request.tool_outputs.append(output)
                else:
                    request.tool_outputs[-1] += output
                running = STILL_RUNNING.match(output)
                request.awaiting, request.running = True, int(running[1]) if running else None
            elif item.get("role") == "user":
                request.prompts += texts(item["content"])
                request.awaiting, request.running = False, None
        return request

    @staticmethod
    def call(name: str, **arguments) -> dict:
        return {
            "type": "function_call",
            "id": fresh_id("fc"),
            "call_id": fresh_id("call"),
            "name": name,
            "arguments": json.dumps(arguments | {"yield_time_ms": SHELL_WAIT_MS}),
        }

    @staticmethod
    def script_call(command: str) -> dict:
        return {
            "type": "custom_tool_call",
            "id": fresh_id("ctc"),
            "call_id": fresh_id("call"),
            "name": "exec",
            "input": SHELL_SCRIPT % {"command": json.dumps(command), "wait": SHELL_WAIT_MS},
        }

    @staticmethod
    def answer(request: Request, reply: Say | Shell | Wait, billed: bool) -> Response:
        if isinstance(reply, Shell) and request.code_mode:
            item = OpenAI.script_call(reply.command)
        elif isinstance(reply, Shell):
            item = OpenAI.call("exec_command", cmd=reply.command)
        elif isinstance(reply, Wait):
            item = OpenAI.call("write_stdin", session_id=reply.process)
        else:
            content = [{"type": "output_text", "text": reply.text}]
            item = {"type": "message", "id": fresh_id("msg"), "role": "assistant", "content": content}
        usage = {
            "input_tokens": (INPUT_TOKENS + CACHE_READ_TOKENS) * billed,
            "input_tokens_details": {"cached_tokens": CACHE_READ_TOKENS * billed},
            "output_tokens": OUTPUT_TOKENS * billed,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": (INPUT_TOKENS + CACHE_READ_TOKENS + OUTPUT_TOKENS) * billed,
        }
        response = {"id": fresh_id("resp"), "model": request.model}
        stream = event_stream(
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response | {"usage": usage}},
        )
        stream.headers["openai-model"] = request.model
        return stream

    @staticmethod
    def refuse(failure: Fail) -> Response:
        status, code, message = OPENAI_ERRORS[failure.kind]
        error = {"type": code, "code": code, "message": message}
        if failure.kind == "usage_limit":
            error |= {"plan_type": "plus", "resets_at": failure.reset_time()}
        if failure.kind in ("billing", "context"):  # these arrive inside the stream
            response = {"id": fresh_id("resp"), "status": "failed", "error": error}
            return event_stream({"type": "response.failed", "response": response})
        return json_response(status, {"error": error})


PROTOCOLS = {"/v1/messages": Anthropic, "/v1/responses": OpenAI}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:  # the client was killed while sending
            return
        protocol = PROTOCOLS.get(urlsplit(self.path).path)
        if protocol is None:
            self.send_error(404)
            return
        request = protocol.parse(self.headers, json.loads(data))
        request.model = self.server.model.substitute or request.model
        if not (request.body.get("tools") or request.code_mode):
            self.respond(protocol.answer(request, Say("OK"), billed=False))
            return
        if request.running is not None:
            self.respond(protocol.answer(request, Wait(request.running), billed=False))
            return
        match reply := self.server.model.ask(request):
            case Say() | Shell():
                self.respond(protocol.answer(request, reply, billed=True))
                request.answered = True
            case Fail():
                self.respond(protocol.refuse(reply))
            case Stall():
                self.server.model.closed.wait()

    def respond(self, response: Response):
        data = response.text.encode()
        self.send_response(response.status)
        self.send_header("content-type", response.content_type)
        self.send_header("content-length", str(len(data)))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):  # tests kill agents at any moment
            super().handle()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model: "ScriptedModel"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = model
        if model.tls:
            self.socket = model.tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class ScriptedModel:
    """Serves the replies of `script`, which is called concurrently.

    Requests that offer no tools, and those in which Codex reports a command as still running, are answered
    with zero usage. They reach neither the script nor `requests`.

    If the script raises, the agent gets a server error and the exception is raised when the block ends.
    """

    def __init__(self, script: Callable[[Request], Reply], tls: ssl.SSLContext | None = None):
        self.script, self.tls = script, tls
        self.requests: list[Request] = []
        self.substitute: str | None = None  # the model that answers, whichever was asked for
        self.closed = threading.Event()
        self._errors: list[Exception] = []

    def __enter__(self) -> "ScriptedModel":
        self._server = Server(self)
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    def ask(self, request: Request) -> Reply:
        self.requests.append(request)
        try:
            reply = self.script(request)
            if not isinstance(reply, Reply):
                raise TypeError(f"the script returned {reply!r}, not Say, Shell, Fail or Stall")
        except Exception as error:
            self._errors.append(error)
            reply = Fail("server_error")
        request.reply = reply
        return reply
