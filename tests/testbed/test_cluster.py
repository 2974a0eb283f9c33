"""A university's cluster: no root, a proxy, a controller that is a job, a scheduler that goes away."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.backends import backend_config
from support.cluster import (
    SQUEUE,
    WAIT,
    accounting,
    ask,
    fork_controllers,
    fork_jobs,
    queue,
    release,
    wait_until_working,
)
from support.interpreters import spare_drawing
from support.model_server import Fail, ScriptedModel
from support.papers import git, submit, write_files
from support.project import BIN, ROOT, Project, shell_agent, wait_for
from support.proxy import behind_a_proxy
from support.scientist import AGENTS, connect, research
from support.serving import SHELL_AGENT

from sciworld_lib.sandboxes.network import NETWORK

FILE = ("--configfile", "sweep.yaml")
UNADMITTED = [{"path": "toy", "admit": False}]


@pytest.fixture
def own_slurm(project):
    """One that this test may stop and limit. Yields what starts its daemons."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)

        def start():
            env = os.environ | {"TESTBED_ENFORCE": "limits"}
            subprocess.run(
                [ROOT / "tests/testbed/slurm-up", folder], env=env, check=True, capture_output=True
            )

        try:
            start()
            project.env |= {
                "SLURM_CONF": f"{folder}/slurm.conf",
                "PATH": f"{folder}/bin:{project.env['PATH']}",
            }
            yield start
        finally:
            subprocess.run([ROOT / "tests/testbed/slurm-down", folder], check=True)


def allow_jobs(project, count):
    ask(project, "sacctmgr", "-i", "modify", "user", "root", "set", f"MaxSubmitJobs={count}")


def test_a_submitted_controller_outlives_its_time_a_full_queue_and_the_scheduler(project, own_slurm):
    fork_controllers(project)
    fork_jobs(project)
    unanswered = project.folder / "unanswered"
    project.add_program("squeue", f'{SQUEUE} "$@" || {{ touch {unanswered}; exit 1; }}')
    # The controller and its successor fill the queue.
    allow_jobs(project, 2)
    site = {"jobs": {"controller": {"time": "1min"}}}
    recovery = {"first_wait": "1s", "longest_wait": "4s", "failures": 2}
    project.configure(agents={"a": shell_agent(f"{WAIT}; {submit()}")}, site=site, recovery=recovery)
    assert "You can log out" in project.sw("sweep", "--submit", *FILE)
    assert "already has a controller" in project.sw("sweep", "--submit", *FILE, status=1)
    assert "The controller is job" in project.sw("status")
    (project.folder / "sweep.yaml").write_text("an edit: [that no job reads")
    log = project.folder / "results/controller.log"
    wait_for(lambda: log.exists() and "AssocMaxSubmitJobLimit" in log.read_text())
    allow_jobs(project, 3)
    wait_until_working(project, [project.first_run])
    # One hand-over is enough, so the successor gets the time to finish.
    for job in queue(project):
        if job.state == "PENDING":
            ask(project, "scontrol", "update", f"job={job.id}", "TimeLimit=10")
    wait_for(lambda: "Waiting for the job" in log.read_text())
    assert "This job's time is nearly up" in log.read_text()

    unanswered.unlink(missing_ok=True)
    scheduler = Path(project.env["SLURM_CONF"]).with_name("run") / "slurmctld.pid"
    os.kill(int(scheduler.read_text()), signal.SIGTERM)
    release(project, [project.first_run])
    wait_for(unanswered.exists)
    own_slurm()
    wait_for(lambda: not queue(project), 400)
    assert project.table()[0]["fni"] == "100", log.read_text()
    assert project.state().counted_turns("work") == 1
    assert ["TIMEOUT"] not in accounting(project, "State")


def test_stop_ends_a_submitted_sweep_and_so_do_repeated_kills(project):
    fork_controllers(project)
    fork_jobs(project)
    project.configure(agents={"a": shell_agent(WAIT)}, recovery={"failures": 2})
    assert "Slurm refused" in project.sw("sweep", "site.partition=nowhere", "--submit", *FILE, status=1)
    assert "--no-such" in project.sw("sweep", "--submit", *FILE, "--no-such", status=1)
    project.sw("sweep", "--submit", *FILE)
    [worker], log = (
        wait_until_working(project, [project.first_run]),
        project.folder / "results/controller.log",
    )
    for times in (1, 2):
        wait_for(
            lambda times=times: (
                log.read_text().count("The controller starts") == times and len(queue(project)) == 3
            )
        )
        [controller] = (job.id for job in queue(project) if job.state == "RUNNING" and job.id != worker)
        ask(project, "scancel", controller)
    wait_for(lambda: [job.id for job in queue(project)] == [worker])
    assert "The last 2 controllers were killed (the last: CANCELLED" in log.read_text()
    project.sw("sweep", "--submit", *FILE)
    wait_for(lambda: len(queue(project)) == 3)
    project.sw("stop")
    wait_for(lambda: not queue(project))
    assert project.table()[0]["outcome"] == "stopped" and len(project.state().turns) == 1


