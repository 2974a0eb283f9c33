"""A small chat client, for commands that ask a model themselves.

Its requests go through a gateway, which signs, retries, counts and caps them.
"""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import requests
import tenacity

from sciworld_lib.config import credentials
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.budget import Budget, Recovery
from sciworld_lib.errors import UserError
from sciworld_lib.files.masks import Mask
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.exchange import Circuit
from sciworld_lib.gateway.meter import Meter, charge_of
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.gateway.prices import RATES, dollars, has_price
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.providers import PROVIDERS
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.gateway.server import Gateway
from sciworld_lib.gateway.upstream import Upstream
from sciworld_lib.records.events import EndedRequest
from sciworld_lib.records.turns import PASSING, REJECTIONS, UNCAPPED, Ending, Usage
from sciworld_lib.sandboxes.network import adopt_network
from sciworld_lib.text import count

_log = logging.getLogger("sciworld")

_PROVIDERS = ("openai", "anthropic")
_PRICE_EXAMPLE = "--price input=3,output=15,cache_read=0.3,cache_write=3.75"
# An address that has never answered is more likely mistyped than busy, so it gets only these seconds.
_PATIENCE_AT_FIRST = 2.0
_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=60)
_REMEDIES = {
    "auth": "Check {key}.",
    "billing": "Add credit to the account.",
    "usage_limit": "Wait until the limit is reset.",
    "unknown_model": "Check the model's name and the base URL.",
    "unreachable": "Check the base URL, and that the server is up.",
    "malformed": "Check the base URL.",
}
CAP_ENDINGS = ("out_of_budget", UNCAPPED)


@dataclass(frozen=True)
class Endpoint:
    """Names the model to ask. The gateway sees a `command` agent with that model, and `usd` is its cap."""

    provider: str
    model: str
    base_url: str
    usd: float | None
    agent: Agent
    upstream: Upstream = field(repr=False)


def endpoint_here(name: str, base_url: str | None, *, usd: float | None, price: str | None) -> Endpoint:
    """Finds the endpoint with the keys, the proxy and the certificates of the current folder's .env."""
    adopt_network(Path.cwd())
    return find_endpoint(name, base_url, credentials.variables(Path.cwd()), usd=usd, price=price)


def find_endpoint(
    name: str,
    base_url: str | None,
    variables: Mapping[str, str],
    *,
    usd: float | None = None,
    price: str | None = None,
) -> Endpoint:
    """Checks `PROVIDER:MODEL` and the options with it. Only a server of one's own may go without a key."""
    provider, _, model = name.partition(":")
    if provider not in _PROVIDERS or not model.strip():
        raise UserError(f"Name the model as openai:NAME or anthropic:NAME, not {name!r}.")
    access = PROVIDERS[provider]
    url = (base_url or variables.get(access.address) or str(access.endpoint)).rstrip("/")
    # The address is stored with the results, and a query may hold a key.
    if "?" in url or "#" in url:
        raise UserError(f"The base URL must have no query. A key goes in {access.keys[0]}.")
    # Anthropic's own clients add the version, but users often give it.
    own = url.removesuffix("/v1") if provider == "anthropic" else url
    own_server = None if own == access.endpoint else own
    agent = Agent(name, "command", f"{provider}/{model}", base_url=own_server, price=_rates(price))
    others = {key: value for key, value in variables.items() if key != access.address and value.strip()}
    upstream = upstream_of(agent, others, {})
    badly_pasted = credentials.pasting_problem(Path.cwd(), [access.address, *upstream.variables])
    if problem := badly_pasted or upstream.problem():
        problem = problem.replace(f"agents.{name}.base_url", "The base URL")
        raise UserError(problem.replace("The agent ", "The model "))
    _check_cap(agent, usd)
    return Endpoint(provider, model, url, usd, agent, upstream)


def _rates(price: str | None) -> dict[str, float] | None:
    if price is None:
        return None
    pairs = (part.partition("=") for part in price.split(","))
    try:
        rates = {name.strip(): float(rate) for name, _, rate in pairs}
    except ValueError:
        rates = {}
    has_right_names = {"input", "output"} <= rates.keys() <= set(RATES)
    if not has_right_names or not all(0 <= rate < math.inf for rate in rates.values()):
        raise UserError(
            f"--price is {price!r}. Give dollars per million tokens, for input and output at least: "
            f"{_PRICE_EXAMPLE}."
        )
    return rates


def _check_cap(agent: Agent, usd: float | None) -> None:
    if usd is None:
        return
    if not 0 < usd < math.inf:
        raise UserError(f"--usd is {usd:g}. Give an amount above 0.")
    if not has_price(agent):
        raise UserError(
            f"--usd is {usd:g}, but the price of {agent.label} is unknown, so the cap can't be enforced. "
            f"Give it in dollars per million tokens: {_PRICE_EXAMPLE}."
        )


