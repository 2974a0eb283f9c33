"""OpenAI's chat completions, which most other servers speak too."""

import re
from collections.abc import Iterator

from sciworld_lib.gateway import failures
from sciworld_lib.gateway.protocols.base import (
    Json,
    Request,
    count,
    has_count,
    inner,
    is_fetched,
    objects,
    since_last,
    text_of,
)
from sciworld_lib.records.turns import Entry, Usage

_LIMITS = ("max_completion_tokens", "max_tokens")
# OpenAI, OpenRouter, Alibaba and xAI each turn their search on with one of these.
_SEARCHES = ("web_search_options", "plugins", "enable_search", "search_parameters")
_STOPS = {"length": "cut_off", "content_filter": "refused", "refusal": "refused"}
_LINKS = {"image_url": "url", "video_url": "url", "audio_url": "url", "file": "file_url"}


class Completions(Request):
    path_pattern = re.compile(r"/v1/chat/completions")
    _has_asked_for_usage = False

    @property
    def offers_tools(self) -> bool:
        return bool(self.body.get("tools") or self.body.get("functions"))

    @property
    def output_limit(self) -> int | None:
        return max(count(self.body, name) for name in _LIMITS) or None

    def limit_output(self, tokens: int) -> None:
        """Sets the limit under the name that the server takes.

        OpenAI's newer models refuse the old name, and many other servers ignore the new one.
        """
        usual = "max_completion_tokens" if re.match(r"gpt-\d|o\d", self.model) else "max_tokens"
        names = [name for name in _LIMITS if self.body.get(name)] or [usual]
        self.change(**dict.fromkeys(names, tokens))

    def ask_for_usage(self) -> None:
        options = inner(self.body, "stream_options")
        if self.is_streamed and not options.get("include_usage"):
            self.change(stream_options=options | {"include_usage": True})
            self._has_asked_for_usage = True

    def is_for_the_meter(self, event: Json) -> bool:
        return self._has_asked_for_usage and bool(event.get("usage")) and not event.get("choices")

    def make_room(self) -> bool:
        """Removes the limit on output.

        vLLM refuses a prompt that leaves less room than `max_tokens`, and without a limit uses what is left.
        """
        if not self.output_limit:
            return False
        self.change(**dict.fromkeys(_LIMITS))
        return True

    def ways_out(self) -> Iterator[str]:
        yield from (key for key in _SEARCHES if self.body.get(key) not in (None, False, []))
        kinds = (tool.get("type", "function") for tool in objects(self.body.get("tools")))
        yield from (f"the tool {kind}" for kind in kinds if kind not in ("function", "custom"))
        for message in objects(self.body.get("messages")):
            for part in filter(_may_be_a_link, objects(message.get("content"))):
                links = (inner(part, key).get(name, part.get(key)) for key, name in _LINKS.items())
                is_linked_file = str(inner(part, "file").get("file_data")).startswith("http")
                if is_linked_file or any(map(is_fetched, links)):
                    yield "a picture or file by its URL"

    def results(self) -> list[Entry]:
        messages = since_last(objects(self.body.get("messages")), "role", "assistant")
        return [
            Entry("result", text_of(message.get("content")), id=str(message.get("tool_call_id")))
            for message in messages
            if message.get("role") == "tool"
        ]

    def read(self, event: Json) -> None:
        answer = self.answer
        if event.get("error"):
            answer.failure = failures.of_event(event)
            return
        answer.model = str(event.get("model") or "") or answer.model
        for choice in objects(event.get("choices")):
            self._read_choice(choice)
        if has_count(usage := inner(event, "usage"), "prompt_tokens"):
            self._count(usage)
        if isinstance(tier := event.get("service_tier"), str):
            answer.terms.conditions["service_tier"] = tier

    def _read_choice(self, choice: Json) -> None:
        answer = self.answer
        number = count(choice, "index")
        said = inner(choice, "delta") or inner(choice, "message")
        answer.has_begun = True
        if reasoning := said.get("reasoning_content") or said.get("reasoning"):
            answer.add((number, "reasoning"), "reasoning", reasoning)
        if text := text_of(said.get("content")) or said.get("refusal"):
            answer.add((number, "text"), "text", text)
        for position, call in enumerate(objects(said.get("tool_calls"))):
            function = inner(call, "function") or inner(call, "custom")
            place = (number, count(call, "index") if "index" in call else position)
            arguments = function.get("arguments") or function.get("input")
            answer.add(place, "call", arguments, function.get("name"), call.get("id"))
        if said.get("refusal"):
            answer.stop = "refused"
        if choice.get("finish_reason") or "message" in choice:
            answer.is_complete = True
            answer.stop = _STOPS.get(str(choice.get("finish_reason")), answer.stop)

    def _count(self, usage: Json) -> None:
        details = inner(usage, "prompt_tokens_details")
        prompt = count(usage, "prompt_tokens")
        read = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
        written = count(details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens")
        # Some servers leave the reasoning out of the completion, and have it only in the total.
        output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt)
        self.answer.usage = Usage(max(prompt - read - written, 0), output, read, written)
        self.answer.is_counted = self.answer.is_complete


def _may_be_a_link(part: Json) -> bool:
    return not part.keys().isdisjoint(_LINKS)
