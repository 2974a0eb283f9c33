"""What is particular to Docker and Podman."""

import os
import pwd
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.backends import BASE_TAG, backend_config
from support.papers import DONE, submit
from support.project import Project, shell_agent
from support.tasks import STEPS, add_task

from sciworld_lib.images.image import Image

USER = "sciworld-test"


@pytest.mark.parametrize(
    ("runtime", "cause"), [("docker", "device driver"), ("podman", "nvidia.com/gpu=GPU-0")]
)
def test_an_engine_without_nvidias_toolkit_is_not_the_agents_failure(project, runtime, cause):
    project.add_gpus(2)
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "gpus": 1}])
    project.configure(backend=runtime, image=BASE_TAG).jobs("fetch", "setup")
    output = project.job("main", status=1)
    assert "harness_error" in output and cause in output


def test_a_sweep_finds_its_built_image_and_takes_the_users_network_option(project):
    backend_config("docker")
    agents = {"a": shell_agent(f"codex --version && {submit()}")}
    project.configure(
        agents=agents, backend="docker", base_image=BASE_TAG, container_args=["--network", "host"]
    )
    project.sweep()
    assert project.table()[0]["fni"] == "100"


def test_podman_finds_its_built_image(tmp_path):
    backend_config("podman")
    assert Image.at("podman", tmp_path, BASE_TAG).exists()
    assert not Image.at("podman", tmp_path, "another-base").exists()


@pytest.fixture
def reachable():
    """A project in a folder that another user can be given."""
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), forks=True)
        yield project
        for pause in Path(folder).glob("libpod/tmp/pause.pid"):
            os.kill(int(pause.read_text()), 9)
        project.close()


def hand_over(project):
    """Gives the project to a user who may read this checkout, and has no other privilege."""
    user = pwd.getpwnam(USER)
    project.env["XDG_RUNTIME_DIR"] = str(project.folder.parent)
    project.prefix = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
    project.prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    subprocess.run(["chown", "-hR", f"{user.pw_uid}:{user.pw_gid}", project.folder.parent], check=True)


def owners(folder):
    return {pwd.getpwuid(path.lstat().st_uid).pw_name for path in folder.rglob("*")}


def hand_over_a_run(project, runtime):
    binds = [f"{project.folder}/toy/baseline:/home/user/shared/data"]
    agents = {"a": shell_agent(submit("$((2 + $(cat shared/data/plain.txt)))"))}
    project.configure(agents=agents, backend=runtime, image=BASE_TAG, bind_paths=binds).jobs("fetch", "setup")
    hand_over(project)


def test_a_user_without_root_owns_all_of_a_run_although_dockers_daemon_is_roots(reachable):
    hand_over_a_run(reachable, "docker")
    reachable.jobs("main", "test")
    assert reachable.state().scores("test")["main"]["mine"] == {"score": 30}
    assert owners(reachable.folder / "data") == {USER}


def test_a_user_owns_what_a_container_of_rootless_podman_writes(reachable):
    hand_over_a_run(reachable, "podman")
    tree = f"{os.environ['SCIWORLD_TESTBED']}/rootfs"
    # The user's Podman compresses and copies all of the image, so this leaves out what a turn doesn't need.
    unused = "./var/lib ./usr/share ./usr/sbin perl* gconv libapt-* libdb-* libperl* libgnutls* libstdc++*"
    pack = shlex.join(["tar", "-C", tree, *(f"--exclude={name}" for name in unused.split()), "-c", "."])
    reachable.finish(reachable.spawn("sh", "-c", f"{pack} | podman import - {BASE_TAG}"))
    reachable.job("main")
    assert (reachable.record().workspace / "method/mine.txt").read_text() == "3\n"
    assert owners(reachable.folder / "data") == {USER}


def test_the_root_of_a_writable_system_is_the_user_although_dockers_daemon_is_roots(reachable):
    project = reachable
    add_task(project, "coins", {"task.toml": "[agent]\nuser = 'root'"})
    agents = {"a": shell_agent(f"dpkg --configure -a && touch /usr/mine configured; {DONE}")}
    project.configure(agents=agents, backend="docker", image=BASE_TAG).jobs(*STEPS[:-3])
    hand_over(project)
    project.job("main")
    workspace = project.record().workspace
    assert (workspace / "configured").exists()
    assert owners(workspace) == {USER}
