"""`sw scienceworld` on the real simulator, against a scripted model."""

import itertools
import json
import signal
import threading
from contextlib import nullcontext

import psutil
import pytest
from support.chat_model import ChatModel, GoldPlayer, in_turn, turn_of
from support.project import BIN, KEY, is_alive, wait_for
from support.protocols.common import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Say,
    Stall,
    json_response,
)

from sciworld_lib.extras.scienceworld import benchmark, engine, results, tasks
from sciworld_lib.extras.scienceworld.tasks import choose
from sciworld_lib.gateway.chat import find_endpoint

# On the test bed a missing engine is a failure.
LIFESPAN = ("lifespan-longest-lived", 93)
A_DOLLAR = f"input={1e6 / INPUT_TOKENS},output=0,cache_read=0,cache_write=0"  # This is one answer's price.
WRONG = Say("focus on air")


@pytest.fixture(scope="module")
def simulator():
    with engine.Engine() as running:
        yield running


@pytest.fixture
def play(project, simulator, monkeypatch):
    """Does the work of the command with `flags`, but in this process and on the JVM that is running."""
    monkeypatch.setattr(benchmark, "Engine", lambda: nullcontext(simulator))

    def play(url, *, names=("7-1",), limit=None, usd=None, price=None):
        endpoint = find_endpoint("openai:m", f"{url}/v1", {}, usd=usd, price=price)
        settings = results.Settings("openai:m", endpoint.base_url, "test", 100, "", 1024, None)
        cases = choose(names, "test", limit)
        folder = project.folder / "out"
        return benchmark.run(cases, endpoint, settings, folder, concurrency=1, timeout=300, patience=600)

    return play


def flags(model, *more):
    return "scienceworld", "--model", "openai:m", "--base-url", f"{model.url}/v1", "--output", "out", *more


@pytest.mark.testbed
def test_the_table_of_tasks_is_the_simulators(simulator):
    server = simulator._server
    assert set(server.getTaskNames()) == set(tasks.TASKS)
    for task in tasks.TASKS:
        simulator.begin(task, 0)
        splits = server.getVariationsTrain(), server.getVariationsDev(), server.getVariationsTest()
        for split, theirs in zip(tasks.SPLITS, splits, strict=True):
            assert theirs.toString() == str(list(tasks.variations(task, split)))


@pytest.mark.testbed
def test_resetting_the_task_gives_nothing_back(simulator):
    failed = engine.Episode(simulator, *LIFESPAN)
    for command in ("focus on air", "reset task", "look around"):
        failed.act(command)
    assert (failed.raw_score, failed.score, failed.steps, failed.ending) == (-100, 0, 1, "failed")
    late = engine.Episode(simulator, *LIFESPAN, steps=20)
    for command in ("wait", "reset task", "wait"):
        late.act(command)
    assert late.ending == "out_of_moves"


@pytest.mark.testbed
def test_the_simulators_own_failure_is_no_score(simulator):
    with pytest.raises(engine.EngineError, match="no variation 30"):
        simulator.begin("boil", 30)
    episode = engine.Episode(simulator, *LIFESPAN)
    simulator._world.setErrorState("java.lang.StackOverflowError")
    with pytest.raises(engine.EngineError, match="StackOverflowError"):
        episode.act("look around")


@pytest.mark.testbed
def test_the_gateway_needs_its_token(simulator):
    from py4j.java_gateway import GatewayParameters, JavaGateway
    from py4j.protocol import Py4JError

    stranger = JavaGateway(gateway_parameters=GatewayParameters(port=simulator._server._gateway_client.port))
    with pytest.raises(Py4JError):
        stranger.jvm.java.lang.System.currentTimeMillis()
    stranger.close()


