"""The keys of `servers`, a fleet's decisions about imagined replicas, and the sharing of their hours."""

import os
import socket
import subprocess
import time
from dataclasses import replace

import psutil
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.papers import make_paper
from support.project import ROOT

from sciworld_lib.cluster import sbatch, slurm
from sciworld_lib.cluster.resources import Resources
from sciworld_lib.cluster.servers import fleet, ports
from sciworld_lib.cluster.servers.fleet import Demand, Fleet
from sciworld_lib.cluster.servers.launchers import Launcher, OnSlurm, server_request
from sciworld_lib.config.file_values import place_values, sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.model_server import load_servers
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import Pause, UserError
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.own_server import OwnServer
from sciworld_lib.gateway.prices import priced
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.replicas import SILENCE, Order, ServerFolder, Status, definition_of
from sciworld_lib.records.turns import UNCAPPED, Usage
from sciworld_lib.report.rows import Row
from sciworld_lib.report.server_hours import ServerHours
from sciworld_lib.runs.pins import definition
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.sweep.controls import Selection, begin_call, stop
from sciworld_lib.sweep.gate import Gate
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.providers import Providers
from sciworld_lib.sweep.steps import Decision, Step
from sciworld_lib.sweep.sweep_file import whole_sweep

AGENT = {"cli": "pi", "model": "qwen", "server": "s"}
WANTED = Demand(size=8, may_start=True)


@pytest.fixture
def load(tmp_path):
    make_paper(tmp_path / "toy")

    def load(server=None, agent=None, **values):
        servers = {"s": {"command": "serve --port $PORT"} | (server or {})}
        usual = {"papers": [{"path": "toy"}], "servers": servers, "agents": {"a": AGENT | (agent or {})}}
        return whole_sweep(usual | values, tmp_path)

    return load


def test_the_vllm_example_loads_and_is_stored_and_written_back_as_it_is(tmp_path):
    sweep = load_sweep(yaml.safe_load((ROOT / "examples/vllm.yaml").read_text()), ROOT)
    assert "--port $PORT --tensor-parallel-size 2" in sweep.servers["qwen"].command
    assert sweep.agents["pi"].served.model == "qwen3-coder"
    (tmp_path / "stored").write_text(sweep.dumps())
    assert Sweep.load(tmp_path / "stored").servers == sweep.servers
    assert "before_job" not in sweep_values(sweep)["servers"]["qwen"]
    again = load_sweep(sweep_values(sweep) | place_values(sweep), ROOT)
    assert (again.servers, again.agents) == (sweep.servers, sweep.agents)


@pytest.mark.parametrize(
    ("server", "agent", "words"),
    [
        ({"command": "serve --port 8000"}, {}, r"does not use \$PORT"),
        ({"command": "serve --host 0.0.0.0 --port ${PORT}"}, {}, "whole network"),
        ({"command": "vllm serve Qwen/Qwen3 --port $PORT"}, {}, "Write --host 127.0.0.1"),
        ({"command": "serve --host $(hostname -i) --port $PORT"}, {}, "Write --host 127.0.0.1"),
        ({"command": "serve --port $PORT # two GPUs --tp 2"}, {}, "a comment among its options"),
        ({"command": "serve --port $PORT \\\n# two GPUs\n--tp 2"}, {}, "a comment among its options"),
        ({"command": ["serve", "--api-key", "k", "$PORT"]}, {}, "`ps` shows it"),
        ({"sbatch_options": ["--time=5"]}, {}, "servers.s.sbatch_options has --time=5"),
        ({"before_job": ["export HF_TOKEN=hf_4f9d2c7a1b6e8053"]}, {}, "sets HF_TOKEN, which looks like"),
        ({"command": "serve $PORT --hf-token hf_4f9d2c7a1b6e8053"}, {}, "sets --hf-token"),
        ({"replica": 2}, {}, "Did you mean replicas"),
        ({}, {"server": "t"}, "agents.a.server is 't', which is not under servers"),
        ({}, {"base_url": "http://node/v1"}, "both server and base_url"),
        ({"command": "serve Qwen/Qwen3 $PORT"}, {"model": "Qwen/Qwen3"}, "Write lab/Qwen/Qwen3"),
    ],
)
def test_a_mistake_is_named_before_any_model_is_loaded(load, server, agent, words):
    with pytest.raises(UserError, match=words):
        load(server, agent)


