"""An MCP server on stdio that passes on to another, and shows only the allowed tools of that.

    mcp_bridge.py PLAN [--try | --list]

It gives every CLI the same transports, globs and variables. It runs in the sandbox, which has only the
standard library. With --try it asks for the tools, and fails unless each pattern matches one. With --list it
also prints them.
"""

from __future__ import annotations

import json
import os
import queue
import re
import subprocess
import sys
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

_ALIAS = "SCIWORLD_MCP_"
_START_SECONDS = 120
_NO_METHOD = -32601
_BAD_ARGUMENTS = -32602
_INTERNAL = -32603
_BROKEN = (OSError, ValueError, HTTPException)
_MALFORMED = (KeyError, TypeError, AttributeError)  # Reading an answer of the wrong shape raises these.


def expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: expanded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(expanded, value))

    def lookup(found: re.Match[str]) -> str:
        if _ALIAS + found[1] not in os.environ:
            raise ValueError(f"{found[1]} is not set")
        return unquote(os.environ[_ALIAS + found[1]])

    return re.sub(r"\$\{(\w+)\}", lookup, value)


def failure(request: Any, code: int, text: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request, "error": {"code": code, "message": text}}


def malformed(error: Exception) -> str:
    return f"its answer does not follow the protocol ({error!r})"


