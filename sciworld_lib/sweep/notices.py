"""Tells the user, through Apprise and the channel, what they would otherwise find in the morning.

Apprise takes its proxy from the environment, and the controller's own must not have what `.env` holds,
since Slurm would store it. So this module sends each notice as a program, which reads it from its input.
"""

import json
import subprocess
import sys
from collections.abc import Iterator

from sciworld_lib.cluster import site
from sciworld_lib.config.credentials import variables
from sciworld_lib.config.equipment import VARIABLE
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.sandboxes.network import client_env
from sciworld_lib.sweep.channel.outbox import Outbox, Post
from sciworld_lib.text import one_line, say

_TIME_LIMIT = 120


def problems(sweep: Sweep) -> Iterator[str]:
    """Says which entries of `notify` can't be used. It never quotes one, since they hold tokens."""
    for index, address in enumerate(sweep.notify):
        from apprise import Apprise

        if unset := [name for name in VARIABLE.findall(address) if name not in variables(sweep.project)]:
            yield f"notify[{index}] needs {unset[0]}, which is not set. Export it, or put it in .env."
        elif not Apprise().add(_expanded(sweep, address)):
            yield f"notify[{index}] is no URL that Apprise can use. Write one such as slack://A/B/C or ntfy://TOPIC."


class Notifier:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._sent = set[str]()

    def send(self, title: str, body: str) -> None:
        """Sends each title once in a call. A failure is a warning, since the sweep matters more."""
        if title in self._sent:
            return
        self._sent.add(title)
        if self._sweep.channel:
            try:
                Outbox(self._sweep).put(title, Post(f"{title[0].upper()}{title[1:]}.\n{body}"))
            except OSError as error:
                say(f"The channel misses this: {title} ({error}).")
        heading = one_line(f"Sciworld Sweep in {self._sweep.project.name}: {title}", 200)
        for index, address in enumerate(self._sweep.notify):
            if not self._deliver(address, heading, body):
                say(f"notify[{index}] could not be reached, and misses this: {title}.")

    def _deliver(self, address: str, heading: str, body: str) -> bool:
        """Tries the controller's own way out, and then the one that `site.before_job` gives the jobs."""
        sweep = self._sweep
        try:
            notice = json.dumps([_expanded(sweep, address), heading, body])
            with client_env(sweep.project) as env:
                if _send(notice, env):
                    return True
            if not sweep.site.before_job:
                return False
            with client_env(sweep.project, site.jobs_env(sweep)) as env:
                return _send(notice, env)
        except (OSError, subprocess.TimeoutExpired):
            return False


def _expanded(sweep: Sweep, address: str) -> str:
    known = variables(sweep.project)
    return VARIABLE.sub(lambda found: known.get(found[1], ""), address)


def _send(notice: str, env: dict[str, str]) -> bool:
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=notice, env=env, capture_output=True, text=True, timeout=_TIME_LIMIT)
    return not done.returncode


def _main() -> int:
    from apprise import Apprise, NotifyFormat

    address, heading, body = json.load(sys.stdin)
    return 0 if Apprise(address).notify(body, heading, body_format=NotifyFormat.TEXT) else 1


if __name__ == "__main__":
    sys.exit(_main())
