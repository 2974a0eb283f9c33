"""A method that is killed or hangs when it is scored is its agent's failure, if the paper's own is not."""

import pytest
from support.papers import ONE_TURN, make_paper, submit
from support.project import shell_agent, wait_for

from sciworld_lib.cluster.resources import Resources
from sciworld_lib.cluster.slurm import OWN_ALLOCATION
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.paper import Paper
from sciworld_lib.measure.evaluators import Killed
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.journal import Journal
from sciworld_lib.records.side_files import MemoryNote
from sciworld_lib.records.state import OUT_OF_MEMORY
from sciworld_lib.runs.phases import measurements
from sciworld_lib.sweep.retries import Kills


def with_an_evaluator_that(project, trouble, is_the_agents):
    condition = "[ ! -e method/mine.txt ]" if is_the_agents else "false"
    evaluator = f"{condition} || {trouble}; PYTHONPATH=eval python eval/test/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_test.sh": evaluator})
    project.configure(agents={"a": shell_agent(submit())}, budget=ONE_TURN).jobs("fetch", "setup", "main")


def counted(project):
    project.run_all("test", "evaluate")
    [row] = project.table()
    return row["outcome"], row["fni_counted"]


@pytest.mark.parametrize("is_the_agents", [True, False])
@pytest.mark.long
def test_a_measurement_that_is_killed_again(project, is_the_agents):
    with_an_evaluator_that(project, "kill -9 $$", is_the_agents)
    assert "harness_error" in project.job("test", status=1)
    if is_the_agents:
        assert counted(project) == ("finished", "-100")
        assert (
            "because it has the flag missing_cells"
            in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
        )
    else:
        assert "harness_error" in project.job("test", status=1) and not project.state().tested


@pytest.mark.long
def test_a_measurement_that_outlasts_a_whole_job(project):
    with_an_evaluator_that(project, "sleep 600", is_the_agents=True)
    # Once the visible split is measured, a job can be short without that split being the one to outlast it.
    job = project.start_job("test")
    wait_for(lambda: project.state().measured)
    job.terminate()
    project.finish(job, status=75)
    project.env[OWN_ALLOCATION] = "1"
    seconds = 0
    while project.state().attempts[-1].cause != "overrun":
        seconds += 2
        project.add_program("squeue", f"echo {seconds // 60}:{seconds % 60:02}")
        project.job("test", status=75)
    del project.env[OWN_ALLOCATION]
    assert counted(project) == ("finished", "-100")
    assert "the test split needs more than the paper's time" in project.table()[0]["reason"]


def test_a_kill_for_memory_lasts_only_once_the_job_has_all_that_it_may(project):
    record = project.configure(agents={"a": shell_agent(":")}).record()
    attempt = Attempt(record, None, None)

    def killed():
        raise Killed("no memory", cause=OUT_OF_MEMORY)

    with pytest.raises(Killed):
        measurements.unless_hopeless(attempt, Paper("toy"), "test", killed)
    at_the_limit = Paper("toy", max_memory_mb=Paper.memory_mb)
    assert measurements.unless_hopeless(attempt, at_the_limit, "test", killed).reason == "no memory"


def after_a_job_that_lacked_memory(project, run):
    """Does what the controller does when Slurm has ended a whole job for that. Returns its objection."""
    sweep = load_sweep(project.config, project.folder)
    writer = Journal(project.record(run).journal)
    phase = "test" if writer.state.main else "main"
    writer.append({"event": "attempt", "format": 2, "phase": phase})
    writer.append({"event": "attempt_ended", "ending": "failed", "cause": OUT_OF_MEMORY})
    kills = Kills(sweep, Resources(sweep), on_slurm=False)
    kills.raise_memory(run, writer.state)
    return kills.objection(run, writer.state, writer.state.attempts)


@pytest.mark.long
def test_a_method_that_takes_its_whole_job_down_is_the_agents_failure(project):
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "max_memory": "2G"}])
    project.jobs("fetch", "setup", "main")
    assert not after_a_job_that_lacked_memory(project, project.first_run)
    assert MemoryNote.read(project.record()).memory_mb == 2048
    assert not after_a_job_that_lacked_memory(project, project.first_run)
    assert counted(project)[1] == "-100"
    assert "took more than the paper's 2,048 MB" in project.table()[0]["reason"]


def test_a_run_stays_open_if_the_papers_own_method_takes_a_job_down_too(project):
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "max_memory": "1G"}])
    project.jobs("fetch", "setup", "main")
    assert not after_a_job_that_lacked_memory(project, project.first_run)
    assert "raise the paper's max_memory" in after_a_job_that_lacked_memory(project, project.first_run)


def test_jobs_that_lacked_memory_under_a_lower_limit_are_not_held_against_the_agent(project):
    project.configure(agents={"a": shell_agent(":")}, papers=[{"path": "toy", "max_memory": "1G"}])
    MemoryNote(512, exhausted={"main": 2}).write(project.record())
    after_a_job_that_lacked_memory(project, project.first_run)
    assert MemoryNote.read(project.record()).exhaustions("main", 1024) == 1


def test_an_agent_whose_experiments_take_every_job_down_is_scored_as_it_stands(project):
    project.configure(agents={"a": shell_agent("exit 9")}, papers=[{"path": "toy", "max_memory": "1G"}])
    project.jobs("fetch", "setup")
    assert not any(after_a_job_that_lacked_memory(project, project.first_run) for _ in range(3))
    assert "3 jobs of the agent ran out of memory" in project.jobs("main", "test", "evaluate")["reason"]


def test_an_agent_that_kills_itself_in_every_turn_is_scored_as_it_stands(project):
    project.configure(agents={"a": shell_agent("echo 3 >method/secret_sauce.txt; kill -9 $$")})
    result = project.configure(recovery={"interruptions": 2}).jobs()
    assert result["fni"] == 100 and "SIGKILL, 2 times in a row" in result["reason"]
