"""Which cloud an agent's settings choose, and how a cloud's errors are read. Nothing here sends a request."""

import json

import pytest
from support.clouds import AWS_KEYS, SECRET_KEY

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.agent_entries import cli_problems
from sciworld_lib.gateway import failures
from sciworld_lib.gateway.clouds import base, cloud_of
from sciworld_lib.gateway.prices import priced
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.records.turns import Usage

OPUS = "us.anthropic.claude-opus-4-6-v1"
ARN = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1b2"
REGION = {"AWS_REGION": "us-west-2"}


@pytest.fixture
def upstream(tmp_path):
    def make(model, known=(), passed=(), cli="claude-code", **settings):
        agent = Agent("a", cli, model, **settings)
        return upstream_of(agent, {"HOME": str(tmp_path), **dict(known), **dict(passed)}, dict(passed))

    return make


@pytest.mark.parametrize(
    ("cli", "model", "expected"),
    [
        ("claude-code", OPUS, ("bedrock", "anthropic", OPUS)),
        ("pi", f"bedrock/{OPUS}", ("bedrock", "anthropic", "claude-opus-4-6")),
        (
            "pi",
            "anthropic.claude-haiku-4-5-20251001-v1:0",
            ("bedrock", "anthropic", "claude-haiku-4-5-20251001"),
        ),
        ("pi", ARN, ("bedrock", "anthropic", ARN)),
        ("codex", "openai.gpt-5.5", ("bedrock", "openai", "gpt-5.5")),
        ("pi", "bedrock/openai.gpt-oss-120b-1:0", ("bedrock", "compatible", "openai.gpt-oss-120b-1:0")),
        ("opencode", "claude-sonnet-4-5@20250929", ("vertex", "anthropic", "claude-sonnet-4-5-20250929")),
        ("command", "vertex/gemini-2.5-pro", ("vertex", "google", "gemini-2.5-pro")),
        ("codex", "azure/lab-deployment", ("azure", "openai", "lab-deployment")),
        ("pi", "anthropic/claude-opus-4-6", ("", "anthropic", "claude-opus-4-6")),
    ],
)
def test_a_name_says_the_cloud_the_protocol_and_what_the_agent_asks_for(cli, model, expected):
    served = Agent("a", cli, model).served
    assert (served.cloud, served.api, served.model) == expected
    program = {"command": ["./agent"]} if cli == "command" else {}
    assert list(cli_problems("agents.a", {"cli": cli, "model": model} | program)) == []


@pytest.mark.parametrize(
    ("cli", "model", "words"),
    [
        ("codex", OPUS, "codex doesn't speak the protocol of anthropic's"),
        ("claude-code", "azure/gpt-5.5", "claude-code doesn't speak the protocol of openai's"),
        ("pi", "bedrock/gemini-2.5-pro", "Write vertex/MODEL"),
        ("pi", "azure/", "names no model"),
    ],
)
def test_a_model_that_the_cli_cannot_use_is_refused(cli, model, words):
    [problem] = cli_problems("agents.a", {"cli": cli, "model": model})
    assert words in problem


def test_a_labs_own_server_keeps_a_clouds_names(upstream):
    proxy, switch = "http://proxy.test", {"CLAUDE_CODE_USE_BEDROCK": "1"}
    by_setting = upstream(f"bedrock/{OPUS}", passed=switch, base_url=proxy)
    assert by_setting.address == proxy and "CLAUDE_CODE_USE_BEDROCK" in by_setting.withheld
    key = {"ANTHROPIC_API_KEY": "k"}
    assert upstream(f"bedrock/{OPUS}", key, env={"ANTHROPIC_BASE_URL": proxy}).address == proxy
    assert upstream(OPUS, key | {"ANTHROPIC_BASE_URL": proxy}).address == proxy
    assert "amazonaws" in upstream(f"bedrock/{OPUS}", {"ANTHROPIC_BASE_URL": proxy}).address
    assert Agent("a", "pi", "azure/gpt-5.5", base_url=proxy).served[:3] == ("azure", "compatible", "gpt-5.5")


