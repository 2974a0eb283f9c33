"""The rubrics of a task.md folder: in rubrics.json, or under the heading Rubrics as a list or as YAML."""

import re
from pathlib import Path
from typing import Any

import yaml

from sciworld_lib.config.reading import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.scoring.scores import number

_MOST = 32
_OPERATORS = (">=", ">", "<=", "<", "==", "!=")
_LINE = re.compile(r"(?m)^ {0,3}(?:(?P<fence>```|~~~).*|(?P<level>#+)[ \t]*(?P<title>.*))$")
_FENCED = re.compile(r"(?s)(?:```|~~~)[^\n]*\n(.*?)(?:```|~~~)")
_ITEM = re.compile(r"(?m)^ ?(?:[-*+]|\d+[.)])[ \t]+(.+(?:\n {2,}\S.*)*)")
_NAMED = re.compile(r"(?:`([\w.-]+)`|\*\*([\w.-]+)\*\*|(\w+_[\w.-]+)) ?: +(.+)")


def section(text: str, title: str) -> str:
    """What stands under a heading of any level and case. A comment in a block of code is no heading."""
    start, level, is_code = None, 0, False
    for line in _LINE.finditer(text):
        is_code ^= bool(line["fence"])
        if is_code or line["fence"]:
            continue
        if start is None and line["title"].strip("*_:# \t\xa0").lower() == title.lower():
            start, level = line.end(), len(line["level"])
        elif start is not None and len(line["level"]) <= level:
            return text[start : line.start()].strip()
    return "" if start is None else text[start:].strip()


def read_rubrics(folder: Path, brief: str) -> list[dict[str, Any]]:
    """Each has `id`, `description` and maybe a check: `metric`, `operator`, `threshold`, or `contains`."""
    file, text = folder / "task.md", section(brief, "Rubrics")
    if (folder / "rubrics.json").is_file():
        listed = _loaded(file := folder / "rubrics.json", read_text(file).expandtabs())
    elif fenced := _FENCED.search(text):
        listed = _loaded(file, fenced[1])
    elif re.match(r"- +(id|description|type):|\[\s*\{", text):
        listed = _loaded(file, text)
    else:
        listed = [" ".join(item.split()) for item in _ITEM.findall(text)]
    listed = listed.get("rubrics") if isinstance(listed, dict) else listed
    if not isinstance(listed, list) or len(listed) > _MOST:
        raise UserError(f"{file}: the rubrics must be a list of at most {_MOST}")
    return [_rubric(file, place, entry) for place, entry in enumerate(listed, 1)]


def _loaded(file: Path, text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(getattr(error, "problem", error)).split())
        raise UserError(f"{file}: the rubrics are neither JSON nor YAML ({reason}); quote > and >=") from None


def _rubric(file: Path, place: int, entry: Any) -> dict[str, Any]:
    if isinstance(entry, str):
        named = _NAMED.fullmatch(entry)
        entry = (
            {"id": named[1] or named[2] or named[3], "description": named[4]}
            if named
            else {"description": entry}
        )
    if not isinstance(entry, dict):
        raise UserError(f"{file}: rubric {place} has no id or description")
    name = str(entry.get("id") or f"rubric_{place}")
    rubric: dict[str, Any] = {"id": name, "description": str(entry.get("description") or "")}
    # The check's keys may stand in a table of their own.
    keys = {key: v for one in entry.values() if isinstance(one, dict) for key, v in one.items()} | entry
    if keys.keys() & {"operator", "threshold"}:
        threshold = keys.get("threshold")
        if isinstance(threshold, str) and re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", threshold):
            threshold = float(threshold)
        if number(threshold) is None or keys.get("operator") not in _OPERATORS:
            raise UserError(
                f"{file}: the rubric {name} needs a number as its threshold, and an operator in quotes, "
                f"one of {' '.join(_OPERATORS)}"
            )
        metric = str(keys.get("metric") or "combined_score")
        return rubric | {"metric": metric, "operator": keys["operator"], "threshold": threshold}
    if texts := keys.get("source_contains"):
        return rubric | {"contains": [str(text) for text in (texts if isinstance(texts, list) else [texts])]}
    return rubric
