"""What an agent has access to: which of the user's variables it gets, and which hosts it may reach."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from sciworld_lib.agents.equipment import ALIAS, for_bridge
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.credentials import (
    URL_PASSWORD,
    secrets_among,
    secrets_passed_through,
    stored_variables,
    variables,
)
from sciworld_lib.config.equipment import VARIABLE
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.masks import Mask
from sciworld_lib.gateway.experiments import Experiments
from sciworld_lib.gateway.own_server import OwnServer
from sciworld_lib.gateway.providers import PROVIDERS, every_key
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.upstream import Upstream
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.indexes import without_the_hub
from sciworld_lib.sandboxes.network import NETWORK, REPOSITORY, address_of, mirror_variables
from sciworld_lib.tasks.sources.repository import remotes
from sciworld_lib.tasks.sources.source import Source

_AWS_LOGIN = (
    "sts.amazonaws.com",
    "sts.*.amazonaws.com",
    "oidc.*.amazonaws.com",
    "portal.sso.*.amazonaws.com",
)
_VERTEX = (
    *("aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
    *("oauth2.googleapis.com", "sts.googleapis.com", "iamcredentials.googleapis.com"),
)
# A program without a `model` may start a CLI. These variables send that to a cloud's models, or sign it in.
_HOSTS_BY_VARIABLE = {
    "CLAUDE_CODE_OAUTH_TOKEN": ("console.anthropic.com", "platform.claude.com", "claude.ai"),
    "CLAUDE_CODE_USE_BEDROCK": ("bedrock.*.amazonaws.com", "bedrock-runtime.*.amazonaws.com", *_AWS_LOGIN),
    "CLAUDE_CODE_USE_MANTLE": ("bedrock-mantle.*.api.aws", *_AWS_LOGIN),
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": ("aws-external-anthropic.*.api.aws", *_AWS_LOGIN),
    "CLAUDE_CODE_USE_FOUNDRY": ("*.services.ai.azure.com", "login.microsoftonline.com"),
    "CLAUDE_CODE_USE_VERTEX": _VERTEX,
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": ("claude.googleapis.com", *_VERTEX),
    "GOOGLE_GENAI_USE_VERTEXAI": _VERTEX,
    "GOOGLE_GENAI_USE_ENTERPRISE": _VERTEX,
}
_NAMES_A_SERVER = ("_BASE_URL", "_API_BASE", "_API_URL", "_ENDPOINT", "_ENDPOINT_URL")
_OPTION_FOR_A_SERVER = re.compile(
    r"""--[\w-]*(?:base[-_]url|api[-_]base|api[-_]url|endpoint)[= ]["']?(https?://[^\s"']+)"""
)


@dataclass(frozen=True)
class Credentials:
    """The user's variables, by who gets them: the gateway, the agent's tools, or the agent itself."""

    upstream: Upstream | None  # It is the gateway's alone. An agent without a model has none.
    for_tools: dict[str, str]
    passed_through: dict[str, str]
    mask: Mask

    @classmethod
    def find(cls, sweep: Sweep, agent: Agent) -> Self:
        known = variables(sweep.project)
        passed_through = {name: known[name] for name in sweep.passthrough_env if name in known}
        upstream: Upstream | None = None
        if agent.server:
            upstream = OwnServer(sweep, agent)
        elif agent.has_model:
            upstream = upstream_of(agent, known, passed_through)
        secrets = [*_secrets(sweep, agent, known), *secrets_passed_through(passed_through)]
        if upstream:
            secrets += upstream.secrets
            passed_through = _without_the_key(passed_through, upstream)
        if judges := judges_upstream(sweep, known):
            secrets += judges.secrets
            passed_through = without_secrets(passed_through, judges.secrets)
        passed_through |= _own_key(agent, known)
        return cls(upstream, _for_tools(agent, known), passed_through, Mask(dict.fromkeys(secrets)))

    @property
    def variables(self) -> dict[str, str]:
        """Returns all of the user's variables that a run needs."""
        return (self.upstream.variables if self.upstream else {}) | self.for_tools | self.passed_through


def judges_upstream(sweep: Sweep, known: dict[str, str]) -> Upstream | None:
    return upstream_of(sweep.judge.agent, known, {}) if sweep.judge else None


def without_secrets(variables: dict[str, str], secrets: Iterable[str]) -> dict[str, str]:
    """Drops each variable whose value holds one of the secrets, whatever its name."""
    mask = Mask(secrets)
    return {name: value for name, value in variables.items() if mask.text(value) == value}


def own_env(agent: Agent, credentials: Credentials) -> dict[str, str]:
    """Returns the agent's `env`, less what only the gateway needs in order to reach the model."""
    if not (upstream := credentials.upstream):
        return agent.env
    withheld = {PROVIDERS[agent.served.api].address, *upstream.withheld}
    own = {name: value for name, value in agent.env.items() if name not in withheld}
    return {**upstream.agents_variables, **own}


def named_variables(agent: Agent) -> dict[str, str]:
    """Maps each variable that the agent's settings need to the key that needs it."""
    found = {name: f"mcp.{label}" for label, server in agent.mcp.items() for name in server.variables}
    if agent.api_key_env:
        found[agent.api_key_env] = "api_key_env"
    elif agent.is_unmetered and agent.abilities.key_variables:
        found[agent.abilities.key_variables[0]] = "cli"
    if agent.web_search and (key := agent.abilities.search_key):
        found[key] = "web_search"
    return found


