"""A sweep as the values of a file that would give it again."""

from dataclasses import asdict
from typing import Any

from sciworld_lib.config.model import Agent, Paper, Sweep


def sweep_values(sweep: Sweep) -> dict[str, Any]:
    """Without `data_dir` and `results_dir`. A query stands as the papers that it found."""
    recovery = {
        key: f"{v:f}s" if key in ("first_wait", "longest_wait", "idle") else v
        for key, v in asdict(sweep.recovery).items()
    }
    return _given(
        {
            "papers": list(map(paper_values, sweep.papers.values())),
            "agents": {label: _agent_values(agent, sweep) for label, agent in sweep.agents.items()},
            "modes": sweep.modes,
            "seeds": sweep.seeds,
            "backend": sweep.backend,
            "image": sweep.image,
            "base_image": sweep.base_image,
            "budget": _given({"run": _given(asdict(sweep.budget)), "sweep": _given({"usd": sweep.usd})}),
            "recovery": recovery,
            "prompts": sweep.prompts,
            "compute": sweep.compute or None,
            "org": sweep.org,
            "bind_paths": [f"{host}:{inside}" for inside, host in sweep.bind_paths.items()],
            "container_args": sweep.container_args,
            "passthrough_env": sweep.passthrough_env,
        }
    )


def paper_values(paper: Paper) -> dict[str, Any]:
    plain = ("id", "path", "git", "commit", "gpus", "cpus", "test_network", "self_report")
    return _given({key: getattr(paper, key) for key in plain}) | {
        "memory": f"{paper.memory_mb}M",
        "time": f"{paper.job_seconds:.0f}s",
        "evaluator_time": f"{paper.evaluator_seconds:.0f}s",
    }


def _agent_values(agent: Agent, sweep: Sweep) -> dict[str, Any]:
    values = {key: value for key, value in asdict(agent).items() if key not in ("label", "usd")}
    return _given(values | sweep.pinned_agent(agent.label) | {"budget": _given({"usd": agent.usd})})


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, [], {})}
