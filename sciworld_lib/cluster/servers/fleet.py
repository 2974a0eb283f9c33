"""The controller's care of one server: as many replicas as its runs need, for as long as they need them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from sciworld_lib.cluster import queue
from sciworld_lib.cluster.servers.launchers import Launcher, NoRoom, gone_among, kill
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.records import replicas
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.replicas import (
    DRAINING,
    ENDED,
    EXPOSED,
    FAILED,
    KILLED,
    LOADING,
    QUEUED,
    RETIRED,
    SERVING,
    Order,
    Replica,
    ServerFolder,
    Status,
)
from sciworld_lib.text import count, one_line

# A replica stays for this many seconds after it was last needed, since the next step may be about to come.
_LINGER = 30.0
# Runs wait this long for replicas that are still loading, or the first to be ready would get them all.
_STRAGGLERS = 120.0
# After this many seconds of service, a replica's end is no part of a loop of crashes.
_STEADY = 3600.0
# A successor is asked for this long before it would be ready just in time.
_MARGIN = 600.0
# Slurm is asked about a replica whose status is this old.
_LATE = 5.0
_LONGEST_CLOSING = 60.0
_UNUSED = "unused"


@dataclass(frozen=True)
class Demand:
    """What the steps of a sweep want of one server."""

    size: int = 0  # This many conversations may soon be at work at once.
    may_start: bool = False  # A step is at work, or could start as soon as the server is healthy.
    launched: int = 0  # This many of the steps have a job.
    others: frozenset[str] = frozenset()  # These are the labels of the sweep's other jobs.


class Fleet:
    """Starts and ends one server's replicas.

    It keeps nothing in memory but counts of failures, so a new controller carries on with those that live.
    """

    def __init__(
        self, sweep: Sweep, name: str, launcher: Launcher, on_slurm: bool, say: Callable[[str], None]
    ) -> None:
        self._data = DataFolder(sweep.records_dir)
        self._server = sweep.servers[name]
        self._recovery = sweep.recovery
        self._folder = ServerFolder.of(self._data, name)
        self._definition = replicas.definition_of(sweep, name)
        self._launcher = launcher
        self._on_slurm = on_slurm
        self._say = say
        self._title = f"The server {name}"
        self.blocked = ""  # This says why no further replica starts in this call.
        self._folder.block("")
        statuses = {replica: replica.status() for replica in self._folder.replicas()}
        self._live = {replica: status for replica, status in statuses.items() if status.stage != ENDED}
        self._orders = {replica: replica.order() for replica in self._live}
        self._leaving = {replica for replica in self._live if replica.is_stopped}
        self._busy_at = dict.fromkeys(self._live, time.time())
        self._silent_since: dict[Replica, float] = {}
        self._endings = Counter[str]()
        self._missing = 0  # This many replicas are wanted now, and have not been started.
        self._needed_at = time.time()
        self._not_before = 0.0  # No replica starts before this time.
        self._next_question = 0.0  # Slurm is not asked about late replicas before this time.
        self._next_count = 0.0  # The replicas' users are not counted before this time.
        # After a replica that no run came to use, this has the time and what was then at work.
        self._parked: tuple[float, frozenset[str]] | None = None

    @property
    def is_ready(self) -> bool:
        """Tells whether runs may start."""
        serving = self._own(SERVING)
        if not serving:
            return False
        first_ready = min(self._live[replica].ready_at for replica in serving)
        has_waited_enough = time.time() - first_ready > min(_STRAGGLERS, self._recovery.longest_wait)
        return has_waited_enough or not self._own(LOADING)

    @property
    def refusal(self) -> str:
        """Says why its runs can't start in this call, if they can't."""
        return "" if self._own(QUEUED, LOADING, SERVING) else self.blocked

    @property
    def places(self) -> int:
        """Counts the places in the queue that its replicas have or are waiting for."""
        return len(self._live) + self._missing

    def tend(self, demand: Demand) -> None:
        """Looks at the replicas, and then stops or starts as many as the demand calls for."""
        self._look()
        # After replicas that no run came to use, a single one leaves the runs more room in the queue.
        most = 1 if self._endings[_UNUSED] else self._server.replicas
        wanted = min(demand.size, most)
        lasting = [one for one in self._own(QUEUED, LOADING, SERVING) if not self._is_expiring(one)]
        if len(lasting) <= wanted:
            self._needed_at = time.time()
        if time.time() >= self._next_count:
            self._next_count = time.time() + min(self._server.idle_seconds / 10, 10)
            for replica in self._own(QUEUED, LOADING, SERVING):
                replica.keep()
            self._retire(demand, lasting, wanted)
        may_start = demand.may_start and not self._is_parked(demand) and not self.blocked
        self._missing = max(wanted - len(lasting), 0) if may_start else 0
        for _ in range(self._missing):
            self._start()

    def close(self) -> None:
        """Ends every replica, and waits a while for that, so that the tables have all of their hours."""
        for replica in self._live:
            replica.stop()
        left = list(self._orders)
        kill(self._data, list(self._live))
        self._leaving.update(self._live)
        deadline = time.monotonic() + _LONGEST_CLOSING
        while left and time.monotonic() < deadline:
            for replica in gone_among(self._data, left):
                left.remove(replica)
                _close_record(replica)
            if left:
                time.sleep(1.0 if self._on_slurm else 0.1)

    def _own(self, *stages: str) -> list[Replica]:
        """Lists the replicas in these stages that this call's runs can count on."""
        return [
            replica
            for replica, status in self._live.items()
            if status.stage in stages
            and replica not in self._leaving
            and replicas.fits(self._orders[replica], self._definition, is_local=not self._on_slurm)
        ]

    def _look(self) -> None:
        """Reads each replica's status, and finds those that have ended, with or without a word."""
        for replica, before in self._live.items():
            status = self._live[replica] = replica.status()
            if status.stage == SERVING and before.stage != SERVING:
                self._announce(replica, status)
        for replica in self._gone():
            self._live[replica] = _close_record(replica)
        for replica, status in list(self._live.items()):
            if status.stage == ENDED:
                del self._live[replica]
                self._count_ending(replica, status)
            else:
                self._end_if_silent(replica, status)

    def _gone(self) -> list[Replica]:
        """Asks about the replicas that have not reported just now, as rarely as a job's age allows."""
        now = time.time()
        late = [one for one, status in self._live.items() if now - status.time > _LATE]
        if not late or now < self._next_question:
            return []
        age = min(now - max(self._live[one].time, self._orders[one].time) for one in late)
        self._next_question = now + (queue.interval(age) if self._on_slurm else 0)
        return gone_among(self._data, late)

    def _end_if_silent(self, replica: Replica, status: Status) -> None:
        """Gives up a replica whose node hangs. After a pause of the disk, it first gets time to report."""
        if not status.is_silent:
            self._silent_since.pop(replica, None)
        elif time.time() - self._silent_since.setdefault(replica, time.time()) > _LINGER:
            kill(self._data, [replica])
            _close_record(replica)

    def _announce(self, replica: Replica, status: Status) -> None:
        self._say(f"{self._title} is healthy, after {status.ready_at - status.began:.0f} s of loading.")
        if status.ignores_key:
            self._say(
                f"{self._title} asks for no key on its node's loopback, where other users of that node can "
                "reach it. See docs/servers.md#the-key."
            )

    def _count_ending(self, replica: Replica, status: Status) -> None:
        """Reports a replica that was lost, and blocks the server once that has happened too often."""
        if status.ready_at and status.time - status.ready_at > _STEADY:
            self._endings[FAILED] = self._endings[KILLED] = 0
        is_own = self._orders[replica].definition == self._definition
        if status.ending == RETIRED or replica in self._leaving or not is_own:
            return
        self._endings[status.ending] += 1
        cause = _cause(replica, status)
        most = {FAILED: self._recovery.failures, KILLED: self._recovery.interruptions, EXPOSED: 1}
        # Replicas that have served may all be lost to one cause at once.
        limit = most[status.ending] * (self._server.replicas if status.ready_at else 1)
        if self._endings[status.ending] >= limit:
            self._block(f"ended {count(self._endings[status.ending], 'time')}: {cause}")
            return
        self._say(f"{self._title} has lost a replica: {cause}")
        if status.ending == FAILED:
            self._not_before = time.time() + self._recovery.first_wait

    def _block(self, reason: str) -> None:
        self._missing = 0
        self.blocked = one_line(f"the server {self._folder.name} {reason}", 2000)
        self._folder.block(self.blocked)
        self._say(f"{self._title} {reason}\nMend that, and run the same command. Other agents go on.")

    def _is_expiring(self, replica: Replica) -> bool:
        """Tells whether its successor is due. That may well queue and load for as long as it did itself."""
        status = self._live[replica]
        if not status.deadline or not status.ready_at:
            return False
        lead = status.ready_at - self._orders[replica].time + _MARGIN
        return status.deadline - time.time() < min(lead, (status.deadline - status.ready_at) / 2)

    def _retire(self, demand: Demand, lasting: list[Replica], wanted: int) -> None:
        """Stops the replicas that a successor has relieved, that are too many, or that no run comes to."""
        now = time.time()
        idle = [one for one in self._live if one not in self._leaving and not one.users()]
        for replica, status in self._live.items():
            if replica not in idle or status.stage != SERVING:
                self._busy_at[replica] = now
            if status.used_at:
                self._endings[_UNUSED] = 0
        serving = self._own(SERVING)
        expiring = [one for one in serving if one not in lasting]
        relieved = [one for one in expiring if wanted or one in idle][: max(len(serving) - wanted, 0)]
        foreign = [one for one in idle if one not in self._own(QUEUED, LOADING, SERVING, DRAINING)]
        surplus = []
        if now - self._needed_at > min(_LINGER, self._server.idle_seconds):
            newest_first = [one for one in reversed(lasting) if one in idle]
            surplus = newest_first[: len(lasting) - wanted]
        self._stop([*relieved, *foreign, *surplus])
        serving = self._own(SERVING)
        if serving and all(now - self._busy_at[one] > self._recovery.idle for one in serving):
            self._park(demand)

    def _stop(self, unneeded: list[Replica]) -> None:
        for replica in unneeded:
            replica.stop()
        self._leaving.update(unneeded)
        if queued := [replica for replica in unneeded if self._live[replica].stage == QUEUED]:
            kill(self._data, queued)

    def _park(self, demand: Demand) -> None:
        """Ends a server whose runs get no job. It may itself be what keeps them from one."""
        self._stop(self._own(QUEUED, LOADING, SERVING))
        self._parked = (time.time(), demand.others)
        if not demand.others:
            self._endings[_UNUSED] += 1
        if self._endings[_UNUSED] >= self._recovery.failures:
            self._block(
                f"was started {self._endings[_UNUSED]} times, and no run got a job beside it. "
                "The site's limits must let a run and the server work at once."
            )
        else:
            self._say(f"{self._title} was ended, as no run has used it for {self._recovery.idle:g} s.")

    def _is_parked(self, demand: Demand) -> bool:
        """Tells whether a server that no run came to use must stay down.

        It does so until a run calls for it, or until what kept its runs from a job changes.
        """
        if self._parked:
            since, others = self._parked
            has_room = not demand.launched and (not others or not others <= demand.others)
            if has_room or self._folder.called_at > since:
                self._parked = None
        return self._parked is not None

    def _start(self) -> None:
        if self.blocked or time.time() < self._not_before:
            return
        replicas.make_key(self._data)
        try:
            replica = self._launcher.start(
                self._folder, Order(self._definition, self._server.gpus, time.time())
            )
        except NoRoom as reason:
            self._not_before = time.time() + self._recovery.first_wait
            self._say(f"{self._title} waits to start a replica: {reason}.")
        except HarnessError as error:
            self._block(f"can't start: {error}.")
        else:
            self._missing -= 1
            self._live[replica] = Status()
            self._orders[replica] = order = replica.order()
            self._busy_at[replica] = time.time()
            place = f"as job {order.job}" if order.job else "a replica"
            self._say(f"{self._title} starts {place}. Its log is {replica.log}.")


