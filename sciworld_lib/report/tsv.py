"""Values as the fields of a TSV file."""

import csv
import io
from collections.abc import Iterable
from functools import lru_cache

from sciworld_lib.text import one_line


def tsv_line(values: Iterable[object]) -> str:
    return "\t".join(map(_field, values)) + "\n"


def number_field(value: float) -> str:
    return f"{value + 0.0:.12g}"


@lru_cache(maxsize=2**14)
def text_field(value: str) -> str:
    text, quoted = one_line(value, limit=2000), io.StringIO()
    # A spreadsheet would run it as a formula.
    text = f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
    csv.writer(quoted, delimiter="\t", lineterminator="").writerow([text] if text else [])
    return quoted.getvalue()


def _field(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return number_field(value)
    return text_field(",".join(value) if isinstance(value, list) else str(value))
