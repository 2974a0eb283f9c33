"""Two nodes, which share the files but neither a host name nor process ids."""

import os
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support.cluster import WAIT, accounting, ask, queue, release, wait_until_working
from support.interpreters import spare_drawing
from support.papers import submit
from support.project import ROOT, Project, arguments_of, shell_agent, wait_for
from support.serving import SERVED_AGENT, TinyServer, replicas

from sciworld_lib.cluster.servers.fleet import Demand, Fleet
from sciworld_lib.cluster.servers.launchers import OnSlurm
from sciworld_lib.records.lease import holder_of
from sciworld_lib.sweep.controls import begin_call
from sciworld_lib.sweep.sweep_file import whole_sweep

FILE = ("--configfile", "sweep.yaml")
HERE = socket.gethostname()


@pytest.fixture
def project():
    """Lies in the test bed's folder, since the far node does not see a temporary file system of the tests."""
    with tempfile.TemporaryDirectory(dir=os.environ["SCIWORLD_TESTBED"]) as folder:
        project = Project(Path(folder, "project"), forks=True)
        project.env.pop("TMPDIR", None)
        try:
            yield project
        finally:
            for job in queue(project):
                ask(project, "scancel", job.id)
            project.close()


def hosts(project):
    return {event["phase"]: event["host"] for event in project.events("attempt")}


def test_two_gpus_stay_on_one_node(project):
    project.add_gpus(18)
    # The two nodes have 18 GPUs together, and neither has 17.
    paper = {"path": "toy", "gpus": 17, "admit": False}
    project.configure(agents={"a": shell_agent(submit())}, papers=[paper], site={"partition": "both"})
    assert "node configuration is not available" in project.sweep("--profile", ROOT / "slurm", status=1)

    paper["gpus"] = 2
    spreading = (
        "--default-resources",
        "nodes=2",
        "tasks=2",
        "slurm_extra='--spread-job --ntasks-per-node=1'",
    )
    project.configure().sweep("--profile", ROOT / "slurm", *spreading)
    assert project.table()[0]["fni"] == "100"
    # Accounting also lists the jobs that were refused.
    jobs = [job for job in accounting(project, "NNodes", "NCPUS", "AllocTRES") if job[2]]
    assert [job[:2] for job in jobs] == [["1", "1"]] * 3 and "gres/gpu=2" in jobs[0][2]


def test_a_run_reaches_a_server_on_a_node_whose_host_name_it_does_not_know(project, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    tiny = TinyServer(project)
    server = {"command": tiny.command, "cpus": 1, "memory": "1G", "partition": "far", "idle_time": "10min"}
    project.configure(servers={"tiny": server}, agents={"a": SERVED_AGENT})
    project.jobs("fetch", "setup")
    sweep = whole_sweep(project.config, project.folder)
    begin_call(sweep, [])
    fleet = Fleet(sweep, "tiny", OnSlurm(sweep, project.data.latest_config, lambda asked: asked), True, print)
    wait_for(lambda: fleet.tend(Demand(size=1, may_start=True)) or fleet.is_ready or fleet.refusal)
    [replica] = replicas(project)
    assert "NodeList=far" in ask(project, "scontrol", "show", "job", replica.order().job)
    project.job("main")
    assert project.state().main["outcome"] == "finished" and len(tiny.noted("requests")) == 2
    fleet.close()
    assert replica.status().ending == "retired"


def test_controllers_on_either_node_follow_one_job_on_the_far_one(project):
    spare_drawing(project)
    site = {"partition": "far", "jobs": {"controller": {"partition": "cpu"}}}
    project.configure(agents={"a": shell_agent(f"{WAIT}; {submit()}")}, site=site)
    project.sw("sweep", "--submit", *FILE)
    log = project.folder / "results/controller.log"
    [worker] = wait_until_working(project, [project.first_run])

    def controller(state):
        return wait_for(
            lambda: [job.id for job in queue(project) if job.state == state and job.id != worker]
        )[0]

    # The first is cancelled, and frees the lease for its successor on the far node.
    ask(project, "scontrol", "update", f"job={controller('PENDING')}", "Partition=far")
    ask(project, "scancel", controller("RUNNING"))
    wait_for(lambda: log.read_text().count("Waiting for the job") == 1, 55)
    # The second dies without a word, so the third must wait out a lease whose holder it can't see.
    [renewal] = [one for one in project.processes() if "sciworld_lib.cluster.submission" in arguments_of(one)]
    renewal.suspend()
    for process in (*renewal.children(), renewal):
        process.kill()
    assert holder_of(project.data.lease)[1] == "far"
    # The lease's time stamp is its end, which is brought forward from a minute to a few seconds.
    wait_for(lambda: log.read_text().count("The controller starts") == 3)
    with suppress(FileNotFoundError):
        end = min(project.data.lease.stat().st_mtime, time.time() + 5)
        os.utime(project.data.lease, (end, end))
    wait_for(lambda: log.read_text().count("Waiting for the job") == 2)
    release(project, [project.first_run])
    wait_for(lambda: not queue(project))

    starts = [line.rpartition(" ")[2] for line in log.read_text().splitlines() if "controller starts" in line]
    assert starts == [f"{HERE}.", "far.", f"{HERE}."]
    assert hosts(project) == {"setup": HERE, "main": "far", "test": "far"}
    assert project.table()[0]["fni"] == "100" and len(project.state().attempts) == 3