@pytest.mark.parametrize("style", ["|", ">-", ""])
@pytest.mark.parametrize("line_break", [" \\\n  ", " \\\n    ", " \\ \n    ", "\n  ", "\n    "])
def test_a_command_that_is_pasted_over_several_lines_is_one_command(style, line_break):
    pasted = line_break.join(["printf '<%s>' model", "--port $PORT", "-c 8"])
    line = load_servers({"s": yaml.safe_load(f"command: {style}\n  {pasted}\n")}, ROOT)["s"].command
    printed = subprocess.check_output(["/bin/bash", "-c", line], env={"PORT": "7"}, text=True)
    assert printed == "<model><--port><7><-c><8>"


@given(
    st.lists(
        st.lists(st.sampled_from([*"a '\"\\;*\n", "$HOME ", "`id`", "${PORT}"])).map("".join), max_size=3
    )
)
def test_of_a_list_of_arguments_only_the_port_is_expanded(words):
    line = load_servers({"s": {"command": ["printf", r"%s\0", "first", *words]}}, ROOT)["s"].command
    printed = subprocess.check_output(["/bin/bash", "-c", line], env={"PORT": "7"}, text=True)
    assert printed.split("\0")[1:-1] == [word.replace("${PORT}", "7") for word in words]


def test_its_job_has_the_sites_settings_under_its_own(load):
    site = {"account": "lab", "gpu_option": "gres", "jobs": {"gpu": {"partition": "gpu", "qos": "long"}}}
    sweep = load({"gpus": 2, "gpu_type": "h100", "partition": "big", "time": "2h"}, site=site)
    line = server_request(sweep, sweep.servers["s"].allocation(sweep.site)).line()
    assert {"--account=lab", "--qos=long", "--partition=big", "--gres=gpu:h100:2", "--time=120"} <= {*line}


def test_the_command_and_its_scripts_are_pinned_and_its_size_is_not(load, tmp_path):
    def pins(**server):
        sweep = load({"command": "bash serve.sh $PORT"} | server)
        return definition(sweep, "a"), definition_of(sweep, "s")

    (tmp_path / "serve.sh").write_text("serve small")
    first = pins()
    assert (
        pins(replicas=3, gpus=2, before_job=["module load cuda"], command="bash  serve.sh \\\n $PORT")
        == first
    )
    changed = [pins(command="bash serve.sh $PORT --fp8")]
    (tmp_path / "serve.sh").write_text("serve large")
    for pinned, digest in (*changed, pins()):
        assert pinned != first[0] and digest != first[1]


@pytest.mark.parametrize(("price", "usd"), [(None, None), ((0, 0), 0), ((1, 2), 3)])
def test_it_has_only_the_price_that_is_given_and_a_dollar_cap_alone_never_leaves_a_run_unbounded(
    load, price, usd
):
    given = {"price": {"input": price[0], "output": price[1]}} if price else {}
    sweep = load(agent={"model": "openai/gpt-5.5"} | given, budget={"run": {"usd": 5}})
    agent = sweep.agents["a"]
    assert priced(agent, Usage(10**6, 10**6)).usd == usd
    reached = Caps(sweep.budget, agent, lambda: (Usage(), 25 * 3600)).reached()
    assert (reached and reached.kind) == (None if usd else UNCAPPED)


def test_hours_are_shared_by_fresh_tokens_and_a_server_that_has_left_the_file_is_still_named(load):
    sweep = load(agents={"a": AGENT, "b": AGENT, "paper": {"cli": "paper"}}, modes=["improve"])
    for name, gpus, hours in (("s", 2, 1.5), ("s", 1, 1), ("old", 1, 7)):
        replica = ServerFolder.of(DataFolder(sweep.records_dir), name).new_replica(Order(gpus=gpus))
        replica.write(Status("serving", began=1000, time=1000 + hours * 3600))
    usages = [Usage(200, 100, cache_read=9000), Usage(50, 50), Usage()]
    rows = [Row(run, Basis(), "finished", "", usage) for run, usage in zip(sweep.runs(), usages, strict=True)]
    found = ServerHours.read(sweep, rows)
    assert found.totals == {"old": 7, "s": 4}
    assert [found.of([row]) for row in rows] == [3, 1, None]


