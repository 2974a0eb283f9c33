"""Dollars for tokens. An unknown price is None, never 0."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.providers import dated, makers_name, prefix_on_bedrock
from sciworld_lib.records.turns import Usage

# The kinds of token for which a user can give a price.
RATES = ("input", "output", "cache_read", "cache_write")
# Anthropic charges a tenth more for a request that must be served in the United States.
_IN_THE_US = 1.1
# A request is taken to have at most these tokens, where nothing states its model's limits.
MOST_OUTPUT = 128_000
_MOST_INPUT = 1_000_000


@dataclass
class Terms:
    """The facts on which a request's list price depends, besides its model and its four counts."""

    counts: dict[str, int] = field(default_factory=dict)  # Further counts, as genai-prices names them.
    conditions: dict[str, str] = field(default_factory=dict)  # speed, service_tier and inference_geo
    vendor: str = ""  # A cloud names its own list, since the agent's settings may not tell of the cloud.
    prefix: str = ""  # In Bedrock's list this comes before the maker's name, and decides the price too.
    factor: float = 1.0  # The endpoint costs this many times what the list says.


def priced(
    agent: Agent, request: Usage, models: tuple[str | None, ...] = (), terms: Terms | None = None
) -> Usage:
    """Returns the usage with its cost filled in.

    The price is the config's, else the list price of the first of `models` that has one, else that of the
    agent's model. `request` must be a single one, since a long context has a price of its own.
    """
    if rates := agent.price:
        return replace(request, usd=_at_rates(rates, request))
    if agent.server:
        # Another host's price for the same weights is not what the cluster costs.
        return replace(request, usd=None)
    terms = terms or Terms()
    lists = [(terms.vendor, terms.prefix), (agent.served.vendor, prefix_on_bedrock(agent.served))]
    names = [dated(makers_name(model)) for model in (*models, agent.served.model) if model]
    prices = (
        _list_price(vendor, prefix + name, request, terms) for name in names for vendor, prefix in lists
    )
    return replace(request, usd=next((price for price in prices if price is not None), None))


def has_price(agent: Agent) -> bool:
    return bool(agent.price or priced(agent, Usage(input=1000, output=1000)).usd)


def dearest_request(agent: Agent) -> float:
    """Returns the dollars for a full context window that is not yet cached, and the longest answer."""
    window = agent.context_window or _listed_window(agent) or _MOST_INPUT
    output = agent.output_limit or MOST_OUTPUT
    requests = (Usage(input=window, output=output), Usage(cache_write=window, output=output))
    return max(priced(agent, request).usd or 0.0 for request in requests)


def _listed_window(agent: Agent) -> int | None:
    if not (agent.served.vendor and agent.served.model):
        return None
    import genai_prices

    name = dated(makers_name(agent.served.model))
    try:
        found = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=agent.served.vendor)
    except (LookupError, ValueError):
        return None
    return found.model.context_window


def dollars(agent: Agent, usage: Usage) -> float:
    """Returns the cost that counts against a cap.

    Tokens that were used before the config had a price for them count too.
    """
    if usage.usd is not None or not agent.is_paid or not usage.tokens:
        return usage.usd or 0.0
    requests = max(usage.requests, 1)
    counts = (usage.input, usage.output, usage.cache_read, usage.cache_write)
    average = Usage(*(round(count / requests) for count in counts))
    return (priced(agent if agent.has_model else agent.reflector, average).usd or 0.0) * requests


def _at_rates(rates: Mapping[str, float], request: Usage) -> float:
    return float(sum(getattr(request, kind) * rates.get(kind, rates["input"]) for kind in RATES)) / 1e6


def _list_price(vendor: str, model: str, request: Usage, terms: Terms) -> float | None:
    if not vendor:
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=request.tokens - request.output,
        cache_read_tokens=request.cache_read,
        cache_write_tokens=request.cache_write,
        output_tokens=request.output,
        **terms.counts,
    )
    try:
        found = genai_prices.calc_price(tokens, model, provider_id=vendor, price_context=terms.conditions)
    except (LookupError, ValueError):
        return None
    is_in_the_us = terms.conditions.get("inference_geo") == "us"
    return float(found.total_price) * terms.factor * (_IN_THE_US if is_in_the_us else 1)
