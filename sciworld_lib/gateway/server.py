"""The gateway's server, which runs in a thread of the attempt's process for one turn.

`fetch` sends the harness's own requests that are not for a model, such as for a login's new token.
"""

import asyncio
import hmac
import secrets
import socket
import ssl
import threading
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiohttp
from aiohttp import web

from sciworld_lib.gateway.exchange import Circuit, Exchange, end_to_end, refusal
from sciworld_lib.gateway.experiments import TICKET_VARIABLE, URL_VARIABLE, Experiments, NoRoute
from sciworld_lib.gateway.own_exchange import OwnExchange
from sciworld_lib.gateway.own_server import OwnServer
from sciworld_lib.gateway.prices import has_price
from sciworld_lib.gateway.protocols import protocol_at
from sciworld_lib.gateway.protocols.base import Request, inner, parsed
from sciworld_lib.gateway.providers import Ticket
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.records.turns import Ending
from sciworld_lib.sandboxes.network import certificates, proxy_for

_TOKEN_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_LARGEST_REQUEST = 64 * 2**20
# An answer that nobody waits for is read for this long, since most protocols count only at the end.
_DRAINING_SECONDS = 5.0
_CONNECT_SECONDS = 30
# A long conversation is read without a pause, and a header may hold a long token.
_LIMITS: dict[str, Any] = {"read_bufsize": 2**21, "max_field_size": 2**16}
_NOTED_OBJECTIONS = 20


class Gateway:
    """Listens on a port of the loopback, and refuses whoever lacks the turn's token.

    With `experiments`, a second token lets the agent's own programs ask those models.
    """

    def __init__(self, experiments: Experiments | None = None) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self.ticket = Ticket(f"http://127.0.0.1:{self.port}", f"sciworld-{secrets.token_hex(20)}")
        self._experiments = experiments
        # It begins with the turn's token, so whatever removes or masks that one does the same for it.
        self._experiments_token = f"{self.ticket.token}-experiments"
        self.fault: BaseException | None = None  # The gateway's own first error, such as a full disk.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._exchanges: dict[asyncio.Task[web.StreamResponse], Exchange] = {}
        self._objections: set[str] = set()
        self._runner: web.ServerRunner | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._listener.close()

    @property
    def experiments_variables(self) -> dict[str, str]:
        found = {URL_VARIABLE: self.ticket.origin, TICKET_VARIABLE: self._experiments_token}
        return found if self._experiments else {}

    def open(self, circuit: Circuit) -> None:
        self._circuit = circuit
        # The first look at the table of prices is slow, and no request should wait for it.
        has_price(circuit.rules.agent)
        self._await(self._open())

    def listen_at(self, path: Path) -> None:
        """Listens on this Unix socket too, for a sandbox that has a network of its own."""
        assert self._runner
        self._await(web.UnixSite(self._runner, path).start())

    def close(self) -> None:
        """Stops serving, and returns when every request is counted."""
        if runner := self._runner:
            self._runner = None
            self._await(self._close(runner))

    def _await(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self) -> None:
        timeout = aiohttp.ClientTimeout(
            total=None, sock_connect=_CONNECT_SECONDS, sock_read=self._circuit.rules.agent.request_timeout
        )
        # An experiment's provider may need TLS where the agent's own server does not.
        address = "https:" if self._experiments else self._circuit.upstream.address
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trusting(address)),
            timeout=timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            # A compressed stream may be held back until a block is full.
            headers={"accept-encoding": "identity"},
            max_field_size=2**16,
        )
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, **_LIMITS)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()

    async def _close(self, runner: web.ServerRunner) -> None:
        for site in runner.sites:
            await site.stop()
        for task in list(self._exchanges):
            self._abandon(task)
        if self._exchanges:
            await asyncio.wait(list(self._exchanges))
        await runner.cleanup()
        await self._session.close()

    def _abandon(self, task: "asyncio.Task[web.StreamResponse]") -> None:
        if exchange := self._exchanges.get(task):
            exchange.abandon()
            self._loop.call_later(_DRAINING_SECONDS if exchange.is_at_the_provider else 0, task.cancel)

    async def _handle(self, client: web.BaseRequest) -> web.StreamResponse:
        is_experiment = bool(self._experiments) and _has_token(client, self._experiments_token)
        if not (is_experiment or _has_token(client, self.ticket.token)) or not self._runner:
            return refusal(401, "This is the gateway of another turn or run.")
        protocol = protocol_at(client.path)
        if client.method != "POST" or not protocol:
            return self._refuse_path(client, is_experiment)
        try:
            content = await client.clone(client_max_size=_LARGEST_REQUEST).read()
            query = client.rel_url.without_query_params("key").raw_query_string
            request = protocol(client.path, query, self._headers(client), content)
        except (ValueError, RecursionError) as error:
            return refusal(400, f"The request can't be read: {error}")
        try:
            circuit = self._circuit_for(request, is_experiment)
        except NoRoute as error:
            self._note_objection(str(error))
            return refusal(400, str(error))
        if objection := circuit.rules.objection(request):
            self._note_objection(objection)
            if circuit is self._circuit:
                self._blame(request, objection)
            return refusal(400, objection)
        circuit.rules.apply(request)
        kind = OwnExchange if isinstance(circuit.upstream, OwnServer) else Exchange
        exchange = kind(circuit, self._session, client, request)
        task = asyncio.create_task(self._run(circuit, exchange, request))
        self._exchanges[task] = exchange
        task.add_done_callback(self._exchanges.pop)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._abandon(task)
            raise

    def _circuit_for(self, request: Request, is_experiment: bool) -> Circuit:
        """Returns the agent's own circuit, or one to an experiment's model. Raises NoRoute."""
        if is_experiment:
            return self._to_an_experiments_model(request)
        # An SDK may have found the CLI's own token among the variables.
        if self._experiments and not self._circuit.rules.is_allowed_model(request):
            with suppress(NoRoute):
                return self._to_an_experiments_model(request)
        return self._circuit

    def _to_an_experiments_model(self, request: Request) -> Circuit:
        """Returns a circuit with the turn's caps and meter, but outside the agent's conversation."""
        assert self._experiments
        agent, upstream = self._experiments.route(request.model)
        model = agent.served.model or request.model
        if model != request.model:
            request.set_model(model)
        request.priced_as = agent
        rules = Rules(agent, (), (model,))
        return replace(
            self._circuit, upstream=upstream, rules=rules, keep=lambda _: None, holds=lambda _: False
        )

    async def _run(self, circuit: Circuit, exchange: Exchange, request: Request) -> web.StreamResponse:
        try:
            if circuit.holds(request):
                # An error would enter the CLI's conversation, so this waits until the CLI hangs up.
                await asyncio.Event().wait()
            return await exchange.run()
        except Exception as error:
            # What can't be counted must not be sent, so the turn ends here.
            self.fault = self.fault or error
            self._circuit.monitor.end_turn(Ending("interrupted", f"the gateway failed: {error}"))
            return refusal(500, "The gateway has failed.")

    def _headers(self, client: web.BaseRequest) -> dict[str, str]:
        """Returns the headers that go on to the provider, without any that holds the turn's token."""
        headers = end_to_end({name: ",".join(client.headers.getall(name)) for name in client.headers})
        return {name: value for name, value in headers.items() if self.ticket.token not in value}

    def _refuse_path(self, client: web.BaseRequest, is_experiment: bool) -> web.StreamResponse:
        objection = f"Only requests to a model pass, and {client.method} {client.path[:100]} is none."
        # Our CLIs try a few other addresses on their own, and do without them.
        agent = self._circuit.rules.agent
        if not is_experiment and (not agent.is_cli or agent.abilities.runs_command):
            self._note_objection(objection)
            self._blame_unless_answered(Ending("unknown_model", objection))
        return refusal(404, objection)

    def _note_objection(self, objection: str) -> None:
        if objection not in self._objections and len(self._objections) < _NOTED_OBJECTIONS:
            self._objections.add(objection)
            self._circuit.note(f"The gateway refused a request. {objection}")

    def _blame(self, request: Request, objection: str) -> None:
        rules = self._circuit.rules
        if not rules.is_allowed_model(request):
            # The agent may know its model by another name than the config does.
            self._blame_unless_answered(Ending("unknown_model", objection))
        elif rules.agent.is_cli and rules.is_own(request):
            # The cause stays in a CLI's conversation, which must then be replaced.
            self._circuit.monitor.failed(request, Ending("rejected", objection))
        else:
            self._blame_unless_answered(Ending("rejected", objection))

    def _blame_unless_answered(self, failure: Ending) -> None:
        """Notes a refusal as the turn's failure, but only before the model has answered.

        After that, an agent that fails at such a refusal has itself to blame.
        """
        monitor = self._circuit.monitor
        if not (monitor.answers or monitor.last_failure or monitor.under_way):
            monitor.asked()
            monitor.blame(failure)


