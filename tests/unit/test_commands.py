"""The table of the commands: its reference page, what it loads, and a plugin's command."""

import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import sciworld
from sciworld_lib.commands.application import app
from sciworld_lib.config import plugins

ROOT = Path(__file__).parents[2]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_the_reference_page_is_that_of_the_commands():
    generated = python(ROOT / "scripts/commands-reference", "--print")
    assert (ROOT / "docs/commands.md").read_text() == generated, "Run scripts/commands-reference."


@pytest.mark.parametrize(
    "code", ["import sciworld", "from sciworld_lib.commands.application import run; run(['--help'])"]
)
def test_the_help_and_the_package_load_no_command(code):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    loaded = set(python("-c", f"{listing}\n{code}").splitlines()[-1].split())
    assert "sciworld_lib" in loaded
    assert not loaded & {"pandas", "pydantic", "yaml", "snakemake", "rich", "sciworld_lib.records"}


def test_the_package_has_every_name_that_it_exports():
    functions = [name for name in sciworld.__all__ if name not in ("SNAKEFILE", "__version__")]
    assert [getattr(sciworld, name).__name__ for name in functions] == functions
    assert set(functions) <= set(dir(sciworld))
    assert not hasattr(sciworld, "doctor")


def test_a_plugin_adds_a_command_and_a_broken_one_stops_no_other(tmp_path, monkeypatch):
    (tmp_path / "greeter.py").write_text(
        'def greet(name: str):\n    """Say hello."""\n    print("Hello,", name)\n'
    )
    monkeypatch.syspath_prepend(tmp_path)
    added = {"greet": "greeter:greet", "broken": "greeter:missing"}
    monkeypatch.setitem(plugins.addresses(), "sciworld.commands", added)
    assert CliRunner().invoke(app, ["greet", "Ada", "--org", ""]).output == "Hello, Ada\n"
    listed = CliRunner().invoke(app, ["--help"]).output
    assert "Say hello." in listed and "broken" not in listed
    assert "can't be loaded" in str(CliRunner().invoke(app, ["broken"]).exception)
