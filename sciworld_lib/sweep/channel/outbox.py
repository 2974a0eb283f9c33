"""What waits to be sent to the channel, as files, so that neither an outage nor a kill loses an answer."""

import base64
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sciworld_lib.config.pins import short_digest
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import DataFolder


@dataclass(frozen=True)
class Post:
    """An answer or a piece of news."""

    text: str
    file_name: str = ""
    file: bytes = b""
    thread: str = ""
    written_at: float = field(default_factory=time.time)


def folder_of(sweep: Sweep) -> Path:
    """Returns the folder of the sweep's channel. Another topic or channel begins afresh."""
    assert sweep.channel
    return DataFolder(sweep.records_dir).channels / short_digest(
        str(sweep.channel.ntfy or sweep.channel.slack)
    )


class Outbox:
    def __init__(self, sweep: Sweep) -> None:
        self._folder = folder_of(sweep) / "outbox"

    def put(self, key: str, post: Post) -> None:
        """Adds a post, in place of any that waits under the same key."""
        stored = asdict(post) | {"file": base64.b64encode(post.file).decode()}
        write_json(self._folder / f"{short_digest(key)}.json", stored)

    def waiting(self) -> list[tuple[Path, Post]]:
        """Lists the posts, the oldest first. Each one's file is to be removed once it is sent."""
        return sorted(self._read(), key=lambda pair: pair[1].written_at)

    def _read(self) -> Iterator[tuple[Path, Post]]:
        for path in self._folder.glob("[!.]*.json"):
            if stored := read_json(path):
                stored["file"] = base64.b64decode(stored["file"])
                yield path, Post(**stored)