@pytest.mark.testbed
def test_gold_paths_score_100(project, simulator):
    names = "3-1,4-2,6-2,7-3"
    (project.folder / ".env").write_text(f"ANTHROPIC_API_KEY={KEY}\n")
    with ChatModel(GoldPlayer(simulator, choose([names], "test", 4))) as model:
        command = "scienceworld", "--model", "anthropic:m", "--base-url", model.url
        command += "--price", A_DOLLAR, "--usd", 1000
        result = project.sw_json(*command, "--task", names, "--limit", 4, "--concurrency", 2)
    assert (result["score"], result["pass_rate"], any(result["failure_counts"].values())) == (1, 1, False)
    assert [episode["raw_score"] for episode in result["episodes"]] == [100] * 4
    assert [task["number"] for task in result["tasks"]] == names.split(",")
    assert result["usage"]["output"] == OUTPUT_TOKENS * len(model.requests)
    assert result["usage"]["usd"] == pytest.approx(len(model.requests))
    assert {request.key for request in model.requests} == {KEY}
    assert not project.files_holding(KEY, "results")
    folder = project.folder / "results/scienceworld/anthropic-m"
    assert json.loads((folder / "result.json").read_text()) == result
    assert len((folder / "episodes.tsv").read_text().splitlines()) == 5


@pytest.mark.testbed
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


@pytest.mark.testbed
@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_an_interrupted_run_leaves_no_jvm_and_repeats_nothing(project, play, ending, status):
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
        result = play(model.url, limit=4)
    assert (result["n_scored"], len(model.requests)) == (4, 5)
    assert all(turn_of(request) == 0 for request in model.requests)


@pytest.mark.testbed
def test_a_cap_leaves_an_episode_without_a_score_and_holds_across_calls(project, play):
    replies = in_turn(WRONG, Say("look around"), Say("look around"), WRONG, WRONG)
    with ChatModel(replies) as model:
        command = flags(model, "--task", "7-1", "--limit", 3, "--usd", 3)
        assert "price of openai:m is unknown" in project.sw(*command, status=1)
        first = play(model.url, limit=3, usd=3, price=A_DOLLAR)
        again = project.sw(*command, "--price", A_DOLLAR, status=1)
        assert len(model.requests) == 3
        last = play(model.url, limit=3, usd=10, price=A_DOLLAR)
    assert [(e["score"], e["ending"], e["cost_usd"]) for e in first["episodes"]] == [
        (0, "failed", 1),
        (None, "out_of_budget", 2),
        (None, "pending", 0),
    ]
    assert (first["n_scored"], first["n_errored"], first["n_pending"]) == (1, 0, 2)
    assert "for this output: $3.00" in again and "give a higher --usd" in again
    assert (last["n_scored"], last["usage"]["usd"], last["spent"]["usage"]["usd"]) == (3, 5, 5)


@pytest.mark.testbed
def test_a_dead_endpoint_stops_the_run_with_no_score(play, dead_url, monkeypatch):
    monkeypatch.setattr("sciworld_lib.gateway.chat._PATIENCE_AT_FIRST", 0)
    result = play(dead_url, names=())
    assert (result["score"], result["pass_rate"], result["n_pending"]) == (None, None, 1818)
    assert result["failure_counts"]["ADAPTER_ERROR"] == 1 and "that the server is up" in result["stopped"]

    # With nothing scored, the folder takes other settings.
    with ChatModel(lambda request: json_response(400, {"error": {"message": "No."}})) as model:
        result = play(model.url)
    assert result["score"] is None and "5 errors in a row" in result["stopped"]
    assert len(model.requests) == 5


@pytest.mark.testbed
def test_missing_or_broken_java_gives_no_score(project, dead_url):
    command = "scienceworld", "--model", "openai:m", "--base-url", dead_url, "--concurrency", 1
    project.add_program("java", "echo 'Could not reserve enough space' >&2; exit 1")
    result = project.sw_json(*command, status=1)
    assert (result["score"], result["failure_counts"]["HARNESS_ERROR"]) == (None, 1)
    assert "Could not reserve" in result["stopped"]
    assert "No score" in project.sw(*command, status=1)
    assert "Could not reserve" in project.sw("scienceworld", "--list", status=1)
    project.env["PATH"] = str(project.home)
    assert "needs Java" in project.sw(*command, status=1)


@pytest.mark.testbed
def test_listing_needs_no_model_and_writes_nothing(project):
    before = project.contents()
    listed = project.sw_json("scienceworld", "--list", "--limit", 30)
    assert sorted(case["task"] for case in listed) == sorted(tasks.TASKS)
    assert project.contents() == before
