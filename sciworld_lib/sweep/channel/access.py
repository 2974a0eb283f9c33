"""The service that a sweep's `channel` names, and the secrets that must not go out through it."""

from sciworld_lib.agents.access import Credentials
from sciworld_lib.config.credentials import variables
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.masks import Mask
from sciworld_lib.sweep.channel.ntfy import Ntfy
from sciworld_lib.sweep.channel.service import Connection, Service
from sciworld_lib.sweep.channel.slack import Slack


def service_of(sweep: Sweep) -> Service:
    channel = sweep.channel
    assert channel
    token = variables(sweep.project).get(channel.token_variable, "").strip()
    if channel.ntfy:
        return Ntfy(Connection(sweep), channel.ntfy, token)
    return Slack(Connection(sweep), str(channel.slack), channel.senders, token)


def mask_of(sweep: Sweep) -> Mask:
    """Returns a mask with the secrets of all the sweep's agents, among which is the channel's token."""
    masks = (Credentials.find(sweep, agent).mask for agent in sweep.members)
    return Mask(dict.fromkeys(secret for mask in masks for secret in mask.secrets))
