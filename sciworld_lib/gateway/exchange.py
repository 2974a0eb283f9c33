"""Carries one allowed request: sends it, retries a passing failure, passes the answer back and counts it."""

import asyncio
import random
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import aiohttp
from aiohttp import web
from yarl import URL

from sciworld_lib.config.budget import Recovery
from sciworld_lib.files.masks import Mask
from sciworld_lib.gateway import failures
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.meter import Meter, most_of
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.gateway.protocols.base import Answer, Request
from sciworld_lib.gateway.readers import EventStream, WholeAnswer
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.gateway.upstream import Outgoing, Unsendable, Upstream
from sciworld_lib.records.turns import PASSING, Ending
from sciworld_lib.sandboxes.network import proxy_for
from sciworld_lib.text import one_line

# The gateway makes its own connection and encoding, so it passes none of these headers on.
_OF_A_HOP = (
    *("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade", "expect"),
    *("te", "trailer", "transfer-encoding", "content-length", "content-encoding", "accept-encoding"),
    *("set-cookie", "location", "date", "server"),
)
# A CLI gives a request up after five minutes, so a failure that lasts longer than this many seconds ends the
# turn, and is waited out between turns.
_PATIENCE = 120.0
_TRIES = 7
_FIRST_WAIT = 2.0
_LONGEST_ERROR = 2**20
# Any other OSError is the journal's, and must not pass for the provider's.
_BROKEN_CONNECTION = (aiohttp.ClientError, ConnectionError, TimeoutError, ssl.SSLError, ValueError)


@dataclass(frozen=True)
class Circuit:
    """Everything that the requests of one turn share."""

    upstream: Upstream
    rules: Rules
    caps: Caps
    meter: Meter
    monitor: Monitor
    recovery: Recovery
    note: Callable[[str], None]  # Writes a line to the run's log.
    keep: Callable[[Request], None]  # Stores what an answered request shows of the agent's work.
    # This says that a request waits for the turn's end, unsent.
    holds: Callable[[Request], bool] = lambda _: False


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    """Returns the headers that are passed on, with their names in lower case."""
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _OF_A_HOP}


def refusal(status: int, message: str) -> web.Response:
    """Makes an error of the gateway's own, in a form that the clients of every protocol can show."""
    error = {"type": "invalid_request_error", "code": status, "message": message}
    return web.json_response(
        {"type": "error", "error": error}, status=status, headers={"x-should-retry": "false"}
    )


