"""What a turn's requests have used. Each is priced by itself."""

import re
import string
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, cast

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.prices import MOST_OUTPUT, priced
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.records.events import EndedRequest
from sciworld_lib.records.turns import Ending, Usage

_CHARACTERS_A_TOKEN = 4
# This bounds a request that is under way. Code and numbers take more tokens than prose does.
_FEWEST_CHARACTERS_A_TOKEN = 2
# A picture takes far fewer tokens than its Base64 would.
_BASE64 = (string.ascii_letters + string.digits + "+/=_-").encode()
_SHORTEST_PICTURE = 2000
_ENCODED = re.compile(rb'[",][%s]{%d,}' % (_BASE64, _SHORTEST_PICTURE))
_BASE64_AS_X = bytes.maketrans(_BASE64, b"x" * len(_BASE64))


def charge_of(agent: Agent, request: Request) -> Usage:
    """Prices a request by the server's own count. What the server has not counted is estimated."""
    answer = request.answer
    usage = answer.usage
    if not answer.is_counted:
        if usage.tokens == usage.output:
            usage = replace(usage, input=len(_without_pictures(request.content)) // _CHARACTERS_A_TOKEN)
        usage = replace(usage, output=max(usage.output, answer.characters // _CHARACTERS_A_TOKEN))
    usage = replace(usage, requests=int(answer.has_begun))
    return priced(agent, usage, (answer.model, request.model), answer.terms)


def _without_pictures(content: bytes) -> bytes:
    """Cuts long runs of Base64 out.

    The pattern takes milliseconds on a long conversation, so a quicker search comes first.
    """
    may_have_one = b"x" * _SHORTEST_PICTURE in content.translate(_BASE64_AS_X)
    return _ENCODED.sub(b"", content) if may_have_one else content


def most_of(agent: Agent, request: Request) -> Usage:
    """Returns the most that the request can cost."""
    tokens = len(request.content) // _FEWEST_CHARACTERS_A_TOKEN
    choices = request.body.get("n")
    output = (request.output_limit or MOST_OUTPUT) * (choices if type(choices) is int and choices > 1 else 1)
    return priced(agent, Usage(tokens, output, requests=1), (request.model,))


class Meter:
    """Sums what a turn's requests use.

    `save` is called after each change, with the facts of the request that has ended, if one has.
    """

    def __init__(self, agent: Agent, save: Callable[[EndedRequest | None], None]) -> None:
        self._agent = agent
        self._save = save
        self._ended = Usage()
        self._estimates = 0
        self._under_way: dict[Request, Usage] = {}
        # The usage so far, and how many of its requests are estimates. One assignment changes both.
        self.reading = (Usage(), 0)

    def begin(self, request: Request) -> None:
        """Counts an estimate for the request before it is sent, so that no kill can hide it."""
        self._under_way[request] = charge_of(request.priced_as or self._agent, request)
        self._update(None)

    def end(self, request: Request, failure: Ending | None, *, is_billed: bool) -> None:
        """Replaces the request's estimate by its charge, or by nothing if the provider does not bill it."""
        self._under_way.pop(request, None)
        facts: dict[str, Any] = {
            "model": request.model[:200],
            "stop": request.answer.stop,
            "failure": failure and failure.kind,
        }
        if is_billed:
            usage = charge_of(request.priced_as or self._agent, request)
            self._ended += usage
            self._estimates += not request.answer.is_counted
            facts |= {
                "served_by": request.answer.model,
                "usage": asdict(usage),
                "is_estimate": not request.answer.is_counted,
                "priced_as": request.priced_as and request.priced_as.label,
            }
        self._update(cast(EndedRequest, {key: value for key, value in facts.items() if value}))

    def _update(self, ended: EndedRequest | None) -> None:
        self.reading = (sum(self._under_way.values(), self._ended), self._estimates + len(self._under_way))
        self._save(ended)
