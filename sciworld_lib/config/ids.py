"""Paper ids and modes, as people write them."""

import re

from sciworld_lib.config.run import MODES
from sciworld_lib.errors import UserError

_ARXIV = re.compile(
    r"(?:arxiv:\s*|(?:https?://)?(?:\w+\.)?arxiv\.org/(?:abs|pdf|html)/|(?:https?://doi\.org/)?10\.48550/arxiv\.)?"
    r"(?P<month>\d{3,4})[.,](?P<number>\d{1,5})(?:v\d+)?(?:\.pdf)?/?(?:[?#].*)?",
    re.IGNORECASE | re.ASCII,
)


def typed_id(text: str) -> str:
    """Returns the first arXiv id anywhere in a command's argument, or else a hand-made paper's name."""
    found = re.search(r"\d{4}\.\d{4,5}", text, re.ASCII) or re.fullmatch(r"[^\W_][\w.-]{0,99}", text.strip())
    if not found:
        raise UserError(f"{text!r} is no paper id. Give an arXiv id such as 2502.13759, or see `sw list`.")
    return found[0]


def typed_mode(text: str) -> str | None:
    word = text.strip().lower()
    if word == "scratch":
        return "innovate"
    return word if word in MODES else None


def arxiv_id(text: str) -> str | None:
    """Returns the plain id for any spelling of one, with the zeros that a spreadsheet dropped put back."""
    match = _ARXIV.fullmatch(text.strip())
    if not match:
        return None
    month = match["month"].zfill(4)
    digits = 5 if month >= "1501" else 4
    if not "01" <= month[2:] <= "12" or len(match["number"]) > digits:
        return None
    return f"{month}.{match['number'].ljust(digits, '0')}"
