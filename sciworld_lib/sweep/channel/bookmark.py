"""How far the channel has been read, and the commands that are accepted and not yet answered.

Both are in one file, which is replaced whole. So a kill leaves a command either unread or accepted.
"""

import hashlib
import secrets
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sweep.channel.outbox import folder_of
from sciworld_lib.sweep.channel.service import Message

# A service may show a message later than a newer one, so each reading goes back this many seconds.
_OVERLAP = 120


@dataclass
class Bookmark:
    salt: str = field(default_factory=lambda: secrets.token_hex(8))
    latest: float | None = None  # This is the newest message's time, or None until the channel is opened.
    seen: dict[str, float] = field(default_factory=dict)  # This has the time of each id within the overlap.
    accepted: list[dict[str, Any]] = field(default_factory=list)
    tries: int = 0  # This counts how often the first accepted command was begun.
    read_at: float = 0.0

    @classmethod
    def load(cls, sweep: Sweep) -> Self:
        """Reads the file. Without a sound one the channel is opened anew, which runs nothing old."""
        try:
            return cls(**read_json(folder_of(sweep) / "bookmark.json"))
        except TypeError:
            return cls()

    def save(self, sweep: Sweep) -> None:
        write_json(folder_of(sweep) / "bookmark.json", asdict(self))

    def number(self, sweep: Sweep) -> str:
        """Returns the four digits that address this sweep. A copy of its folder has others."""
        digest = hashlib.sha256(f"{self.salt} {DataFolder(sweep.records_dir).key}".encode())
        return str(1000 + int.from_bytes(digest.digest()) % 9000)

    @property
    def since(self) -> float:
        assert self.latest is not None
        return self.latest - _OVERLAP

    def unseen(self, messages: list[Message]) -> list[Message]:
        """Returns each new message once, the oldest first. An edit keeps a message's id, and so is none."""
        new = {one.id: one for one in messages if one.time >= self.since and one.id not in self.seen}
        return sorted(new.values(), key=lambda one: one.time)

    def pass_over(self, messages: list[Message]) -> None:
        self.latest = max([self.latest or 0, *(one.time for one in messages)])
        times = self.seen | {one.id: one.time for one in messages}
        self.seen = {name: time for name, time in times.items() if time >= self.since}
