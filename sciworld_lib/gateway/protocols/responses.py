"""OpenAI's responses."""

import json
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
    text_of,
)
from sciworld_lib.records.turns import Entry, Usage

# The agent runs these tools itself, or they only search its other tools.
_OWN_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search", "computer")
_WEB_TOOLS = ("web_search", "mcp")
_STOPS = {"max_output_tokens": "cut_off", "content_filter": "refused"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Request):
    path_pattern = re.compile(r"/v1/responses(/compact|/input_tokens)?")

    @property
    def is_free(self) -> bool:
        return self.path.endswith("/input_tokens")

    @property
    def offers_tools(self) -> bool:
        return bool(self._tools())

    @property
    def output_limit(self) -> int | None:
        return count(self.body, "max_output_tokens") or None

    def limit_output(self, tokens: int) -> None:
        if not self.path.endswith("/compact"):
            self.change(max_output_tokens=tokens)

    def set_temperature(self, temperature: float) -> None:
        if not self.path.endswith("/compact"):
            self.change(temperature=temperature)

    def ways_out(self) -> Iterator[str]:
        kinds = (str(tool.get("type")) for tool in self._tools())
        yield from (f"the tool {kind}" for kind in kinds if kind.startswith(_WEB_TOOLS))
        for item in self._items():
            parts = (item, inner(item, "output"), *objects(item.get("content")), *objects(item.get("output")))
            if any(is_fetched(part.get(key)) for part in parts for key in ("image_url", "file_url")):
                yield "a picture or file by its URL"

    def unmetered(self) -> Iterator[str]:
        for tool in self._tools():
            kind = str(tool.get("type") or "function")
            is_own_shell = kind == "shell" and inner(tool, "environment").get("type", "local") == "local"
            if not kind.startswith((*_OWN_TOOLS, *_WEB_TOOLS)) and not is_own_shell:
                yield f"the tool {kind}"
        # A stored prompt brings tools of its own.
        yield from (key for key in ("background", "prompt") if self.body.get(key))

    @property
    def length(self) -> int:
        """The number of items in the conversation."""
        return len(self._items())

    def insert_prompt(self, place: int, text: str) -> None:
        """Adds a message of the user's after so many items."""
        items = self._items()
        prompt = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
        self.change(input=[*items[:place], prompt, *items[place:]])

    def _items(self) -> list[Json]:
        return objects(self.body.get("input"))

    def _tools(self) -> list[Json]:
        """Lists all tools, including those that an item of the input brings or that a namespace holds."""
        found = [tool for holder in (self.body, *self._items()) for tool in objects(holder.get("tools"))]
        return found + [tool for namespace in found for tool in objects(namespace.get("tools"))]

    def results(self) -> list[Entry]:
        found = []
        for item in reversed(self._items()):
            kind = str(item.get("type"))
            if kind.endswith("_call_output"):
                found.append(Entry("result", text_of(item.get("output")), id=str(item.get("call_id"))))
            elif kind.endswith("_call") or item.get("role") == "assistant":
                break
        return found[::-1]

    def read(self, event: Json) -> None:
        answer = self.answer
        match event:
            case {"type": "error"}:
                answer.failure = failures.of_event(event)
            case {"type": "response.output_item.done"}:
                self._add_item(inner(event, "item"))
            case {"type": str(kind), "response": dict(response)}:
                self._read_response(response, is_last=kind in _LAST_EVENTS)
            case {"type": str(), "delta": str(piece)}:
                answer.pass_over(piece)
            case {"output": list()}:
                self._read_response(event, is_last=True)
            case {"error": dict()}:
                answer.failure = failures.of_event(event)

    def _read_response(self, response: Json, *, is_last: bool) -> None:
        answer = self.answer
        answer.model = str(response.get("model") or "") or answer.model
        if response.get("error"):
            answer.failure = failures.of_event(response)
        else:
            answer.has_begun = True
        if not is_last:
            return
        if not answer.entries():
            for item in objects(response.get("output")):
                self._add_item(item)
        answer.is_complete = not answer.failure
        answer.stop = _STOPS.get(str(inner(response, "incomplete_details").get("reason")), answer.stop)
        if has_count(usage := inner(response, "usage"), "input_tokens"):
            details = inner(usage, "input_tokens_details")
            read = count(details, "cached_tokens")
            written = count(details, "cache_write_tokens")
            fresh = max(count(usage, "input_tokens") - read - written, 0)
            answer.usage = Usage(fresh, count(usage, "output_tokens"), read, written)
            answer.is_counted = True
        if isinstance(tier := response.get("service_tier"), str):
            answer.terms.conditions["service_tier"] = tier

    def _add_item(self, item: Json) -> None:
        answer = self.answer
        kind = str(item.get("type"))
        place = object()
        if kind == "message":
            parts = objects(item.get("content"))
            refusals = [str(part.get("refusal")) for part in parts if part.get("type") == "refusal"]
            answer.stop = "refused" if refusals else answer.stop
            answer.add(place, "text", "\n".join(refusals) or text_of(parts))
        elif kind == "reasoning":
            answer.add(place, "reasoning", text_of(item.get("summary")) or text_of(item.get("content")))
        elif kind.endswith("_call"):
            given = item.get("arguments") or item.get("input") or item.get("action") or item.get("operation")
            arguments = given if isinstance(given, str) else json.dumps(given or {})
            answer.add(
                place, "call", arguments, item.get("name") or kind, item.get("call_id") or item.get("id")
            )
        if kind == "web_search_call" and inner(item, "action").get("type", "search") == "search":
            answer.terms.counts["web_searches"] = answer.terms.counts.get("web_searches", 0) + 1
