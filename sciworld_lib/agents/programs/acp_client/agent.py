"""The agent's process, and the messages that pass through its pipes."""

from __future__ import annotations

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from .events import LONGEST_TEXT, QUIET_SECONDS, Failure

PARTING_SECONDS = 3.0
_LONGEST_MESSAGE = 2**28
_TICK = 0.1


class Agent:
    """The agent's process. Threads serve its pipes, so that it can block neither."""

    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        # Nothing in the workspace may stand in for the program.
        folders = [one for one in os.get_exec_path() if not one.startswith(os.environ["HOME"] + "/")]
        program = shutil.which(argv[0], path=os.pathsep.join(folders))
        if not program:
            raise Failure("start", f"{argv[0]} is not found, or is not executable")
        try:
            self.process = subprocess.Popen(
                [program, *argv[1:]], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except OSError as error:
            raise Failure("start", str(error)) from error
        self._lines: queue.Queue[bytes] = queue.Queue(maxsize=16)
        self._unsent: queue.Queue[bytes] = queue.Queue()
        self._exited_at = 0.0
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, **message: Any) -> None:
        self._unsent.put(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def receive(self) -> dict[str, Any] | None:
        """Returns the next message, or None if there is none just now. Other output goes to the log."""
        try:
            line = self._lines.get(timeout=_TICK)
        except queue.Empty:
            self._require_alive()
            return None
        if len(line) >= _LONGEST_MESSAGE:
            raise Failure("exit", f"it sent a line of more than {_LONGEST_MESSAGE // 2**20} MiB")
        text = line.decode(errors="replace")
        # A prompt or a terminal's escape code may stand before the message, with no end of line.
        with suppress(ValueError, RecursionError):
            message: dict[str, Any] = json.loads(text[text.index("{") :])
            if "jsonrpc" in message:
                return message
        print(text.rstrip()[:LONGEST_TEXT], file=sys.stderr, flush=True)
        return None

    def close(self) -> None:
        """Gives the agent a moment to save its conversation. The harness ends all that is left."""
        self._unsent.put(b"")
        deadline = time.monotonic() + PARTING_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(queue.Empty):
                self._lines.get(timeout=_TICK)

    def _require_alive(self) -> None:
        """Goes by the process, since a command that the agent has started may keep the pipe open."""
        if self.process.poll() is None:
            return
        self._exited_at = self._exited_at or time.monotonic()
        if time.monotonic() - self._exited_at > QUIET_SECONDS:
            raise Failure("exit", "it exited before its turn was over")

    def _read(self) -> None:
        assert self.process.stdout
        while line := self.process.stdout.readline(_LONGEST_MESSAGE):
            self._lines.put(line)

    def _write(self) -> None:
        assert self.process.stdin
        with suppress(OSError), self.process.stdin as pipe:
            while line := self._unsent.get():
                pipe.write(line)
                pipe.flush()
