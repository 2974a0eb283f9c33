"""Finds out, without a model and at no cost, whether a CLI gets as far as its first request."""

import secrets
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

from sciworld_lib.gateway.providers import Ticket
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.process import Line, Process

_PATIENCE = 120


class Doorbell:
    """Stands in for the gateway. It answers nothing, and only notices a request to a model."""

    def __init__(self) -> None:
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        self.ticket = Ticket(f"http://127.0.0.1:{self.port}", f"sciworld-{secrets.token_hex(20)}")
        self.is_rung = False
        self._sockets = selectors.DefaultSelector()
        self._sockets.register(listener, selectors.EVENT_READ, "listener")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for key in self._sockets.get_map().values():
            cast(socket.socket, key.fileobj).close()
        self._sockets.close()

    def listen_at(self, path: Path) -> None:
        listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._sockets.register(listener, selectors.EVENT_READ, "listener")

    def is_rung_by(self, sandbox: Sandbox, command: Command, check: Callable[[], None]) -> bool:
        """Tells whether the command gets as far as a request. `check` may end the wait by raising."""
        self.wait_for(sandbox, command, lambda _: check())
        return self.is_rung

    def wait_for(self, sandbox: Sandbox, command: Command, read: Callable[[Line | None], None]) -> Process:
        """Runs the command until it rings, ends or takes too long, and hands its lines to `read`."""
        deadline = time.monotonic() + _PATIENCE
        with sandbox.start(replace(command, gateway=self)) as process:
            for line in process.lines():
                read(line)
                self.is_rung = self._has_rung()
                if self.is_rung or time.monotonic() > deadline:
                    break
        return process

    def _has_rung(self) -> bool:
        for key, _ in self._sockets.select(0):
            ready = cast(socket.socket, key.fileobj)
            if key.data == "listener":
                self._sockets.register(ready.accept()[0], selectors.EVENT_READ)
                continue
            self._sockets.unregister(ready)
            with ready, suppress(ConnectionError):
                if ready.recv(4) == b"POST":
                    return True
        return False
