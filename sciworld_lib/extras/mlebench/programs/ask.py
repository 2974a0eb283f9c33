"""Asks whether the submission is valid. The grader is outside this sandbox, and tells no score."""

import json
import os
import socket
import sys


def main() -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["SCIWORLD_REFEREE"])
        answer = json.loads(connection.makefile("rb").readline() or '{"problem": "the grader has gone"}')
    if answer["problem"]:
        sys.exit(answer["problem"])
    print("The submission is valid.")


if __name__ == "__main__":
    main()
