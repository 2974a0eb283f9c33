"""Requests through a real gateway to scripted clouds. The libraries see only the variables that are given."""

import asyncio
import base64
import json
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support import clouds
from support.clouds import ACCESS_KEY, AWS_KEYS, SECRET_KEY, exception, framed, signer_of
from support.gateway import Reply, events, message, raw_server, whole

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.prices import priced
from sciworld_lib.gateway.protocols.anthropic import Messages
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.upstream import Unsendable
from sciworld_lib.records.turns import Usage

connect, account, signed_in = clouds.connect, clouds.account, clouds.signed_in

OPUS = "us.anthropic.claude-opus-4-6-v1"
BEARER = {"AWS_BEARER_TOKEN_BEDROCK": "bedrock-api-key-51c7"}
BETAS = "claude-code-20250219,context-1m-2025-08-07, advanced-tool-use-2025-11-20"
KNOWN_BETAS = ["context-1m-2025-08-07", "tool-search-tool-2025-10-19"]
CLAUDES = "/v1/projects/of-the-key/locations/us-east5/publishers/anthropic/models"
GEMINI = "/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse"
# This is one scripted answer of Opus 4.6 at Anthropic's own price.
DOLLARS = 675e-6


def with_betas(one, **more):
    usual = {
        "x-api-key": one.gateway.ticket.token,
        "anthropic-version": "2023-06-01",
        "anthropic-beta": BETAS,
    }
    return usual | more


def response():
    usage = {"input_tokens": 100, "output_tokens": 10}
    return Reply(events({"type": "response.completed", "response": {"model": "gpt-5.5", "usage": usage}}))


def candidate():
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10}
    return Reply(events({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}))


def test_bedrock_gets_a_signed_invocation_and_its_frames_become_events(connect):
    reply = framed(message().chunks)
    joined = b"".join(reply.chunks)
    reply.chunks = [piece for at in range(0, len(joined), 97) for piece in (joined[at : at + 97], 0.001)]
    with raw_server(reply) as server, connect(server, OPUS, AWS_KEYS | {"AWS_SESSION_TOKEN": "short"}) as one:
        headers = with_betas(one, **{"x-amz-content-sha256": "UNSIGNED-PAYLOAD"})
        answer = one.ask({"system": "\u00e9"}, "/v1/messages?beta=true", headers)
    [sent] = server.requests
    assert sent.path == f"/model/{OPUS}/invoke-with-response-stream"
    assert signer_of(sent) == (ACCESS_KEY, "us-west-2", "bedrock") and not signer_of(sent, "another")
    assert (sent.headers["x-amz-security-token"], sent.headers["anthropic-beta"]) == ("short", None)
    envelope = {"anthropic_version": "bedrock-2023-05-31", "anthropic_beta": KNOWN_BETAS}
    assert sent.body == {"messages": [], "max_tokens": 1000, "system": "\u00e9"} | envelope
    assert answer.headers["content-type"] == "text/event-stream"
    expected = [b"event: %s\n%s" % (json.loads(one[5:])["type"].encode(), one) for one in message().chunks]
    assert answer.content == b"".join(expected)
    assert (one.usage.usd, one.estimates) == (pytest.approx(DOLLARS * 1.1), 0)


@pytest.mark.usefixtures("signed_in")
def test_an_arn_is_one_step_of_the_path_and_the_answer_says_its_price(connect):
    arn = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1b2"
    usage = {"input_tokens": 100, "output_tokens": 7}
    reply = whole({"model": "claude-opus-4-6", "content": [], "usage": usage})
    with raw_server(reply) as server, connect(server, arn, AWS_KEYS) as one:
        one.ask({"stream": False}, headers=with_betas(one, **{"anthropic-version": "2026-10-21"}))
    [sent] = server.requests
    assert sent.path == f"/model/{arn.replace('/', '%2F')}/invoke"
    assert signer_of(sent) == (ACCESS_KEY, "eu-west-3", "bedrock")
    assert (sent.body["anthropic_version"], one.usage.usd) == ("2026-10-21", pytest.approx(DOLLARS * 1.1))