def events(lines: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Yields the name and data of each server-sent event."""
    name = "message"
    data: list[str] = []
    for line in lines:
        text = line.decode().rstrip("\r\n")
        key, _, value = text.partition(":")
        if key == "event":
            name = value.strip()
        elif key == "data":
            data.append(value.strip())
        elif not text:
            if any(data):
                yield name, "\n".join(data)
            name = "message"
            data = []


def in_background(work: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Stdio:
    """Each transport calls `receive` with every message, and with None once the server is gone."""

    def __init__(self, plan: dict[str, Any], receive: Callable[[Any], None]) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith(_ALIAS)}
        self._process = subprocess.Popen(
            plan["command"], env=env | plan["env"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        in_background(self._listen, receive)

    def _listen(self, receive: Callable[[Any], None]) -> None:
        for line in self._process.stdout or ():
            # Some servers print a banner.
            with suppress(ValueError):
                if line.startswith(b"{"):
                    receive(json.loads(line))
        receive(None)

    def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def close(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        for end in (self._process.terminate, self._process.kill):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            end()


class Http:
    def __init__(self, plan: dict[str, Any], receive: Callable[[Any], None]) -> None:
        self._url = plan["url"]
        self._receive = receive
        self._headers = {"Accept": "application/json, text/event-stream", "User-Agent": "sciworld"}
        self._headers |= {"Content-Type": "application/json"} | plan["headers"]

    def _open(self, method: str, message: Any = None, seconds: float | None = None) -> Any:
        request = urllib.request.Request(self._url, message and json.dumps(message).encode(), method=method)
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        return urllib.request.urlopen(request, timeout=seconds)

    def send(self, message: dict[str, Any]) -> None:
        """Sends a request from a thread, since the server may ask something back before it answers."""
        if "id" in message and "method" in message:
            in_background(self._ask, message)
        else:
            self._open("POST", message).close()

    def _ask(self, request: dict[str, Any]) -> None:
        problem = "it gave no answer"
        try:
            with self._open("POST", request) as response:
                if session := response.headers.get("Mcp-Session-Id"):
                    self._headers = self._headers | {"Mcp-Session-Id": session}
                is_stream = response.headers.get_content_type() == "text/event-stream"
                texts = (data for _, data in events(response)) if is_stream else [response.read()]
                for message in map(json.loads, texts):
                    if request["method"] == "initialize" and "result" in message:
                        version = message["result"]["protocolVersion"]
                        self._headers = self._headers | {"MCP-Protocol-Version": version}
                    self._receive(message)
                    if "method" not in message:
                        return
        except _BROKEN as error:
            problem = str(error)
        except _MALFORMED as error:
            problem = malformed(error)
        self._receive(failure(request["id"], _INTERNAL, problem))

    def close(self) -> None:
        if "Mcp-Session-Id" in self._headers:
            with suppress(*_BROKEN):
                self._open("DELETE", seconds=2).close()


class Sse(Http):
    def __init__(self, plan: dict[str, Any], receive: Callable[[Any], None]) -> None:
        super().__init__(plan, receive)
        stream = events(self._open("GET"))
        endpoint = urljoin(self._url, next((data for name, data in stream if name == "endpoint"), ""))
        # The headers may hold a key.
        if endpoint == self._url or urlsplit(endpoint)[:2] != urlsplit(self._url)[:2]:
            raise ValueError("it names no address of its own for messages")
        self._url = endpoint
        in_background(self._listen, stream)

    def _listen(self, stream: Iterator[tuple[str, str]]) -> None:
        with suppress(*_BROKEN):
            for name, data in stream:
                if name == "message":
                    self._receive(json.loads(data))
        self._receive(None)

    def send(self, message: dict[str, Any]) -> None:
        self._open("POST", message).close()


_TRANSPORTS: dict[str, type[Stdio | Http]] = {"stdio": Stdio, "http": Http, "sse": Sse}


def serve(plan: dict[str, Any]) -> None:
    writing = threading.Lock()
    closing = threading.Event()

    def is_allowed(tool: dict[str, Any]) -> bool:
        return any(fnmatchcase(str(tool.get("name")), pattern) for pattern in plan["tools"])

    def to_client(message: Any) -> None:
        with writing:
            if message is None:
                os._exit(not closing.is_set())
            if isinstance(tools := (message.get("result") or {}).get("tools"), list):
                tools[:] = filter(is_allowed, tools)
            print(json.dumps(message), flush=True)

    server = _TRANSPORTS[plan["transport"]](plan, to_client)
    for message in map(json.loads, filter(bytes.strip, sys.stdin.buffer)):
        if message.get("method") == "server/discover":
            # The client then begins with `initialize`, which is what the transports here expect.
            to_client(failure(message.get("id"), _NO_METHOD, "Method not found"))
        elif message.get("method") == "tools/call" and not is_allowed(message.get("params") or {}):
            to_client(failure(message.get("id"), _BAD_ARGUMENTS, "Unknown tool"))
        else:
            try:
                server.send(message)
            except _BROKEN as error:
                if "id" in message and "method" in message:
                    to_client(failure(message["id"], _INTERNAL, str(error)))
    closing.set()
    server.close()


def try_out(plan: dict[str, Any], is_listing: bool) -> None:
    answers: queue.Queue[Any] = queue.Queue()
    server = _TRANSPORTS[plan["transport"]](plan, answers.put)
    tools: list[dict[str, Any]] = []

    def ask(method: str, **params: Any) -> Any:
        request = f"{method} {len(tools)}"
        server.send({"jsonrpc": "2.0", "id": request, "method": method, "params": params})
        while (answer := answers.get()) and answer.get("id") != request:
            pass
        if not answer or "error" in answer:
            raise ValueError(answer["error"].get("message") if answer else "it ended without an answer")
        return answer["result"]

    try:
        client = {"name": "sciworld", "version": "1"}
        greeting = ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        page = ask("tools/list") if "tools" in greeting["capabilities"] else {"tools": []}
        tools += page["tools"]
        while page.get("nextCursor"):
            page = ask("tools/list", cursor=page["nextCursor"])
            tools += page["tools"]
    finally:
        server.close()
    if is_listing:
        for tool in tools:
            print(json.dumps([tool["name"], str(tool.get("description") or "")]), flush=True)
    names = [tool["name"] for tool in tools]
    for pattern in plan["tools"]:
        if pattern != "*" and not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"{pattern} in its tools matches none of {', '.join(names)}")


def main(file: str, *options: str) -> None:
    with open(file, encoding="utf-8") as stored:
        plan = json.load(stored)

    def give_up(why: object) -> None:
        print(f"the MCP server {plan['name']} can't be used: {why}", file=sys.stderr, flush=True)
        os._exit(1)

    if options:
        timer = threading.Timer(_START_SECONDS, give_up, [f"no answer in {_START_SECONDS} seconds"])
        timer.daemon = True
        timer.start()
    try:
        if options:
            try_out(expanded(plan), "--list" in options)
        else:
            serve(expanded(plan))
    except _BROKEN as error:
        give_up(error)
    except _MALFORMED as error:
        give_up(malformed(error))
    # A thread that still reads would hold up the interpreter's own exit.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
