"""One holder at a time, across hosts: a lock that NFS honours, kept alive by a heartbeat."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Self

from flufl.lock import SEP, Lock, TimeOutError

LIFETIME = timedelta(seconds=60)
_HEARTBEAT = 2.0
_host = cache(socket.getfqdn)


class Busy(Exception):
    """Someone who is alive holds the lease. The message names them."""


def _claim(path: Path) -> tuple[str, str, int] | None:
    """The holder's claim, host and pid."""
    try:
        name = Path(path.read_text()).name
        _, host, pid, _ = name.split(SEP)
        return name, host, int(pid)
    except (FileNotFoundError, ValueError):
        return None


def _is_dead(host: str, pid: int) -> bool:
    import psutil

    try:
        return host == _host() and psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _expiry(path: Path) -> datetime:
    """The lock's time stamp is its expiry, in local time as flufl.lock compares it."""
    try:
        return datetime.fromtimestamp(path.stat().st_mtime)
    except FileNotFoundError:
        return datetime.min


def holder_of(path: Path) -> tuple[int, str | None] | None:
    """The holder's pid, and its host unless that is this one."""
    claim = _claim(path)
    if not claim or _is_dead(*claim[1:]) or _expiry(path) <= datetime.now():
        return None
    return claim[2], None if claim[1] == _host() else claim[1]


def is_held(path: Path) -> bool:
    return holder_of(path) is not None


def live_holder(path: Path) -> Busy | None:
    """Unlike `is_held`, this waits out a holder that has died on another host."""
    try:
        if is_held(path):
            with Lease(path):
                pass
    except Busy as holder:
        return holder
    return None


class Lease:
    """Entering waits out a holder that has died, and raises Busy for one that is alive."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = Lock(str(path), lifetime=LIFETIME)
        self._released = threading.Event()
        self.is_lost = False

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        seen = None
        while True:
            claim, expiry = _claim(self._path), _expiry(self._path)
            if claim and _is_dead(*claim[1:]):
                self._expire(claim[0])
            elif claim and seen and seen[0] == claim and expiry > seen[1]:
                raise Busy(f"process {claim[2]} on {claim[1]}")
            seen = (claim, expiry)
            with suppress(TimeOutError):
                self._lock.lock(timeout=timedelta(seconds=0.1))
                break
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._lock.unlock(unconditionally=True)

    def renew(self) -> bool:
        """Whether the lease is still ours. Once it is lost it stays lost."""
        self.is_lost = self.is_lost or not self._lock.is_locked
        return not self.is_lost

    def _expire(self, claim: str) -> None:
        """Through one descriptor, so that a successor's lock is never the one that is aged."""
        with suppress(FileNotFoundError), self._path.open() as lock:
            if Path(lock.read()).name == claim:
                os.utime(lock.fileno(), (0, 0))

    def _beat(self) -> None:
        while not self._released.wait(_HEARTBEAT):
            with suppress(OSError):
                self.renew()


@contextmanager
def waiting_for(path: Path) -> Iterator[Lease]:
    """Holds the lease once every other holder is done, for work that several may set out to do."""
    with ExitStack() as held:
        lease = None
        while not lease:
            with suppress(Busy):
                lease = held.enter_context(Lease(path))
        yield lease
