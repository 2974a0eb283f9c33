"""Scripted clouds on loopback. They check signatures and make frames without the makers' libraries."""

import base64
import hashlib
import hmac
import json
import re
import ssl
import struct
import subprocess
import threading
import time
import zlib
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote

import pytest
import requests
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from support.gateway import QUICK, Reply, Rig, whole

from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.budget import Budget
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.clouds.base import Grant, Grants
from sciworld_lib.gateway.exchange import Circuit
from sciworld_lib.gateway.meter import Meter
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.gateway.server import Gateway

ACCESS_KEY = "AKIDSCRIPTED00000001"
SECRET_KEY = "scripted/aws+secret-7f3a9c1e5b"
AWS_KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
CLIENT_SECRET = "scripted~client-secret-4b1d"
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")
_ADDRESSES = {
    "ANTHROPIC_BEDROCK_BASE_URL": "",
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "/anthropic",
    "ANTHROPIC_AWS_BASE_URL": "",
    "AWS_BEDROCK_BASE_URL": "/openai/v1",
    "ANTHROPIC_VERTEX_BASE_URL": "/v1",
    "GOOGLE_VERTEX_BASE_URL": "",
    "ANTHROPIC_GOOGLE_CLOUD_BASE_URL": "/invoke",
    "ANTHROPIC_FOUNDRY_BASE_URL": "/anthropic/",
    "AZURE_OPENAI_ENDPOINT": "",
}
_FRAMED = {"content-type": "application/vnd.amazon.eventstream"}


def signer_of(request, secret=SECRET_KEY):
    """The access key, the region and the service of a right signature of version 4, or else None."""
    if not (found := _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))):
        return None
    key, scope, signed, signature = found.groups()
    names = signed.split(";")
    needed = {"host", *(name.lower() for name in request.headers if name.lower().startswith("x-amz-"))}
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in names)
    content = hashlib.sha256(request.content).hexdigest()
    # Every service but S3 encodes the path a second time.
    canonical = ["POST", quote(path), "&".join(sorted(query.split("&"))), headers, signed, content]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])
    expected = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        expected = hmac.digest(expected, part.encode(), "sha256")
    is_right = expected.hex() == signature and needed <= set(names)
    return (key, *scope.split("/")[1:3]) if is_right else None


def frame(payload, **headers):
    packed = b""
    for name, value in headers.items():
        label = f":{name.replace('_', '-')}".encode()
        packed += bytes([len(label)]) + label + struct.pack(">BH", 7, len(value)) + value.encode()
    content = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(packed) + len(content), len(packed))
    rest = prelude + struct.pack(">I", zlib.crc32(prelude)) + packed + content
    return rest + struct.pack(">I", zlib.crc32(rest))


def exception(name, message):
    return frame({"message": message}, message_type="exception", exception_type=name)


def framed(chunks):
    """Server-sent events as Bedrock sends them, with its padding."""
    found = re.findall(rb"^data: (.*)$", b"".join(chunks), re.MULTILINE)
    payloads = ({"bytes": base64.b64encode(event).decode(), "p": "abcdef"} for event in found)
    return Reply([frame(one, message_type="event", event_type="chunk") for one in payloads], 200, _FRAMED)


def bedrock_before(model):
    """A script for `raw_server`: Bedrock's envelope around a ScriptedModel."""

    def script(request):
        if signer_of(request) != (ACCESS_KEY, "eu-west-1", "bedrock"):
            return whole({"message": "The security token included in the request is invalid."}, 403)
        _, _, name, action = request.path.split("/")
        if action == "count-tokens":
            return whole({"inputTokens": 100})
        # Claude Code sends no others when it speaks to Bedrock itself.
        betas = set(request.body.get("anthropic_beta", ()))
        if not betas <= {"interleaved-thinking-2025-05-14", "effort-2025-11-24"}:
            return whole({"message": "invalid beta flag"}, 400)
        if extra := request.body.keys() & {
            "model",
            "stream",
            "context_management",
            "cache_control",
            "fallbacks",
        }:
            return whole({"message": f"{min(extra)}: Extra inputs are not permitted"}, 400)
        if any(tool.keys() & {"strict", "eager_input_streaming"} for tool in request.body.get("tools", ())):
            return whole({"message": "tools.0.custom: Extra inputs are not permitted"}, 400)
        inner = {"model": re.search(r"claude-.*?(?=-v\d|$)", unquote(name))[0], "stream": action != "invoke"}
        headers = {key: value for key, value in request.headers.items() if "session" in key.lower()}
        with requests.Session() as session:
            session.trust_env = False
            answer = session.post(f"{model.url}/v1/messages", json=request.body | inner, headers=headers)
        return (
            framed([answer.content])
            if inner["stream"] and answer.ok
            else whole(answer.json(), answer.status_code)
        )

    return script


@cache
def _private_key():
    return rsa.generate_private_key(65537, 2048)


def _decoded(text):
    return base64.urlsafe_b64decode(text + "==")


