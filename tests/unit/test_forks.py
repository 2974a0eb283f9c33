"""Forks of a real server, whose program does what its first argument says."""

import os
import signal
import sys

import psutil
import pytest
from support.project import wait_for

from sciworld_lib.forks import Server, use_of_children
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
        self.server = Server("forked_program")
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


def test_what_a_fork_has_used_counts_as_a_childs_would(forker):
    before = use_of_children().cpu_seconds
    fork, _ = forker.start("import time\nwhile time.process_time() < 0.05: pass")
    assert fork.wait() == 0 and use_of_children().cpu_seconds >= before + 0.04


def test_a_server_that_can_not_start_is_an_error():
    with pytest.raises(OSError, match="no_such_module could not be started"):
        Server("no_such_module").fork([], {})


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
