"""The way out of a sandbox that has no network: a proxy to the hosts that its command may reach.

It carries an allowed connection as a tunnel, or as one request of plain HTTP. programs/relay.py is its other
half, inside the sandbox.
"""

import base64
import http.client
import re
import selectors
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Self
from urllib.parse import SplitResult, unquote, urlsplit

from sciworld_lib.config.paper import PACKAGES
from sciworld_lib.records.state import MOST_HOSTS
from sciworld_lib.sandboxes.indexes import NO_HUB, Ask, Indexes
from sciworld_lib.sandboxes.network import (
    LOOPBACK,
    REPOSITORY,
    address_of,
    is_loopback,
    matches,
    proxies,
    proxy_for,
)

_CHUNK = 2**16
_CONNECT_SECONDS = 30
_TLS_HANDSHAKE = b"\x16"
# These headers are about one connection, and the proxy writes its own.
_OF_A_CONNECTION = ("connection", "proxy-connection", "keep-alive", "proxy-authorization", "upgrade")


_HOST = r"(?:\[(?P<ipv6>[0-9a-fA-F:.]{2,45})\]|(?P<name>[\w.-]{1,253}))"
_TUNNEL = re.compile(rf"{_HOST}:(?P<port>\d{{1,5}})")
_URL = re.compile(rf"(?i:http)://(?:[^/?#@]*@)?{_HOST}(?::(?P<port>\d{{1,5}}))?(?:[/?].*)?")


@dataclass(frozen=True)
class _Request:
    method: str
    target: str
    headers: list[tuple[str, str]]
    body: IO[bytes]

    @classmethod
    def read(cls, stream: IO[bytes]) -> Self:
        """Reads a request's head. Raises ValueError or HTTPException for what is no request."""
        method, target, _ = stream.readline(_CHUNK).decode("ascii").split()
        return cls(method, target, http.client.parse_headers(stream).items(), stream)

    def header(self, name: str) -> str:
        return next((value.lower() for key, value in self.headers if key.lower() == name), "")


class Proxy:
    """Admits the `hosts`, which are patterns such as *.example.org, with or without a port, or `packages`."""

    def __init__(self, hosts: tuple[str, ...], ask: Ask) -> None:
        self._listed = [
            host for host in hosts if host not in (PACKAGES, NO_HUB) and not host.startswith(REPOSITORY)
        ]
        self._repository = [host[1:] for host in hosts if host.startswith(REPOSITORY)]
        self._indexes = Indexes(ask, has_hub=NO_HUB not in hosts) if PACKAGES in hosts else None
        # Addresses, in the order in which they were first asked for.
        self.reached: list[str] = []
        self.refused: list[str] = []
        self.has_reached_repository = False

    @property
    def local_ports(self) -> list[str]:
        """The allowed ports of the host's loopback.

        Programs go to these without a proxy, so the relay stands in for them.
        """
        known = [*self._listed, *(self._indexes.known if self._indexes else ())]
        ports = {address.rpartition(":")[2] for address in known if is_loopback(address)}
        return sorted(filter(str.isdecimal, ports))

    def handle(self, client: socket.socket) -> None:
        # Unbuffered, so that what follows the head stays in the socket.
        with client.makefile("rb", buffering=0) as stream, suppress(ValueError, http.client.HTTPException):
            request = _Request.read(stream)  # type: ignore[arg-type]
            is_tunnel = request.method == "CONNECT"
            if not (found := (_TUNNEL if is_tunnel else _URL).fullmatch(request.target)):
                _answer(client, "400 This proxy takes CONNECT, or a URL that begins with http://")
                return
            host = found["ipv6"] or found["name"]
            port = int(found["port"] or 80)
            if not self._admits(f"{host}:{port}"):
                _answer(client, f"403 {self._refusal(f'{host}:{port}')}")
            elif is_tunnel:
                self._tunnel(client, host, port)
            else:
                self._forward(request, client, host, port)

    def _tunnel(self, client: socket.socket, host: str, port: int) -> None:
        try:
            # The relay asks for 127.0.0.1, and a server on localhost may listen only on ::1.
            is_by_name = host in LOOPBACK and f"localhost:{port}" in self._listed
            server = _open_tunnel("localhost" if is_by_name else host, port)
        except (OSError, OverflowError, ValueError, http.client.HTTPException) as error:
            _answer(client, f"502 {host} is allowed, but can't be reached: {error}")
            return
        with server:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            # One server of a CDN answers for many hosts, and picks among them by this name.
            for name in _carry_tunnel(client, server):
                if name.lower() != host.lower() and not self._admits(f"{name[:253]}:{port}"):
                    return

    def _forward(self, request: _Request, client: socket.socket, host: str, port: int) -> None:
        try:
            site = _sites_proxy("http", host, port)
            next_stop = (site.hostname or "", site.port or 80) if site else (host, port)
            server = _connect(*next_stop)
        except (OSError, OverflowError, ValueError) as error:
            _answer(client, f"502 {host} is allowed, but can't be reached: {error}")
            return
        with server:
            _carry_request(request, client, server, site)

    def _admits(self, address: str) -> bool:
        """Decides whether an address is allowed, and keeps the decision for the journal."""
        is_allowed = self._allows(address)
        seen = self.reached if is_allowed else self.refused
        if address not in seen and len(seen) < MOST_HOSTS:
            seen.append(address)
        if is_allowed and matches(address, self._repository):
            self.has_reached_repository = True
        return is_allowed

    def _allows(self, address: str) -> bool:
        if address in self._listed:
            return True
        # A tunnel to the site's own proxy would lead everywhere.
        if matches(address, _sites_proxies()):
            return False
        if matches(address, self._listed):
            return True
        return bool(
            self._indexes and not matches(address, self._repository) and self._indexes.include(address)
        )

    def _refusal(self, address: str) -> str:
        refusal = f"The rules of this task refuse {address}, so trying again will not help"
        if not self._indexes:
            return refusal
        return f"{refusal}. Package indexes{' and the model hub' if self._indexes.has_hub else ''} are open"


