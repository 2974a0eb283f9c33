"""The real Snakefile, run locally."""

import os
import re
import shutil
import signal

import pytest
from support import tutorial
from support.backends import backend_config
from support.papers import make_paper, submit, write_files
from support.project import BIN, ROOT, Project, is_alive, shell_agent, wait_for

from sciworld_lib.config.run import Run
from sciworld_lib.records.layout import VIEWS

HONEST = shell_agent(submit())


@pytest.fixture(scope="module")
def first_call(tmp_path_factory):
    """The folder of a sweep with one final run, moved away from where it ran, and the sweep's output."""
    project = Project(tmp_path_factory.mktemp("first") / "project", forks=True)
    output = project.configure(agents={"a": HONEST}).sweep()
    project.close()
    return project.folder.rename(project.folder.with_name("moved")), output


@pytest.fixture
def finished(project, first_call):
    """A copy of that sweep."""
    shutil.copytree(first_call[0], project.folder, symlinks=True, dirs_exist_ok=True)
    return project.configure(agents={"a": HONEST})


def waiting(project):
    """Returns an agent that works until the shared folder has the file `go`."""
    wait = f"until [ -e {project.shared}/go ]; do sleep 0.1; done"
    return shell_agent(f"cat >prompt; mv prompt prompt.$SCIWORLD_TURN; {wait}; {submit()}")


def journals(project):
    return {
        path.parent.name: path.read_bytes() for path in project.folder.glob("*/envs/*/.sciworld/*/journal*")
    }


def printed_table(output):
    return output[output.index("agent  ") : output.index("Tables and report: ")]


def wait_for_turn(project, number, run=None):
    wait_for((project.record(run).workspace / f"prompt.{number}").exists)


@pytest.mark.long
def test_the_shipped_sweep(project):
    """It is planned whole, and run with one mode, one seed and one trial."""
    (project.folder / "examples").symlink_to(ROOT / "examples")
    command = (BIN / "snakemake", "-s", ROOT / "Snakefile")
    assert re.search(r"(?m)^main +24$", project.finish(project.spawn(*command, "-n", "--quiet", "host")))
    write_files(project.folder, {"short.yaml": "{modes: [innovate], seeds: 1, agents: {tuner: {trials: 1}}}"})
    output = project.finish(
        project.spawn(*command, "--configfile", ROOT / "config/config.yaml", "short.yaml")
    )
    rows = project.table()
    assert len(rows) == 6 and {row["outcome"] for row in rows} == {"finished"}
    for row in rows:
        has_found_nothing = row["agent"] == "tuner" and row["fni"] == "0"
        assert row["flags"] == ("unchanged" if has_found_nothing else "")
    assert {row["fni"] for row in rows if row["agent"] == "paper"} == {"0"}
    lines = {(line["agent"], line["mode"]): line for line in project.table("fni")}
    assert len(lines) == 2 and {line["papers"] for line in lines.values()} == {"3"}
    assert f"{float(lines['tuner', 'innovate']['fni']):+.1f}" in output
    assert "Mixed within" not in output and "Mended" not in output


@pytest.mark.long
@pytest.mark.skipif("SCIWORLD_TESTBED" in os.environ, reason="the test bed runs the whole tutorial")
def test_the_tutorials_free_sweep_prints_what_the_page_shows(project):
    output = tutorial.follow(project, 2, 3)
    assert tutorial.lines_not_printed(output, 3) == []


@pytest.mark.long
def test_a_jobs_last_line_stays_in_its_rules_log(finished):
    assert (finished.record().folder / "job.log").read_text() == "toy/a-improve-s0 evaluate: done\n"


@pytest.mark.long
def test_after_a_move_a_second_call_runs_nothing_and_a_new_seed_only_itself(finished, first_call):
    project = finished
    before = journals(project)
    again = project.sweep()
    assert ": done" not in again and printed_table(first_call[1]) == printed_table(again)
    output = project.configure(seeds=2).sweep()
    assert "a-improve-s1 main: done" in output and "a-improve-s0" not in output
    assert journals(project).items() > before.items()
    assert [row["fni"] for row in project.table()] == ["100", "100"]


@pytest.mark.long
def test_nothing_that_is_done_to_snakemakes_files_calls_an_agent(project):
    project.configure(agents={"a": HONEST}).sweep()
    record, before, table = project.record(), journals(project), project.table()
    views = {phase: record.view(phase).read_bytes() for phase in VIEWS}

    def check(*arguments):
        project.sweep(*arguments)
        assert (journals(project), project.table()) == (before, table)
        assert {phase: record.view(phase).read_bytes() for phase in VIEWS} == views

    check("--forceall")
    check(record.view("evaluate").relative_to(project.folder), "--forceall")
    shutil.rmtree(project.folder / ".snakemake")
    shutil.rmtree(project.folder / "results")
    check()
    for phases in (["setup", "test"], ["main", "evaluate"]):
        for phase in phases:
            record.view(phase).unlink()
        check()
    for path in sorted(project.folder.rglob("*"), reverse=True):
        os.utime(path, follow_symlinks=False)
    check()
    project.sweep(record.view("evaluate").relative_to(project.folder), "--delete-all-output")
    assert not record.view("main").exists()
    check()


