"""Ctrl-C, pressed again and again. These start real interpreters, whose start-up is a part of the matter."""

import os
import signal
import time
from contextlib import suppress

import psutil
import pytest
from support.interpreters import spare_drawing
from support.project import BIN, arguments_of, shell_agent, wait_for

from sciworld_lib.forks import SERVE


def press_until_it_ends(project, process):
    while process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
        time.sleep(0.02)
    output = process.log.read_text()
    assert "Traceback" not in output and "Error" not in output, output
    assert output.count("Interrupted.") == 1, output
    wait_for(lambda: not project.processes())


def has_a_job(project, call):
    return any(
        "sciworld_lib.sweep.job" in arguments_of(child) for child in psutil.Process(call.pid).children()
    )


def has_begun(project, call):
    return (project.record().workspace / "began").exists()


def has_a_controller(project, call):
    return any("snakemake" in arguments_of(child) for child in psutil.Process(call.pid).children())


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "moment"),
    [("sw", has_begun), ("sw", has_a_controller), ("snakemake", has_a_job)],
)
def test_ctrl_c_gives_one_line_and_leaves_nothing_running(project, command, moment):
    project.forks = False
    spare_drawing(project)
    project.configure(agents={"a": shell_agent("touch began; sleep 600")})
    is_sw = command == "sw"
    call = project.spawn(BIN / "sw", "sweep", "--configfile", "sweep.yaml") if is_sw else project.start()
    wait_for(lambda: moment(project, call))
    if moment is has_begun:
        job = psutil.Process(project.events("attempt")[-1]["pid"])
        assert SERVE in job.parent().cmdline(), "the job was not forked"
    press_until_it_ends(project, call)
    assert call.returncode == (130 if is_sw else 1)
