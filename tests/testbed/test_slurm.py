"""Real Slurm, with the real agent CLIs in Apptainer."""

import time

import pytest
from support.backends import backend_config
from support.cluster import SQUEUE, WAIT, accounting, ask, fork_jobs, queue, release, wait_until_working
from support.model_server import ScriptedModel
from support.papers import make_paper, submit
from support.project import ROOT, shell_agent, wait_for
from support.scientist import AGENTS, PRICE, TOKENS, answered, connect, research

from sciworld_lib.cluster import slurm
from sciworld_lib.config.run import Run
from sciworld_lib.sweep.waves import SIZE_VARIABLE

RUNS = [Run("toy", agent, "improve", 0) for agent in AGENTS]

WAITING = shell_agent(f"{WAIT}; {submit()}")


def start(project, *arguments):
    return project.start("--profile", "slurm", *arguments)


def endings(project):
    return [attempt.ending for attempt in project.state().attempts]


@pytest.fixture(autouse=True)
def cluster(project):
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    project.add_gpus(16)
    yield
    project.close()
    for job in queue(project):
        ask(project, "scancel", job.id)


@pytest.fixture
def model(project):
    agents = {label: agent | {"price": PRICE} for label, agent in AGENTS.items()}
    project.configure(agents=agents, **backend_config("apptainer"))
    with ScriptedModel(research(WAIT)) as model:
        connect(project, model)
        yield model


def reports_the_signal(request):
    """Slurm may signal the agent's shell before its CLI, which then dies with one request in flight."""
    is_resumed = any("cut short" in prompt for prompt in request.prompts)
    return bool(request.tool_outputs) and "is over" not in "".join(request.tool_outputs) and not is_resumed


def assert_nothing_lost(project, model, repeated=1):
    rows = project.rows_by("agent")
    for run, protocol in zip(RUNS, ("anthropic", "openai"), strict=True):
        requests = [request for request in answered(model) if request.protocol == protocol]
        assert (rows[run.agent]["outcome"], rows[run.agent]["fni"]) == ("finished", "100")
        assert {request.conversation for request in requests} == {project.state(run).conversation}
        kept = len(requests) - (repeated > 0 and any(map(reports_the_signal, requests)))
        assert 5 <= kept <= 5 + repeated
        assert int(rows[run.agent]["tokens"]) / TOKENS[run.agent] in (kept, len(requests))
    wait_for(lambda: not queue(project) and not project.processes(), 30)


def test_both_clis_through_all_four_phases_with_a_gpu(project, model):
    fork_jobs(project, "admit", "test", "evaluate")
    model.script = research('echo "$PWD $CUDA_VISIBLE_DEVICES" >seen')
    project.configure(papers=[{"path": "toy", "gpus": 1, "cpus": 6, "memory": "3G", "time": "17min"}])
    project.configure(site={"account": "test", "partition": "cpu", "jobs": {"gpu": {"partition": "gpu"}}})
    project.finish(start(project))
    assert_nothing_lost(project, model, repeated=0)
    for run in RUNS:
        folder, device = (project.record(run).workspace / "seen").read_text().split()
        assert folder == "/home/user" and device.isdigit()
        assert [bool(event["job"]) for event in project.events("attempt", run)] == [False, True, True, True]
    jobs = accounting(project, "State", "Account", "Partition", "Timelimit", "AllocTRES")
    # The fifth job with a GPU is the paper's admission.
    assert sorted(job[1:4] for job in jobs) == [
        ["test", name, "00:17:00"] for name in ["cpu"] * 2 + ["gpu"] * 5
    ]
    for _, _, partition, _, given in jobs:
        wanted = {"cpu=6", "gres/gpu=1", "mem=3G"} if partition == "gpu" else {"cpu=2", "mem=3G"}
        assert wanted <= set(given.split(",")) and ("gpu" in given) == (partition == "gpu")
    for row in project.table():
        assert (row["gpu"], row["gpu_use"]) == ("NVIDIA A100-SXM4-80GB", "0.37") and float(
            row["gpu_hours"]
        ) > 0
        assert row["served_model"] == AGENTS[row["agent"]]["model"]
        assert f"_VERSION={row['cli_version']}\n" in (ROOT / "envs/agent.def").read_text()

    project.record(RUNS[0]).view("main").unlink()
    project.finish(start(project, "--forceall"))
    assert project.record(RUNS[0]).view("main").exists() and len(accounting(project)) == 7


