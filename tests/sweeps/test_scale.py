"""The short cuts that a large sweep takes give what the long way gives."""

import subprocess
import sys

import pytest
from support.papers import submit
from support.project import ROOT, shell_agent


def test_a_folder_that_changes_after_it_was_compared_is_noticed(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs()
    project.sweep("--dry-run")
    (project.folder / "toy/baseline/plain.txt").write_text("0")
    assert "sw redo" in project.sweep("--dry-run", status=1)


@pytest.mark.testbed
def test_the_benchmark_measures_a_small_sweep():
    command = [
        sys.executable,
        ROOT / "scripts/scale-benchmark",
        "--papers",
        "2",
        "replan",
        "status",
        "stream",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert not done.stderr and len(done.stdout.splitlines()) == 5, done.stdout + done.stderr
