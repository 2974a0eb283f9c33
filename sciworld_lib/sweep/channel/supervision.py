"""The controller's side of the channel: its checks before a call, and the listener's process.

The listener is a process of its own, so that no slow service, figure or fault of it holds the sweep up.
"""

import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from sciworld_lib.agents.access import named_variables
from sciworld_lib.config.credentials import pasting_problem, variables
from sciworld_lib.config.equipment import VARIABLE
from sciworld_lib.config.sweep import Sweep

_LOOK_EVERY = 1.0
_RESTART_AFTER = 30.0
_LAST_WORDS_SECONDS = 15


def problems(sweep: Sweep) -> Iterator[str]:
    """Says what is wrong with the channel's token. It never quotes it."""
    if not sweep.channel:
        return
    name = sweep.channel.token_variable
    if name not in variables(sweep.project):
        yield f"channel needs {name}, which is not set. Export it, or put it in .env."
    elif problem := pasting_problem(sweep.project, [name]):
        yield problem
    yield from leaks(sweep)


def leaks(sweep: Sweep) -> Iterator[str]:
    """Finds the keys that would bring the channel's token to an agent, under whatever name."""
    known = variables(sweep.project)
    if not sweep.channel or not (token := known.get(sweep.channel.token_variable, "").strip()):
        return
    given = dict.fromkeys(sweep.passthrough_env, "passthrough_env")
    for agent in sweep.members:
        given |= {other: f"agents.{agent.label}.{key}" for other, key in named_variables(agent).items()}
        given |= dict.fromkeys(VARIABLE.findall(agent.base_url or ""), f"agents.{agent.label}.base_url")
    for other, key in given.items():
        if token in known.get(other, ""):
            yield f"{key} gives the channel's token to an agent, in {other}. Use a token of its own for each."


class Supervisor:
    """Keeps a listener running for as long as the controller holds the sweep's lease."""

    def __init__(self, config: Path, has_lease: Callable[[], bool], say: Callable[[str], None]) -> None:
        self._command = [sys.executable, "-P", "-m", f"{__package__}.listener", str(config)]
        self._has_lease = has_lease
        self._say = say
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Gives the listener a few seconds to send what waits, such as the news of the sweep's end."""
        self._is_closing.set()
        self._thread.join()

    def _keep_running(self) -> None:
        while self._has_lease():
            with suppress(OSError):
                self._run_once()
            if self._is_closing.is_set() or not self._has_lease():
                return
            self._say("The channel's listener has ended, and is started again. The sweep goes on.")
            if self._is_closing.wait(_RESTART_AFTER):
                return

    def _run_once(self) -> None:
        # In a session of its own, Ctrl-C does not reach it, and it can still send the last news.
        with subprocess.Popen(
            self._command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        ) as child:
            assert child.stdin
            try:
                while child.poll() is None and self._has_lease():
                    if self._is_closing.wait(_LOOK_EVERY):
                        child.stdin.write(b"\n")
                        with suppress(subprocess.TimeoutExpired):
                            child.wait(_LAST_WORDS_SECONDS)
                        return
            finally:
                child.kill()
