"""Chooses the upstream for an agent's requests: a cloud, a login, or a server with a key."""

import re
from collections.abc import Mapping

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.credentials import is_secret
from sciworld_lib.config.equipment import VARIABLE
from sciworld_lib.gateway.clouds import cloud_of
from sciworld_lib.gateway.providers import PROVIDERS, access_of
from sciworld_lib.gateway.subscriptions import login_of
from sciworld_lib.gateway.upstream import EXPORT, KeyedServer, Upstream, is_address

_BEARERS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# A server that wants no key may still insist on being sent one.
_NO_KEY = "none"


class _Unusable(KeyedServer):
    def __init__(self, api: str, address: str, variables: dict[str, str], problem: str) -> None:
        super().__init__(api, address, None, variables)
        self._problem = problem

    def problem(self) -> str:
        return self._problem


def upstream_of(agent: Agent, known: Mapping[str, str], passed_through: Mapping[str, str]) -> Upstream:
    """Returns the agent's upstream.

    `known` has all of the user's variables, and anything amiss with them becomes the upstream's `problem`.
    """
    if cloud := cloud_of(agent, known, passed_through):
        return cloud
    access = access_of(agent)
    api = agent.served.api
    names = (agent.api_key_env,) if agent.api_key_env else access.keys
    name = next((name for name in names if name in known), "")
    key = known[name].strip() if name else None
    in_address = VARIABLE.findall(agent.base_url or "")
    variables = {one: known[one] for one in (*names, *(in_address or [access.address])) if one in known}
    own = VARIABLE.sub(lambda found: known.get(found[1], "").strip(), agent.base_url or "")
    named = own or agent.env.get(access.address) or known.get(access.address)
    address = named or access.endpoint or ""
    # A login is for its maker's own models, so an agent with a server of its own never gets one.
    may_log_in = not (key or agent.api_key_env or agent.base_url) and is_address(address.strip())
    if may_log_in and (login := login_of(agent, named, known)):
        login.variables |= variables
        return login
    if problem := _problem(agent, address, [one for one in in_address if one not in known], name, key):
        return _Unusable(api, access.endpoint or "", variables, problem)
    server = KeyedServer(api, address.strip(), key or _NO_KEY, variables, is_bearer=name in _BEARERS)
    server.secrets = [known[one].strip() for one in variables if one in names or is_secret(one)]
    server.is_login = name == "CLAUDE_CODE_OAUTH_TOKEN"
    return server


def _problem(agent: Agent, address: str, unset: list[str], name: str, key: str | None) -> str | None:
    setting = f"agents.{agent.label}"
    if unset:
        return f"{setting}.base_url needs {unset[0]}, which is not set. {EXPORT}"
    if not is_address(address.strip()):
        source = f"{setting}.base_url" if agent.base_url else access_of(agent).address
        return f"{source} gives no address like http://HOST:PORT/v1, without a login. Mend it."
    if key is not None and not re.fullmatch(r"[ -~]+", key):
        return f"{name} holds characters that no key has. Copy it again."
    if key is None and agent.api_key_env:
        return f"{setting}.api_key_env needs {agent.api_key_env}, which is not set. {EXPORT}"
    if key is None and not agent.base_url:
        usual = PROVIDERS[agent.served.api].keys[0]
        return f"The agent {agent.label} has no credentials. Export {usual}, or put it in .env."
    return None
