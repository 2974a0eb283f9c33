"""Real replicas of a tiny server, and the runs that use them, with the test as their controller."""

import http.client
import json
import os
import signal
import sys
import threading
import time
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest
from support.cluster import WAIT, release, wait_until_working
from support.papers import submit, write_files
from support.project import OWNER, is_alive, wait_for
from support.serving import SERVED_AGENT, TinyServer, living, replicas

from sciworld_lib.cluster.servers.fleet import Demand, Fleet
from sciworld_lib.cluster.servers.launchers import OnThisMachine
from sciworld_lib.config.budget import Budget
from sciworld_lib.config.run import Run
from sciworld_lib.gateway import own_exchange
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.exchange import Circuit
from sciworld_lib.gateway.meter import Meter
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.gateway.own_server import OwnServer
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.gateway.server import Gateway
from sciworld_lib.records.lease import Lease
from sciworld_lib.records.replicas import Order, ServerFolder, Status, make_key, read_key
from sciworld_lib.records.turns import Usage
from sciworld_lib.sweep.controls import begin_call
from sciworld_lib.sweep.sweep_file import whole_sweep

RUNS = [Run("toy", "a", "improve", seed) for seed in (0, 1)]
# `env` finds the workspace's Python. The host's may be a wrapper that is slow to start.
AGENT = SERVED_AGENT | {"command": ["env", *SERVED_AGENT["command"]]}
# It streams one answer, and submits only if it has seen exactly one whole answer.
STREAMING = f"""
import json, os, subprocess, urllib.request
body = {{"model": "tiny", "stream": True, "messages": [{{"role": "user", "content": "Go."}}]}}
headers = {{"authorization": "Bearer " + os.environ["SCIWORLD_MODEL_KEY"]}}
url = os.environ["SCIWORLD_MODEL_URL"] + "/chat/completions"
text = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read().decode()
assert (text.count("tool_calls"), text.count("[DONE]")) == (1, 1), text
subprocess.run(["bash", "-c", {submit()!r}])
"""


class Controller:
    """Tends the project's one server in a thread, from `start` until `die`."""

    def __init__(self, project):
        self._project = project
        self._is_dead = threading.Event()
        self.said = []

    def start(self, command, agent=AGENT, **server):
        project = self._project
        project.configure(servers={"tiny": {"command": command} | server}, agents={"a": agent})
        sweep = whole_sweep(project.config, project.folder)
        begin_call(sweep, [])
        launcher = OnThisMachine(sweep, project.data.latest_config)
        self.fleet = Fleet(sweep, "tiny", launcher, False, self.said.append)
        self._thread = threading.Thread(target=self._tend)
        self._thread.start()

    def _tend(self):
        with Lease(self._project.data.lease):
            while not self._is_dead.wait(0.1):
                self.fleet.tend(Demand(size=8, may_start=True))

    def die(self):
        self._is_dead.set()
        self._thread.join()


@pytest.fixture
def controller(project, monkeypatch):
    monkeypatch.setenv(OWNER, project.env[OWNER])
    project.config["recovery"]["longest_wait"] = "5min"
    controller = Controller(project)
    yield controller
    controller.die()
    controller.fleet.close()


def serving(project):
    return [replica for replica in replicas(project) if replica.status().stage == "serving"]


@pytest.mark.parametrize("victim", ["server", "replica"])
def test_an_answer_that_a_crash_cuts_off_comes_whole_and_costs_no_time_turn_or_token(
    project, controller, victim
):
    tiny = TinyServer(project)
    tiny.switch("stall", on=True)
    project.config["recovery"]["provider_failures"] = 1
    controller.start(tiny.command, AGENT | {"command": ["env", "python3", "-c", STREAMING]})
    project.jobs("fetch", "setup")
    job = project.start_job("main")
    [stalled] = wait_for(lambda: tiny.noted("requests"))
    tiny.switch("stall", on=False)
    tiny.switch("loading", on=True)
    cut_at = time.time()
    os.kill(stalled["pid"] if victim == "server" else replicas(project)[0].order().pid, signal.SIGKILL)
    wait_for(lambda: len(tiny.noted("starts")) == 2 and time.time() - cut_at > 2)
    waited = time.time() - cut_at
    tiny.switch("loading", on=False)
    project.finish(job)

    state = project.state()
    assert state.main["outcome"] == "finished" and [turn.ending for turn in state.turns.values()] == [
        "finished"
    ]
    assert (state.usage.requests, state.usage.tokens, state.turns[1].estimates) == (1, 107, 0)
    [began], [ended] = project.events("turn"), project.events("turn_ended")
    assert state.seconds < ended["time"] - began["time"] - waited / 2
    assert not is_alive(stalled["pid"]) and replicas(project)[0].status().stage == "ended"


