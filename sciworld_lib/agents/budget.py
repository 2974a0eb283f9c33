"""Whether a run has spent one of its caps."""

from sciworld_lib.agents.prices import priced
from sciworld_lib.config.model import Agent, Budget
from sciworld_lib.records.usage import Usage


def dollars(agent: Agent, usage: Usage) -> float:
    """What counts against a cap. Tokens that were used before the config had a price for them count too."""
    if usage.usd is None and agent.is_paid:
        usage = priced(agent if agent.has_model else agent.reflector, None, usage)
    return usage.usd or 0.0


def spent_cap(budget: Budget, agent: Agent, usage: Usage, seconds: float) -> str | None:
    """Names the cap. Turns are counted by the strategy, between turns."""
    if budget.usd and dollars(agent, usage) >= budget.usd:
        return f"the cap of ${budget.usd:g} was reached"
    if budget.tokens and usage.tokens >= budget.tokens:
        return f"the cap of {budget.tokens:,} tokens was reached"
    if budget.hours and seconds >= budget.hours * 3600:
        return f"the cap of {budget.hours:g} hours was reached"
    return None


def share_spent(budget: Budget, agent: Agent, usage: Usage, seconds: float, turns: int) -> float:
    """Of the cap that is nearest."""
    shares = [turns / budget.turns]
    shares += [dollars(agent, usage) / budget.usd] if budget.usd else []
    shares += [usage.tokens / budget.tokens] if budget.tokens else []
    shares += [seconds / 3600 / budget.hours] if budget.hours else []
    return max(shares)
