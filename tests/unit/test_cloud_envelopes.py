"""What a cloud gets of a request, for each protocol and each way to sign in."""

import asyncio
import json

import pytest
from support import clouds
from support.clouds import ACCESS_KEY, AWS_KEYS, CLIENT_SECRET, frame, framed, signer_of
from support.gateway import Reply, events, message, raw_server, whole

from sciworld_lib.agents.access import _without_the_key
from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway import failures
from sciworld_lib.gateway.clouds.bedrock import Frames
from sciworld_lib.gateway.prices import priced
from sciworld_lib.gateway.protocols import protocol_at
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.records.turns import Usage

connect, account, signed_in = clouds.connect, clouds.account, clouds.signed_in

BEARER = {"AWS_BEARER_TOKEN_BEDROCK": "bedrock-api-key-51c7"}
CHAT, PLATFORM = "/v1/chat/completions", {"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "1"}
PROJECT = "/v1/projects/of-the-key/locations/global"
TOOL = {"name": "bash", "input_schema": {"type": "object", "properties": {"strict": {}}}}


def completion():
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    return Reply(events(last, {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}))


def addressed(model, known, **settings):
    """The request as it would leave for the real cloud. It is not sent."""
    agent = Agent("a", "command", model, **settings)
    path = "/v1/messages" if agent.served.api == "anthropic" else CHAT
    request = protocol_at(path)(path, "", {}, json.dumps({"model": agent.served.model}).encode())
    upstream = upstream_of(agent, known | clouds.NO_METADATA, {})
    assert upstream.problem() is None
    return asyncio.run(upstream.outgoing(request))


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("vertex/gpt-5.5", f"{PROJECT}/publishers/openai/v1/chat/completions"),
        ("vertex/meta/llama-4-maas", f"{PROJECT}/endpoints/openapi/chat/completions"),
        ("bedrock/openai.gpt-oss-120b-1:0", "/openai/v1/chat/completions"),
        ("azure/DeepSeek-V3", "/openai/v1/chat/completions"),
    ],
)
@pytest.mark.usefixtures("signed_in")
def test_chat_completions(connect, account, model, path):
    known = account.known | AWS_KEYS | {"AZURE_OPENAI_API_KEY": "for-azure"}
    with raw_server(completion()) as server, connect(server, model, known) as one:
        one.ask((), CHAT)
    [sent] = server.requests
    cloud, _, name = model.partition("/")
    assert (sent.path, sent.body["model"], one.usage.tokens, one.estimates) == (path, name, 110, 0)
    credentials = signer_of(sent) or sent.headers["authorization"] or sent.headers["api-key"]
    expected = {"vertex": "Bearer ya29.scripted-1", "bedrock": (ACCESS_KEY, "us-west-2", "bedrock")}
    assert credentials == expected.get(cloud, "for-azure")


@pytest.mark.usefixtures("signed_in")
def test_responses_on_vertex(connect, account):
    reply = whole({"object": "response", "status": "completed", "output": []})
    with raw_server(reply) as server, connect(server, "vertex/gpt-5.5", account.known, "codex") as one:
        one.ask((), "/v1/responses")
    assert server.requests[0].path == f"{PROJECT}/publishers/openai/v1/responses"


@pytest.mark.parametrize(
    ("model", "host", "service"),
    [
        ("bedrock/openai.gpt-oss-120b", "bedrock-mantle.us-west-2.api.aws", "bedrock-mantle"),
        ("bedrock/gpt-5.5", "bedrock-runtime.us-west-2.amazonaws.com", "bedrock"),
    ],
)
@pytest.mark.usefixtures("signed_in")
def test_a_request_is_signed_for_the_service_at_the_users_address(tmp_path, model, host, service):
    known = {"HOME": str(tmp_path), "AWS_REGION": "us-west-2", "AWS_BEDROCK_BASE_URL": f"https://{host}/v1"}
    assert f"/us-west-2/{service}/aws4_request" in addressed(model, known | AWS_KEYS).headers["authorization"]


