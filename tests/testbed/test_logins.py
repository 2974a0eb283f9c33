"""The real Claude Code and Codex on a subscription's login, against a scripted model and vendor."""

import asyncio
import subprocess

import pytest
from support.logins import ACCOUNT, FILES, vendor_of
from support.model_server import Fail, Say, ScriptedModel
from support.papers import write_files
from support.project import KEY
from support.scientist import AGENTS, PRICE, answered, connect, research

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.protocols.responses import Responses
from sciworld_lib.gateway.routes import upstream_of

CODEXS_FIELDS = {
    *("model", "stream", "input", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "store"),
    *("include", "prompt_cache_key", "text", "client_metadata"),
}


@pytest.fixture
def model(project):
    with ScriptedModel(research()) as model:
        connect(project, model)
        del project.env["ANTHROPIC_API_KEY"], project.env["OPENAI_API_KEY"]
        yield model


@pytest.fixture(params=list(AGENTS))
def vendor(request, project):
    agent = AGENTS[request.param] | {"price": PRICE}
    with vendor_of(agent["cli"], project.home) as vendor:
        project.env |= vendor.variables
        project.configure(agents={"a": agent})
        yield vendor


def test_a_login_is_refreshed_for_the_user_and_never_shown_to_the_agent(project, vendor, model):
    vendor.log_in(seconds=-1)
    places = f'/proc/[0-9]*/environ ~ "$CLAUDE_CONFIG_DIR$CODEX_HOME" "$TMPDIR" {project.home}'
    # The pattern fits either token, and can't find itself.
    search = f"grep -Elars 'refresh-[0-9a-f]{{24}}|e30[.]eyJleHAi' {places} | wc -l | sed 's/^/found /'"
    script = research(search)

    def revoking(request):
        if len(model.requests) == 3:
            # The user's own CLI has refreshed, which ends the token of this request.
            vendor.log_in()
        return script(request) if request.key == vendor.access else Fail("auth")

    model.script = revoking
    project.jobs("fetch", "setup", "main")
    state = project.state()
    assert state.main["outcome"] == "finished"
    assert (len(vendor.requests), vendor.stored) == (1, (vendor.access, vendor.refresh))
    assert [request.key for request in model.requests] == [vendor.issued[2]] * 3 + [vendor.access]
    assert state.usage.requests == len(answered(model)) and state.usage.usd > 0
    assert "found 0" in model.requests[1].tool_outputs[0]
    assert [project.files_holding(token, "data") for token in vendor.issued] == [[]] * 6
    first = model.requests[0]
    if vendor.cli == "codex":
        assert first.headers["chatgpt-account-id"] == ACCOUNT
        assert first.headers["originator"] and first.headers["version"] in first.headers["user-agent"]
        assert (first.body["store"], first.body["stream"]) == (False, True)
        # Codex sends no other fields when it has the login itself.
        assert first.body.keys() <= CODEXS_FIELDS
    else:
        assert "oauth-2025-04-20" in first.headers["anthropic-beta"] and "x-api-key" not in first.headers


def test_the_users_own_cli_is_logged_in_after_a_refresh(project, vendor, model):
    vendor.log_in(seconds=120)
    # The harness refreshes a login that is about to end when it signs a request.
    login = upstream_of(Agent("a", vendor.cli), project.env, {})
    asyncio.run(login.outgoing(Responses("/v1/responses", "", {}, b"{}")))
    command = ["claude", "-p", "Hello"]
    if vendor.cli == "codex":
        command = ["codex", "exec", "--skip-git-repo-check", "--disable", "apps", "--disable", "plugins"]
        own = f'{{name = "own", base_url = "{model.url}/v1", requires_openai_auth = true}}'
        settings = ["model_provider=own", f"model_providers.own={own}", "analytics.enabled=false"]
        settings.append(f'chatgpt_base_url="{model.url}"')
        command += [*(word for setting in settings for word in ("-c", setting)), "Hello"]
    # Whatever else the CLI asks goes to the scripted model as its proxy, which refuses it.
    env = {name: project.env[name] for name in ("PATH", "HOME", "ANTHROPIC_BASE_URL")}
    env |= {
        "HTTPS_PROXY": model.url,
        "NO_PROXY": "127.0.0.1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    model.script = lambda _: Say("Hello.")
    subprocess.run(command, env=env, cwd=project.home, stdin=subprocess.DEVNULL, check=True, timeout=120)
    assert {request.key for request in model.requests} == {vendor.issued[2]} and len(vendor.requests) == 1


@pytest.mark.parametrize("vendor", ["codex"], indirect=True)
def test_a_login_that_has_ended_stops_the_run_with_the_mend(project, vendor, model):
    vendor.log_in(seconds=-1)
    vendor.refresh = "spent"
    project.jobs("fetch", "setup")
    output = project.job("main", status=None)
    assert "invalid_grant" in output and "login`, or set a key" in output
    assert not model.requests and not project.record().view("main").exists()


def test_codexs_file_may_hold_a_key(project, model):
    write_files(project.home, {FILES["codex"]: {"OPENAI_API_KEY": KEY}})
    project.configure(agents={"a": AGENTS["codex"]}).jobs("fetch", "setup", "main")
    assert project.state().main["outcome"] == "finished"
    assert {request.key for request in model.requests} == {KEY}
    assert project.files_holding(KEY, "data") == []
