"""When a sweep resolves, fetches and pins its papers."""

import json
import shutil

import pytest
from support.fetched import PAPER, source
from support.papers import git, revise


@pytest.mark.long
def test_an_id_is_resolved_fetched_once_and_pinned(project, repository, github):
    github.add(f"{PAPER}-a-draft", topics=())
    github.add(f"{PAPER}1-another-paper")
    github.add(f"{PAPER}-the-paper", repository)
    commit = git(repository, "rev-parse", "HEAD")
    project.configure(papers=[f"https://arxiv.org/abs/{PAPER}v2"]).sweep()
    shutil.rmtree(repository)
    project.configure(seeds=2).sweep("--forceall")
    assert [(row["paper"], row["fni"]) for row in project.table()] == [(PAPER, "100")] * 2
    assert len(github.requests) == 1 and not (source(project).root / ".git").exists()
    assert project.state().setup["run"]["pinned"]["source"] == commit


@pytest.mark.long
def test_another_commit_is_fetched_only_while_no_run_has_begun(project, repository):
    paper, first = {"id": "mine", "git": f"file://{repository}"}, git(repository, "rev-parse", "HEAD")
    project.configure(papers=[paper]).jobs("fetch", "setup")
    revise(repository)
    project.configure(papers=[paper | {"commit": git(repository, "rev-parse", "HEAD")}]).sweep()
    assert "Revised" in (project.record().workspace / "READMEs/problem.md").read_text()
    assert f"the config says {first}" in project.configure(papers=[paper | {"commit": first}]).sweep(status=1)


def test_a_folder_is_not_taken_for_the_repository_that_replaces_it(project, repository):
    project.configure(papers=[{"path": "toy"}]).jobs("fetch", "setup", "main")
    project.configure(papers=[{"id": "toy", "git": f"file://{repository}"}], seeds=2)
    assert "it was copied from a folder" in project.sweep(status=1)


@pytest.mark.long
def test_a_sweep_pins_the_papers_of_its_query(project, repository, github):
    github.add(PAPER, repository, "MAJORITY: Graphs")
    github.add("2501.00003", repository, "FULL: Proteins")
    project.configure(papers=[{"search": "graph"}]).sweep()
    assert list(project.rows_by("paper")) == [PAPER]
    [pinned] = project.data.queries.iterdir()
    assert json.loads(pinned.read_text())["papers"] == [PAPER]
    assert "papers[0] matches no paper" in project.configure(papers=[{"search": "unicorns"}]).sweep(status=1)
