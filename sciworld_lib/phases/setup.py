"""Setup: the workspace, the prompts and the pins."""

import time
from typing import Any

from sciworld_lib import __version__
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.config.model import Run
from sciworld_lib.environments import furnishing, memories
from sciworld_lib.environments.source import Source, coefficients_hash
from sciworld_lib.errors import HarnessError
from sciworld_lib.phases import pins, purges
from sciworld_lib.phases.prompting import render_prompts
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import FORMAT
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.task_image import image_for


def set_up(conversation: Conversation) -> None:
    attempt, run, sandbox = conversation.attempt, conversation.run, conversation.sandbox
    if attempt.state.has_begun:
        raise HarnessError("the journal has turns but no setup, so it is damaged; use sw redo", retry=False)
    fields = setup_fields(sandbox, run, attempt.record)
    place, is_paper = attempt.record.paper, conversation.agent.cli == "paper"
    terms = furnishing.new_terms(sandbox.sweep, place, run.paper)
    conversation.sandbox, left_out = furnishing.furnish(place, sandbox, terms, run.mode, is_paper=is_paper)
    data = furnishing.described(place, conversation.sandbox, terms)
    for path in left_out:
        attempt.log.note(f"{path} is a link to a file that the agent must not see, and was left out.")
    if data["failure"]:
        attempt.log.note(
            f"The agent has to run download.sh, as the shared download failed: {data['failure']}"
        )
    if conversation.agent.memory and "taught_by" not in fields:
        attempt.log.note("The agent's memory has no lesson from another paper, so this run gets none.")
    purges.take_inventory(attempt.record)
    attempt.append("setup", **fields, data=data)


def setup_fields(sandbox: Sandbox, run: Run, record: Record) -> dict[str, Any]:
    sweep, source = sandbox.sweep, Source(record.paper.source)
    agent = sweep.agents[run.agent]
    pinned = {
        "source": pins.source_pin(source),
        "coefficients": coefficients_hash(record.paper.coefficients),
        "image": image_for(sweep, sandbox.paper, source.root).short_name if sandbox.is_container else None,
        "agent": sweep.pinned_agent(run.agent),
    }
    description = {
        "format": FORMAT,
        "arxiv_id": run.paper,
        "run_name": record.folder.name,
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
    lessons, taught_by = memories.given(sweep, run, pins.source_pin(source))
    return {
        **({"taught_by": taught_by} if lessons else {}),
        "run": description | sweep.described,
        "prompts": render_prompts(sandbox, run.mode, agent, lessons),
        "splits": list(source.measurable_anchor().scores),
        "home": sandbox.home,
        "inputs": pins.setup_inputs(sweep, run, record, pins.source_pin(source)),
    }
