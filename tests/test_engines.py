"""What is particular to Docker and Podman."""

import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.backends import BASE_TAG, backend_config
from support.papers import submit, write_files
from support.project import Project, shell_agent

from sciworld_lib.config.model import ENGINES
from sciworld_lib.errors import HarnessError
from sciworld_lib.sandboxes.docker import gpu_options, user_options, visible_gpus

PODMAN = {"host": {"security": {"rootless": True}}}


@pytest.fixture
def two_gpus(project, monkeypatch):
    write_files(project.folder / "bin", {"nvidia-smi": "#!/bin/sh\necho GPU-a; echo GPU-b"})
    (project.folder / "bin/nvidia-smi").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    monkeypatch.setenv("PATH", project.env["PATH"])


def test_a_container_gets_the_jobs_gpus_by_uuid(two_gpus):
    assert gpu_options({}, visible_gpus(None)) == ['--gpus="device=GPU-a,GPU-b"']
    assert gpu_options(PODMAN, visible_gpus("1")) == ["--device=nvidia.com/gpu=GPU-b"]
    with pytest.raises(HarnessError, match="none among CUDA_VISIBLE_DEVICES=-1"):
        visible_gpus("-1")


def test_under_rootless_docker_the_user_is_the_containers_root():
    assert user_options({"SecurityOptions": ["name=seccomp", "name=rootless"]}) == ["--user=0:0"]


@pytest.mark.testbed
@pytest.mark.parametrize(
    ("runtime", "cause"), [("docker", "device driver"), ("podman", "nvidia.com/gpu=GPU-a")]
)
def test_an_engine_without_nvidias_toolkit_is_not_the_agents_failure(project, two_gpus, runtime, cause):
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "gpus": 1}])
    project.configure(backend=runtime, image=BASE_TAG).jobs("fetch", "setup")
    output = project.job("main", status=1)
    assert "harness_error" in output and cause in output


@pytest.mark.testbed
@pytest.mark.parametrize("runtime", ENGINES)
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


@pytest.mark.testbed
@pytest.mark.parametrize("runtime", ENGINES)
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
