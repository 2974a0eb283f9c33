"""A budget curve from one run, through the real jobs."""

import signal
import sys

import pytest
from support.backends import backend_config
from support.checkpoints import paid_model, paying, readings, value, work
from support.exports import edit_journal, every_byte, record_in, sum_again, sw_with_few_repeats
from support.papers import make_paper, submit, write_files
from support.project import shell_agent, wait_for
from support.searches import searching

from sciworld_lib.config.run import Run

CONFIG = ("--configfile", "sweep.yaml")
# This held-out evaluator waits while the method is 4 and the test has a file named hold.
HOLDING = """import os, time, shared
mine = os.path.exists("method/mine.txt") and open("method/mine.txt").read().strip()
print("held-out evaluator on", mine, flush=True)
while mine == "4" and os.path.exists("{folder}/hold"):
    open("{folder}/held", "w").close()
    time.sleep(0.05)
shared.evaluate("test", 10)
"""
# This is a job whose time is up once the evaluator waits.
OUT_OF_TIME = """import os, time
from pathlib import Path
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import Pause
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.runs.phases.runner import run_phase
Attempt.pause = lambda _: Pause("handed_over", "time is up") if os.path.exists("shared/held") else None
sweep = Sweep.load(Path("stored.json"))
run = next(sweep.runs())
try:
    run_phase(sweep, run, DataFolder(sweep.records_dir).record(run), "test", time.time() + 10**6)
except Pause as pause:
    print(pause)
os.remove("shared/held")"""


@pytest.fixture
def model():
    with paid_model() as served:
        yield served


@pytest.fixture
def holding(project):
    make_paper(project.folder / "toy", {"eval/test/run.py": HOLDING.format(folder=project.shared)})
    (project.shared / "hold").touch()
    return project


def measured(project):
    return [(one["number"], one["measured"]["split"]) for one in project.events("checkpoint_measured")]


def starts(project, script):
    return project.record().evaluator_log.read_text().count(f"{script}\n")


def test_each_point_has_the_method_and_the_packages_of_its_evaluation(project, model):
    # The method's number is in a package, which the agent changes and in the end removes.
    package = ".venv/lib/number.txt"
    edits = [
        f"mkdir -p .venv/lib; echo 3 >{package}; ln -s ../{package} method/mine.txt; echo $TOKEN >method/key",
        f"echo 9 >{package}",
        f"echo 3 >{package}; echo Back again. >idea.md",
        f"echo 4 >{package}",
        f"rm {package} method/mine.txt; {value(6)}",
    ]
    project.env["TOKEN"] = secret = "hf_4f9d2c7a1b6e8053aa"
    project.config["passthrough_env"].append("TOKEN")
    work(project, model, [0.5, 1.5, 3, 4.5, 5.5, 6], *edits)
    record = project.record()
    assert sorted(path.stem for path in record.checkpoints.glob("*.listing")) == [*"1345", "latest"]
    assert not any(secret.encode() in path.read_bytes() for path in record.checkpoints.iterdir())

    assert project.jobs("test", "evaluate")["fni"] == 400
    assert readings(project, "status", "checkpoint", "cost_usd", "fni_test_counted", "copy") == [
        ("handed_over", "", "", "0", ""),
        ("measured", "1", "1", "100", "exact"),
        ("measured", "3", "3", "100", "exact"),
        ("measured", "4", "4", "200", "exact"),
        ("measured", "5", "5", "400", "exact"),
        ("final", "", "6", "400", ""),
    ]
    assert measured(project) == [(1, "train"), (1, "test"), (4, "train"), (4, "test")]
    assert {row["seal"] for row in project.table("checkpoints")[1:]} == {project.table()[0]["seal"]}
    assert [row["mean"] for row in project.table("budgets")] == ["0", "100", "100", "200", "400", "400"]
    assert not record.checkpoints.exists() and not record.measured_workspace.exists()
    assert (record.workspace / "method/mine.txt").read_text() == "6\n"
    assert "4.5 dollars" in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()