class Exchange:
    """One request on its way through the gateway, with all its tries."""

    def __init__(
        self, circuit: Circuit, session: aiohttp.ClientSession, client: web.BaseRequest, request: Request
    ) -> None:
        self._circuit = circuit
        self._session = session
        self._client = client
        self._request = request
        self._is_own = circuit.rules.is_own(request) and not request.is_free
        self._sent: Outgoing | None = None
        self.is_at_the_provider = False
        self._number = 0  # The monitor's number for the latest try.
        self._heard_at = 0.0
        self._abandoned_at = 0.0

    def abandon(self) -> None:
        """Notes that the agent no longer waits for the answer."""
        self._abandoned_at = self._abandoned_at or time.monotonic()

    @property
    def is_abandoned(self) -> bool:
        return bool(self._abandoned_at)

    async def run(self) -> web.StreamResponse:
        circuit = self._circuit
        circuit.monitor.under_way += 1
        try:
            return await self._until_answered()
        except asyncio.CancelledError:
            if self._is_own and self._sent and self._heard_at < self._abandoned_at:
                circuit.monitor.gave_up(self._number)
            raise
        finally:
            circuit.monitor.under_way -= 1
            circuit.caps.release(self)

    async def _until_answered(self) -> web.StreamResponse:
        monitor = self._circuit.monitor
        began = time.monotonic()
        tries = 0
        may_renew = True
        while True:
            if not await self._is_let_through():
                reason = monitor.ending.reason if monitor.ending else "nobody waits for the answer"
                return refusal(402, f"This turn is over: {reason}.")
            tried_at = time.monotonic()
            response, failure = await self._try()
            if failure and failure.kind in PASSING and self._is_own and monitor.under_way == 1:
                monitor.lost_seconds += time.monotonic() - tried_at
            # An answer that has begun to pass can't be taken back.
            if not failure or response.prepared:
                return response
            if failure.kind == "auth" and may_renew and self._sent:
                may_renew = False
                if await self._is_renewed(self._sent):
                    continue
            if failure.kind == "context_full" and self._request.make_room():
                continue
            if not self._is_own:
                return response
            # A try that may have been billed is repeated only if the agent asks again.
            if failure.kind not in PASSING or self._request.answer.has_begun:
                monitor.failed(self._request, failure)
                return response
            tries += 1
            monitor.blame(failure)
            if not await self._has_waited(failure, tries, began):
                monitor.end_turn(failure)
                return response

    async def _is_renewed(self, refused: Outgoing) -> bool:
        try:
            return await self._circuit.upstream.renew(refused)
        except Unsendable as error:
            self._circuit.note(str(error))
            return False

    async def _is_let_through(self) -> bool:
        """Reserves the request's cost, and returns False if it may not be sent.

        It waits while other requests are under way that could spend the rest of a cap.
        """
        circuit = self._circuit
        circuit.caps.release(self)
        most = None if self._request.is_free else most_of(circuit.rules.agent, self._request)
        while not circuit.monitor.ending and not self.is_abandoned:
            reservation = circuit.caps.reserve(self, most) if most else True
            if reservation is True:
                return True
            if reservation is False:
                await asyncio.sleep(0.02)
            else:
                circuit.monitor.end_turn(reservation)
        return False

    async def _has_waited(self, failure: Ending, tries: int, began: float) -> bool:
        """Waits before the next try. Returns False at once if the tries or the patience would run out."""
        circuit = self._circuit
        wait = min(circuit.recovery.first_wait, _FIRST_WAIT) * 2 ** (tries - 1) * random.uniform(0.5, 1)
        wait = max(wait, (failure.resets_at or 0) - time.time())
        patience = min(circuit.recovery.longest_wait, _PATIENCE)
        if tries >= _TRIES or time.monotonic() + wait - began > patience:
            return False
        circuit.note(
            f"{failure.kind.replace('_', ' ').capitalize()}: {failure.reason} Trying again in {wait:.0f} s."
        )
        circuit.caps.release(self)
        with circuit.monitor.held_up():
            await asyncio.sleep(wait)
        return True

    async def _try(self) -> tuple[web.StreamResponse, Ending | None]:
        request = self._request
        request.answer = Answer()
        self._sent = None
        self.is_at_the_provider = True
        if self._is_own:
            self._number = self._circuit.monitor.asked()
        try:
            self._sent = sent = await self._circuit.upstream.outgoing(request)
            if not request.is_free:
                self._circuit.meter.begin(request)
            async with self._session.post(
                URL(sent.url, encoded=True),
                headers=sent.headers,
                data=sent.content,
                proxy=None if self._circuit.upstream.is_direct else proxy_for(sent.url),
                allow_redirects=False,
            ) as answer:
                if answer.status == 200 and request.is_free:
                    return await self._counted(answer), None
                if answer.status == 200:
                    return await self._pass_on(answer), request.answer.failure
                return await self._refused(answer)
        except Unsendable as error:
            failure = error.ending
        except aiohttp.SocketTimeoutError:
            self._presume_billed()
            address = self._circuit.upstream.address
            failure = Ending("outage", self._masked(f"{address} did not answer within `request_timeout`"))
        except _BROKEN_CONNECTION as error:
            cause = str(error) or repr(error)
            failure = Ending("outage", self._masked(f"{self._circuit.upstream.address}: {cause}"))
        except asyncio.CancelledError:
            self._presume_billed()
            self._settle(None, is_billed=request.answer.has_begun)
            raise
        self._settle(failure, is_billed=request.answer.has_begun)
        return refusal(502 if failure.kind in PASSING else 400, failure.reason), failure

    def _presume_billed(self) -> None:
        """Counts a sent request as begun unless it is streamed, since a provider bills it anyway."""
        if self._sent and not self._request.is_streamed:
            self._request.answer.has_begun = True

    async def _counted(self, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        content = self._circuit.upstream.token_count(await answer.read())
        self._settle(None, is_billed=False)
        return web.Response(headers=end_to_end(answer.headers), body=content)

    async def _refused(self, answer: aiohttp.ClientResponse) -> tuple[web.StreamResponse, Ending]:
        content = b""
        while len(content) < _LONGEST_ERROR and (chunk := await answer.content.readany()):
            content += chunk
        # Some servers quote the key that they refuse.
        content = Mask(self._circuit.upstream.secrets)(content)
        headers = end_to_end(answer.headers)
        failure = failures.of_response(answer.status, headers, content.decode(errors="replace"))
        self._settle(failure, is_billed=False)
        return web.Response(status=answer.status, headers=headers, body=content), failure

    async def _pass_on(self, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        request = self._request
        headers = end_to_end(answer.headers)
        decode = self._circuit.upstream.decoder(answer.content_type)
        if decode or (request.is_streamed and "content-type" not in headers):
            headers["content-type"] = "text/event-stream"
        is_stream = headers.get("content-type", "").startswith("text/event-stream")
        reader = EventStream(request) if is_stream else WholeAnswer(request)
        response = web.StreamResponse(headers=headers)
        await self._begin(response)
        is_whole = False
        is_on_record = False
        break_off = None
        try:
            async for chunk in answer.content.iter_any():
                events = reader.events
                await self._write(response, reader.feed(decode(chunk) if decode else chunk))
                if reader.events > events:
                    self._circuit.monitor.progress += reader.events - events
                    self._heard_at = time.monotonic()
                if request.answer.has_begun and not request.answer.is_counted and not is_on_record:
                    is_on_record = True
                    self._circuit.meter.begin(request)
            await self._write(response, reader.close())
            is_whole = True
        except _BROKEN_CONNECTION as error:
            break_off = Ending("outage", f"the answer broke off: {str(error) or repr(error)}")
        finally:
            request.answer.model = headers.get("openai-model") or request.answer.model
            self._settle_answer(is_whole, break_off)
        if not is_whole and response.prepared and self._client.transport:
            # The agent must see that the answer broke off.
            self._client.transport.close()
        return response

    async def _begin(self, response: web.StreamResponse) -> None:
        with suppress(ConnectionError):
            await response.prepare(self._client)

    async def _write(self, response: web.StreamResponse, content: bytes) -> None:
        """Passes content to the agent, if it is still there.

        The answer is read to its end either way, for the sake of its count.
        """
        if content and not self.is_abandoned:
            if self._request.answer.failure:
                content = Mask(self._circuit.upstream.secrets)(content)
            try:
                await response.write(content)
            except (ConnectionError, RuntimeError):
                self.abandon()

    def _settle_answer(self, is_whole: bool, break_off: Ending | None) -> None:
        """Decides whether an answer with the status 200 has failed after all, and counts it."""
        answer = self._request.answer
        if answer.is_complete and answer.is_counted:
            answer.failure = None
        elif answer.failure:
            # The server has turned the request down, unless the model had begun to write.
            answer.has_begun = bool(answer.characters or answer.usage.tokens)
        elif not is_whole:
            answer.failure = break_off
            self._presume_billed()
        elif not answer.is_complete:
            answer.failure = Ending("outage", "the answer broke off, or is none of this protocol")
        if answer.failure:
            answer.failure = replace(answer.failure, reason=self._masked(answer.failure.reason))
        if self._is_own and answer.failure:
            self._circuit.monitor.failed(self._request, answer.failure)
        elif self._is_own and answer.is_complete:
            self._circuit.monitor.answered(self._request, self._number)
        self._settle(answer.failure, is_billed=answer.has_begun or answer.is_counted)
        if answer.has_begun:
            self._circuit.keep(self._request)

    def _settle(self, failure: Ending | None, *, is_billed: bool) -> None:
        """Tells the meter that a try is over, and drops its reservation. A second call counts nothing."""
        must_count = self.is_at_the_provider and not self._request.is_free
        self.is_at_the_provider = False
        if must_count:
            self._circuit.meter.end(self._request, failure, is_billed=is_billed)
        self._circuit.caps.release(self)
        self._circuit.monitor.progress += 1

    def _masked(self, text: str) -> str:
        return one_line(Mask(self._circuit.upstream.secrets).text(text), 500)
