"""The front of a replica: the one door from the network to a server that listens on the loopback.

Servers guard only some of their paths with a key, or take the key only as an argument, which `ps` shows.
So the front checks the sweep's key itself, and passes nothing but requests to a model.
"""

import asyncio
import hmac
import socket
import threading
import time
from contextlib import suppress

import aiohttp
from aiohttp import web

from sciworld_lib.cluster.servers import ports
from sciworld_lib.gateway.exchange import end_to_end, refusal
from sciworld_lib.gateway.protocols import protocol_at
from sciworld_lib.sandboxes.attendants import allow_many_connections

_CHECK_EVERY = 1.0
_CHECK_SECONDS = 30
_LARGEST_REQUEST = 128 * 2**20


class Front:
    """Serves in a thread of its own, and checks the server's health there. Other threads only read."""

    def __init__(self, key: str, port: int, servers_key: str, health: str, *, is_local: bool) -> None:
        self._signature = f"Bearer {key}".encode()
        self._server = f"http://127.0.0.1:{port}"
        self._servers_signature = {"authorization": f"Bearer {servers_key}"}
        self._health = health
        self._listener = _listener(is_local)
        host = "127.0.0.1" if is_local else ports.node_address()
        self.address = f"http://{host}:{self._listener.getsockname()[1]}"
        self.is_open = False  # While it is not, a request gets the status 503.
        self.under_way = 0
        self.chunks = 0  # This counts all that the server has sent in answer to requests.
        self.used_at = 0.0
        self.healthy_at = 0.0
        self.last_check = "nothing answered"
        self.ignores_key = False

    def start(self) -> None:
        allow_many_connections()
        threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True).start()

    async def _serve(self) -> None:
        # A server may close an idle connection just as a request is sent on it, so none is used twice.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"accept-encoding": "identity"},
        )
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, max_field_size=2**16)
        runner = web.ServerRunner(server)
        await runner.setup()
        await web.SockSite(runner, self._listener).start()
        while True:
            await self._check_health()
            await asyncio.sleep(_CHECK_EVERY if self.healthy_at else _CHECK_EVERY / 4)

    async def _check_health(self) -> None:
        began = time.time()
        status = await self._status_of("GET", self._health, self._servers_signature)
        self.last_check = f"it answered with the status {status}" if status else "nothing answered"
        if status != 200:
            return
        if not self.healthy_at:
            # The request is empty, so a server that does read it generates nothing.
            self.ignores_key = await self._status_of("POST", "/v1/chat/completions", {}) not in (401, 403)
        self.healthy_at = began

    async def _status_of(self, method: str, path: str, headers: dict[str, str]) -> int | None:
        timeout = aiohttp.ClientTimeout(_CHECK_SECONDS)
        with suppress(aiohttp.ClientError, OSError):
            async with self._session.request(
                method, self._server + path, headers=headers, timeout=timeout, allow_redirects=False
            ) as answer:
                return answer.status
        return None

    async def _handle(self, client: web.BaseRequest) -> web.StreamResponse:
        offered = client.headers.get("authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, self._signature):
            return refusal(401, "This is the server of another sweep.")
        if client.method != "POST" or not protocol_at(client.path):
            return refusal(404, "Only requests to a model pass.")
        if not self.is_open:
            return refusal(503, "This replica takes no requests now.")
        self.under_way += 1
        try:
            return await self._forward(client)
        finally:
            self.under_way -= 1
            self.used_at = time.time()

    async def _forward(self, client: web.BaseRequest) -> web.StreamResponse:
        content = await client.clone(client_max_size=_LARGEST_REQUEST).read()
        headers = end_to_end(client.headers) | self._servers_signature
        response = web.StreamResponse()
        try:
            async with self._session.post(
                self._server + client.path_qs, headers=headers, data=content, allow_redirects=False
            ) as answer:
                response.set_status(answer.status)
                response.headers.update(end_to_end(answer.headers))
                await response.prepare(client)
                async for chunk in answer.content.iter_any():
                    self.chunks += 1
                    await response.write(chunk)
                await response.write_eof()
        except (aiohttp.ClientError, OSError) as error:
            if not response.prepared:
                return refusal(502, f"The server gave no answer: {error}")
            if client.transport:
                # The gateway must see that the answer broke off.
                client.transport.close()
        return response


def _listener(is_local: bool) -> socket.socket:
    if is_local:
        return socket.create_server(("127.0.0.1", 0), backlog=1024)
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", 0), family=socket.AF_INET6, backlog=1024, dualstack_ipv6=True)
    return socket.create_server(("", 0), backlog=1024)
