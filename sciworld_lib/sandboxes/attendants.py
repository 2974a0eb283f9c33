"""The servers that the harness runs beside one command: a task's referee, the proxy and the gateway."""

import re
import resource
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from sciworld_lib.config.plugins import Registry
from sciworld_lib.errors import HarnessError

if TYPE_CHECKING:
    from sciworld_lib.sandboxes.base import Sandbox
    from sciworld_lib.sandboxes.indexes import Ask
    from sciworld_lib.sandboxes.proxy import Proxy

# The names of the attendants' sockets.
REFEREE = "referee"
PROXY = "proxy"
GATEWAY = "gateway"
PEER = "peer"
_HOSTS_IN_A_MEND = 3
_MANY_FILES = 10_240  # macOS allows no more.


class Referee(Protocol):
    """Plays the other side of an interactive task, outside the sandbox, and keeps the score."""

    failure: str | None  # A failure of its own, which must not pass for the method's.

    @property
    def shown(self) -> Mapping[str, Path]:
        """The host's files that each command may read, by their paths in the workspace."""

    @property
    def hidden(self) -> Sequence[Path]:
        """The host's places that no command may see, apart from what is shown."""

    def handle(self, client: socket.socket) -> None: ...

    def scores(self) -> dict[str, Any] | None: ...


class Gateway(Protocol):
    """The model gateway, which is at work already, on this port of the host's loopback."""

    port: int

    def listen_at(self, path: Path) -> None: ...


# Each makes a referee from a task's settings, the split and the command's sandbox. An agent that practises
# has no split, and a check of the machine has no sandbox.
REFEREES = Registry[Callable[[dict[str, Any], str | None, "Sandbox | None"], Referee]](
    "sciworld.referees", "referee"
)


def referee_for(settings: dict[str, Any], split: str | None, sandbox: "Sandbox | None") -> Referee | None:
    return REFEREES[settings["name"]](settings, split, sandbox) if settings else None


@dataclass
class Attendants:
    folder: Path | None = None
    referee: Referee | None = None
    proxy: "Proxy | None" = None
    gateway: Gateway | None = None
    peer: Callable[[socket.socket], None] | None = None

    @classmethod
    def of(cls, referee: Referee | None, hosts: tuple[str, ...] | None, ask: "Ask") -> "Attendants":
        attendants = cls(referee=referee)
        attendants.check()
        if hosts is not None:
            from sciworld_lib.sandboxes.proxy import Proxy

            attendants.proxy = Proxy(hosts, ask)
        return attendants

    def start(self) -> ExitStack:
        if self.proxy or self.gateway:
            allow_many_connections()
        if self.gateway and self.folder:
            self.gateway.listen_at(self.folder / GATEWAY)
        with ExitStack() as running:
            for name, server in {REFEREE: self.referee, PROXY: self.proxy}.items():
                if server and self.folder:
                    running.enter_context(serving(self.folder / name, server.handle))
            if self.peer and self.folder:
                running.enter_context(serving(self.folder / PEER, self.peer))
            return running.pop_all()

    def mend(self, network: tuple[str, ...] | None) -> str:
        """Says how to allow the hosts that the command was refused, if any.

        `network` is the paper's setting.
        """
        refused = self.proxy.refused if self.proxy else []
        hosts = list(dict.fromkeys(re.sub(r":(80|443)$", "", address) for address in refused))
        if not (named := hosts[:_HOSTS_IN_A_MEND]):
            return ""
        setting = ", ".join([*(network or ()), *named])
        return f"it was refused {', '.join(named)}. To allow that, give the paper `network: [{setting}]`"

    def check(self) -> None:
        if self.referee and self.referee.failure:
            raise HarnessError(self.referee.failure.rstrip("."))


def allow_many_connections() -> None:
    """Raises this process's soft limit on open files, which is often only 1,024.

    Each connection that is passed on takes two, and the journal can't be written once none is left.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MANY_FILES if hard == resource.RLIM_INFINITY else min(hard, _MANY_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def serving(path: Path, handle: Callable[[socket.socket], None]) -> Iterator[None]:
    """Serves a Unix socket, which a sandbox needs no network to reach.

    Each connection is handled in a thread, and leaving the block shuts those that are open and waits for
    them.
    """
    import socketserver

    connections: set[socket.socket] = set()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError):
                handle(self.request)
            connections.discard(self.request)

    class Server(socketserver.ThreadingUnixStreamServer):
        request_queue_size = 128

        def verify_request(self, request: socket.socket, _: object) -> bool:  # type: ignore[override]
            connections.add(request)
            return True

    with Server(str(path), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            for connection in connections.copy():
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
