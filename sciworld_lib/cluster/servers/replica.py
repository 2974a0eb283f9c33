"""The program of one replica, with the arguments CONFIG FOLDER [VARIABLE=VALUE ...].

It runs the server's command behind a front, reports on it, and ends it. It needs no controller for that.
"""

import os
import secrets
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sciworld_lib.cluster import site, slurm
from sciworld_lib.cluster.servers import ports
from sciworld_lib.cluster.servers.front import Front
from sciworld_lib.config.credentials import secrets_among, secrets_passed_through, variables
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.records import replicas
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.replicas import (
    DRAINING,
    ENDED,
    EXPOSED,
    FAILED,
    KILLED,
    LOADING,
    RETIRED,
    SERVING,
    Replica,
    Status,
)
from sciworld_lib.sandboxes.attendants import Attendants
from sciworld_lib.sandboxes.process import MARKER, Process, Stopwatch
from sciworld_lib.text import printable

# vLLM and llama.cpp read the first two. The key in them opens only this replica's port on the loopback.
KEY_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY", "SCIWORLD_SERVER_KEY")
_REPORT_EVERY = 1.0
# A server is hung when it has failed its checks and sent nothing for this long, or for `hang_time`.
_LONGEST_ILLNESS = 120.0
_LONGEST_DRAIN = 600.0
_INSPECT_EVERY = 5.0
# Slurm may signal the server a moment before it signals this process.
_SIGNAL_LAG = 1.0