@pytest.mark.parametrize(
    ("model", "known", "expected"),
    [
        ("claude-sonnet-4-0", {}, "apac.anthropic.claude-sonnet-4-20250514-v1:0"),
        ("claude-sonnet-4-5", {}, "global.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("claude-opus-4-7", {"ANTHROPIC_BEDROCK_REGION_PREFIX": "jp"}, "jp.anthropic.claude-opus-4-7"),
    ],
)
def test_a_makers_name_in_asia(model, known, expected):
    sent = addressed(f"bedrock/{model}", known | BEARER | {"AWS_REGION": "ap-northeast-1"})
    assert sent.url == f"https://bedrock-runtime.ap-northeast-1.amazonaws.com/model/{expected}/invoke"


@pytest.mark.parametrize("model", ["bedrock/claude-opus-4-7", "anthropic.claude-opus-4-7", "vertex/claude-x"])
@pytest.mark.usefixtures("signed_in")
def test_a_cloud_gets_plain_tools_and_no_header_that_steers(connect, account, model):
    steering = ("x-api-key", "x-amzn-bedrock-service-tier", "x-vertex-ai-llm-shared-request-type")
    guardrail = {"x-amzn-bedrock-guardrailidentifier": "labs"}
    reply = framed(message().chunks) if model.startswith("bedrock") else message()
    with raw_server(reply) as server, connect(server, model, account.known | BEARER) as one:
        headers = dict.fromkeys(steering, "the-agents") | {"authorization": one.gateway.ticket.token}
        tools = [TOOL | {"strict": True, "eager_input_streaming": True}, "no tool"]
        one.ask({"tools": tools}, headers=headers | guardrail)
    [sent] = server.requests
    assert sent.body["tools"] == [TOOL, "no tool"]
    assert "the-agents" not in sent.headers.values() and guardrail.items() <= set(sent.headers.items())


@pytest.mark.usefixtures("signed_in")
def test_the_platform_on_google_cloud_speaks_as_anthropic_does(connect, account):
    fields = {"tools": [TOOL | {"strict": True}]}
    with (
        raw_server(message()) as server,
        connect(server, "claude-opus-4-6", account.known, env=PLATFORM) as one,
    ):
        one.ask(fields, "/v1/messages?beta=true")
    [sent] = server.requests
    assert (sent.path, sent.body["tools"]) == ("/invoke/v1/messages?beta=true", fields["tools"])
    assert (sent.headers["authorization"], one.usage.usd) == ("Bearer ya29.scripted-1", pytest.approx(675e-6))


@pytest.mark.usefixtures("signed_in")
def test_the_platform_on_google_cloud_needs_a_workspace(account, tmp_path):
    known = account.known | {"HOME": str(tmp_path)}
    upstream = upstream_of(Agent("a", "claude-code", env=PLATFORM), known, {})
    assert "needs ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID" in upstream.problem()
    sent = addressed("claude-opus-4-6", known | {"ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID": "w_1"}, env=PLATFORM)
    assert sent.url == f"https://claude.googleapis.com{PROJECT}/workspaces/w_1/invoke/v1/messages"


@pytest.mark.parametrize("model", ["claude-opus-4-6", "gemini-2.5-pro", "bedrock/claude-opus-4-6"])
@pytest.mark.parametrize(
    "switch", [*PLATFORM, "CLAUDE_CODE_USE_GATEWAY", "GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_GCA"]
)
def test_no_switch_leads_past_the_gateway(model, switch, tmp_path):
    passed = {switch: "true", "MINE": "1"}
    upstream = upstream_of(Agent("a", "command", model), passed | {"HOME": str(tmp_path)}, passed)
    assert _without_the_key(passed, upstream) == {"MINE": "1"}


@pytest.mark.parametrize(("model", "factor"), [("gemini-3.5-flash", 1.1), ("gemini-2.5-pro", 1)])
@pytest.mark.usefixtures("signed_in")
def test_gemini_in_one_region(connect, account, model, factor):
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10}
    reply = whole({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})
    env = {
        "GOOGLE_GENAI_USE_ENTERPRISE": "1",
        "GOOGLE_CLOUD_LOCATION": "eu",
        "GOOGLE_GENAI_API_VERSION": "v1",
    }
    with raw_server(reply) as server, connect(server, model, account.known, env=env) as one:
        one.ask(b"{}", f"/v1beta/models/{model}:generateContent")
    assert server.requests[0].path.startswith("/v1/projects/of-the-key/locations/eu/publishers/google/")
    assert one.usage.usd == pytest.approx(priced(one.agent, Usage(100, 10)).usd * factor)


def test_a_service_principal_of_azures(connect, tmp_path):
    with raw_server(completion()) as server, clouds.service_principal(tmp_path) as authority:
        with connect(server, "azure/gpt-5.5", authority.known) as one:
            one.ask((), CHAT)
        wrong = authority.known | {"AZURE_CLIENT_SECRET": "another-secret-1"}
        with connect(server, "azure/gpt-5.5", wrong) as refused:
            refused.ask((), CHAT)
    [sent], form = server.requests, authority.forms[0]
    assert (sent.headers["authorization"], form["client_id"]) == ("Bearer entra-token", "lab-app")
    assert form["scope"] == "https://cognitiveservices.azure.com/.default"
    assert {CLIENT_SECRET, "entra-token"} <= set(one.upstream.secrets)
    assert refused.monitor.ending.kind == "auth" and "Invalid client secret" in refused.monitor.ending.reason


def test_a_spent_quota_of_bedrocks_is_waited_out():
    headers = {"x-amzn-errortype": "ServiceQuotaExceededException:http://aws.test/"}
    assert failures.of_response(400, headers, '{"message": "Try later."}').kind == "rate_limit"


def test_a_stream_of_bedrocks_tells_the_models_own_error():
    fields = {"originalStatusCode": 500, "originalMessage": "Overloaded"}
    assert b"Overloaded" in Frames()(frame(fields, message_type="exception", exception_type="modelStream"))
