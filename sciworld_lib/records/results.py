"""A final run's result.json, which spares the planner its journal."""

from typing import Any

from sciworld_lib.files.atomic import read_json
from sciworld_lib.records import journal
from sciworld_lib.records.layout import Record


def basis(record: Record, coefficients: str | None) -> dict[str, Any]:
    """What a result is made from. `coefficients` is their hash."""
    return {"journal": journal.size(record.journal), "coefficients": coefficients}


def current_result(record: Record, coefficients: str | None) -> dict[str, Any] | None:
    result = read_json(record.view("evaluate"))
    return result if result and result.get("basis") == basis(record, coefficients) else None
