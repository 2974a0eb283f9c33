"""The visible evaluator. For a problem of your own, rewrite `problem` and `score`."""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path


def problem(rng):
    weights = [[rng.randint(1, 40) * scale for scale in (1, 3, 9)] for _ in range(40)]
    limits = [sum(column) // share for column, share in zip(zip(*weights), (6, 4, 3))]  # noqa: B905
    return {"values": [rng.randint(10, 60) for _ in weights], "weights": weights, "limits": limits}


def score(given, answer):
    """Higher is better. Work it out here, and never take the program's word for it."""
    if len(set(answer)) < len(answer) or not set(answer) <= set(range(len(given["values"]))):
        raise ValueError("an item is unknown, or is taken twice")
    for index, limit in enumerate(given["limits"]):
        if sum(given["weights"][item][index] for item in answer) > limit:
            raise ValueError(f"limit {index} is exceeded")
    return sum(given["values"][item] for item in answer) / sum(given["values"])


def main(seed):
    parser = argparse.ArgumentParser()
    parser.add_argument("--program_path", required=True)
    parser.add_argument("--results_dir", type=Path, required=True)
    options, _ = parser.parse_known_args()
    rng, scores, verdict = random.Random(seed), [], {"correct": True}
    try:
        for given in [problem(rng) for _ in range(5)]:
            # In a process of its own, where it can't change how it is scored.
            command = [sys.executable, options.program_path]
            printed = subprocess.check_output(command, input=json.dumps(given), text=True, timeout=10)
            scores.append(score(given, json.loads(printed)))
    except (subprocess.SubprocessError, ValueError, TypeError) as error:
        scores, verdict = [0.0], {"correct": False, "message": str(error)}
    options.results_dir.mkdir(parents=True, exist_ok=True)
    (options.results_dir / "metrics.json").write_text(
        json.dumps({"combined_score": sum(scores) / len(scores)})
    )
    (options.results_dir / "correct.json").write_text(json.dumps(verdict))


if __name__ == "__main__":
    main(seed=1)
