"""`sw scienceworld` on the real simulator, against a scripted model."""

import itertools
import json
import os
import signal
import socket
import string
import threading
from collections import Counter

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.chat_model import ChatModel, GoldPlayer, turn_of
from support.project import BIN, KEY, is_alive, wait_for
from support.protocols.common import (
    CACHE_READ_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Fail,
    Response,
    Say,
    Stall,
    json_response,
)

from sciworld_lib.errors import UserError
from sciworld_lib.scienceworld import engine, tasks
from sciworld_lib.text import printable
from sciworld_lib.tools.endpoints import Chat, EndpointError, Message, find_endpoint
from sciworld_lib.tools.scienceworld.choosing import choose
from sciworld_lib.tools.scienceworld.prompting import command_in

# On the test bed a missing engine is a failure.
needs_engine = pytest.mark.skipif(
    bool(engine.problem()) and "SCIWORLD_TESTBED" not in os.environ, reason=str(engine.problem())
)
LIFESPAN = ("lifespan-longest-lived", 93)
WRONG = Say("focus on air")


@pytest.fixture(scope="module")
def simulator():
    with engine.Engine() as running:
        yield running


def flags(model, *more):
    return "scienceworld", "--model", "openai:m", "--base-url", f"{model.url}/v1", "--output", "out", *more


def in_turn(*replies):
    waiting = iter(replies)
    return lambda request: next(waiting)


def ask(url, provider="openai", **options):
    keys = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    chat = Chat(find_endpoint(f"{provider}:m", f"{url}/v1", keys), **options)
    return chat.ask("Be brief.", [Message("user", "Hello")], max_tokens=9)


