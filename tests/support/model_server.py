"""A scripted model API on loopback, for running the real agent CLIs in tests.

def script(request):
    return Say("Done.") if request.awaiting else Shell("echo 42 > answer.txt")

with ScriptedModel(script) as model:
    ...  # Anthropic's and Google's base URL is model.url, and OpenAI's is model.url + "/v1"
"""

import json
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.protocols.anthropic import Anthropic
from support.protocols.bill import Bill
from support.protocols.chat import Chat
from support.protocols.common import (
    Answer,
    Call,
    Delegate,
    Fail,
    Reply,
    Request,
    Response,
    Say,
    Shell,
    Stall,
    Tokens,
)
from support.protocols.google import Google
from support.protocols.openai import OpenAI, Wait
from support.protocols.window import Window, prompt_tokens

__all__ = ["Call", "Delegate", "Fail", "Say", "ScriptedModel", "Shell", "Stall", "Tokens", "Window"]

PROTOCOLS = {"/v1/messages": Anthropic, "/v1/responses": OpenAI, "/v1/chat/completions": Chat}
_GOOGLE = re.compile(r"/v1(?:beta)?/models/(.+):(streamG|g)enerateContent")
_LONGEST_HOLD = 600


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:  # the client was killed while sending
            return
        path = urlsplit(self.path).path
        in_path = {}
        protocol = PROTOCOLS.get(path)
        if google := _GOOGLE.fullmatch(path):
            protocol = Google
            in_path = {"model": google[1], "stream": google[2] != "g"}
        if protocol is None:
            self.send_error(404)
            return
        request = protocol.parse(self.headers, json.loads(data) | in_path)
        request.headers = self.headers
        model = self.server.model
        request.model = model.substitute or request.model
        match reply := model.reply_to(request):
            case Answer():
                self.answer(protocol, request, reply)
            case Fail():
                self.respond(protocol.refuse(reply))
            case Response():
                self.respond(reply)
            case Stall():
                model.closed.wait()

    def answer(self, protocol, request: Request, reply: Answer):
        model = self.server.model
        if model.window and not reply.tokens:
            reply = replace(reply, tokens=Tokens(prompt_tokens(request), request.tokens_of(reply).output))
        response = protocol.answer(request, reply)
        request.tokens = request.tokens_of(reply)
        model.bill.requests.append(request)
        first, gap, rest = response.text.partition("\n\n")
        self.send_headers(response)
        self.wfile.write((first + gap).encode())
        request.has_begun = True
        if isinstance(reply.hold, threading.Event):
            reply.hold.wait(_LONGEST_HOLD)
        elif reply.hold:
            model.closed.wait(reply.hold)
        if not reply.is_cut:
            self.wfile.write(rest.encode())
            request.answered = True

    def respond(self, response: Response):
        self.send_headers(response)
        self.wfile.write(response.text.encode())

    def send_headers(self, response: Response):
        self.send_response(response.status)
        self.send_header("content-type", response.content_type)
        self.send_header("content-length", str(len(response.text.encode())))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):  # tests kill agents at any moment
            super().handle()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model: "ScriptedModel"):
        super().__init__((model.host, 0), Handler)
        self.model = model
        if model.tls:
            self.socket = model.tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class ScriptedModel:
    """Serves the replies of `script`, which is called concurrently.

    Requests for a summary or without tools go to `helper`. Codex is told to wait while a command or a
    sub-agent runs. What `window` refuses is in `overflows`. None of these is in `requests`.
    Every request that is answered is on the `bill`.

    If the script raises, the agent is refused, and the exception is raised when the block ends.
    """

    def __init__(
        self, script: Callable[[Request], Reply], tls: ssl.SSLContext | None = None, host: str = "127.0.0.1"
    ):
        self.script = script
        self.tls = tls
        self.host = host
        self.requests: list[Request] = []
        self.helper: Callable[[Request], Reply] = lambda _: Say("OK")
        self.bill = Bill()
        self.window: Window | None = None  # With one, an answer's usage has the true size of its prompt.
        self.overflows: list[Request] = []
        self.substitute: str | None = None  # the model that answers, whichever was asked for
        self.closed = threading.Event()
        self._errors: list[Exception] = []

    def __enter__(self) -> "ScriptedModel":
        self._server = Server(self)
        self.url = f"{'https' if self.tls else 'http'}://{self.host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    def reply_to(self, request: Request) -> Reply:
        if self.window and (refusal := self.window.refusal(request)):
            self.overflows.append(request)
            return refusal
        if request.is_a_helpers:
            return self._reply_of(self.helper, request)
        if request.running is not None:
            return Wait(request.running)
        if request.has_spawned:
            return Call("wait_agent", {"timeout_ms": _LONGEST_HOLD * 1000})
        return self.ask(request)

    def ask(self, request: Request) -> Reply:
        self.requests.append(request)
        return self._reply_of(self.script, request)

    def _reply_of(self, script: Callable[[Request], Reply], request: Request) -> Reply:
        try:
            reply = script(request)
            if not isinstance(reply, Reply):
                raise TypeError(f"the script returned {reply!r}, which is no Reply")
            if isinstance(reply, Call | Delegate):
                request.use(reply)
        except Exception as error:
            self._errors.append(error)
            reply = Fail("billing")
        request.reply = reply
        return reply