class Supervisor:
    def __init__(self, sweep: Sweep, replica: Replica, claimed: dict[str, str]) -> None:
        self._sweep = sweep
        self._replica = replica
        self._claimed = claimed
        self._server = sweep.servers[replica.server.name]
        self._is_local = bool(replica.order().host)
        self._status = Status(LOADING, began=time.time())
        self._reporting = threading.Lock()
        self._signalled = threading.Event()
        # These times are the stopwatch's, so that a pause of the disk or of the job is not held against it.
        self._stopwatch = Stopwatch()
        self._signs = (0.0, 0)  # These are the front's `healthy_at` and `chunks`, as they were last seen.
        self._clock = 0.0
        self._alive_at = 0.0
        self._asked_at = 0.0  # This is the last look at whether anything needs the replica.
        self._inspected_at = 0.0  # This is the last look at who can reach the port.
        self._draining_since = 0.0
        self._unanswered = 0.0  # Requests have waited for this long since the server last sent anything.

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._signalled.set())
        threading.Thread(target=self._keep_reporting, daemon=True).start()
        try:
            if self._replica.is_stopped or not self._is_needed():
                self._end(RETIRED, "nothing needed it any more when its job began")
            else:
                self._serve()
        except (RunError, UserError, OSError) as error:
            self._end(FAILED, str(error))
        finally:
            self._end(FAILED, "the harness failed")
            self._status.stage = ENDED
            self._report()

    def _serve(self) -> None:
        if not self._is_local:
            self._status.deadline = slurm.hand_over_time(self._server.seconds)
        # `cache_dir` would move the cache in which the user has put the weights.
        site.enter(replace(self._sweep, site=replace(self._sweep.site, cache_dir=None)))
        servers_key = f"sciworld-{secrets.token_hex(24)}"
        key = replicas.read_key(DataFolder(self._sweep.records_dir))
        with ports.reserve() as reservation:
            self._port: int = reservation.getsockname()[1]
            self._front = Front(key, self._port, servers_key, self._server.health, is_local=self._is_local)
            self._front.start()
            with self._process(servers_key) as process:
                self._follow(process)
        self._front.is_open = False
        if not self._status.ending and self._signalled.wait(_SIGNAL_LAG):
            self._end_by_signal()
        self._end(FAILED, f"its command ended with the status {process.status}")

    def _process(self, servers_key: str) -> Process:
        """Puts the command under a keeper, so that no kill of this process leaves it on the GPUs."""
        known = variables(self._sweep.project)
        passed = {name: known[name] for name in self._server.passthrough_env if name in known}
        marker = self._replica.folder.name
        env = os.environ | passed | self._claimed | dict.fromkeys(KEY_VARIABLES, servers_key)
        env |= {"PORT": str(self._port), "PYTHONUNBUFFERED": "1", MARKER: marker}
        # A server may send requests to itself, which the site's proxy could not pass on.
        direct = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1,localhost"]))
        env |= dict.fromkeys(("no_proxy", "NO_PROXY"), direct)
        before = [f"{{ {command}\n}} || exit" for command in self._server.before_job]
        order = {
            "argv": ["bash", "-c", "\n".join([*before, self._server.command])],
            "env": env,
            "cwd": str(self._sweep.project),
            "secrets": [servers_key, *secrets_among(known), *secrets_passed_through(passed)],
            "scratch": [],
            "state": None,
        }
        return Process(order, marker, "", Attendants())

    def _follow(self, process: Process) -> None:
        is_ending = False
        for line in process.lines():
            with suppress(OSError):
                # The checks of health would bury the log's last words.
                if line and f"GET {self._server.health} " not in line.text:
                    print(printable(line.text), flush=True)
                elif not line and not is_ending and self._must_end():
                    is_ending = True
                    process.terminate()

    def _must_end(self) -> bool:
        """Moves the replica on by what has happened, and says whether its command must be ended now."""
        self._take_signs()
        status = self._status
        if self._signalled.is_set():
            self._end_by_signal()
        elif status.stage == DRAINING:
            return not self._front.under_way or self._clock - self._draining_since > _LONGEST_DRAIN
        elif failure := self._failure():
            self._end(FAILED, failure)
        elif reason := self._why_retire():
            self._end(RETIRED, reason)
        elif status.stage == LOADING and self._is_exposed():
            self._end(EXPOSED, "it listens to the whole network. Give its command --host 127.0.0.1")
        elif status.stage == LOADING and status.healthy_at:
            self._open()
        if status.ending:
            self._front.is_open = False
            self._draining_since = self._clock
        return status.ending not in ("", RETIRED) or self._signalled.is_set()

    def _take_signs(self) -> None:
        front = self._front
        now = self._stopwatch.read()
        signs = (front.healthy_at, front.chunks)
        if signs != self._signs:
            self._alive_at = now
        if front.chunks != self._signs[1]:
            self._unanswered = 0.0
        elif front.under_way:
            self._unanswered += now - self._clock
        self._signs = signs
        self._clock = now
        self._status.healthy_at = front.healthy_at
        self._status.used_at = time.time() if front.under_way else front.used_at

    def _failure(self) -> str | None:
        server = self._server
        check = f"At {server.health} on $PORT, {self._front.last_check}"
        if not self._status.healthy_at:
            if self._clock > server.start_seconds:
                return f"it was not healthy within its start_time of {server.start_seconds:g} s. {check}"
            return f"its job's time was up before it was healthy. {check}" if self._is_overdue else None
        if self._clock - self._alive_at > min(_LONGEST_ILLNESS, server.hang_seconds):
            return f"it hung. {check}"
        if self._unanswered > server.hang_seconds:
            return f"it hung: it sent nothing for its hang_time of {server.hang_seconds:g} s"
        return None

    @property
    def _is_overdue(self) -> bool:
        return 0 < self._status.deadline <= time.time()

    def _why_retire(self) -> str | None:
        if self._replica.is_stopped:
            return "it was no longer needed"
        if self._is_overdue:
            return "its job's time was nearly up"
        # Asking costs a look at every run's lease, so it is done only a few times in `idle_time`.
        idle = self._server.idle_seconds
        if self._clock - self._asked_at > idle / 10:
            self._asked_at = self._clock
            if not self._is_needed():
                return f"it had no controller and no run for {idle:g} s"
        return None

    def _is_needed(self) -> bool:
        """Tells whether a controller or a run has wanted the replica within its `idle_time`."""
        replica = self._replica
        idle = self._server.idle_seconds
        unwanted = time.time() - max(replica.kept_at, replica.server.called_at, self._status.used_at)
        if unwanted > idle / 2 and replica.users():
            replica.keep()
            return True
        return unwanted <= idle

    def _is_exposed(self) -> bool:
        """Looks at the port now and then. A server at the node's own address would never seem healthy."""
        if not self._status.healthy_at and self._clock - self._inspected_at < _INSPECT_EVERY:
            return False
        self._inspected_at = self._clock
        return ports.is_exposed(self._port)

    def _open(self) -> None:
        self._front.is_open = True
        self._status.ignores_key = self._front.ignores_key
        self._status.address = self._front.address
        self._status.ready_at = time.time()
        self._status.stage = SERVING
        self._report()

    def _end(self, ending: str, reason: str) -> None:
        """Notes why the replica ends, unless that is known already. It takes no request from now on."""
        if not self._status.ending:
            self._status.ending = ending
            self._status.reason = reason
            self._status.stage = DRAINING

    def _end_by_signal(self) -> None:
        self._end(RETIRED if self._replica.is_stopped else KILLED, "its job was ended")

    def _keep_reporting(self) -> None:
        while self._status.stage != ENDED:
            with suppress(OSError):
                self._report()
            time.sleep(_REPORT_EVERY)

    def _report(self) -> None:
        with self._reporting:
            self._replica.write(replace(self._status, time=time.time()))


def main(config: str, folder: str, *claimed: str) -> None:
    sweep = Sweep.load(Path(config), with_plugins=True)
    Supervisor(sweep, Replica(Path(folder)), dict(entry.split("=", 1) for entry in claimed)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
