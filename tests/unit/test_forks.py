"""Forks of a real fork server, whose program does what its first argument says."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support.project import wait_for

from sciworld_lib.forks import ForkServer, use_of_children
from sciworld_lib.sweep.job_forks import JOBS, arguments_of

PROGRAM = """
import os, signal, sys
from sciworld_lib import forks

def program(arguments, files):
    def say(*values):
        os.write(files[0], repr(values).encode())
    def hold():
        say(os.getppid())
        os.read(files[1], 1)
    scope = globals() | locals() | {"status": 0}
    exec(arguments[0], scope)
    return scope["status"]

forks.serve(lambda: None, program)
"""


class Forker:
    def __init__(self):
        self.server = ForkServer("forked_program")
        self._releasers = {}

    def start(self, code, **env):
        """Returns the fork and what it says first. One that holds goes on at `release`."""
        reader, writer = os.pipe()
        held, releaser = os.pipe()
        fork = self.server.fork([code], env, [writer, held])
        self._releasers[fork] = releaser
        os.close(writer)
        os.close(held)
        with open(reader, "rb", buffering=0) as pipe:
            return fork, eval(pipe.read(4096) or "()")

    def release(self, fork):
        os.close(self._releasers[fork])


@pytest.fixture
def forker(tmp_path, monkeypatch):
    (tmp_path / "forked_program.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    forker = Forker()
    yield forker
    forker.server.close()


def test_a_fork_has_its_own_variables_folder_signals_and_status(forker, tmp_path, monkeypatch):
    code = "say(dict(os.environ), os.getcwd(), list(map(int, signal.pthread_sigmask(0, [])))); status = 75"
    first, said = forker.start(code, A="1")
    assert said == ({"A": "1"}, os.getcwd(), []) and first.wait() == 75
    monkeypatch.chdir(tmp_path)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        second, said = forker.start(code, B="2")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert said == ({"B": "2"}, str(tmp_path), [signal.SIGINT]) and second.wait() == 75


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_server_never_holds_what_a_fork_was_given(forker):
    secret = os.urandom(16).hex()
    fork, [server] = forker.start("hold()", KEY=secret)

    def holds(pid):
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
            spans = ([int(one, 16) for one in line.split()[0].split("-")] for line in maps if " rw-" in line)
            return any(secret.encode() in os.pread(memory.fileno(), end - at, at) for at, end in spans)

    assert holds(fork.pid) and not holds(server)
    assert list(filter(None, psutil.Process(fork.pid).cmdline()))[-2:] == ["forked_program", "hold()"]
    forker.release(fork)
    assert fork.wait() == 0


def test_a_signal_for_all_ends_the_fork_and_not_the_server(forker):
    fork, [server] = forker.start("hold()")
    assert fork.poll() is None
    os.kill(server, signal.SIGTERM)
    fork.send_signal(signal.SIGTERM)
    assert wait_for(fork.poll) == -signal.SIGTERM
    again, said = forker.start("say(os.getppid())")
    assert said == (server,) and again.wait() == 0


@pytest.mark.parametrize(("code", "status"), [("status = 3", 3), ("os.kill(os.getpid(), 9)", -9)])
def test_a_fork_outlives_its_server_and_the_next_gets_a_new_one(forker, code, status):
    fork, [server] = forker.start(f"hold(); {code}")
    os.kill(server, signal.SIGKILL)
    again, said = forker.start("say(os.getppid())")
    assert said != (server,) and again.wait() == 0
    assert fork.poll() is None
    forker.release(fork)
    assert fork.wait() == status


def test_a_stopped_fork_server_holds_up_neither_a_start_nor_an_end(forker, monkeypatch):
    monkeypatch.setattr("sciworld_lib.forks._PATIENCE", 0.05)
    first, [server] = forker.start("hold(); os.kill(os.getpid(), 9)")

    def stop():
        os.kill(server, signal.SIGSTOP)
        wait_for(lambda: psutil.Process(server).status() == psutil.STATUS_STOPPED)

    stop()
    second, said = forker.start("say(os.getppid())")
    assert said == (server,) and second.wait() == 0
    stop()
    forker.release(first)
    assert first.wait() == -signal.SIGKILL
    stop()
    forker.server.close()


def test_a_signal_for_all_does_not_end_a_server_that_is_still_starting(forker, tmp_path):
    program = tmp_path / "forked_program.py"
    program.write_text(f"import os; os.kill(os.getpid(), 15){PROGRAM}")
    fork, said = forker.start("say(list(signal.sigpending()), list(signal.pthread_sigmask(0, [])))")
    assert said == ([], []) and fork.wait() == 0


def test_after_an_upgrade_a_new_fork_has_the_new_code_and_an_old_one_goes_on(forker, tmp_path):
    old, _ = forker.start("hold(); os.kill(os.getpid(), 15)")
    (tmp_path / "forked_program.py").write_text(f"VERSION = 2{PROGRAM}")
    new, said = forker.start("say(VERSION)")
    assert said == (2,) and new.wait() == 0
    forker.release(old)
    assert old.wait() == -signal.SIGTERM


@pytest.mark.parametrize(
    "trouble",
    ["os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), 9))", "os.fork = lambda: os.close(-1)"],
    ids=["killed at once", "refused by the system"],
)
def test_a_fork_that_never_begins_is_made_anew(forker, tmp_path, capfd, trouble):
    once = f"import os\nif not os.path.exists(__file__ + '.ran'): os.mkdir(__file__ + '.ran'); {trouble}"
    (tmp_path / "forked_program.py").write_text(once + PROGRAM)
    forker.server.start()
    fork, said = forker.start("say(os.getpid())")
    assert said == (fork.pid,) and fork.wait() == 0
    assert capfd.readouterr().err == ""


@pytest.mark.skipif(sys.platform != "linux", reason="only there are jobs forked")
def test_the_server_of_jobs_has_one_thread_and_no_library_that_reads_the_number_of_threads():
    code = "import sys, psutil; from sciworld_lib.sweep import job, job_imports; job_imports.prepare()"
    code += "; print(psutil.Process().num_threads(), 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 False\n"


def test_what_a_fork_has_used_counts_as_a_childs_would(forker):
    before = use_of_children().cpu_seconds
    fork, _ = forker.start("import time\nwhile time.process_time() < 0.05: pass")
    assert fork.wait() == 0 and use_of_children().cpu_seconds >= before + 0.04


def test_a_server_that_can_not_start_is_an_error():
    with pytest.raises(OSError, match="no_such_module could not be started"):
        ForkServer("no_such_module").fork([], {})


@pytest.mark.parametrize(
    ("before", "after", "arguments"),
    [
        ("", "c.json main 'a b'", ["c.json", "main", "a b"]),
        ("module load x; ", "c.json main", None),
        ("", "c.json main; echo done", None),
        ("", "c.json $HOME", None),
        ("", "c.json 'main", None),
    ],
)
def test_only_a_job_that_needs_no_shell_is_forked(before, after, arguments):
    assert arguments_of(f"{before}set -euo pipefail;  exec {' '.join(JOBS.command)} {after}") == arguments
