"""Where skills come from, and how they are pinned."""

import shutil

import pytest
from support.equipment import SKILL
from support.git_server import as_github
from support.papers import git, write_files

from sciworld_lib.agents.skills import with_skills
from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.runs.pins import agent_changes

OTHER = SKILL.replace("tuning", "plotting")


def plan(folder, *skills):
    agent = {"cli": "codex", "model": "gpt-5.5", "skills": list(skills)}
    return with_skills(load_sweep({"papers": ["2502.13759"], "agents": {"a": agent}}, folder))


def kept(sweep):
    """The files of its first skill, as a turn gets them."""
    folder = DataFolder(sweep.records_dir).skills / sweep.agents["a"].skills[0].digest
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


def commit(folder, files):
    git(write_files(folder, files), "init", "-q", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Skills")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The folder of github.com/lab/skills."""
    with as_github(tmp_path / "github") as variables:
        for name, value in (variables | {"HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        yield tmp_path / "github/lab/skills.git"


@pytest.mark.parametrize("entry", ["mine", "mine/SKILL.md", ".", {"path": ".", "name": "tuning"}])
def test_a_folder_is_copied_without_what_is_private(tmp_path, entry):
    write_files(tmp_path / "mine", {"SKILL.md": SKILL, "bin/go.sh": "true", ".env": "KEY=1", ".git/HEAD": ""})
    assert kept(plan(tmp_path, entry)) == {"SKILL.md": SKILL, "bin/go.sh": "true"}


def test_an_edited_folder_is_a_change_to_a_run_and_a_moved_one_is_none(tmp_path):
    write_files(tmp_path, {"mine/SKILL.md": SKILL})
    before = plan(tmp_path, "mine")
    run, pinned = next(before.runs()), {"agent": before.pinned_agent("a")}
    (tmp_path / "mine").rename(tmp_path / "moved")
    assert list(agent_changes(plan(tmp_path, "moved"), run.agent, pinned)) == []
    write_files(tmp_path, {"moved/table.txt": "1"})
    for now in (plan(tmp_path, "moved"), plan(tmp_path)):
        [change] = agent_changes(now, run.agent, pinned)
        assert change.startswith("agents.a.skills was {'tuning': ")
    assert kept(before) == {"SKILL.md": SKILL}


@pytest.mark.parametrize(
    "entry", ["lab/skills@tuning", {"git": "https://github.com/lab/skills.git", "name": "tuning"}]
)
def test_a_repository_is_pinned_by_the_first_call(tmp_path, published, entry):
    first = commit(published, {"skills/tuning/SKILL.md": SKILL, "skills/plotting/SKILL.md": OTHER})
    sweep = plan(tmp_path, entry)
    assert (sweep.agents["a"].skills[0].commit, kept(sweep)) == (first, {"SKILL.md": SKILL})

    commit(published, {"skills/tuning/SKILL.md": SKILL + "Or double it.\n"})
    shutil.rmtree(DataFolder(sweep.records_dir).skills / sweep.agents["a"].skills[0].digest)
    assert plan(tmp_path, entry) == sweep and kept(sweep) == {"SKILL.md": SKILL}

    shutil.rmtree(published)
    assert plan(tmp_path, entry) == sweep
    assert with_skills(load_sweep(sweep_values(sweep), tmp_path)).agents == sweep.agents
    (tmp_path / "stored.json").write_text(sweep.dumps())
    assert Sweep.load(tmp_path / "stored.json") == sweep


@pytest.mark.parametrize("digits", [7, 40])
def test_a_git_url_gives_its_only_skill_at_any_commit(tmp_path, published, digits):
    first = commit(published, {"SKILL.md": SKILL})
    commit(published, {"SKILL.md": OTHER})
    url = "https://github.com/lab/skills.git"
    assert kept(plan(tmp_path, url)) == {"SKILL.md": OTHER}
    assert kept(plan(tmp_path, {"git": url, "commit": first[:digits]})) == {"SKILL.md": SKILL}


def test_a_repository_that_cannot_serve_is_refused(tmp_path, published):
    write_files(tmp_path, {"private.txt": "mine"})
    (write_files(published, {"a/SKILL.md": SKILL}) / "a/link").symlink_to(tmp_path / "private.txt")
    commit(published, {"b/SKILL.md": OTHER})
    for entry, words in {
        "lab/skills@tunning": "holds the skills plotting, tuning. Set name",
        "lab/skills@tuning": "a link out of its repository",
        "lab/none@tuning": "lab/none.git could not be fetched",
    }.items():
        with pytest.raises(UserError, match=rf"agents\.a\.skills\[0\]: .*{words}"):
            plan(tmp_path, entry)


@pytest.mark.parametrize(
    "text", ["\ufeff" + SKILL, SKILL.replace("\n", "\r\n"), "\n" + SKILL.replace("---\n", "--- \n")]
)
def test_a_manifest_as_editors_save_it(tmp_path, text):
    (tmp_path / "SKILL.md").write_bytes(text.encode())
    assert kept(plan(tmp_path, ".")) == {"SKILL.md": SKILL}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "mine is no folder"),
        ({"mine/skill.txt": SKILL}, "holds no SKILL.md"),
        ({"mine/SKILL.md": "# Tuning\n"}, "has no front matter"),
        ({"mine/SKILL.md": "---\nname: tuning\n---\n"}, "has no description"),
        ({"mine/SKILL.md": SKILL.replace("Use it", "Use: it")}, "a colon in quotes"),
        ({"mine/SKILL.md": SKILL.replace("tuning", "../up")}, "is '../up'"),
        ({"mine/SKILL.md": SKILL}, "Another skill is named tuning"),
    ],
)
def test_a_skill_that_a_cli_would_skip_is_refused(tmp_path, files, words):
    with pytest.raises(UserError, match=words):
        plan(write_files(tmp_path, files), "mine", "mine")
