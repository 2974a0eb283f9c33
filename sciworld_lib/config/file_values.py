"""Turns a sweep back into the values of a file that would give it again."""

from pathlib import Path
from typing import Any

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.keys import to_file, written_fields
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.pins import agent_pins
from sciworld_lib.config.plugins import BACKEND_ABILITIES, STRATEGIES
from sciworld_lib.config.sweep import Sweep

# These keys hold only where the sweep runs.
_OF_THE_PLACE = ("data_dir", "records_dir", "results_dir", "site", "drop_workspaces", "notify", "channel")
# An admission's record has a digest of a paper's keys in this order. Any newer key follows them.
_DIGEST_ORDER = (
    *("id", "path", "git", "commit", "gpus", "cpus", "test_network", "self_report"),
    *("max_memory", "share_data", "image", "agent_time", "network", "admit"),
    *("submission", "prepare", "memory", "time", "evaluator_time"),
)


def sweep_values(sweep: Sweep) -> dict[str, Any]:
    """Returns all values but those of `place_values`. A query stands as the papers that it found."""
    budget = {"run": to_file(sweep.budget)}
    if sweep.usd is not None:
        budget["sweep"] = {"usd": sweep.usd}
    fields = vars(sweep) | {
        "papers": list(map(paper_entry, sweep.papers.values())),
        "agents": {label: agent_values(agent, sweep.project) for label, agent in sweep.agents.items()},
        "servers": {name: server.anywhere() for name, server in sweep.servers.items()},
        "preset": None,  # Its defaults are written out, so that its file is not needed.
        "budget": budget,
        "bind_paths": list(map(str, sweep.binds)) or None,
        "writeup": sweep.writeup and sweep.writeup.values(sweep),
    }
    values = written_fields(Sweep, fields | dict.fromkeys(_OF_THE_PLACE))
    return values | written_fields(BACKEND_ABILITIES[sweep.backend].Options, sweep.options)


def place_values(sweep: Sweep) -> dict[str, Any]:
    """Returns the values that hold only where the sweep runs, and the servers with their site's settings."""
    return written_fields(Sweep, {name: getattr(sweep, name) for name in (*_OF_THE_PLACE, "servers")})


def paper_values(paper: Paper) -> dict[str, Any]:
    values = to_file(paper)
    return {name: values[name] for name in _DIGEST_ORDER if name in values} | values


def paper_entry(paper: Paper) -> dict[str, Any]:
    """Leaves out the default memory, which a local job would set aside once it is written."""
    values = paper_values(paper)
    if not paper.is_memory_given:
        del values["memory"]
    return values


def agent_values(agent: Agent, project: Path) -> dict[str, Any]:
    """Returns an agent's entry. As in its pins, the paths of programs count from the project."""
    pins = agent_pins(agent, project)
    strategy = None
    if agent.strategy:
        name = agent.strategy.name
        strategy = {"name": name} | written_fields(STRATEGIES[name].Options, agent.strategy.options)
        if agent.strategy.reflector:
            strategy["reflector"] = agent_values(agent.strategy.reflector, project)
    fields = vars(agent) | {"command": pins["command"], "mcp": pins.get("mcp"), "strategy": strategy}
    return written_fields(Agent, fields) | written_fields(agent.abilities.Options, agent.options)