def test_both_clis_carry_on_after_scancel(project, model):
    fork_jobs(project, "test", "evaluate")
    controller = start(project.configure(papers=[{"path": "toy", "admit": False}]))
    ask(project, "scancel", *wait_until_working(project, RUNS))
    wait_for(lambda: all(2 in project.state(run).turns for run in RUNS))
    release(project, RUNS)
    project.finish(controller)
    assert_nothing_lost(project, model)


def test_requeue(project):
    fork_jobs(project, "test")
    controller = start(project.configure(agents={"a": WAITING}))
    [job] = wait_until_working(project, [project.first_run])
    ask(project, "scontrol", "requeue", job)
    wait_for(lambda: ask(project, "squeue", "-h", "-j", job, "-o", "%T") == "PENDING\n")
    # Slurm fails a job that starts again in the very second in which it was ended.
    ask(project, "scontrol", "update", f"job={job}", "StartTime=now+2")
    wait_for(lambda: 2 in project.state().turns)
    release(project, [project.first_run])
    assert project.finish(controller).count("has been submitted") == 2
    assert project.table()[0]["fni"] == "100" and project.events("attempt")[2]["job"] == job
    wait_for(lambda: not queue(project) and not project.processes(), 30)


def test_a_job_hands_over_shortly_before_the_limit_that_slurm_has_for_it(project, monkeypatch):
    options = ("--parsable", "--hold", "--time=17", "--output=/dev/null", f"--job-name={project.data.key}")
    monkeypatch.setenv("SLURM_JOB_ID", ask(project, "sbatch", *options, "--wrap=true").strip())
    before = time.time()
    deadline = slurm.hand_over_time(job_seconds=60)
    assert before <= deadline - 14 * 60 <= time.time()


def test_a_run_longer_than_the_wall_time(project):
    """Slurm's shortest limit is a minute, so the first job is told that it has only seconds left."""
    fork_jobs(project)
    is_first = f"[[ $* == *%L* ]] && mkdir {project.folder}/told 2>/dev/null"
    project.add_program("squeue", f'{is_first} && echo 0:06 || exec {SQUEUE} "$@"')
    recovery = project.config["recovery"] | {"failures": 1, "interruptions": 1}
    controller = start(project.configure(agents={"a": WAITING}, recovery=recovery))
    wait_for(lambda: "handed_over" in endings(project))
    release(project, [project.first_run])
    project.finish(controller)
    assert project.table()[0]["fni"] == "100"
    assert endings(project) == ["complete", "handed_over", "complete", "complete"]


def test_a_killed_controllers_job_is_adopted_at_once_by_one_that_plans_in_waves(project):
    fork_jobs(project)
    project.env[SIZE_VARIABLE] = "1"
    script = f"touch began; until [ -e {project.shared}/go ]; do sleep 0.2; done; {submit()}"
    project.configure(agents={"a": shell_agent(script) | {"max_parallel": 1}}, seeds=[2])
    new, in_backlog, adopted = (Run("toy", "a", "improve", seed) for seed in range(3))
    first = start(project)
    [job] = wait_until_working(project, [adopted])
    first.kill()
    first.wait()
    second = start(project.configure(seeds=3))
    wait_for(lambda: f"Waiting for the job that is still working on {adopted}" in second.log.read_text())
    wait_for(project.record(new).view("setup").exists)
    project.record(in_backlog).folder.mkdir()
    project.record(in_backlog).stop.touch()
    assert [queued.id for queued in queue(project)] == [job]
    (project.shared / "go").touch()
    project.finish(second, status=1)
    assert [row["outcome"] for row in project.table()] == ["finished", "stopped", "finished"]
    assert [turn.ending for turn in project.state(adopted).turns.values()] == ["finished", "finished"]
    assert len(accounting(project)) == 4


