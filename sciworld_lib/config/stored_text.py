"""The text of a stored sweep. It is JSON with a line for each paper, so a job parses only its own paper."""

import json
from dataclasses import is_dataclass
from typing import Any

_PAPERS = ', "papers": {\n'
_END = "\n}}"


def encoded(values: dict[str, Any]) -> str:
    """Writes the values, with `papers` last. There is no other line break, as JSON escapes those in texts."""
    others = {name: value for name, value in values.items() if name != "papers"}
    lines = (f"{_json(paper_id)}: {_json(paper)}" for paper_id, paper in values["papers"].items())
    return _json(others).removesuffix("}") + _PAPERS + ",\n".join(lines) + _END


def decoded(text: bytes, only_paper: str | None = None) -> Any:
    """Reads the values. With `only_paper`, the other papers are left out if the text has a line for each."""
    start = text.find(f"\n{_json(only_paper)}: ".encode()) if only_paper else -1
    if start < 0:
        return json.loads(text)
    line = text[start : text.index(b"\n", start + 1)].removesuffix(b",")
    return json.loads(text[: text.index(b"\n")] + line + _END.encode())


_json = json.JSONEncoder(default=lambda value: vars(value) if is_dataclass(value) else str(value)).encode
