"""enter.sh makes and mends a workspace's virtual environment, and keeps its packages wherever it can."""

import os
import subprocess
import sys

import pytest
from support.project import ROOT


def run(home, script, python=sys.executable, options=""):
    env = {"HOME": str(home), "PATH": os.defpath, "SCIWORLD_PYTHON": python, "SCIWORLD_VENV_OPTIONS": options}
    command = ["bash", ROOT / "sciworld_lib/sandboxes/enter.sh", "bash", "-ec", script]
    home.mkdir(exist_ok=True)
    return subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)


def enter(home, script, python=sys.executable):
    return run(home, script, python).returncode


@pytest.mark.parametrize("options", ["", "--system-site-packages"])
def test_a_new_environments_python_finds_what_it_would_in_one_of_the_module_venv(tmp_path, options):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", *options.split(), theirs / ".venv"])
    look = "python -c 'import sys, sysconfig as s; print(sys.prefix, sys.path, s.get_paths())'"
    said = [run(home, look, options=options).stdout.replace(str(home), "~") for home in (ours, theirs)]
    assert said[0] == said[1] and "\n~/.venv " in said[0]
    assert not (ours / ".venv/bin/activate.csh").exists(), "the module was used"


def test_any_shell_can_activate_a_new_environment_whatever_its_path(tmp_path):
    home = tmp_path / "it's $a & é"
    script = """sh -euc 'PATH=/nowhere; . .venv/bin/activate; . .venv/bin/activate
        echo "$PATH"; deactivate; echo "$PATH${VIRTUAL_ENV:-}"'"""
    assert run(home, script).stdout.splitlines()[1:] == [f"{home}/.venv/bin:/nowhere", "/nowhere"]


def test_an_environment_that_lost_its_python_keeps_its_packages_also_past_a_broken_machine(tmp_path):
    assert (
        enter(tmp_path, "touch $(echo .venv/lib/python3*/site-packages)/installed.py; rm -r .venv/bin") == 0
    )
    assert enter(tmp_path, ":", python="/bin/false") == 126
    assert enter(tmp_path, "python -c 'import installed'") == 0


@pytest.mark.parametrize(
    "wreck",
    [
        "rm -rf .venv/lib .local .venv/bin/python; touch .venv/lib",
        "rm -rf .venv/lib .local; mkdir -p .local/sciworld/uv",
    ],
)
def test_a_command_starts_after_a_wreck_of_the_environment(tmp_path, wreck):
    assert enter(tmp_path, wreck) == 0
    assert enter(tmp_path, ".venv/bin/python -c ''") == 0
    assert sorted(os.listdir(tmp_path)) == [".local", ".venv"]
