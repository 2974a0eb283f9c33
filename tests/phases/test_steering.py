"""What passes from people to runs, and from one sweep to another: sw tell and memory."""

import pytest
import yaml
from support.papers import make_paper, submit
from support.project import BIN, shell_agent, wait_for

from sciworld_lib.config.run import Run

FILE = ("--configfile", "sweep.yaml")
MESSAGE = "Try $(five) `now`,\n<b>please</b> {{ 5 }}"


@pytest.mark.long
def test_a_message_gets_a_turn_even_from_an_agent_that_is_done_and_flags_the_run(project):
    script = f"""if grep -q five; then {submit(5)}; else
touch began; until [ -e go ]; do sleep 0.1; done; {submit(3)}; fi"""
    project.configure(agents={"a": shell_agent(script)}).jobs("fetch", "setup")
    record = project.record()
    job = project.start_job("main")
    tell = ("tell", "--data-dir", "data")
    wait_for((record.workspace / "began").exists)
    assert "at its next turn" in project.sw(*tell, "a-improve-s0", MESSAGE)
    assert "is empty" in project.sw(*tell, record.name, " ", status=1)
    assert "There is no run named toy/b" in project.sw(*tell, "toy/b", "Hello", status=1)
    (record.workspace / "go").touch()
    project.finish(job)
    project.jobs("test", "evaluate")
    assert "Steered by hand" in project.sw("report", *FILE)

    assert MESSAGE in record.turn_prompt(2).read_text() and MESSAGE not in record.turn_prompt(3).read_text()
    [row] = project.table()
    [line] = project.table("fni")
    assert (row["outcome"], row["fni"], row["flags"]) == ("finished", "300", "steered")
    assert (line["fni"], line["n_steered"]) == ("300", "1")
    assert "is over" in project.sw(*tell, record.name, "Too late", status=1)


def test_a_control_is_told_nothing(project):
    project.configure(agents={"paper": {"cli": "paper"}}).jobs("fetch", "setup")
    said = project.sw("tell", "--data-dir", "data", "toy/paper-improve-s0", "Hello", status=1)
    assert "reads no prompt" in said


def test_every_later_move_of_a_search_gets_a_message_and_one_that_none_gets_is_reported(project):
    agent = shell_agent("touch began; until [ -e go ] || [ $SCIWORLD_MOVE = 1 ]; do sleep 0.1; done")
    project.configure(agents={"a": agent | {"strategy": "linear"}}, budget={"run": {"turns": 2}})
    project.jobs("fetch", "setup")
    record = project.record()
    project.sw("tell", "--data-dir", "data", record.name, MESSAGE)
    job = project.start_job("main")
    wait_for(record.turn_prompt(2).exists)
    project.sw("tell", "--data-dir", "data", record.name, "Another")
    (record.workspace / "go").touch()
    project.finish(job)
    assert all(MESSAGE in record.turn_prompt(turn).read_text() for turn in (1, 2))
    assert "1 message of sw tell came too late" in project.jobs("test", "evaluate")["reason"]
    shown = project.sw("attach", "--data-dir", "data", record.name)
    assert "Message 1 was delivered.\nMessage 2 came too late" in shown and "· final: " in shown


def test_attach_without_a_terminal_follows_a_run_until_nothing_works_on_it(project):
    agent = shell_agent(f"echo early; until [ -e go ]; do sleep 0.1; done; echo late; {submit()}")
    project.configure(agents={"a": agent}).jobs("fetch", "setup")
    record = project.record()
    assert "No job or controller is at work" in project.sw("attach", "--data-dir", "data", record.name)
    job = project.start_job("main")
    wait_for(lambda: record.log.exists() and "early" in record.log.read_text())
    attach = project.spawn(BIN / "sw", "attach", "--data-dir", "data", record.name)
    wait_for(lambda: "main: working" in attach.log.read_text())
    (record.workspace / "go").touch()
    project.finish(job)
    shown = project.finish(attach)
    assert shown.count("| early\n") == shown.count("| late\n") == 1 and not record.inbox.exists()


def learner(lessons):
    return shell_agent(
        f"printf '{lessons}' >lessons.md; {submit()}", "echo From the test phase. >>lessons.md"
    )


def briefings(project, memory, data_dir, *papers):
    """Sets up a new sweep whose agent has this memory, and returns the first prompt for each paper."""
    project.configure(
        agents={"a": learner("Learnt elsewhere.") | {"memory": memory}},
        papers=[{"path": paper} for paper in papers],
        data_dir=data_dir,
        results_dir=f"{data_dir}-results",
    ).run_all("fetch", "setup")
    return [project.state(Run(paper, "a", "improve", 0)).setup["prompts"]["main"] for paper in papers]


@pytest.mark.long
def test_lessons_reach_other_papers_only_and_never_come_from_the_test_phase(project):
    for name in ("other", "third"):
        make_paper(project.folder / name, {"briefing/problem.md": name})
    make_paper(project.folder / "renamed")
    cheat = shell_agent(f"echo Cheat. >lessons.md; echo git clone github.com/ScientistWorld/toy; {submit()}")
    agents = {
        "a": learner("# Lessons\\n- Toy first {{ 1 }}.\\n- Toy second,\\n  at length.\\n"),
        "cheat": cheat,
    }
    project.configure(agents=agents, papers=[{"path": "toy", "network": True}]).run_all()
    output = project.sw("memory", "collect", *FILE)
    assert "has 2 lessons from 1 run. Left out: 1 run tampered." in output
    assert "memory.json exists" in project.sw("memory", "collect", *FILE, status=1)
    assert "test phase" not in (project.folder / "memory.json").read_text()

    own, copy, other = briefings(project, "memory.json", "second", "toy", "renamed", "other")
    assert "- Toy first {{ 1 }}." in other and "at length" in other
    assert "Toy" not in own + copy and "test phase" not in other and "Cheat" not in other
    project.jobs("main", "test", "evaluate", run=Run("other", "a", "improve", 0))

    project.sw("export", "handed-on", "--no-snapshots", *FILE)
    exported = yaml.safe_load((project.folder / "handed-on/config/config.yaml").read_text())["agents"]["a"]
    assert "Toy first" in (project.folder / "handed-on" / exported["memory"]).read_text()
    assert not exported["memory"].startswith("/")

    # What `other` wrote may repeat what it was told of `toy`.
    project.sw("memory", "collect", "next.json", "--paper", "other", *FILE)
    file = project.folder / "memory.json"
    file.write_text(file.read_text().replace("first", "1st"))
    assert "agents.a.memory was" in project.sw("plan", *FILE, status=1)
    own, third = briefings(project, "next.json", "again", "toy", "third")
    assert "Learnt elsewhere." in third and "Learnt" not in own


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "memory.json"),
        ("- a lesson", "is not valid JSON"),
        ('{"format": 1, "runs": [{}]}', "runs[0] of"),
    ],
)
def test_a_memory_that_cannot_be_read_stops_the_sweep(project, content, message):
    if content:
        (project.folder / "memory.json").write_text(content)
    output = project.configure(agents={"a": learner("") | {"memory": "memory.json"}}).sw(
        "plan", "--configfile", "sweep.yaml", status=1
    )
    assert "agents.a.memory" in output and message in output