@pytest.mark.parametrize("hold", [0, 60])
def test_a_request_to_a_node_that_has_died_is_given_up_and_not_counted(
    project, controller, monkeypatch, hold
):
    monkeypatch.setattr(own_exchange, "_LONGEST_HOLD", hold)
    monkeypatch.setattr(own_exchange, "_WATCH_EVERY", 0.1)
    tiny = TinyServer(project)
    tiny.switch("stall", on=True)
    controller.start(tiny.command)
    [replica] = wait_for(lambda: serving(project))
    sweep = whole_sweep(project.config, project.folder)
    agent = sweep.agents["a"]
    server = OwnServer(sweep, agent).for_conversation(project.record(), 0)
    meter = Meter(agent, lambda _: None)
    parts = (
        Caps(Budget(), agent, lambda: (Usage(), 0)),
        meter,
        Monitor(),
        sweep.recovery,
        print,
        lambda _: None,
    )
    with Gateway() as gateway, closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as connection:
        gateway.open(Circuit(server, Rules(agent, ("tiny",)), *parts))
        body = json.dumps({"model": "tiny", "stream": True, "messages": [{"role": "user"}]})
        connection.request("POST", "/v1/chat/completions", body, {"x-api-key": gateway.ticket.token})
        begun = None if hold else connection.getresponse()
        wait_for(lambda: tiny.noted("requests") and (hold or begun.peek()))
        tiny.switch("stall", on=False)
        # A stopped process keeps its connections open, as a dead node seems to.
        process = psutil.Process(replica.order().pid)
        process.suspend()
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        replica.write(Status("ended", ending="killed"))
        if begun:
            with pytest.raises(http.client.IncompleteRead):
                begun.read()
        else:
            assert connection.getresponse().read().count(b"tool_calls") == 1
        process.kill()
    assert (meter.reading[0].tokens, meter.reading[1]) == (107 if hold else 0, 0)


@pytest.mark.long
def test_the_errors_of_a_server_that_lives_are_an_ordinary_outage(project, controller):
    tiny = TinyServer(project)
    tiny.switch("broken", on=True)
    project.config["recovery"] |= {"provider_failures": 1, "longest_wait": "0.01s"}
    controller.start(tiny.command)
    project.jobs("fetch", "setup")
    wait_for(lambda: serving(project))
    assert "provider_error: outage: 500" in project.job("main", status=1)
    assert len(replicas(project)) == 1


@pytest.mark.long
def test_a_server_that_hangs_in_a_request_is_replaced(project, controller):
    tiny = TinyServer(project)
    tiny.switch("stall", on=True)
    project.config["recovery"]["failures"] = 100
    controller.start(tiny.command, hang_time="3s")
    project.jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for(lambda: tiny.noted("requests"))
    tiny.switch("stall", on=False)
    project.finish(job)
    assert project.state().usage.requests == 2
    assert any("it hung" in line for line in controller.said)


