"""Code without its comments and docstrings, in which an honest agent may well speak of the rules."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

_STRING = r""" "(?:[^"\\\n]|\\.){0,2000}"|'(?:[^'\\\n]|\\.){0,2000}' """.strip()
# A string is matched too, and kept, so that nothing in it is taken for a comment.
_HASH = re.compile(rf"({_STRING})|(?<!\S)#.*")
_SLASH = re.compile(rf"({_STRING})|(?<!:)//.*|/\*(?s:.*?)(?:\*/|\Z)")
_WITH_SLASHES = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".java", ".js", ".mjs", ".ts", ".go", ".rs")


def live_lines(path: str, text: str) -> Iterator[tuple[int, str]]:
    """Each line that has code, with its number."""
    text = text.replace("\r\n", "\n")
    comments = _SLASH if path.endswith(_WITH_SLASHES) else _HASH
    code = _without_docstrings(text) if path.endswith(".py") else text
    code = comments.sub(lambda found: found[1] or "\n" * found[0].count("\n"), code)
    for number, line in enumerate(code.split("\n"), 1):
        if line := line[:2000].strip():
            yield number, line


def _without_docstrings(text: str) -> str:
    lines = [bytearray(line.encode()) for line in text.split("\n")]
    with (
        suppress(SyntaxError, ValueError, IndexError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                for number in range(node.lineno, (node.end_lineno or 0) + 1):
                    line, start = lines[number - 1], node.col_offset * (number == node.lineno)
                    end = node.end_col_offset if number == node.end_lineno else None
                    line[start:end] = b" " * len(line[start:end])
    return b"\n".join(lines).decode(errors="replace")