class Expenses:
    """Counts and caps what a command's requests cost, over all of its calls.

    `save` is called after each request that is billed, and `stored` is what an earlier call gave to it.
    """

    def __init__(
        self, endpoint: Endpoint, stored: dict[str, Any], save: Callable[[dict[str, Any]], None]
    ) -> None:
        self._agent = endpoint.agent
        self._save = save
        self._usage = Usage(**stored.get("usage", {}))
        self._estimates: int = stored.get("estimated_requests", 0)
        self._lock = threading.Lock()
        self._began = time.monotonic()
        if self._usage.usd is None and has_price(self._agent):
            # Those tokens were used before the model had a price.
            self._usage = replace(self._usage, usd=dollars(self._agent, self._usage))
        self.caps = Caps(Budget(usd=endpoint.usd), self._agent, self._spent, way_out="give --usd AMOUNT")

    @property
    def stored(self) -> dict[str, Any]:
        return {"usage": asdict(self._usage), "estimated_requests": self._estimates}

    def add(self, request: EndedRequest | None) -> None:
        """Takes the facts that a meter gives of a request."""
        if request and "usage" in request:
            with self._lock:
                self._usage += Usage(**request["usage"])
                self._estimates += bool(request.get("is_estimate"))
                self._save(self.stored)

    def _spent(self) -> tuple[Usage, float]:
        return self._usage, time.monotonic() - self._began


def cost_in_words(stored: dict[str, Any]) -> str:
    usd = stored["usage"]["usd"]
    estimates = stored["estimated_requests"]
    if usd is None:
        return "unknown, as the model has no list price. Give --price"
    if estimates:
        return (
            f"${usd:,.4f}, partly estimated: the server gave no full count for {count(estimates, 'request')}"
        )
    return f"${usd:,.4f}"


class Message(NamedTuple):
    role: str  # user or assistant
    text: str


@dataclass(frozen=True)
class Answer:
    text: str
    usage: Usage
    is_cut_off: bool  # The answer reached max_tokens.
    served_by: str | None


