"""Runs a Harbor task's verifier, and makes a score file of its reward."""

from __future__ import annotations

import encodings.utf_8_sig  # noqa: F401  (A later import could read what the agent has put in its place.)
import errno
import json
import math
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

SCRIPT = "/tests/test.sh"
TASK = Path(__file__).with_name("task.json")
LOGS = Path("/logs/verifier")
JSON = LOGS / "reward.json"
TEXT = LOGS / "reward.txt"
SYSTEMS_PROGRAMS = "/sciworld/programs"  # Only a writable system has this folder.
# Under -I, a neighbour can't be imported.
passed_on = runpy.run_path(str(Path(__file__).with_name("output.py")))["passed_on"]


def enter_the_system() -> None:
    """Puts the agent's changes to a writable system in place, and starts the task's service."""
    sys.path.append(SYSTEMS_PROGRAMS)
    from system import measurement, service, settings  # type: ignore[import-not-found]

    try:
        # The warden hears this, and does the work, so that it knows which files are the agent's.
        os.mkdir("/proc/sciworld/system")
    except OSError as error:
        if error.errno == errno.ENOENT:
            measurement.restore()
        elif error.errno != errno.EEXIST:
            sys.exit(f"the agent's system could not be restored: {error.strerror}")
    os.environ["HOME"] = "/root"
    service.start(settings()["service"])


def verify(task: dict[str, Any]) -> str:
    """Runs the verifier, and says how it ended."""
    # A folder that the agent left here could hold a reward.
    if LOGS.is_symlink() or LOGS.is_file():
        LOGS.unlink()
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir()
    if os.path.isdir(SYSTEMS_PROGRAMS):
        enter_the_system()
    os.makedirs(task["workdir"], exist_ok=True)
    # A pipe of our own, since a verifier that opens /dev/stderr may not open the runtime's.
    verifier = subprocess.Popen(
        ["bash", SCRIPT],
        cwd=task["workdir"],
        env={**os.environ, **task["env"]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    last = passed_on(verifier)
    return f"tests/test.sh exited with {verifier.wait()}" + (f" after '{last}'" if last else "")


def read_facts() -> dict[str, Any]:
    """Reads reward.json. AutoLab's has nulls and text, unlike Harbor's."""
    if not JSON.exists():
        return {}
    try:
        facts = json.loads(JSON.read_bytes())
    except ValueError as error:
        raise ValueError(f"{JSON} is not valid JSON ({error})") from None
    return facts if isinstance(facts, dict) else {"reward": facts}


def read_text() -> float:
    if not TEXT.exists():
        raise ValueError(f"neither {JSON} nor {TEXT.name} was written")
    value: Any = TEXT.read_text("utf-8-sig", errors="replace").strip()
    with suppress(ValueError):
        value = float(value)
    return finite(value, TEXT)


def read_scores() -> dict[str, Any]:
    """Makes the score file. The harness takes the mean of the rewards in its `_rewards`."""
    facts = read_facts()
    rewards = None
    if "reward" in facts:
        reward = finite(facts.pop("reward"), JSON)
    elif TEXT.exists() or not JSON.exists():
        reward = read_text()
    elif facts and all(isinstance(value, (int, float)) for value in facts.values()):
        rewards = {name: finite(value, JSON) for name, value in facts.items()}
        reward = next(iter(rewards.values()))
        facts = {}
    else:
        raise ValueError(f"{JSON} has no key named reward, only {', '.join(facts)[:100] or 'none'}")
    shown = {key.replace(":", ""): json.dumps(value)[:200] for key, value in list(facts.items())[:32]}
    scores = {"experiments": {"task": {"results": {"solution": {"reward": reward}}}}, "_task": shown}
    return {**scores, "_rewards": rewards} if rewards else scores


def finite(value: Any, file: Path) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not math.isfinite(value):
        raise ValueError(f"the reward in {file} is {json.dumps(value)[:60]}, which is no finite number")
    return value


def main() -> None:
    try:
        ending = verify(json.loads(TASK.read_bytes()))
    except OSError as error:
        sys.exit(f"tests/test.sh could not start: {error}")
    try:
        scores = read_scores()
    except ValueError as error:
        sys.exit(f"{error}; {ending}")
    Path("scoring").mkdir(exist_ok=True)
    Path("scoring/scores_train.json").write_text(json.dumps(scores, indent=2))


if __name__ == "__main__":
    main()
