"""Who serves an agent's model, and the variables through which it is reached."""

from typing import NamedTuple

from sciworld_lib.config.model import ANY_PROVIDER_CLIS, Agent

COMPATIBLE = "compatible"  # any server of OpenAI's chat completions


class Access(NamedTuple):
    """One of `keys` is enough to sign in. The first of `settings` names another address than `endpoint`."""

    keys: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    endpoint: str | None = None


PROVIDERS = {
    "anthropic": Access(("ANTHROPIC_API_KEY",), ("ANTHROPIC_BASE_URL",), "https://api.anthropic.com"),
    "openai": Access(("OPENAI_API_KEY",), ("OPENAI_BASE_URL",), "https://api.openai.com/v1"),
    "google": Access(
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL",),
        "https://generativelanguage.googleapis.com",
    ),
    COMPATIBLE: Access(("CUSTOM_OPENAI_API_KEY",), ("CUSTOM_OPENAI_BASE_URL",)),
}
_OF_CLI = {"claude-code": "anthropic", "codex": "openai", "gemini": "google"}


def vendor(agent: Agent) -> str:
    """Whose list prices apply."""
    return (agent.model or "").partition("/")[0] if agent.cli in ANY_PROVIDER_CLIS else _OF_CLI[agent.cli]


def provider(agent: Agent) -> str:
    """A key of PROVIDERS."""
    return vendor(agent) if vendor(agent) in PROVIDERS else COMPATIBLE