def test_forcing_an_open_run_repeats_no_finished_phase(project):
    project.configure(agents={"a": HONEST}).jobs("fetch", "setup", "main")
    project.sweep("--forceall")
    assert [turn.purpose for turn in project.state().turns.values()] == ["work", "reflect"]
    assert len(project.events("setup")) == 1


@pytest.mark.testbed
@pytest.mark.long
def test_an_open_run_in_a_container_carries_on_after_a_move(project):
    project.configure(agents={"a": HONEST}, **backend_config("apptainer")).jobs("fetch", "setup", "main")
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    project.sweep()
    assert project.table()[0]["fni"] == "100" and len(project.state().turns) == 2


def test_an_open_venv_run_refuses_to_move(project):
    project.configure(agents={"a": HONEST}).jobs("fetch", "setup", "main")
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    assert "with the venv backend it can't move" in project.sweep(status=1)


@pytest.mark.long
def test_every_failure_has_its_row_and_stops_no_other_run(project):
    make_paper(project.folder / "broken", {"eval/test/run.py": "raise SystemExit('no answers here')"})
    papers = [{"path": "toy"}, {"path": "broken"}, {"id": "gone", "git": f"file://{project.folder}/gone"}]
    agents = {"good": HONEST, "crash": shell_agent("echo '=Out of ideas' >&2; exit 3")}
    output = project.configure(papers=papers, agents=agents).sweep(status=1)
    rows = {(row["paper"], row["agent"]): row for row in project.table()}
    for key, (outcome, reason) in {
        ("toy", "good"): ("finished", ""),
        ("toy", "crash"): ("no_scores", "exit status 3: =Out of ideas"),
        ("broken", "good"): ("environment_error", "no answers here"),
        ("gone", "good"): ("environment_error", "could not be fetched"),
    }.items():
        assert rows[key]["outcome"] == outcome and reason in rows[key]["reason"] and reason in output
    assert [key for key, row in rows.items() if row["fni"]] == [("toy", "good")]
    lines = {line["agent"]: line for line in project.table("fni") if line["coefficients"] != "none"}
    assert (lines["good"]["fni"], lines["crash"]["fni"]) == ("100", "-100")
    assert "Traceback" not in output


def test_a_mistake_in_the_config_starts_nothing(project):
    output = project.configure(agents={"a": HONEST}, budget={"run": {"uds": 5}}).sweep(status=1)
    assert "budget.run.uds (set to 5) is not a known key. Did you mean usd?" in output
    assert not (project.folder / "data").exists()


def test_a_dry_run_starts_nothing(project):
    project.configure(agents={"a": HONEST}).sweep("-n")
    assert not (project.folder / "data").exists()


def test_a_target_outside_the_plan_is_refused(project):
    project.configure(agents={"a": HONEST})
    output = project.sweep("data/envs/toy/.sciworld/a-improve-s9/result.json", status=1)
    assert "seed, 9, is not in the config" in output and journals(project) == {}


@pytest.mark.long
def test_a_run_that_has_begun_keeps_its_agent(finished):
    before = journals(finished)
    output = finished.configure(agents={"a": shell_agent(submit(4))}).sweep(status=1)
    assert "agents.a.command was" in output and "sw redo --agent a" in output
    assert journals(finished) == before


@pytest.mark.long
def test_a_run_keeps_its_source_even_if_the_folder_changes_after_it_was_compared(finished):
    before = journals(finished)
    finished.sweep("--dry-run")
    write_files(finished.folder / "toy", {"baseline/plain.txt": "0"})
    assert "sw redo --paper toy" in finished.sweep(status=1)
    assert journals(finished) == before


@pytest.mark.long
def test_raising_a_budget_reopens_nothing(project):
    idle = shell_agent("echo 4 >method/mine.txt")
    project.configure(agents={"a": idle}, budget={"run": {"turns": 1}}).jobs()
    before = journals(project)
    project.configure(budget={"run": {"turns": 9}}).sweep()
    [row] = project.table()
    assert (row["outcome"], row["fni"], journals(project)) == ("out_of_budget", "200", before)


@pytest.mark.long
def test_a_killed_controller_is_replaced(project):
    first = project.configure(agents={"a": waiting(project)}).start()
    wait_for_turn(project, 1)
    first.kill()
    second = project.start()
    wait_for(lambda: "Waiting for the job" in second.log.read_text())
    (project.shared / "go").touch()
    project.finish(second)
    assert project.table()[0]["fni"] == "100"
    assert [turn.ending for turn in project.state().turns.values()] == ["finished", "finished"]


