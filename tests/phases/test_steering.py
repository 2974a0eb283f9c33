"""sw tell, and a memory that can't be read."""

import pytest
from support.papers import submit
from support.project import shell_agent, wait_for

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
