"""Setup: the workspace, the prompts and the pins."""

import time

from sciworld_lib import __version__
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.environments.source import coefficients_hash
from sciworld_lib.environments.workspace import build_workspace
from sciworld_lib.errors import HarnessError
from sciworld_lib.phases import pins
from sciworld_lib.phases.prompting import render_prompts
from sciworld_lib.records.state import FORMAT
from sciworld_lib.sandboxes.image import image_path


def set_up(conversation: Conversation) -> None:
    attempt, run, agent, sandbox = (
        conversation.attempt,
        conversation.run,
        conversation.agent,
        conversation.sandbox,
    )
    sweep, record = sandbox.sweep, attempt.record
    if attempt.state.has_begun:
        raise HarnessError("the journal has turns but no setup, so it is damaged; use sw redo", retry=False)
    source = conversation.source
    splits = list(source.measurable_anchor().scores)
    left_out = build_workspace(
        source, record.workspace, run.mode, rewrite=not sandbox.is_container, is_paper=agent.cli == "paper"
    )
    for path in left_out:
        attempt.log.note(f"{path} is a link to a file that the agent must not see, and was left out.")
    pinned = {
        "source": pins.source_pin(source),
        "coefficients": coefficients_hash(record.paper.coefficients),
        "image": image_path(sweep).name if sandbox.is_container else None,
        "agent": pins.agent_pin(sweep, run.agent),
    }
    description = {
        "format": FORMAT,
        "arxiv_id": run.paper,
        "run_name": run.name,
        "mode": run.mode,
        "agent": agent.cli,
        "label": run.agent,
        "seed": run.seed,
        "model": agent.model,
        "tag": f"s{run.seed}",
        "backend": sweep.backend,
        "session_manager": None,
        "session": None,
        "created": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "sciworld": __version__,
        "pinned": pinned,
    }
    attempt.append(
        "setup",
        run=description,
        prompts=render_prompts(sweep, sandbox.paper, run.mode),
        splits=splits,
        home=sandbox.home,
        inputs=pins.setup_inputs(sweep, run, record, pins.source_pin(source)),
    )