class EndpointError(Exception):
    """Says why no answer came. `kind` is that of a gateway's ending, or unreachable or malformed."""

    def __init__(self, kind: str, message: str, resets_at: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.resets_at = resets_at

    @property
    def is_about_the_request(self) -> bool:
        """Says whether another request could still succeed."""
        return self.kind in (*REJECTIONS, "refused")


def cap_in_words(ending: Ending) -> str:
    mend = "" if ending.kind == UNCAPPED else ". To go on, give a higher --usd"
    return f"Stopped, as {ending.reason}{mend}."


class _Line:
    """A gateway that has one request at a time, so that all its monitor says is about that one."""

    def __init__(
        self, endpoint: Endpoint, expenses: Expenses, patience: float, note: Callable[[str], None]
    ) -> None:
        self.monitor = Monitor()
        self._kept: list[Request] = []
        self._held = ExitStack()
        self._gateway = self._held.enter_context(Gateway())
        self._session = self._held.enter_context(requests.Session())
        # The gateway is on this machine, and sees to the site's proxy itself.
        self._session.trust_env = False
        rules = Rules(endpoint.agent, (endpoint.model,))
        meter = Meter(endpoint.agent, expenses.add)
        recovery = Recovery(first_wait=1, longest_wait=patience)
        self._gateway.open(
            Circuit(
                endpoint.upstream,
                rules,
                expenses.caps,
                meter,
                self.monitor,
                recovery,
                note,
                self._kept.append,
            )
        )

    def send(self, path: str, headers: dict[str, str], body: dict[str, Any]) -> tuple[int, Request | None]:
        """Returns the status, and the request with its answer if that is whole."""
        ticket = self._gateway.ticket
        self._kept.clear()
        try:
            signed = headers | {"x-api-key": ticket.token}
            status = self._session.post(ticket.origin + path, json=body, headers=signed).status_code
        except requests.RequestException:
            # The gateway closes the connection when an answer that has begun breaks off.
            status = 200
        if self._gateway.fault:
            raise self._gateway.fault
        return status, next((request for request in self._kept if request.answer.is_complete), None)

    def close(self) -> None:
        self._held.close()


class Chat:
    """Asks one model, from any thread. Each request tries a busy endpoint for `patience` seconds."""

    def __init__(
        self,
        endpoint: Endpoint,
        expenses: Expenses,
        *,
        timeout: float = 300,
        patience: float = 600,
        on_retry: Callable[[str], None] = _log.debug,
    ) -> None:
        self._endpoint = replace(endpoint, agent=replace(endpoint.agent, request_timeout=timeout))
        self.expenses = expenses
        self._patience = patience
        self._on_retry = on_retry
        self._idle: queue.SimpleQueue[_Line] = queue.SimpleQueue()
        self._limit_name = "max_tokens"
        self._was_reached = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Closes the idle gateways, and waits for no request that is under way."""
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    def ask(
        self, system: str, messages: Sequence[Message], *, max_tokens: int, temperature: float | None = None
    ) -> Answer:
        """Returns the answer or raises EndpointError. Neither of them holds the key."""
        deadline = time.monotonic() + self._patience
        # A gateway waits for two minutes at most. Then a new one takes the request over.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._may_pass),
            wait=_wait,
            stop=tenacity.stop_before_delay(self._patience),
            before_sleep=lambda state: self._on_retry(
                f"{_error_of(state)} Trying again in {state.upcoming_sleep:.0f} s."
            ),
            reraise=True,
        )
        for attempt in retrying:
            with attempt:
                request = self._answered(self._body(system, messages, max_tokens, temperature), deadline)
        answer = request.answer
        mask = Mask(self._endpoint.upstream.secrets)
        text = "".join(entry.text for entry in answer.entries() if entry.kind == "text")
        usage = charge_of(self._endpoint.agent, request)
        return Answer(
            mask.text(text), usage, answer.stop == "cut_off", answer.model and mask.text(answer.model)
        )

    def _may_pass(self, error: BaseException) -> bool:
        """Says whether to try again. An endpoint that has answered before may only be restarting."""
        kinds = (*PASSING, "unreachable", "malformed") if self._was_reached else PASSING
        return isinstance(error, EndpointError) and error.kind in kinds

    def _body(
        self, system: str, messages: Sequence[Message], max_tokens: int, temperature: float | None
    ) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self._endpoint.model, self._limit_name: max_tokens}
        if temperature is not None:
            body["temperature"] = temperature
        if self._endpoint.provider == "openai":
            said = (("system", system), *messages)
            return body | {"messages": [{"role": role, "content": text} for role, text in said if text]}
        turns: list[Any] = [{"role": m.role, "content": [{"type": "text", "text": m.text}]} for m in messages]
        # Without this mark, each turn would pay in full for all the turns before it.
        turns[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
        return body | {"messages": turns} | ({"system": system} if system else {})

    def _answered(self, body: dict[str, Any], deadline: float) -> Request:
        line = self._take_line(deadline)
        is_openai = self._endpoint.provider == "openai"
        if is_openai:
            status, request = line.send("/v1/chat/completions", {}, body)
        else:
            status, request = line.send("/v1/messages", {"anthropic-version": "2023-06-01"}, body)
        failure = line.monitor.ending or line.monitor.last_failure
        # After such an ending, a gateway lets nothing more through.
        if line.monitor.ending:
            line.close()
        else:
            self._idle.put(line)
        if request:
            self._was_reached = True
            return request
        failure = failure or Ending("rejected", f"{status} from the gateway")
        # OpenAI's newer models refuse `max_tokens`, and many other servers ignore its successor.
        if is_openai and "max_tokens" in body and "max_completion_tokens" in failure.reason:
            self._limit_name = "max_completion_tokens"
            body[self._limit_name] = body.pop("max_tokens")
            return self._answered(body, deadline)
        raise self._error(status, failure)

    def _take_line(self, deadline: float) -> _Line:
        with suppress(queue.Empty):
            return self._idle.get_nowait()
        left = deadline - time.monotonic()
        patience = left if self._was_reached else min(left, _PATIENCE_AT_FIRST)
        return _Line(self._endpoint, self.expenses, patience, self._on_retry)

    def _error(self, status: int, failure: Ending) -> EndpointError:
        kind = failure.kind
        url = self._endpoint.base_url
        if kind in CAP_ENDINGS:
            return EndpointError(kind, cap_in_words(failure))
        # The reason begins with the status where that is the provider's own.
        if kind != "outage" or failure.reason.startswith(str(status)):
            what = f"{url} answered {failure.reason}"
        elif status == 200:
            kind = "malformed"
            what = f"{url} sent no chat reply: {failure.reason}"
        else:
            kind = "unreachable"
            what = failure.reason
        key = self._endpoint.agent.api_key_env or PROVIDERS[self._endpoint.provider].keys[0]
        remedy = _REMEDIES.get(kind, "").format(key=key)
        return EndpointError(kind, f"{what.rstrip('.')}. {remedy}".rstrip(), failure.resets_at)


def _error_of(state: tenacity.RetryCallState) -> EndpointError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, EndpointError)
    return error


def _wait(state: tenacity.RetryCallState) -> float:
    return max(_BACKOFF(state), (_error_of(state).resets_at or 0) - time.time())
