"""Checks each agent's model: that its key works, and that its context window has room for the CLI."""

import http.client
import json
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from sciworld_lib.agents.access import Credentials
from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.commands.doctor.findings import Finding, ok, problem, warning
from sciworld_lib.commands.doctor.machine import source_of
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.budget import Budget, Recovery
from sciworld_lib.config.plugins import CLIS
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.gateway import failures
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.exchange import Circuit
from sciworld_lib.gateway.logins import Login
from sciworld_lib.gateway.meter import Meter
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.gateway.protocols.base import count, inner, objects
from sciworld_lib.gateway.providers import PROVIDERS
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.gateway.server import Gateway, fetch
from sciworld_lib.gateway.subscriptions import OAUTH_BETA
from sciworld_lib.gateway.upstream import KeyedServer, Upstream
from sciworld_lib.records.turns import BAD, Ending, Usage
from sciworld_lib.sweep import preflight

_QUESTION = "Say OK."
# OpenAI refuses a lower limit.
_OUTPUT_TOKENS = 16
_SECONDS = 60.0
# Where only the CLI knows which model a name stands for, the key is tried on one of these.
_STAND_INS = {"anthropic": "claude-haiku-4-5", "openai": "gpt-5.5", "google": "gemini-2.5-flash"}
_MENDS = {
    "auth": "It has {source}. Give it credentials that work, and that may use this model.",
    "billing": "It has {source}. Add credit to that account, or raise its cap.",
    "unknown_model": "Check agents.{label}.model, and the address {host}.",
    "rate_limit": "The key works. If this lasts, lower agents.{label}.max_parallel.",
    "usage_limit": "The key works. A sweep waits until the limit is reset.",
    "outage": "Check that {host} is up, and the proxy and certificates (docs/cluster.md).",
}
_OTHER_MEND = "It has {source}. Check that, and the settings of agents.{label}."
# A sweep waits these out.
_NO_PROBLEM = ("rate_limit", "usage_limit")
# Beside a CLI's first prompt, a longer task and a few results of tools need about this many tokens.
_ROOM_TO_WORK = 3_000
_SECONDS_FOR_WINDOW = 10


def tried(sweep: Sweep) -> Iterator[Finding]:
    """Sends one tiny request for each agent through a gateway. Agents that would send the same share one."""
    outcomes: dict[str, tuple[Ending | None, Usage]] = {}
    for agent in sweep.members:
        if agent.server:
            message = f"{agent.label} was not tried, since only a sweep starts the server {agent.server}."
            yield warning("key", message, "Try it with one small run.")
            continue
        upstream = Credentials.find(sweep, agent).upstream
        if not upstream or preflight.credentials_problem(sweep, agent):
            continue
        own = _own_model(agent)
        model = own or _STAND_INS[agent.served.api]
        path, body = _question(agent, model, upstream)
        alike = repr((upstream.address, upstream.variables, upstream.file, path, body, agent.temperature))
        if alike not in outcomes:
            outcomes[alike] = _ask(agent, upstream, model, path, body)
        failure, usage = outcomes[alike]
        if failure:
            yield _of_failure(agent, upstream, failure, is_own=bool(own))
            continue
        cost = f"{usage.tokens} tokens" + (f", ${usage.usd:.5f}" if usage.usd else "")
        aside = "" if own else ", in place of the model that its CLI picks"
        yield ok("key", f"{agent.label} reaches {model} with {source_of(upstream)} ({cost}){aside}")
        yield from _servers_window(agent, upstream, model)


def _own_model(agent: Agent) -> str | None:
    names = ADAPTERS[agent.cli].own_models(agent)
    if agent.served.model in names:
        return agent.served.model
    return None if "*" in names[0] else names[0]


def _question(agent: Agent, model: str, upstream: Upstream) -> tuple[str, dict[str, Any]]:
    """Returns the path and the body, in the agent's own protocol. The gateway adds the limit on output."""
    api = agent.served.api
    asked = {"role": "user", "content": _QUESTION}
    if api == "google":
        contents = [{"role": "user", "parts": [{"text": _QUESTION}]}]
        return f"/v1beta/models/{model}:streamGenerateContent?alt=sse", {"contents": contents}
    if api == "anthropic" and upstream.is_login:
        # A subscription answers only Claude Code, but it counts tokens for whoever has the login.
        return "/v1/messages/count_tokens", {"model": model, "messages": [asked]}
    streamed = {"model": model, "stream": True}
    if api == "openai" and agent.is_cli:
        return "/v1/responses", streamed | {"instructions": "Be brief.", "input": [asked], "store": False}
    path = "/v1/messages" if api == "anthropic" else "/v1/chat/completions"
    return path, streamed | {"messages": [asked]}


