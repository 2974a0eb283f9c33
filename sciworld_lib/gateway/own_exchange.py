"""Carries a request to a server that the sweep starts, across the loss of any of its replicas."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from aiohttp import web

from sciworld_lib.errors import Pause, ProviderError
from sciworld_lib.gateway.exchange import Exchange, refusal
from sciworld_lib.gateway.own_server import POLL, Inquest, OwnServer, can_answer
from sciworld_lib.gateway.protocols.base import Answer
from sciworld_lib.records.replicas import Replica
from sciworld_lib.records.turns import Ending

# An answer is held back until it is whole, so that it can be asked for again. After this many seconds it
# passes as it comes, since some agents give up on a request that stays silent.
_LONGEST_HOLD = 60.0
_WATCH_EVERY = 2.0


class OwnExchange(Exchange):
    """Waits while no replica serves, and repeats a request whose answer a replica took with it.

    The wait is not the agent's time, and a part of an answer is not counted, since nobody bills for it.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self._circuit.upstream, OwnServer)
        self._server = self._circuit.upstream
        self._replica: Replica | None = None
        self._response: web.StreamResponse | None = None
        self._held = bytearray()
        self._hold_until = time.monotonic() + _LONGEST_HOLD
        # These count only the failures of a replica that is still there.
        self._failures = 0
        self._failing_since = 0.0

    async def _is_let_through(self) -> bool:
        monitor = self._circuit.monitor
        try:
            if not await self._finds_replica():
                self._circuit.note(f"Waiting for {self._server.address}.")
                if self._is_own:
                    monitor.blame(Ending("outage", f"{self._server.address} was not running"))
                with monitor.held_up():
                    while not monitor.ending and not await self._finds_replica():
                        await self._pause()
        except (Pause, ProviderError) as reason:
            monitor.end_turn(Ending("outage", str(reason)))
        return await super()._is_let_through()

    async def _finds_replica(self) -> bool:
        # The disk may be slow, and other answers must go on meanwhile.
        is_found = await asyncio.to_thread(self._server.find)
        self._replica = self._server.replica
        return is_found

    async def _has_waited(self, failure: Ending, tries: int, began: float) -> bool:
        self._circuit.caps.release(self)
        inquest = Inquest(self._replica)
        with self._circuit.monitor.held_up():
            while (is_lost := await asyncio.to_thread(inquest.is_lost)) is None:
                await self._pause()
        if is_lost:
            self._circuit.note(f"A replica of {self._server.address} is gone. The request is sent again.")
            return True
        self._failures += 1
        self._failing_since = self._failing_since or time.monotonic()
        return await super()._has_waited(failure, self._failures, self._failing_since)

    async def _pause(self) -> None:
        """Sleeps for a moment, which must not make the turn look idle."""
        self._circuit.monitor.progress += 1
        await asyncio.sleep(POLL)

    async def _try(self) -> tuple[web.StreamResponse, Ending | None]:
        self._response = None
        self._held.clear()
        response, failure = await self._try_while_it_lives()
        if not failure or failure.kind != "outage" or not self._response:
            await self._release()
            return response, failure
        if not self._response.prepared:
            self._request.answer = Answer()
            return refusal(502, failure.reason), failure
        # The agent has a part of the answer, so it must see the break and ask again.
        if self._is_own:
            self._circuit.monitor.blame(failure)
        if self._client.transport:
            self._client.transport.close()
        return self._response, failure

    async def _try_while_it_lives(self) -> tuple[web.StreamResponse, Ending | None]:
        """Gives the try up when its replica is gone. A node that dies closes no connection."""
        try:
            async with asyncio.timeout(None) as limit:
                watcher = asyncio.create_task(self._watch(limit))
                try:
                    return await super()._try()
                finally:
                    watcher.cancel()
        except TimeoutError:
            failure = Ending("outage", f"a replica of {self._server.address} is gone")
            return refusal(502, failure.reason), failure

    async def _watch(self, limit: asyncio.Timeout) -> None:
        is_alive = True
        while is_alive:
            await asyncio.sleep(_WATCH_EVERY)
            with suppress(OSError):
                is_alive = not self._replica or await asyncio.to_thread(can_answer, self._replica)
        limit.reschedule(asyncio.get_running_loop().time() + _WATCH_EVERY)

    async def _begin(self, response: web.StreamResponse) -> None:
        self._response = response

    async def _write(self, response: web.StreamResponse, content: bytes) -> None:
        self._held += content
        if time.monotonic() >= self._hold_until:
            await self._release()

    async def _release(self) -> None:
        """Passes on what was held back."""
        if self._response:
            content = bytes(self._held)
            self._held.clear()
            await super()._begin(self._response)
            await super()._write(self._response, content)

    def _presume_billed(self) -> None:
        if self.is_abandoned:
            super()._presume_billed()

    def _settle_answer(self, is_whole: bool, break_off: Ending | None) -> None:
        answer = self._request.answer
        is_done = answer.is_complete and (answer.is_counted or is_whole)
        is_refused = answer.failure is not None and answer.failure.kind != "outage"
        if is_done or is_refused or self.is_abandoned:
            super()._settle_answer(is_whole, break_off)
            return
        cause = answer.failure or break_off or Ending("outage", "the answer broke off")
        answer.failure = Ending("outage", self._masked(cause.reason))
        self._settle(answer.failure, is_billed=False)
