"""Tasks in other formats, as a sweep plans and checks them."""

import shutil

import pytest
from support.papers import write_files
from support.task_md import ONE_SPLIT, PROGRAM, writing
from support.tasks import add_task

from sciworld_lib.sweep.sweep_file import whole_sweep


def test_the_tasks_limits_are_its_papers_unless_the_entry_has_its_own(project):
    modern = '[environment]\nnetwork_mode = "no-network"\nmemory = "2G"\ncpus = 0.5\n[agent]\n'
    modern += 'network_mode = "allowlist"\nallowed_hosts = ["pkgs.test"]\n[verifier]\nnetwork_mode = "public"'
    for name, changes in {"one": {}, "two": {}, "three": {"task.toml": modern}}.items():
        add_task(project, "coins", changes, f"lab/tasks/{name}")
    own = {"path": "lab/tasks/two", "cpus": 3, "network": True, "agent_time": "2h"}
    project.configure(papers=[{"path": "lab"}, own], agents={"paper": {"cli": "paper"}})
    sweep = whole_sweep(
        project.config | {"resources": {"cpus": 8}, "budget": {"run": {"hours": 1}}}, project.folder
    )
    limits = {
        name: (
            p.cpus,
            p.memory_mb,
            p.evaluator_seconds,
            sweep.budget_on(name).hours,
            p.network,
            p.test_network,
        )
        for name, p in sweep.papers.items()
    }
    assert limits == {
        "one": (1, 1024, 120, 0.25, False, False),
        "two": (3, 1024, 120, 1, True, False),
        "three": (1, 2048, 600, 1, ["pkgs.test"], True),
    }
    assert "one is a Harbor task, whose paths are mounted" in project.sweep(status=1)


@pytest.mark.testbed
def test_without_java_nothing_starts(project):
    add_task(project, "scienceworld")
    project.env["PATH"] = str(project.folder / "bin")
    (project.folder / "bin").mkdir()
    for program in ("git", "bash", "which"):
        (project.folder / "bin" / program).symlink_to(shutil.which(program))
    assert "needs Java" in project.configure(agents={"paper": {"cli": "paper"}}).sweep(status=1)


@pytest.mark.long
def test_a_broken_task_stops_no_other_and_can_be_mended(project):
    root = add_task(project, "knapsack", ONE_SPLIT | {PROGRAM: "200"}, "suite/broken")
    add_task(project, "knapsack", ONE_SPLIT, "suite/sound")
    project.configure(papers=[{"path": "suite"}], agents={"mine": writing(3)})
    project.sweep(status=1)
    rows = project.rows_by("paper")
    assert (rows["broken"]["outcome"], rows["sound"]["outcome"]) == ("environment_error", "finished")
    (root / PROGRAM).write_text("1")
    project.sweep()
    assert float(project.rows_by("paper")["broken"]["relative_gain"]) == 2
    write_files(root, {"results/metrics.json": "{}", ".env": "A=1"})
    project.sw("export", "export")
    assert "1 exactly" in project.sw("verify", "export", "--sample", 1)
    (project.folder / "suite").rename(project.folder / "away")
    project.sweep()
    assert list(project.rows_by("paper")) == ["broken", "sound"]
    (project.folder / "away").rename(project.folder / "suite")
    project.folder /= "export"
    assert "2/2" in project.sw("sweep")
    project.folder = project.folder.parent
    project.sw("plan", "--configfile", "sweep.yaml")
    (root / PROGRAM).write_text("2")
    assert "Runs of broken have begun" in project.sweep(status=1)


@pytest.mark.long
def test_the_skeleton_is_sound_as_it_is_and_drift_is_not(project):
    project.configure(agents={"paper": {"cli": "paper"}})
    project.sw("new", "--environment", "mine")
    assert "already exists" in project.sw("new", "--environment", "mine", status=1)
    add_task(project, "knapsack", ONE_SPLIT | {"helper.py": "import time\nFACTOR = time.time() ** 20 % 97"})
    sound, unsound = project.sw_json(
        "check", "mine", "knapsack", "--configfile", "sweep.yaml", "--tolerance=0", status=1
    )
    assert [name for name, word in sound["checks"].items() if word != "ok"] == ["submission", "coefficients"]
    assert unsound["checks"]["held_out"] == "skipped"
    assert list(unsound["problems"]) == ["reproduces"] and "drifts" in unsound["problems"]["reproduces"]
