"""A topic on an ntfy server.

ntfy doesn't say who wrote a message. A password inside the message would be no proof either, since every
reader of the topic could copy it. So the server must do the checking: a topic is used only while the server
refuses to let anyone read it or write to it without a token.
"""

import json
from typing import Any

import requests

from sciworld_lib.sweep.channel.outbox import Post
from sciworld_lib.sweep.channel.service import (
    Connection,
    Exposed,
    FileRefused,
    Message,
    Service,
    Trouble,
    as_documented,
    said,
    time_of,
)

_OURS = "sciworld"  # Every sweep puts this tag on what it sends.
_DENIED = (401, 403)
_CLOSE_IT = (
    "Reserve the topic and deny everyone else access, or use a server with `auth-default-access: deny-all`."
)


def _message_of(event: dict[str, Any]) -> Message:
    # ntfy gives this name to the file that it makes of a text over its limit.
    is_too_long = event.get("attachment", {}).get("name") == "attachment.txt"
    return Message(event["id"], event["time"], "ntfy", event.get("message", ""), is_too_long=is_too_long)


class Ntfy(Service):
    def __init__(self, connection: Connection, topic: str, token: str) -> None:
        self._connection = connection
        self._topic = topic
        self._token = token

    def open(self) -> float:
        self.require_closed()
        with as_documented("ntfy"):
            return time_of(self._request("GET", "/auth"))

    def require_closed(self) -> None:
        # Only a message can try the right to write. This one is not stored.
        trial = {"data": b"Anyone can write to this topic.", "params": {"cache": "no", "tags": _OURS}}
        self._require_denied("read", self._connection.request("GET", f"{self._topic}/auth", None))
        self._require_denied("write to", self._connection.request("POST", self._topic, None, **trial))

    def _require_denied(self, verb: str, answer: requests.Response) -> None:
        if answer.status_code == 200:
            raise Exposed(f"anyone can {verb} {self._topic} without a token", fix=_CLOSE_IT)
        if answer.status_code not in _DENIED:
            raise Trouble(f"{self._topic} is no topic of ntfy{said(answer)}", fix="Check the address.")

    def read(self, since: float) -> list[Message]:
        # A time is asked for, since the id of a message means nothing once the server has dropped it.
        answer = self._request("GET", "/json", params={"poll": 1, "since": int(since)})
        with as_documented("ntfy"):
            events = [json.loads(line) for line in answer.content.splitlines() if line.strip()]
            return [
                _message_of(event)
                for event in events
                if event["event"] == "message" and _OURS not in event.get("tags", ())
            ]

    def may_command(self, sender: str) -> bool:
        return True

    def send(self, heading: str, post: Post) -> None:
        params = {"title": heading, "tags": _OURS}
        if not post.file_name:
            self._request("POST", "", data=post.text.encode(), params=params)
            return
        params |= {"filename": post.file_name, "message": post.text}
        try:
            answer = self._connection.request("PUT", self._topic, self._token, data=post.file, params=params)
        except Trouble as trouble:
            # A spent quota of files must not hold up the answers behind this one.
            raise FileRefused(str(trouble)) from None
        if answer.status_code != 200:
            raise FileRefused(f"the server refuses it{said(answer)}")

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        answer = self._connection.request(method, self._topic + path, self._token, **options)
        if answer.status_code != 200:
            fix = "The token's user needs the rights to read and to write the topic."
            raise Trouble(f"{self._topic} refuses the token{said(answer)}", fix=fix)
        return answer
