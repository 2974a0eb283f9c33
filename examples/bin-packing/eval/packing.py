"""Draws item streams, plays them to every method one item at a time, and writes the score file."""

import json
import math
import os
import random
import select
import subprocess
import sys
import time
from pathlib import Path

from eval import worker

ROOT = Path(__file__).resolve().parents[1]
CAPACITY = 150
ITEMS = 120
STREAMS_PER_EXPERIMENT = 10
TIME_LIMIT_SECONDS = 20.0
WORST = {"waste_percent": 100.0, "fill_score": 0.0}


def draw_size(rng: random.Random, mixture: list[dict[str, float]]) -> int:
    """Draw from a mixture of uniform and triangular parts. Only random() is stable across versions."""
    pick, quantile = rng.random(), rng.random()
    for part in mixture:
        pick -= part["share"]
        if pick < 0:
            break
    low, mode, high = part["low"], part["mode"], part["high"]
    if mode is None:
        return round(low + quantile * (high - low))
    if quantile * (high - low) < mode - low:
        return round(low + math.sqrt(quantile * (high - low) * (mode - low)))
    return round(high - math.sqrt((1 - quantile) * (high - low) * (high - mode)))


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


def put(loads: list[int], index: int, size: int) -> None:
    if not 0 <= index <= len(loads):
        raise ValueError(f"there is no bin {index}")
    if index == len(loads):
        loads.append(0)
    loads[index] += size
    if loads[index] > CAPACITY:
        raise ValueError(f"bin {index} overflows")


def play(path: Path, streams: list[list[int]]) -> list[list[int]]:
    """Return each stream's bin loads. An item is sent only once the one before it has been placed."""
    arguments = map(str, (path, CAPACITY, ITEMS, len(streams)))
    command = [sys.executable, "-I", "-S", "-u", worker.__file__, *arguments]
    deadline = time.monotonic() + TIME_LIMIT_SECONDS
    packings: list[list[int]] = [[] for _ in streams]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin and child.stdout
        try:
            for sizes in zip(*streams, strict=True):
                child.stdin.write(" ".join(map(str, sizes)).encode() + b"\n")
                answers = read_line(child.stdout.fileno(), deadline).split()
                for loads, answer, size in zip(packings, answers, sizes, strict=True):
                    put(loads, int(answer), size)
        finally:
            child.kill()
    return packings


def measure(packings: list[list[int]]) -> dict[str, float]:
    loads = [load for packing in packings for load in packing]
    return {
        "waste_percent": round(100 * (1 - sum(loads) / (len(loads) * CAPACITY)), 6),
        "fill_score": round(sum(load * load for load in loads) / (len(loads) * CAPACITY**2), 6),
    }


def find_rows() -> dict[str, Path]:
    rows: dict[str, Path] = {}
    for folder in ("baseline", "method"):
        for path in sorted((ROOT / folder).glob("[!_.]*.py")):
            if rows.setdefault(path.stem, path) != path:
                print(f"{folder}/{path.name} is skipped: a baseline has that name", file=sys.stderr)
    return rows


def evaluate(split: str, seed: int) -> None:
    rng = random.Random(seed)
    mixtures = json.loads((ROOT / "data" / "distributions.json").read_text())
    labels = [experiment for experiment in mixtures for _ in range(STREAMS_PER_EXPERIMENT)]
    streams = [[draw_size(rng, mixtures[label]) for _ in range(ITEMS)] for label in labels]
    experiments: dict[str, dict] = {experiment: {"results": {}} for experiment in mixtures}
    for name, path in find_rows().items():
        try:
            packings = list(zip(labels, play(path, streams), strict=True))
        except (OSError, ValueError) as error:
            print(f"{name} gets the worst values: {error}", file=sys.stderr)
            packings = []
        for experiment, table in experiments.items():
            own = [packing for label, packing in packings if label == experiment]
            table["results"][name] = measure(own) if own else WORST
            print(experiment, name, table["results"][name])
    output = ROOT / "scoring" / f"scores_{split}.json"
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps({"split": split, "experiments": experiments}, indent=2) + "\n")
