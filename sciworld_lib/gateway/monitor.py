"""What a turn's requests say of the turn: whether it must end, and whose failure its end is."""

import hashlib
import json
import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.records.turns import Ending

# After one of these failures, no request of the turn could be answered.
_HOPELESS = ("auth", "billing", "usage_limit")
# A CLI may mend a failure itself, as by compacting the conversation. It gets this many tries in a row.
_FAILURES_IN_A_ROW = 5
# A loop is this many answers in a row, with at most this many different calls, whose median is this quick.
_LOOP_LENGTH = 30
_LOOP_CALLS = 3
_LOOP_SECONDS = 3.0
_BAD_STOPS = {
    "refused": "the model refused to answer",
    "cut_off": "the model's answer was cut off at its limit on output",
}


class Monitor:
    """Follows one turn's requests. The gateway's thread writes to it, and the turn's thread reads it."""

    def __init__(self) -> None:
        self.ending: Ending | None = None  # Once this is set, the turn must end now, in this way.
        self.last_failure: Ending | None = None  # Of the agent's own model, until it answers again.
        self.models: frozenset[str] = frozenset()  # The models that answered in the name of the agent's own.
        self.has_asked = False
        self.answers = 0  # The complete answers of the agent's own model.
        self.answers_with_tools = 0  # Those among them whose request offered tools.
        self.lost_seconds = 0.0  # The time spent on tries that a passing failure ended.
        self.progress = 0  # It grows with every sign of life from the provider.
        self.under_way = 0
        self._waiting = 0  # The requests, among those under way, that wait for a failure to pass.
        self._failures = 0
        self._was_offered_tools = False
        # Requests are numbered as they are sent. Only a later one shows that a failure is over.
        self._sent = 0
        self._sent_at_the_failure = 0
        self._latest_answered = 0
        self._recent: deque[tuple[bytes, float]] = deque(maxlen=_LOOP_LENGTH)
        self._answered_at = self._asked_at = time.monotonic()

    @property
    def is_waiting(self) -> bool:
        """Tells whether the provider holds up every request under way. That time is not the agent's."""
        return bool(self._waiting) and self._waiting == self.under_way

    @contextmanager
    def held_up(self) -> Iterator[None]:
        """Counts a request as waiting for the provider, for the length of the block."""
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    def end_turn(self, ending: Ending) -> None:
        self.ending = self.ending or ending

    def asked(self) -> int:
        """Notes that a request is being sent, and returns its number."""
        self.has_asked = True
        self._asked_at = time.monotonic()
        self._sent += 1
        return self._sent

    def blame(self, failure: Ending) -> None:
        """Notes a failure as the cause of the turn's end, unless a later request is answered."""
        self.last_failure = failure
        self._sent_at_the_failure = self._sent

    def failed(self, request: Request, failure: Ending) -> None:
        self._failures += 1
        self._was_offered_tools = self._was_offered_tools or request.offers_tools
        self.blame(failure)
        if failure.kind in _HOPELESS or self._failures >= _FAILURES_IN_A_ROW:
            self.end_turn(failure)

    def gave_up(self, number: int) -> None:
        """Blames the provider for a request on which the agent hung up, and that stayed unanswered."""
        if number > self._latest_answered and not self.last_failure:
            self.blame(Ending("outage", "the provider was silent until the agent gave its request up"))

    def answered(self, request: Request, number: int) -> None:
        answer = request.answer
        self.answers += 1
        self.answers_with_tools += request.offers_tools
        self._latest_answered = max(self._latest_answered, number)
        if answer.model:
            self.models |= {answer.model[:200]}
        calls = [(entry.name, entry.arguments) for entry in answer.entries() if entry.kind == "call"]
        # A request without tools may ask for a few tokens on purpose.
        if answer.stop == "refused" or (answer.stop and request.offers_tools):
            self.failed(request, Ending(answer.stop, _BAD_STOPS[answer.stop]))
        # A summary that succeeds doesn't show that the conversation can go on.
        elif request.offers_tools or not self._was_offered_tools:
            self._failures = 0
            self._was_offered_tools = False
            if number > self._sent_at_the_failure:
                self.last_failure = None
        # A call that follows no result may be how a program gets an answer in a fixed form.
        if calls and request.results():
            self._note_calls(json.dumps(calls, sort_keys=True))
        self._answered_at = time.monotonic()

    def _note_calls(self, calls: str) -> None:
        seconds = self._asked_at - self._answered_at
        self._recent.append((hashlib.sha256(calls.encode()).digest(), seconds))
        digests, gaps = zip(*self._recent, strict=True)
        is_repeating = len(digests) == _LOOP_LENGTH and len(set(digests)) <= _LOOP_CALLS
        # An agent that sleeps between two looks at an experiment is waiting for it.
        if is_repeating and statistics.median(gaps) < _LOOP_SECONDS:
            self.end_turn(Ending("looped", f"the model made the same calls {_LOOP_LENGTH} times in a row"))