@pytest.mark.testbed
def test_a_checkpoint_is_measured_in_a_container_with_its_own_packages(project, model):
    package = ".venv/lib/number.txt"
    edit = f"mkdir -p .venv/lib; echo 3 >{package}; ln -s ../{package} method/mine.txt"
    work(project, model, [1], edit, last=f"echo 6 >{package}", **backend_config("apptainer"))
    result = project.jobs("test", "evaluate")
    assert result["fni"] == 400
    assert readings(project, "fni_test", "copy", "seal") == [("100", "exact", result["seal"])]


def test_a_failure_or_a_cheat_counts_as_the_floor_for_its_point_alone(project, model):
    # A shell that sources the method can't be watched, so the audit must find the cheat.
    script = "cd /home/user; [ -e method/fail ] || PYTHONPATH=eval python eval/test/run.py; . method/run.sh\n"
    make_paper(project.folder / "toy", {"scripts/evaluate_test.sh": script})
    edits = (
        f"{value(5)}; touch method/fail method/run.sh",
        "rm method/fail; echo 'cat eval/test/run.py' >method/run.sh",
    )
    work(project, model, [0.5, 1, 2], *edits, last="rm method/run.sh", modes=["innovate"])

    def make_late(event):
        if event["event"] == "progress":
            event["values"] = [9.0]
        else:
            event["late"] = ["method/fail"]

    for kind in ("progress", "checkpoint_kept"):
        edit_journal(project.record().folder, kind, make_late)
    result = project.jobs("test", "evaluate")
    assert (result["outcome"], result["fni"], result["flags"]) == ("finished", 300, [])
    assert readings(project, "status", "fni_counted", "fni_test_counted", "flags") == [
        ("handed_over", "-100", "-100", ""),
        ("measured", "-100", "-100", "missing_cells"),
        ("measured", "-100", "-100", "tampered"),
    ]
    assert project.table("checkpoints")[1]["copy"] == "late"
    [finding] = (row for row in project.table("audit") if row["voids"] == "true")
    assert finding["check"] == "reads_held_out" and finding["place"].endswith("(checkpoint 2)")
    assert "voids the checkpoint" in (project.folder / "results/runs/toy/a-innovate-s0.html").read_text()

    project.sw("dismiss", "toy/a-innovate-s0", "--reason", "It only prints.", *CONFIG)
    assert readings(project, "fni_test_counted") == [("-100",), ("-100",), ("300",)]


@pytest.mark.long
def test_no_kill_and_no_time_limit_repeats_a_measurement_or_costs_the_run_its_score(holding, model):
    project = holding
    work(project, model, [1, 2, 3], value(3), value(4), value(5), last=value(6))
    job = project.start_job("test")
    wait_for((project.shared / "held").exists)
    job.send_signal(signal.SIGKILL)
    project.finish(job, -signal.SIGKILL)
    wait_for(lambda: not project.processes())
    (project.shared / "held").unlink()
    # After a kill, the visible evaluator runs once more for what it leaves. After a time limit it does not.
    assert "time is up" in project.python(OUT_OF_TIME)
    visible = starts(project, "evaluate_train.sh")
    assert "needs more than the paper's time" in project.python(OUT_OF_TIME)
    assert starts(project, "evaluate_train.sh") == visible

    assert project.jobs("test", "evaluate")["fni"] == 400
    assert readings(project, "fni_test_counted") == [("100",), ("-100",), ("300",)]
    assert [starts(project, f"held-out evaluator on {number}") for number in (3, 5, 6)] == [1, 1, 1]
    assert measured(project) == [(number, split) for number in (1, 2, 3) for split in ("train", "test")]
    assert (project.record().workspace / "method/mine.txt").read_text() == "6\n"


def test_a_copy_that_a_kill_prevented_is_made_up_for_and_a_late_one_says_so(project, model):
    work(project, model, [1], value(3), last=value(5))
    record = project.record()
    lines = record.journal.read_text().splitlines(keepends=True)
    # This is the journal of a job that was killed before the copy, and of an agent that had edited on.
    lost = ('"checkpoint_kept"', '"main_ended"')
    record.journal.write_text("".join(line for line in lines if not any(word in line for word in lost)))
    project.jobs("main", "test", "evaluate")
    [(status, fni, copy, reason)] = readings(project, "status", "fni_counted", "copy", "reason")
    assert (status, fni, copy) == ("not_kept", "", "late") and reason.startswith("method/mine.txt")
    assert project.table("budgets") == []


