"""Sweeps that start their own model server, on this machine."""

import csv
import os
import signal

import pytest
from support.cluster import WAIT, release, wait_until_working
from support.papers import submit
from support.project import is_alive, wait_for
from support.serving import SERVED_AGENT, TinyServer, living, replicas

from sciworld_lib.config.run import Run
from sciworld_lib.records.replicas import read_key

RUN = Run("toy", "a", "improve", 0)


@pytest.fixture(autouse=True)
def without_admission(project):
    project.config["papers"] = [{"path": "toy", "admit": False}]


@pytest.mark.long
def test_a_server_lives_only_for_its_runs_and_one_that_cant_start_blocks_only_its_own(project):
    tiny = TinyServer(project, f"env; cat {project.folder}/data/.sweep/servers/.key.json; {submit()}")
    tiny.switch("keyless", on=True)
    project.add_gpus(3)
    servers = {
        "tiny": {"command": tiny.command, "gpus": 2, "replicas": 4},
        "bad": {"command": "echo no weights for $PORT; exit 3"},
        "unused": {"command": tiny.command},
    }
    agents = {"a": SERVED_AGENT, "b": SERVED_AGENT | {"server": "bad"}}
    project.configure(servers=servers, agents=agents, budget={"run": {"usd": 1}, "sweep": {"usd": 1}})
    project.config["recovery"]["failures"] = 2
    project.configure()
    assert "The server tiny takes up to 4 replicas of 2 GPUs" in project.sw(
        "plan", "--configfile", "sweep.yaml"
    )
    assert not replicas(project)

    output = project.sweep("--cores", "2", status=1)
    rows = project.rows_by("agent")
    assert (rows["a"]["fni"], rows["a"]["requests"], rows["a"]["cost_usd"]) == ("100", "4", "")
    assert rows["b"]["outcome"] == "provider_error"
    assert "status 3" in rows["b"]["reason"] and "no weights for" in rows["b"]["reason"]
    assert [len(replicas(project, name)) for name in servers] == [1, 2, 0]
    assert "The server tiny asks for no key" in output and "server GPU h" in output
    [start] = tiny.noted("starts")
    assert start["gpus"] == "0,1" and not is_alive(start["pid"])

    status = replicas(project)[0].status()
    hours = {line["agent"]: float(line["server_gpu_hours"]) for line in project.table("fni")}
    assert hours == {"a": pytest.approx(2 * (status.time - status.began) / 3600, abs=1e-6), "b": 0}
    assert all("GPU h " in (project.folder / f"results/fni.{form}").read_text() for form in ("md", "tex"))
    assert "Server GPU hours" in (project.folder / "results/index.html").read_text()
    project.sw("export", "exported", "--configfile", "sweep.yaml")
    with (project.folder / "exported/results/fni.tsv").open() as file:
        exported = csv.DictReader(file, delimiter="\t")
        assert {line["agent"]: float(line["server_gpu_hours"]) for line in exported} == hours
    with (project.folder / "exported/results/runs.tsv").open() as file:
        outcomes = {(line["outcome"], line["reason"]) for line in csv.DictReader(file, delimiter="\t")}
        assert ("provider_error", rows["b"]["reason"]) in outcomes
    holders = project.files_holding(read_key(project.data), ".")
    assert [path.name for path in holders] == [".key.json"]
    assert [path.name for path in project.files_holding(start["key"], ".")] == ["starts"]


@pytest.mark.long
def test_a_new_controller_adopts_the_server_and_ctrl_c_ends_it(project):
    tiny = TinyServer(project, WAIT)
    project.configure(servers={"tiny": {"command": tiny.command}}, agents={"a": SERVED_AGENT})
    first = project.start("--cores", "2")
    wait_until_working(project, [RUN])
    os.kill(first.pid, signal.SIGKILL)
    project.finish(first, None)
    kept_at = replicas(project)[0].kept_at

    second = project.start("--cores", "2")
    wait_for(
        lambda: replicas(project)[0].kept_at > kept_at and "Waiting for the job" in second.log.read_text()
    )
    assert "The server tiny is serving" in project.sw("status")
    os.kill(second.pid, signal.SIGINT)
    project.finish(second, None)
    [start] = tiny.noted("starts")
    assert not living(project) and not is_alive(start["pid"])

    # The run of the first controller is left without a server. It gives its job back, and has lost nothing.
    release(project, [RUN])
    wait_for(lambda: project.state().attempts[-1].ending)
    assert project.state().attempts[-1].cause == "no_server"
    assert project.state().counted_turns("work") == 0 and project.state().usage.requests == 1
