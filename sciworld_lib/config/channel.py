"""The sweep file's `channel`: where the controller takes commands and sends its answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from sciworld_lib.config.keys import Kind, Seconds, key

_Topic = Annotated[
    str,
    Kind(
        "a topic's address without a login, such as https://ntfy.example.org/sweeps",
        # The token must not cross a network in the clear.
        pattern=r"^(https://[^\s/@?#$]+|http://(127\.0\.0\.1|localhost)(:\d+)?)(/[\w.-]+)*/[\w-]{1,64}/?$(?!\n)",
        read=lambda address, _: address.rstrip("/"),
    ),
]
_Conversation = Annotated[
    str, Kind("a channel's ID from its details in Slack, such as C0123ABCD", pattern=r"^[CDG][A-Z0-9]{2,20}$")
]
_Member = Annotated[
    str, Kind("a member's ID from their profile in Slack, such as U0123ABCD", pattern=r"^[UW][A-Z0-9]{2,20}$")
]
_TokenVariable = Annotated[
    str,
    Kind("the name of the variable that holds the token, such as NTFY_TOKEN", pattern="^[A-Z_][A-Z0-9_]*$"),
]


@dataclass(frozen=True)
class Channel:
    """A topic of ntfy or a channel of Slack. It names its token's variable, and never holds the token."""

    expected: ClassVar = "{ntfy: ADDRESS}, or {slack: CHANNEL_ID, senders: [MEMBER_ID]}"

    ntfy: _Topic | None = key("A topic that its server closes to all who have no token.", None)
    slack: _Conversation | None = key("A channel that the bot is a member of, in place of `ntfy`.", None)
    senders: Annotated[list[_Member], Kind("a list of member IDs, such as [U0123ABCD]")] = key(
        "For `slack`: who may give commands. Without any, the channel only gets news.", []
    )
    token_env: _TokenVariable | None = key(
        "The variable that holds the token.", None, usual="`NTFY_TOKEN` or `SLACK_BOT_TOKEN`"
    )
    poll: Seconds = key("How often the controller asks for new messages.", 15)

    @property
    def token_variable(self) -> str:
        return self.token_env or ("NTFY_TOKEN" if self.ntfy else "SLACK_BOT_TOKEN")

    @property
    def takes_commands(self) -> bool:
        return bool(self.ntfy or self.senders)

    def problems(self) -> Iterator[str]:
        if bool(self.ntfy) == bool(self.slack):
            yield "channel needs either ntfy or slack. Give it one of them."
        elif self.ntfy and self.senders:
            yield "channel.senders is set, but ntfy names no sender: whoever has a token commands. Remove it."
