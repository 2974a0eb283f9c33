"""The real Gemini CLI, OpenCode, Pi and EvoScientist against the scripted model. Each is slow to start."""

import pytest
from support.equipment import assert_was_equipped, equipped, reading_first, web_tools
from support.model_server import ScriptedModel
from support.project import KEY, wait_for
from support.scientist import DOLLARS, MORE_AGENTS, PRICE, TOKENS, answered, connect, research

from sciworld_lib.agents.transcript import turn_steps

LONG_STEP = "[ -e began ] || { sleep 2; touch began; sleep 600; }"
STATE = (".gemini", ".pi", ".opencode", ".evoscientist", ".npm", ".config", ".local/share", ".local/state")


@pytest.mark.parametrize("cli", MORE_AGENTS)
def test_an_equipped_run_is_killed_and_goes_on_in_the_same_conversation(project, cli):
    agent = MORE_AGENTS[cli] | {"price": PRICE} | equipped(project, "http")
    with ScriptedModel(reading_first(research("env | tee leaked", LONG_STEP))) as model:
        connect(project, model)
        (project.folder / ".env").write_text("ANOTHER_AGENTS_KEY=sk-another-5b8e1d3c\n")
        project.configure(agents={cli: agent}).jobs("fetch", "setup")
        record, job = project.record(), project.start_job("main")
        wait_for(lambda: (record.workspace / "began").exists() or job.poll() is not None)
        job.kill()
        project.finish(job, status=-9)
        wait_for(lambda: len(project.processes()) == 1)  # the MCP server
        # OpenCode counts a request only once its command has ended.
        uncounted = int(cli == "opencode")
        assert project.state().usage.requests == 3 - uncounted
        result = project.jobs("main", "test", "evaluate")

    assert (result["outcome"], result["fni"], len(model.requests)) == ("finished", 100, 8)
    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    resumed = model.requests[3]
    assert "step 0 is over" in "".join(resumed.tool_outputs)
    assert "cut short by the infrastructure" in "".join(resumed.prompts)
    usage, requests = result["usage"], len(answered(model)) - uncounted
    assert sum(usage[kind] for kind in PRICE) == requests * TOKENS[cli]
    assert (usage["requests"], usage["usd"]) == (requests, pytest.approx(requests * DOLLARS[cli]))

    assert_was_equipped(project, model)
    assert web_tools(model) == []
    assert {request.key for request in model.requests} == {KEY}
    assert project.files_holding(KEY, "data") == []
    leaked = (record.workspace / "leaked").read_text()
    assert "XDG_" not in leaked and "ANOTHER_AGENTS_KEY" not in leaked
    assert not [name for name in STATE if (record.workspace / name).exists()]
    assert list(project.home.iterdir()) == []
    steps = list(turn_steps(record, 2, cli))
    assert any(step.kind == "call" and "method/mine.txt" in step.text for step in steps)
    assert steps[-1][:2] == ("text", "Submitted.") and "Submitted." in record.log.read_text()
