"""A run's usage, split by the model that answered."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sciworld_lib.records.events import Event
from sciworld_lib.records.turns import Usage


@dataclass
class ModelUsage:
    """A model's part of a run's usage. `model` is None for the usage that the journal ties to no request."""

    model: str | None
    usage: Usage = field(default_factory=Usage)
    estimates: int = 0


def usage_by_model(events: Iterable[Event], total: Usage, estimates: int) -> list[ModelUsage]:
    """Splits the run's `total` and `estimates` by the model that answered, with the most tokens first."""
    parts: dict[str, ModelUsage] = {}
    for event in events:
        request = event.get("request", {}) if event["event"] == "usage" else {}
        if "usage" in request:
            model = request.get("served_by") or request.get("model", "")
            part = parts.setdefault(model, ModelUsage(model))
            part.usage += Usage(**request["usage"])
            part.estimates += bool(request.get("is_estimate"))
    found = sorted(parts.values(), key=lambda part: -part.usage.tokens)
    rest = _without(total, sum((part.usage for part in found), Usage()))
    # This is left by a request that was under way at a kill, and by a release that had no gateway.
    if rest.tokens:
        found.append(ModelUsage(None, rest, estimates - sum(part.estimates for part in found)))
    return found


def _without(total: Usage, part: Usage) -> Usage:
    return Usage(
        total.input - part.input,
        total.output - part.output,
        total.cache_read - part.cache_read,
        total.cache_write - part.cache_write,
        total.requests - part.requests,
        None if total.usd is None or part.usd is None else total.usd - part.usd,
    )
