"""Which requests the gateway lets an agent send, and what the agent's settings change in them."""

import fnmatch
from dataclasses import dataclass

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.protocols.base import Request


@dataclass(frozen=True)
class Rules:
    """The models that an agent may ask.

    They are patterns, such as claude-haiku-*, since a CLI may spell a name out or add a date.
    """

    agent: Agent
    own_models: tuple[str, ...]
    helper_models: tuple[str, ...] = ()
    stand_ins: tuple[str, ...] = ()  # A request for one of these goes to the agent's own model.

    def is_own(self, request: Request) -> bool:
        return _is_among(request.model, (*self.own_models, *self.stand_ins))

    def is_allowed_model(self, request: Request) -> bool:
        return self.is_own(request) or _is_among(request.model, self.helper_models)

    def objection(self, request: Request) -> str | None:
        """Returns why the request is refused, as a sentence for the agent, or None."""
        if not self.is_allowed_model(request):
            return f"This run may ask only {self.agent.served.model}, and not {request.model[:100]!r}."
        if not self.agent.web_search and (way := next(request.ways_out(), None)):
            return f"This run may not reach the internet through its provider, as by {way[:100]}."
        if part := next(request.unmetered(), None):
            return f"This run may not use {part[:100]}, since its cost can't be counted."
        return None

    def apply(self, request: Request) -> None:
        if self.is_own(request) and not _is_among(request.model, self.own_models):
            request.set_model(self.own_models[0])
        if request.is_free:
            return
        request.keep_to_its_model()
        request.ask_for_usage()
        if not self.is_own(request):
            return
        if self.agent.temperature is not None:
            request.set_temperature(self.agent.temperature)
        limit = self.agent.output_limit
        if limit and (request.output_limit is None or request.output_limit > limit):
            request.limit_output(limit)


def _is_among(model: str, patterns: tuple[str, ...]) -> bool:
    return model in patterns or any(fnmatch.fnmatchcase(model, one) for one in patterns if "*" in one)