@pytest.mark.parametrize(
    ("said", "address"),
    [
        ("NodeName=a NodeAddr=10.0.0.7 NodeHostName=b\n", "10.0.0.7"),
        ("NodeAddr=fd00::7 \n", "[fd00::7]"),
        (None, "own"),
    ],
)
def test_a_replica_is_reached_at_the_address_that_slurm_has_for_its_node(monkeypatch, said, address):
    monkeypatch.setenv("SLURMD_NODENAME", "a")
    monkeypatch.setattr(ports.queries, "ask", lambda *_: said)
    monkeypatch.setattr(ports.socket, "gethostname", lambda: "own")
    assert ports.node_address() == address


def test_a_reserved_port_is_not_given_out_again(monkeypatch):
    with ports.reserve() as first:
        taken = first.getsockname()[1]
        monkeypatch.setattr(ports.random, "sample", lambda *_: [taken, *ports._PORTS])
        with ports.reserve() as second:
            assert second.getsockname()[1] != taken


@pytest.mark.parametrize(("host", "is_exposed"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_an_open_port_is_found_also_where_only_root_may_list_all_sockets(monkeypatch, host, is_exposed):
    def as_on_macos(kind):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "net_connections", as_on_macos)
    monkeypatch.setattr(psutil, "pids", lambda: [os.getpid()])
    with socket.create_server((host, 0)) as server:
        assert ports.is_exposed(server.getsockname()[1]) == is_exposed


class Cluster(Launcher):
    """Its replicas only say what the test has them say, and its clock is the test's."""

    def __init__(self, sweep, monkeypatch):
        self.now = time.time()
        self.started = []
        self.killed = []
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(fleet, "gone_among", lambda *_: [])
        monkeypatch.setattr(fleet, "kill", lambda _, replicas: self.killed.extend(replicas))
        self.fleet = Fleet(sweep, "s", self, True, lambda _: None)

    def start(self, server, order):
        self.started.append(server.new_replica(order))
        return self.started[-1]

    def serve(self, number, lifetime=12 * 3600):
        now = self.now
        self.started[number].write(Status("serving", now, now, now, deadline=now + lifetime, address="here"))

    def end(self, number, ending):
        replica = self.started[number]
        replica.write(replace(replica.status(), stage="ended", ending=ending, reason="it fell over"))

    def after(self, seconds, demand=WANTED, silent=()):
        """Lets time pass, and returns the numbers of the replicas that have been told to stop."""
        self.now += seconds
        for number, replica in enumerate(self.started):
            if number not in silent and replica.status().stage == "serving":
                replica.write(replace(replica.status(), time=self.now))
        self.fleet.tend(demand)
        return [number for number, replica in enumerate(self.started) if replica.is_stopped]


def test_replicas_follow_the_demand(load, monkeypatch):
    cluster = Cluster(load({"replicas": 3}), monkeypatch)
    cluster.after(1, Demand(size=8))
    assert not cluster.started
    cluster.after(1, Demand(size=2, may_start=True))
    cluster.serve(0)
    assert len(cluster.started) == 2 and cluster.after(20, Demand()) == []
    assert cluster.fleet.is_ready
    assert cluster.after(20, Demand()) == [0, 1] and cluster.killed == cluster.started[1:]
    assert not cluster.fleet.is_ready


def test_a_replica_is_relieved_only_once_its_successor_serves(load, monkeypatch):
    cluster = Cluster(load(recovery={"idle": "1d"}), monkeypatch)
    cluster.after(0)
    cluster.after(900)
    cluster.serve(0, lifetime=10_000)
    cluster.after(8400)
    assert len(cluster.started) == 1
    cluster.after(200)
    assert len(cluster.started) == 2 and cluster.after(500) == [] and cluster.fleet.is_ready
    cluster.serve(1)
    assert cluster.after(20) == [0] and len(cluster.started) == 2 and cluster.fleet.is_ready


@pytest.mark.parametrize(
    ("ending", "lifetime", "starts"), [("failed", 60, 3), ("killed", 60, 5), ("failed", 4000, 9)]
)
def test_a_loop_of_crashes_ends_but_rare_crashes_never_add_up(load, monkeypatch, ending, lifetime, starts):
    cluster = Cluster(load(recovery={"interruptions": 5, "idle": "1d"}), monkeypatch)
    cluster.after(0)
    while not cluster.fleet.refusal and len(cluster.started) < 9:
        cluster.serve(-1)
        cluster.after(lifetime)
        cluster.end(-1, ending)
        cluster.after(1)
        cluster.after(20)
    assert len(cluster.started) == starts


def test_a_replica_whose_node_falls_silent_is_replaced(load, monkeypatch):
    cluster = Cluster(load(), monkeypatch)
    cluster.after(0)
    cluster.serve(0)
    for seconds in (100, 40, 1):
        cluster.after(seconds, silent=[0])
    assert cluster.killed == cluster.started[:1] and len(cluster.started) == 2


def test_a_server_whose_runs_get_no_job_is_ended_until_one_calls_and_at_last_is_blocked(load, monkeypatch):
    cluster = Cluster(load(), monkeypatch)
    pending = replace(WANTED, launched=3)
    for number in range(3):
        cluster.after(1, pending)
        cluster.serve(number)
        assert number in cluster.after(3700, pending)
        cluster.end(number, "retired")
        cluster.after(3700, pending)
        assert len(cluster.started) == number + 1
        monkeypatch.setattr(ServerFolder, "called_at", cluster.now)
    assert "no run got a job beside it" in cluster.fleet.refusal


def conversation_in(sweep):
    record = DataFolder(sweep.records_dir).record(next(sweep.runs()))
    return OwnServer(sweep, sweep.agents["a"]).for_conversation(record, 0)


def test_a_run_waits_for_a_replica_that_loads_but_gives_its_job_back_to_one_that_queues(load, monkeypatch):
    sweep = load()
    cluster = Cluster(sweep, monkeypatch)
    cluster.after(0)
    assert not conversation_in(sweep).find()
    cluster.after(301)
    with pytest.raises(Pause, match="has no job yet"):
        conversation_in(sweep).find()
    cluster.started[0].write(Status("loading", cluster.now, cluster.now))
    assert not conversation_in(sweep).find()


def test_a_run_outwaits_a_renewal_whose_successor_needs_the_same_gpus(load, monkeypatch):
    sweep = load(recovery={"idle": "1d"})
    cluster = Cluster(sweep, monkeypatch)
    cluster.after(0)
    cluster.serve(0, lifetime=10_000)
    server = conversation_in(sweep)
    assert server.find()
    cluster.after(9500)
    cluster.after(500)
    cluster.end(0, "retired")
    assert len(cluster.started) == 2 and not server.find()
    cluster.after(301)
    with pytest.raises(Pause, match="has no job yet"):
        server.find()


def test_without_a_controller_a_run_gives_its_job_back_once_its_replica_is_silent(load, monkeypatch):
    sweep = load()
    cluster = Cluster(sweep, monkeypatch)
    cluster.after(0)
    cluster.serve(0)
    server = conversation_in(sweep)
    assert server.find()
    cluster.now += SILENCE + 1
    assert server.was_lost(print)
    with pytest.raises(Pause, match="only a sweep's controller starts it"):
        server.find()


@pytest.mark.parametrize(
    ("said", "is_final"), [("Invalid partition name specified", True), ("QOSMaxSubmitJobPerUserLimit", False)]
)
def test_a_refusal_by_slurm_blocks_the_server_unless_the_queue_is_only_full(
    load, monkeypatch, said, is_final
):
    def refuse(*_):
        raise sbatch.Refusal(said)

    monkeypatch.setattr(sbatch, "call", refuse)
    sweep = load()
    data = DataFolder(sweep.records_dir)
    refused = Fleet(sweep, "s", OnSlurm(sweep, data.latest_config, lambda asked: asked), True, print)
    refused.tend(WANTED)
    assert (said in refused.refusal, refused.places) == (is_final, 0 if is_final else 1)
    assert not ServerFolder.of(data, "s").replicas() and not slurm.noted_jobs(data)


@pytest.mark.parametrize(("max_queued", "started"), [(5, 2), (2, 1)])
def test_replicas_count_against_max_queued_but_leave_a_place_for_a_run(
    load, monkeypatch, max_queued, started
):
    monkeypatch.setattr(slurm, "queued_jobs", lambda *_, **__: {})
    site = {"max_queued": max_queued, "min_free": "1M"}
    sweep = load({"replicas": 3}, site=site, seeds=6, modes=["improve"])
    gated = Gated(sweep, monkeypatch, on_slurm=True)
    monkeypatch.setattr(Providers, "slots", lambda *_: 100)
    steps = [Step("main", run) for run in sweep.runs()]
    gated.gate.decide(steps, [])
    for number in range(3):
        gated.serve(number)
    assert list(gated.gate.decide(steps, []).values()).count(Decision.START) == started


class Gated(Cluster):
    """A gate with the fleet. Its rounds are seconds apart, as far as the servers can tell."""

    def __init__(self, sweep, monkeypatch, *, on_slurm=False):
        super().__init__(sweep, monkeypatch)
        monkeypatch.setattr("sciworld_lib.sweep.serving._TEND_EVERY", 0)
        self.plan = Plan.make(sweep, "it")
        self.gate = Gate(self.plan, Resources(sweep), on_slurm, 0, print, {"s": self.fleet})

    def decision(self, step):
        self.now += 1
        return self.gate.decide([step], []).get(step)


def test_no_server_starts_for_an_admission_a_setup_or_a_run_without_money(load, monkeypatch):
    budget = {"run": {"usd": 10}, "sweep": {"usd": 10}}
    priced_agent = {"price": {"input": 1, "output": 1}}
    sweep = load(agent=priced_agent, budget=budget, seeds=2, modes=["improve"], site={"min_free": "1M"})
    gated = Gated(sweep, monkeypatch)
    funded, unfunded = sweep.runs()
    gated.gate.decide([], [Step("admit", None, "toy")])
    assert gated.decision(Step("setup", funded)) == Decision.START
    assert gated.decision(Step("main", unfunded)) == Decision.DECLINE and not gated.started
    assert gated.decision(Step("main", funded)) == Decision.HOLD and len(gated.started) == 1


@pytest.mark.parametrize("helper", ["reflector", "writer"])
def test_a_step_waits_for_the_server_of_its_reflector_or_its_writer(load, monkeypatch, helper):
    hosted = {"cli": "codex", "model": "gpt-5.5"}
    values = {"agents": {"a": hosted | {"strategy": {"name": "tree", "reflector": AGENT}}}}
    if helper == "writer":
        values = {"agents": {"a": hosted}, "writeup": {"stages": ["paper"], "agent": AGENT}}
    sweep = load(site={"min_free": "1M"}, **values)
    gated = Gated(sweep, monkeypatch)
    step = Step("main", next(sweep.runs()))
    if helper == "writer":
        assert gated.decision(step) == Decision.START and not gated.started
        step = next(iter(gated.plan.chain_of))
    assert gated.decision(step) == Decision.HOLD
    gated.serve(0)
    assert gated.decision(step) == Decision.START


def test_stopping_a_sweep_without_a_controller_stops_its_replicas(load):
    sweep = load()
    data = DataFolder(sweep.records_dir)
    begin_call(sweep, [])
    replica = ServerFolder.of(data, "s").new_replica(Order(host="elsewhere"))
    stop(data, Selection(seeds=[0]))
    assert not replica.is_stopped
    stop(data, Selection())
    assert replica.is_stopped
