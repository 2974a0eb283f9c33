"""Brings the messages of `sw tell` to a CLI in the middle of its turn.

A CLI with a mailbox takes a message from there after a tool call. For any other, the gateway holds back the
request that follows a finished call, and the turn ends, so that the next one has the message in its prompt.
The CLI's requests are the only proof of what its conversation has.
"""

import hashlib
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from sciworld_lib.agents import mailbox
from sciworld_lib.agents.adapters import Adapter
from sciworld_lib.agents.transcript import reached
from sciworld_lib.files.masks import Mask
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.protocols.responses import Responses
from sciworld_lib.records import messages, side_files
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Message
from sciworld_lib.records.turns import Entry
from sciworld_lib.text import one_line

# A CLI gets this long to save the last result before its turn is ended.
_SECONDS_TO_SAVE = 1.5
_REMINDER = "You got the following earlier, and it has left your context. Don't redo what you did for it."


def collect(attempt: Attempt, mask: Mask) -> None:
    """Journals the messages that are new in the inbox."""
    for name, text in side_files.messages(attempt.record, without=attempt.state.messages).items():
        event = Message(event="message", name=name, text=mask.text(text))
        if sender := side_files.sender_of(attempt.record, name):
            event["sender"] = sender
        with attempt.lock:
            # Another worker may have been quicker.
            if name not in attempt.state.messages:
                attempt.append(event)
                attempt.log.note(f"Message {len(attempt.state.messages)} has come: {one_line(event['text'])}")


def worded(attempt: Attempt, names: Iterable[str]) -> str:
    """Returns the messages as the agent gets them."""
    heading = "A message from the person who runs this benchmark"
    return "\n\n".join(f"{heading} ({_mark(name)}):\n{attempt.state.messages[name]}" for name in names)


def _mark(name: str) -> str:
    """Returns the word by which a message is found in a request, however the CLI has escaped its text."""
    return f"note-{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def _is_in(request: Request, name: str) -> bool:
    return _mark(name).encode() in request.content


