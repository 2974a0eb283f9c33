"""Paper ids."""

import re

_ARXIV = re.compile(
    r"(?:arxiv:\s*|(?:https?://)?(?:\w+\.)?arxiv\.org/(?:abs|pdf|html)/|(?:https?://doi\.org/)?10\.48550/arxiv\.)?"
    r"(?P<month>\d{3,4})[.,](?P<number>\d{1,5})(?:v\d+)?(?:\.pdf)?/?(?:[?#].*)?",
    re.IGNORECASE | re.ASCII,
)


def arxiv_id(text: str) -> str | None:
    """The plain id in any spelling of one, with the zeros that a spreadsheet dropped put back."""
    match = _ARXIV.fullmatch(text.strip())
    if not match:
        return None
    month = match["month"].zfill(4)
    digits = 5 if month >= "1501" else 4
    if not "01" <= month[2:] <= "12" or len(match["number"]) > digits:
        return None
    return f"{month}.{match['number'].ljust(digits, '0')}"
