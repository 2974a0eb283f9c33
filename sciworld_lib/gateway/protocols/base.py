"""What every protocol has: an agent's request, and the answer as far as it has been read."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import StringIO
from typing import Any, ClassVar

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.prices import Terms
from sciworld_lib.records.turns import Ending, Entry, Usage, call

Json = dict[str, Any]

# No real answer is as long, and a stream of any length must fit in memory.
_KEPT_CHARACTERS = 2**20
_KEPT_PIECES = 1000


@dataclass
class _Piece:
    kind: str
    name: str
    id: str
    text: StringIO = field(default_factory=StringIO)


@dataclass
class Answer:
    model: str | None = None  # The model that answered, whichever was asked for.
    usage: Usage = field(default_factory=Usage)
    terms: Terms = field(default_factory=Terms)
    has_begun: bool = False
    is_counted: bool = False  # The server has given its last count.
    is_complete: bool = False
    stop: str = ""  # `refused` or `cut_off`, where the model ended badly.
    failure: Ending | None = None
    _added: int = 0
    _passed_over: int = 0
    _pieces: dict[object, _Piece] = field(default_factory=dict)

    def add(self, place: object, kind: str, text: object, name: object = "", id: object = "") -> None:
        """Takes in more of a text, a reasoning or a call's arguments. `place` tells them apart."""
        text = text if isinstance(text, str) else ""
        self._added += len(text)
        if place not in self._pieces and len(self._pieces) < _KEPT_PIECES:
            self._pieces[place] = _Piece(kind, str(name or ""), str(id or ""))
        if place in self._pieces and self._added <= _KEPT_CHARACTERS:
            self._pieces[place].text.write(text)

    def pass_over(self, text: str) -> None:
        """Counts a piece of something that a later event will bring whole."""
        self._passed_over += len(text)

    @property
    def characters(self) -> int:
        """The number of characters that the model has written."""
        return max(self._added, self._passed_over)

    def entries(self) -> list[Entry]:
        found = []
        for piece in self._pieces.values():
            text = piece.text.getvalue()
            if piece.kind == "call":
                found.append(call(piece.name, piece.id, _arguments(text)))
            elif text.strip():
                found.append(Entry(piece.kind, text))
        return found


class Request(ABC):
    """One request of an agent's. Each protocol is a subclass.

    The names in `headers` are in lower case, and no header holds the agent's token.
    """

    path_pattern: ClassVar[re.Pattern[str]]

    def __init__(self, path: str, query: str, headers: dict[str, str], content: bytes) -> None:
        """Raises ValueError if the content is no JSON object."""
        self.path = path
        self.query = query
        self.headers = headers
        self._content: bytes | None = content
        self.body: Json = json.loads(content)
        if not isinstance(self.body, dict):
            raise ValueError("it is no JSON object")
        self.answer = Answer()
        self.priced_as: Agent | None = None  # An experiment's request has another price than the agent's.

    @property
    def content(self) -> bytes:
        """The agent's own bytes, unless `change` was called."""
        if self._content is None:
            self._content = json.dumps(self.body).encode()
        return self._content

    def change(self, **fields: Any) -> None:
        """Sets fields of the body, and removes those that are None."""
        only_adds = self.body and self.body.keys().isdisjoint(fields) and None not in fields.values()
        if only_adds and self._content and self._content.endswith(b"}"):
            # Writing a long conversation out again would take a millisecond.
            self._content = b"%s,%s" % (self._content[:-1], json.dumps(fields).encode()[1:])
        else:
            self._content = None
        self.body = {key: value for key, value in (self.body | fields).items() if value is not None}

    def with_query(self, url: str) -> str:
        return f"{url}?{self.query}" if self.query else url

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "")

    @property
    def is_streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def is_free(self) -> bool:
        """The request only asks for a count of tokens, which costs nothing."""
        return False

    @property
    def offers_tools(self) -> bool:
        """The request offers the model tools. A CLI offers none when it asks for a title or a summary."""
        return bool(self.body.get("tools"))

    @property
    @abstractmethod
    def output_limit(self) -> int | None:
        """The most tokens of output that the request asks for."""

    @abstractmethod
    def limit_output(self, tokens: int) -> None: ...

    def set_model(self, name: str) -> None:
        self.change(model=name)

    def set_temperature(self, temperature: float) -> None:
        self.change(temperature=temperature)

    def keep_to_its_model(self) -> None:
        """Removes the fields with which Anthropic, OpenRouter and LiteLLM let other models answer."""
        if named := [key for key in ("fallbacks", "models") if key in self.body]:
            self.change(**dict.fromkeys(named))

    def ask_for_usage(self) -> None:  # noqa: B027
        """Asks the server to report usage. Most protocols report it without being asked."""

    def make_room(self) -> bool:
        """Changes a request that was too long for the context, where that can help. Says whether it did."""
        return False

    @abstractmethod
    def ways_out(self) -> Iterator[str]:
        """Names the parts of the request by which the provider would reach the internet for the agent."""

    def unmetered(self) -> Iterator[str]:
        """Names the parts of the request whose cost its answer would not show."""
        yield from ()

    @abstractmethod
    def results(self) -> list[Entry]:
        """Returns the results of tools that the request brings for the first time."""

    @abstractmethod
    def read(self, event: Json) -> None:
        """Takes one event of a stream, or a whole answer, into `answer`."""

    def end_stream(self) -> None:
        """Notes that the server has ended the stream. Some servers never say why the model stopped."""
        self.answer.is_complete = self.answer.has_begun and not self.answer.failure
        if self.answer.is_complete and self.answer.usage.output:
            self.answer.is_counted = True

    def is_for_the_meter(self, event: Json) -> bool:
        """Tells whether the event comes only because of `ask_for_usage`, and is not for the agent."""
        return False


def objects(value: object) -> list[Json]:
    """Returns the JSON objects in a list, and none for any other value."""
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def inner(value: object, *keys: str) -> Json:
    """Returns the JSON object below these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def count(counts: Json, name: str) -> int:
    """Returns a count, or 0 if it is missing, negative or no integer."""
    value = counts.get(name)
    return max(value, 0) if type(value) is int else 0


def has_count(counts: Json, name: str) -> bool:
    return type(counts.get(name)) is int


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in objects(content) if isinstance(part.get("text"), str))


def is_fetched(url: object) -> bool:
    """Tells a URL that the provider would have to fetch from one that holds its own data."""
    return isinstance(url, str) and not url.startswith("data:")


def since_last(items: list[Json], key: str, value: str) -> list[Json]:
    """Returns the items after the last one whose `key` has that value."""
    places = [place for place, item in enumerate(items) if item.get(key) == value]
    return items[places[-1] + 1 :] if places else items


def parsed(content: bytes | str) -> Any:
    """Returns the JSON value, or None if the content is no JSON."""
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _arguments(text: str) -> Json:
    arguments = parsed(text or "{}")
    return arguments if isinstance(arguments, dict) else {"input": text}