class Courier:
    """Serves one turn. The turn's thread and the gateway's both call it."""

    def __init__(self, attempt: Attempt, adapter: Adapter) -> None:
        self._attempt = attempt
        self._adapter = adapter
        self._setting = adapter.setting
        self._lock = threading.Lock()
        state = attempt.state
        given = messages.in_conversation(state, self._setting.move)
        # These need nothing more in this turn.
        self._settled = {
            *state.turns[self._setting.number].told,
            *(name for name, is_sure in given.items() if is_sure),
        }
        # A kill may have come before the CLI saved these. The turn's first request shows it.
        self._in_doubt = [name for name in given if name not in self._settled]
        self._handed: list[str] = []
        self._in_mailbox: list[str] = []
        self._overdue: set[str] = set()  # One request has gone out without these.
        self._lent: dict[str, int] = {}  # The gateway adds these to each request, at these places.
        self._repeated: set[str] = set()  # A summary replaced these, and they are on their way again.
        self._tools: object = None
        self._open_calls: set[str] | None = None
        # The conversation's latest request, the messages that are new in it, and its place in the trajectory.
        self._latest: Request | None = None
        self._brought: list[str] = []
        self.brought_at = 0
        self._held_at: float | None = None

    @property
    def must_interrupt(self) -> bool:
        return self._held_at is not None and time.monotonic() - self._held_at >= _SECONDS_TO_SAVE

    def look(self) -> None:
        """Takes in new messages, and leaves them in the mailbox if the CLI has one."""
        with self._lock:
            self._look()

    def notice(self, entries: Iterable[Entry]) -> None:
        """Goes by the CLI's own events, for a CLI whose requests don't pass the gateway."""
        with self._lock:
            if self._waiting() and any(entry.kind == "result" for entry in entries):
                self._held_at = time.monotonic() - _SECONDS_TO_SAVE

    def holds(self, request: Request, *, is_own: bool) -> bool:
        """Says whether the request must stay unsent, because the turn is about to end for a message."""
        with self._lock:
            if self._held_at is None and is_own and self._is_of_the_conversation(request):
                self._latest = request
                self._look()
                if isinstance(request, Responses):
                    self._lend(request)
                if self._lacks_a_message(request):
                    self._held_at = time.monotonic()
                elif self._adapter.mailbox_limit and not self._waiting():
                    self._repeat_what_is_gone(request)
            return self._held_at is not None

    def answered(self, request: Request) -> list[Entry]:
        """Journals what a request has delivered, and returns the entries that the trajectory lacks of it."""
        with self._lock:
            if request is not self._latest:
                return []
            self._open_calls = {entry.id for entry in request.answer.entries() if entry.kind == "call"}
            if not (names := self._brought):
                return []
            self._brought = []
            turns = self._attempt.state.turns_of(self._setting.move)
            shown = {name for turn in turns for name in (*turn.told, *turn.delivered)}
            self._journal("delivered", names)
            self._settled.update(names)
            texts = [worded(self._attempt, [name]) for name in names if name not in shown]
            return [Entry("prompt", text, "A message in mid-turn") for text in texts]

    def close(self) -> None:
        """Takes back what the CLI has left in the mailbox, so that the next turn has it in its prompt."""
        if untaken := [name for name in self._take_back() if name not in self._lent]:
            self._journal("missing", untaken)

    def _take_back(self) -> list[str]:
        """Empties the mailbox, and returns the messages in it that the CLI has never had."""
        if not self._in_mailbox or not mailbox.take_back(self._setting.sandbox):
            return []
        self._repeated.difference_update(self._in_mailbox)
        return [name for name in self._in_mailbox if name in self._lent or name not in self._settled]

    def _waiting(self) -> list[str]:
        return [name for name in self._attempt.state.messages if name not in self._settled]

    def _look(self) -> None:
        sandbox = self._setting.sandbox
        # This runs several times a second, so a look that the disk fails does no harm.
        with suppress(OSError):
            if os.access(self._attempt.record.inbox, os.F_OK):
                collect(self._attempt, sandbox.mask)
        new = [name for name in self._waiting() if name not in self._handed]
        # No message may overtake one that is in doubt.
        if not new or self._in_doubt or self._held_at is not None:
            return
        if len(worded(self._attempt, {*self._lent, *self._waiting()}).encode()) > self._adapter.mailbox_limit:
            return
        self._journal("handed", new)
        self._handed += new
        self._in_mailbox = [*self._take_back(), *new]
        mailbox.put(sandbox, worded(self._attempt, self._in_mailbox))

    def _is_of_the_conversation(self, request: Request) -> bool:
        """Tells the agent's own requests from those of a sub-agent, which is offered other tools."""
        if request.is_free or not request.offers_tools:
            return False
        if request.headers.keys() & self._adapter.sub_agent_headers:
            return False
        tools = request.body.get("tools")
        is_first = self._open_calls is None
        if not is_first and tools != self._tools:
            # The agent's own tools can change too, and then its request answers its last calls.
            results = {entry.id for entry in request.results()}
            if not (self._open_calls and self._open_calls <= results):
                return False
        self._tools = tools
        return True

    def _lend(self, request: Responses) -> None:
        """Adds the mailbox's messages to the request, for as long as the CLI has not taken them.

        Codex runs no hook while its model polls a command, which may go on for hours.
        """
        if self._adapter.is_running_a_command and request.results():
            for name in self._waiting():
                if name in self._in_mailbox:
                    self._lent.setdefault(name, request.length)
        # A place is worthless once compaction has shortened the conversation.
        self._lent = {
            name: place
            for name, place in self._lent.items()
            if place <= request.length and not _is_in(request, name)
        }
        for name, place in reversed(self._lent.items()):
            request.insert_prompt(place, worded(self._attempt, [name]))

    def _lacks_a_message(self, request: Request) -> bool:
        """Notes which messages the request brings, and says whether it is too late to bring the others."""
        waiting = self._waiting()
        turn = self._attempt.state.turns[self._setting.number]
        unconfirmed = [name for name in turn.told if name not in turn.delivered]
        brought = [name for name in (*unconfirmed, *waiting) if _is_in(request, name)]
        self._brought = brought
        if brought:
            self.brought_at = reached(self._attempt.record, self._setting.number)
        lacking = [name for name in waiting if name not in brought]
        lost = [name for name in self._in_doubt if name in lacking]
        self._handed += [name for name in self._in_doubt if name in brought]
        self._in_doubt = []
        if lost:
            self._journal("missing", lost)
            return True
        # A turn gets an answer before it is interrupted, so that interruptions can't go on for ever.
        if not lacking or not request.results() or self._open_calls is None:
            return False
        if not self._adapter.mailbox_limit:
            return True
        # A message may have come into the mailbox just after the CLI looked there.
        is_overdue = any(name in self._overdue or name not in self._handed for name in lacking)
        self._overdue.update(lacking)
        return is_overdue

    def _repeat_what_is_gone(self, request: Request) -> None:
        """Puts back the messages that compaction has dropped. To a CLI, a hook's text is no prompt."""
        gone = [name for name in self._attempt.state.messages if not _is_in(request, name)]
        self._repeated.intersection_update(gone)
        if self._lent or self._repeated.issuperset(gone):
            return
        text = f"{_REMINDER}\n\n{worded(self._attempt, gone)}"
        if len(text.encode()) <= self._adapter.mailbox_limit:
            self._repeated.update(gone)
            self._in_mailbox = gone
            mailbox.put(self._setting.sandbox, text)

    def _journal(self, state: Literal["handed", "delivered", "missing"], names: list[str]) -> None:
        self._attempt.append(
            {"event": "delivery", "turn": self._setting.number, "state": state, "names": names}
        )
