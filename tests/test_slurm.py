"""Real Slurm, with the real agent CLIs in Apptainer."""

import subprocess

import pytest
from support.backends import backend_config
from support.model_server import ScriptedModel
from support.papers import submit
from support.project import ROOT, shell_agent, wait_for
from support.scientist import AGENTS, PRICE, TOKENS, answered, connect, research

from sciworld_lib.config.model import Run
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.workflow import slurm

pytestmark = pytest.mark.testbed
RUNS = [Run("toy", agent, "improve", 0) for agent in AGENTS]
WAIT = "sleep 1; touch began; until [ -e go ]; do sleep 0.2; done"


def ask(*command):
    return subprocess.check_output(command, text=True)


def queue(project):
    return slurm.queued_jobs(DataFolder(project.folder / "data"))


def accounting(project, *columns):
    """Every job that the sweep has had."""
    key = DataFolder(project.folder / "data").key
    lines = ask("sacct", "-nPX", "-S", "now-1hour", "-o", ",".join(("JobName", *columns))).splitlines()
    return [line.split("|")[1:] for line in lines if line.startswith(key)]


def start(project, *arguments):
    return project.start("--profile", "slurm", *arguments)


def wait_until_working(project, runs=RUNS):
    wait_for(lambda: all((project.record(run).workspace / "began").exists() for run in runs), 200)
    return [project.events("attempt", run)[-1]["job"] for run in runs]


def release(project, runs=RUNS):
    for run in runs:
        (project.record(run).workspace / "go").touch()


def wait_for_turn(project, number):
    wait_for(lambda: all(number in project.state(run).turns for run in RUNS), 300)


@pytest.fixture(autouse=True)
def cluster(project):
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    yield
    project.close()
    for job in queue(project).values():
        ask("scancel", job.id)


@pytest.fixture
def model(project):
    agents = {label: agent | {"price": PRICE} for label, agent in AGENTS.items()}
    project.configure(agents=agents, **backend_config("apptainer"))
    with ScriptedModel(research(WAIT)) as model:
        connect(project, model)
        yield model


def assert_nothing_lost(project, model, repeated=1):
    rows = project.rows_by("agent")
    for run, protocol in zip(RUNS, ("anthropic", "openai"), strict=True):
        requests = [request for request in answered(model) if request.protocol == protocol]
        assert (rows[run.agent]["outcome"], rows[run.agent]["fni"]) == ("finished", "100")
        assert {request.conversation for request in requests} == {project.state(run).conversation}
        assert 5 <= len(requests) <= 5 + repeated
        assert int(rows[run.agent]["tokens"]) == len(requests) * TOKENS[run.agent]
    wait_for(lambda: not queue(project) and not project.processes(), 30)


def test_both_clis_through_all_four_phases_with_a_gpu(project, model):
    model.script = research('echo "$PWD $CUDA_VISIBLE_DEVICES" >seen')
    project.configure(papers=[{"path": "toy", "gpus": 1, "cpus": 6, "memory": "3G", "time": "17min"}])
    project.finish(start(project, "--default-resources", "slurm_account=test", "slurm_partition=gpu"))
    assert_nothing_lost(project, model, repeated=0)
    for run in RUNS:
        folder, device = (project.record(run).workspace / "seen").read_text().split()
        assert folder == "/home/user" and device.isdigit()
        assert [bool(event["job"]) for event in project.events("attempt", run)] == [False, True, True]
    jobs = accounting(project, "State", "Account", "Partition", "Timelimit", "AllocTRES")
    assert [job[:4] for job in jobs] == [["COMPLETED", "test", "gpu", "00:17:00"]] * 4
    assert all({"cpu=6", "gres/gpu=1", "mem=3G"} <= set(job[4].split(",")) for job in jobs)

    project.record(RUNS[0]).view("main").unlink()
    project.finish(start(project, "--forceall"))
    assert project.record(RUNS[0]).view("main").exists() and len(accounting(project)) == 4


def test_scancel(project, model):
    controller = start(project)
    ask("scancel", *wait_until_working(project))
    wait_for_turn(project, 2)
    release(project)
    project.finish(controller)
    assert_nothing_lost(project, model)