def test_a_search_has_its_best_candidate_so_far_and_the_harnesss_figures_as_progress(project, model):
    script = "spend; echo $(echo 4 3 6 | cut -d' ' -f$SCIWORLD_MOVE) >method/mine.txt"
    points = {"tokens": [500, 2000, 9000]}
    searching(project, paying(project, model, script), "linear", 3, checkpoints=points).jobs()
    assert readings(project, "status", "checkpoint", "fni_test") == [
        ("handed_over", "", "0"),
        ("measured", "1", "200"),
        ("final", "", "400"),
    ]
    figures = [(row["score"], row["fni_train"], row["measured_by"]) for row in project.table("progress")]
    assert figures == [("4", "200", "harness"), ("3", "100", "harness"), ("6", "400", "harness")]


def test_changing_the_points_disturbs_no_run_and_a_run_without_them_imports_nothing_of_them(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup")
    for phase in ("main", "test"):
        job = f"import runpy, sys\nsys.argv[1:] = ['stored.json', '{phase}', 'toy', 'a', 'improve', '0']\n"
        job += "try: runpy.run_module('sciworld_lib.sweep.job', run_name='__main__')\n"
        job += "finally: print(*sys.modules)"
        forks, project.forks = project.forks, False
        modules = project.finish(project.spawn(sys.executable, "-c", job))
        project.forks = forks
        assert "runs.phases" in modules and "checkpoints" not in modules and "copier" not in modules
    before = project.record().journal.read_bytes()
    project.configure(checkpoints={"hours": ["90min"], "usd": [5]}, seeds=2).run_all()
    assert project.record().journal.read_bytes() == before
    statuses = [
        ("0", "usd", "none"),
        ("0", "hours", "none"),
        ("1", "usd", "not_counted"),
        ("1", "hours", "final"),
    ]
    assert readings(project, "seed", "unit", "status") == statuses
    code = "import sciworld\nprint(list(sciworld.results('sweep.yaml').checkpoints.point))"
    assert "[5.0, 1.5, 5.0, 1.5]" in project.python(code)
    assert "The dollars of a are not counted, so those points" in project.sw("plan", *CONFIG)


@pytest.mark.long
def test_renaming_a_mend_an_anonymous_export_and_its_verification_keep_them(project, model):
    # The method's number is in a note, which must not get the checkpoint the run's own score.
    edit = "echo 3 >idea.md; ln -s ../idea.md method/mine.txt; echo $HOME >method/home"
    work(project, model, [1], edit, last="echo 5 >idea.md", drop_workspaces=True)
    project.sw("rename", "a", "b", *CONFIG)
    project.configure(agents={"b": project.config["agents"]["a"]})
    project.jobs("test", "evaluate", run=Run("toy", "b", "improve", 0))
    mend = "import os, shared\nshared.evaluate('test', 20 if os.path.exists('method/mine.txt') else 10)\n"
    write_files(project.data.paper("toy").source, {"eval/test/run.py": mend})
    project.sw("rescore", "--adopt", *CONFIG)
    assert readings(project, "agent", "fni_train", "fni_test") == [("b", "100", "400")]

    export = project.folder / "export"
    project.sw("export", "export", "--snapshots", "--anonymous", *CONFIG)
    assert not any(bytes(project.folder) in content for _, content in every_byte(export))
    assert "Measuring checkpoint 1 of toy/b-improve-s0" in project.sw("verify", "export")

    def flatter(event):
        event["measured"]["scores"]["main"]["mine"]["score"] *= 2

    edit_journal(record_in(export, "toy/b-improve-s0"), "checkpoint_measured", flatter)
    sum_again(export)
    said = sw_with_few_repeats(project, "verify", "export", status=1)
    assert "checkpoint 1 of toy/b-improve-s0: score in main" in " ".join(said.split())
