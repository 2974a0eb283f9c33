"""Sweeps with a real model, which can do little more than run the command that it was told last."""

import pytest
from support import llama
from support.cluster import ask, queue
from support.papers import submit, write_files
from support.project import ROOT, wait_for
from support.serving import SHELL_AGENT, replicas

from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.records.replicas import read_key

WINDOW = 2048
COMMAND = "bash method/work.sh"
ORDER = f"Run `{COMMAND}`."
# Its first output is more than the window holds, since each digit is a token.
WORK = f"if [ -e flooded ]; then {submit()}; else touch flooded; seq 1000; fi\n"


def prepare(project, agent, **server):
    write_files(project.folder / "toy", {"method/work.sh": WORK})
    agent = agent | {"model": llama.MODEL, "server": "llama", "temperature": 0, "max_output": 48}
    project.configure(
        servers={"llama": {"command": llama.command(WINDOW), "cpus": 1, "memory": "1G"} | server},
        agents={"a": agent},
        papers=[{"path": "toy", "admit": False}],
        prompts={"system": "", "improve": ORDER, "continue": ORDER},
        # The model never knows when to stop, so the cap ends its work.
        budget={"run": {"requests": 2}},
    )
    project.jobs("fetch", "setup")
    # The first prompt ends with a note on the machine, which would distract it. A message comes last.
    project.sw("tell", "--configfile", "sweep.yaml", project.record().name, ORDER)


def check_the_run(project, cli):
    """It has called a tool, outlived a full context, and been counted as its servers count."""
    (row,) = project.table()
    assert (row["outcome"], float(row["fni"]), row["estimated_requests"]) == ("finished", 100, "0")
    calls = [step for step in turn_entries(project.record(), 1, cli) if step.kind == "call"]
    assert (calls[0].name, calls[0].arguments) == ("bash", {"command": COMMAND})
    log = "".join(replica.log.read_text() for replica in replicas(project, "llama"))
    assert llama.overflows(log) and project.state().turns[1].ending == "context_full"
    counts = llama.counts(log)
    assert {column: int(row[column]) for column in counts} == counts
    assert all(counts.values())


@pytest.fixture
def on_slurm(project):
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    yield
    project.close()
    for job in queue(project):
        ask(project, "scancel", job.id)


def test_a_sweep_serves_a_real_model_on_slurm_and_survives_a_cancel_in_mid_request(project, on_slurm):
    project.config["site"] |= {"max_queued": 1, "jobs": {"gpu": {"partition": "gpu"}}}
    project.config["recovery"]["longest_wait"] = "5min"
    # The first request must last until it is cancelled.
    prepare(project, {"cli": "pi"}, command=llama.command(WINDOW, is_slow=True), gpus=1, time="1h")
    controller = project.start("--profile", "slurm")

    def replicas_where(condition):
        assert controller.poll() is None, controller.log.read_text()
        return [one for one in replicas(project, "llama") if condition(one)]

    [first] = wait_for(lambda: replicas_where(lambda one: one.status().stage == "serving"))
    described = ask(project, "scontrol", "show", "job", first.order().job)
    processes = ask(project, "ps", "-eww", "-o", "args")
    # Nothing may come between these two, or the request could be answered first.
    wait_for(lambda: replicas_where(lambda one: llama.has_begun_a_request(one.last_words())))
    ask(project, "scancel", first.order().job)
    processes += ask(project, "ps", "-eww", "-o", "args")
    output = project.finish(controller)

    assert queue(project) == []
    check_the_run(project, "pi")
    assert llama.counts(first.log.read_text())["requests"] == 0
    assert "The request is sent again" in project.record().log.read_text()
    assert [attempt.ending for attempt in project.state().attempts if attempt.phase == "main"] == ["complete"]
    statuses = [replica.status() for replica in replicas(project, "llama")]
    assert [(one.ending, one.ignores_key) for one in statuses] == [("killed", False), ("retired", False)]
    hours = sum(one.time - one.began for one in statuses) / 3600
    assert float(project.table("fni")[0]["server_gpu_hours"]) == pytest.approx(hours, abs=1e-6)
    assert "Partition=gpu" in described and "gres:gpu:1" in described.replace("gres/", "gres:")
    assert read_key(project.data) not in described + processes + output


def test_a_program_gets_whole_answers_of_a_real_model(project):
    prepare(project, SHELL_AGENT)
    project.sweep()
    check_the_run(project, "command")