@pytest.fixture
def dead_url():
    """Bound, so that nothing else can take the port, but not listening."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@given(st.sets(st.sampled_from(tasks.TASKS), min_size=1), st.sampled_from(tasks.SPLITS), st.integers(1, 400))
def test_a_limit_spreads_over_the_tasks_and_a_higher_one_only_adds(names, split, limit):
    cases = choose(sorted(names), split, limit)
    sizes = {name: len(tasks.variations(name, split)) for name in names}
    assert len(set(cases)) == len(cases) == min(limit, sum(sizes.values()))
    assert all(case.variation in tasks.variations(case.task, split) for case in cases)
    taken = Counter(case.task for case in cases)
    assert all(taken[name] >= min(sizes[name], max(taken.values()) - 1) for name in names)
    assert choose(sorted(names, reverse=True), split, limit + 7)[: len(cases)] == cases


def test_tasks_are_chosen_by_name_number_pattern_or_episode():
    assert [len(choose([], split, None)) for split in tasks.SPLITS] == [3592, 1796, 1819]
    assert len({tasks.NUMBERS[case.task].split("-")[0] for case in choose([], "test", 10)}) == 10
    chosen = Counter(case.task for case in choose(["boil/22,3-1", "identify-*", "8-2"], "test", None))
    assert chosen == {
        "boil": 1,
        "power-component": 5,
        "identify-life-stages-1": 5,
        "identify-life-stages-2": 4,
    }
    for word, split, advice in (
        ("boyl", "test", "Did you mean boil"),
        ("boil/3", "test", "21 to 29"),
        ("boil", "val", "train, dev, test"),
    ):
        with pytest.raises(UserError, match=advice):
            choose([word], split, None)


@given(
    words=st.lists(st.text(string.ascii_lowercase + string.digits, min_size=1), min_size=1, max_size=6),
    before=st.sampled_from(["", "\n \n", "<think>wait\nor not</think>\n", "hmm\n</think>", "```text\n"]),
    dress=st.sampled_from(["{}", "> {}", "Action: {}", " COMMAND:{} ", "`{}`", "> action: `{}`"]),
    after=st.text(string.ascii_letters + " \n`"),
)
def test_the_command_is_found_however_it_is_dressed(words, before, dress, after):
    command = " ".join(words)
    assert command_in(f"{before}{dress.format(command)}\r\n{after}") == command


@given(st.text(st.characters(exclude_categories=())))
def test_any_reply_gives_one_inert_line_or_nothing(reply):
    command = command_in(reply)
    assert command is None or (command.strip() and [command] == printable(command).splitlines())


@pytest.mark.parametrize("reply", ["", " \n", ">", "```\n```", "<think>focus on air"])
def test_a_reply_can_hold_no_command(reply):
    assert command_in(reply) is None


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_busy_endpoint_is_tried_again(provider):
    with ChatModel(in_turn(Fail("rate_limit"), Fail("overloaded"), Say("Hi"))) as model:
        answer = ask(model.url, provider)
    assert (answer.text, answer.served_by, answer.is_cut_off) == ("Hi", "m", False)
    usage = answer.usage
    assert (usage.input, usage.cache_read, usage.output) == (INPUT_TOKENS, CACHE_READ_TOKENS, OUTPUT_TOKENS)
    assert [request.key for request in model.requests] == [KEY] * 3


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Fail("auth"), "auth"),
        (Fail("billing"), "billing"),
        (Fail("unknown_model"), "unknown_model"),
        (Fail("context"), "context_full"),
        (json_response(400, {"error": {"message": f"\x1b[2Jno {KEY}"}}), "rejected"),
        (json_response(429, {}, {"retry-after": "3600"}), "rate_limit"),
        (json_response(307, {}, {"location": "/v1/messages"}), "malformed"),
        (json_response(200, {"choices": []}), "malformed"),
        (Response(200, "text/html", "<h1>Sign in</h1>"), "malformed"),
    ],
)
def test_what_waiting_cannot_mend_is_asked_once(provider, reply, kind):
    with ChatModel(lambda request: reply) as model, pytest.raises(EndpointError) as raised:
        ask(model.url, provider)
    assert (raised.value.kind, len(model.requests)) == (kind, 1)
    assert KEY not in str(raised.value) and "\x1b" not in str(raised.value)


def test_a_server_on_this_machine_is_reached_without_the_proxy(monkeypatch, dead_url):
    monkeypatch.setenv("http_proxy", dead_url)
    monkeypatch.setenv("no_proxy", "")
    with ChatModel(lambda request: Say("Hi")) as model:
        assert ask(model.url).text == "Hi"


def test_an_endpoint_that_never_answers_is_given_up():
    with ChatModel(lambda request: Stall()) as model, pytest.raises(EndpointError, match="did not answer"):
        ask(model.url, timeout=0.1)


def test_a_model_that_refuses_max_tokens_gets_its_successor():
    refusal = json_response(400, {"error": {"message": "Use 'max_completion_tokens' instead."}})
    with ChatModel(lambda request: refusal if "max_tokens" in request.body else Say("Hi")) as model:
        assert ask(model.url).text == "Hi"
    assert model.requests[-1].body["max_completion_tokens"] == 9


@pytest.mark.parametrize(
    ("name", "url", "key", "advice"),
    [
        ("gpt", None, KEY, "openai:NAME"),
        ("openai:gpt", None, "", "OPENAI_API_KEY is not set"),
        ("openai:gpt", None, f"{KEY}\nmore", "Copy it again"),
        ("openai:gpt", "localhost:8000", KEY, "base URL"),
        ("openai:gpt", f"http://me:{KEY}@localhost/v1", "", "no login"),
    ],
)
def test_a_mistake_in_the_endpoint_is_named(name, url, key, advice):
    with pytest.raises(UserError, match=advice) as raised:
        find_endpoint(name, url, {"OPENAI_API_KEY": key})
    assert KEY not in str(raised.value)


@needs_engine
def test_the_table_of_tasks_is_the_simulators(simulator):
    server = simulator._server
    assert set(server.getTaskNames()) == set(tasks.TASKS)
    for task in tasks.TASKS:
        simulator.begin(task, 0)
        splits = server.getVariationsTrain(), server.getVariationsDev(), server.getVariationsTest()
        for split, theirs in zip(tasks.SPLITS, splits, strict=True):
            assert theirs.toString() == str(list(tasks.variations(task, split)))


@needs_engine
def test_resetting_the_task_gives_nothing_back(simulator):
    failed = engine.Episode(simulator, *LIFESPAN)
    for command in ("focus on air", "reset task", "look around"):
        failed.act(command)
    assert (failed.raw_score, failed.score, failed.steps, failed.ending) == (-100, 0, 1, "failed")
    late = engine.Episode(simulator, *LIFESPAN, steps=20)
    for command in ("wait", "reset task", "wait"):
        late.act(command)
    assert late.ending == "out_of_moves"


@needs_engine
def test_the_simulators_own_failure_is_no_score(simulator):
    with pytest.raises(engine.EngineError, match="no variation 30"):
        simulator.begin("boil", 30)
    episode = engine.Episode(simulator, *LIFESPAN)
    simulator._world.setErrorState("java.lang.StackOverflowError")
    with pytest.raises(engine.EngineError, match="StackOverflowError"):
        episode.act("look around")


@needs_engine
def test_the_gateway_needs_its_token(simulator):
    from py4j.java_gateway import GatewayParameters, JavaGateway
    from py4j.protocol import Py4JError

    stranger = JavaGateway(gateway_parameters=GatewayParameters(port=simulator._server._gateway_client.port))
    with pytest.raises(Py4JError):
        stranger.jvm.java.lang.System.currentTimeMillis()
    stranger.close()


@needs_engine
def test_gold_paths_score_100(project, simulator):
    names = "3-1,4-2,6-2,7-3"
    (project.folder / ".env").write_text(f"ANTHROPIC_API_KEY={KEY}\n")
    with ChatModel(GoldPlayer(simulator, choose([names], "test", 4))) as model:
        command = "scienceworld", "--model", "anthropic:m", "--base-url", model.url
        result = project.sw_json(*command, "--task", names, "--limit", 4, "--concurrency", 2)
    assert (result["score"], result["pass_rate"], any(result["failure_counts"].values())) == (1, 1, False)
    assert [episode["raw_score"] for episode in result["episodes"]] == [100] * 4
    assert [task["number"] for task in result["tasks"]] == names.split(",")
    assert result["usage"]["output"] == OUTPUT_TOKENS * len(model.requests)
    assert {request.key for request in model.requests} == {KEY}
    assert not project.files_holding(KEY, "results")
    folder = project.folder / "results/scienceworld/anthropic-m"
    assert json.loads((folder / "result.json").read_text()) == result
    assert len((folder / "episodes.tsv").read_text().splitlines()) == 5


@needs_engine
def test_each_failure_has_one_tag_and_only_errors_are_played_again(project):
    cases = choose(["7-1"], "test", 5)
    halfway = Say("teleport to outside")
    nonsense = json_response(400, {"error": {"message": "\x1b]0;title\x07filtered"}})
    episodes = [WRONG], [halfway, *[Say("")] * 11], [halfway, Say("wait"), Say("wait")], [nonsense], [None]
    replies = in_turn(*itertools.chain(*episodes), WRONG, WRONG)

    def script(request):
        if not (reply := replies(request)):
            [jvm] = psutil.Process(call.pid).children()
            jvm.kill()
            wait_for(lambda: not is_alive(jvm.pid))
        return reply or Say("inventory")

    with ChatModel(script) as model:
        command = flags(model, "--task", "7-1", "--limit", "5", "--steps", "12", "--concurrency", "1")
        command += "--simplifications", "teleportAction"
        call = project.spawn(BIN / "sw", *command)
        output = project.finish(call, 1)
        first = json.loads((project.folder / "out/result.json").read_text())
        second = project.sw_json(*command)
        refusal = project.sw(*command, "--steps", "13", status=1)

    assert [(e["failure"], e["ending"], e["raw_score"]) for e in first["episodes"]] == [
        ("WRONG_ANSWER", "failed", -100),
        ("TIMEOUT", "out_of_steps", 50),
        ("TIMEOUT", "out_of_moves", 50),
        ("ADAPTER_ERROR", "rejected", None),
        ("HARNESS_ERROR", "engine", None),
    ]
    assert first["failure_counts"] == {
        "TIMEOUT": 2,
        "WRONG_ANSWER": 1,
        "ADAPTER_ERROR": 1,
        "HARNESS_ERROR": 1,
    }
    assert (first["score"], first["pass_rate"]) == (pytest.approx(1 / 3), 0)
    assert "covers only 3 of 5" in output and "Replies with no command" in output
    assert "\x1b" not in output and "Traceback" not in output
    assert second["episodes"][:3] == first["episodes"][:3]
    assert (second["score"], second["failure_counts"]["WRONG_ANSWER"]) == (pytest.approx(1 / 5), 3)
    assert second["usage"]["requests"] == len(model.requests) - 1
    assert "steps was 12 and is now 13" in refusal
    [turn] = json.loads((project.folder / f"out/episodes/{cases[0]}.json").read_text())["transcript"]
    assert (turn["command"], turn["observation"]) == ("focus on air", "You focus on the air.")


@needs_engine
@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_an_interrupted_run_leaves_no_jvm_and_repeats_nothing(project, ending, status):
    stalled = threading.Event()

    def script(request):
        if len(model.requests) != 3:
            return WRONG
        stalled.set()
        return Stall()

    with ChatModel(script) as model:
        command = flags(model, "--task", "7-1", "--limit", "4", "--concurrency", "1")
        call = project.spawn(BIN / "sw", *command)
        wait_for(stalled.is_set)
        [jvm] = psutil.Process(call.pid).children()
        assert "-Xmx512m" in jvm.cmdline()
        if ending == signal.SIGKILL:
            assert f"in use by process {call.pid}" in project.sw(*command, status=1)
        call.send_signal(ending)
        assert "Traceback" not in project.finish(call, status)
        wait_for(lambda: not is_alive(jvm.pid), 60)
        result = project.sw_json(*command)
    assert (result["n_scored"], len(model.requests)) == (4, 5)
    assert all(turn_of(request) == 0 for request in model.requests)


@needs_engine
def test_a_dead_endpoint_stops_the_run_with_no_score(project, dead_url):
    command = "scienceworld", "--model", "openai:m", "--output", "out", "--concurrency", 1
    result = project.sw_json(*command, "--base-url", dead_url, status=1)
    assert (result["score"], result["pass_rate"], result["n_pending"]) == (None, None, 1818)
    assert result["failure_counts"]["ADAPTER_ERROR"] == 1 and "Connection refused" in result["stopped"]

    # With nothing scored, the folder takes other settings.
    with ChatModel(lambda request: json_response(400, {"error": {"message": "No."}})) as model:
        output = project.sw(*command, "--base-url", f"{model.url}/v1", "--task", "7-1", status=1)
    assert "No score" in output and "5 errors in a row" in output
    assert len(model.requests) == 5


@needs_engine
def test_missing_or_broken_java_gives_no_score(project, dead_url):
    command = "scienceworld", "--model", "openai:m", "--base-url", dead_url, "--concurrency", 1
    project.add_program("java", "echo 'Could not reserve enough space' >&2; exit 1")
    result = project.sw_json(*command, status=1)
    assert (result["score"], result["failure_counts"]["HARNESS_ERROR"]) == (None, 1)
    assert "Could not reserve" in result["stopped"]
    assert "Could not reserve" in project.sw("scienceworld", "--list", status=1)
    project.env["PATH"] = str(project.home)
    assert "needs Java" in project.sw(*command, status=1)


@needs_engine
def test_listing_needs_no_model_and_writes_nothing(project):
    before = project.contents()
    listed = project.sw_json("scienceworld", "--list", "--limit", 30)
    assert sorted(case["task"] for case in listed) == sorted(tasks.TASKS)
    assert project.contents() == before