class _JsonHandler(BaseHTTPRequestHandler):
    def _send(self, answer, status=200):
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class _TokenHandler(_JsonHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        signed, _, signature = form["assertion"][0].rpartition(".")
        _private_key().public_key().verify(
            _decoded(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256()
        )
        self.server.claims.append(json.loads(_decoded(signed.partition(".")[2])))
        token = {
            "access_token": f"ya29.scripted-{len(self.server.claims)}",
            "expires_in": self.server.seconds,
        }
        self._send(self.server.refusal or token, 400 if self.server.refusal else 200)


@contextmanager
def service_account(path):
    """Writes the key of a made-up account, and serves its tokens, which are numbered."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _TokenHandler) as server:
        server.claims = []
        server.seconds = 3600
        server.refusal = None
        formats = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {
            "type": "service_account",
            "project_id": "of-the-key",
            "client_email": "sweep@lab.test",
            "private_key": _private_key().private_bytes(*formats).decode(),
            "token_uri": f"http://127.0.0.1:{server.server_port}/token",
        }
        path.write_text(json.dumps(account))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _AuthorityHandler(_JsonHandler):
    def do_GET(self):
        root = f"https://{self.headers['host']}/adfs"
        self._send(
            {"issuer": root, "authorization_endpoint": f"{root}/login", "token_endpoint": f"{root}/token"}
        )

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        self.server.forms.append({name: value for name, [value] in form.items()})
        if form["client_secret"] != [CLIENT_SECRET]:
            self._send({"error": "invalid_client", "error_description": "Invalid client secret."}, 401)
        else:
            self._send({"access_token": "entra-token", "token_type": "Bearer", "expires_in": 3600})


@contextmanager
def service_principal(folder):
    """Serves the tokens of a made-up principal of Azure's. The server's `known` has its variables."""
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=authority"
    line = f"openssl req {options} -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.pem"
    subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.pem", folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), _AuthorityHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.forms = []
        server.known = {
            "AZURE_AUTHORITY_HOST": f"https://127.0.0.1:{server.server_port}",
            # For any other tenant, the library would ask Microsoft whether it knows this authority.
            "AZURE_TENANT_ID": "adfs",
            "AZURE_CLIENT_ID": "lab-app",
            "AZURE_CLIENT_SECRET": CLIENT_SECRET,
            "REQUESTS_CA_BUNDLE": str(folder / "tls.pem"),
            # A request for any other host ends here too.
            "HTTPS_PROXY": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def add_program(folder, name, answer):
    """It prints `answer` as JSON, with the number of the call in place of each #. It notes its arguments."""
    calls = folder / f"{name}.calls"
    program = folder / name
    count = f"$(/usr/bin/wc -l <{calls})"
    text = json.dumps(answer).replace('"', '\\"').replace("#", count)
    program.write_text(f'#!/bin/sh\necho "$@" >>{calls}\necho "{text}"\n')
    program.chmod(0o755)
    return calls


def add_az(folder):
    return add_program(folder, "az", {"accessToken": "entra-token-#", "expires_on": int(time.time()) + 3600})


class CloudRig(Rig):
    def __init__(self, gateway, agent, upstream):
        self.gateway = gateway
        self.agent = agent
        self.upstream = upstream
        self.journal = []
        self.notes = []
        self.steps = []
        self.meter = Meter(agent, self.journal.append)
        self.monitor = Monitor()
        adapter = ADAPTERS[agent.cli]
        rules = Rules(agent, adapter.own_models(agent), adapter.helper_models(agent))
        caps = Caps(Budget(), agent, lambda: (self.usage, 0.0))
        parts = (caps, self.meter, self.monitor, QUICK, self.notes.append, self._keep)
        gateway.open(Circuit(upstream, rules, *parts))


@contextmanager
def gateway_to(agent, upstream):
    assert upstream.problem() is None
    assert upstream.address.startswith("http://127.0.0.1:"), "a test must not reach a real cloud"
    with Gateway() as gateway:
        yield CloudRig(gateway, agent, upstream)


@pytest.fixture
def connect(tmp_path):
    def make(server, model, known=(), cli="command", **settings):
        usual = {"HOME": str(tmp_path), "PATH": str(tmp_path), "AWS_REGION": "us-west-2"} | NO_METADATA
        usual |= {name: server.url + path for name, path in _ADDRESSES.items()}
        agent = Agent("a", cli, model, **settings)
        return gateway_to(agent, upstream_of(agent, usual | dict(known), {}))

    return make


@pytest.fixture
def signed_in(monkeypatch):
    """Gives the grants that `account` and AWS_KEYS would, without starting the cloud's library."""
    grants = {
        "vertex": Grant("ya29.scripted-1", project="of-the-key"),
        "bedrock": Grant(ACCESS_KEY, secret=SECRET_KEY),
    }
    monkeypatch.setattr(Grants, "_sign_in", lambda self: grants[self._arguments[0]])


@pytest.fixture
def account(tmp_path):
    with service_account(tmp_path / "key.json") as server:
        server.known = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json"),
            "CLOUD_ML_REGION": "us-east5",
        }
        yield server