def _cause(replica: Replica, status: Status) -> str:
    """Words why a replica has ended. The log's last lines say nothing of a kill, and are then left out."""
    if status.ending != KILLED and (words := replica.last_words()):
        return f"{status.reason}. Its log ends: {words} ({replica.log})"
    return f"{status.reason}. Its log is {replica.log}"


def _close_record(replica: Replica) -> Status:
    """Writes the ending of a replica that could not. Its hours count up to its last report."""
    status = replica.status()
    if status.stage == ENDED:
        return status
    # One that is alive after all must not serve beside its successor.
    replica.stop()
    status = replace(status, stage=ENDED)
    if not status.ending:
        # A job that wrote to its log and never reported has failed, as when its node lacks this Python.
        has_failed = not status.began and replica.last_words()
        status.ending = FAILED if has_failed else KILLED
        status.reason = "its job failed at its start" if has_failed else "its job was ended"
    replica.write(status)
    return status


def stop_every_replica(data: DataFolder) -> None:
    """Ends the replicas of a sweep that has no controller to do that."""
    every = (replica for server in ServerFolder.every(data) for replica in server.replicas())
    live = [replica for replica in every if replica.status().stage != ENDED]
    for replica in live:
        replica.stop()
    kill(data, live)


def described(data: DataFolder) -> Iterator[str]:
    """Yields a sentence on each replica that has not ended, and on each server that is blocked."""
    for server in ServerFolder.every(data):
        if reason := server.why_blocked():
            yield f"In the last call, {reason}"
        for replica in server.replicas():
            status = replica.status()
            if status.stage != ENDED and not status.is_silent:
                order = replica.order()
                place = f"on {order.host}" if order.host else f"as job {order.job}"
                yield f"The server {server.name} is {status.stage} {place}. Its log is {replica.log}."
