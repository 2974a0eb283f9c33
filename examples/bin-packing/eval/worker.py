"""The child process: holds one Packer per stream, and answers each line of sizes with a line of bins."""

import os
import sys
import types


def main(path: str, capacity: int, count: int, streams: int) -> None:
    # The protocol moves to private descriptors, so that a method's print() goes to stderr.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    module = sys.modules["candidate"] = types.ModuleType("candidate")
    module.__file__ = path
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), vars(module))
    packers = [module.Packer(capacity, count) for _ in range(streams)]
    for line in requests:
        bins = [packer.place(int(size)) for packer, size in zip(packers, line.split(), strict=True)]
        answers.write(" ".join(map(repr, bins)) + "\n")
        answers.flush()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
