"""The gateway's server: who may use it, what passes, what it counts, and when it ends a turn."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.gateway import TOOLS, Reply, error, events, message, rig, whole
from support.project import KEY, wait_for

from sciworld_lib.config.budget import Budget
from sciworld_lib.gateway import server
from sciworld_lib.records.turns import Usage

CHAT = "/v1/chat/completions"
WORKING = {"tools": TOOLS, "messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}
PRICE = {"input": 0, "output": 1000}


def completion(usage=True):
    chunks = [{"choices": [{"delta": {"content": "Hello"}, "finish_reason": "stop"}]}]
    chunks += [{"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}] * usage
    return Reply([*events(*chunks), b"data: [DONE]\n\n"])


def test_a_request_and_its_answer_pass_unchanged_but_for_the_key():
    reply = message()
    reply.headers |= {"request-id": "r1", "set-cookie": "account=1"}
    content = b'{ "model":"claude-opus-4-6",  "stream":true, "messages":[], "x":"\\u00e9"}'
    with rig(reply) as one:
        token = one.gateway.ticket.token
        headers = {"x-api-key": token, "authorization": f"Bearer {token}", "anthropic-beta": "a,b"}
        answer = one.ask(content, "/v1/messages?beta=true", headers)
    [sent] = one.requests
    assert (sent.path, sent.content) == ("/v1/messages?beta=true", content)
    assert (sent.headers["x-api-key"], sent.headers["anthropic-beta"]) == (KEY, "a,b")
    assert token not in str(sent.headers)
    assert answer.content == b"".join(reply.chunks)
    assert (answer.headers["request-id"], answer.headers["set-cookie"]) == ("r1", None)
    assert one.usage == Usage(100, 7, requests=1, usd=pytest.approx(675e-6)) and one.estimates == 0


def test_a_token_in_the_query_stays_behind():
    answer = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 5}}
    path = "/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse"
    with rig(Reply(events(answer)), model="gemini-2.5-pro") as one:
        assert one.ask(b"{}", f"{path}&key={one.gateway.ticket.token}", {}).status == 200
    assert (one.requests[0].path, one.requests[0].headers["x-goog-api-key"]) == (path, KEY)


def test_each_piece_passes_before_the_next_has_come():
    reply = message()
    reply.chunks.insert(1, 2.0)
    with rig(reply) as one:
        response = one.send().getresponse()
        assert response.read1() == reply.chunks[0]
        wait_for(lambda: one.usage.requests)
        assert (one.usage.input, one.estimates) == (100, 1)
        response.read()
    assert (one.usage.output, one.estimates) == (7, 0)


def test_only_its_own_token_and_only_model_requests_are_taken():
    with rig(message()) as other, rig(message()) as one:
        for headers in ({}, {"x-api-key": KEY}, {"x-api-key": other.gateway.ticket.token}, {"api-key": "é"}):
            assert one.ask(headers=headers).status == 401
        for path in ("/v1/files", "/v1/messages/batches", "/v1/messages/../files", "//host/v1/messages/x"):
            assert one.ask(path=path).status == 404
        assert one.ask(method="GET").status == 404
        assert [one.ask(body).status for body in (b"", b"[]", b"\xff", b"[" * 10**5)] == [400] * 4
        refused = one.ask({"model": "claude-opus-5"})
    assert one.requests == [] and b"may ask only claude-opus-4-6" in refused.content
    assert one.monitor.last_failure.kind == "unknown_model"


def test_a_helper_model_is_priced_by_itself_and_its_failure_is_not_the_turns():
    helper = {"model": "claude-haiku-4-5"}
    with rig(message(model=helper["model"]), error(401, "no"), helpers=("claude-haiku-*",)) as one:
        assert [one.ask(helper).status for _ in range(2)] == [200, 401]
    assert one.usage.usd == pytest.approx(135e-6)
    assert (one.monitor.ending, one.monitor.last_failure, one.monitor.models) == (None, None, set())


def test_the_model_that_answered_is_named_and_priced():
    with rig(message(model="claude-sonnet-4-6")) as one:
        one.ask()
    assert one.monitor.models == {"claude-sonnet-4-6"} and one.usage.usd == pytest.approx(405e-6)
    assert one.journal[-1]["served_by"] == "claude-sonnet-4-6"


def test_a_quoted_key_does_not_reach_the_agent():
    with rig(error(401, f"{KEY} is wrong")) as one:
        assert KEY.encode() not in one.ask().content
    assert one.monitor.ending.kind == "auth" and KEY not in one.monitor.ending.reason


def test_a_redirect_is_not_followed():
    with rig(Reply([], 307, {"location": "/v1/messages?again"})) as one:
        assert one.ask().headers["location"] is None
    assert len(one.requests) == 1


def test_a_chat_stream_is_counted_without_the_agent_seeing_the_count():
    def script(request):
        return completion(request.body["stream_options"]["include_usage"])

    with rig(script, model="lab/m", price=PRICE) as one:
        assert one.ask(path=CHAT).content == b"".join(completion(usage=False).chunks)
        asked = {"stream_options": {"include_usage": True}}
        assert one.ask(asked, CHAT).content == b"".join(completion().chunks)
    assert (one.usage.tokens, one.estimates) == (214, 0)


def test_a_server_that_gives_no_count_gets_an_estimate():
    with rig(completion(usage=False), model="lab/m", price=PRICE) as one:
        one.ask({"messages": [{"content": "word " * 800}]}, CHAT)
    assert 1000 < one.usage.input < 1100 and one.estimates == 1 and one.monitor.last_failure is None


def test_an_answer_is_counted_exactly_although_the_agent_is_gone():
    reply = message(output=500)
    reply.chunks.insert(1, 0.5)
    with rig(reply) as one:
        connection = one.send()
        connection.getresponse().read1()
        connection.close()
    assert (one.usage.output, one.estimates) == (500, 0)


def test_an_endless_answer_that_nobody_waits_for_is_cut(monkeypatch):
    monkeypatch.setattr(server, "_DRAINING_SECONDS", 0.1)
    reply = message("x" * 4000)
    reply.chunks.insert(3, 30.0)
    with rig(reply) as one:
        one.send().getresponse()
        wait_for(lambda: one.monitor.progress >= 3)
    assert (one.usage.input, one.usage.output, one.usage.requests, one.estimates) == (100, 1000, 1, 1)


@pytest.mark.parametrize(
    "end", [[None], [], events({"type": "error", "error": {"type": "overloaded_error"}})]
)
def test_streams_that_break_off_are_estimated_and_soon_end_the_turn(end):
    with rig(Reply([*message("x" * 400).chunks[:3], *end])) as one:
        answers = [one.ask() for _ in range(7)]
    assert (answers[0].content is None) == (end == [None])
    assert (len(one.requests), one.estimates, one.usage.output) == (5, 5, 500)
    assert one.monitor.ending.kind == "outage" and one.journal[-1]["is_estimate"]


def test_a_passing_failure_is_waited_out_inside_the_request():
    with rig(error(529, "Overloaded"), error(429, "Slow down", retry_after="1"), message()) as one:
        began = time.monotonic()
        connection = one.send()
        wait_for(lambda: one.monitor.is_waiting)
        assert connection.getresponse().status == 200 and time.monotonic() - began >= 1
    assert (one.usage.requests, one.monitor.last_failure, one.monitor.ending) == (1, None, None)


@pytest.mark.parametrize(
    ("reply", "kind", "tries"),
    [
        (error(500, "Oops"), "outage", 7),
        (error(429, "Slow down", retry_after="3600"), "rate_limit", 1),
        (error(402, "Pay"), "billing", 1),
        (error(400, "Bad block"), "rejected", 5),
        (message(stop="refusal"), "refused", 5),
        (message(stop="max_tokens"), "cut_off", 5),
        (whole({"hello": "world"}), "outage", 5),
    ],
)
def test_a_lasting_failure_ends_the_turn_and_nothing_more_is_sent(reply, kind, tries):
    with rig(reply) as one:
        for _ in range(8):
            one.ask({"tools": TOOLS})
    assert (one.monitor.ending.kind, len(one.requests)) == (kind, tries)


def test_a_short_answer_that_was_asked_for_is_no_failure():
    with rig(message(stop="max_tokens")) as one:
        assert [one.ask().status for _ in range(8)] == [200] * 8
    assert one.monitor.last_failure is None


def test_summaries_between_overflows_do_not_keep_a_turn_alive():
    with rig(lambda request: error(413, "Big") if "tools" in request.body else message()) as one:
        for _ in range(8):
            one.ask({"tools": TOOLS})
            one.ask()
    assert (one.monitor.ending.kind, one.usage.requests) == ("context_full", 4)


def test_a_server_that_does_not_answer_in_time_or_at_all():
    with rig(lambda _: time.sleep(1) or message(), message(), request_timeout=0.2) as one:
        assert one.ask().status == 200
    assert "within `request_timeout`" in one.notes[0] and one.usage.requests == 1


def test_a_prompt_that_fits_is_not_refused_for_its_limit_on_output():
    def script(request):
        is_over = request.body.get("max_tokens", 0) + 8235 > 32768
        return error(400, "This model's maximum context length is 32768 tokens") if is_over else completion()

    with rig(script, model="lab/m", price=PRICE) as one:
        assert one.ask({"max_tokens": 32000}, CHAT).status == 200


@pytest.mark.parametrize(
    "budget", [Budget(usd=0.02), Budget(tokens=3000), Budget(fresh_tokens=300), Budget(requests=3)]
)
def test_a_cap_is_passed_by_one_request_at_most_however_many_come_at_once(budget):
    reply = message(cache_read_input_tokens=1000)
    reply.chunks.insert(0, 0.05)
    body = {"messages": [{"content": "x" * 4000}]}
    with rig(reply, budget=budget, price=PRICE) as one, ThreadPoolExecutor(12) as pool:
        statuses = sorted(pool.map(lambda _: one.ask(body).status, range(12)))
    assert statuses == [200] * 3 + [402] * 9 and one.monitor.ending.kind == "out_of_budget"


def test_requests_far_from_a_cap_do_not_wait_for_each_other():
    with rig(lambda _: wait_for(lambda: len(one.requests) == 4, 20) and message()) as one:
        connections = [one.send() for _ in range(4)]
        assert [connection.getresponse().status for connection in connections] == [200] * 4


@pytest.mark.parametrize(("budget", "requests"), [(Budget(), 2), (Budget(hours=1), 4), (Budget(usd=200), 4)])
def test_a_run_without_a_cap_on_money_or_time_pauses(budget, requests):
    with rig(message(output=50_000), budget=budget, price=PRICE) as one:
        for _ in range(4):
            one.ask()
    assert len(one.requests) == requests
    assert requests == 4 or "paused at $100. To go on, set budget.run.usd" in one.monitor.ending.reason


@pytest.mark.parametrize(("different", "requests"), [(1, 30), (2, 30), (4, 40)])
def test_a_tight_loop_ends_the_turn(different, requests):
    with rig(lambda _: message(command=f"ls {len(one.requests) % different}")) as one:
        for _ in range(40):
            one.ask(WORKING)
    assert len(one.requests) == requests
    assert requests == 40 or one.monitor.ending.kind == "looped"


def test_looking_at_an_experiment_now_and_then_is_no_loop(monkeypatch):
    monkeypatch.setattr("sciworld_lib.gateway.monitor._LOOP_SECONDS", 0.01)
    with rig(message(command="sleep 60; tail log")) as one:
        for _ in range(35):
            one.ask(WORKING)
            time.sleep(0.02)
    assert one.monitor.ending is None


def test_separate_questions_that_get_one_answer_are_no_loop():
    with rig(message(command="yes")) as one:
        assert [one.ask({"tools": TOOLS}).status for _ in range(35)] == [200] * 35


def test_a_limit_inside_a_stream_costs_nothing_and_hides_a_quoted_key():
    failed = {
        "type": "response.failed",
        "response": {"error": {"code": "rate_limit_exceeded", "message": KEY}},
    }
    with rig(Reply(events({"type": "response.created", "response": {}}, failed)), model="gpt-5.5") as one:
        assert KEY.encode() not in one.ask(path="/v1/responses").content
    assert (one.usage, one.monitor.last_failure.kind) == (Usage(), "rate_limit")


def test_a_request_that_is_not_streamed_counts_although_it_is_given_up():
    blank = Reply([b" ", 30.0], headers={"content-type": "application/json"})
    for reply in (blank, lambda _: time.sleep(1) or blank):
        with rig(reply, budget=Budget(requests=2), request_timeout=0.2) as one:
            assert [one.ask({"stream": False}).status for _ in range(3)][-1] == 402
        assert (len(one.requests), one.usage.requests, one.estimates) == (2, 2, 2)


def test_a_silent_provider_is_blamed_when_the_agent_hangs_up(monkeypatch):
    monkeypatch.setattr(server, "_DRAINING_SECONDS", 0.1)
    with rig(Reply([30.0])) as one:
        connection = one.send()
        wait_for(lambda: one.requests)
        connection.close()
        assert wait_for(lambda: one.monitor.last_failure).kind == "outage"


def test_an_earlier_requests_answer_does_not_undo_a_failure():
    slow = message()
    slow.chunks.insert(1, 0.5)
    with rig(slow, Reply([*slow.chunks[:1], None]), message()) as one:
        first = one.send().getresponse()
        one.ask()
        first.read()
        assert one.monitor.last_failure.kind == "outage"
        one.ask()
    assert one.monitor.last_failure is None


def test_the_time_of_a_try_that_fails_is_given_back():
    with rig(lambda _: time.sleep(0.3) or error(504, "Timeout"), message()) as one:
        one.ask()
    assert one.monitor.lost_seconds >= 0.3


def test_counting_tokens_is_free():
    with rig(whole({"input_tokens": 5}), budget=Budget(requests=1)) as one:
        answers = [one.ask(path="/v1/messages/count_tokens") for _ in range(3)]
    assert [json.loads(answer.content) for answer in answers] == [{"input_tokens": 5}] * 3
    assert (one.usage, one.monitor.last_failure) == (Usage(), None)


def test_nothing_more_is_sent_once_the_journal_fails():
    def full(_):
        raise OSError("No space left on device")

    with rig(message()) as one:
        one.meter._save = full
        assert [one.ask().status for _ in range(2)] == [500, 402]
    assert one.requests == [] and isinstance(one.gateway.fault, OSError)
