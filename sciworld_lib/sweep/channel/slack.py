"""A channel of Slack, polled through the Web API with a bot's token."""

import html
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from sciworld_lib.sweep.channel.outbox import Post
from sciworld_lib.sweep.channel.service import (
    Connection,
    FileRefused,
    Message,
    Service,
    Trouble,
    as_documented,
    said,
    time_of,
)

_API = "https://slack.com/api"
_PAGE = 200
# The history has only each thread's first message, so replies are found below those of this many seconds.
_OLDEST_THREAD = 24 * 3600
# Any other subtype is an event, such as someone's joining.
_WRITTEN = (None, "thread_broadcast", "file_share")
_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_FIRST_MENTION = re.compile(r"^\s*<@\w+(\|[^<>]*)?>[\s:,]*")
_FIXES = {
    "not_in_channel": "Invite the bot to the channel.",
    "channel_not_found": "Check the channel's ID, and invite the bot to it.",
    "missing_scope": "Give the app chat:write, files:write, and channels:history or groups:history.",
}


class Slack(Service):
    def __init__(self, connection: Connection, channel: str, senders: list[str], token: str) -> None:
        self._connection = connection
        self._api = os.environ.get("SCIWORLD_SLACK_API", _API).rstrip("/")
        self._channel = channel
        self._senders = {f"slack:{member}" for member in senders}
        self._token = token
        self._now = 0.0

    def open(self) -> float:
        self._call("auth.test")
        return self._now

    def require_closed(self) -> None:
        """Slack itself vouches for each sender, and shows a channel only to its workspace."""

    def read(self, since: float) -> list[Message]:
        oldest = min(since, time.time() - _OLDEST_THREAD)
        with as_documented("Slack"):
            found = list(self._pages("conversations.history", oldest))
            threads = [one["ts"] for one in found if float(one.get("latest_reply", 0)) >= since]
            for thread in threads:
                found += self._pages("conversations.replies", since, ts=thread)
            return [
                Message(
                    one["ts"],
                    float(one["ts"]),
                    f"slack:{one['user']}",
                    as_typed(one.get("text", "")),
                    one.get("thread_ts", ""),
                )
                for one in found
                if "user" in one and not one.get("bot_id") and one.get("subtype") in _WRITTEN
            ]

    def _pages(self, method: str, oldest: float, **arguments: str) -> Iterator[dict[str, Any]]:
        arguments |= {"channel": self._channel, "oldest": f"{oldest:.6f}", "limit": str(_PAGE)}
        while True:
            page = self._call(method, **arguments)
            yield from page["messages"]
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return
            arguments["cursor"] = cursor

    def may_command(self, sender: str) -> bool:
        return sender in self._senders

    def send(self, heading: str, post: Post) -> None:
        text = f"{_inert(heading)}\n```\n{_inert(post.text)}\n```"
        thread = {"thread_ts": post.thread} if post.thread else {}
        if not post.file_name:
            plain = dict.fromkeys(("link_names", "unfurl_links", "unfurl_media"), "false")
            self._call("chat.postMessage", channel=self._channel, text=text, **plain, **thread)
            return
        try:
            with as_documented("Slack"):
                files = json.dumps([{"id": self._upload(post), "title": post.file_name}])
            shared = {"files": files, "channel_id": self._channel, "initial_comment": text}
            self._call("files.completeUploadExternal", **shared, **thread)
        except Trouble as trouble:
            if trouble.wait:
                raise
            # A proxy may let Slack's API through, and not the host of its files.
            raise FileRefused(str(trouble)) from None

    def _upload(self, post: Post) -> str:
        """Sends a file's bytes, and returns the id by which it is then shared."""
        place = self._call("files.getUploadURLExternal", filename=post.file_name, length=str(len(post.file)))
        answer = self._connection.request("POST", place["upload_url"], None, data=post.file)
        if answer.status_code != 200:
            raise Trouble(f"Slack refuses the upload{said(answer)}")
        return str(place["file_id"])

    def _call(self, method: str, **arguments: str) -> dict[str, Any]:
        answer = self._connection.request("POST", f"{self._api}/{method}", self._token, data=arguments)
        with as_documented("Slack"):
            result: dict[str, Any] = answer.json()
            self._now = time_of(answer)
            if not result["ok"]:
                fix = _FIXES.get(result["error"], "Check the bot's token.")
                raise Trouble(f"Slack refuses {method} ({result['error']})", fix=fix)
        return result


def as_typed(text: str) -> str:
    """Undoes Slack's markup, which makes a link even of a file's name or of a paper's id."""

    def plain(found: re.Match[str]) -> str:
        target, label = found[1], found[2]
        if not label:
            return target.replace("!", "@", 1) if target.startswith("!") else target
        is_own_link = target.startswith("http") and not target.endswith(label)
        return f"{label} ({target})" if is_own_link else label

    text = _MARKUP.sub(plain, _FIRST_MENTION.sub("", text))
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _inert(text: str) -> str:
    """Escapes a text, so that it mentions nobody, hides no link and can't end its block."""
    # A space without width parts what Slack would otherwise read as one sign.
    parted = re.sub(r"`(?=``)|@(?=here|channel|everyone)", "\\g<0>\u200b", text, flags=re.IGNORECASE)
    return html.escape(parted, quote=False)
