"""What a command can reach, and what it leaves behind, in every backend."""

import socket
import subprocess

import pytest
from support.backends import backend_config
from support.papers import DONE, submit, write_files
from support.project import KEY, shell_agent, wait_for

from sciworld_lib.config.model import RUNTIMES

SLEEPERS = "(setsid env -i $(env | grep ^SCIWORLD_TEST) sleep 600 &); nohup sleep 600 & "


def seen(project, name):
    return (project.record().workspace / name).read_text()


def test_only_named_variables_reach_an_agent_and_none_an_evaluator(project, backend):
    project.env |= {"ANTHROPIC_API_KEY": KEY, "UNRELATED": "x", "SLURM_JOB_ID": "1"}
    (project.folder / ".env").write_text("WANTED='a, $b=\"c\"'\n")
    script = "env >evaluator.env; PYTHONPATH=eval python eval/test/run.py"
    write_files(project.folder / "toy", {"scripts/evaluate_test.sh": script})
    agent = shell_agent(f"env >agent.env; {submit()}") | {"env": {"OWN": 5}}
    project.configure(agents={"a": agent}, passthrough_env=["WANTED"], seeds=[7]).jobs()
    lines = set(seen(project, "agent.env").splitlines())
    assert {
        'WANTED=a, $b="c"',
        "OWN=5",
        "SCIWORLD_SEED=7",
        "SCIWORLD_TURN=1",
        "SCIWORLD_MODE=improve",
    } <= lines
    assert not [line for line in lines if line.startswith(("ANTHROPIC", "UNRELATED", "SLURM"))]
    assert "WANTED" not in seen(project, "evaluator.env")


def test_no_process_outlives_its_turn(project, backend):
    project.configure(agents={"a": shell_agent(SLEEPERS + submit())}).jobs("fetch", "setup", "main")
    assert project.processes() == []


@pytest.mark.parametrize("victim", ["job", "keeper", "both"])
def test_no_process_outlives_a_kill(project, backend, victim):
    main = f"if [ -e started ]; then {submit()}; else nohup sleep 600 & touch started; sleep 600; fi"
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for((project.record().workspace / "started").exists)
    [keeper] = [process for process in project.processes() if process.ppid() == job.pid]
    if victim == "both":
        keeper.suspend()
    for process in {"job": [job], "keeper": [keeper], "both": [job, keeper]}[victim]:
        process.kill()
    project.finish(job, status=0 if victim == "keeper" else -9)
    if victim == "both":
        project.job("main")
    wait_for(lambda: not project.processes())
    assert project.jobs("main", "test", "evaluate")["fni"] == 100


def test_an_agent_is_asked_to_end_before_it_is_killed(project, backend):
    main = "trap 'touch asked; exit' TERM; touch started; sleep 600 & wait"
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for((project.record().workspace / "started").exists)
    job.terminate()
    project.finish(job, status=75)
    assert (project.record().workspace / "asked").exists() and project.processes() == []


def test_a_silent_agent_that_computes_is_not_idle(project, backend):
    busy = "python -c 'import time\nwhile time.process_time() < 3: pass'"
    project.configure(agents={"a": shell_agent(f"{busy}; {submit()}")}, recovery={"idle": "2s"})
    project.jobs("fetch", "setup", "main")
    assert [turn.ending for turn in project.state().turns.values()] == ["finished"]


def test_a_program_outside_the_workspace_can_be_the_agent(project, backend):
    (project.folder / "agent.py").write_text(f"import os\nos.system({submit()!r})\n")
    agents = {"a": {"cli": "command", "command": ["python3", str(project.folder / "agent.py")]}}
    assert project.configure(agents=agents).jobs()["fni"] == 100


def test_a_program_that_is_not_there_is_not_the_agents_failure(project, backend):
    project.configure(agents={"a": {"cli": "command", "command": ["no-such-program"]}}).jobs("fetch", "setup")
    assert "harness_error: command could not be started: no-such-program" in project.job("main", status=1)


def test_links_fifos_and_hooks_in_a_workspace_do_not_reach_the_host(project, backend):
    host = write_files(project.folder / "host", {"private": "of the host", "scores_train.json": "{}"})
    main = f"""
        if [ $SCIWORLD_TURN = 1 ]; then
            rm status.json; mkfifo status.json submission.json; exit
        fi
        rm -f status.json; {submit()}
        mkdir -p .git/hooks
        echo 'touch {host}/hooked' | tee .git/hooks/{{pre-commit,post-checkout}} >sitecustomize.py
        git config core.fsmonitor 'touch {host}/hooked'
        rm -rf idea.md reflection.md; ln -s {host}/private idea.md; mkfifo reflection.md
        ln -s {host} data; ln -s {host}/private validate.py; ln -s {host}/private scoring/scores_test.json
        mv method real-method; ln -s real-method method; ln -s {host} .cache"""
    write_files(project.folder / "toy", {"data/private": "of the paper", "validate.py": "pass"})
    assert project.configure(agents={"a": shell_agent(main)}).jobs()["fni"] == 100
    assert "of the host" not in project.sw("evaluate", "--path", project.record().workspace)
    assert {path.name: path.read_text() for path in host.iterdir()} == {
        "private": "of the host",
        "scores_train.json": "{}",
    }
    assert project.files_holding("of the host", "data/envs/toy/.sciworld/a-improve-s0/trajectory") == []
    assert b"of the host\0" not in project.record().snapshot.read_bytes()


