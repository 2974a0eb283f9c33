"""The real Qwen Code and Kimi, which speak the Agent Client Protocol, against the scripted model."""

import os
import shutil
from dataclasses import asdict

import pytest
from support.backends import backend_config
from support.equipment import assert_was_equipped, equipped, reading_first
from support.model_server import ScriptedModel
from support.project import KEY, wait_for
from support.scientist import PRICE, research

from sciworld_lib.agents.transcript import turn_entries

# The scripted model answers faster than a CLI saves its conversation, hence the first sleep.
LONG_STEP = "[ -e began ] || { sleep 1; touch began; sleep 600; }"
WEB_TOOLS = ("web_fetch", "web_search", "FetchURL", "WebSearch")


def lend_to_the_image(project, program):
    """Shows the test bed's installation in the default image, which spares building another."""
    installed = f"{os.environ['SCIWORLD_TESTBED']}/clis"
    binds = [f"{installed}:{installed}", shutil.which(program)]
    project.config |= backend_config("apptainer") | {"bind_paths": binds}


@pytest.mark.parametrize("cli", ["qwen", "kimi"])
def test_a_run_in_apptainer_goes_on_after_a_kill_with_the_servers_own_count(project, cli):
    lend_to_the_image(project, cli)
    project.env["LAB_KEY"] = KEY
    with ScriptedModel(reading_first(research("env >leaked", LONG_STEP))) as model:
        agent = {"cli": cli, "model": "lab/m", "base_url": f"{model.url}/v1", "api_key_env": "LAB_KEY"}
        agent |= {"price": PRICE, "effort": "high", "max_output": 5000} | equipped(project, "http")
        project.configure(agents={"a": agent}).jobs("fetch", "setup")
        record = project.record()
        job = project.start_job("main")
        wait_for(lambda: (record.workspace / "began").exists() or job.poll() is not None)
        job.kill()
        project.finish(job, status=-9)
        # What is left is the MCP server.
        wait_for(lambda: len(project.processes()) == 1)
        result = project.jobs("main", "test", "evaluate")

    state = project.state()
    assert (result["outcome"], result["fni"], result["flags"]) == ("finished", 100, [])
    assert asdict(state.usage) == pytest.approx(model.bill.usage(PRICE)) and state.usage.requests == 8
    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    resumed = model.requests[3]
    assert "cut short" in "".join(resumed.prompts) and "step 0 is over" in resumed.tool_outputs[1]
    assert_was_equipped(project, model)
    first = model.requests[0]
    assert (first.body["reasoning_effort"], first.output_limit, first.key) == ("high", 5000, KEY)
    assert not set(WEB_TOOLS) & set(first.tools) and "web_fetch" not in "".join(first.prompts)
    assert state.reached == [agent["mcp"]["notes"]["url"].split("/")[2]]
    assert state.refused == project.files_holding(KEY, "data") == []
    assert not list(record.workspace.glob(f".{cli}*"))
    entries = [entry for number in state.turns for entry in turn_entries(record, number, cli)]
    assert [entry.kind for entry in entries if "step 0 is over" in entry.text] == ["call", "result"]