def _ask(
    agent: Agent, upstream: Upstream, model: str, path: str, body: dict[str, Any]
) -> tuple[Ending | None, Usage]:
    agent = replace(agent, max_output=_OUTPUT_TOKENS, request_timeout=agent.request_timeout or _SECONDS)
    meter = Meter(agent, lambda _: None)
    monitor = Monitor()
    caps = Caps(Budget(), agent, lambda: (meter.reading[0], 0.0))
    # With no time to wait, a failure is not tried again.
    parts = (caps, meter, monitor, Recovery(longest_wait=0), lambda _: None, lambda _: None)
    with Gateway() as gateway:
        gateway.open(Circuit(upstream, Rules(agent, (model,)), *parts))
        refusal = _post(gateway, path, body, _headers(agent, upstream))
    # The monitor hears nothing of a request that only counts tokens.
    of_login = upstream.failure if isinstance(upstream, Login) else None
    failure = monitor.ending or monitor.last_failure or of_login or refusal
    if failure and failure.kind in BAD and monitor.answers:
        # A model that declines the question has still been reached.
        failure = None
    return failure, meter.reading[0]


def _headers(agent: Agent, upstream: Upstream) -> dict[str, str]:
    headers = {"content-type": "application/json", "user-agent": "sciworld-sweep"}
    if agent.served.api == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
        if upstream.is_login:
            headers["anthropic-beta"] = OAUTH_BETA
    return headers


def _post(gateway: Gateway, path: str, body: dict[str, Any], headers: dict[str, str]) -> Ending | None:
    signed = headers | {"authorization": f"Bearer {gateway.ticket.token}"}
    with closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as connection:
        try:
            connection.request("POST", path, json.dumps(body), signed)
            answer = connection.getresponse()
            text = answer.read().decode(errors="replace")
        except (http.client.HTTPException, OSError):
            return Ending("outage", "the answer broke off")
    passed_back = {name.lower(): value for name, value in answer.getheaders()}
    return None if answer.status == 200 else failures.of_response(answer.status, passed_back, text)


def _of_failure(agent: Agent, upstream: Upstream, failure: Ending, *, is_own: bool) -> Finding:
    message = f"{agent.label} got {failure.kind.replace('_', ' ')}: {failure.reason.rstrip('.')}."
    if failure.kind == "unknown_model" and not is_own:
        return warning("key", message, f"Give agents.{agent.label}.model in full, so that it can be tried.")
    host = urlsplit(upstream.address).netloc.rpartition("@")[2]
    mend = _MENDS.get(failure.kind, _OTHER_MEND).format(
        label=agent.label, source=source_of(upstream), host=host
    )
    return (warning if failure.kind in _NO_PROBLEM else problem)("key", message, mend)


def configured_windows(sweep: Sweep) -> Iterator[Finding]:
    for agent in sweep.members:
        if window := agent.context_window:
            yield from _too_small(agent, window, f"agents.{agent.label}.context_window is")


def _servers_window(agent: Agent, upstream: Upstream, model: str) -> Iterator[Finding]:
    """Compares the agent's window with the one that its llama.cpp or vLLM was started with."""
    is_a_vendors = upstream.address in (access.endpoint for access in PROVIDERS.values())
    if is_a_vendors or not isinstance(upstream, KeyedServer):
        return
    if not (window := _ask_for_window(upstream, model)):
        return
    said = f"The server of {agent.label} holds"
    own = agent.context_window
    if own and own <= window:
        yield ok("window", f"{said} {window:,} tokens")
    elif shortage := list(_too_small(agent, window, said)):
        yield from shortage
    elif own or agent.is_cli:
        belief = f"its context_window is {own:,}" if own else "its CLI has not been told"
        fix = f"Set agents.{agent.label}.context_window to {window}."
        yield warning("window", f"{said} {window:,} tokens, but {belief}.", fix)
    else:
        yield ok("window", f"{said} {window:,} tokens")


def _too_small(agent: Agent, window: int, subject: str) -> Iterator[Finding]:
    if not (first := agent.abilities.first_prompt):
        return
    answer = agent.max_output or 0
    # Without `max_output`, a quarter of the window is kept for the answer.
    least = first + _ROOM_TO_WORK + (answer or (first + _ROOM_TO_WORK) // 3)
    if window < least:
        message = f"{subject} {window:,} tokens, and {agent.cli}'s first prompt alone takes about {first:,}."
        fix = f"Serve at least {least:,} tokens and set context_window to that"
        if answer:
            fix += ", or lower max_output"
        shortest, lightest = min((cli.first_prompt, name) for name, cli in CLIS.items() if cli.first_prompt)
        if shortest < first:
            fix += f", or use {lightest}"
        yield (problem if window <= first else warning)("window", message, f"{fix}.")


def _ask_for_window(upstream: KeyedServer, model: str) -> int | None:
    root = upstream.address.partition("?")[0].rstrip("/").removesuffix("/v1")
    with suppress(OSError):
        listed = fetch(f"{root}/v1/models", upstream.signature(), _SECONDS_FOR_WINDOW).document
        for entry in objects(listed.get("data")):
            if entry.get("id") == model and (window := count(entry, "max_model_len")):
                return window
        # llama.cpp's list has the window that the model was trained with, which may be far larger.
        properties = fetch(
            f"{root}/props?model={quote(model)}", upstream.signature(), _SECONDS_FOR_WINDOW
        ).document
        return count(inner(properties, "default_generation_settings"), "n_ctx") or None
    return None
