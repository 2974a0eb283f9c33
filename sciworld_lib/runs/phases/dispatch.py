"""Gives an attempt its sandbox and conversation, checks its node, and starts its phase."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from sciworld_lib.agents.access import Credentials
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.agents.definition.digests import edited_since_call
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.circumstances import EDITED
from sciworld_lib.records.layout import Record
from sciworld_lib.runs import circumstances, pins
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.hardware import Gpu, GpuMeter, cpu_model, visible_gpus
from sciworld_lib.sandboxes.rehearsal import rehearse
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.tasks.workspace import as_set_up
from sciworld_lib.text import count


def converse(sweep: Sweep, run: Run, attempt: Attempt, phase: str) -> Conversation:
    """Opens the attempt's conversation, unless the config has changed what a begun run is tied to."""
    record = attempt.record
    state = attempt.state
    agent = sweep.agents[run.agent]
    if state.setup and state.has_begun:
        source = Source(record.paper.source).pin
        found = [
            *pins.changes(sweep, run, state.setup, source),
            *pins.obstacles(sweep, record, state),
        ]
        if found:
            raise HarnessError(f"the run has begun, but {found[0]}", retry=False)
    credentials = Credentials.find(sweep, agent)
    if agent.reflector is not agent:
        secrets = (*credentials.mask.secrets, *Credentials.find(sweep, agent.reflector).mask.secrets)
        credentials = replace(credentials, mask=Mask(dict.fromkeys(secrets)))
    sandbox = replace(open_sandbox(sweep, run.paper, record, credentials), is_searching=bool(agent.strategy))
    if phase != "setup":
        sandbox = as_set_up(record.paper, sandbox, state)
    if state.only_reflects:
        sandbox = replace(sandbox, paper=replace(sandbox.paper, gpus=0))
    return Conversation(attempt, run, agent, sandbox, credentials)


def open_sandbox(sweep: Sweep, paper_id: str, record: Record, credentials: Credentials) -> Sandbox:
    return BACKENDS[sweep.backend](
        sweep,
        sweep.papers[paper_id],
        record.key,
        record.workspace,
        record.cli_state,
        credentials.mask,
        source=record.paper.source,
    )


def work(conversation: Conversation, phase: str, was_killed: bool) -> None:
    if was_killed:
        conversation.sandbox.recover()
    conversation.attempt.check()
    # Each phase is a process of its own, which imports no more than it needs.
    if phase == "setup":
        from sciworld_lib.runs.phases.setup import set_up

        set_up(conversation)
        return
    require_confinement(conversation.sandbox, conversation.agent)
    with on_record(conversation.attempt, conversation.sandbox):
        if phase == "main":
            from sciworld_lib.runs.phases.main import research

            applying = circumstances.of_work(conversation.sandbox, conversation.run)
            conversation.attempt.append({"event": "conditions", "circumstances": applying})
            research(conversation)
            # No check comes between this edit and the score, so the table must tell of it.
            if edited := edited_since_call(conversation.sandbox.sweep, conversation.run.agent):
                conversation.attempt.append(
                    {"event": "conditions", "circumstances": applying | {EDITED: edited}}
                )
        else:
            from sciworld_lib.runs.phases.test import test

            test(conversation)


def require_gpus(wanted: int) -> list[Gpu]:
    """Returns the job's GPUs, or raises. `--nv` starts a container without any, for paid hours on the CPU."""
    devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible_gpus(devices) if wanted else []
    if len(gpus) < wanted:
        among = "" if devices is None else f" among CUDA_VISIBLE_DEVICES={devices}"
        raise HarnessError(
            f"the paper asks for {count(wanted, 'GPU')}, and on {os.uname().nodename} nvidia-smi shows "
            f"{len(gpus)}{among}"
        )
    return gpus


def require_git() -> None:
    """Raises without git, which makes the new workspace in which a failed method is judged."""
    if not shutil.which("git"):
        raise HarnessError(f"git is not on PATH on {os.uname().nodename}. Load its module in site.before_job")


def require_confinement(sandbox: Sandbox, agent: Agent) -> None:
    """Raises if the agent, or code that it wrote, can't be confined as the sweep asks."""
    if not agent.is_control and (refusal := sandbox.refusal(sandbox.sweep)):
        raise HarnessError(refusal, retry=False)


@contextmanager
def on_record(attempt: Attempt, sandbox: Sandbox, *, goes_offline: bool = False) -> Iterator[None]:
    """Checks the node, and journals its hardware and the use of its GPUs during the block.

    `goes_offline` says that a command will have no network, whatever the paper allows.
    """
    gpus = require_gpus(sandbox.paper.gpus)
    require_git()
    rehearse(sandbox, is_offline=goes_offline or not sandbox.is_always_online, check=attempt.check)
    names = [gpu.name for gpu in gpus]
    attempt.append(
        {"event": "conditions", "cpu": cpu_model(), "gpus": names, "confinement": sandbox.confinement}
    )
    with GpuMeter(os.environ.get("CUDA_VISIBLE_DEVICES"), gpus) as meter:
        try:
            yield
        finally:
            with suppress(OSError):
                if gpus:
                    attempt.append(meter.readings())
