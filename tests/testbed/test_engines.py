"""What is particular to Docker and Podman."""

import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.backends import BASE_TAG, backend_config
from support.papers import DONE, submit
from support.project import Project, shell_agent
from support.tasks import STEPS, add_task


@pytest.mark.parametrize(
    ("runtime", "cause"), [("docker", "device driver"), ("podman", "nvidia.com/gpu=GPU-0")]
)
def test_an_engine_without_nvidias_toolkit_is_not_the_agents_failure(project, runtime, cause):
    project.add_gpus(2)
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "gpus": 1}])
    project.configure(backend=runtime, image=BASE_TAG).jobs("fetch", "setup")
    output = project.job("main", status=1)
    assert "harness_error" in output and cause in output


@pytest.mark.parametrize("runtime", ["docker", "podman"])
def test_a_sweep_finds_its_built_image_and_leaves_no_container(project, runtime):
    backend_config(runtime)
    agents = {"a": shell_agent(f"codex --version && {submit()}")}
    project.configure(
        agents=agents, backend=runtime, base_image=BASE_TAG, container_args=["--network", "host"]
    )
    project.sweep()
    left = subprocess.check_output(
        [runtime, "ps", "-aq", f"--filter=label=sciworld.run={project.record().key}"]
    )
    assert (project.table()[0]["fni"], left) == ("100", b"")


@pytest.fixture
def unprivileged():
    """A project whose commands run as a user who may read this checkout, and has no other privilege."""
    user = pwd.getpwnam("sciworld-test")
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        project.env["XDG_RUNTIME_DIR"] = folder
        project.prefix = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
        project.prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", folder], check=True)
        yield project
        for pause in Path(folder).glob("libpod/tmp/pause.pid"):
            os.kill(int(pause.read_text()), 9)
        project.close()


@pytest.mark.parametrize("runtime", ["docker", "podman"])
def test_a_user_without_root_owns_what_the_container_writes(unprivileged, runtime):
    """Podman is rootless here, and Docker's daemon is root's."""
    project = unprivileged
    if runtime == "podman":
        tree = f"{os.environ['SCIWORLD_TESTBED']}/rootfs"
        project.finish(project.spawn("sh", "-c", f"tar -C {tree} -c . | podman import - {BASE_TAG}"))
    binds = [f"{project.folder}/toy/baseline:/home/user/shared/data"]
    agents = {"a": shell_agent(submit("$((2 + $(cat shared/data/plain.txt)))"))}
    assert (
        project.configure(agents=agents, backend=runtime, image=BASE_TAG, bind_paths=binds).jobs()["fni"]
        == 100
    )
    owners = {path.lstat().st_uid for path in (project.folder / "data").rglob("*")}
    assert owners == {project.folder.stat().st_uid}


def test_the_root_of_a_writable_system_is_the_user_although_dockers_daemon_is_roots(unprivileged):
    project = unprivileged
    add_task(project, "coins", {"task.toml": "[agent]\nuser = 'root'"})
    agents = {"a": shell_agent(f"dpkg --configure -a && touch /usr/mine configured; {DONE}")}
    project.configure(agents=agents, backend="docker", image=BASE_TAG).jobs(*STEPS[:-2])
    workspace = project.record().workspace
    assert (workspace / "configured").exists()
    assert {path.lstat().st_uid for path in workspace.rglob("*")} == {project.folder.stat().st_uid}
