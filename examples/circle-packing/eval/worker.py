"""The child process: reads plates as JSON, and answers with the circles that a method packs into each."""

import json
import os
import sys
import types


def main(path: str) -> None:
    plates = json.load(sys.stdin)
    # The answers move to a private descriptor, so that a method's print() goes to stderr.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        module = sys.modules["candidate"] = types.ModuleType("candidate")
        module.__file__ = path
        with open(path, "rb") as source:
            exec(compile(source.read(), path, "exec"), vars(module))
        packings = [module.pack(count, width, list(map(tuple, holes))) for count, width, holes in plates]
        json.dump(packings, answers)


if __name__ == "__main__":
    main(sys.argv[1])
