"""The upstream of an agent with a `server`, which finds a conversation's replica or waits for one."""

import copy
import random
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import Pause, ProviderError
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.upstream import Outgoing, Upstream
from sciworld_lib.records import replicas
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.lease import is_held, waiting_for
from sciworld_lib.records.replicas import (
    DRAINING,
    LOADING,
    NO_SERVER,
    QUEUED,
    SERVING,
    Replica,
    ServerFolder,
    Status,
)

POLL = 0.25
# Of the checks of health that a replica reports after a failure, the first may have begun before it.
_CHECKS_AFTER_A_FAILURE = 2


class OwnServer(Upstream):
    """A server that the sweep starts. Each conversation has a copy of its own, from `for_conversation`."""

    is_direct = True
    _conversation: str
    _lease: Path
    _definition: str
    _finding: threading.Lock  # An agent may send several requests at once.

    def __init__(self, sweep: Sweep, agent: Agent) -> None:
        assert agent.server
        self._data = DataFolder(sweep.records_dir)
        self._key = replicas.read_key(self._data)
        super().__init__(f"the server {agent.server}", {}, [self._key] if self._key else [])
        self._folder = ServerFolder.of(self._data, agent.server)
        self._sweep = sweep
        self.replica: Replica | None = None  # The conversation's latest request was meant for this one.
        self._origin = ""
        self._missed_since = 0.0

    def for_conversation(self, record: Record, worker: int) -> Self:
        own = copy.copy(self)
        own._conversation = f"{record.key}-{worker}"
        own._lease = record.lease
        own._definition = replicas.definition_of(self._sweep, self._folder.name)
        own._finding = threading.Lock()
        return own

    async def outgoing(self, request: Request) -> Outgoing:
        url = request.with_query(self._origin + request.path)
        return Outgoing(url, request.headers | {"authorization": f"Bearer {self._key}"}, request.content)

    def find(self) -> bool:
        """Seats the conversation at a replica that serves, and returns False if it must wait for one.

        It raises where waiting is of no use: ProviderError for a blocked server, and otherwise a Pause.
        """
        with self._finding:
            return self._find()

    def _find(self) -> bool:
        usable = {self.replica: self.replica.status()} if self.replica else {}
        if not any(status.is_in(SERVING) for status in usable.values()):
            usable = self._folder.usable(self._definition)
        serving = [replica for replica, status in usable.items() if status.is_in(SERVING)]
        if not serving:
            self.replica = None
            self._require_hope(usable)
            return False
        self.replica = self._seated_among(serving)
        self._origin = usable[self.replica].address
        self._missed_since = 0.0
        if not self._key:
            self._key = replicas.read_key(self._data)
            self.secrets.append(self._key)
        return True

    def wait(self, sleep: Callable[[float], None], note: Callable[[str], None]) -> None:
        """Returns once a replica serves, or raises as `find` does."""
        if not self.find():
            note(f"Waiting for {self.address}.")
            while not self.find():
                sleep(POLL)

    def was_lost(self, sleep: Callable[[float], None]) -> bool:
        """Tells whether the conversation's last request found no replica, or lost its own."""
        inquest = Inquest(self.replica)
        while (is_lost := inquest.is_lost()) is None:
            sleep(POLL)
        return is_lost

    def _seated_among(self, serving: list[Replica]) -> Replica:
        """Keeps the conversation where its cache is. A new one goes to the replica with the fewest."""
        if own := next((replica for replica in serving if replica.seats(self._conversation)), None):
            own.seat(self._conversation, self._lease)
            return own
        # Runs start in bursts, and all of one burst would see the same replica as the emptiest.
        with waiting_for(self._folder.seating_lease):
            emptiest = min(serving, key=lambda replica: (replica.users(), random.random()))
            emptiest.seat(self._conversation, self._lease)
        return emptiest

    def _require_hope(self, usable: dict[Replica, Status]) -> None:
        """Raises unless a replica may serve soon. One that is loading will, or else it ends in time."""
        self._folder.call()
        self._missed_since = self._missed_since or time.time()
        if any(status.is_in(LOADING) for status in usable.values()):
            return
        if reason := self._folder.why_blocked():
            raise ProviderError(reason, cause=NO_SERVER, retry=False)
        queued = [replica.order().time for replica, status in usable.items() if status.stage == QUEUED]
        if not queued and not is_held(self._data.lease):
            reason = f"{self.address} is not running, and only a sweep's controller starts it"
            raise Pause("waiting", reason, cause=NO_SERVER)
        # This job may be what keeps the server's job in the queue. But a successor has often queued only for
        # its predecessor's GPUs, so a conversation that is under way counts from the loss of its replica.
        since = self._missed_since if self._origin else min([self._missed_since, *queued])
        if time.time() - since > self._sweep.recovery.longest_wait:
            raise Pause("waiting", f"{self.address} has no job yet", cause=NO_SERVER)


class Inquest:
    """Tells whether a failure came from the loss of a replica, which costs the run nothing.

    That is open until the replica has ended, or has passed a check of its health that began afterwards.
    """

    def __init__(self, replica: Replica | None) -> None:
        self._replica = replica
        self._checks: set[float] = set()

    def is_lost(self) -> bool | None:
        """Returns None while the question is open."""
        status = self._replica.status() if self._replica else Status()
        if not status.is_in(SERVING):
            return True
        self._checks.add(status.healthy_at)
        return False if len(self._checks) > _CHECKS_AFTER_A_FAILURE else None


def can_answer(replica: Replica) -> bool:
    return replica.status().is_in(SERVING, DRAINING)
