"""What a command leaves behind when it is killed, idles or lays traps."""

import pytest
from support.backends import one_container, one_engine
from support.papers import DONE, submit, write_files
from support.project import KEY, shell_agent, wait_for

# A keeper cleans up after its job. The job does so after its keeper, and the next job after both, in one way.
IN_CONTAINERS = [
    ("apptainer", "job"),
    ("apptainer", "both"),
    ("docker", "job"),
    ("docker", "both"),
    ("podman", "keeper"),
]


@pytest.mark.parametrize("victim", ["job", "keeper", "both", "keeper and its server"])
@pytest.mark.long
def test_no_process_outlives_a_kill_and_the_run_carries_on(project, victim):
    kill_and_see_all_end(project, victim)
    project.job("main")
    assert project.state().main["outcome"] == "finished"
    # Measuring is the same after each kind of kill.
    if victim == "both":
        assert project.jobs("test", "evaluate")["fni"] == 100


@pytest.mark.testbed
@pytest.mark.parametrize(("backend", "victim"), IN_CONTAINERS, indirect=["backend"])
def test_no_process_in_a_container_outlives_a_kill(project, backend, victim):
    kill_and_see_all_end(project, victim)
    assert project.state().is_complete("main") == (victim != "job")


def kill_and_see_all_end(project, victim):
    main = f"if [ -e started ]; then {submit()}; else nohup sleep 600 & touch started; sleep 600; fi"
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup")
    project.forks = False  # so that the keepers' server is the job's child
    job = project.start_job("main")
    project.forks = True
    wait_for((project.record().workspace / "started").exists)
    [server] = [process for process in project.processes() if process.ppid() == job.pid]
    [keeper] = server.children()
    if victim == "both":
        keeper.suspend()
    groups = {"job": [job], "keeper": [keeper], "both": [job, keeper]}
    for process in groups.get(victim, [server, keeper]):
        process.kill()
    project.finish(job, status=0 if victim.startswith("keeper") else -9)
    if victim == "both":
        project.job("main")
    wait_for(lambda: not project.processes())


@pytest.mark.testbed
@pytest.mark.parametrize("backend", ["apptainer", "docker", "podman"], indirect=True)
def test_an_agent_in_a_container_is_asked_to_end_before_it_is_killed(project, backend):
    main = "trap 'touch asked; exit' TERM; touch started; sleep 600 & wait"
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for((project.record().workspace / "started").exists)
    job.terminate()
    project.finish(job, status=75)
    assert (project.record().workspace / "asked").exists() and project.processes() == []


@one_engine
@pytest.mark.long
def test_a_silent_agent_that_computes_is_not_idle(project, backend):
    busy = "python -c 'import time\nend = time.monotonic() + 3\nwhile time.monotonic() < end: pass'"
    project.configure(agents={"a": shell_agent(f"{busy}; {submit()}")}, recovery={"idle": "2s"})
    project.jobs("fetch", "setup", "main")
    assert [turn.ending for turn in project.state().turns.values()] == ["finished"]


@one_container
def test_a_program_that_is_not_there_is_not_the_agents_failure(project, backend):
    project.configure(agents={"a": {"cli": "command", "command": ["no-such-program"]}}).jobs("fetch", "setup")
    assert "harness_error: command could not be started: no-such-program" in project.job("main", status=1)


@one_container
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


def test_a_secret_in_a_failed_turn_a_files_name_or_a_reflection_is_in_no_record(project):
    project.env["MY_TOKEN"] = KEY
    main = f"""echo "$MY_TOKEN" | tee kept; echo "{{\\"key\\": \\"$MY_TOKEN\\"}}"; echo "$MY_TOKEN" >&2
        [ $SCIWORLD_TURN = 1 ] && exit 1; {submit(name="$MY_TOKEN")}"""
    project.configure(
        agents={"a": shell_agent(main, "env >reflection.md")}, passthrough_env=["MY_TOKEN"]
    ).jobs()
    assert "*" * len(KEY) in project.record().log.read_text()
    assert project.files_holding(KEY, "data") == []


def test_a_sandbox_that_cant_start_leaves_no_temporary_folder(project):
    (temporary := project.folder / "temporary").mkdir()
    project.env["TMPDIR"] = str(temporary)
    shared = project.shared
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup")
    shared.rmdir()
    assert "which is not on" in project.job("main", status=1)
    assert list(temporary.glob("sciworld-*")) == []
