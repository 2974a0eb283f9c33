"""What the local jobs of this machine have taken of its GPUs and its memory.

A claim is a file on the machine's own disk, and holds for as long as any process has a lock on it.
The controller makes it, and the job locks it too. So it outlives a killed controller, and ends with its job.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from sciworld_lib.config.settings import settings_dir
from sciworld_lib.config.sweep import Sweep

# TMPDIR is of no use here, since it differs from one shell to the next.
_PLACES = ("/tmp", "/var/tmp", "/dev/shm")


@dataclass(frozen=True)
class Claim:
    memory_mb: int
    gpus: list[str] = field(default_factory=list)  # These are UUIDs.
    variables: dict[str, str] = field(default_factory=dict)  # These tell the job its GPUs.


class Claims:
    """Keeps the claims of the user's sweeps on this machine. Each Slurm allocation counts as a machine."""

    def __init__(self, sweep: Sweep) -> None:
        self._records = str(sweep.records_dir)
        self._pool = _digest(str(settings_dir()), os.environ.get("SLURM_JOB_ID", ""))

    def name_of(self, job: Sequence[str]) -> str:
        """Names the claim of a job, which is given as its rule and its wildcards."""
        return f"{self._pool}-{_digest(self._records, *job)}"

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other controllers from reading or making claims meanwhile."""
        folder = os.open(_folder(), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def live(self) -> dict[str, Claim]:
        """Reads the claims by their names, and removes those that nobody holds. It needs the turn."""
        found = {}
        for path in _folder().iterdir():
            with suppress(FileNotFoundError), path.open() as file:
                if not _is_locked(file):
                    path.unlink()
                elif path.name.startswith(self._pool):
                    found[path.name] = Claim(**json.load(file))
        return found

    def make(self, name: str, claim: Claim) -> IO[str]:
        """Returns the claim's file, which holds it until it is closed. It needs the turn."""
        path = _folder() / name
        file = path.open("w")
        try:
            json.dump(asdict(claim), file)
            file.flush()
            fcntl.flock(file, fcntl.LOCK_SH)
        except OSError:
            path.unlink()
            file.close()
            raise
        return file

    def join(self, name: str) -> Claim | None:
        """Holds a claim until this process ends. A job that no local controller has started finds none."""
        try:
            descriptor = os.open(_folder() / name, os.O_RDONLY)
        except OSError:
            return None
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        with open(descriptor, closefd=False) as file:
            return Claim(**json.load(file))


def _digest(*words: str) -> str:
    return hashlib.sha256(repr(words).encode()).hexdigest()[:16]


def _is_locked(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _folder() -> Path:
    """Returns the first folder that is the user's own, since anyone could have made one of this name."""
    for place in _PLACES:
        folder = Path(place, f".sciworld-claims-{os.geteuid()}")
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            if not folder.is_symlink() and folder.stat().st_uid == os.geteuid():
                return folder
    raise OSError(f"no folder can be made in {' or '.join(_PLACES)}")
