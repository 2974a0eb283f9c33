"""Which of a source's eval/ and scripts/ files a set of entry files needs (docs/workspaces.md)."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from sciworld_lib.environments.source import Source

_MAX_SCANNED = 2_000_000
_REFERENCE = re.compile(r"scripts/[A-Za-z0-9_./-]+")
_USES_METHOD = re.compile(
    r"(?<![\w.])method/[\w./-]+\.(py|sh)\b|-m\s+method\.\w|^\s*(import|from)\s+method\b", re.MULTILINE
)
_NEVER_FILES = {"evaluate_test.sh", "run.sh", "reproduce.sh"}
_NEVER_FOLDERS = {"hardening", "redteam"}


def visible_eval(source: Source) -> list[str]:
    """eval/train and all of eval/ that it imports, but never eval/test."""
    kept = [*source.files("eval/train"), *source.files("eval/__init__.py")]
    seen = {"test", "train", "__init__"}
    for path in kept:
        for name in sorted(set(_imports(_syntax(source, path))) - seen):
            seen.add(name)
            kept += list(source.files(f"eval/{name}")) or source.files(f"eval/{name}.py")
    return kept


def needed_scripts(source: Source, entries: Iterable[str], refuse: Callable[[str, bool], bool]) -> list[str]:
    """The files of scripts/ that the entries lead to.

    `refuse` is asked of each, with whether it was named itself or only through its folder.
    """
    skipped = {"downloads", "node_modules"}
    scanned = [p for p in entries if p.endswith((".py", ".sh", ".bash")) and not skipped & set(p.split("/"))]
    kept: dict[str, None] = {}
    for path in scanned:
        for reference in _references(source, path):
            for file in source.files(reference):
                *folders, name = file.split("/")
                if file in kept or name in _NEVER_FILES or _NEVER_FOLDERS & set(folders):
                    continue
                if not refuse(file, file == reference):
                    kept[file] = None
                    scanned.append(file)
    return list(kept)


def launches_method(source: Source, path: str) -> bool:
    text = _text(source, path)
    return path == "scripts/method.sh" or text is None or bool(_USES_METHOD.search(text))


def _text(source: Source, path: str) -> str | None:
    file = source.root / path
    return file.read_text("utf-8-sig", errors="replace") if file.stat().st_size <= _MAX_SCANNED else None


def _syntax(source: Source, path: str) -> list[ast.AST]:
    if not path.endswith(".py"):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(_text(source, path) or "")))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _imports(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        modules = []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [node.module] if node.module else []
            if node.level or node.module == "eval":
                modules += [alias.name for alias in node.names]
        for module in modules:
            parts = module.split(".")
            yield from parts[:2] if parts[0] == "eval" else parts[:1]


def _references(source: Source, path: str) -> Iterator[str]:
    if path.endswith(".py"):
        nodes = _syntax(source, path)
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = (
            node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
        )
        texts = [constant for constant in constants if isinstance(constant, str)]
        if "scripts" in texts:
            yield from (f"scripts/{name}" for name in _children(source, "scripts") if name in texts)
        text = "\n".join(texts)
    else:
        text = re.sub(r"(?m)^\s*#.*", "", _text(source, path) or "")
        if path.startswith("scripts/"):
            folder = str(PurePosixPath(path).parent)
            for name in _children(source, folder):
                if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text):
                    yield f"{folder}/{name}"
    for reference in _REFERENCE.findall(text):
        parts = PurePosixPath(reference.rstrip(".")).parts
        candidates = ("/".join(parts[:end]) for end in range(len(parts), 1, -1))
        if ".." not in parts and (found := next(filter(source.resolved, candidates), None)):
            yield found


def _children(source: Source, folder: str) -> list[str]:
    return sorted(path.name for path in (source.root / folder).glob("*"))
