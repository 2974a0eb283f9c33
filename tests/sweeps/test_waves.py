"""A sweep whose runs enter Snakemake's DAG in waves."""

import re

import pytest
from support.papers import make_paper, submit, write_files
from support.project import BIN, ROOT, shell_agent, wait_for

from sciworld_lib.config.run import Run
from sciworld_lib.sweep.waves import SIZE_VARIABLE

# It says at its end how many of Snakemake's jobs are still in memory, other than in caches that have a limit.
COUNTING = f"""include: "{ROOT}/Snakefile"
import atexit, functools, gc, snakemake.jobs
@atexit.register
def count_jobs():
    gc.unfreeze()
    for one in gc.get_objects():
        if type(one) is type(functools.cache(id)) and one.cache_info().maxsize:
            one.cache_clear()
    gc.collect()
    print("kept", sum(type(one) is snakemake.jobs.Job for one in gc.get_objects()))
"""


def job_counts(output):
    return dict(re.findall(r"(?m)^(\w+) +(\d+)$", output))


def test_a_dry_run_counts_what_the_whole_dag_has(project):
    make_paper(project.folder / "other")
    project.configure(
        papers=[{"path": "toy"}, {"path": "other"}, "2501.00001"],
        agents={"a": shell_agent(submit())},
        seeds=3,
        writeup={"runs": "best", "stages": ["ablations"]},
    )
    project.jobs("fetch", "setup")
    project.env[SIZE_VARIABLE] = "1"
    in_waves = job_counts(project.sweep("--dry-run", "--quiet", "rules", "host"))
    listing = project.sweep("--dry-run", "--quiet", "host")
    assert in_waves == job_counts(listing) and (in_waves["setup"], in_waves["main"]) == ("8", "9")
    assert listing.count("rule main:") == 9 and "Runs still to do: 9. Not yet set up: 8." in listing


@pytest.mark.long
def test_a_slow_agent_and_a_broken_paper_hold_up_no_other_run_and_ended_jobs_are_forgotten(project):
    make_paper(project.folder / "broken", {"scoring/reference.json": "no JSON"})
    slow = shell_agent(f"until [ -e {project.shared}/go ]; do sleep 0.1; done; {submit()}")
    project.configure(
        papers=[{"path": "toy"}, {"path": "broken"}],
        agents={"slow": slow | {"max_parallel": 1}, "quick": shell_agent(submit())},
        seeds=3,
    )
    project.env[SIZE_VARIABLE] = "1"
    write_files(project.folder, {"Counting.smk": COUNTING})
    options = ("--workflow-profile", ROOT / "profiles/default", "--cores", "3", "--quiet", "rules", "host")
    controller = project.spawn(
        BIN / "snakemake", "all", "-s", "Counting.smk", *options, "--configfile", "sweep.yaml"
    )
    views = [project.record(Run("toy", "quick", "improve", seed)).view("evaluate") for seed in range(3)]
    wait_for(lambda: all(view.exists() for view in views) or controller.poll() is not None)
    assert not project.record(Run("toy", "slow", "improve", 2)).folder.exists()
    (project.shared / "go").touch()

    output = project.finish(controller, status=1)
    assert "Traceback" not in output
    assert {(row["paper"], row["outcome"] == "finished") for row in project.table()} == {
        ("toy", True),
        ("broken", False),
    }
    total = job_counts(output)["total"]
    assert job_counts(output)["main"] == "12" and set(re.findall(r"of (\d+) steps", output)) == {total}
    assert int(re.search(r"kept (\d+)", output)[1]) < 6