def _sites_proxy(scheme: str, host: str, port: int) -> SplitResult | None:
    if not (named := proxy_for(f"{scheme}://{_authority(host, port)}")):
        return None
    site = urlsplit(named)
    if site.scheme != "http":
        raise ValueError(f"the site's proxy speaks {site.scheme}, so the paper needs `network: true`")
    return site


def _open_tunnel(host: str, port: int) -> socket.socket:
    if not (site := _sites_proxy("https", host, port)):
        return _connect(host, port)
    connection = http.client.HTTPConnection(site.hostname or "", site.port, _CONNECT_SECONDS)
    connection.set_tunnel(host, port, _login(site))
    connection.connect()
    server: socket.socket = connection.sock
    server.settimeout(None)
    return server


def _connect(host: str, port: int) -> socket.socket:
    server = socket.create_connection((host, port), _CONNECT_SECONDS)
    server.settimeout(None)
    return server


def _carry_tunnel(client: socket.socket, server: socket.socket) -> Iterator[str]:
    """Carries bytes both ways. It yields the host that a TLS greeting asks for, before that is passed on."""
    chunks = _arrivals(client, server)
    greeting = b""
    is_opening = True
    for sender, chunk in chunks:
        if sender is client and is_opening:
            greeting += chunk
            name = _name_in(greeting) if greeting.startswith(_TLS_HANDSHAKE) else ""
            if name is None:
                continue
            if name:
                yield name
            chunk = greeting
            is_opening = False
        (server if sender is client else client).sendall(chunk)


def _carry_request(
    request: _Request, client: socket.socket, server: socket.socket, site: SplitResult | None
) -> None:
    """Carries one request and its response.

    The connection then ends, since a further request could be meant for another host.
    """
    url = urlsplit(request.target)
    host = url.netloc.rpartition("@")[2]
    path = url.path or "/"
    if url.query:
        path += f"?{url.query}"
    dropped = (*_OF_A_CONNECTION, "host", "expect")
    headers = [("Host", host), *(pair for pair in request.headers if pair[0].lower() not in dropped)]
    headers += [("Connection", "close"), *(_login(site) if site else {}).items()]
    target = f"http://{host}{path}" if site else path
    lines = [f"{request.method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers)]
    server.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
    if request.header("expect") == "100-continue":
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    for chunk in _body(request):
        server.sendall(chunk)
    response = (chunk for sender, chunk in _arrivals(client, server) if sender is server)
    start = b""
    for chunk in response:
        start += chunk
        if b"\r\n\r\n" in start or len(start) > _CHUNK:
            break
    client.sendall(_as_the_last(start))
    for chunk in response:
        client.sendall(chunk)


def _as_the_last(response: bytes) -> bytes:
    """Changes a response's head so that it tells the client not to use the connection again."""
    head, end, body = response.partition(b"\r\n\r\n")
    if not end:
        return response
    lines = head.decode("latin-1").split("\r\n")
    kept = [line for line in lines if line.partition(":")[0].lower() not in _OF_A_CONNECTION]
    return "\r\n".join([*kept, "Connection: close"]).encode("latin-1") + end + body


def _body(request: _Request) -> Iterator[bytes]:
    if "chunked" not in request.header("transfer-encoding"):
        yield from _next_bytes(request.body, int(request.header("content-length") or 0))
        return
    while size := int(request.body.readline(_CHUNK).partition(b";")[0], 16):
        yield b"%x\r\n" % size
        yield from _next_bytes(request.body, size + len(b"\r\n"))
    yield b"0\r\n\r\n"


def _next_bytes(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := stream.read(min(size, _CHUNK))):
        size -= len(chunk)
        yield chunk


def _arrivals(*ends: socket.socket) -> Iterator[tuple[socket.socket, bytes]]:
    """Yields what each end sends, until one of them closes."""
    with selectors.DefaultSelector() as selector:
        for end in ends:
            selector.register(end, selectors.EVENT_READ, end)
        while True:
            for ready, _ in selector.select():
                if not (chunk := ready.data.recv(_CHUNK)):
                    return
                yield ready.data, chunk


def _name_in(greeting: bytes) -> str | None:
    """Returns the server's name in a client's first TLS message.

    It is "" if there is none, and None if more of the message must come.
    """
    names: list[str] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _connection, name, _context: names.append(name or "")
    incoming = ssl.MemoryBIO()
    incoming.write(greeting)
    # The handshake fails for want of a certificate, but only after the name has been read.
    with suppress(ssl.SSLError):
        try:
            context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
        except ssl.SSLWantReadError:
            return names[0] if names else None
    return names[0] if names else ""


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _login(site: SplitResult) -> dict[str, str]:
    if not site.username:
        return {}
    login = unquote(f"{site.username}:{site.password or ''}").encode()
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"}


def _sites_proxies() -> list[str]:
    urls = (url for name, url in proxies().items() if name.lower() != "no_proxy")
    return [address_of(f"http://{url.rpartition('://')[2]}") for url in urls]


def _answer(client: socket.socket, status: str) -> None:
    """Sends an error. All is said in the status line, since for HTTPS a client shows nothing else."""
    line = " ".join(status.split()).encode("ascii", "replace")
    body = line.partition(b" ")[2] + b".\n"
    head = b"Content-Type: text/plain\r\nContent-Length: %d\r\nConnection: close" % len(body)
    client.sendall(b"HTTP/1.1 " + line + b"\r\n" + head + b"\r\n\r\n" + body)
