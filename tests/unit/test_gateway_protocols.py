"""What the gateway reads in each protocol's requests, answers and errors."""

import json
import time
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.gateway import events

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway import failures
from sciworld_lib.gateway.meter import charge_of
from sciworld_lib.gateway.protocols import protocol_at
from sciworld_lib.gateway.readers import EventStream, WholeAnswer
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.records.turns import Usage

MESSAGES, RESPONSES, CHAT = "/v1/messages", "/v1/responses", "/v1/chat/completions"
GEMINI = "/v1beta/models/m:streamGenerateContent"
LINK = "https://example.org/answers.pdf"
CALL = {"type": "function_call", "name": "bash", "call_id": "c", "arguments": '{"command": "ls"}'}
RESPONSES_USAGE = {"input_tokens": 1100, "input_tokens_details": {"cached_tokens": 1000}, "output_tokens": 7}
CHAT_USAGE = {"prompt_tokens": 1100, "prompt_tokens_details": {"cached_tokens": 1000}, "completion_tokens": 7}
GEMINI_USAGE = {"promptTokenCount": 1100, "cachedContentTokenCount": 1000, "thoughtsTokenCount": 2}
# In each, the model says "Héllo" and calls ls, for 100 fresh tokens, 1,000 cached ones and 7 of output.
STREAMS = {
    MESSAGES: [
        {
            "type": "message_start",
            "message": {"usage": {"input_tokens": 100, "cache_read_input_tokens": 1000}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": "Héllo"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "bash"}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": '{"command"'}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": ': "ls"}'}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}},
    ],
    RESPONSES: [
        {"type": "response.created", "response": {}},
        {"type": "response.output_text.delta", "delta": "Héllo"},
        {"type": "response.output_item.done", "item": {"type": "message", "content": [{"text": "Héllo"}]}},
        {"type": "response.output_item.done", "item": CALL},
        {"type": "response.completed", "response": {"output": [CALL], "usage": RESPONSES_USAGE}},
    ],
    CHAT: [
        {"choices": [{"delta": {"content": "Héllo"}}], "usage": None},
        {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "bash"}}]}}]},
        {
            "choices": [
                {"delta": {"tool_calls": [{"index": 0, "function": {"arguments": CALL["arguments"]}}]}}
            ]
        },
        {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]},
        {"choices": [], "usage": CHAT_USAGE},
    ],
    GEMINI: [
        {"candidates": [{"content": {"parts": [{"text": "Héllo"}]}}], "usageMetadata": GEMINI_USAGE},
        {
            "candidates": [
                {"content": {"parts": [{"functionCall": {"name": "bash", "args": {"command": "ls"}}}]}}
            ]
        },
        {
            "candidates": [{"finishReason": "STOP"}],
            "usageMetadata": GEMINI_USAGE | {"candidatesTokenCount": 5},
        },
    ],
}


def request_of(path, **body):
    return protocol_at(path)(path, "", {}, json.dumps({"model": "m"} | body).encode())


def rules(**settings):
    return Rules(Agent("a", "command", "lab/m", **settings), ("m",))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(STREAMS)),
    st.sampled_from(["\n", "\r\n"]),
    st.lists(st.integers(0, 1500), max_size=30),
)
def test_a_stream_reads_the_same_however_it_is_cut_into_chunks(path, newline, cuts):
    lines = (
        f"event: x\ndata: {json.dumps(event, ensure_ascii=False)}\n\n: alive\n\n" for event in STREAMS[path]
    )
    content, request = "".join(lines).replace("\n", newline).encode(), request_of(path)
    reader, edges = EventStream(request), [0, *sorted(cuts), len(content)]
    passed = [reader.feed(content[start:end]) for start, end in pairwise(edges)]
    assert b"".join(passed) + reader.close() == content
    answer = request.answer
    assert (answer.usage, answer.is_counted, answer.is_complete) == (Usage(100, 7, 1000), True, True)
    assert [step[:2] for step in answer.entries()] == [("text", "Héllo"), ("call", "ls")]


