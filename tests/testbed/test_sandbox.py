"""What only a container or a mount can show of the sandbox."""

import subprocess

import pytest
from support.papers import submit
from support.project import shell_agent, wait_for

from sciworld_lib.config.plugins import runtimes


@pytest.mark.parametrize("runtime", runtimes())
def test_a_broken_image_is_not_the_agents_failure(project, runtime):
    (project.folder / "broken.sif").write_text("no image")
    project.configure(agents={"a": shell_agent(submit())}, backend=runtime, image="broken.sif")
    project.jobs("fetch", "setup")
    assert "harness_error: " in project.job("main", status=1)
    assert not project.state().is_complete("main")


def test_a_full_disk_is_the_harnesss_failure_and_the_run_carries_on(project):
    disk = project.folder / "data"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    try:
        main = f"[ $SCIWORLD_TURN != 1 ] || head -c 20M /dev/zero >{disk}/spare/filler; {submit()}"
        (disk / "spare").mkdir()
        controller = project.configure(agents={"a": shell_agent(main)}, bind_paths=["data/spare:rw"]).start()
        wait_for(lambda: "No run starts while" in controller.log.read_text())
        (disk / "spare/filler").unlink()
        assert "main: harness_error: [Errno 28] No space left" in project.finish(controller)
        assert project.table()[0]["fni"] == "100"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