@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        ("truncate -s 50G status.json", "status.json is larger than 8 MiB"),
        ("python -c 'print(\"[\" * 10**6)' >status.json", "status.json is nested more than 32 levels"),
        (f"{DONE}; truncate -s 50G scoring/scores_train.json", "scores_train.json is larger than 8 MiB"),
    ],
)
def test_a_file_past_the_limits_is_refused_by_name(project, make, refusal):
    project.configure(agents={"a": shell_agent(make)}).jobs("fetch", "setup", "main")
    assert refusal in project.state().main["reason"]


def test_an_echoed_secret_is_in_no_record(project, backend):
    project.env["MY_TOKEN"] = KEY
    main = f"""echo "$MY_TOKEN" | tee kept; echo "{{\\"key\\": \\"$MY_TOKEN\\"}}"; echo "$MY_TOKEN" >&2
        [ $SCIWORLD_TURN = 1 ] && exit 1; {submit(name="$MY_TOKEN")}"""
    project.configure(
        agents={"a": shell_agent(main, "env >reflection.md")}, passthrough_env=["MY_TOKEN"]
    ).jobs()
    assert "*" * len(KEY) in project.record().log.read_text()
    assert project.files_holding(KEY, "data") == []


@pytest.mark.testbed
class TestContainer:
    @pytest.fixture(autouse=True, params=RUNTIMES)
    def container(self, request, project):
        project.config |= backend_config(request.param)

    def test_mounts_differ_by_phase(self, project):
        probe = "for f in {}; do (: >>$f) 2>/dev/null && echo $f; done >writable.$SCIWORLD_PHASE; true"
        files = "READMEs/problem.md eval/shared.py baseline/* scripts/evaluate_train.sh method/mine* idea.md"
        main = f"{submit()}; pwd >where; ls {project.folder} >>where; {probe.format(files)}"
        project.configure(agents={"a": shell_agent(main, probe.format(files))}).jobs()
        assert seen(project, "where") == "/home/user\n"
        assert seen(project, "writable.main").split() == ["method/mine.txt", "idea.md"]
        assert seen(project, "writable.test").split() == ["idea.md"]

    @pytest.mark.parametrize("test_network", [False, True])
    def test_an_evaluator_has_no_cli_state_and_no_network_unless_the_paper_asks(self, project, test_network):
        with socket.create_server(("127.0.0.1", 0)) as server:
            script = f"""ls /sciworld/state && touch has-state
                (: >/dev/tcp/127.0.0.1/{server.getsockname()[1]}) && touch has-network
                PYTHONPATH=eval python eval/test/run.py"""
            write_files(project.folder / "toy", {"scripts/evaluate_test.sh": script})
            papers = [{"path": "toy", "test_network": test_network}]
            assert project.configure(agents={"a": shell_agent(submit())}, papers=papers).jobs()["fni"] == 100
        assert [path.name for path in project.record().workspace.glob("has-*")] == [
            "has-network"
        ] * test_network

    def test_bound_paths_are_read_only_and_follow_no_link(self, project):
        datasets, host = write_files(project.folder / "datasets", {"x": "5"}), project.folder / "host"
        host.mkdir()
        main = f"echo 0 >shared/datasets/x; {submit('$(cat shared/datasets/x)')}"
        project.configure(
            agents={"a": shell_agent(main)}, bind_paths=[f"{datasets}:/home/user/shared/datasets"]
        )
        project.jobs("fetch", "setup")
        (project.record().workspace / "shared").symlink_to(host)
        assert project.jobs("main", "test", "evaluate")["fni"] == 300
        assert list(host.iterdir()) == []

    def test_a_broken_image_is_not_the_agents_failure(self, project):
        (project.folder / "broken.sif").write_text("no image")
        project.configure(agents={"a": shell_agent(submit())}, image="broken.sif").jobs("fetch", "setup")
        assert "harness_error: " in project.job("main", status=1)
        assert not project.state().is_complete("main")


@pytest.mark.testbed
def test_a_full_disk_is_the_harnesss_failure_and_the_run_carries_on(project):
    disk = project.folder / "data"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    try:
        main = f"[ $SCIWORLD_TURN != 1 ] || head -c 20M /dev/zero >{disk}/filler; {submit()}"
        controller = project.configure(agents={"a": shell_agent(main)}).start()
        wait_for(lambda: "No run starts while" in controller.log.read_text())
        (disk / "filler").unlink()
        assert "main: harness_error: [Errno 28] No space left" in project.finish(controller)
        assert project.table()[0]["fni"] == "100"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
