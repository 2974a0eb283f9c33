"""A real CLI carries its conversation on after `sw rename`. test_cli_bills.py shows that in `venv`."""

import pytest
from support.backends import backend_config
from support.model_server import ScriptedModel
from support.project import wait_for
from support.scientist import EVERY_AGENT, PRICE, answered, connect, research

# The scripted model answers faster than a CLI saves its conversation, hence the first sleep.
LONG_STEP = "[ -e began ] || { sleep 2; touch began; sleep 600; }"


@pytest.mark.long
def test_an_open_run_in_a_container_keeps_its_conversation(project):
    agent = EVERY_AGENT["claude"] | {"price": PRICE}
    with ScriptedModel(research("true", LONG_STEP)) as model:
        connect(project, model)
        project.configure(agents={"old": agent}, **backend_config("apptainer")).jobs("fetch", "setup")
        job = project.start_job("main")
        wait_for((project.record().workspace / "began").exists)
        job.terminate()
        project.finish(job, status=75)
        conversation, before = project.state().conversation, len(answered(model))

        project.sw("rename", "old", "new_1.5", "--configfile", "sweep.yaml")
        project.configure(agents={"new_1.5": agent}).job("main")
    assert (project.state().main["outcome"], project.events("conversation_lost")) == ("finished", [])
    assert [event["score"] for event in project.events("progress")] == [3]
    assert project.state().conversation == conversation
    resumed = next(request for request in answered(model)[before:] if request.tool_outputs)
    assert "step 0 is over" in resumed.tool_outputs[0]
    # The path inside a container stays the same.
    assert "Your workspace has moved" not in "".join(resumed.prompts)
