"""Turns the files that users write into plain values: the sweep file and the sheet of papers."""

import csv
import io
import json
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded

MAX_BYTES = 4 * 2**20
# Each of these matches a JSON text too, so that nothing inside one is taken for a comment or a comma.
_JSON_TEXT = r'(?P<text>"(?:\\.|[^"\\])*+"?)'
_COMMENT = re.compile(rf"{_JSON_TEXT}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_JSON_TEXT}|,(?=\s*+[\]}}])")
_LISTS = ("submission", "prepare", "seeds")  # A cell of these columns may hold a list in JSON.
_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_text(path: Path, encoding: str | None = None) -> str:
    """Reads UTF-8, and unless `encoding` is given also the UTF-16 that Windows programs save."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. Is it the right file?")
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding or json.detect_encoding(content)).read()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json_object(path: Path, way_out: str) -> dict[str, Any]:
    return parse_json_object(read_text(path), str(path), way_out)


def parse_json_object(text: str, origin: str, way_out: str) -> dict[str, Any]:
    """Allows comments and trailing commas, as editors do. `way_out` ends the message about a damaged text."""
    for extra in (_COMMENT, _TRAILING_COMMA):
        # Line ends stay, so that an error names the right line.
        text = extra.sub(lambda found: found["text"] or "\n" * found[0].count("\n"), text)
    try:
        return guarded.parse_object(text.encode(), origin)
    except guarded.Refused as refusal:
        raise UserError(f"{refusal}. {way_out}") from None


def is_file_name(text: str) -> bool:
    """Tells whether a text is only a file's name, which as a prompt is a mistake."""
    return bool(re.fullmatch(r"\S+\.(md|txt)", text))


def read_yaml(path: Path, section: type | None = None) -> dict[str, Any]:
    """Reads a sweep file, or a file that has the keys of another `section` and may be empty."""
    from sciworld_lib.config.validation import converted
    from sciworld_lib.config.yaml_text import YamlError

    try:
        # Snakemake opens a sweep file too, and knows only UTF-8.
        values = _parsed(read_text(path, None if section else "utf-8-sig"))
    except YamlError as error:
        raise UserError(f"{path}, line {error.line}: {error}.") from None
    if values is None and section:
        return {}
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no keys.{'' if section else ' Start from config/cluster.yaml.'}")
    return dict(converted(values, section) if section else converted(values))


@lru_cache(maxsize=1)
def _parsed(text: str) -> Any:
    """Keeps the last text's values, since a controller reads its file twice. `converted` copies them."""
    from sciworld_lib.config.yaml_text import parse_yaml

    return parse_yaml(text)


def read_value(key: str, text: str) -> Any:
    """Parses a value of the command line. It gets its type once it stands among a sweep's values."""
    from sciworld_lib.config.yaml_text import YamlError, parse_yaml

    try:
        return parse_yaml(text)
    except YamlError as error:
        raise UserError(f"The value of {key} is not valid YAML: {error}. Put a text in quotes.") from None


def read_sheet(path: Path) -> dict[int, dict[str, Any]]:
    """Returns each paper's entry, by its line. What stands above the header row is passed over."""
    return parse_sheet(path, read_text(path))


def parse_sheet(path: Path, text: str) -> dict[int, dict[str, Any]]:
    tables = [table for delimiter in ",;\t" if (table := _below_header(path, text, delimiter))]
    if not tables:
        raise UserError(f"{path} has no header row with a column named id or path. Add one.")
    header, rows = max(tables, key=lambda table: len(table[0]))
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]}. Remove one.")
    papers = {}
    for line, row in rows.items():
        cells = {column: cell.strip() for column, cell in enumerate(row) if cell.strip()}
        if stray := [cell for column, cell in cells.items() if column >= len(header) or not header[column]]:
            raise UserError(
                f"{path}, line {line}: {stray[0]!r} is in a column with no name. "
                "Name the column, or put a value that holds a comma in quotes."
            )
        if cells:
            papers[line] = {header[column]: _typed(header[column], cell) for column, cell in cells.items()}
    return papers


def _below_header(path: Path, text: str, delimiter: str) -> tuple[list[str], dict[int, list[str]]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in row]
            if "id" in header or "path" in header:
                return header, {reader.line_num: row for row in reader}  # noqa: B035
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from None
    return None


def _typed(column: str, cell: str) -> Any:
    """Gives a cell the type of its key, in the spellings that spreadsheets have."""
    from sciworld_lib.config.paper import Paper
    from sciworld_lib.config.schema import schema_of
    from sciworld_lib.config.validation import types_of

    types = {"integer"} if column == "seeds" else types_of(schema_of(Paper)["properties"].get(column, {}))
    if column in _LISTS and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    if "integer" in types and (whole := re.fullmatch(r"(\d{1,9})(?:[.,]0{1,2})?", cell)):
        return int(whole[1])
    if column == "network" and cell.lower() not in _SWITCHES:
        return [host for host in re.split(r"""[\s,;'"\[\]]+""", cell) if host]
    if "boolean" in types:
        return _SWITCHES.get(cell.lower(), cell)
    if column == "submission":
        return [path for path in re.split(r"[\s,;\[\]]+", cell) if path]
    return cell
