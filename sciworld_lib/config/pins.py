"""The keys that define an agent, in the form in which a run's record holds them."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sciworld_lib.config.agent import Agent
    from sciworld_lib.config.sweep import Sweep

REFLECTOR = "strategy.reflector"
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_PLACE = re.compile(
    r"(.*_)?(URL|URI|API_BASE|ENDPOINT|HOST|PORT|PROXY|CACHE|CACHE_(DIR|HOME)|TMPDIR|CA_BUNDLE|CA_CERTS)"
    r"|(HF|TORCH|CUDA|JAVA)_HOME|(CUDA|ROCM)_PATH|SSL_CERT_(FILE|DIR)|WANDB_DIR|CUDA_VISIBLE_DEVICES"
    r"|(AWS|AZURE|GOOGLE|CLOUD_ML|VERTEX|ANTHROPIC_VERTEX)_\w*(REGION|PROFILE|PROJECT|LOCATION)\w*",
    re.IGNORECASE,
)


def agent_pins(agent: "Agent", project: Path) -> dict[str, Any]:
    """Returns the pins that every release has recorded. Paths count from the project, so that it can move."""
    pins: dict[str, Any] = {"cli": agent.cli, "model": agent.model, "effort": agent.effort, "trials": None}
    pins |= agent.options
    pins["command"] = [word.removeprefix(f"{project}/") for word in agent.command]
    # These are pinned only where they are set, so that a run from before these keys has the same pins.
    optional = {
        "web_search": agent.web_search,
        "skills": {skill.name: skill.digest for skill in sorted(agent.skills, key=lambda s: s.name or "")},
        "mcp": {name: server.pin(project) for name, server in agent.mcp.items()},
        "strategy": agent.strategy and agent.strategy.settings,
        REFLECTOR: agent.reflector is not agent and agent_pins(agent.reflector, project),
        "memory": agent.memory and agent.memory.digest,
    }
    pins |= {key: value for key, value in optional.items() if value}
    if agent.temperature is not None:
        pins["temperature"] = agent.temperature
    return pins


def setting_pins(sweep: "Sweep", label: str, projects: Iterable[Path | str]) -> dict[str, Any]:
    """Returns the pins that earlier releases lack. A variable may be private, so it has only a digest."""
    pins: dict[str, Any] = {}
    for member, prefix in zip(sweep.agents[label].members, ("", f"{REFLECTOR}."), strict=False):
        if member.server:
            pins[f"{prefix}server"] = without_projects(
                without_logins(sweep.servers[member.server].pin), projects
            )
        limits = {"context_window": member.context_window, "max_output": member.max_output}
        pins |= {prefix + key: value for key, value in limits.items() if value}
        for name, value in sorted(member.env.items()):
            if not names_a_place(name):
                pins[f"{prefix}env.{name}"] = short_digest(without_projects(without_logins(value), projects))
    return pins


def names_a_place(variable: str) -> bool:
    """Tells whether a variable locates a server, a cache or a part of the system, which may move."""
    return bool(_PLACE.fullmatch(variable))


def without_projects(text: str, projects: Iterable[Path | str]) -> str:
    """Counts each path in a text from whichever of these folders holds it."""
    for project in sorted(map(str, projects), key=len, reverse=True):
        text = re.sub(rf"{re.escape(project)}(/|(?![\w.-]))", "", text)
    return text


def without_logins(text: str) -> str:
    return _URL_LOGIN.sub("", text)


def short_digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]