def _has_token(client: web.BaseRequest, token: str) -> bool:
    offered = [client.headers.get(name, "").rpartition(" ")[2] for name in _TOKEN_HEADERS]
    offered.append(client.query.get("key", ""))
    return any(hmac.compare_digest(one.encode(errors="replace"), token.encode()) for one in offered)


def trusting(address: str) -> ssl.SSLContext | bool:
    """Returns TLS settings that trust what the host's programs do, a site's own authority included."""
    if not address.startswith("https:") or not (trusted := certificates()):
        return True
    context = ssl.create_default_context(cadata=trusted.decode())
    # A site's authority often lacks extensions that only Python 3.13 and later ask for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Reply(NamedTuple):
    status: int
    document: dict[str, Any]  # Empty if the server sent no JSON object.


def fetch(url: str, headers: Mapping[str, str], seconds: float, body: object = None) -> Reply:
    """Sends a GET, or a POST of `body`, with the site's proxy and certificates.

    It blocks, and raises OSError.
    """
    try:
        return asyncio.run(_fetch(url, headers, seconds, body))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise ConnectionError(str(error) or f"there was no answer in {seconds:g} seconds") from error


async def _fetch(url: str, headers: Mapping[str, str], seconds: float, body: object) -> Reply:
    connector = aiohttp.TCPConnector(ssl=trusting(url))
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(seconds)) as session:
        method = "GET" if body is None else "POST"
        # What is sent is a secret for this address alone, so no redirect is followed.
        async with session.request(
            method, url, headers=headers, json=body, proxy=proxy_for(url), allow_redirects=False
        ) as answer:
            return Reply(answer.status, inner(parsed(await answer.read())))
