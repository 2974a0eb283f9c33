"""sw list, sw select and sw info, against a GitHub-shaped server."""

import json
import time

import pytest
from support.github_server import age_cache
from support.papers import git, make_repository, write_files

PAPER = "2502.13759"


def ids(entries):
    return [entry["arxiv_id"] for entry in entries]


@pytest.mark.parametrize("has_links", [True, False])
def test_every_page_is_read(project, github, has_links):
    github.has_links = has_links
    for number in range(1050):
        github.add(f"2501.{number:05}-paper")
    assert ids(project.sw_json("list")) == [f"2501.{number:05}" for number in range(1050)]
    assert len(github.requests) == 11


def test_what_is_listed_and_in_which_order(project, github):
    github.add("2501.00001-a", description="CORE_CLAIM: Graph nets: a survey")
    github.add("2501.00002v2_b", description="full: Proteins", topics=("done", "area-graphs"))
    github.add("2501.00003", description="Graphs: no milestone")
    github.add("2501.00004-d", description="NOT_POSSIBLE: Graphs")
    github.add("2501.00005-draft", description="FULL: Graphs", topics=())
    github.add("website", description=None)
    github.add("2501.00006-f", description=None)
    listed = project.sw_json("list")
    assert [(entry["milestone"], entry["title"]) for entry in listed] == [
        ("full", "Proteins"),
        ("core_claim", "Graph nets: a survey"),
        ("none", "Graphs: no milestone"),
        ("none", "2501.00006-f"),
        ("not_possible", "Graphs"),
    ]
    keys = "arxiv_id milestone title repo_name clone_url topics created_at pushed_at html_url private"
    assert list(listed[0]) == keys.split()
    assert project.sw_json("list", "--search", "graph", "--min-milestone", "core_claim") == listed[:2]
    assert project.sw_json("list", "--search", "SURVEY graph") == listed[1:2]
    assert "1 of 5 environments" in project.sw("list", "--limit", "1")
    by_id = project.python("print(*[e['arxiv_id'][-1] for e in sciworld.list_environments(search='graph')])")
    assert by_id == "1 2 3 4\n" and len(github.requests) == 1
    assert "Did you mean majority?" in project.sw("list", "--min-milestone", "majorty", status=1)


def test_the_cache_lasts_a_day_and_longer_when_github_is_down(project, github):
    github.add("2501.00001")
    project.sw("list")
    github.add("2501.00002")
    age_cache(project, 86000)
    assert len(project.sw_json("list")) == 1
    age_cache(project, 87000)
    github.failures = [(503, {})] * 4
    assert "Using the catalogue of" in project.sw("list")
    github.failures = [(502, {})] * 2
    assert len(project.sw_json("list")) == 2
    github.add("2501.00003")
    assert len(project.sw_json("list", "--refresh")) == 3


def test_failures_are_json_too(project, github):
    assert "no organisation Nobody" in project.sw_json("list", "--org", "Nobody", status=1)["error"]
    # In the middle of a minute, rounding can't change the time that is shown.
    reset = int(time.time()) // 60 * 60 + 3030
    github.failures = [(403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset})]
    project.env["TZ"] = "UTC"
    error = project.sw_json("list", status=1)["error"]
    assert time.strftime("until %H:%M UTC", time.gmtime(reset)) in error and "GITHUB_TOKEN" in error


def test_the_token_chain(project, github):
    github.add("2501.00001", private=True)
    assert project.sw_json("list") == []
    (project.home / ".git-credentials").write_text(
        "https://a:b@example.org\nhttps://me:ghp_good@github.com\n"
    )
    write_files(project.folder / "bin", {"gh": "#!/bin/sh\ncat $HOME/gh-token"})
    (project.folder / "bin/gh").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    assert len(project.sw_json("list")) == 1
    (project.home / "gh-token").write_text("of-gh\n")
    project.sw("list", "--refresh")
    for name in ("GH_TOKEN", "GITHUB_TOKEN", "SCIWORLD_GITHUB_TOKEN"):
        project.env[name] = f"of-{name}"
        assert "refuses your token" in project.sw("list", "--refresh")
    sent = [token for _, token in github.requests if token]
    assert sent == ["ghp_good", "of-gh", "of-GH_TOKEN", "of-GITHUB_TOKEN", "of-SCIWORLD_GITHUB_TOKEN"]


@pytest.mark.long
def test_select_and_info(project, github):
    pages = {
        "briefing/overview.md": "- **Title:** Big \x1b[2Jnumbers\n## Short Summary\nTwo wins.\n## More\nx",
        "scoring/EXPERIMENTS.md": "# E\n## main\nDetails.\n",
    }
    repository = make_repository(project.folder / "upstream", pages)
    github.add(f"{PAPER}-big", repository)
    project.sw("init", "--data-dir", "D")
    project.sw("select", f"https://arxiv.org/abs/{PAPER}v3")
    source = project.folder / f"D/envs/{PAPER}/source"
    assert json.loads((source / ".sciworld.json").read_text())["commit"] == git(
        repository, "rev-parse", "HEAD"
    )
    shown = project.sw("info", PAPER)
    assert all(text in shown for text in ("numbers", "Two wins.", "Choose a large", "main"))
    assert "\x1b" not in shown and "Details." not in shown
    assert "Details." in project.sw("info", "--id", PAPER, "--full")

    write_files(repository, {"briefing/problem.md": "Revised."})
    git(repository, "commit", "-qam", "Revise")
    project.sw("select", PAPER)
    assert "Revised" not in project.sw("info", PAPER)
    project.sw("select", PAPER, "--overwrite")
    assert "Revised" in project.sw("info", PAPER)

    project.sw("list")
    assert f"Taking {PAPER[:-1]} to mean {PAPER}" in project.sw("select", PAPER[:-1], "--path", "mine")
    assert (project.folder / "mine/normalization/coeffs_improve_test.json").exists()
    before = project.contents()
    assert "is in the way" in project.sw("select", PAPER, "--path", "home", "--overwrite", status=1)
    assert "sw list" in project.sw("select", "2599.00001", status=1)
    assert project.contents() == before
