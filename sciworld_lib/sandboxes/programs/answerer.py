"""Answers each request of a final evaluator with the program's `handle`. Both are lines of JSON."""

import importlib.util
import json
import os
import socket
import sys


def main(path: str) -> None:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ.pop("SCIWORLD_PEER"))
    # This empty line says that the sandbox is up, so that its start is not counted in a request's time.
    connection.sendall(b"\n")
    sys.path.insert(0, os.path.dirname(path))
    spec = importlib.util.spec_from_file_location("candidate", path)
    assert spec and spec.loader
    program = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)
    for line in connection.makefile("rb"):
        try:
            answer = json.dumps({"answer": program.handle(json.loads(line))}, allow_nan=False)
        except Exception as error:
            answer = json.dumps({"error": repr(error)})
        connection.sendall(answer.encode() + b"\n")


if __name__ == "__main__":
    main(sys.argv[1])
