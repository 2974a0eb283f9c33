"""Papers from an arXiv id or a git URL."""

import time

import pytest
from support.fetched import PAPER, source
from support.papers import git, revise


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
    project.configure(papers=papers).jobs("fetch", "setup")
    assert (project.record().paper.coefficients / "coeffs_improve_test.json").exists()
    assert source(project).origin["commit"] == commit
    assert "Revised" not in (project.record().workspace / "READMEs/problem.md").read_text()


def test_a_repository_that_is_no_environment(project, repository):
    git(repository, "rm", "-rq", "briefing")
    git(repository, "commit", "-qm", "Remove the briefing")
    project.configure(papers=[{"git": str(repository)}])
    assert "it has no briefing/problem.md" in project.job("fetch", status=1)