def _own_key(agent: Agent, known: dict[str, str]) -> dict[str, str]:
    """Returns the key of a CLI that the gateway can't meter, under the name that the CLI reads."""
    read_as = next(iter(agent.abilities.key_variables), agent.api_key_env)
    if not agent.is_unmetered or not read_as:
        return {}
    given_as = agent.api_key_env or read_as
    return {read_as: known[given_as].strip()} if given_as in known else {}


def _for_tools(agent: Agent, known: dict[str, str]) -> dict[str, str]:
    needed = {name for server in agent.mcp.values() for name in server.variables}
    found = for_bridge({name: known[name] for name in sorted(needed & known.keys())})
    search_key = agent.abilities.search_key
    return found | ({search_key: known[search_key]} if agent.web_search and search_key in known else {})


def _without_the_key(passed_through: dict[str, str], upstream: Upstream) -> dict[str, str]:
    """Drops the model's key, which a sweep may pass through under any name for another agent's sake."""
    withheld = (*upstream.variables, *upstream.withheld)
    others = {name: value for name, value in passed_through.items() if name not in withheld}
    return without_secrets(others, upstream.secrets)


def _secrets(sweep: Sweep, agent: Agent, known: dict[str, str]) -> list[str]:
    """Lists the values to mask. They include other agents', since an unconfined agent can read .env."""
    secrets = [known[name].strip() for name in sorted(every_key() & known.keys())]
    named = {name for other in (agent, *sweep.members) for name in named_variables(other)}
    # An MCP server's variable may be a folder, whose path in the agent's code must stay.
    values = {name: known[name] for name in named & known.keys() if not os.path.exists(known[name])}
    secrets += sorted({*values.values(), *for_bridge(values).values()})
    secrets += Experiments(sweep.experiment_models, known).keys
    secrets += secrets_among(stored_variables(sweep.project))
    secrets += (known.get(name, "") for address in sweep.notify for name in VARIABLE.findall(address))
    if sweep.channel:
        secrets.append(known.get(sweep.channel.token_variable, "").strip())
    for name in (*NETWORK, *sweep.passthrough_env, *named_variables(agent)):
        secrets += URL_PASSWORD.findall(known.get(name, ""))
    return secrets + URL_PASSWORD.findall(" ".join(mirror_variables().values()))


def papers_hosts(sandbox: Sandbox) -> tuple[str, ...] | None:
    """Returns the hosts that the paper's commands may reach, or None for the whole network."""
    hosts = sandbox.paper.hosts
    if hosts is None or not sandbox.source:
        return hosts
    if sandbox.spec.has_public_answers:
        return without_the_hub(hosts)
    found = remotes(Source(sandbox.source), sandbox.paper.id, sandbox.sweep.org)
    return (*hosts, *(REPOSITORY + pattern for remote in found for pattern in remote.patterns))


def agents_hosts(sandbox: Sandbox, agent: Agent, credentials: Credentials) -> tuple[str, ...] | None:
    hosts = papers_hosts(sandbox)
    return None if hosts is None else hosts + needed_hosts(agent, credentials)


def needed_hosts(agent: Agent, credentials: Credentials) -> tuple[str, ...]:
    """Returns the hosts that an agent reaches even where its task has no network."""
    given = credentials.passed_through | credentials.for_tools | agent.env
    hosts: list[str] = []
    if agent.has_model:
        # Its model is reached through the gateway alone.
        withheld = credentials.upstream.withheld if credentials.upstream else ()
        for name in (PROVIDERS[agent.served.api].address, *withheld):
            given.pop(name, None)
    else:
        hosts += (host for name, own in _HOSTS_BY_VARIABLE.items() if given.get(name) for host in own)
        hosts += agent.abilities.model_hosts(agent)
    if agent.web_search:
        hosts += agent.abilities.search_hosts
    urls = [f"https://{host}" for host in hosts]
    if agent.command and not agent.has_model:
        # It may use any provider.
        urls += (given.get(access.address) or access.endpoint or "" for access in PROVIDERS.values())
    urls += [*_servers_named_in(given, agent.command), *_mcp_urls(agent, given)]
    return tuple(sorted(set(map(address_of, urls)) - {""}))


def _mcp_urls(agent: Agent, given: dict[str, str]) -> Iterator[str]:
    """Yields the addresses of the agent's MCP servers, and those that the servers' own settings name."""

    def filled(text: str) -> str:
        return VARIABLE.sub(lambda found: given.get(ALIAS + found[1], ""), text)

    for server in agent.mcp.values():
        yield filled(server.url)
        env = {name: filled(value) for name, value in server.env.items()}
        yield from _servers_named_in(env, list(map(filled, server.command)))


def _servers_named_in(env: dict[str, str], command: list[str]) -> list[str]:
    urls = [value for name, value in env.items() if f"_{name}".endswith(_NAMES_A_SERVER)]
    return urls + _OPTION_FOR_A_SERVER.findall(" ".join(command))
