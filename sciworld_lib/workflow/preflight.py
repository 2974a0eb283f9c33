"""What would waste money or fail every run, found before the first job."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from sciworld_lib.agents.adapters import ADAPTERS, Credentials
from sciworld_lib.agents.prices import has_price
from sciworld_lib.config.model import Agent, Sweep
from sciworld_lib.environments.rewriting import SAFE_PATH
from sciworld_lib.sandboxes.image import image_path
from sciworld_lib.workflow.plan import Plan


def config_problems(plan: Plan) -> Iterator[str]:
    """Those that hold on any machine."""
    sweep, data_dir = plan.sweep, str(plan.sweep.data_dir)
    if set(data_dir) & set("{}"):
        yield f"data_dir is {data_dir}, and Snakemake reads braces as a wildcard. Choose another."
    elif not _working(plan):
        return
    elif sweep.backend == "venv" and not SAFE_PATH.fullmatch(data_dir):
        yield (
            f"data_dir is {data_dir}. The venv backend writes it into scripts, so it can hold only "
            "ASCII letters, digits and _./+@%-. Set data_dir to such a path."
        )
    elif sweep.backend != "venv" and set(data_dir) & set(':,"'):
        yield f"data_dir is {data_dir}, and a mount's path can't hold a colon, comma or quote. Change it."
    for agent in _working(plan):
        if agent.has_model and sweep.budget.usd and not has_price(agent):
            yield (
                f"budget.run.usd is {sweep.budget.usd}, but the price of agents.{agent.label}.model "
                f"({agent.model}) is unknown, so the cap can't be enforced. Set agents.{agent.label}.price, "
                "in dollars per million tokens: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}."
            )


def machine_problems(plan: Plan, is_local: bool) -> Iterator[str]:
    """`is_local` says that the agents run on this machine."""
    sweep, agents = plan.sweep, _working(plan)
    for agent in agents:
        adapter = ADAPTERS[agent.cli]
        if adapter.keys and not _can_sign_in(sweep, agent):
            yield f"agents.{agent.label} has no credentials. Export {adapter.keys[0]}, or put it in .env."
        if adapter.program and sweep.backend == "venv" and not shutil.which(adapter.program):
            yield f"agents.{agent.label} needs `{adapter.program}`, which is not on PATH. Install it."
    if agents and sweep.backend != "venv":
        if (is_local or not image_path(sweep).exists()) and not shutil.which(sweep.backend):
            yield f"backend is {sweep.backend}, which is not on PATH. Load its module, or install it."
        if sweep.image and not Path(sweep.image).exists():
            yield f"image is {sweep.image}, which does not exist. Mend the path, or remove it to build one."


def warnings(plan: Plan) -> Iterator[str]:
    sweep, agents = plan.sweep, _working(plan)
    if agents and sweep.backend == "venv":
        yield "The venv backend isolates nothing: an agent can read and change all that you can."
    for agent in agents:
        credentials = Credentials.find(sweep, agent)
        if credentials.login and agent.max_parallel != 1:
            yield (
                f"Parallel runs of {agent.label} each get a copy of {credentials.login} and race on its "
                f"refresh token, which can end the login. Use an API key, or max_parallel: 1."
            )
        if agent.cli == "command" and (sweep.budget.usd or sweep.budget.tokens):
            yield f"What {agent.label} spends can't be seen, so only the caps on hours and turns bind it."
        if agent.has_model and not (sweep.budget.usd or sweep.budget.tokens or sweep.budget.hours):
            yield f"Nothing but turns limits what {agent.label} spends. Set budget.run.usd."
        for name in sweep.passthrough_env:
            if name not in credentials.passed_through:
                yield f"passthrough_env names {name}, which is not set."
    for host in sweep.bind_paths.values() if agents else ():
        if sweep.backend == "venv":
            yield "bind_paths has no effect with the venv backend."
        elif not Path(host).exists():
            yield f"bind_paths names {host}, which is not on this machine. A job that can't see it fails."
    if sweep.backend != "venv":
        begun = (state.setup for state in plan.open.values() if state.setup and state.has_begun)
        for before in {setup["run"]["pinned"]["image"] for setup in begun} - {image_path(sweep).name}:
            yield f"Some runs began in the image {before} and will carry on in {image_path(sweep).name}."


def _working(plan: Plan) -> list[Agent]:
    labels = {run.agent for run, state in plan.open.items() if not state.tested}
    return [agent for label, agent in plan.sweep.agents.items() if label in labels]


def _can_sign_in(sweep: Sweep, agent: Agent) -> bool:
    credentials = Credentials.find(sweep, agent)
    # Claude Code reaches a cloud's models with that cloud's own credentials.
    in_cloud = any(name.startswith("CLAUDE_CODE_USE_") for name in (*agent.env, *credentials.passed_through))
    return bool(credentials.own.keys() & set(ADAPTERS[agent.cli].keys) or credentials.login or in_cloud)
