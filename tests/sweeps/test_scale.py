"""The short form of scripts/scale-benchmark."""

import subprocess
import sys

import pytest
from support.project import ROOT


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
