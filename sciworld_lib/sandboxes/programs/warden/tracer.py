"""Starts a measurement, follows all of its processes, and prints the report.

The settings come on standard input and the report goes to standard output, each as a Python literal. The
report's line starts with a token from the settings, which no traced process can learn.
"""

from __future__ import annotations

import _signal as signals  # type: ignore[import-not-found]
import os
import sys
import time

from . import kernel
from .arbiter import Arbiter
from .files import Files
from .kernel import Kernel
from .processes import PAPER, Process, Thread
from .rulings import Refusal, Rulings

# What a method leaves running gets this long to end by itself, as a `tee` of its output would.
_GRACE_SECONDS = 0.25
_POLL_SECONDS = 0.0002
# A parent that is killed while it starts a process never tells of it, and that one must not wait for ever.
_ORPHAN_SECONDS = 5.0
_STOPPING = (signals.SIGSTOP, signals.SIGTSTP, signals.SIGTTIN, signals.SIGTTOU)
_SOFTWARE = ("SCIWORLD_PROGRAMS", "SCIWORLD_PACKAGES", "SCIWORLD_EVALUATORS_VENV", "SCIWORLD_UV")


class Tracer:
    def __init__(self, tracing: Kernel, arbiter: Arbiter, first: int) -> None:
        self._kernel = tracing
        self._arbiter = arbiter
        self._first = first
        self._threads = arbiter.threads
        self._threads[first] = Thread(first, Process(first))
        # The status and the time of each thread that came before its parent's word of it.
        self._newborn: dict[int, tuple[int, float]] = {}
        self._ending: dict[int, float] = {}  # By call, when its remaining processes are to be killed.
        self._held: list[tuple[int, int]] = []  # The evaluator's stops, which wait for those calls to end.

    def run(self) -> int:
        """Returns the status of the first process. All others are killed when the warden ends."""
        while True:
            has_deadline = self._ending or self._newborn
            number, status = os.waitpid(-1, kernel.ALL_THREADS | (os.WNOHANG if has_deadline else 0))
            if number == self._first and not os.WIFSTOPPED(status):
                return status
            if number:
                self._on_status(number, status)
            else:
                time.sleep(_POLL_SECONDS)
                self._end_orphans()
            if self._ending:
                self._end_calls()

    def _on_status(self, number: int, status: int) -> None:
        thread = self._threads.get(number)
        if not thread:
            self._newborn[number] = status, time.monotonic()
        elif not os.WIFSTOPPED(status):
            self._on_exit(thread)
        elif self._ending and thread.process.call is None:
            self._held.append((number, status))
        else:
            try:
                self._on_stop(thread, os.WSTOPSIG(status), status >> 16)
            except ProcessLookupError:
                # It has been killed meanwhile, and its exit comes next.
                return

    def _on_stop(self, thread: Thread, signal: int, event: int) -> None:
        tracing = self._kernel
        number = thread.number
        if event == kernel.TRAP:
            try:
                self._arbiter.on_call(thread, *tracing.call(number))
            except Refusal as refusal:
                tracing.fail(number, refusal.number)
            if thread.opening:
                tracing.resume_to_end_of_call(number)
                return
        elif signal == kernel.END_OF_CALL:
            if not self._arbiter.on_opened(thread, tracing.result(number)):
                os.kill(thread.process.pid, signals.SIGKILL)
        elif event in kernel.BIRTHS:
            self._on_birth(thread, tracing.other_thread(number))
        elif event == kernel.EXEC:
            former = tracing.other_thread(number)
            if former != number:
                thread.asker = self._threads.pop(former).asker
            if not self._arbiter.on_exec(thread):
                os.kill(number, signals.SIGKILL)
        elif event == kernel.STOP and signal in _STOPPING:
            tracing.leave_stopped(number)
            return
        elif not event:
            tracing.resume(number, signal)
            return
        tracing.resume(number)

    def _on_birth(self, parent: Thread, number: int) -> None:
        process = parent.process
        if not os.path.exists(f"/proc/{process.pid}/task/{number}"):
            process = Process(number, process)
            process.is_vouched_for = parent.asker == PAPER
        parent.asker = None
        self._threads[number] = Thread(number, process)
        if number in self._newborn:
            self._on_status(number, self._newborn.pop(number)[0])

    def _on_exit(self, thread: Thread) -> None:
        """Forgets a thread.

        The first thread of a process is the last to be reported, so its exit is the process's.
        """
        del self._threads[thread.number]
        if thread.number == thread.process.pid:
            thread.process.forget_memory()
            if thread.process.call == thread.number:
                self._ending[thread.number] = time.monotonic() + _GRACE_SECONDS

    def _end_orphans(self) -> None:
        """Kills the new processes whose parent never told of them."""
        for number, (status, since) in list(self._newborn.items()):
            if time.monotonic() - since > _ORPHAN_SECONDS:
                del self._newborn[number]
                if os.WIFSTOPPED(status):
                    os.kill(number, signals.SIGKILL)

    def _end_calls(self) -> None:
        """Kills what is left of the method's calls that have ended, and then lets the evaluator go on."""
        for call, deadline in list(self._ending.items()):
            left = {thread.process.pid for thread in self._threads.values() if thread.process.call == call}
            if not left:
                del self._ending[call]
            elif time.monotonic() > deadline:
                for pid in left:
                    os.kill(pid, signals.SIGKILL)
        if not self._ending:
            held = self._held
            self._held = []
            for number, status in held:
                if number in self._threads:
                    self._on_status(number, status)


