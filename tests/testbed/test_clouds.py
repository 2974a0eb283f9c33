"""The real Claude Code on a scripted Bedrock."""

import pytest
from support.clouds import ACCESS_KEY, AWS_KEYS, NO_METADATA, SECRET_KEY, bedrock_before
from support.gateway import raw_server
from support.model_server import ScriptedModel
from support.scientist import research

OPUS = "eu.anthropic.claude-opus-4-6-v1"


def test_claude_codes_own_switch_leads_through_the_gateway(project):
    with ScriptedModel(research("env >seen")) as model, raw_server(bedrock_before(model)) as bedrock:
        project.env |= NO_METADATA
        (project.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in AWS_KEYS.items()))
        env = {
            "CLAUDE_CODE_USE_BEDROCK": 1,
            "AWS_REGION": "eu-west-1",
            "ANTHROPIC_BEDROCK_BASE_URL": bedrock.url,
        }
        project.configure(
            agents={"claude": {"cli": "claude-code", "model": OPUS, "env": env}},
            passthrough_env=[*project.config["passthrough_env"], *AWS_KEYS],
        )
        project.jobs("fetch", "setup", "main")

    assert (project.state().main["outcome"], len(bedrock.requests)) == ("finished", 3)
    assert {request.path for request in bedrock.requests} == {f"/model/{OPUS}/invoke-with-response-stream"}
    # It has told from Bedrock's name what the model can do.
    assert bedrock.requests[0].body["thinking"]["type"] == "adaptive"
    # A profile for one area costs a tenth more than Anthropic's own API.
    bill = model.bill.usage()
    assert project.state().usage.counts() == bill | {"usd": pytest.approx(bill["usd"] * 1.1)}
    seen = (project.record().workspace / "seen").read_text()
    assert "ANTHROPIC_BASE_URL" in seen and "AWS_" not in seen and "BEDROCK" not in seen
    assert project.files_holding(SECRET_KEY, "data") == project.files_holding(ACCESS_KEY, "data") == []


def test_pi_sends_nothing_that_bedrock_refuses(project):
    """At Anthropic's own API, it would give this model strict tools, fallbacks and three betas."""
    with ScriptedModel(research("true")) as model, raw_server(bedrock_before(model)) as bedrock:
        project.env |= NO_METADATA | AWS_KEYS
        env = {"AWS_REGION": "eu-west-1", "ANTHROPIC_BEDROCK_BASE_URL": bedrock.url}
        project.configure(agents={"pi": {"cli": "pi", "model": "bedrock/claude-fable-5-2", "env": env}})
        project.jobs("fetch", "setup", "main")

    assert project.state().main["outcome"] == "finished"
    paths = {request.path for request in bedrock.requests}
    assert paths == {"/model/eu.anthropic.claude-fable-5-2/invoke-with-response-stream"}
