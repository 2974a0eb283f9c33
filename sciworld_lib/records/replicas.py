"""The files through which the controller, a model server's replicas and the runs that use them meet.

A replica is one start of a server's command. Its folder outlasts it, as the record of its GPU hours.
"""

import os
import secrets
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self, TypeVar

from sciworld_lib.config.pins import short_digest
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import read_json, write_json, write_text
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.text import one_line

# These are a replica's stages. One that is draining finishes its requests, and takes no new one.
QUEUED = "queued"
LOADING = "loading"
SERVING = "serving"
DRAINING = "draining"
ENDED = "ended"
# These are its endings. A retired one was no longer needed, or had reached its time limit.
RETIRED = "retired"
FAILED = "failed"
KILLED = "killed"
EXPOSED = "exposed"  # The server listened to the whole network.
# An attempt that gives its job back because no replica serves has this cause.
NO_SERVER = "no_server"
# A replica that has not written its status for this many seconds gets no requests. NFS may lag a minute.
SILENCE = 90.0

_Fields = TypeVar("_Fields", "Order", "Status")


@dataclass(frozen=True)
class Order:
    """What the controller has asked for."""

    definition: str = ""
    gpus: int = 0
    time: float = 0.0
    host: str = ""  # Only a local replica has one, and no other machine reaches it.
    pid: int = 0
    job: str = ""


@dataclass
class Status:
    """What a replica last said of itself. For one that was killed, the controller writes the ending."""

    stage: str = QUEUED
    began: float = 0.0
    time: float = 0.0
    ready_at: float = 0.0
    healthy_at: float = 0.0  # The latest check of health that the server passed began at this time.
    used_at: float = 0.0
    deadline: float = 0.0
    address: str = ""
    ignores_key: bool = False
    ending: str = ""
    reason: str = ""

    @property
    def is_silent(self) -> bool:
        return self.stage != QUEUED and time.time() - self.time > SILENCE

    def is_in(self, *stages: str) -> bool:
        return self.stage in stages and not self.is_silent


def _read(kind: type[_Fields], path: Path) -> _Fields:
    stored = read_json(path)
    return kind(**{one.name: stored[one.name] for one in fields(kind) if one.name in stored})


def _touched_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


@dataclass(frozen=True)
class Replica:
    folder: Path

    @property
    def server(self) -> "ServerFolder":
        return ServerFolder(self.folder.parent)

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def order(self) -> Order:
        return _read(Order, self.folder / "order.json")

    def status(self) -> Status:
        return _read(Status, self.folder / "status.json")

    def write(self, part: Order | Status) -> None:
        write_json(self.folder / ("order.json" if isinstance(part, Order) else "status.json"), asdict(part))

    def gpu_hours(self) -> float:
        status = self.status()
        return self.order().gpus * (status.time - status.began) / 3600

    def last_words(self) -> str:
        """Returns the last lines of its log, as one."""
        try:
            with self.log.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 4096, 0))
                lines = file.read().decode(errors="replace").splitlines()
        except FileNotFoundError:
            return ""
        return " | ".join([one_line(line, 200) for line in lines if line.strip()][-5:])

    def stop(self) -> None:
        (self.folder / "stop").touch()

    @property
    def is_stopped(self) -> bool:
        return os.access(self.folder / "stop", os.F_OK)

    def keep(self) -> None:
        """Shows that a controller still wants it."""
        (self.folder / "kept").touch()

    @property
    def kept_at(self) -> float:
        return _touched_at(self.folder / "kept")

    def seats(self, conversation: str) -> bool:
        """Tells whether the conversation has been here, and so has its cache here."""
        return (self.folder / "seats" / conversation).exists()

    def seat(self, conversation: str, lease: Path) -> None:
        """Notes a conversation, which counts as at work here for as long as its attempt's lease is held."""
        if not (self.folder / "users" / conversation).exists():
            write_text(self.folder / "seats" / conversation, "")
            write_text(self.folder / "users" / conversation, str(lease))

    def users(self) -> int:
        """Counts the conversations at work here. It forgets the others, so that counting stays quick."""
        at_work = 0
        for path in self.folder.glob("users/[!.]*"):
            with suppress(FileNotFoundError):
                if is_held(Path(path.read_text())):
                    at_work += 1
                else:
                    path.unlink()
        return at_work