def _paths(value, above=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        yield (*above, key)
        yield from _paths(part, (*above, key))


@pytest.mark.parametrize("path", STREAMS)
def test_no_field_of_a_wrong_type_stops_the_meter(path):
    for *above, last in _paths(STREAMS[path]):
        for odd in (None, -1, 1.5, True, "x", [], [None], {}, {"type": []}):
            holder = stream = json.loads(json.dumps(STREAMS[path]))
            for key in above:
                holder = holder[key]
            holder[last] = odd
            request = request_of(path)
            EventStream(request).feed(b"".join(events(*stream)))
            usage = charge_of(Agent("a", "command", "lab/m", price={"input": 1, "output": 1}), request)
            assert min(vars(usage).values()) >= 0 and usage.tokens and request.answer.entries() is not None


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        (MESSAGES, {"content": [], "usage": STREAMS[MESSAGES][0]["message"]["usage"] | {"output_tokens": 7}}),
        (RESPONSES, {"output": [], "usage": RESPONSES_USAGE}),
        (CHAT, {"choices": [{"message": {}}], "usage": CHAT_USAGE}),
        (
            CHAT,
            {
                "choices": [{"message": {}}],
                "usage": CHAT_USAGE | {"completion_tokens": 2, "total_tokens": 1107},
            },
        ),
        (GEMINI, STREAMS[GEMINI]),
    ],
)
def test_an_answer_that_is_not_streamed(path, answer):
    reader = WholeAnswer(request := request_of(path))
    reader.feed(json.dumps(answer).encode())
    reader.close()
    assert (request.answer.usage, request.answer.is_counted) == (Usage(100, 7, 1000), True)


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("claude-opus-4-6", {"cache_creation_input_tokens": 10**5}, 0.625),
        (
            "claude-opus-4-6",
            {"cache_creation_input_tokens": 10**5, "cache_creation": {"ephemeral_1h_input_tokens": 10**5}},
            1.0,
        ),
        ("claude-opus-4-6", {"input_tokens": 10**5, "server_tool_use": {"web_search_requests": 3}}, 0.53),
        ("claude-opus-4-6", {"input_tokens": 10**5, "inference_geo": "us", "service_tier": "standard"}, 0.55),
        ("claude-opus-4-6", {"iterations": [{"input_tokens": 10**5}, {"input_tokens": 10**4}]}, 0.55),
        ("gpt-5.5", {"input_tokens": 200_000}, 1.0),
        ("gpt-5.5", {"input_tokens": 300_000}, 3.0),
        ("claude-mystery-1", {"input_tokens": 1}, None),
    ],
)
def test_a_list_price_follows_the_terms_of_the_request(model, usage, dollars):
    request = request_of(MESSAGES if model.startswith("claude") else RESPONSES)
    request.read({"content": [], "output": [], "usage": usage | {"output_tokens": 0}})
    assert charge_of(Agent("a", "command", model), request).usd == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("last", "usage"),
    [
        ({"input_tokens": 0}, Usage(1500, 7)),
        ({"input_tokens": 1000}, Usage(1000, 7)),
        ({"input_tokens": 0, "cache_read_input_tokens": 1500}, Usage(0, 7, 1500)),
    ],
)
def test_a_streams_last_count_of_the_input_stands(last, usage):
    request = request_of(MESSAGES)
    request.read({"type": "message_start", "message": {"usage": {"input_tokens": 1500}}})
    request.read({"type": "message_delta", "usage": last | {"output_tokens": 7}})
    assert request.answer.usage == usage


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


BY_URL = {"type": "document", "source": {"type": "url", "url": LINK}}
WAYS_OUT = [
    (MESSAGES, {"tools": [{"type": "web_search_20250305"}]}),
    (MESSAGES, {"tools": [{"type": "web_fetch_20250910"}]}),
    (MESSAGES, {"mcp_servers": [{"url": LINK}]}),
    (MESSAGES, {"messages": user(BY_URL)}),
    (MESSAGES, {"messages": user({"type": "tool_result", "content": [BY_URL]})}),
    (RESPONSES, {"tools": [{"type": "web_search_preview"}]}),
    (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
    (RESPONSES, {"input": user({"type": "input_file", "file_url": LINK})}),
    (RESPONSES, {"input": [{"type": "function_call_output", "output": [{"image_url": LINK}]}]}),
    (CHAT, {"web_search_options": {}}),
    (CHAT, {"plugins": [{"id": "web"}]}),
    (CHAT, {"messages": user({"image_url": {"url": LINK}})}),
    (CHAT, {"messages": user({"image_url": LINK})}),
    (CHAT, {"messages": user({"file": {"file_data": LINK}})}),
    (GEMINI, {"tools": [{"googleSearch": {}}]}),
    (GEMINI, {"tools": {"url_context": {}}}),
    (GEMINI, {"contents": [{"parts": [{"file_data": {"file_uri": LINK}}]}]}),
]


@pytest.mark.parametrize(("path", "body"), WAYS_OUT)
def test_the_provider_is_no_way_to_the_internet_without_web_search(path, body):
    assert "may not reach the internet" in rules().objection(request_of(path, **body))
    assert rules(web_search=True).objection(request_of(path, **body)) is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (MESSAGES, {"tools": [{"type": "advisor_20260301", "model": "big"}]}),
        (RESPONSES, {"background": True}),
        (RESPONSES, {"tools": [{"type": "code_interpreter"}]}),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (CHAT, {"model": "m:online"}),
    ],
)
def test_what_cannot_be_counted_is_refused_even_with_web_search(path, body):
    assert rules(web_search=True).objection(request_of(path, **body))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            MESSAGES,
            {"tools": [{"name": "web_search"}], "messages": user({"type": "tool_use", "input": BY_URL})},
        ),
        (RESPONSES, {"input": user({"text": LINK}, {"image_url": "data:image/png;base64,AA"})}),
        (
            CHAT,
            {"messages": user({"image_url": {"url": "data:image/png;base64,AA"}}), "enable_search": False},
        ),
        (GEMINI, {"tools": [{"function_declarations": [{"name": "googleSearch"}]}]}),
    ],
)
def test_what_only_looks_like_a_way_out_passes(path, body):
    assert rules().objection(request_of(path, **body)) is None