def test_a_queued_job_keeps_its_config_and_its_place_when_the_controller_is_killed(project):
    fork_jobs(project)
    project.config["passthrough_env"].append("WORD")
    agent = shell_agent(f"echo $WORD >word; {submit()}")
    project.configure(agents={"a": agent}, site={"before_job": ["export WORD=old"]})
    first = start(project, "--set-resources", "main:slurm_extra='--hold'")
    [job] = wait_for(lambda: queue(project))
    first.kill()
    second = start(project.configure(site={"before_job": ["export WORD=new"]}))
    wait_for(lambda: "Waiting for the job" in second.log.read_text())
    ask(project, "scontrol", "release", job.id)
    project.finish(second)
    assert (project.record().workspace / "word").read_text() == "old\n" and len(accounting(project)) == 2


def test_stop_ends_running_and_queued_jobs_and_resume_submits_one_again(project):
    fork_jobs(project)
    project.configure(agents={"a": shell_agent(WAIT)}, seeds=2)
    extra = "main:slurm_extra='--hold'"
    controller = start(project, "--set-resources", extra)
    wait_for(lambda: len(queue(project)) == 2)
    ask(project, "scontrol", "release", slurm.queued_jobs(project.data)[slurm.label(project.first_run)].id)
    [first] = wait_until_working(project, [project.first_run])
    project.sw("stop", project.first_run)
    wait_for(lambda: first not in [job.id for job in queue(project)])
    assert "The controller starts 1 run again" in project.sw("resume")
    wait_for(lambda: len(queue(project)) == 2)
    project.sw("stop")
    output = project.finish(controller, status=1)
    assert [row["outcome"] for row in project.table()] == ["stopped"] * 2
    assert output.count("has been submitted") == 3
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
    fork_jobs(project, "test")
    project.configure(agents={"a": WAITING}, papers=[{"path": "toy", "gpus": 1}])
    controller = start(project, "--default-resources", "slurm_partition=scavenger")
    wait_until_working(project, [project.first_run])
    ask(project, "sbatch", "--partition=cpu", "--gpus=16", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: project.state().turns[1].ending)
    release(project, [project.first_run])
    project.finish(controller)
    assert project.table()[0]["fni"] == "100" and project.state().turns[1].ending == "interrupted"


def test_fetching_and_downloading_go_to_their_partition_and_the_queue_keeps_its_limit(project):
    fork_jobs(project)
    make_paper(project.folder / "toy", {"scripts/download.sh": "mkdir -p data; echo 5 >data/n"})
    jobs = {kind: {"partition": "gpu", "time": "7min"} for kind in ("fetch", "download")}
    site = {"max_queued": 1, "jobs": jobs}
    project.configure(agents={"a": shell_agent(submit("$(cat data/n)"))}, seeds=2, site=site)
    controller, most = start(project), 0
    while controller.poll() is None:
        most = max(most, sum(job.state != "COMPLETING" for job in queue(project)))
        time.sleep(0.5)
    project.finish(controller)
    assert most == 1 and [row["fni"] for row in project.table()] == ["300"] * 2
    assert (
        accounting(project, "Partition", "Timelimit") == [["gpu", "00:07:00"]] * 2 + [["cpu", "00:10:00"]] * 4
    )


def test_a_job_that_ran_out_of_memory_gets_more_up_to_the_limit(project):
    """This Slurm enforces no memory, so the job is cancelled and sacct answers as if it did."""
    fork_jobs(project)
    answer = "printf 'FAILED\\nFAILED\\nCOMPLETED\\nOUT_OF_MEMORY\\n'"
    project.add_program("sacct", f'[[ $* == *--format=State* ]] && {answer} || exec /usr/bin/sacct "$@"')
    project.configure(agents={"a": WAITING}, papers=[{"path": "toy", "max_memory": "1500M"}])
    controller = start(project)
    for turn in (1, 2):
        wait_for(lambda turn=turn: turn in project.state().turns)
        ask(project, "scancel", project.events("attempt")[-1]["job"])
    wait_for(lambda: 3 in project.state().turns)
    release(project, [project.first_run])
    assert project.finish(controller).count("Its next job gets 1,500 MB") == 1
    assert project.table()[0]["fni"] == "100"
    assert accounting(project, "ReqMem") == [["1G"]] + [["1500M"]] * 3