@dataclass(frozen=True)
class ServerFolder:
    """The folder of one entry of `servers`, with a folder for each of its replicas."""

    folder: Path

    @classmethod
    def of(cls, data: DataFolder, name: str) -> Self:
        return cls(_root(data) / name)

    @classmethod
    def every(cls, data: DataFolder) -> list[Self]:
        """Lists all on record, also those that have left the sweep file."""
        return [cls(path) for path in sorted(_root(data).glob("[!.]*"))]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def seating_lease(self) -> Path:
        return self.folder / ".seating"

    def replicas(self) -> list[Replica]:
        """Lists them from the oldest on."""
        return [Replica(path) for path in sorted(self.folder.glob("[!.]*"))]

    def new_replica(self, order: Order) -> Replica:
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        replica = Replica(self.folder / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(3).hex()}")
        replica.write(order)
        replica.keep()
        return replica

    def usable(self, definition: str) -> dict[Replica, Status]:
        """Returns the replicas of this definition that have not ended, and that this machine can reach."""
        found = {}
        for replica in self.replicas():
            status = replica.status()
            if status.stage != ENDED and fits(replica.order(), definition, is_local=True):
                found[replica] = status
        return found

    def gpu_hours(self) -> float:
        return sum(replica.gpu_hours() for replica in self.replicas())

    def call(self) -> None:
        """Shows that a run is waiting for it."""
        with suppress(FileNotFoundError):
            (self.folder / ".called").touch()

    @property
    def called_at(self) -> float:
        return _touched_at(self.folder / ".called")

    def block(self, reason: str) -> None:
        """Says why the controller starts it no more. An empty reason lifts that."""
        if reason:
            write_json(self.folder / ".blocked.json", {"reason": reason})
        else:
            (self.folder / ".blocked.json").unlink(missing_ok=True)

    def why_blocked(self) -> str:
        return str(read_json(self.folder / ".blocked.json").get("reason", ""))


def fits(order: Order, definition: str, *, is_local: bool) -> bool:
    """Tells whether a replica serves the model. `is_local` says that its runs are on this machine."""
    is_reached = not order.host or (is_local and order.host == socket.gethostname())
    return order.definition == definition and is_reached


def definition_of(sweep: Sweep, name: str) -> str:
    """Digests a server's command and scripts, so that no run gets a replica of an earlier version."""
    server = sweep.servers[name]
    pinned = {path: digest for files in sweep.agent_files.values() for path, digest in files.items()}
    scripts = (path.removeprefix(f"{sweep.project}/") for path in server.scripts(sweep.project))
    return short_digest(repr((server.pin, [pinned.get(path) for path in scripts])))


def _root(data: DataFolder) -> Path:
    return data.sweep / "servers"


def read_key(data: DataFolder) -> str:
    """Returns the key that the sweep's replicas ask for, or nothing before the first has been started."""
    return str(read_json(_root(data) / ".key.json").get("key", ""))


def make_key(data: DataFolder) -> None:
    """Makes the key unless there is one. Its folder is closed to other users."""
    if not read_key(data):
        _root(data).mkdir(parents=True, exist_ok=True)
        _root(data).chmod(0o700)
        write_json(_root(data) / ".key.json", {"key": f"sciworld-{secrets.token_hex(24)}"})
        (_root(data) / ".key.json").chmod(0o600)


def copy_replicas(original: DataFolder, copy: DataFolder) -> None:
    """Copies what the tables need of each replica, which is no key, address or log."""
    for server in ServerFolder.every(original):
        for replica in server.replicas():
            status = replica.status()
            twin = Replica(ServerFolder.of(copy, server.name).folder / replica.folder.name)
            # A merge may bring a replica of which this side knows as much already.
            if twin.folder.exists() and twin.status().time >= status.time:
                continue
            kept: dict[str, Any] = {name: getattr(status, name) for name in ("began", "time", "ending")}
            twin.write(Order(gpus=replica.order().gpus))
            twin.write(Status(ENDED, **kept))