@pytest.mark.parametrize("path", STREAMS)
def test_the_agents_settings_reach_every_protocol(path):
    rules(temperature=0, context_window=8192).apply(request := request_of(path))
    sent = json.loads(request.content)
    assert request.output_limit == 2048 and sent.get("generationConfig", sent)["temperature"] == 0
    rules(max_output=4000).apply(request)
    assert request.output_limit == 2048


@pytest.mark.parametrize(("path", "field"), [(MESSAGES, "fallbacks"), (CHAT, "models")])
def test_no_other_model_may_step_in(path, field):
    rules().apply(request := request_of(path, **{field: ["big"]}))
    assert json.loads(request.content) == {"model": "m"}


def said(message, **fields):
    return json.dumps({"error": {"message": message} | fields})


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (400, said("Your credit balance is too low to access the Anthropic API."), "billing"),
        (400, said("You have reached your specified API usage limits. You will regain access"), "billing"),
        (402, "", "billing"),
        (403, said("Key limit exceeded: spend limit"), "billing"),
        (429, said("You exceeded your current quota", code="insufficient_quota"), "billing"),
        (
            429,
            said("You exceeded your current quota, please check your plan and billing details."),
            "rate_limit",
        ),
        (429, said("Quota exceeded", details=[{"quotaId": "RequestsPerDayPerProject"}]), "usage_limit"),
        (429, said("Limit", type="usage_limit_reached"), "usage_limit"),
        (429, said("Limit reached: maximum context length per minute"), "rate_limit"),
        (429, said("Request too large for gpt-5.5 on tokens per min"), "context_full"),
        (500, said("image input is not supported - hint: provide the mmproj"), "rejected"),
        (404, said("No endpoints found that support image input"), "rejected"),
        (400, said("API key not valid. Please pass a valid API key."), "auth"),
        (401, "<html>", "auth"),
        (400, said("Invalid prompt: flagged", code="invalid_prompt"), "refused"),
        (400, said("prompt is too long: 250000 tokens > 200000 maximum"), "context_full"),
        (
            400,
            said("request exceeds the available context size", type="exceed_context_size_error"),
            "context_full",
        ),
        (400, json.dumps({"message": "This model's maximum context length is 8 tokens."}), "context_full"),
        (
            400,
            json.dumps([json.loads(said("The input token count (9) exceeds the maximum"))]),
            "context_full",
        ),
        (413, "<html>", "context_full"),
        (400, said("messages.3.content.0: Invalid `signature` in `thinking` block"), "rejected"),
        (400, said("Validation failed. " + "x" * 300 + "the agent wrote: credit balance"), "rejected"),
        (404, "", "unknown_model"),
        (308, "", "unknown_model"),
        (503, said("invalid api key, says the agent"), "outage"),
        (529, "[" * 10**5, "outage"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_failure_is_classified_by_its_status_first(status, text, kind):
    assert failures.of_response(status, {}, text).kind == kind


def test_when_a_limit_ends():
    now = int(time.time())
    subscription = {"anthropic-ratelimit-unified-status": "rejected"}
    subscription["anthropic-ratelimit-unified-reset"] = str(now + 600)
    date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(now + 600))
    for headers, text in (
        (subscription, ""),
        ({"retry-after": "600"}, ""),
        ({"retry-after": date}, ""),
        ({}, said("Limit", resets_at=now + 600)),
        ({}, said("Limit", details=[{"retryDelay": "600s"}])),
    ):
        assert failures.of_response(429, headers, text).resets_at == pytest.approx(now + 600, abs=30)
    assert failures.of_response(429, subscription, "").kind == "usage_limit"
    assert failures.of_response(429, {"retry-after": "soon"}, "").resets_at is None
