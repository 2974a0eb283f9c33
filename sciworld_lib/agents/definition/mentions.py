"""Scans a script for the modules, paths and programs that it names."""

import ast
import re
import warnings
from dataclasses import dataclass, field

_PATH = re.compile(r"[\w.+@*-]*(?:/[\w.+@*-]*)+|[\w+@*-]+(?:\.[\w-]+)+")
_MODULE_OPTION = re.compile(r"""(?<![\w-])-m["']?[\s,]+["']?([A-Za-z_][\w.]*)""")
_INLINE_IMPORT = re.compile(r"\b(?:from|import) +([A-Za-z_][\w.]*)")
_COMMAND = re.compile(
    r"(?m)(?:^|[;&|(`]|\b(?:exec|env|then|else|do)\s)\s*(?:\w+=\S*\s+)*([\w.+-]+)(?![\w=/])"
)
_COMMENT = re.compile(r"(?m)^\s*(#|//).*")
_DOTTED = re.compile(r"[A-Za-z_][\w.]*")
_IMPORTERS = ("import_module", "__import__", "run_module")


@dataclass
class Mentions:
    """The names in a script. A relative import keeps its dots, and in a path * is a computed part."""

    modules: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)


def in_text(text: str, *, is_shell: bool) -> Mentions:
    """Scans a script in any language, or a configuration."""
    text = _COMMENT.sub("", text)
    found = Mentions(_MODULE_OPTION.findall(text), _PATH.findall(text))
    if is_shell:
        found.modules += _INLINE_IMPORT.findall(text)
        found.programs += _COMMAND.findall(text)
    return found


def in_python(text: str) -> Mentions:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        # The agent's Python may be newer than ours.
        return in_text(text, is_shell=True)
    found = Mentions(_MODULE_OPTION.findall(_COMMENT.sub("", text)))
    nodes = list(ast.walk(tree))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        match node:
            case ast.Import(names=names):
                found.modules += [alias.name for alias in names]
            case ast.ImportFrom(module=module, names=names, level=level):
                package = "." * level + (f"{module}." if module else "")
                found.modules += [package + alias.name for alias in names]
            case ast.Call(func=function, args=[first, *_]) if ast.unparse(function).endswith(_IMPORTERS):
                found.modules += _imported_by_name(first)
            case ast.JoinedStr():
                found.paths += _paths_in(_pattern(node))
            case ast.Constant(value=str(value)) if id(node) not in docstrings:
                found.paths += _paths_in(value)
    return found


def _pattern(text: ast.JoinedStr) -> str:
    return "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in text.values)


def _imported_by_name(argument: ast.expr) -> list[str]:
    """Returns the module that a call imports. For a name such as f"tools.{name}", that is all of `tools`."""
    if isinstance(argument, ast.JoinedStr):
        package = _pattern(argument).partition("*")[0].rpartition(".")[0]
        return [f"{package}.*"] if package else []
    name = str(argument.value) if isinstance(argument, ast.Constant) else ""
    return [name] if _DOTTED.fullmatch(name) else []


def _paths_in(text: str) -> list[str]:
    """Returns the words that look like paths. A word by itself counts, as it may be a folder's name."""
    return [text] if re.fullmatch(r"[\w-]+", text) else _PATH.findall(text)
