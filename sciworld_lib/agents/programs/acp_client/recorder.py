"""Turns the agent's updates into the events of its trajectory."""

from __future__ import annotations

import re
import time
from typing import Any

from .events import LONGEST_TEXT, QUIET_SECONDS, as_text, emit, inner, objects

_TEXTS = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
_KEPT_UPDATES = ("plan", "usage_update", "current_mode_update")


class Recorder:
    """Joins the agent's updates into whole events. A text comes in pieces, and a secret could span two."""

    def __init__(self) -> None:
        self._kind = ""
        self._text = ""
        self._calls: dict[str, dict[str, Any]] = {}  # These have not ended.
        self._shown: dict[str, Any] = {}  # This is the input with which each of them was last printed.
        self._ended: set[str] = set()
        self._alive_at = 0.0

    @property
    def has_open_calls(self) -> bool:
        return bool(self._calls)

    def take(self, update: dict[str, Any]) -> None:
        kind = str(update.get("sessionUpdate"))
        if kind in _TEXTS:
            self._take_piece(_TEXTS[kind], as_text(inner(update, "content").get("text", "")))
        elif kind in ("tool_call", "tool_call_update"):
            self.take_call(update, is_new=kind == "tool_call")
        elif kind in _KEPT_UPDATES:
            emit("update", update=update)

    def take_call(self, update: dict[str, Any], *, is_new: bool = False) -> None:
        identity = str(update.get("toolCallId"))
        # Some models use an id again.
        if identity in self._ended and not is_new:
            return
        self._ended.discard(identity)
        self._end_text()
        call = self._calls.setdefault(identity, {"name": _name_of(update)})
        call.update({key: value for key, value in update.items() if value not in (None, {}, [])})
        if call.get("status") in ("completed", "failed"):
            self._show(identity)
            emit("result", **self._naming(identity), status=call["status"], text=_output_of(call))
            del self._calls[identity], self._shown[identity]
            self._ended.add(identity)
        elif call.get("status") == "in_progress" and "rawInput" in call:
            self._show(identity)

    def show_calls(self) -> None:
        """Prints the calls that are under way. An agent need not say when a call's input is complete."""
        for identity, call in self._calls.items():
            if "rawInput" in call or call.get("status") == "in_progress":
                self._show(identity)

    def flush(self) -> None:
        self._end_text()
        for identity in self._calls:
            self._show(identity)

    def _take_piece(self, kind: str, piece: str) -> None:
        if not piece:
            return
        if kind != self._kind:
            self._end_text()
        self._kind = kind
        self._text += piece[: LONGEST_TEXT - len(self._text)]
        if time.monotonic() - self._alive_at > QUIET_SECONDS:
            self._alive_at = time.monotonic()
            emit("alive")

    def _end_text(self) -> None:
        if self._text.strip():
            emit(self._kind, text=self._text)
        self._text = ""

    def _show(self, identity: str) -> None:
        """Prints a call once, and again only if its input has changed since."""
        call = self._calls[identity]
        given = call.get("rawInput")
        if identity in self._shown and self._shown[identity] == given:
            return
        self._shown[identity] = given
        if len(as_text(given)) == LONGEST_TEXT:
            given = as_text(given)
        emit("call", **self._naming(identity), title=as_text(call.get("title", "")), input=given)

    def _naming(self, identity: str) -> dict[str, Any]:
        """A call without an input has only its title to show, so it is named by its kind alone."""
        call = self._calls[identity]
        name = call["name"] if "rawInput" in call else ""
        return {"id": identity, "kind": str(call.get("kind", "other")), "name": name}


def _name_of(call: dict[str, Any]) -> str:
    """Finds the tool's name. The protocol has no field for it, but it is often the call's first title."""
    name = str(inner(call, "_meta").get("toolName") or call.get("title", ""))
    return name if re.fullmatch(r"[\w.:-]{1,100}", name) else ""


def _output_of(call: dict[str, Any]) -> str:
    parts = []
    for item in objects(call.get("content")):
        if item.get("type") == "diff":
            parts.append(f"{item.get('path')}\n{item.get('newText')}")
        elif "text" in inner(item, "content"):
            parts.append(as_text(item["content"]["text"]))
    return as_text("\n".join(parts) or call.get("rawOutput", ""))
