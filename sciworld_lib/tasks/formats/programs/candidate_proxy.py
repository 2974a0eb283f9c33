"""Stands in for the program in a final evaluation, and passes each request on to it in a process of its own.

The program gets JSON and answers with JSON. It has an empty folder to work in, and none of the evaluator's
files, arguments or variables.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import threading
from typing import Any

# The program's own output goes to standard error, so that it can't pass for an answer.
_WORKER = """
import json, os, runpy, sys
requests = os.fdopen(os.dup(0))
answers = os.fdopen(os.dup(1), "w")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
sys.path.insert(0, os.path.dirname(sys.argv[1]))
handle = runpy.run_path(sys.argv[1], run_name="candidate")["handle"]
for line in requests:
    try:
        answer = json.dumps({"answer": handle(json.loads(line))}, allow_nan=False)
    except Exception as error:
        answer = json.dumps({"error": repr(error)})
    print(answer, file=answers, flush=True)
"""
_PASSED_ON = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_LONGEST_ANSWER = 2**26
_lock = threading.Lock()
_workers: list[subprocess.Popen[bytes]] = []


def _start() -> subprocess.Popen[bytes]:
    python, program = json.loads(os.environ["SCIWORLD_CANDIDATE"])
    return subprocess.Popen(
        [python, "-B", "-c", _WORKER, program],
        cwd=tempfile.mkdtemp(),
        env={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )


def _no_number(word: str) -> None:
    raise ValueError(f"{word} is no JSON")


def handle(request: Any) -> Any:
    """Returns the program's answer, or raises RuntimeError. A program that has died is started again."""
    line = json.dumps(request).encode() + b"\n"
    with _lock:
        if not _workers:
            _workers.append(_start())
        worker = _workers[0]
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(line)
            worker.stdin.flush()
            reply = dict(json.loads(worker.stdout.readline(_LONGEST_ANSWER), parse_constant=_no_number))
        except BaseException as error:
            # After an evaluator's own time limit too, a late answer must not meet the next request.
            _workers.pop().kill()
            if isinstance(error, (BrokenPipeError, ValueError, TypeError)):
                raise RuntimeError("the program ended, or gave no JSON for an answer") from None
            raise
    if "answer" not in reply:
        raise RuntimeError(f"the program failed: {reply.get('error')}")
    return reply["answer"]
