"""Starts each `cli: acp` agent once, with no model behind it, to see whether it is wired up."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sciworld_lib.agents.access import Credentials, agents_hosts, own_env
from sciworld_lib.agents.adapters import ADAPTERS, TurnSetting
from sciworld_lib.agents.doorbell import Doorbell
from sciworld_lib.commands.doctor.findings import Finding, ok, problem
from sciworld_lib.commands.doctor.machine import trial_sandbox
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.process import Line
from sciworld_lib.sweep import preflight
from sciworld_lib.tasks.sources.source import Source


def started(sweep: Sweep) -> Iterator[Finding]:
    for agent in sweep.members:
        if agent.abilities.runs_command and not preflight.credentials_problem(sweep, agent):
            with trial_sandbox(sweep) as sandbox:
                yield _trial(agent, sandbox)


def _trial(agent: Agent, sandbox: Sandbox) -> Finding:
    """An agent with its own key gets no prompt, so that nothing is paid for."""
    credentials = Credentials.find(sandbox.sweep, agent)
    sandbox = replace(sandbox, mask=credentials.mask)
    run = Run(sandbox.paper.id, agent.label, sandbox.sweep.modes[0], 0)

    def read(line: Line | None) -> None:
        if line and not line.is_stderr:
            with suppress(ValueError):
                adapter.read(json.loads(line.text))

    with Doorbell() as bell:
        setting = TurnSetting(
            agent, run, sandbox, Source(sandbox.workspace), credentials.for_tools, "main", 1, None
        )
        adapter = ADAPTERS[agent.cli](replace(setting, ticket=bell.ticket if agent.has_model else None))
        command = adapter.command()
        command = replace(
            command,
            env=credentials.passed_through | command.env | own_env(agent, credentials),
            stdin="Say nothing.\n" if agent.has_model else "",
            with_cli_state=True,
            hosts=agents_hosts(sandbox, agent, credentials),
        )
        process = bell.wait_for(sandbox, command, read)
    name = f"{agent.label} {adapter.reported_version}".strip()
    if bell.is_rung:
        return ok("cli", f"{name} starts, and sends its request to the gateway")
    if adapter.conversation and not agent.has_model:
        return ok("cli", f"{name} starts, and opens a conversation")
    ending = adapter.ending(process)
    cause = ((ending and ending.reason) or process.last_errors or "it gave no reason").rstrip(".")
    if adapter.conversation:
        message = f"{name} starts, but sends no request to the gateway: {cause}."
        return problem("cli", message, "Give it ${SCIWORLD_MODEL_URL} in its command or env (docs/acp.md).")
    return problem("cli", f"{name} does not start: {cause}.", f"Check agents.{agent.label}.command.")
