"""Tries the sweep's channel: it reads as the controller would, and sends one message."""

from collections.abc import Iterator

from sciworld_lib.commands.doctor.findings import Finding, from_preflight, ok, problem, warning
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.sweep.channel import supervision
from sciworld_lib.sweep.channel.access import mask_of, service_of
from sciworld_lib.sweep.channel.outbox import Post
from sciworld_lib.sweep.channel.service import Trouble


def tried(sweep: Sweep) -> Iterator[Finding]:
    if not (channel := sweep.channel):
        return
    if refusals := list(supervision.problems(sweep)):
        yield from (from_preflight("channel", refusal) for refusal in refusals)
        return
    service = service_of(sweep)
    try:
        now = service.open()
        if channel.takes_commands:
            service.read(now)
        service.send(f"sw doctor in {sweep.project.name}", Post("The sweep can write to this channel."))
    except Trouble as trouble:
        message = mask_of(sweep).text(f"The channel can't be used, as {trouble}.")
        yield problem("channel", message, trouble.fix or "Try again later.")
        return
    yield ok("channel", f"{channel.ntfy or channel.slack} has taken a message")
    if not channel.takes_commands:
        yield warning("channel", "Nobody may give commands.", "List their member IDs in channel.senders.")
