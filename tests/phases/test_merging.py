"""sw merge: halves of a sweep, clashes, and runs that both sides have."""

import shutil

import pytest
import yaml
from support.exports import FILE, copy_of, copy_run, edit_journal, record_in, state_of
from support.papers import make_paper, submit, write_files
from support.project import Project, shell_agent

from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.files import guarded
from sciworld_lib.records.state import State
from sciworld_lib.sharing.additions import Additions
from sciworld_lib.sharing.others import Other
from sciworld_lib.sweep.lookup import prepare
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.sweep_file import whole_sweep

AGENTS = {"a": shell_agent(submit(3)), "b": {"cli": "command", "command": ["bash", "agents/b.sh"]}}
AGENTS["b"]["memory"] = "agents/memory.json"
WHOLE = {"papers": [{"path": "toy"}, {"path": "second"}], "agents": AGENTS, "modes": ["improve"], "seeds": 2}
RUN = "toy/a-improve-s0"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A project with two papers, two agents and two seeds, all final."""
    project = Project(tmp_path_factory.mktemp("whole") / "project", forks=True)
    make_paper(project.folder / "second", {"briefing/problem.md": "Choose a larger number.\n"})
    files = {
        "b.sh": submit(4),
        "memory.json": {"format": 1, "runs": [{"run": "x", "papers": ["x"], "lessons": ["Aim high."]}]},
    }
    write_files(project.folder / "agents", files)
    try:
        project.configure(**WHOLE | {"seeds": 1}, drop_workspaces=True).run_all()
        for run in list(project.data.recorded_runs()):
            copy_run(project, run, run._replace(seed=1), factor=1.25)
        project.configure(seeds=2).run_all("evaluate")
    finally:
        project.close()
    return project


def part_of(whole, folder, **values):
    """Copies the project, and leaves only what a sweep with these values would have made."""
    copy_of(whole.folder, folder)
    config = whole.config | values
    (folder / "sweep.yaml").write_text("# Ours.\n" + yaml.safe_dump(config, sort_keys=False))
    sweep = prepare("sweep.yaml", {}, folder).sweep
    (folder / "data/.sweep/latest.json").write_text(sweep.dumps())
    for run in set(whole.data.recorded_runs()) - set(sweep.runs()):
        shutil.rmtree(record_in(folder, str(run)))
    for paper in {"toy", "second"} - sweep.papers.keys():
        guarded.remove(folder / "data/envs" / paper)
        guarded.remove(folder / paper)
    if "b" not in sweep.agents:
        for name in ("agents", "data/.sweep/memories"):
            shutil.rmtree(folder / name)
    shutil.rmtree(folder / "results")
    return folder


def tables(folder):
    return {
        path.name: path.read_text()
        for path in (folder / "results").glob("*")
        if path.suffix in (".tsv", ".md", ".tex")
    }


@pytest.mark.parametrize(
    ("key", "halves", "given"),
    [
        ("seeds", ([0], [1]), "."),
        ("papers", ([{"path": "toy"}], [{"path": "second"}]), "export"),
        ("agents", ({"a": AGENTS["a"]}, {"b": AGENTS["b"]}), "data"),
    ],
)
def test_two_halves_give_the_tables_of_the_whole(whole, project, tmp_path, key, halves, given):
    project.folder = theirs = part_of(whole, tmp_path / "theirs", **{key: halves[1]})
    if given == "export":
        project.sw("export", "export")
    project.folder = ours = part_of(whole, tmp_path / "ours", **{key: halves[0]})
    before = (project.contents(), state_of(theirs))
    assert "4 runs would be merged" in project.sw("merge", theirs / given, "--dry-run", *FILE)
    assert project.contents() == before[0]
    said = project.sw("merge", theirs / given, *FILE)
    assert "4 runs merged" in said and f"has gained {key}" in said and "would work on" not in said
    assert state_of(theirs) == before[1] and (ours / "sweep.yaml").read_text().startswith("# Ours.\n")
    # A kill may come after some of the runs, and before the sweep file.
    (ours / "sweep.yaml").write_bytes(before[0][ours / "sweep.yaml"][0])
    shutil.rmtree(record_in(ours, str(max(prepare("sweep.yaml", {}, theirs).sweep.runs()))))
    assert "1 run merged" in project.sw("merge", theirs / given, *FILE)
    shutil.rmtree(theirs)
    assert tables(ours) == tables(whole.folder) and len(tables(ours)) == 11
    plan = Plan.make(prepare("sweep.yaml", {}, ours).sweep, "sweep.yaml")
    assert len(plan.final) == 8 and not plan.open and not plan.targets


@pytest.mark.long
def test_two_modes_give_the_tables_of_both_and_the_file_keeps_its_encoding(project, tmp_path):
    project.config |= {"modes": ["improve", "innovate"], "drop_workspaces": True}
    project.configure(agents={"b": shell_agent(submit())}).run_all()
    both = project.folder
    theirs = part_of(project, tmp_path / "theirs", modes=["improve"])
    project.folder = ours = part_of(project, tmp_path / "ours", modes=["innovate"])
    file = ours / "sweep.yaml"
    file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert "has gained modes: improve" in project.sw("merge", theirs, *FILE)
    assert tables(ours) == tables(both)
    assert file.read_bytes().decode().startswith("\ufeff# Ours.\r\n")


def test_a_new_agent_brings_its_skills_and_keeps_its_pins(project, tmp_path, monkeypatch):
    skill = "---\nname: profiling\ndescription: For slow code.\n---\nMeasure first.\n"
    agent = {"cli": "claude-code", "model": "claude-opus-4-6", "skills": ["profiling"], "web_search": True}
    agent["price"] = {"input": 0.00001, "output": 2}
    values = project.config | {"papers": [{"id": "toy", "path": "../project/toy"}], "agents": {"c": agent}}
    folder = write_files(tmp_path / "theirs", {"profiling/SKILL.md": skill})
    theirs = whole_sweep(values, folder)
    monkeypatch.chdir(project.configure(agents={"a": AGENTS["a"]}).folder)
    ours = whole_sweep(project.config, project.folder)
    states = dict.fromkeys(theirs.runs(), State())
    additions = Additions.of(ours, project.folder / "sweep.yaml", Other(theirs, folder), states)
    for action in (*additions.copies, additions.edit.write):
        action()
    shutil.rmtree(folder)
    merged = whole_sweep(read_yaml(project.folder / "sweep.yaml"), project.folder)
    assert merged.pinned_agent("c") == theirs.pinned_agent("c") and merged.pinned_agent("c")["skills"]
    assert merged.agents["c"].price == theirs.agents["c"].price


def test_a_project_that_has_run_nothing_takes_a_whole_sweep(whole, project):
    project.configure(agents={"a": AGENTS["a"]}, papers=[{"path": "toy"}], seeds=1)
    assert "8 runs merged" in project.sw("merge", whole.folder, *FILE)
    assert tables(project.folder) == tables(whole.folder)


def test_clashes_are_all_named_and_nothing_changes(whole, project, tmp_path):
    theirs = part_of(whole, tmp_path / "theirs", seeds=[1])
    project.folder = part_of(whole, tmp_path / "ours", seeds=[0])
    record = record_in(theirs, "toy/a-improve-s1")
    edit_journal(record, "setup", lambda event: event["run"]["pinned"]["agent"].update(model="other"))
    edit_journal(
        record_in(theirs, "toy/b-improve-s1"), "setup", lambda event: event.update(files={"b.sh": "0"})
    )
    edit_journal(
        record_in(theirs, "second/b-improve-s1"), "setup", lambda event: event.update(files={"b.sh": "0"})
    )
    write_files(
        theirs / "data/envs", {"toy/source/eval/test/run.py": "", "second/normalization/coeffs_x.json": {}}
    )
    (record_in(theirs, "second/a-improve-s1") / "snapshot.tar").write_text("cut short")
    before = project.contents()
    said = project.sw("merge", theirs / "sweep.yaml", *FILE, status=1)
    for words in (
        "sw rename a NEW",
        "its file b.sh differs",
        "held-out evaluator differs",
        "second has other coeff",
    ):
        assert words in said
    assert "second/a-improve-s1 can't be merged" in said and project.contents() == before
    assert "own data folder" in project.sw("merge", ".", *FILE, status=1)
    assert "No sweep has run" in project.sw("merge", "toy", *FILE, status=1)


def test_a_run_on_both_sides_is_never_lost_and_open_ones_are_named(whole, project, tmp_path):
    def reopen(record):
        lines = (record / "journal.jsonl").read_text().splitlines(keepends=True)
        end = next(number for number, line in enumerate(lines) if '"main_ended"' in line)
        (record / "journal.jsonl").write_text("".join(lines[: end + 1]))
        for path in record.glob("trajectory/turn_0002_*"):
            path.unlink()

    only_toy = {"papers": [{"path": "toy"}]}
    theirs = part_of(whole, tmp_path / "theirs", **only_toy)
    project.folder = ours = part_of(whole, tmp_path / "ours", **only_toy)
    edit_journal(record_in(theirs, RUN), "setup", lambda event: event.update(time=1.5))
    reopen(record_in(ours, "toy/b-improve-s0"))
    for folder in (ours, theirs):
        reopen(record_in(folder, "toy/b-improve-s1"))
    # A merge that was killed has left this.
    write_files(ours, {"data/envs/toy/.sciworld/.merging/journal.jsonl": "{"})
    own = (record_in(ours, RUN) / "journal.jsonl").read_bytes()
    assert f"`sw redo {RUN}`" in project.sw("merge", theirs, *FILE, status=1)
    said = project.sw("merge", theirs, "--keep-ours", *FILE)
    assert "1 run merged" in said and "until you merge again: toy/b-improve-s1" in said
    assert "would work on 1 run, and pay: toy/b-improve-s1" in said
    assert (
        "In your archive already" not in said and (record_in(ours, RUN) / "journal.jsonl").read_bytes() == own
    )
    assert f"left there: {RUN}" in project.sw("merge", theirs, *FILE)
    archived = sorted(
        path.name.split("-")[0] for path in (ours / "data/envs/toy/.sciworld/.archive").iterdir()
    )
    assert archived == ["a", "b"]
