"""The two ways to start a replica, to learn that it is gone, and to end it by force."""

import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import psutil

from sciworld_lib.cluster import sbatch, site, slurm
from sciworld_lib.cluster.claims import Claim, Claims
from sciworld_lib.cluster.local_shares import gpu_variables
from sciworld_lib.config.site import Allocation
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.replicas import Order, Replica, ServerFolder
from sciworld_lib.sandboxes.hardware import Gpu, named_gpus
from sciworld_lib.text import count

_PROGRAM = "sciworld_lib.cluster.servers.replica"


class NoRoom(Exception):
    """The replica can't start now, but may later. The message says why."""


class Launcher(ABC):
    def __init__(self, sweep: Sweep, config: Path) -> None:
        self._sweep = sweep
        self._config = config

    @abstractmethod
    def start(self, server: ServerFolder, order: Order) -> Replica:
        """Raises NoRoom, or HarnessError if no later try would do better."""

    def _argv(self, replica: Replica) -> list[str]:
        return [sys.executable, "-P", "-m", _PROGRAM, str(self._config), str(replica.folder)]


class OnSlurm(Launcher):
    """Submits each replica as a job. `placed` adds what Snakemake's profile says of where jobs run."""

    def __init__(self, sweep: Sweep, config: Path, placed: Callable[[Allocation], Allocation]) -> None:
        super().__init__(sweep, config)
        self._placed = placed

    def start(self, server: ServerFolder, order: Order) -> Replica:
        asked = self._placed(self._sweep.servers[server.name].allocation(self._sweep.site))
        data = DataFolder(self._sweep.records_dir)
        replica = server.new_replica(order)
        label = _label(replica)
        request = replace(
            server_request(self._sweep, asked), log=replica.log, comment=f"rule_server_wildcards_{label}"
        )
        try:
            job, _ = sbatch.submit(data, label, request, shlex.join(["exec", *self._argv(replica)]))
        except sbatch.Refusal as refusal:
            if refusal.may_be_queued:
                # The queue will show whether Slurm has taken it.
                return replica
            shutil.rmtree(replica.folder)
            if slurm.is_passing(refusal.said):
                raise NoRoom(str(refusal)) from None
            raise
        with suppress(OSError):
            replica.write(replace(order, job=job.id))
        return replica


def server_request(sweep: Sweep, asked: Allocation) -> sbatch.Request:
    # The controller replaces a replica itself, and a requeued job would run beside its successor.
    name = f"{DataFolder(sweep.records_dir).key}_server"
    return sbatch.Request(asked, sweep.project, name, options=("--no-requeue",))


class OnThisMachine(Launcher):
    """Gives a replica GPUs of its own, by a claim such as a run's job has."""

    def __init__(self, sweep: Sweep, config: Path) -> None:
        super().__init__(sweep, config)
        self._claims = Claims(sweep)

    def start(self, server: ServerFolder, order: Order) -> Replica:
        order = replace(order, host=socket.gethostname())
        if not order.gpus:
            return self._spawn(server.new_replica(order), {}, ())
        gpus = self._gpus
        with self._claims.turn():
            words = self._free_gpus(order.gpus)
            replica = server.new_replica(order)
            claim = Claim(0, [gpus[word].uuid for word in words], gpu_variables(words, self._env))
            # The replica inherits the lock, and so holds the claim for as long as it lives.
            with self._claims.make(self._claim_name(replica), claim) as held:
                return self._spawn(replica, claim.variables, (held.fileno(),))

    def _free_gpus(self, wanted: int) -> list[str]:
        """Chooses GPUs, but only if all the sweep's servers together leave enough for any one run."""
        gpus = self._gpus
        if shortage := gpu_shortage(self._sweep, wanted, len(gpus)):
            raise HarnessError(f"it {shortage}. Lower its `gpus`, or use --profile slurm")
        taken = self._claims.live()
        servers = ServerFolder.every(DataFolder(self._sweep.records_dir))
        own = {self._claim_name(replica) for server in servers for replica in server.replicas()}
        serving = sum(len(claim.gpus) for name, claim in taken.items() if name in own)
        busy = {uuid for claim in taken.values() for uuid in claim.gpus}
        free = [word for word, gpu in gpus.items() if gpu.uuid not in busy]
        if len(free) < wanted or gpu_shortage(self._sweep, serving + wanted, len(gpus)):
            raise NoRoom(f"too few of this machine's {count(len(gpus), 'GPU')} are free")
        return free[:wanted]

    def _claim_name(self, replica: Replica) -> str:
        return self._claims.name_of([_label(replica)])

    def _spawn(self, replica: Replica, variables: dict[str, str], inherited: tuple[int, ...]) -> Replica:
        with replica.log.open("ab") as log:
            # In a session of its own, it outlives a killed controller for the sake of the runs that do too.
            process = subprocess.Popen(
                [*self._argv(replica), *map("=".join, variables.items())],
                cwd=self._sweep.project,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=inherited,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        replica.write(replace(replica.order(), pid=process.pid))
        return replica

    @cached_property
    def _env(self) -> dict[str, str]:
        return site.jobs_env(self._sweep)

    @cached_property
    def _gpus(self) -> dict[str, Gpu]:
        return named_gpus(self._env.get("CUDA_VISIBLE_DEVICES"), self._env)


def gpu_shortage(sweep: Sweep, wanted: int, present: int) -> str | None:
    """Says so if servers with this many of a machine's GPUs would leave too few for one of the runs."""
    for_a_run = max(paper.gpus if paper.gpus <= present else 0 for paper in sweep.papers.values())
    if wanted + for_a_run <= present:
        return None
    beside = f" beside {for_a_run} for a run" if for_a_run else ""
    return f"needs {count(wanted, 'GPU')}{beside}, and this machine has {present}"


def _label(replica: Replica) -> str:
    return f"{slurm.SERVER}{replica.folder.name}"


def gone_among(data: DataFolder, replicas: list[Replica]) -> list[Replica]:
    """Returns the replicas whose job or process is known to have ended."""
    gone = [one for one in replicas if one.order().host == socket.gethostname() and not _process_of(one)]
    submitted = [one for one in replicas if not one.order().host]
    if submitted and (jobs := slurm.server_jobs(data)) is not None:
        ended = {_label(one): one for one in submitted if _label(one) not in jobs}
        for note in slurm.read_notes(data):
            if note.label in ended:
                note.remove()
        gone += ended.values()
    return gone


def kill(data: DataFolder, replicas: list[Replica]) -> None:
    """Ends their jobs or processes at once, whatever requests they have."""
    labels = set(map(_label, replicas))
    slurm.cancel(job for job in slurm.noted_jobs(data) if job.label in labels)
    for replica in replicas:
        if process := _process_of(replica):
            with suppress(psutil.Error):
                # One that has fallen silent would not take the gentler signal.
                process.send_signal(signal.SIGKILL if replica.status().is_silent else signal.SIGTERM)


def _process_of(replica: Replica) -> psutil.Process | None:
    order = replica.order()
    if order.pid and order.host == socket.gethostname():
        with suppress(psutil.Error):
            process = psutil.Process(order.pid)
            # Another program may have got the same id since.
            return process if str(replica.folder) in process.cmdline() else None
    return None
