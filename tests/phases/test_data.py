"""A paper's data is made once for all of its runs, and again only if it is damaged."""

import pytest
from support.downloads import MAKE, SIZE, paper_with, shared_run
from support.papers import git, submit
from support.project import shell_agent

from sciworld_lib.config.run import Run


def test_a_script_that_needs_the_papers_packages_gets_them(project):
    files = {"environment/setup.sh": "touch $VIRTUAL_ENV/bin/tool; chmod +x $VIRTUAL_ENV/bin/tool"}
    paper_with(project, f"tool && {{ {MAKE}; }}", **files)
    assert (shared_run(project, submit()).record().workspace / "data/downloads/big").stat().st_size == SIZE


def test_a_token_that_the_script_stores_reaches_no_run(project):
    project.env["HF_TOKEN"] = token = "hf_0123456789abcdefghij"
    project.config["passthrough_env"] += ["HF_TOKEN"]
    paper_with(project, f"{MAKE}; echo $HF_TOKEN >data/token")
    shared_run(project, submit())
    assert (project.record().workspace / "data/token").exists() and not project.files_holding(token, "data")


def test_a_later_seed_uses_the_downloads_of_the_first(project):
    paper_with(project, f"echo ran >>{project.shared}/count; {MAKE}")
    later = Run("toy", "a", "improve", 1)
    shared_run(project, submit()).configure(seeds=2).jobs("download", "setup", run=later)
    assert (project.shared / "count").read_text() == "ran\n"
    assert list(project.state(later).data["shared"]) == ["data/downloads/big"]


@pytest.mark.long
def test_a_paper_can_give_each_run_its_own_copy_of_the_data(project):
    paper_with(project, f"echo ran >>{project.shared}/count; {MAKE}")
    agent = shell_agent(f"[ ! -L data/downloads/big ] && bash scripts/download.sh && {submit()}")
    project.configure(agents={"a": agent}, papers=[{"path": "toy", "share_data": False}])
    assert project.jobs("fetch", "download", "setup", "main", "test", "evaluate")["fni"] == 100
    assert (project.shared / "count").read_text() == "ran\n"
    assert "big" not in git(project.record().workspace, "ls-files")


@pytest.mark.long
def test_data_that_an_unconfined_agent_changed_is_made_again(project):
    paper_with(project, MAKE)
    project.config["confine"] = False
    shared_run(project, f"{submit()}; chmod u+w data/downloads/big; echo 1 >data/downloads/big").job("main")
    assert "data/downloads/big was changed or lost" in project.job("test", status=1)
    assert project.jobs("download", "test", "evaluate")["fni"] == 100 and len(project.state().turns) == 2