@pytest.mark.long
def test_runs_are_spread_keep_their_replicas_across_jobs_and_keep_them_alive(project, controller):
    tiny = TinyServer(project, f"{WAIT}; {submit()}")
    project.config["seeds"] = 2
    controller.start(tiny.command, replicas=2, idle_time="4s")
    for run in RUNS:
        project.jobs("fetch", "setup", run=run)
    both = wait_for(lambda: len(found := serving(project)) == 2 and found)
    jobs = [project.start_job("main", run) for run in RUNS]
    wait_until_working(project, RUNS)
    first, second = (request["pid"] for request in tiny.noted("requests"))
    assert first != second

    def seats(run):
        return [one for one in both if one.seats(f"{project.record(run).key}-0")]

    jobs[0].terminate()
    project.finish(jobs[0], 75)
    jobs[0] = project.start_job("main", RUNS[0])
    wait_for(lambda: len(tiny.noted("requests")) == 3)
    assert len(seats(RUNS[0])) == 1

    controller.die()
    release(project, RUNS[:1])
    project.finish(jobs[0])
    wait_for(lambda: len(living(project)) == 1)
    assert living(project) == seats(RUNS[1])
    release(project, RUNS[1:])
    project.finish(jobs[1])
    wait_for(lambda: not living(project))
    assert not is_alive(first) and not is_alive(second)


def test_a_replica_ends_in_good_order_before_its_jobs_time_is_up(project):
    tiny = TinyServer(project)
    project.configure(servers={"tiny": {"command": tiny.command}}, agents={"a": SERVED_AGENT})
    begin_call(whole_sweep(project.config, project.folder), [])
    make_key(project.data)
    replica = ServerFolder.of(project.data, "tiny").new_replica(Order())
    write_files(project.folder, {"bin/squeue": "#!/bin/sh\necho 0:04\n"})
    (project.folder / "bin/squeue").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    program = "sciworld_lib.cluster.servers.replica"
    project.finish(project.spawn(sys.executable, "-m", program, project.data.latest_config, replica.folder))
    status = replica.status()
    assert status.stage == "ended" and 0 < status.deadline <= status.time
    # On a busy machine, the time may be up before the server is healthy.
    assert "its job's time was" in status.reason
    assert status.ending == ("retired" if status.healthy_at else "failed")
    assert not any(is_alive(start["pid"]) for start in tiny.noted("starts"))


def test_the_front_passes_only_requests_to_a_model_that_have_the_sweeps_key(project, controller):
    tiny = TinyServer(project)
    controller.start(tiny.command)
    [replica] = wait_for(lambda: serving(project))
    key = read_key(project.data)

    def status(path, offered):
        with closing(http.client.HTTPConnection(urlsplit(replica.status().address).netloc)) as connection:
            body = json.dumps({"messages": [{"role": "user"}]})
            connection.request("POST", path, body, {"authorization": f"Bearer {offered}"})
            return connection.getresponse().status

    [start] = tiny.noted("starts")
    chat = "/v1/chat/completions"
    assert [status(chat, one) for one in (key, "", start["key"])] == [200, 401, 401]
    assert status("/invocations", key) == 404
    assert not replica.status().ignores_key
    for process in map(psutil.Process, (start["pid"], replica.order().pid)):
        assert key not in repr((process.cmdline(), process.environ()))


@pytest.mark.parametrize(
    ("more", "server", "starts", "words"),
    [
        (" ''", {}, 1, "it listens to the whole network"),
        (" ''", {"start_time": "1h"}, 1, "it listens to the whole network"),  # It never gets healthy.
        ("", {"start_time": "0.5s"}, 1, "not healthy within its start_time"),
        ("", {"before_job": ["echo no module; false"]}, 1, "ends: no module"),
        ("", {"gpus": 2}, 0, "needs 2 GPUs beside 1 for a run, and this machine has 2"),
    ],
)
def test_a_server_that_cant_start_is_blocked_with_its_reason(
    project, controller, monkeypatch, more, server, starts, words
):
    tiny = TinyServer(project)
    if "start_time" in server:
        tiny.switch("loading", on=True)
    project.add_gpus(2)
    monkeypatch.setenv("PATH", project.env["PATH"])
    project.config["resources"]["gpus"] = 1
    # A server that listens to the whole network gets no second start, however many are allowed.
    project.config["recovery"]["failures"] = 2 if more else 1
    controller.start(tiny.command + more, **server)
    assert words in wait_for(lambda: controller.fleet.refusal)
    assert len(replicas(project)) == starts and not living(project)
