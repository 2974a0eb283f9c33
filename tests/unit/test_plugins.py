"""Plugins are found by entry point, and no other code knows their names."""

import ast
import hashlib
import re

import pytest
from support.project import ROOT

from sciworld_lib.agents.relocation import relocate
from sciworld_lib.config import plugins
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.plugins import BACKEND_ABILITIES, CLIS, STRATEGIES
from sciworld_lib.errors import UserError
from sciworld_lib.images.image import _installation
from sciworld_lib.tasks.formats.registry import FORMATS

# Each kind of plugin has its names, and the words by which code speaks of one.
KINDS = [
    (set(CLIS), "cli|agent"),
    (set(BACKEND_ABILITIES), "backend|runtime|container"),
    (set(STRATEGIES), "strategy|policy"),
    ({*FORMATS, *(kind.name for kind in FORMATS.values())}, "format"),
]
_NODES = (ast.Compare, ast.Match, ast.Tuple, ast.List, ast.Set, ast.Dict)


def texts(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def uses_of_names(code):
    """Yields the line of each comparison with a plugin's name, and of each list of several names."""
    for node in ast.walk(ast.parse(code)):
        if not isinstance(node, _NODES):
            continue
        for names, words in KINDS:
            if isinstance(node, ast.Compare):
                sides = [node.left, *node.comparators]
                if texts(sides) & names and any(re.search(f"({words})\\W*$", ast.unparse(s)) for s in sides):
                    yield node.lineno
            elif isinstance(node, ast.Match) and re.search(f"({words})\\W*$", ast.unparse(node.subject)):
                if texts(ast.walk(node)) & names:
                    yield node.lineno
            elif isinstance(node, ast.Tuple | ast.List | ast.Set | ast.Dict):
                found = texts(node.keys if isinstance(node, ast.Dict) else node.elts) & names
                # These two are everyday keys and words too.
                if len(found) > 1 and found != {"paper", "command"}:
                    yield node.lineno


@pytest.mark.parametrize(
    "code",
    [
        'agent.cli == "paper"',
        'run["agent"] != "command"',
        'sweep.backend in ("docker", "podman")',
        'KEYS = {"codex": 1, "pi": 2}',
        'spec.format == "Harbor"',
        'match strategy:\n case "tree": pass',
    ],
)
def test_the_search_for_names_finds_one(code):
    assert list(uses_of_names(code))


def test_no_code_compares_or_lists_the_names_of_plugins():
    files = [path for path in (ROOT / "sciworld_lib").rglob("*.py") if "template" not in path.parts]
    quoted = [f"{quote}{name}{quote}" for names, _ in KINDS for name in names for quote in "'\""]
    codes = {path: path.read_text() for path in files}
    naming = [path for path in files if any(name in codes[path] for name in quoted)]
    assert naming and [f"{path}:{line}" for path in naming for line in uses_of_names(codes[path])] == []


@pytest.mark.parametrize(
    "change",
    [
        {"backend": "kubernetes"},
        {"agents": {"a": {"cli": "aider"}}},
        {"agents": {"a": {"cli": "tuner", "strategy": "mcts"}}},
    ],
)
def test_a_name_that_is_not_installed_is_refused(tmp_path, change):
    with pytest.raises(UserError, match="Any other needs the package that adds it"):
        load_sweep({"papers": ["2502.13759"], "agents": {"p": {"cli": "paper"}}} | change, tmp_path)


def test_a_broken_plugin_stops_only_a_sweep_that_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(plugins.addresses()["sciworld.agents"], "broken", "no_such_module:Cli")
    assert load_sweep({"papers": ["2502.13759"], "agents": {"p": {"cli": "paper"}}}, tmp_path).clis == ()
    with pytest.raises(UserError, match="'broken' can't be loaded from no_such_module:Cli"):
        load_sweep({"papers": ["2502.13759"], "agents": {"p": {"cli": "broken"}}}, tmp_path)


def test_another_packages_cli_changes_only_the_images_that_hold_it(monkeypatch):
    class Other(plugins.Cli):
        is_model_cli = True
        installation = "from_npm other"

    before = _installation(("gemini", "pi"))
    monkeypatch.setattr(plugins, "Other", Other, raising=False)
    monkeypatch.setitem(plugins.addresses()["sciworld.agents"], "other", f"{plugins.__name__}:Other")
    assert _installation(("gemini", "pi")) == before
    assert _installation(("pi", "other")).endswith(
        "install_other() {\n    from_npm other\n}\n\ninstall_pi\ninstall_other\n\n"
    )


def test_each_cli_names_the_folder_that_moves_with_a_workspace(tmp_path):
    old, new = (hashlib.sha256(path).hexdigest() for path in (b"/w/old", b"/w/new"))
    for name in ("-w-old", "--w-old--", old):
        (tmp_path / name).mkdir()
    (tmp_path / old / "chat.json").write_text(f'["{old}", "/w/old", "-w-old"]')
    relocate(tmp_path, {"/w/old": "/w/new"})
    assert {path.name for path in tmp_path.iterdir()} == {"-w-new", "--w-new--", new}
    assert (tmp_path / new / "chat.json").read_text() == f'["{new}", "/w/new", "-w-old"]'
