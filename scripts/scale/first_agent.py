"""What a new sweep costs until its first agent starts, with the fetch and the setup that this waits for."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil
from support.project import shell_agent, wait_for

from scale import sweeps
from scale.costs import SWEEP, Cost


def until_the_first_agent(folder, papers, folders=1):
    """The first `folders` of the papers are folders, and the others are ids of the catalogue.

    `cpu` is that of all of the sweep's processes, and `megabytes` is the controller's peak.
    """
    ids = sweeps.paper_ids(papers)
    project = sweeps.new_sweep(folder, [{"path": f"papers/{name}"} for name in ids[:folders]] + ids[folders:])
    for name in ids[:folders]:
        shutil.copytree(folder / "idle", folder / "papers" / name, copy_function=os.link)
    began = project.shared / "began"
    agent = shell_agent(f"touch {began}; sleep 3600")
    project.configure(agents={"a": agent, "b": agent})
    start = time.monotonic()
    controller = project.spawn(*SWEEP)
    try:
        wait_for(lambda: began.exists() or controller.poll() is not None, 3600)
        seconds = time.monotonic() - start
        assert began.exists(), controller.log.read_text()
        status = Path(f"/proc/{controller.pid}/status").read_text()
        kilobytes = int(re.search(r"VmHWM:\s+(\d+)", status)[1])
        return Cost(seconds, _cpu_of(psutil.Process(controller.pid)), kilobytes / 1024)
    finally:
        project.close()


def _cpu_of(controller):
    seconds = 0
    for process in (controller, *controller.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds
