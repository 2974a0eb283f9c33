"""sw tell, and a memory that can't be read."""

import pytest
from support.papers import submit
from support.project import BIN, shell_agent, wait_for

MESSAGE = "Try $(five) `now`,\n<b>please</b> {{ 5 }}"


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
