"""Reads the rubrics of a task.md folder, and finds a section of its Markdown.

The rubrics are in rubrics.json, or under the heading Rubrics as a list, a table, YAML or prose.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.scoring.scores import number

if TYPE_CHECKING:
    from markdown_it.token import Token
    from markdown_it.tree import SyntaxTreeNode

_MOST = 32
_OPERATORS = (">=", ">", "<=", "<", "==", "!=")
_TITLE = r"((the|evaluation|grading|scoring|task) )?rubrics?"
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---[ \t]*$", re.DOTALL | re.MULTILINE)
_START_OF_DATA = re.compile(r"- +(id|description|type):|\[\s*\{|\{\s*\"|rubrics:")
_DATA_LANGUAGES = ("", "yaml", "yml", "json", "jsonc", "json5")
_CHECK_BOX = re.compile(r"^\[[ xX]\] ")
_HTML_ITEM = re.compile(r"<li\b[^<>]*>((?:(?!</?li\b).)*)", re.DOTALL | re.IGNORECASE)
_BULLET = re.compile(r"(?m)^\s*[\u2022\u25e6\u25aa\u2013]\s*")
_NO_RUBRIC = re.compile(r"\W*(none|n/a|tbd|todo)\W*", re.IGNORECASE)
_NAMED = re.compile(r"(?:`([\w.-]+)`|\*\*([\w.-]+):?\*\*|(\w+_[\w.-]+))(?: ?:|(?<=:\*\*)) +(.+)")
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_COLUMNS = {
    **dict.fromkeys(("id", "name"), "id"),
    **dict.fromkeys(("description", "criterion", "criteria"), "description"),
    **{key: key for key in ("metric", "operator", "threshold", "source_contains")},
}

# A line that only looks like a heading, such as **Rubrics**, ranks below every real one.
_LEVEL_OF_A_LABEL = 7
_HTML_HEADING = re.compile(r"<h([1-6])\b[^>]*>(.*?)</h\1>", re.IGNORECASE)
_LABEL = re.compile(r"(\*\*|__)[^*_]+\1:?|<(b|strong)>[^<]+</\2>:?|#+[^#]+#*")
# These may stand around a title: tags, an anchor, a link's address and a remark in brackets.
_AROUND_A_TITLE = re.compile(r"<[^<>]*>|\{[^{}]*\}|\([^()]*\)|&\w+;")
_LONGEST_TITLE = 200


def read_rubrics(folder: Path, brief: str) -> list[dict[str, Any]]:
    """Returns the task's rubrics, each with an `id` of its own and a `description`.

    One that can be checked also has `metric`, `operator` and `threshold`, or `contains`.
    """
    file = folder / "rubrics.json"
    if file.is_file():
        listed = _loaded(file, read_text(file))
    else:
        file = folder / "task.md"
        listed = _in_brief(file, brief)
    listed = listed.get("rubrics") if isinstance(listed, dict) else listed
    if not isinstance(listed, list) or len(listed) > _MOST:
        raise UserError(f"{file}: the rubrics must be a list of at most {_MOST}")
    rubrics: dict[str, dict[str, Any]] = {}
    for place, entry in enumerate(listed, 1):
        rubric = _rubric(file, place, entry)
        # Results are stored by id, so a rubric that repeats one would hide the other's.
        while rubric["id"] in rubrics:
            rubric["id"] += f"_{place}"
        rubrics[rubric["id"]] = rubric
    return list(rubrics.values())


def _in_brief(file: Path, brief: str) -> Any:
    front = _FRONT_MATTER.match(brief)
    if front and re.search(r"(?m)^rubrics:", front[1]):
        return _loaded(file, front[1])
    text = textwrap.dedent(section(brief, _TITLE))
    found = _blocks(text)
    for block in found:
        if block.type == "fence" and block.info.strip().lower() in _DATA_LANGUAGES:
            return _loaded(file, block.content)
    lines = text.split("\n")
    for block in found:
        start, _ = block.map or (0, 0)
        if _START_OF_DATA.match("\n".join(lines[start : start + 2]).lstrip()):
            return _loaded(file, block.content if block.type == "code_block" else "\n".join(lines[start:]))
    return [entry for block in found for entry in _entries(block)] or _in_prose(found)


def _entries(block: "SyntaxTreeNode") -> Iterator[str | dict[str, str]]:
    """Yields each item of a list, and each row of a table."""
    if block.type in ("bullet_list", "ordered_list"):
        yield from filter(None, (_CHECK_BOX.sub("", _text(item)) for item in block.children))
    elif block.type == "blockquote":
        yield from (entry for inner in block.children for entry in _entries(inner))
    elif block.type == "table":
        yield from _rows(block)
    elif block.type == "html_block" and not block.content.lstrip().startswith("<!--"):
        items = _HTML_ITEM.findall(block.content)
        yield from (" ".join(re.sub(r"<[^<>]*>", " ", item).split()) for item in items)
    elif block.type == "paragraph":
        # These are the bullets of a word processor, which Markdown doesn't know.
        yield from (" ".join(item.split()) for item in _BULLET.split(block.children[0].content)[1:])


def _rows(table: "SyntaxTreeNode") -> Iterator[str | dict[str, str]]:
    rows = (node for node in table.walk() if node.type == "tr")
    header, *body = ([_text(cell) for cell in row.children] for row in rows)
    keys = [_COLUMNS.get(title.strip("`*_").lower()) for title in header]
    for cells in body:
        entry = {key: cell.strip("`*") for key, cell in zip(keys, cells, strict=True) if key and cell}
        is_check = entry.get("operator") in _OPERATORS and _NUMBER.fullmatch(entry.get("threshold", ""))
        # A bound such as "under 5 s" is for the agent to read, and no check.
        is_prose = not is_check and entry.keys() & {"metric", "operator", "threshold"}
        yield entry if entry and not is_prose else ": ".join(filter(None, cells))


def _in_prose(found: list["SyntaxTreeNode"]) -> list[str]:
    """Finds the rubrics of a section that has no list: each lower heading is one, or else each paragraph."""
    has_headings = any(block.type == "heading" for block in found)
    rubrics: list[str] = []
    for block in found:
        if block.type == "heading" or (block.type == "paragraph" and not has_headings):
            rubrics.append(_text(block))
        elif block.type == "paragraph" and rubrics:
            rubrics[-1] += f": {_text(block)}"
    return [rubric for rubric in rubrics[:_MOST] if rubric and not _NO_RUBRIC.fullmatch(rubric)]


def _text(node: "SyntaxTreeNode") -> str:
    return " ".join(word for inner in node.walk() if inner.type == "inline" for word in inner.content.split())


def _loaded(file: Path, text: str) -> Any:
    from sciworld_lib.config.yaml_text import YamlError, parse_yaml

    try:
        return parse_yaml(text.expandtabs())
    except YamlError as error:
        raise UserError(f"{file}: the rubrics are neither JSON nor YAML ({error}); quote > and >=") from None


def _rubric(file: Path, place: int, entry: Any) -> dict[str, Any]:
    if isinstance(entry, str) and (named := _NAMED.fullmatch(entry)):
        entry = {"id": named[1] or named[2] or named[3], "description": named[4]}
    elif isinstance(entry, str):
        entry = {"description": entry}
    if not isinstance(entry, dict):
        raise UserError(f"{file}: rubric {place} has no id or description")
    name = str(entry.get("id") or f"rubric_{place}")
    rubric: dict[str, Any] = {"id": name, "description": str(entry.get("description") or "")}
    # The check's keys may stand in a table of their own.
    keys = {key: v for one in entry.values() if isinstance(one, dict) for key, v in one.items()} | entry
    if keys.keys() & {"operator", "threshold"}:
        threshold = keys.get("threshold")
        if isinstance(threshold, str) and _NUMBER.fullmatch(threshold):
            threshold = int(threshold) if re.fullmatch(r"[-+]?\d{1,18}", threshold) else float(threshold)
        if number(threshold) is None or keys.get("operator") not in _OPERATORS:
            raise UserError(
                f"{file}: the rubric {name} needs a number as its threshold, and an operator in quotes, "
                f"one of {' '.join(_OPERATORS)}"
            )
        metric = str(keys.get("metric") or "combined_score")
        return rubric | {"metric": metric, "operator": str(keys["operator"]), "threshold": threshold}
    if texts := keys.get("source_contains"):
        rubric["contains"] = list(map(str, texts)) if isinstance(texts, list) else [str(texts)]
    return rubric


@dataclass(frozen=True)
class _Heading:
    """A heading, which takes the lines from `start` up to `end`, counted from 0."""

    title: str
    level: int
    start: int
    end: int


def _blocks(text: str) -> list["SyntaxTreeNode"]:
    """Returns the text's blocks as CommonMark and GitHub's tables have them. Inline marks stay as text."""
    from markdown_it.tree import SyntaxTreeNode

    return SyntaxTreeNode(_tokens(text)).children


def section(text: str, title: str) -> str:
    """Returns what stands under the first heading whose words match the pattern `title`, in any case."""
    headings = list(_headings(text, title))
    matching = (heading for heading in headings if _is_titled(heading.title, title))
    # A real heading outranks an earlier line that only looks like one.
    own = min(matching, key=lambda heading: heading.level == _LEVEL_OF_A_LABEL, default=None)
    if not own:
        return ""
    ends = (other.start for other in headings if other.start > own.start and other.level <= own.level)
    return "\n".join(text.split("\n")[own.end : next(ends, None)]).lstrip("\n").rstrip()


def _tokens(text: str) -> list["Token"]:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable("table").disable("inline")
    # A non-breaking space after a list's marker or a # looks like a space, and was meant as one.
    return parser.parse(text.replace("\xa0", " "))


def _headings(text: str, title: str) -> Iterator[_Heading]:
    tokens = _tokens(text)
    for index, token in enumerate(tokens):
        if not token.map:
            continue
        start, end = token.map
        if token.type == "heading_open" and token.level == 0:
            # An underline makes a heading of the whole paragraph above it, of which the last line is meant.
            lines = tokens[index + 1].content.split("\n")
            yield _Heading(lines[-1], int(token.tag[1]), start + len(lines) - 1, end)
        elif token.type == "html_block" and not token.content.lstrip().startswith("<!--"):
            for row, line in enumerate(token.content.split("\n"), start):
                if found := _HTML_HEADING.search(line[:_LONGEST_TITLE]):
                    yield _Heading(found[2], int(found[1]), row, row + 1)
        elif token.type == "paragraph_open" and token.level == 0:
            line = tokens[index + 1].content.partition("\n")[0].strip()
            if _LABEL.fullmatch(line) or _is_titled(line, title):
                level = len(line) - len(line.lstrip("#"))
                yield _Heading(line, level or _LEVEL_OF_A_LABEL, start, start + 1)


def _is_titled(heading: str, title: str) -> bool:
    """Compares only the words, so that a number, an emoji or emphasis makes no difference."""
    if len(heading) > _LONGEST_TITLE:
        return False
    words = re.findall(r"[^\W\d_]+", _AROUND_A_TITLE.sub(" ", heading))
    return bool(re.fullmatch(title, " ".join(words), re.IGNORECASE))
