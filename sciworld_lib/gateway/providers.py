"""The variables through which each provider is reached, by the harness and by an agent's own program."""

from typing import NamedTuple

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.plugins import CLIS
from sciworld_lib.config.providers import COMPATIBLE


class Access(NamedTuple):
    """The variables of a provider.

    One of `keys` is enough to sign in, and the variable `address` overrides `endpoint`.
    """

    keys: tuple[str, ...]
    address: str
    endpoint: str | None = None


PROVIDERS = {
    "anthropic": Access(("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "openai": Access(("OPENAI_API_KEY",), "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "google": Access(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
    ),
    COMPATIBLE: Access(("CUSTOM_OPENAI_API_KEY",), "CUSTOM_OPENAI_BASE_URL"),
}


class Switch(NamedTuple):
    """A variable with which a CLI that lists it in `cloud_switches` would send its requests to a cloud."""

    cloud: str
    api: str = "anthropic"


SWITCHES = {
    "CLAUDE_CODE_USE_BEDROCK": Switch("bedrock"),
    "CLAUDE_CODE_USE_MANTLE": Switch("bedrock"),
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": Switch("bedrock"),
    "CLAUDE_CODE_USE_FOUNDRY": Switch("azure"),
    "CLAUDE_CODE_USE_VERTEX": Switch("vertex"),
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": Switch("vertex"),
    "GOOGLE_GENAI_USE_VERTEXAI": Switch("vertex", "google"),
    "GOOGLE_GENAI_USE_ENTERPRISE": Switch("vertex", "google"),
}
# With one of the last two, a CLI would sign in by a way of its own, and not with the gateway's token.
EVERY_SWITCH = (*SWITCHES, "CLAUDE_CODE_USE_GATEWAY", "GOOGLE_GENAI_USE_GCA")


def access_of(agent: Agent) -> Access:
    usual = PROVIDERS[agent.served.api]
    return usual._replace(keys=agent.abilities.key_variables or usual.keys)


def every_key() -> set[str]:
    """Returns every variable with which some provider or CLI signs in."""
    of_providers = {key for access in PROVIDERS.values() for key in access.keys}
    return of_providers | {key for cli in CLIS.values() for key in cli.key_variables}


def has_version_in_address(api: str) -> bool:
    """Tells whether the API's address ends in /v1, and not in the host."""
    return api in ("openai", COMPATIBLE)


class Ticket(NamedTuple):
    """All that an agent needs in order to ask its model. It is good for one turn."""

    origin: str
    token: str

    def url(self, api: str) -> str:
        """Returns the gateway's address as that API's clients expect it."""
        return f"{self.origin}/v1" if has_version_in_address(api) else self.origin

    def variables(self, api: str) -> dict[str, str]:
        """Returns the address and the token, under the names that the API's clients read."""
        access = PROVIDERS[api]
        return {access.keys[0]: self.token, access.address: self.url(api)}
