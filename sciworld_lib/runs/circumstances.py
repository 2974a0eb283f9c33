"""Describes a run's circumstances, all besides its agent and its paper, in short words for the journal.

The table shows these words, so none of them may hold a secret. What can't matter to a run is left out.
"""

from urllib.parse import urlsplit

from sciworld_lib.agents.access import Credentials
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.pins import names_a_place, short_digest, without_logins, without_projects
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.masks import Mask
from sciworld_lib.gateway.experiments import Experiments
from sciworld_lib.gateway.providers import PROVIDERS
from sciworld_lib.records.state import EXECUTOR, REFLECTOR
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.container import Container
from sciworld_lib.text import one_line

_NONE = "none"
_CAPS_OF_A_MODEL = ("usd", "tokens", "fresh_tokens", "requests")
_EXCERPT = 40


def of_prompts(sweep: Sweep, run: Run, mask: Mask) -> dict[str, str]:
    """Describes a run's prompts, except that of the reflection, which comes after the scores."""
    agent = sweep.agents[run.agent]
    if agent.is_control:
        return {}
    names = ["system", run.mode, "continue"]
    if agent.strategy:
        names += [EXECUTOR, REFLECTOR]
    if sweep.papers[run.paper].self_report:
        names.append("test")
    found = {f"prompts.{name}": _quoted(sweep.prompts.get(name, ""), mask) for name in names}
    if sweep.prompts.get("system") == "":
        found["prompts.system"] = _NONE
    return found | {"compute": _quoted(sweep.compute, mask)}


def of_config(sweep: Sweep, run: Run) -> dict[str, str]:
    """Describes the caps, resources and access that the sweep file sets for a run's work."""
    agent = sweep.agents[run.agent]
    paper = sweep.papers[run.paper]
    caps = [] if agent.abilities.is_papers_method else ["hours"]
    if agent.strategy or not agent.is_control:
        caps.append("turns")
    if agent.is_paid:
        caps += _CAPS_OF_A_MODEL
    found = {name: _amount(getattr(sweep.budget_on(run.paper), name)) for name in caps}
    found |= _resources(sweep, paper)
    if agent.is_control:
        return found
    binds = sorted(without_projects(bind.host, [sweep.project]) or "." for bind in sweep.binds)
    return found | {
        "network": "all" if paper.hosts is None else _listed(sorted(map(without_logins, paper.hosts))),
        "bind_paths": _listed(binds),
        "passthrough_env": _listed(sorted(sweep.passthrough_env)),
    }


def of_servers(sweep: Sweep, agent: Agent) -> dict[str, str]:
    """Describes where the agent's model answers, and the other places that its `env` names."""
    found = {}
    for member, name in zip(agent.members, ("address", "reflector_address"), strict=False):
        credentials = Credentials.find(sweep, member)
        upstream = credentials.upstream
        if member.server:
            found[name] = "the sweep's own server"
        elif upstream:
            usual = upstream.is_login or upstream.address == PROVIDERS[member.served.api].endpoint
            is_usual = usual and not member.base_url
            found[name] = "the provider's" if is_usual else _address(upstream.address, credentials.mask)
        for variable, value in member.env.items():
            is_the_models = upstream and value.rstrip("/") == upstream.address
            if names_a_place(variable) and "://" in value and not is_the_models:
                found[f"env.{variable}"] = _address(value, credentials.mask)
    return found


def of_work(sandbox: Sandbox, run: Run) -> dict[str, str]:
    """Describes all that applies to an attempt at the main phase."""
    agent = sandbox.sweep.agents[run.agent]
    found = of_config(sandbox.sweep, run) | of_servers(sandbox.sweep, agent) | _image(sandbox)
    if sandbox.spec.has_experiments and not agent.is_for_comparison:
        found["experiment_models"] = Experiments.of(sandbox.sweep).in_words if agent.has_model else _NONE
    if not agent.is_control:
        found["confinement"] = sandbox.confinement
        if not sandbox.is_confined:
            found["network"] = "all"
    return found


def of_measurement(sandbox: Sandbox) -> dict[str, str]:
    return {
        **_resources(sandbox.sweep, sandbox.paper),
        **_image(sandbox),
        "evaluator_time": _duration(sandbox.paper.evaluator_seconds),
        "test_network": str(sandbox.paper.test_network).lower(),
    }


def _resources(sweep: Sweep, paper: Paper) -> dict[str, str]:
    memory = _size(paper.memory_mb)
    if paper.max_memory_mb:
        memory += f" to {_size(paper.max_memory_mb)}"
    found = {"backend": sweep.backend, "cpus": str(paper.cpus), "gpus": str(paper.gpus), "memory": memory}
    arguments = without_projects(" ".join(sweep.container_args), [sweep.project])
    return found | {"container_args": f"those of {short_digest(arguments, 6)}" if arguments else _NONE}


def _image(sandbox: Sandbox) -> dict[str, str]:
    return {"image": without_logins(sandbox.image.short_name)} if isinstance(sandbox, Container) else {}


def _quoted(text: str, mask: Mask) -> str:
    """Quotes a text's beginning, with a digest that tells it from another which begins alike."""
    if not text:
        return "built in"
    excerpt = one_line(without_logins(mask.text(text)), _EXCERPT)
    if excerpt == text:
        return f'"{text}"'
    return f'"{excerpt.removesuffix("…")}..." ({short_digest(text, 6)})'


def _address(url: str, mask: Mask) -> str:
    """Gives a URL's host and port. A path may hold a token, so a digest stands for an unusual one."""
    try:
        parts = urlsplit(without_logins(url))
    except ValueError:
        return f"the address {short_digest(url, 6)}"
    host = mask.text(parts.netloc)
    is_plain = parts.path.strip("/") in ("", "v1")
    return host if is_plain else f"{host} (path {short_digest(parts.path, 6)})"


def _listed(words: list[str]) -> str:
    text = " ".join(words) or _NONE
    return text if len(text) <= 2 * _EXCERPT else f"{text[:_EXCERPT]}... ({short_digest(text, 6)})"


def _amount(cap: float | None) -> str:
    return f"{cap:,.10g}" if cap else _NONE


def _size(megabytes: int) -> str:
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if not seconds % length:
            return f"{seconds / length:g}{unit}"
    return f"{seconds:g}s"
