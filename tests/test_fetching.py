"""Papers from an arXiv id or a git URL, and the image."""

import shutil
import time
from pathlib import Path

import pytest
from support.backends import backend_config, base_image
from support.papers import git, make_repository, submit, write_files
from support.project import shell_agent

from sciworld_lib.environments.source import Source

PAPER = "2502.13750"


@pytest.fixture
def repository(project):
    project.configure(agents={"a": shell_agent(submit())}, papers=[PAPER])
    return make_repository(project.folder / "upstream")


def source(project):
    return Source(project.record().paper.source)


def revise(repository):
    write_files(repository, {"briefing/problem.md": "Revised.\n"})
    git(repository, "commit", "-qam", "Revise")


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


def test_an_unknown_id(project, repository, github):
    assert f"ScientistWorld has no repository for {PAPER}" in project.job("fetch", status=1)


def test_a_refused_token_is_dropped(project, repository, github):
    github.add(PAPER, repository)
    project.env["GITHUB_TOKEN"] = "ghp_expired"
    project.job("fetch")
    assert [token for _, token in github.requests] == ["ghp_expired", None]


@pytest.mark.parametrize(("wait", "status"), [(1, 0), (3000, 1)])
def test_a_rate_limit_is_waited_out_if_it_ends_soon(project, repository, github, wait, status):
    github.add(PAPER, repository)
    github.failures = [(403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + wait})]
    assert ("rate limit is spent" in project.job("fetch", status=status)) == bool(status)


@pytest.mark.parametrize("digits", [7, 40])
def test_a_commit_is_fetched_although_the_branch_has_moved_on(project, repository, digits):
    commit = git(repository, "rev-parse", "HEAD")
    revise(repository)
    papers = [{"id": "mine", "git": f"file://{repository}", "commit": commit[:digits]}]
    assert project.configure(papers=papers).jobs()["fni"] == 100
    assert source(project).origin["commit"] == commit
    assert "Revised" not in (project.record().workspace / "READMEs/problem.md").read_text()


def test_another_commit_is_fetched_only_while_no_run_has_begun(project, repository):
    paper, first = {"id": "mine", "git": f"file://{repository}"}, git(repository, "rev-parse", "HEAD")
    project.configure(papers=[paper]).jobs("fetch", "setup")
    revise(repository)
    project.configure(papers=[paper | {"commit": git(repository, "rev-parse", "HEAD")}]).sweep()
    assert "Revised" in (project.record().workspace / "READMEs/problem.md").read_text()
    assert f"the config says {first}" in project.configure(papers=[paper | {"commit": first}]).sweep(status=1)


def test_a_folder_is_not_taken_for_the_repository_that_replaces_it(project, repository):
    project.configure(papers=[{"path": "toy"}]).jobs()
    project.configure(papers=[{"id": "toy", "git": f"file://{repository}"}], seeds=2)
    assert "it was copied from a folder" in project.sweep(status=1)


def test_a_repository_that_is_no_environment(project, repository):
    git(repository, "rm", "-rq", "briefing")
    git(repository, "commit", "-qm", "Remove the briefing")
    project.configure(papers=[{"git": str(repository)}])
    assert "it has no briefing/problem.md" in project.job("fetch", status=1)


@pytest.mark.testbed
def test_a_built_image_is_not_built_again(project):
    image = Path(backend_config("apptainer")["image"])
    (project.folder / "data").mkdir()
    (project.folder / "data/containers").symlink_to(image.parent)
    built, agent = image.stat().st_mtime, shell_agent(f"claude --version && codex --version && {submit()}")
    project.configure(agents={"a": agent}, backend="apptainer", base_image=base_image("apptainer"))
    project.sweep("--forceall")
    assert image.stat().st_mtime == built and project.table()[0]["fni"] == "100"


@pytest.mark.testbed
@pytest.mark.parametrize(
    ("backend", "cause"), [("apptainer", "format not recognized"), ("podman", "/bin/sh")]
)
def test_an_image_that_the_rule_cannot_build_is_every_runs_reason(project, backend, cause):
    base = "toy/baseline/plain.txt" if backend == "apptainer" else "scratch"
    project.configure(agents={"paper": {"cli": "paper"}}, backend=backend, base_image=base).sweep(status=1)
    [row], [log] = project.table(), project.folder.glob("data/containers/*")
    assert row["outcome"] == "harness_error" and "the image could not be built" in row["reason"]
    assert str(log) in row["reason"] and cause in log.read_text()
