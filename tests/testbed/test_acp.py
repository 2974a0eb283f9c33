"""Real agents that speak the Agent Client Protocol, against the scripted model."""

import os
import shutil
import threading
from dataclasses import asdict, replace

import pytest
from support.backends import backend_config
from support.equipment import assert_was_equipped, equipped, reading_first
from support.model_server import ScriptedModel
from support.project import KEY, arguments_of, wait_for
from support.scientist import PRICE, connect, research, score_without_reflecting

from sciworld_lib.agents.transcript import turn_entries

# The scripted model answers faster than a CLI saves its conversation, hence the first sleep.
LONG_STEP = "[ -e began ] || { sleep 1; touch began; sleep 600; }"
WEB_TOOLS = ("web_fetch", "web_search", "FetchURL", "WebSearch")
GEMINI_BY_ACP = {
    "cli": "acp",
    "model": "google/gemini-3.1-pro-preview",
    "auth_method": "gemini-api-key",
    "env": {"GEMINI_CLI_HOME": "${SCIWORLD_STATE}", "GEMINI_CLI_NO_RELAUNCH": "true"},
    "command": [
        "bash",
        "-c",
        """mkdir -p "$SCIWORLD_STATE/.gemini"
echo '{"privacy": {"usageStatisticsEnabled": false}, "general": {"enableAutoUpdate": false}}' \
    >"$SCIWORLD_STATE/.gemini/settings.json"
exec gemini --acp --skip-trust --model "$SCIWORLD_MODEL" """,
    ],
}


def lend_to_the_image(project, program):
    """Shows the test bed's installation in the default image, which spares building another."""
    installed = f"{os.environ['SCIWORLD_TESTBED']}/clis"
    binds = [f"{installed}:{installed}", shutil.which(program)]
    project.config |= backend_config("apptainer") | {"bind_paths": binds}


@pytest.mark.parametrize(("cli", "transport"), [("qwen", None), ("kimi", "http")])
def test_a_run_in_apptainer_goes_on_after_a_kill_with_the_servers_own_count(project, cli, transport):
    lend_to_the_image(project, cli)
    project.env["LAB_KEY"] = KEY
    with ScriptedModel(reading_first(research("env >leaked", LONG_STEP))) as model:
        agent = {"cli": cli, "model": "lab/m", "base_url": f"{model.url}/v1", "api_key_env": "LAB_KEY"}
        agent |= {"price": PRICE, "effort": "high", "max_output": 5000} | equipped(project, transport)
        project.configure(agents={"a": agent}).jobs("fetch", "setup")
        record = project.record()
        job = project.start_job("main")
        wait_for(lambda: (record.workspace / "began").exists() or job.poll() is not None)
        job.kill()
        project.finish(job, status=-9)
        # An MCP server with an address is left.
        addresses = [agent["mcp"]["notes"]["url"].split("/")[2]] if transport else []
        wait_for(lambda: len(project.processes()) == len(addresses))
        project.job("main")
        result = score_without_reflecting(project)

    state = project.state()
    assert (result["outcome"], result["fni"], result["flags"]) == ("finished", 100, [])
    assert asdict(state.usage) == pytest.approx(model.bill.usage(PRICE)) and state.usage.requests == 6
    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    resumed = model.requests[3]
    assert "cut short" in "".join(resumed.prompts) and "step 0 is over" in resumed.tool_outputs[1]
    assert_was_equipped(project, model)
    first = model.requests[0]
    assert (first.body["reasoning_effort"], first.output_limit, first.key) == ("high", 5000, KEY)
    assert not set(WEB_TOOLS) & set(first.tools) and "web_fetch" not in "".join(first.prompts)
    assert state.reached == addresses
    assert state.refused == project.files_holding(KEY, "data") == []
    assert not list(record.workspace.glob(f".{cli}*"))
    entries = [entry for number in state.turns for entry in turn_entries(record, number, cli)]
    assert [entry.kind for entry in entries if "step 0 is over" in entry.text] == ["call", "result"]


def test_gemini_keeps_its_conversation_if_it_or_its_job_is_ended_during_a_request(project):
    own = research("echo first >>ran", "echo second >>ran")
    held = []

    def script(request):
        if f"step {len(held)} is over" in "".join(request.tool_outputs) and len(held) < 2:
            held.append(threading.Event())
            return replace(own(request), hold=held[-1])
        return own(request)

    with ScriptedModel(script) as model:
        connect(project, model)
        project.configure(agents={"a": GEMINI_BY_ACP}, budget={"run": {"turns": 1}}).jobs("fetch", "setup")
        job = project.start_job("main")
        wait_for(lambda: held or job.poll() is not None)
        [cli] = [one for one in project.processes() if "node" in " ".join(arguments_of(one)[:1])]
        cli.terminate()
        wait_for(lambda: len(held) == 2 or job.poll() is not None)
        job.terminate()
        project.finish(job, status=75)
        project.job("main")
    assert (project.record().workspace / "ran").read_text() == "first\nsecond\n"
    assert project.events("conversation_lost") == []
