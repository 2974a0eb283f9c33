"""Adds and removes one item in a YAML text, and leaves every other character as it is.

A library that loads a text and dumps it again would indent it anew, join its wrapped lines, and take the
comments that follow a removed item with it. So the parser only says where each value stands, and the text is
spliced there. The caller should parse the result, since an anchor may carry the change to other places.
"""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from sciworld_lib.config.validation import without_schema
from sciworld_lib.config.yaml_text import Unquoted, parse_yaml

# This is what may follow an item that ends its line.
_REST_OF_LINE = re.compile(r"[ \t]*(?P<comma>,?)[ \t]*(?:#.*)?(?=\n|\Z)")


def with_item(text: str, path: Sequence[str], value: Any, key: str | None = None) -> str:
    """Adds a value to the list at `path`, or under `key` to the mapping there. A missing one is made."""
    document = _Document(text)
    if collection := document.own_collection(path):
        return document.appended(collection, value, key)
    old = value_at(parse_yaml(text), path)
    return document.rewritten(path, [*(old or []), value] if key is None else (old or {}) | {key: value})


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """Replaces the value at `path`, or adds it."""
    return _Document(text).rewritten(path, value)


def without_item(text: str, path: Sequence[str], key: str | int) -> str:
    """Removes an index from the list at `path`, or a key from the mapping there."""
    document = _Document(text)
    collection = document.own_collection(path)
    if collection and not collection.child("<<"):
        return document.removed(
            collection, collection.items[key] if isinstance(key, int) else collection[key]
        )
    left = value_at(parse_yaml(text), path)
    del left[key]
    return document.rewritten(path, left)


def without_empty(text: str, path: Sequence[str]) -> str:
    """Removes the key at `path` if its value is empty, and if no comment, anchor or `<<` needs it."""
    document = _Document(text)
    parent = document.own_collection(path[:-1])
    node = document.own_collection(path)
    if not parent or not node or node.items or node.anchor or parent.child("<<"):
        return text
    if not parent.is_flow and "#" in text[node.item_start : document.line_end(node.end)]:
        return text
    return document.removed(parent, node)


def value_at(values: Any, path: Sequence[str]) -> Any:
    for key in path:
        values = (values or {}).get(key)
    return values


@dataclass(eq=False)
class _Node:
    """Says where a value stands in the text."""

    event: Any
    start: int
    end: int
    key: "_Node | None" = None
    items: list["_Node"] = field(default_factory=list)

    @property
    def anchor(self) -> str | None:
        return str(self.event.anchor) if self.event.anchor else None

    @property
    def is_collection(self) -> bool:
        return isinstance(self.event, yaml.CollectionStartEvent)

    @property
    def is_flow(self) -> bool:
        return self.is_collection and bool(self.event.flow_style)

    @property
    def item_start(self) -> int:
        return (self.key or self).start

    def child(self, key: str) -> "_Node | None":
        return next((one for one in self.items if one.key and one.key.event.value == key), None)

    def __getitem__(self, key: str) -> "_Node":
        found = self.child(key)
        assert found
        return found


