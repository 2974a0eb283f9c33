"""Dollars for tokens. An unknown price is None, never 0."""

from dataclasses import replace

from sciworld_lib.agents.providers import vendor
from sciworld_lib.config.model import Agent
from sciworld_lib.records.usage import Usage


def priced(agent: Agent, served_by: str | None, request: Usage) -> Usage:
    """At the config's price, else the list price of the model that answered, else that of the agent's."""
    if rates := agent.price:
        millions = sum(
            getattr(request, kind) * rates.get(kind, rates["input"])
            for kind in ("input", "output", "cache_read", "cache_write")
        )
        return replace(request, usd=millions / 1e6)
    prices = (_list_price(vendor(agent), model, request) for model in (served_by, agent.model_name) if model)
    return replace(request, usd=next((price for price in prices if price is not None), None))


def has_price(agent: Agent) -> bool:
    return bool(agent.price or priced(agent, None, Usage(input=1000, output=1000)).usd)


def _list_price(provider: str, model: str, request: Usage) -> float | None:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=request.tokens - request.output,
        cache_read_tokens=request.cache_read,
        cache_write_tokens=request.cache_write,
        output_tokens=request.output,
    )
    try:
        return float(genai_prices.calc_price(tokens, model, provider_id=provider).total_price)
    except LookupError:
        return None
