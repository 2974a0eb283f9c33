"""Parses the YAML that users write, and leaves the meaning of each unquoted word open.

YAML 1.1 reads 12:00:00 as 43200, 010 as 8 and the label `no` as false. Here every scalar stays text, and
`validation.py` gives it the type that its key takes.
"""

import re
from typing import Any

import yaml

MAX_DEPTH = 32
_UNQUOTED = "unquoted"
_KNOWN_TAG = re.compile(rf"{_UNQUOTED}|tag:yaml\.org,2002:(str|int|float|bool|seq|map)")
_NULLS = ("", "~", "null", "Null", "NULL")
# A value's size is its characters plus this much. Aliases may add `_ALIAS_ALLOWANCE` to a text's size.
_SIZE_OF_A_VALUE = 32
_ALIAS_ALLOWANCE = 2**21


class Unquoted(str):
    """A word that stood without quotes, and so may be a number or a switch."""


class YamlError(Exception):
    """The text can't be read. `line` counts from 1."""

    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


def parse_yaml(text: str) -> Any:
    """Returns dicts, lists, texts and None. Raises YamlError."""
    try:
        root = _Composer(text).get_single_node()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise YamlError(f"{error.problem}{_hint(text, line)}", line + 1) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position)
        raise YamlError("it holds a control character; remove that", line + 1) from None
    except (ValueError, OverflowError):
        raise YamlError("a backslash begins no known escape; use single quotes", 1) from None
    return None if root is None else _value(root)


def _hint(text: str, line: int) -> str:
    """Names a cause that is easy to miss, on the line of an error or the one above. `line` counts from 0."""
    for number, content in enumerate(text.split("\n")[: line + 1]):
        if number >= line - 1 and "\xa0" in content:
            return f"; line {number + 1} has a non-breaking space, so type its spaces again"
        if number == line and content.lstrip(" ").startswith("\t"):
            return "; indent with spaces, not with tabs"
        if number == line and content.startswith("```"):
            return "; remove the ``` lines that were copied with the text"
    return ""


class _Composer(yaml.BaseLoader):
    """Refuses a text that is too deep or too large with its aliases written out, without writing them out."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._most = _ALIAS_ALLOWANCE + _SIZE_OF_A_VALUE * len(text)
        self._level = 0
        self._sizes: dict[yaml.Node, int] = {}
        self._depths: dict[yaml.Node, int] = {}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _UNQUOTED
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        too_deep = YamlError(f"it is nested more than {MAX_DEPTH} levels deep", line)
        if self._level > MAX_DEPTH:
            raise too_deep
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        assert node
        if not isinstance(event, yaml.AliasEvent):
            self._measure(node)
        elif node not in self._sizes:
            raise YamlError(f"the alias *{event.anchor} stands inside its own anchor", line)
        if self._depths[node] > MAX_DEPTH:
            raise too_deep
        if self._sizes[node] > self._most:
            raise YamlError("its aliases stand for far more values than any such file needs", line)
        return node

    def _measure(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode):
            self._sizes[node] = _SIZE_OF_A_VALUE + len(node.value)
            self._depths[node] = 0
            return
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
        self._sizes[node] = _SIZE_OF_A_VALUE + sum(self._sizes[child] for child in children)
        self._depths[node] = 1 + max((self._depths[child] for child in children), default=0)


def _value(node: yaml.Node) -> Any:
    if not _KNOWN_TAG.fullmatch(node.tag):
        raise _error(node, f"the tag {node.tag} is not known; put a text that begins with ! in quotes")
    if isinstance(node, yaml.MappingNode):
        return _mapping(node)
    if isinstance(node, yaml.SequenceNode):
        return [_value(child) for child in node.value]
    if node.tag == _Composer.DEFAULT_SCALAR_TAG:
        return node.value
    return None if node.value in _NULLS else Unquoted(node.value)


def _mapping(node: yaml.MappingNode) -> dict[str, Any]:
    """Builds a mapping. Its own keys outrank those that `<<` merges in, of which the first counts."""
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _error(key, "a key is a list or a mapping; put a text that begins with { or [ in quotes")
        if key.value in own:
            raise _error(key, f"the key {key.value!r} stands twice; remove or rename one")
        value = _value(child)
        if key.value != "<<" or key.tag != _UNQUOTED:
            own[key.value] = value
            continue
        # Versions of PyYAML differ in which of the two counts.
        if merged:
            raise _error(key, "<< stands twice; write one, as in <<: [*first, *second]")
        parts = value if isinstance(value, list) else [value]
        for part in parts:
            if not isinstance(part, dict):
                raise _error(key, "<< takes a mapping, or a list of them")
            merged = part | merged
    return merged | own


def _error(node: yaml.Node, problem: str) -> YamlError:
    return YamlError(problem, node.start_mark.line + 1)