def test_a_sweep_through_a_proxy_that_the_doctor_asks_for(project):
    project.env = {name: value for name, value in project.env.items() if name not in NETWORK}
    project.configure(agents={"codex": AGENTS["codex"]}, papers=UNADMITTED)
    fork_controllers(project)
    fork_jobs(project)

    def network(status):
        findings = project.sw_json("doctor", "--job", *FILE, status=status)
        found = [finding for finding in findings if finding["check"] in ("model", "index")]
        assert {finding["check"] for finding in found} == {"model", "index"}, findings
        return [f"{finding['message']} {finding['fix']}" for finding in found]

    with behind_a_proxy(research(), project.folder) as (model, proxy):
        connect(project, model)
        project.env["PIP_INDEX_URL"] = f"{model.url}/simple"
        assert all("no proxy is set" in text and "HTTPS_PROXY" in text for text in network(1))
        project.configure(site={"before_job": [f"export https_proxy={proxy}"]})
        assert all("is not trusted" in text and "SSL_CERT_FILE" in text for text in network(1))
        write_files(project.folder, {".env": f"SSL_CERT_FILE={project.folder}/ca.pem"})
        project.configure(**backend_config("apptainer"))
        assert all(f"through the proxy {proxy}" in text for text in network(0))
        project.sw("sweep", "--profile", "slurm", *FILE)
    assert project.table()[0]["fni"] == "100" and len(model.requests) == 4


def test_a_long_outage_gives_the_allocation_back(project):
    def script(request):
        is_first_job = sum(end.phase == "main" for end in project.state().attempts) == 1
        return Fail("overloaded") if is_first_job else research()(request)

    with ScriptedModel(script) as model:
        connect(project, model)
        fork_jobs(project)
        agent = SHELL_AGENT | {"model": "gpt-5.5"}
        recovery = {"first_wait": "1s", "longest_wait": "2s"}
        project.configure(agents={"a": agent}, papers=UNADMITTED, recovery=recovery)
        project.sw("sweep", "--profile", "slurm", *FILE)
    assert [end.ending for end in project.state().attempts] == ["complete", "waiting", "complete", "complete"]


def test_an_ordinary_user_installs_into_a_home_and_sweeps_in_apptainer():
    user, testbed = pwd.getpwnam("sciworld-test"), os.environ["SCIWORLD_TESTBED"]
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        checkout, venv = project.home / "checkout", project.home / "venv"
        for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, checkout / name, follow_symlinks=False)
        # The package index and its cache are the caller's, so the caller fills the user's environment.
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
        install = ["pip", "install", "-q", "--link-mode=copy", "-c", "envs/requirements.txt", "."]
        subprocess.run([BIN / "uv", *install, "--python", venv], cwd=checkout, check=True)
        # Mounting an image file needs /dev/fuse, which a site may withhold.
        project.configure(
            agents={"a": shell_agent(f"id -u >uid; {submit()}")},
            backend="apptainer",
            image="image",
            # Root sees a hidden partition, and this user does not.
            site={"partition": "hidden"},
        )
        spare_drawing(project)
        subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", folder], check=True)
        project.prefix = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        project.env |= {"PATH": f"{venv}/bin:{testbed}/bin:/usr/bin", "USER": user.pw_name}
        try:
            for line in (
                f"apptainer build --sandbox image {testbed}/base.sif",
                "sw doctor",
                "sw sweep --submit",
            ):
                project.finish(project.spawn(*line.split(), *(FILE if line.startswith("sw") else ())))
            wait_for(lambda: not queue(project), 300)
        finally:
            project.close()
        assert project.table()[0]["fni"] == "100", (project.folder / "results/controller.log").read_text()
        assert (project.record().workspace / "uid").read_text() == f"{user.pw_uid}\n"
        assert accounting(project, "User") == [[user.pw_name]] * 3
