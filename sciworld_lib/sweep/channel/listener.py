"""Polls the channel, carries out its commands and sends the answers and the news.

As a program, with the stored sweep as its argument, this is the controller's child. A line on its input asks
it to send what waits and end. The end of its input, as when the controller is killed, ends it at once.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.hiccups import watch_lookups
from sciworld_lib.sweep.channel.access import mask_of, service_of
from sciworld_lib.sweep.channel.answers import Answers
from sciworld_lib.sweep.channel.bookmark import Bookmark
from sciworld_lib.sweep.channel.orders import Order
from sciworld_lib.sweep.channel.outbox import Outbox, Post
from sciworld_lib.sweep.channel.service import Exposed, FileRefused, Message, Trouble
from sciworld_lib.text import count, one_line, printable, say

# ntfy drops a message after this long by default, and an older command would come as a surprise.
_HOURS_KEPT = 12
_SECONDS_KEPT = _HOURS_KEPT * 3600
_LATE = 600
_LONGEST_PAUSE = 600
_NOTE_READING_EVERY = 600
_MOST_TRIES = 3
_MOST_WAITING = 100
# ntfy takes 4,096 bytes as text, and ntfy.sh takes files of 2 MB.
_TEXT_BYTES = 3600
_FILE_BYTES = 2_000_000


@dataclass
class _Pace:
    """Spaces out the tries at reading or at sending while they fail."""

    task: str
    pause: float = 0.0
    not_before: float = 0.0


class Listener:
    def __init__(self, sweep: Sweep) -> None:
        assert sweep.channel
        self._sweep = sweep
        self._channel = sweep.channel
        self._service = service_of(sweep)
        self._mask = mask_of(sweep)
        self._outbox = Outbox(sweep)
        bookmark = Bookmark.load(sweep)
        bookmark.save(sweep)
        self.number = bookmark.number(sweep)
        self._answers = Answers(sweep, self.number, self._mask)
        self._reading = _Pace("take commands")
        self._answering = _Pace("carry out commands")
        self._sending = _Pace("send messages")
        self._said: set[str] = set()

    def poll(self) -> None:
        """Does one round. Each part has its own pace, so that a stop works while no answer can be sent."""
        if self._channel.takes_commands:
            self._at_its_pace(self._reading, self._read)
            self._at_its_pace(self._answering, self._answer)
        self.flush()

    def flush(self) -> None:
        self._at_its_pace(self._sending, self._send)

    def _at_its_pace(self, pace: _Pace, work: Callable[[], None]) -> None:
        if time.monotonic() < pace.not_before:
            return
        try:
            work()
        except Exception as error:
            trouble = error if isinstance(error, Trouble) else Trouble(f"{type(error).__name__}: {error}")
            if not pace.pause:
                self._say(
                    f"The channel can't {pace.task} for now, as {trouble}. The sweep goes on. {trouble.fix}"
                )
            pace.pause = min(2 * (pace.pause or self._channel.poll), _LONGEST_PAUSE)
            pace.not_before = time.monotonic() + max(pace.pause, trouble.wait)
        else:
            if pace.pause:
                self._say(f"The channel can {pace.task} again.")
            pace.pause = 0

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            with suppress(OSError):
                say(one_line(self._mask.text(message)))

    def _require_closed(self) -> None:
        try:
            self._service.require_closed()
        except Exposed:
            # What strangers write meanwhile must not be run once the topic is closed.
            replace(Bookmark.load(self._sweep), latest=None).save(self._sweep)
            raise

    def _read(self) -> None:
        """Accepts the new commands. The bookmark is read each time, so that only what was stored counts."""
        bookmark = Bookmark.load(self._sweep)
        if bookmark.latest is None:
            self._open(bookmark)
            return
        new = bookmark.unseen(self._service.read(bookmark.since))
        if commands := list(filter(self._is_command, new)):
            self._require_closed()
        unread_for = time.time() - bookmark.read_at
        if unread_for > _SECONDS_KEPT:
            lost = f"Commands that were sent more than {_HOURS_KEPT} hours ago are not carried out."
            self._outbox.put("greeting", Post(f"This sweep listens again. {lost}"))
        if new or unread_for > _NOTE_READING_EVERY:
            # A token that was pasted into a command must reach neither the disk nor an agent.
            bookmark.accepted += [asdict(replace(one, text=self._mask.text(one.text))) for one in commands]
            bookmark.pass_over(new)
            bookmark.read_at = time.time()
            bookmark.save(self._sweep)

    def _open(self, bookmark: Bookmark) -> None:
        """Passes over all that the channel holds so far, and says how to command this sweep."""
        bookmark.latest = self._service.open()
        bookmark.pass_over(self._service.read(bookmark.since))
        bookmark.read_at = time.time()
        greeting = f"This sweep takes commands from now on.\n{self._answers.help().text}"
        self._outbox.put("greeting", Post(greeting))
        bookmark.save(self._sweep)

    def _is_command(self, message: Message) -> bool:
        order = Order.parse(message.text)
        if not (message.is_too_long or (order and self._answers.is_meant(order))):
            return False
        if not (is_allowed := self._service.may_command(message.sender)):
            self._say(f"A command from {message.sender} is ignored, since channel.senders lacks that member.")
        return is_allowed

    def _answer(self) -> None:
        bookmark = Bookmark.load(self._sweep)
        while bookmark.accepted:
            message = Message(**bookmark.accepted[0])
            bookmark.tries += 1
            bookmark.save(self._sweep)
            if post := self._answer_to(message, bookmark.tries):
                masked = replace(post, text=self._mask.text(post.text), thread=message.thread)
                self._outbox.put(message.id, masked)
            del bookmark.accepted[0]
            bookmark.tries = 0
            bookmark.save(self._sweep)

    def _answer_to(self, message: Message, tries: int) -> Post | None:
        if message.is_too_long:
            return Post(
                "Nothing was done. That message was so long that it came as a file. Send it in parts."
            )
        order = Order.parse(message.text)
        # A copy of the sweep's folder has the bookmark too.
        if not order or not self._answers.is_meant(order):
            return None
        quoted = f'"{one_line(message.text, 80)}"'
        if tries > _MOST_TRIES:
            return Post(f"{quoted} was cut short {_MOST_TRIES} times, and may not have been carried out.")
        if time.time() - message.time > _SECONDS_KEPT:
            return Post(f"{quoted} is more than {_HOURS_KEPT} hours old, and is not carried out now.")
        try:
            post = self._answers.to(order, message)
        except Exception as error:
            post = Post(f"{quoted} failed: {error or type(error).__name__}")
        if order.changes_runs and order.number:
            with suppress(OSError):
                say(one_line(self._mask.text(f"From {message.sender}, {quoted}: {post.text}")))
        return post

    def _send(self) -> None:
        waiting = self._outbox.waiting()
        newest = waiting[-_MOST_WAITING:]
        kept = {path: post for path, post in newest if time.time() - post.written_at < _SECONDS_KEPT}
        if dropped := [path for path, _ in waiting if path not in kept]:
            self._say(f"The channel misses {count(len(dropped), 'message')} that waited too long.")
            for path in dropped:
                path.unlink()
        if kept:
            self._require_closed()
        heading = one_line(f"Sweep {self.number} in {self._sweep.project.name}", 100)
        for path, post in kept.items():
            try:
                self._service.send(heading, self._bounded(post))
            except FileRefused as refusal:
                self._service.send(heading, self._bounded(_without_file(post, str(refusal))))
            path.unlink()

    def _bounded(self, post: Post) -> Post:
        """Returns a post as it may go out: masked, inert, and within what every service takes."""
        if len(post.file) > _FILE_BYTES:
            post = _without_file(post, f"it has more than {_FILE_BYTES:,} bytes")
        text = printable(self._mask.text(post.text))
        if (waited := time.time() - post.written_at) > _LATE:
            text = f"(This is from {waited / 60:.0f} minutes ago.)\n{text}"
        if len(text.encode()) > _TEXT_BYTES:
            text = text.encode()[:_TEXT_BYTES].decode(errors="ignore") + "\n... (cut short)"
        return replace(post, text=text)


def _without_file(post: Post, reason: str) -> Post:
    return replace(post, text=f"{post.file_name} can't be sent, as {reason}.", file_name="", file=b"")


def _main(config: str) -> None:
    is_ending = threading.Event()

    def follow_controller() -> None:
        while os.read(sys.stdin.fileno(), 1):
            is_ending.set()
        os._exit(0)

    threading.Thread(target=follow_controller, daemon=True).start()
    sweep = Sweep.load(Path(config), with_plugins=True)
    assert sweep.channel
    watch_lookups((sweep.data_dir, sweep.records_dir))
    listener = Listener(sweep)
    say(f"In the channel, this is sweep {listener.number}.")
    listener.poll()
    while not is_ending.wait(sweep.channel.poll):
        listener.poll()
    listener.flush()


if __name__ == "__main__":
    _main(sys.argv[1])