def test_requeue(project, model):
    controller = start(project)
    jobs = wait_until_working(project)
    ask("scontrol", "requeue", ",".join(jobs))
    for job in jobs:
        wait_for(lambda job=job: ask("squeue", "-h", "-j", job, "-o", "%T") == "PENDING\n")
        ask("scontrol", "update", f"job={job}", "StartTime=now")
    wait_for_turn(project, 2)
    release(project)
    project.finish(controller)
    assert_nothing_lost(project, model)
    assert [project.events("attempt", run)[2]["job"] for run in RUNS] == jobs


def test_a_run_longer_than_the_wall_time(project, model):
    project.configure(
        papers=[{"path": "toy", "time": "2min"}],
        recovery=project.config["recovery"] | {"failures": 1, "interruptions": 1},
    )
    controller = start(project)
    wait_for_turn(project, 2)
    release(project)
    project.finish(controller)
    assert_nothing_lost(project, model)
    assert [project.state(run).attempts[1].ending for run in RUNS] == ["handed_over"] * 2
    assert ["TIMEOUT"] not in accounting(project, "State")


def test_a_killed_controller(project, model):
    first = start(project)
    jobs = wait_until_working(project)
    first.kill()
    second = start(project)
    wait_for(lambda: second.log.read_text().count("Waiting for the job") == 2)
    assert sorted(job.id for job in queue(project).values()) == sorted(jobs)
    release(project)
    project.finish(second)
    assert_nothing_lost(project, model, repeated=0)
    assert len(accounting(project)) == 4


def test_a_queued_job_keeps_its_config_and_its_place_when_the_controller_is_killed(project):
    project.configure(agents={"a": shell_agent(f"echo $WORD >word; {submit()}") | {"env": {"WORD": "old"}}})
    first = start(project, "--set-resources", "main:slurm_extra='--hold'")
    [job] = wait_for(lambda: queue(project)).values()
    first.kill()
    project.config["agents"]["a"]["env"]["WORD"] = "new"
    second = start(project.configure())
    wait_for(lambda: "Waiting for the job" in second.log.read_text())
    ask("scontrol", "release", job.id)
    project.finish(second)
    assert (project.record().workspace / "word").read_text() == "old\n" and len(accounting(project)) == 2


def test_stop_ends_running_and_queued_jobs(project):
    project.configure(agents={"a": shell_agent(WAIT)}, seeds=2)
    extra = "main:slurm_extra='--hold'"
    controller = start(project, "--set-resources", extra)
    wait_for(lambda: len(queue(project)) == 2)
    ask("scontrol", "release", queue(project)[slurm.label(project.first_run)].id)
    wait_until_working(project, [project.first_run])
    project.sw("stop")
    output = project.finish(controller, status=1)
    assert [row["outcome"] for row in project.table()] == ["stopped"] * 2
    assert output.count("has been submitted") == 2
    wait_for(lambda: not queue(project) and not project.processes(), 30)


@pytest.mark.parametrize(
    ("resource", "cause"),
    [("slurm_partition=nowhere", "invalid partition"), ("slurm_account=nobody", "nobody")],
)
def test_a_job_that_slurm_refuses_has_slurms_reason(project, resource, cause):
    project.configure(agents={"a": shell_agent(submit())})
    output = project.finish(start(project, "--default-resources", resource), status=1)
    [row] = project.table()
    assert row["outcome"] == "harness_error" and cause in row["reason"] and "Traceback" not in output


def test_preemption(project):
    project.configure(agents={"a": shell_agent(f"{WAIT}; {submit()}")}, papers=[{"path": "toy", "gpus": 1}])
    controller = start(project, "--default-resources", "slurm_partition=scavenger")
    wait_until_working(project, [project.first_run])
    ask("sbatch", "--partition=cpu", "--gpus=16", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: project.state().turns[1].ending)
    release(project, [project.first_run])
    project.finish(controller)
    assert project.table()[0]["fni"] == "100" and project.state().turns[1].ending == "interrupted"
