"""The models that an agent's experiments may ask, on a task whose subject is language models."""

import fnmatch
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.credentials import variables
from sciworld_lib.config.judge import ExperimentModel
from sciworld_lib.config.providers import KNOWN_PROVIDERS, maker_of
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.gateway.prices import has_price
from sciworld_lib.gateway.providers import PROVIDERS
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.upstream import Upstream

# Some CLIs keep variables with KEY or TOKEN in their names from their commands.
URL_VARIABLE = "SCIWORLD_EXPERIMENT_URL"
TICKET_VARIABLE = "SCIWORLD_EXPERIMENT_TICKET"
_EVERY_MODEL = {"*": ExperimentModel()}


class Route(NamedTuple):
    """The gateway prices a request as one of `agent`, and sends it to `upstream`."""

    agent: Agent
    upstream: Upstream


class NoRoute(Exception):
    """Says, as a sentence for the agent, why a model can't be asked."""


@dataclass
class Experiments:
    """`models` is the sweep's `experiment_models`. None allows each model of a provider that has a key."""

    models: dict[str, ExperimentModel] | None
    known: Mapping[str, str] = field(repr=False)
    _routes: dict[str, Route] = field(default_factory=dict)

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        return cls(sweep.experiment_models, variables(sweep.project))

    def route(self, asked: str) -> Route:
        if asked not in self._routes:
            self._routes[asked] = self._find(asked)
        return self._routes[asked]

    def _find(self, asked: str) -> Route:
        models = _EVERY_MODEL if self.models is None else self.models
        # An entry of the very name outranks a pattern.
        fitting = [name for name in models if name == asked]
        fitting += [name for name in models if fnmatch.fnmatchcase(asked, name)]
        entry = models[fitting[0]] if fitting else None
        # Where no entry names a server, the experiment's own words must not choose a cloud.
        if not entry or not (entry.model or entry.base_url or maker_of(asked)):
            raise NoRoute(f"Experiments may ask {self.in_words}, and not {asked[:100]!r}.")
        agent = entry.agent_for(fitting[0], asked)
        if entry.base_url and not entry.model and not maker_of(asked):
            # A slash in the name of open weights does not end a provider's name.
            agent = entry.agent_for(fitting[0], f"served/{asked}")
        if "search" in (agent.served.model or ""):
            raise NoRoute(f"{asked[:100]!r} searches the web, which an experiment may not do.")
        upstream = upstream_of(agent, self.known, {})
        if upstream.problem():
            raise NoRoute(f"This run has no key for {asked[:100]!r}. Experiments may ask {self.in_words}.")
        if not has_price(agent):
            raise NoRoute(f"The price of {asked[:100]!r} is unknown, so its cost can't be counted.")
        return Route(agent, upstream)

    @property
    def in_words(self) -> str:
        if self.models is not None:
            named = (f"{name} (as {one.model})" if one.model else name for name, one in self.models.items())
            return ", ".join(named) or "no hosted model"
        with_keys = [api for api in KNOWN_PROVIDERS if self.known.keys() & set(PROVIDERS[api].keys)]
        return f"the models of {', '.join(with_keys)}" if with_keys else "no hosted model"

    @property
    def keys(self) -> list[str]:
        """Returns the user's keys that may sign an experiment's request."""
        names = {name for api in KNOWN_PROVIDERS for name in PROVIDERS[api].keys}
        names.update(one.api_key_env for one in (self.models or {}).values() if one.api_key_env)
        return [self.known[name].strip() for name in sorted(names & self.known.keys())]

    def problems(self) -> Iterator[str]:
        """Finds the entries that no request could use. A pattern's price is known only once it is asked."""
        for name, entry in (self.models or {}).items():
            agent = entry.agent_for(name, name.replace("*", "0"))
            if not (entry.model or entry.base_url or maker_of(agent.model or "")):
                if name != "*":
                    yield f"{agent.label} tells no provider. Give it a `model` or a `base_url`."
            elif problem := upstream_of(agent, self.known, {}).problem():
                yield problem.replace("agents.", "").replace("The agent ", "")
            elif (entry.model or "*" not in name) and not has_price(agent):
                yield f"{agent.label} has no known price, so no cap could hold it. Set its `price`."