@pytest.mark.long
def test_a_killed_job_carries_on_and_tells_the_agent(project):
    controller = project.configure(agents={"a": waiting(project)}).start()
    wait_for_turn(project, 1)
    for turn, number in ((2, signal.SIGTERM), (3, signal.SIGKILL)):
        os.kill(project.events("attempt")[-1]["pid"], number)
        wait_for_turn(project, turn)
    (project.shared / "go").touch()
    project.finish(controller)
    for turn in (2, 3):
        assert (
            "cut short by the infrastructure" in (project.record().workspace / f"prompt.{turn}").read_text()
        )
    assert project.table()[0]["fni"] == "100"


def test_ctrl_c_ends_the_agents_and_writes_the_table(project):
    controller = project.configure(agents={"a": waiting(project)}).start()
    wait_for_turn(project, 1)
    os.killpg(controller.pid, signal.SIGINT)
    project.finish(controller, status=1)
    wait_for(lambda: not project.processes())
    assert project.table()[0]["outcome"] == "pending"


@pytest.mark.long
def test_stopping_one_run_and_then_the_sweep(project):
    controller = project.configure(agents={"a": waiting(project), "b": waiting(project)}, seeds=2).start(
        "--cores", "2"
    )
    wait_for_turn(project, 1)
    pid = project.events("attempt")[-1]["pid"]
    assert "Told 1 run" in project.sw("stop", "--agent", "a", "--seed", "0")
    wait_for(lambda: not is_alive(pid))
    wait_for_turn(project, 1, Run("toy", "a", "improve", 1))
    project.sw("stop")
    project.finish(controller, status=1)
    assert [row["outcome"] for row in project.table()] == ["stopped"] * 4
    assert len(project.state().turns) == 1 and project.processes() == []
    (project.shared / "go").touch()
    project.configure(agents={"a": waiting(project)}, seeds=1).sweep()


@pytest.mark.long
def test_redo_archives_and_starts_afresh(finished):
    project = finished
    project.configure(agents={"a": HONEST, "b": shell_agent("exit 1")}).sweep()
    before = journals(project)
    assert "Name runs, select them" in project.sw("redo", status=1)
    assert "has no agent c" in project.sw("redo", "--agent", "c", status=1)
    assert "1 run would be archived" in project.sw("redo", "--outcome", "no_scores", "--dry-run")
    assert journals(project) == before
    project.sw("redo", "--outcome", "no_scores")
    [archive] = project.record().paper.archive.iterdir()
    assert (archive / "record/journal.jsonl").read_bytes() == before["b-improve-s0"]
    assert (archive / "workspace/status.json").exists()
    project.configure(agents={"a": HONEST, "b": shell_agent(submit(5))}).sweep()
    assert [row["fni"] for row in project.table()] == ["100", "300"]
    assert journals(project)["a-improve-s0"] == before["a-improve-s0"]


@pytest.mark.long
def test_a_dry_run_a_second_call_or_a_redo_with_an_edited_config_leaves_the_live_sweep_alone(project):
    controller = project.configure(agents={"a": waiting(project)}).start()
    wait_for_turn(project, 1)
    project.configure(budget={"run": {"hours": 3}}).sweep("--dry-run")
    assert f"already has a controller: process {controller.pid}" in project.sweep(status=1)
    assert "sw stop" in project.sw("redo", "--all", status=1)
    assert not project.record().paper.archive.exists()
    (project.shared / "go").touch()
    project.finish(controller)
    assert project.table()[0]["fni"] == "100"


def test_a_misspelt_script_is_refused_at_planning(project):
    project.configure(agents={"a": {"cli": "command", "command": ["python3", "agnet.py"]}})
    assert "agents.a.command names agnet.py, which does not exist" in project.sweep(status=1)


ADDED_RULES = """
rule summary:
    input: "data/envs/{paper}/.sciworld/{agent}-{mode}-s{seed}/result.json"
    output: "summaries/{paper}/{agent}-{mode}-s{seed}"
    shell: "cp {input} {output}"
rule plot:
    output: "plots/{kind}-{seed}"
    shell: "touch {output}"
rule note:
    output: "notes/{name}"
    shell: "touch {output}"
"""


@pytest.mark.long
def test_the_rules_that_a_project_adds_run_whatever_their_wildcards(finished):
    write_files(finished.folder, {"Snakefile": f'include: "{ROOT}/Snakefile"{ADDED_RULES}'})
    targets = ["summaries/toy/a-improve-s0", "plots/wide-7", "notes/one", "notes/two"]
    options = ("--workflow-profile", ROOT / "profiles/default", "--configfile", "sweep.yaml")
    finished.finish(finished.spawn(BIN / "snakemake", *targets, *options))
    assert [target for target in targets if not (finished.folder / target).exists()] == []
