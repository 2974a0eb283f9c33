"""The ways out of a sandbox under a flood of connections, such as an experiment's parallel requests."""

import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from support.project import ROOT

from sciworld_lib.sandboxes.attendants import Attendants, serving

RELAY = ROOT / "sciworld_lib/sandboxes/programs/relay.py"
# It becomes the relay, with all descriptors below the first argument taken, and the limits that follow.
CROWDED = """
import os, resource, sys
taken, soft, hard = map(int, sys.argv[1:4])
resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
for number in range(3, taken):
    os.dup2(0, number)
resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
os.execv(sys.executable, [sys.executable, "-S", *sys.argv[4:]])
"""
CLIENTS = 20


def echo(client):
    while chunk := client.recv(100):
        client.sendall(chunk)


@pytest.fixture
def flood(tmp_path_factory):
    """Starts a relay to a proxy that echoes, and returns connections that have each sent their number."""
    door = tmp_path_factory.mktemp("relay") / "door"
    with serving(door, echo), ExitStack() as opened:

        def connections(*, taken, soft, hard):
            relay = [RELAY, door, "", "", "", "sh", "-c", "echo ${http_proxy##*:}; exec sleep 600"]
            command = list(map(str, [sys.executable, "-S", "-c", CROWDED, taken, soft, hard, *relay]))
            process = opened.enter_context(
                subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0)
            )
            opened.callback(os.killpg, process.pid, signal.SIGKILL)
            address = ("127.0.0.1", int(process.stdout.readline()))
            clients = [opened.enter_context(socket.create_connection(address, 120)) for _ in range(CLIENTS)]
            for number, client in enumerate(clients):
                client.sendall(bytes([number]))
            return clients

        yield connections


def test_more_connections_are_carried_at_once_than_the_usual_limit_on_files_allows(flood):
    clients = flood(taken=1010, soft=1024, hard=2048)
    assert [client.recv(1)[0] for client in clients] == list(range(CLIENTS))


def test_at_a_limit_that_cannot_be_raised_a_connection_waits_for_its_turn(flood):
    for number, client in enumerate(flood(taken=3, soft=20, hard=20)):
        assert client.recv(1) == bytes([number])
        client.close()


def test_the_harnesss_own_end_is_not_held_to_the_usual_limit_on_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, before[1]))
    try:
        with Attendants.of(None, (), lambda argv: "").start():
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 1024
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
