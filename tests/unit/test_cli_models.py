"""Which model the provider is asked for when a CLI asks for one by some name."""

import json

import pytest

from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.agents.turn import rules_for
from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.protocols.anthropic import Messages
from sciworld_lib.gateway.protocols.gemini import Gemini

REFUSED = None
PRO, NEW_PRO = "gemini-3-pro-preview", "gemini-3.1-pro-preview"


@pytest.mark.parametrize(
    ("cli", "own", "asked", "sent"),
    [
        ("claude-code", "claude-sonnet-4-6[1m]", "claude-sonnet-4-6", "claude-sonnet-4-6"),
        ("claude-code", "sonnet", "claude-sonnet-5-6", "claude-sonnet-5-6"),
        ("claude-code", "sonnet", "claude-opus-4-6", REFUSED),
        ("claude-code", "claude-sonnet-4-6", "claude-haiku-4-5", "claude-haiku-4-5"),
        ("claude-code", "claude-3-5-haiku", "claude-haiku-4-5", REFUSED),
        ("claude-code", "qwen3", "claude-haiku-4-5", REFUSED),
        ("codex", "gpt-5.5", "gpt-6.3-astra", REFUSED),
        ("gemini", NEW_PRO, f"{NEW_PRO}-customtools", f"{NEW_PRO}-customtools"),
        ("gemini", NEW_PRO, "gemini-3.8-flash", "gemini-3.8-flash"),
        ("gemini", PRO, f"{NEW_PRO}-customtools", PRO),
        ("gemini", "gemini-3.5-flash", "gemini-3.8-flash", "gemini-3.5-flash"),
        ("gemini", "gemma-4-31b-it", PRO, "gemma-4-31b-it"),
        ("gemini", "flash", NEW_PRO, REFUSED),
        ("opencode", "anthropic/claude-opus-4-6-fast", "claude-opus-4-6", "claude-opus-4-6"),
        ("evoscientist", "google/gemini-3.1-pro", NEW_PRO, NEW_PRO),
    ],
)
def test_no_agent_gets_a_stronger_model_and_none_is_refused_its_own(cli, own, asked, sent):
    agent = Agent("a", cli, own)
    rules = rules_for(agent, ADAPTERS[cli])
    if agent.served.api == "google":
        request = Gemini(f"/v1beta/models/{asked}:generateContent", "", {}, b"{}")
    else:
        request = Messages("/v1/messages", "", {}, json.dumps({"model": asked}).encode())
    is_refused = bool(rules.objection(request))
    rules.apply(request)
    assert (REFUSED if is_refused else request.model) == sent
