"""Reads an answer as it passes to the agent, whether it is a stream of events or one JSON value."""

import re

from sciworld_lib.gateway.protocols.base import Request, objects, parsed

# A longer event or answer still passes, but is not read, so its request's cost is estimated.
_LONGEST_READ = 64 * 2**20
_END_OF_EVENT = re.compile(rb"\n\r?\n")


class EventStream:
    """Reads server-sent events as they pass to the agent.

    Only whole events pass, since one of them may be for the meter alone.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._pending = bytearray()
        self.events = 0  # Pings are not counted.

    def feed(self, chunk: bytes) -> bytes:
        """Returns what the agent gets now."""
        start = 0
        # The end of an event may have begun in the last chunk.
        position = max(len(self._pending) - 2, 0)
        self._pending += chunk
        passed = []
        for end in _END_OF_EVENT.finditer(self._pending, position):
            passed.append(self._read(bytes(self._pending[start : end.end()])))
            start = end.end()
        if start:
            self._pending = self._pending[start:]
        if len(self._pending) > _LONGEST_READ:
            passed.append(bytes(self._pending))
            self._pending = bytearray()
        return b"".join(passed)

    def close(self) -> bytes:
        """Reads the last event, which may lack the empty line after it."""
        return self._read(bytes(self._pending))

    def _read(self, block: bytes) -> bytes:
        data = [line[5:] for line in block.split(b"\n") if line.startswith(b"data:")]
        if b"".join(data).strip() == b"[DONE]":
            self._request.end_stream()
        event = parsed(b"\n".join(data))
        if not isinstance(event, dict):
            return block
        self.events += event.get("type") not in ("ping", "keepalive")
        self._request.read(event)
        return b"" if self._request.is_for_the_meter(event) else block


class WholeAnswer:
    """Reads an answer that is one JSON value.

    Google streams a list of them to a client that doesn't ask for events.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._content = bytearray()
        self.events = 0

    def feed(self, chunk: bytes) -> bytes:
        """Holds the answer back until it has been read.

        White space before it passes, since that only keeps the connection open.
        """
        if not self._content and not chunk.strip():
            return chunk
        self.events += 1
        self._content += chunk
        if len(self._content) <= _LONGEST_READ:
            return b""
        passed = bytes(self._content)
        self._content = bytearray()
        return passed

    def close(self) -> bytes:
        document = parsed(bytes(self._content))
        for event in objects(document if isinstance(document, list) else [document]):
            self._request.read(event)
        return bytes(self._content)