class _Dumper(yaml.SafeDumper):
    """Writes no anchors, and writes a word that stood without quotes in the same way."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> Any:
        if isinstance(data, Unquoted):
            tag = self.resolve(yaml.ScalarNode, data, (True, False))  # type: ignore[no-untyped-call]
            return yaml.ScalarNode(tag, str(data))
        return super().represent_data(data)


def _dumped(value: Any, *, is_flow: bool | None) -> str:
    return yaml.dump(
        value, Dumper=_Dumper, default_flow_style=is_flow, sort_keys=False, width=math.inf, allow_unicode=True
    ).rstrip("\n")


class _Document:
    def __init__(self, text: str) -> None:
        self._text = text
        events = yaml.parse(text, yaml.BaseLoader)
        self._root = self._node(next(one for one in events if isinstance(one, yaml.NodeEvent)), events)

    def _node(self, event: Any, events: Iterator[Any]) -> _Node:
        start = event.start_mark.index
        # A folded or literal text ends only after the empty lines below it.
        node = _Node(event, start, start + len(self._text[start : event.end_mark.index].rstrip()))
        if not node.is_collection:
            return node
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            item = self._node(inner, events)
            if isinstance(event, yaml.MappingStartEvent):
                key = item
                item = self._node(next(events), events)
                item.key = key
            node.items.append(item)
        assert inner.end_mark
        node.end = inner.end_mark.index if node.is_flow else node.items[-1].end
        return node

    def own_collection(self, path: Sequence[str]) -> _Node | None:
        """Returns the list or the mapping at `path`, unless it is missing or comes from an anchor."""
        node, rest = self._deepest(path)
        return node if node.is_collection and not rest else None

    def _deepest(self, path: Sequence[str]) -> tuple[_Node, Sequence[str]]:
        """Follows the path as far as the text spells it out, and returns that node with the path's rest."""
        node = self._root
        while path and (child := node.child(path[0])):
            node = child
            path = path[1:]
        return node, path

    def rewritten(self, path: Sequence[str], value: Any) -> str:
        """Gives `path` a value of its own, in place of one that it takes from an anchor."""
        node, rest = self._deepest(path)
        values = parse_yaml(self._text)
        for depth in range(len(path) - 1, len(path) - len(rest), -1):
            value = (value_at(values, path[:depth]) or {}) | {path[depth]: value}
        if rest and node.is_collection:
            return self.appended(node, value, rest[0])
        if rest:
            return self._spliced(
                node.start, node.end, f"{{<<: *{node.anchor}, {self._flow(value, rest[0])}}}"
            )
        anchor = f"&{node.anchor} " if node.is_collection and node.anchor else ""
        return self._spliced(self._after_colon(node), node.end, f" {anchor}{self._flow(value)}")

    def appended(self, collection: _Node, value: Any, key: str | None) -> str:
        if not collection.items:
            return self._spliced(collection.end - 1, collection.end - 1, self._flow(value, key))
        last = collection.items[-1]
        end = self.line_end(last.end)
        if not collection.is_flow:
            item = self._block(value, key)
            return self._spliced(end, end, "\n" + textwrap.indent(item, self._indent(collection, last)))
        if not (rest := self._rest_of_own_line(last)):
            return self._spliced(last.end, last.end, f", {self._flow(value, key)}")
        line = f"{self._indent(collection, last)}{self._flow(value, key)}{rest['comma']}"
        return self._spliced(last.end, end, f"{'' if rest['comma'] else ','}{rest[0]}\n{line}")

    def removed(self, collection: _Node, item: _Node) -> str:
        """Removes an item, with the comment on its own line."""
        rest = self._rest_of_own_line(item)
        index = collection.items.index(item)
        if collection.is_flow and not rest:
            return self._removed_inside_a_line(collection, index)
        first_line = self._line_start(self._beginning(collection, item))
        text = self._spliced(first_line - 1, self.line_end(item.end), "")
        if not collection.is_flow and len(collection.items) == 1:
            place = self._after_colon(collection)
            if collection.anchor:
                place = collection.start + len(f"&{collection.anchor}")
            return f"{text[:place]} {'{}' if item.key else '[]'}{text[place:]}"
        if collection.is_flow and rest and index and not rest["comma"]:
            before = collection.items[index - 1].end
            return text[:before] + re.sub(r"^[ \t]*,", "", text[before:])
        return text

    def _removed_inside_a_line(self, collection: _Node, index: int) -> str:
        item = collection.items[index]
        if comma := re.compile(r"\s*,[ \t]*").match(self._text, item.end):
            return self._spliced(item.item_start, comma.end(), "")
        before = collection.items[index - 1].end if index else item.item_start
        has_comment = "#" in self._text[before : item.item_start]
        return self._spliced(item.item_start if has_comment else before, item.end, "")

    def _block(self, value: Any, key: str | None) -> str:
        """Writes an item of an indented collection. A new list gets a line for each of its values."""
        if key is None:
            return f"- {self._flow(value)}"
        if isinstance(value, list) and value:
            return "\n  ".join([f"{key}:", *(self._block(one, None) for one in value)])
        return _dumped({key: value}, is_flow=None)

    def _flow(self, value: Any, key: str | None = None) -> str:
        """Writes an item on one line. A file that is JSON stays so."""
        item = [value] if key is None else {key: value}
        if self._root.is_flow:
            return json.dumps(without_schema(item), ensure_ascii=False)[1:-1]
        return _dumped(item, is_flow=True)[1:-1]

    def _beginning(self, collection: _Node, item: _Node) -> int:
        """Returns where an item begins, with its key or its dash."""
        if collection.is_flow or item.key:
            return item.item_start
        dashes = re.finditer(r"(?m)^ *-(?=\s)", self._text[: item.start])
        return max(dash.end() for dash in dashes) - 1

    def _indent(self, collection: _Node, item: _Node) -> str:
        beginning = self._beginning(collection, item)
        return " " * (beginning - self._line_start(beginning))

    def _rest_of_own_line(self, item: _Node) -> re.Match[str] | None:
        """Matches what follows an item, if no other value shares its lines."""
        is_first = not self._text[self._line_start(item.item_start) : item.item_start].strip()
        return _REST_OF_LINE.match(self._text, item.end) if is_first else None

    def _after_colon(self, node: _Node) -> int:
        assert node.key
        return self._text.index(":", node.key.end) + 1

    def _line_start(self, index: int) -> int:
        return self._text.rfind("\n", 0, index) + 1

    def line_end(self, index: int) -> int:
        return (self._text + "\n").index("\n", index)

    def _spliced(self, start: int, end: int, new: str) -> str:
        return self._text[:start] + new + self._text[end:]