@pytest.mark.parametrize(
    ("model", "asked", "expected", "factor"),
    [
        (None, "claude-opus-4-6", OPUS, 1.1),
        ("bedrock/haiku", "claude-haiku-4-5", "us.anthropic.claude-haiku-4-5-20251001-v1:0", 0.22),
        ("bedrock/opus", "claude-opus-4-7", "us.anthropic.claude-opus-4-7", 1.1),
        (
            "global.anthropic.claude-opus-4-7",
            "claude-haiku-4-5-20251001",
            "global.anthropic.claude-haiku-4-5-20251001-v1:0",
            0.2,
        ),
    ],
)
def test_a_makers_name_is_spelt_and_priced_as_bedrock_does(connect, model, asked, expected, factor):
    settings = {"cli": "claude-code", "env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}
    reply = framed(message(model=asked).chunks)
    with raw_server(reply) as server, connect(server, model, BEARER, **settings) as one:
        one.ask({"model": asked})
    [sent] = server.requests
    assert (sent.path.split("/")[2], sent.headers["authorization"]) == (
        expected,
        "Bearer bedrock-api-key-51c7",
    )
    assert one.usage.usd == pytest.approx(DOLLARS * factor)


def test_a_requests_mark_for_the_cache_goes_to_its_last_block(connect):
    mark, first = {"cache_control": {"type": "ephemeral"}}, {"role": "user", "content": "One"}
    with raw_server(framed(message().chunks)) as server, connect(server, OPUS, BEARER) as one:
        one.ask(mark | {"messages": [first, {"role": "user", "content": "Two"}]})
    [sent] = server.requests
    last = {"role": "user", "content": [{"type": "text", "text": "Two"} | mark]}
    assert sent.body["messages"] == [first, last] and "cache_control" not in sent.body


def test_bedrock_counts_tokens(connect):
    body = {"model": "claude-opus-4-6", "messages": [], "thinking": {"budget_tokens": 2000}}
    with raw_server(whole({"inputTokens": 42})) as server, connect(server, OPUS, BEARER) as one:
        answer = one.ask(json.dumps(body).encode(), "/v1/messages/count_tokens")
    [sent] = server.requests
    assert sent.path == "/model/anthropic.claude-opus-4-6-v1/count-tokens"
    counted = json.loads(base64.b64decode(sent.body["input"]["invokeModel"]["body"]))
    assert (counted["max_tokens"], counted["anthropic_version"]) == (2001, "bedrock-2023-05-31")
    assert (json.loads(answer.content), one.journal) == ({"input_tokens": 42}, [])


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (exception("throttlingException", "Too many tokens, please wait before trying again."), "rate_limit"),
        (exception("validationException", "Input is too long for requested model."), "context_full"),
        (exception("modelStreamErrorException", "An unexpected error."), "outage"),
        (exception("throttlingException", "This frame has a wrong checksum.")[:-4] + bytes(4), "outage"),
        (b"\0\0", "outage"),
    ],
    ids=["throttled", "too long", "failed", "damaged", "cut"],
)
def test_a_stream_of_bedrocks_that_ends_badly(connect, last, kind):
    reply = framed(message().chunks[:3])
    reply.chunks += [0.05, last]
    with raw_server(reply) as server, connect(server, OPUS, BEARER) as one:
        one.ask()
    assert (one.journal[-1]["failure"], one.usage.input, one.estimates) == (kind, 100, 1)


@pytest.mark.usefixtures("signed_in")
def test_mantle_and_the_platform_speak_as_anthropic_does(connect):
    platform = {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "ANTHROPIC_AWS_WORKSPACE_ID": "wrkspc_1"}
    with raw_server(message()) as server:
        for model, env in (("anthropic.claude-opus-4-7", {}), ("claude-opus-4-7", platform)):
            with connect(server, model, AWS_KEYS, env=env) as one:
                assert one.ask((), "/v1/messages?beta=true", with_betas(one)).status == 200
    mantle, own = server.requests
    assert (mantle.path, mantle.body["model"]) == (
        "/anthropic/v1/messages?beta=true",
        "anthropic.claude-opus-4-7",
    )
    assert (signer_of(mantle)[2], signer_of(own)[2]) == ("bedrock-mantle", "aws-external-anthropic")
    assert (own.body["model"], own.headers["anthropic-workspace-id"]) == ("claude-opus-4-7", "wrkspc_1")
    assert (own.headers["anthropic-beta"], one.usage.usd) == (BETAS, pytest.approx(DOLLARS))


@pytest.mark.usefixtures("signed_in")
def test_openais_models_on_bedrock(connect):
    with raw_server(response()) as server, connect(server, "openai.gpt-5.5", AWS_KEYS, "codex") as one:
        one.ask((), "/v1/responses")
    [sent] = server.requests
    assert (sent.path, sent.body["model"]) == ("/openai/v1/responses", "openai.gpt-5.5")
    assert signer_of(sent)[2] == "bedrock-mantle" and one.usage.usd == pytest.approx(880e-6)