def _start(command: list[str], tracing: Kernel | None) -> int:
    """Starts the command, traced if `tracing` is given.

    Raises OSError, and leaves no process, if it can't be traced.
    """
    go_reader, go_writer = os.pipe()
    error_reader, error_writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.close(go_writer)
            if os.read(go_reader, 1):
                _become(command, tracing, error_writer)
        finally:
            os._exit(127)
    os.close(error_writer)
    try:
        if tracing:
            tracing.seize(child)
            kernel.Memory(child).close()
        os.write(go_writer, b".")
        error = os.read(error_reader, 16)
        if error:
            raise OSError(int(error), os.strerror(int(error)))
    except OSError:
        os.kill(child, signals.SIGKILL)
        os.waitpid(child, 0)
        raise
    return child


def _become(command: list[str], tracing: Kernel | None, error_writer: int) -> None:
    # Python ignores these signals, and the command would inherit that.
    for number in (signals.SIGPIPE, signals.SIGXFSZ):
        signals.signal(number, signals.SIG_DFL)
    try:
        if tracing:
            tracing.trap_own_calls()
    except OSError as error:
        os.write(error_writer, str(error.errno).encode())
        return
    os.close(error_writer)
    os.execv(command[0], command)


def _turn_off_leak_checks(words: list[str]) -> None:
    """Turns off AddressSanitizer's search for leaks, which fails in a traced program.

    An evaluator that speaks of leaks is left to fail, since it would otherwise pass every method.
    """
    if not {"leak", "leaks", "detect_leaks"} & {word.lower() for word in words}:
        os.environ["LSAN_OPTIONS"] = "detect_leaks=0"


def main() -> None:
    settings = eval(sys.stdin.buffer.read(), {"__builtins__": {}})
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    software = [sys.base_prefix, *(os.environ[name] for name in _SOFTWARE if os.environ.get(name))]
    files = Files(settings["places"], settings["aliases"], software)
    rulings = Rulings(settings["allowed"])
    if settings["system"]:
        from system import measurement  # type: ignore[import-not-found]

        from .changed_system import ChangedSystem

        files.use_system(ChangedSystem(measurement, rulings, files.home, settings["system"]))
    arbiter = Arbiter(files, settings["words"], rulings)
    # This spares enter.sh the start of another Python.
    os.environ["SCIWORLD_REAL_PYTHON"] = getattr(sys, "_base_executable", sys.executable)
    os.environ["SCIWORLD_PYTHON_NAME"] = f"python{sys.version_info.major}.{sys.version_info.minor}"
    _turn_off_leak_checks(settings["words"])
    obstacle = ""

    def end(status: int) -> None:
        for pid in {thread.process.pid for thread in arbiter.threads.values()}:
            if os.path.exists(f"/proc/{pid}"):
                os.kill(pid, signals.SIGKILL)
        report = {"obstacle": obstacle} if obstacle else rulings.report()
        if files.system:
            report.update(files.system.finish())
        sys.stdout.write(f"{settings['token']}{report!a}\n")
        sys.stdout.flush()
        os._exit(status)

    # A measurement that runs out of time is reported on too.
    signals.signal(signals.SIGTERM, lambda number, _: end(128 + number))
    try:
        tracing = Kernel()
        first = _start(sys.argv[1:], tracing)
    except OSError as error:
        obstacle = error.strerror or "it failed"
        status = os.waitpid(_start(sys.argv[1:], None), 0)[1]
    else:
        status = Tracer(tracing, arbiter, first).run()
    end(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status))
