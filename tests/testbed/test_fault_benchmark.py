"""The short form of scripts/fault-benchmark."""

import subprocess
import sys

from support.project import ROOT


def test_random_faults_lose_and_repeat_nothing():
    options = ["--faults", "50", "--long-pause", "0", "--slurm"]
    options += ["--agents", "codex", "steps", "--repeats", "1", "--modes", "innovate"]
    command = [sys.executable, ROOT / "scripts/fault-benchmark", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and "\n0 sweeps whose tables differ" in done.stdout, done.stdout + done.stderr
