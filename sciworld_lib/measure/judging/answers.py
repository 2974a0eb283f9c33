"""Reads the judge's answers. Nothing that is missing or unclear in one is guessed."""

import json
import re
from typing import Any

_THINKING = re.compile(r"(?s)^.*?</think>")
_FENCE = re.compile(r"(?s)```(?:json)?\s*(\{.*\})\s*```")


class Malformed(Exception):
    """Says what is wrong with an answer, in words that the judge is shown."""


def object_in(answer: str) -> dict[str, Any]:
    """Reads an answer that is one JSON object. An object amid prose may be quoted from the material."""
    text = answer.strip()
    if not text.startswith(("{", "```")):
        text = _THINKING.sub("", text).strip()
    fenced = _FENCE.fullmatch(text)
    try:
        found = json.loads(fenced[1] if fenced else text)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise Malformed("it is not one JSON object with nothing around it")
    return found


def entries(answer: dict[str, Any], name: str, *fields: str) -> list[dict[str, str]]:
    """Returns the answer's list `name`, each of whose entries must have these fields as texts."""
    listed = answer.get(name)
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise Malformed(f"it has no list of objects named {name}")
    # An empty text is often written as null.
    found = [
        {field: "" if entry.get(field) is None else entry[field] for field in fields} for entry in listed
    ]
    if not all(isinstance(value, str) for entry in found for value in entry.values()):
        raise Malformed(f"the fields {', '.join(fields)} of each entry must be texts")
    return found


def labels(answer: dict[str, Any], ids: list[str], allowed: tuple[str, ...]) -> list[dict[str, str]]:
    """Returns the answer's `labels` in the order of `ids`. It must have exactly one for each."""
    found = entries(answer, "labels", "id", "label", "quote")
    if sorted(entry["id"] for entry in found) != sorted(ids):
        raise Malformed(f"it must have exactly one label for each of {', '.join(ids)}")
    by_id = {entry["id"]: entry | {"label": entry["label"].strip().lower()} for entry in found}
    if any(entry["label"] not in allowed for entry in by_id.values()):
        raise Malformed(f"each label must be one of {', '.join(allowed)}")
    return [by_id[one] for one in ids]


def require_quote(quote: str, text: str, of: str) -> None:
    """Raises unless the text holds the quote. Only letters and digits count, since models tidy the rest."""
    pieces = [piece for piece in map(_letters, re.split(r"\.\.\.|…", quote)) if piece]
    whole = _letters(text)
    if not pieces or not all(piece in whole for piece in pieces):
        raise Malformed(f"the quote of {of} is not copied word for word from the text")


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