@pytest.mark.parametrize(
    ("cli", "model", "variables", "address"),
    [
        ("pi", OPUS, REGION, "bedrock-runtime.us-west-2.amazonaws.com"),
        ("pi", ARN, REGION, "bedrock-runtime.eu-west-3.amazonaws.com"),
        ("pi", "anthropic.claude-opus-4-7", REGION, "bedrock-mantle.us-west-2.api.aws/anthropic"),
        ("codex", "bedrock/gpt-5.5", REGION, "bedrock-mantle.us-west-2.api.aws/openai/v1"),
        ("pi", "bedrock/qwen.qwen3-32b-v1:0", REGION, "bedrock-runtime.us-west-2.amazonaws.com/openai/v1"),
        ("claude-code", None, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "bedrock-runtime.us-east-1.amazonaws.com"),
        ("claude-code", None, {"CLAUDE_CODE_USE_MANTLE": "1"}, "bedrock-mantle.us-east-1.api.aws/anthropic"),
        (
            "claude-code",
            None,
            {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1"},
            "aws-external-anthropic.us-east-1.api.aws",
        ),
        ("claude-code", None, {"CLAUDE_CODE_USE_VERTEX": "true"}, "us-east5-aiplatform.googleapis.com/v1"),
        ("pi", "vertex/claude-opus-4-6", {}, "aiplatform.googleapis.com/v1"),
        ("pi", "vertex/claude-opus-4-6", {"CLOUD_ML_REGION": "eu"}, "aiplatform.eu.rep.googleapis.com/v1"),
        (
            "pi",
            "claude-opus-4@20250514",
            {"VERTEX_REGION_CLAUDE_4_0_OPUS": "r1"},
            "r1-aiplatform.googleapis.com/v1",
        ),
        ("gemini", None, {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, "aiplatform.googleapis.com/v1beta1"),
        (
            "pi",
            "azure/claude-opus-4-6",
            {"ANTHROPIC_FOUNDRY_RESOURCE": "r"},
            "r.services.ai.azure.com/anthropic",
        ),
        ("codex", "azure/a", {"AZURE_OPENAI_ENDPOINT": "https://r.test/"}, "r.test/openai/v1"),
        ("codex", "azure/a", {"AZURE_OPENAI_ENDPOINT": "https://r.test/openai/v1/"}, "r.test/openai/v1"),
    ],
)
def test_the_address(upstream, cli, model, variables, address):
    assert upstream(model, passed=variables, cli=cli).address == f"https://{address}"
    assert upstream(model, env=variables, cli=cli).address == f"https://{address}"


def test_a_switch_counts_only_where_the_cli_would_have_read_it():
    switch, claude = {"CLAUDE_CODE_USE_BEDROCK": "1"}, Agent("a", "claude-code")
    assert cloud_of(claude, switch, switch)
    assert not cloud_of(claude, switch, {})
    assert not cloud_of(Agent("a", "claude-code", env={"CLAUDE_CODE_USE_BEDROCK": "0"}), switch, switch)
    assert not cloud_of(Agent("a", "pi", "claude-opus-4-6"), switch, switch)


def test_the_region_of_a_profile(upstream, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[default]\nregion = r-1\n[profile lab]\nregion = r-2\n")
    assert ".r-1." in upstream(OPUS).address and ".r-2." in upstream(OPUS, {"AWS_PROFILE": "lab"}).address


@pytest.mark.parametrize(
    ("model", "known", "words"),
    [
        (OPUS, AWS_KEYS, "needs AWS_REGION"),
        (OPUS, REGION, "no credentials for Bedrock. Run `aws configure`"),
        (OPUS, REGION | {"AWS_BEARER_TOKEN_BEDROCK": "a\nb"}, "holds characters that no key has"),
        (OPUS, REGION | AWS_KEYS | {"ANTHROPIC_BEDROCK_BASE_URL": "proxy.test"}, "is none like https://"),
        ("vertex/claude-opus-4-6", {}, "Run `gcloud auth application-default login`"),
        ("vertex/claude-opus-4-6", {"GOOGLE_APPLICATION_CREDENTIALS": "gone.json"}, "names no file"),
        ("vertex/claude-opus-4-6", {"CLOUD_ML_REGION": "a.test/"}, "needs CLOUD_ML_REGION"),
        ("azure/claude-opus-4-6", {}, "needs ANTHROPIC_FOUNDRY_RESOURCE"),
        ("azure/gpt-5.5", {}, "needs AZURE_OPENAI_ENDPOINT"),
        (
            "azure/gpt-5.5",
            {"AZURE_OPENAI_ENDPOINT": "https://r.test"},
            "Run `az login`, or put AZURE_OPENAI_API_KEY",
        ),
    ],
)
def test_what_is_amiss_is_said_with_its_mend(upstream, model, known, words):
    assert words in upstream(model, known, cli="pi").problem()


def test_a_missing_library_is_named_only_where_it_is_needed(upstream, monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda module: None)
    assert upstream(OPUS, REGION | AWS_KEYS).problem().endswith("pip install '.[bedrock]'")
    known = {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}
    assert "[azure]" in upstream("azure/a", known).problem()
    assert upstream("azure/a", known | {"ANTHROPIC_FOUNDRY_API_KEY": "k"}).problem() is None


def test_the_agent_gets_none_of_the_clouds_variables(upstream):
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "lab", "MINE": "1"}
    cloud = upstream(OPUS, AWS_KEYS | {"OTHER": "1"}, REGION, env=env)
    assert cloud.variables == AWS_KEYS | REGION and SECRET_KEY in cloud.secrets
    assert env.keys() - set(cloud.withheld) == {"MINE"} and "CLAUDE_CODE_USE_VERTEX" in cloud.withheld


def test_claude_codes_helper_is_its_own_model_unless_the_user_names_one(upstream):
    helper = "ANTHROPIC_DEFAULT_HAIKU_MODEL"
    assert upstream(f"{OPUS}[1m]").agents_variables[helper] == OPUS
    assert helper not in upstream(OPUS, passed={helper: "claude-haiku-4-5"}).agents_variables
    assert helper not in upstream("bedrock/opus").agents_variables


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        (OPUS, 27.5),
        ("global.anthropic.claude-opus-4-6-v1", 25),
        ("bedrock/claude-sonnet-4-5", 16.5),
        ("anthropic.claude-haiku-4-5", 5.5),
        ("bedrock/gpt-5.5", 33),
        ("claude-sonnet-4-5@20250929", 15),
        ("azure/gpt-5.5", 30),
        ("azure/lab-deployment", None),
        (ARN, None),
    ],
)
def test_list_prices(model, dollars):
    expected = dollars and pytest.approx(dollars / 1000)
    assert priced(Agent("a", "pi", model), Usage(output=1000)).usd == expected


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (403, "The security token included in the request is expired", "auth"),
        (400, "Operation not allowed", "auth"),
        (403, "You don't have access to the model with the specified model ID.", "unknown_model"),
        (400, "The provided model identifier is invalid.", "unknown_model"),
        (400, "Invocation of model ID a with on-demand throughput isn\u2019t supported.", "unknown_model"),
        (403, "Model access is denied due to INVALID_PAYMENT_INSTRUMENT", "billing"),
        (400, "Input is too long for requested model.", "context_full"),
        (429, "Too many tokens, please wait before trying again.", "rate_limit"),
        (429, "Too many tokens per day, please wait before trying again.", "usage_limit"),
        (424, "The system encountered an unexpected error during processing.", "outage"),
        (403, "This API method requires billing to be enabled.", "billing"),
        (
            400,
            "Publisher Model `projects/p/models/m` is not servable in region us-central1.",
            "unknown_model",
        ),
        (
            429,
            "Quota exceeded for aiplatform.googleapis.com/requests_per_minute_per_base_model",
            "rate_limit",
        ),
        (404, "The API deployment for this resource does not exist.", "unknown_model"),
        (400, "The chatCompletion operation does not work with the specified model, a.", "unknown_model"),
        (400, "Tenant provided in token does not match resource token", "auth"),
        (400, "The response was filtered due to the prompt triggering Azure's content management", "refused"),
    ],
)
def test_a_clouds_error(status, message, kind):
    error = {"code": status, "message": message}
    for of_a_cloud in ({"message": message}, [{"error": error}], {"error": error}):
        assert failures.of_response(status, {}, json.dumps(of_a_cloud)).kind == kind