def test_a_proxy_that_signs_gets_no_credentials_of_the_clouds(connect):
    known = AWS_KEYS | {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_AUTH_TOKEN": "for-the-proxy"}
    with raw_server(framed(message().chunks)) as server, connect(server, OPUS, known) as one:
        one.ask()
    assert server.requests[0].headers["authorization"] == "Bearer for-the-proxy"


def test_a_profiles_credentials_are_kept_until_they_are_refused(connect, tmp_path):
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    keys = {"Version": 1, "AccessKeyId": "ASIA#", "SecretAccessKey": SECRET_KEY, "Expiration": expiry}
    calls = clouds.add_program(tmp_path, "vault", keys)
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[profile lab]\ncredential_process = {tmp_path}/vault\n")
    good, expired = framed(message().chunks), whole({"message": "The security token is expired"}, 403)
    with (
        raw_server(good, good, good, expired, good) as server,
        connect(server, OPUS, env={"AWS_PROFILE": "lab"}) as one,
        ThreadPoolExecutor() as pool,
    ):
        assert list(pool.map(lambda _: one.ask().status, range(3))) == [200] * 3
        assert one.ask().status == 200
    assert [signer_of(sent)[0] for sent in server.requests] == ["ASIA1"] * 4 + ["ASIA2"]
    assert len(calls.read_text().splitlines()) == 2 and SECRET_KEY in one.upstream.secrets


def test_a_wrong_key_is_not_sent_twice(connect):
    refusal = whole({"message": f"The signature made with {SECRET_KEY} does not match."}, 403)
    with raw_server(refusal) as server, connect(server, OPUS, AWS_KEYS) as one:
        answer = one.ask()
    assert (len(server.requests), one.monitor.ending.kind) == (1, "auth")
    assert SECRET_KEY.encode() not in answer.content


def test_a_slow_sign_in_holds_up_nothing_else_and_its_failure_is_told(connect, tmp_path):
    (tmp_path / "config").write_text(
        "[default]\ncredential_process = /bin/sh -c '/bin/sleep 1; echo Log in >&2; exit 1'\n"
    )
    known = {"AWS_CONFIG_FILE": str(tmp_path / "config")}
    with raw_server(message()) as server, connect(server, OPUS, known) as one:
        waiting = one.send()
        time.sleep(0.3)
        assert one.ask(headers={}).status == 401 and not one.journal
        waiting.getresponse().read()
    assert (server.requests, one.monitor.ending.kind) == ([], "auth")
    assert (
        "The sign-in at Bedrock failed" in one.monitor.ending.reason and "Log in" in one.monitor.ending.reason
    )


def test_claude_on_vertex(connect, account):
    replies = (message(model="claude-sonnet-4-5-20250929"), whole({"input_tokens": 42}))
    with raw_server(*replies) as server, connect(server, "claude-sonnet-4-5@20250929", account.known) as one:
        one.ask((), "/v1/messages?beta=true", with_betas(one, **{"x-goog-user-project": "anothers"}))
        assert json.loads(one.ask((), "/v1/messages/count_tokens").content) == {"input_tokens": 42}
    sent, count = server.requests
    assert sent.path == f"{CLAUDES}/claude-sonnet-4-5@20250929:streamRawPredict"
    assert sent.body == {
        "stream": True,
        "messages": [],
        "max_tokens": 1000,
        "anthropic_version": "vertex-2023-10-16",
    }
    assert (sent.headers["anthropic-beta"], sent.headers["x-goog-user-project"]) == (
        ",".join(KNOWN_BETAS),
        None,
    )
    assert (count.path, count.body["model"]) == (
        f"{CLAUDES}/count-tokens:rawPredict",
        "claude-sonnet-4-5@20250929",
    )
    assert {one.headers["authorization"] for one in server.requests} == {"Bearer ya29.scripted-1"}
    assert account.claims[0]["scope"] == "https://www.googleapis.com/auth/cloud-platform"
    assert one.usage.usd == pytest.approx(DOLLARS * 0.6 * 1.1)


def test_gemini_on_vertex_gets_a_new_token_before_the_old_one_expires(connect, account):
    account.seconds = 0
    known = account.known | {"GOOGLE_CLOUD_PROJECT": "lab", "GOOGLE_API_KEY": "for-another-agent"}
    with raw_server(candidate()) as server, connect(server, "vertex/gemini-2.5-pro", known) as one:
        one.ask(b"{}", GEMINI)
        one.ask(
            b'{"generateContentRequest": {"model": "m", "contents": []}}',
            GEMINI.split(":")[0] + ":countTokens",
        )
    sent, count = server.requests
    assert sent.path == GEMINI.replace("/v1beta", "/v1beta1/projects/lab/locations/global/publishers/google")
    assert (count.body, count.headers["authorization"]) == ({"contents": []}, "Bearer ya29.scripted-2")
    assert sent.headers["x-goog-api-key"] is None
    assert one.usage == priced(Agent("a", "gemini", "gemini-2.5-pro"), Usage(100, 10, requests=1))


def test_gemini_on_vertex_with_a_key(connect):
    settings = {"cli": "gemini", "env": {"GOOGLE_GENAI_USE_VERTEXAI": "true"}}
    known = {"GOOGLE_API_KEY": "express-key"}
    with raw_server(candidate()) as server, connect(server, "gemini-2.5-pro", known, **settings) as one:
        one.ask(b"{}", GEMINI)
    [sent] = server.requests
    assert sent.path == GEMINI.replace("/v1beta", "/v1beta1/publishers/google")
    assert (sent.headers["x-goog-api-key"], sent.headers["authorization"]) == ("express-key", None)


def test_a_refused_account_blocks_and_a_lost_token_server_may_pass(connect, account):
    account.refusal = {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
    with raw_server(message()) as server, connect(server, "vertex/claude-opus-4-6", account.known) as one:
        one.ask()
        assert one.monitor.ending.kind == "auth" and "Invalid JWT" in one.monitor.ending.reason
        account.RequestHandlerClass = lambda *_: None
        with pytest.raises(Unsendable, match="sign-in at Vertex") as caught:
            asyncio.run(one.upstream.outgoing(Messages("/v1/messages", "", {}, b"{}")))
    assert (caught.value.ending.kind, server.requests) == ("outage", [])


def test_azure_with_keys(connect):
    known = {"AZURE_OPENAI_API_KEY": "for-openai", "ANTHROPIC_FOUNDRY_API_KEY": "for-claude"}
    with raw_server(message(), response()) as server:
        with connect(server, None, known, "claude-code", env={"CLAUDE_CODE_USE_FOUNDRY": "1"}) as one:
            one.ask({"model": "claude-haiku-4-5-20251001"})
        with connect(server, "azure/lab-deployment", known, "codex") as one:
            one.ask((), "/v1/responses")
    claude, openai = server.requests
    assert (claude.path, claude.body["model"]) == ("/anthropic/v1/messages", "claude-haiku-4-5")
    assert (claude.headers["x-api-key"], openai.headers["api-key"]) == ("for-claude", "for-openai")
    assert (openai.path, openai.body["model"]) == ("/openai/v1/responses", "lab-deployment")
    assert one.usage.usd == pytest.approx(800e-6)


def test_azure_with_the_login_of_its_cli(connect, tmp_path):
    calls = clouds.add_az(tmp_path)
    known = {"AZURE_TOKEN_CREDENTIALS": "AzureCliCredential"}
    expired = whole(
        {"error": {"code": "401", "message": "Access token is missing, invalid, or expired."}}, 401
    )
    with raw_server(expired, message()) as server, connect(server, "azure/claude-opus-4-6", known) as one:
        assert one.ask().status == 200
    tokens = [sent.headers["authorization"] for sent in server.requests]
    assert tokens == ["Bearer entra-token-1", "Bearer entra-token-2"]
    assert "https://ai.azure.com" in calls.read_text()


@pytest.mark.parametrize(
    ("cloud", "said"),
    [
        *(("bedrock", {}), ("bedrock", {"AWS_EC2_METADATA_DISABLED": "1"})),
        *(("vertex", {}), ("vertex", {"NO_GCE_CHECK": "True"})),
        ("azure", {}),
    ],
)
def test_no_library_asks_for_the_machines_identity_unless_told_to(cloud, said, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stand_in:
        host = f"127.0.0.1:{stand_in.getsockname()[1]}"
        known = {"HOME": str(tmp_path), "PATH": str(tmp_path), "AWS_REGION": "us-west-2"} | said
        known |= dict.fromkeys(("GCE_METADATA_IP", "GCE_METADATA_HOST"), host)
        known |= dict.fromkeys(
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AZURE_POD_IDENTITY_AUTHORITY_HOST"), f"http://{host}"
        )
        upstream = upstream_of(Agent("a", "command", f"{cloud}/claude-opus-4-6"), known, {})
        with pytest.raises(Unsendable) as caught:
            asyncio.run(upstream.outgoing(Messages("/v1/messages", "", {}, b"{}")))
        assert caught.value.ending.kind == "auth" and select.select([stand_in], [], [], 0)[0] == []
