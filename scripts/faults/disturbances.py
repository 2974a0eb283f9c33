"""The faults, each of which is counted only once it has hit something."""

import errno
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
from support.faulty_disk import PAUSE, FaultyDisk

from faults.checks import run_of
from sciworld_lib.forks import SERVE
from sciworld_lib.sandboxes.base import PROGRAMS

# The relay carries an agent's requests to the gateway. It is started from its text.
_RELAY = (PROGRAMS / "relay.py").read_text()

# This is how often each kind is drawn.
WEIGHTS = {
    "controller killed": 1,
    "job killed": 2,
    "node killed": 1,
    "agent killed": 2,
    "gateway killed": 1,
    "relay killed": 1,
    "ESTALE": 50,
    "EIO": 50,
    "ENOSPC": 25,
    "disk paused": 3,
    "squeue lied": 10,
}
_LIES = {
    "nothing": "exit 0",
    "an error": "echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2; exit 1",
    "half": '{squeue} "$@" | sed -n "1~2p"; exit 0',
    "a cut line": '{squeue} "$@" | head -c 9; exit 0',
    "a warning": "echo 'squeue: warning: the | controller | is | busy'; exec {squeue} \"$@\"",
}
_SQUEUE = """\
if mv {folder}/lie {folder}/lie-$$ 2>/dev/null; then
    echo >>{folder}/lies
    . {folder}/lie-$$
fi
exec {squeue} "$@\""""


def _words(process):
    """A fork's command line ends in empty words."""
    return list(filter(None, process.cmdline()))


class Disturbances:
    """`long_pause` is the length of one pause of the disk that comes while an agent works."""

    def __init__(self, project, draw, on_slurm, long_pause):
        self.signalled = set()  # These are the ids of the processes that were sent a signal.
        self._project = project
        self._draw = draw
        self._long_pause = long_pause
        self._counts = Counter()
        self._disk = FaultyDisk(project)
        self._disk_fault = None
        self._is_gateway_marked = False
        self._weights = WEIGHTS if on_slurm else WEIGHTS | {"squeue lied": 0}
        self._squeue = shutil.which("squeue")
        if on_slurm:
            project.add_program("squeue", _SQUEUE.format(folder=project.folder, squeue=self._squeue))
            project.add_program("scancel", f'echo "$@" >>{project.folder}/cancelled')

    @property
    def counts(self):
        if self._disk_fault and self._disk.begun > self._disk_fault[1]:
            self._counts[self._disk_fault[0]] += 1
            self._note(f"{self._disk_fault[0]} at {self._disk.part or 'every file'}")
            self._disk_fault = None
        lies = self._project.folder / "lies"
        return self._counts + Counter({"squeue lied": len(lies.read_bytes()) if lies.exists() else 0})

    def cause_one(self, controller):
        [kind] = self._draw.choices(list(self._weights), list(self._weights.values()))
        if kind == "squeue lied":
            lie = self._draw.choice(list(_LIES.values())).format(squeue=self._squeue)
            (self._project.folder / "next-lie").write_text(lie)
            (self._project.folder / "next-lie").rename(self._project.folder / "lie")
        elif kind == "gateway killed":
            self._is_gateway_marked = True
        elif kind.endswith("killed"):
            with suppress(psutil.NoSuchProcess):
                self._kill(kind, self._targets(controller, kind))
        elif not self._disk.is_failing:
            self._fail_disk(kind, controller)

    def on_request(self, request):
        """The gateway is a thread of its job, so it is killed with that, while a request is in flight."""
        if self._is_gateway_marked:
            self._is_gateway_marked = False
            words = run_of(request).rsplit("-", 2)
            words[2] = words[2].removeprefix("s")
            with suppress(psutil.NoSuchProcess):
                self._kill("gateway killed", [[job] for job in self._jobs() if _words(job)[-3:] == words])

    def end(self):
        self._is_gateway_marked = False
        self._disk.mend()
        (self._project.folder / "lie").unlink(missing_ok=True)

    def _fail_disk(self, kind, controller):
        self.counts  # noqa: B018 The last fault is counted before this one takes its place.
        after = self._draw.randrange(self._draw.choice([10, 100, 300]))
        with suppress(psutil.NoSuchProcess):
            if self._long_pause and self._targets(controller, "relay killed"):
                kind = f"disk paused for {self._long_pause:g} s"
                self._disk_fault = (kind, self._disk.begun)
                self._disk.fail(PAUSE, self._long_pause)
                # Nothing else happens meanwhile, so whatever ends in this time was ended by the pause.
                time.sleep(self._long_pause)
                self._long_pause = 0
                return
        self._disk_fault = (kind, self._disk.begun)
        if kind == "disk paused":
            self._disk.fail(PAUSE, self._draw.uniform(0.2, 2), after=after)
            return
        # Most errors meet one call. Some stay with one file, for longer than a job waits, or take the disk.
        [(seconds, one_file)] = self._draw.choices(
            [(0, True), (0.5, True), (4, True), (0.5, False)], [200, 10, 1, 4]
        )
        self._disk.fail(getattr(errno, kind), seconds, after=after, one_file=one_file)

    def _jobs(self):
        return self._forks_of("sciworld_lib.sweep.job")

    def _forks_of(self, module):
        running = ((one, _words(one)) for one in self._project.processes())
        found = {
            one.pid: one for one, words in running if words[2:4] == ["-m", module] and SERVE not in words
        }
        # The processes that hold a command's namespaces have their keeper's command line.
        return [one for one in found.values() if one.ppid() not in found]

    def _targets(self, controller, kind):
        """Lists the groups of processes that one kill of this kind could hit."""
        if kind == "controller killed":
            return [[psutil.Process(controller.pid)]] if controller.poll() is None else []
        keepers = self._forks_of("sciworld_lib.sandboxes.keeper")
        if kind == "agent killed":
            return [[command] for keeper in keepers for command in keeper.children()]
        if kind == "relay killed":
            below = (one for keeper in keepers for one in keeper.children(recursive=True))
            return [[one] for one in below if _RELAY in one.cmdline()[4:5]]
        if kind != "node killed":
            return [[job] for job in self._jobs()]
        groups = []
        for job in self._jobs():
            own = [keeper for keeper in keepers if _words(keeper)[4:] == [str(job.pid)]]
            below = [one for parent in (job, *own) for one in parent.children(recursive=True)]
            groups.append(list(dict.fromkeys([job, *own, *below])))
        return groups

    def _kill(self, kind, groups):
        if not groups:
            return
        is_gentle = kind in ("controller killed", "job killed", "agent killed") and self._draw.random() < 0.5
        number = signal.SIGTERM if is_gentle else signal.SIGKILL
        first, *others = self._draw.choice(groups)
        self._note(f"{kind} by {number.name}: {first.pid} {' '.join(_words(first)[-5:])[-80:]}")
        self.signalled.add(first.pid)
        first.send_signal(number)
        self._counts[kind] += 1
        for process in others:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def _note(self, text):
        with (self._project.folder / "faults.log").open("a") as log:
            print(f"{time.time():.2f} {text}", file=log)
