"""Plays series to every method one value at a time, and writes the score file."""

import json
import math
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import eval.worker

ROOT = Path(__file__).resolve().parents[1]
PERIOD = 12
WARM_UP = 36
TIME_LIMIT_SECONDS = 20.0
ERROR_CAP = 10.0
HIT_LIMIT = 0.5
WORST = {"mase": ERROR_CAP, "hit_rate": 0.0}


def read_line(descriptor: int, deadline: float) -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        remaining = deadline - time.monotonic()
        if remaining <= 0 or not select.select([descriptor], [], [], remaining)[0]:
            raise TimeoutError("out of time")
        if not (chunk := os.read(descriptor, 4096)):
            raise ChildProcessError("the method crashed")
        line += chunk
    return line


def play(path: Path, series: list[list[float]]) -> list[tuple[float, ...]]:
    """Return each series' forecasts of its second value onwards. A value is sent only once it is forecast."""
    arguments = map(str, (path, PERIOD, len(series)))
    command = [sys.executable, "-I", "-S", "-u", eval.worker.__file__, *arguments]
    deadline = time.monotonic() + TIME_LIMIT_SECONDS
    steps = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin and child.stdout
        try:
            for values in list(zip(*series, strict=True))[:-1]:
                child.stdin.write(" ".join(map(str, values)).encode() + b"\n")
                forecasts = list(map(float, read_line(child.stdout.fileno(), deadline).split()))
                if len(forecasts) != len(series) or not all(map(math.isfinite, forecasts)):
                    raise ValueError("a forecast is not one finite number")
                steps.append(forecasts)
        finally:
            child.kill()
    return list(zip(*steps, strict=True))


def scaled_errors(values: list[float], forecasts: tuple[float, ...]) -> list[float]:
    """Absolute errors after the warm-up, in units of the mean change over one period."""
    changes = [abs(values[i] - values[i - PERIOD]) for i in range(PERIOD, len(values))]
    scale = math.fsum(changes) / len(changes)
    return [min(abs(values[i] - forecasts[i - 1]) / scale, ERROR_CAP) for i in range(WARM_UP, len(values))]


def measure(errors: list[float]) -> dict[str, float]:
    return {
        "mase": round(math.fsum(errors) / len(errors), 6),
        "hit_rate": round(sum(error <= HIT_LIMIT for error in errors) / len(errors), 6),
    }


def find_rows() -> dict[str, Path]:
    rows: dict[str, Path] = {}
    for folder in ("baseline", "method"):
        for path in sorted((ROOT / folder).glob("[!_.]*.py")):
            if rows.setdefault(path.stem, path) != path:
                print(f"{folder}/{path.name} is skipped: a baseline has that name", file=sys.stderr)
    return rows


def evaluate(split: str, source: Path) -> None:
    lines = [line.split(",") for line in source.read_text().splitlines() if not line.startswith("#")]
    labels = [line[0] for line in lines]
    series = [list(map(float, line[1:])) for line in lines]
    experiments: dict[str, dict] = {label: {"results": {}} for label in labels}
    for name, path in find_rows().items():
        errors: dict[str, list[float]] = {label: [] for label in labels}
        try:
            for label, values, forecasts in zip(labels, series, play(path, series), strict=True):
                errors[label] += scaled_errors(values, forecasts)
        except (OSError, ValueError) as error:
            print(f"{name} gets the worst values: {error}", file=sys.stderr)
        for experiment, table in experiments.items():
            table["results"][name] = measure(errors[experiment]) if errors[experiment] else WORST
            print(experiment, name, table["results"][name])
    output = ROOT / "scoring" / f"scores_{split}.json"
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps({"experiments": experiments}, indent=2) + "\n")
