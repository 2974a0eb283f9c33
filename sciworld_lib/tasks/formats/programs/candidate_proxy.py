"""Stands in for the program in a final evaluation, and passes each request on to it.

For each connection, the harness starts the program in a sandbox of its own.
"""

from __future__ import annotations

import json
import os
import socket
import threading
from typing import Any

_LONGEST_ANSWER = 2**26
_lock = threading.Lock()


def _connect() -> socket.socket:
    """Starts the program, and waits until its sandbox is up."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["SCIWORLD_PEER"])
    connection.recv(1)
    return connection


# A process that the evaluator forks gets a program of its own.
_connections = {os.getpid(): _connect()}


def _no_number(word: str) -> None:
    raise ValueError(f"{word} is no JSON")


def _note_failure() -> None:
    with open(os.environ["SCIWORLD_FAILURES"], "a") as file:
        file.write("\n")


def handle(request: Any) -> Any:
    """Returns the program's answer, or raises RuntimeError. A program that has died is started again."""
    line = json.dumps(request).encode() + b"\n"
    with _lock:
        connection = _connections.pop(os.getpid(), None) or _connect()
        try:
            connection.sendall(line)
            with connection.makefile("rb") as answers:
                reply = dict(json.loads(answers.readline(_LONGEST_ANSWER), parse_constant=_no_number))
        except BaseException as error:
            _note_failure()
            # After an evaluator's own time limit too, a late answer must not meet the next request.
            connection.close()
            _connections[os.getpid()] = _connect()
            if isinstance(error, (ConnectionError, ValueError, TypeError, RecursionError)):
                raise RuntimeError("the program ended, or gave no JSON for an answer") from None
            raise
        _connections[os.getpid()] = connection
    if "answer" not in reply:
        _note_failure()
        raise RuntimeError(f"the program failed: {reply.get('error')}")
    return reply["answer"]
