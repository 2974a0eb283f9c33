"""A paper's data is fetched once, shared between its runs, and kept out of git and snapshots."""

import os
import tarfile

from support.backends import one_engine
from support.downloads import MAKE, SEE, SIZE, paper_with, shared_run
from support.papers import submit

from sciworld_lib.tasks.data.placement import LARGE_FILE


@one_engine
def test_data_is_shared_and_in_neither_git_nor_the_snapshot(project, backend):
    paper_with(project, MAKE, **{"data/tracked": "7" * SIZE, "data/small": "3"})
    script = f"""{SEE} && [ $(wc -c <data/tracked) = {SIZE} ] || exit
        echo 1 >data/own; git add --all; git commit -qm mine; git ls-files data >listed; {submit()}"""
    assert shared_run(project, script).jobs("main", "test", "evaluate")["fni"] == 100
    record = project.record()
    assert (record.workspace / "listed").read_text().split() == ["data/own", "data/small"]
    with tarfile.open(record.snapshot) as snapshot:
        large = [member.name for member in snapshot if member.size >= LARGE_FILE]
    # Nothing would keep an agent in a venv from writing through a link into the source.
    assert large == ["data/tracked"] * (backend == "venv")
    assert all(os.lstat(path).st_nlink == 1 for path in record.workspace.glob("data/*") if path.is_file())
    assert "100" in project.sw("rescore", "--configfile", "sweep.yaml")


def test_a_script_that_needs_the_papers_packages_gets_them(project):
    files = {"environment/setup.sh": "touch $VIRTUAL_ENV/bin/tool; chmod +x $VIRTUAL_ENV/bin/tool"}
    paper_with(project, f"tool && {{ {MAKE}; }}", **files)
    assert shared_run(project, submit()).jobs("main", "test", "evaluate")["fni"] == 100


def test_a_token_that_the_script_stores_reaches_no_run(project):
    project.env["HF_TOKEN"] = token = "hf_0123456789abcdefghij"
    project.config["passthrough_env"] += ["HF_TOKEN"]
    paper_with(project, f"{MAKE}; echo $HF_TOKEN >data/token")
    shared_run(project, submit())
    assert (project.record().workspace / "data/token").exists() and not project.files_holding(token, "data")
