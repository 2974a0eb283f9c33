"""The child process: holds one Forecaster per series, and answers each line of values with forecasts."""

import os
import sys
import types


def main(path: str, period: int, series: int) -> None:
    # The protocol moves to private descriptors, so that a method's print() goes to stderr.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    module = sys.modules["candidate"] = types.ModuleType("candidate")
    module.__file__ = path
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), vars(module))
    models = [module.Forecaster(period) for _ in range(series)]
    for line in requests:
        forecasts = [model.step(float(value)) for model, value in zip(models, line.split(), strict=True)]
        answers.write(" ".join(map(repr, forecasts)) + "\n")
        answers.flush()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
