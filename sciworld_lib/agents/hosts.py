"""The hosts that an agent needs even where its task has no network: its model's, and its MCP servers'."""

from contextlib import suppress
from urllib.parse import urlsplit

from sciworld_lib.agents.adapters import ADAPTERS, Credentials
from sciworld_lib.agents.equipment import for_bridge
from sciworld_lib.agents.providers import PROVIDERS
from sciworld_lib.config.equipment import VARIABLE
from sciworld_lib.config.model import Agent

# Where a subscription's requests go, and its token is renewed.
_OF_A_LOGIN = {
    "claude-code": ("console.anthropic.com", "platform.claude.com", "claude.ai"),
    "codex": ("chatgpt.com", "auth.openai.com"),
    "gemini": ("cloudcode-pa.googleapis.com", "oauth2.googleapis.com"),
}


def needed_hosts(agent: Agent, credentials: Credentials) -> tuple[str, ...]:
    """A `command` agent may use any provider."""
    given = credentials.passed_through | credentials.own | agent.env
    accesses = PROVIDERS.values() if agent.cli == "command" else [ADAPTERS[agent.cli].access(agent)]
    urls = [given.get(access.settings[0]) or access.endpoint or "" for access in accesses if access.settings]
    urls += (value for name, value in given.items() if name.endswith(("_BASE_URL", "_API_BASE")))
    for server in agent.mcp.values():
        urls.append(VARIABLE.sub(lambda found: given.get(min(for_bridge({found[1]: ""})), ""), server.url))
    hosts = set(_OF_A_LOGIN.get(agent.cli, ()) if credentials.login else ())
    for url in urls:
        with suppress(ValueError):
            if (parts := urlsplit(url)).hostname:
                hosts.add(f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}")
    return tuple(sorted(hosts))
