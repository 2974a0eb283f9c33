"""sw sweep and sciworld.sweep."""

import signal
import subprocess

import pytest
from support.papers import submit
from support.project import BIN, shell_agent, wait_for


def test_an_override_replaces_a_mapping_whole(project):
    project.configure(agents={"paid": shell_agent(submit())})
    output = project.sw("sweep", "--configfile", "sweep.yaml", "-n", "agents={free: {cli: paper}}")
    assert "main toy free" in output and "paid" not in output


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--configfiles other.yaml", "with --configfile"),
        ("--cores 2 seeds=1", "Put seeds=1 before"),
        ("--no-such", "--no-such is no option"),
    ],
)
def test_an_option_that_would_be_misread_is_refused(project, words, cause):
    project.configure(agents={"paper": {"cli": "paper"}})
    assert cause in project.sw("sweep", "--configfile", "sweep.yaml", *words.split(), status=1)


@pytest.mark.long
def test_a_sweep_shows_progress_and_its_table_and_nothing_else(project):
    project.configure(agents={"a": shell_agent(submit())})
    output = project.sw("sweep", "--configfile", "sweep.yaml", "seeds=[3, 4]", "--cores", "2")
    before = output[: output.index("\nagent ")].split("\n")
    assert [line for line in before if line and "/2 runs final" not in line] == []
    assert "2/2 runs final" in before and "+100.0" in output
    assert list(project.rows_by("seed")) == ["3", "4"]
    assert "2 finished" in project.sw("status") and "Turn 1" in project.sw("logs", "toy/a-improve-s3")
    assert "There are 2 runs" in project.sw("logs", "toy", status=1)


def test_a_dry_run_prints_each_phases_command_and_runs_none(project):
    output = project.configure(agents={"a": shell_agent(submit())}).sw(
        "sweep", "--configfile", "sweep.yaml", "-n"
    )
    for phase in ("setup", "main", "test", "evaluate"):
        assert f" {phase} toy a improve 0" in output
    assert not project.record().folder.exists()


def test_a_typo_in_an_override_changes_nothing(project):
    before = project.configure(agents={"paper": {"cli": "paper"}}).contents()
    output = project.sw("sweep", "--configfile", "sweep.yaml", "budget.run.ussd=5", status=1)
    assert "budget.run.ussd (set to 5) is not a known key. Did you mean usd?" in output
    assert project.contents() == before


def test_ctrl_c_ends_the_sweep_and_its_agents(project):
    project.configure(agents={"a": shell_agent("touch began; sleep 600")})
    call = project.spawn(BIN / "sw", "sweep", "--configfile", "sweep.yaml")
    wait_for((project.record().workspace / "began").exists)
    watch = project.spawn(BIN / "sw", "status", "--watch")
    wait_for(lambda: "1 running" in watch.log.read_text())
    for process, then in ((call, "1 stopped"), (watch, "")):
        subprocess.run(["kill", f"-{signal.SIGINT}", "--", f"-{process.pid}"], check=True)
        assert "Traceback" not in project.finish(process, status=130)
        wait_for(lambda then=then: then in watch.log.read_text())
    wait_for(lambda: not project.processes())


@pytest.mark.long
def test_a_sweep_from_python(project):
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy"}, {"path": "missing"}])
    output = project.python("""
        result = sciworld.sweep(configfile="sweep.yaml", overrides={"budget.run.turns": 5})
        print(result["complete"], [run["outcome"] for run in result["runs"]], result["fni"][-1]["fni"])
        try:
            sciworld.sweep(configfile="sweep.yaml", overrides={"agents.a.command": ["true"]})
        except RuntimeError as error:
            print(error)
    """)
    assert "False ['environment_error', 'finished'] 100.0" in output and "did not start" in output
