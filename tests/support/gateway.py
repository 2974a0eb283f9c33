"""A real gateway in this process, before a server on loopback that sends whatever a test gives it."""

import http.client
import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from support.project import KEY

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.budget import Budget, Recovery
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.exchange import Circuit
from sciworld_lib.gateway.meter import Meter
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.gateway.server import Gateway

TOOLS = [{"name": "bash", "input_schema": {}}]
QUICK = Recovery(first_wait=0.01, longest_wait=5)


@dataclass
class Reply:
    """Among `chunks`, a number is a pause in seconds, and None breaks the connection."""

    chunks: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


def events(*objects):
    return [f"data: {json.dumps(one)}\n\n".encode() for one in objects]


def whole(body, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply([json.dumps(body).encode()], status, {"content-type": "application/json"} | headers)


def error(status, message, kind="invalid_request_error", **headers):
    return whole({"error": {"type": kind, "message": message}}, status, **headers)


def message(text="Hello", stop="end_turn", command=None, model="claude-opus-4-6", output=7, **usage):
    """A stream of Anthropic's."""
    block = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": text}
    if command:
        block = {"type": "tool_use", "id": "call-1", "name": "bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    usage = {"input_tokens": 100, "output_tokens": 1} | usage
    return Reply(
        events(
            {"type": "message_start", "message": {"model": model, "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": output}},
            {"type": "message_stop"},
        )
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, content=content)
        request.body = json.loads(content)
        self.server.requests.append(request)
        reply = self.server.script(request)
        self.send_response(reply.status)
        for name, value in (reply.headers | {"transfer-encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [*reply.chunks, b""]:
            if chunk is None:
                self.close_connection = True
                return
            if isinstance(chunk, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            else:
                time.sleep(chunk)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


@contextmanager
def raw_server(*replies):
    """Sends the replies in turn, and the last one from then on. One of them may be a function."""

    def script(request):
        reply = replies[min(len(server.requests), len(replies)) - 1]
        return reply(request) if callable(reply) else reply

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests = []
        server.script = script
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Rig:
    def __init__(self, gateway, server, agent, budget, helpers):
        self.gateway = gateway
        self.requests = server.requests
        self.agent = agent
        self.journal = []
        self.notes = []
        self.steps = []
        self.meter = Meter(agent, self.journal.append)
        self.monitor = Monitor()
        self.caps = Caps(budget, agent, lambda: (self.usage, 0.0))
        upstream = upstream_of(agent, {"LAB_KEY": KEY}, {})
        rules = Rules(agent, (agent.served.model,), helpers)
        parts = (self.caps, self.meter, self.monitor, QUICK, self.notes.append, self._keep)
        gateway.open(Circuit(upstream, rules, *parts))

    def _keep(self, request):
        self.steps += [*request.results(), *request.answer.entries()]

    @property
    def usage(self):
        return self.meter.reading[0]

    @property
    def estimates(self):
        return self.meter.reading[1]

    def send(self, body=(), path="/v1/messages", headers=None, method="POST"):
        """Returns the connection. Bytes are sent as they are, and other fields join the usual ones."""
        usual = {"model": self.agent.served.model, "stream": True, "messages": [], "max_tokens": 1000}
        content = body if isinstance(body, bytes) else json.dumps(usual | dict(body)).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.gateway.port, timeout=60)
        signed = {"x-api-key": self.gateway.ticket.token} if headers is None else headers
        connection.request(method, path, content, signed)
        return connection

    def ask(self, *arguments, **options):
        connection = self.send(*arguments, **options)
        response = connection.getresponse()
        try:
            content = response.read()
        except http.client.IncompleteRead:
            content = None
        connection.close()
        return SimpleNamespace(status=response.status, headers=response.headers, content=content)


@contextmanager
def rig(*replies, model="claude-opus-4-6", budget=None, helpers=(), **settings):
    with raw_server(*replies) as server, Gateway() as gateway:
        has_version = not model.startswith(("claude", "gemini"))
        address = f"{server.url}/v1" if has_version else server.url
        agent = Agent("a", "command", model, base_url=address, api_key_env="LAB_KEY", **settings)
        yield Rig(gateway, server, agent, budget or Budget(), helpers)
