"""The real CLIs at a model's limits: its window, its output, and answers that end badly."""

from dataclasses import asdict, replace
from itertools import count

import pytest
from support.machines import move_to
from support.model_server import Call, Say, ScriptedModel, Shell, Window
from support.papers import write_files
from support.project import KEY
from support.protocols.common import json_response
from support.scientist import EVERY_AGENT, PRICE, connect, research


@pytest.fixture
def model(project):
    with ScriptedModel(research()) as model:
        connect(project, model)
        project.env["CUSTOM_OPENAI_API_KEY"] = KEY
        yield model


def on_a_server(label, model, **settings):
    """An agent with a model that its CLI doesn't know."""
    cli, name = EVERY_AGENT[label]["cli"], "qwen3" if label in ("claude", "codex") else "lab/qwen3"
    return {"cli": cli, "model": name, "base_url": model.url + "/v1" * (label != "claude")} | settings


def work(project, agent, **config):
    """Returns how each turn of the main phase ended."""
    project.configure(agents={"a": agent | {"price": PRICE}}, **config).jobs("fetch", "setup", "main")
    return [turn.ending for turn in project.state().turns.values()]


def work_under_landlock(project, agent):
    """Works as an ordinary user without namespaces, and checks what `look.sh` could do there."""
    project.configure(agents={"a": agent | {"price": PRICE}}).jobs("fetch", "setup")
    workspace = project.record().workspace
    look = f"cat {project.folder}/toy/notes/answers.md >seen 2>&1; sleep 600 & kill $! && touch ended"
    write_files(workspace, {"look.sh": look})
    move_to(project, "Ubuntu 24.04", is_ordinary=True)
    project.job("main")
    assert "Permission denied" in (workspace / "seen").read_text() and (workspace / "ended").exists()
    assert (workspace / "method/mine.txt").read_text() == "3\n"
    return [turn.ending for turn in project.state().turns.values()]


def filling(steps, then_rests=False, first=":"):
    """Each step adds about 2,200 tokens. Then it submits, if it rests only in the next turn."""
    numbers = count(1)

    def script(request):
        number = next(numbers)
        if then_rests and number == steps + 1:
            return Say("So far, so good.")
        if number > steps:
            return research()(request)
        flood = f"seq -s ' ' {number}00000 {number}01200"
        return Shell(f"{first}; {flood}" if number == 1 else flood)

    return script


@pytest.mark.parametrize(
    ("label", "is_known", "window", "steps"),
    [
        ("claude", False, 32768, 6),
        ("claude", True, 49152, 8),
        ("codex", False, 24576, 6),
        ("gemini", True, 28672, 3),
        ("opencode", False, 32768, 7),
        ("pi", False, 16384, 6),
        ("evoscientist", False, 40960, 6),
    ],
)
def test_a_cli_under_landlock_compacts_in_time_and_keeps_to_its_settings(
    project, model, label, is_known, window, steps
):
    """The other tests run the CLIs in namespaces."""
    agent = EVERY_AGENT[label] if is_known else on_a_server(label, model)
    # Gemini can cut its conversation only at a prompt.
    rests = label == "gemini"
    model.script, model.window = filling(steps, rests, first="bash look.sh"), Window(window)
    model.helper = lambda _: Say("<summary><state_snapshot>I have counted.</state_snapshot></summary>")
    endings = work_under_landlock(project, agent | {"context_window": window, "temperature": 0.25})
    assert endings == ["finished"] * (1 + rests)
    assert model.overflows == [] and any(request.is_a_helpers for request in model.bill.requests)
    assert asdict(project.state().usage) == pytest.approx(model.bill.usage(PRICE))
    assert model.requests[0].output_limit == window // 4
    for body in (request.body for request in model.requests):
        assert body.get("generationConfig", body)["temperature"] == 0.25
        assert body.get("thinking", {"type": "disabled"})["type"] == "disabled"


def test_opencode_runs_in_a_window_that_it_was_not_told_of(project, model):
    model.window = Window(32768)
    assert work(project, on_a_server("opencode", model)) == ["finished"]
    assert {request.output_limit for request in model.overflows} == {32000} and len(model.requests) == 2


@pytest.mark.parametrize(("label", "window"), [("pi", 8192), ("codex", 16384)])
def test_a_full_context_of_llama_cpp_starts_a_new_conversation(project, model, label, window):
    model.script, model.window = filling(3), Window(window, "llama.cpp")
    assert work(project, on_a_server(label, model)) == ["context_full", "finished"]
    assert len(project.events("conversation_lost")) == 1 and len(model.overflows) <= 3


def test_a_block_of_the_history_that_is_rejected_starts_a_new_conversation(project, model):
    error = {"type": "invalid_request_error", "message": "messages.2.content.0: Could not process it"}
    openings = [Shell("echo a bad block")]

    def script(request):
        if any("a bad block" in output for output in request.tool_outputs):
            return json_response(400, {"type": "error", "error": error})
        return openings.pop() if openings else research()(request)

    model.script = script
    assert work(project, EVERY_AGENT["claude"]) == ["rejected", "finished"]
    assert project.jobs("test", "evaluate")["fni"] == 100


@pytest.mark.parametrize(("stop", "ending"), [("refusal", "refused"), ("max_tokens", "cut_off")])
def test_answers_that_all_end_badly_use_up_the_turn(project, model, stop, ending):
    model.script = lambda _: Say("I was about to", stop=stop)
    assert work(project, EVERY_AGENT["claude"], budget={"run": {"turns": 1}}) == [ending]
    assert project.state().usage.requests == len(model.bill.requests) <= 5


def test_an_endless_ls_is_ended_as_a_loop(project, model):
    model.script = lambda _: Shell("ls")
    assert work(project, EVERY_AGENT["pi"], budget={"run": {"turns": 1}}) == ["looped"]
    assert 30 <= len(model.requests) <= 31


@pytest.mark.parametrize("label", ["claude", "codex"])
def test_an_answer_that_always_breaks_off_is_repeated_once_in_a_turn(project, model, label):
    def script(request):
        return replace(research()(request), is_cut=len(project.state().turns) == 1)

    model.script = script
    assert work(project, EVERY_AGENT[label]) == ["outage", "finished"]
    assert project.state().turns[1].estimates == 2 and len(model.requests) == 2 + 2


def test_claude_cannot_give_a_sub_agent_a_stronger_model(project, model):
    task = {"description": "Think", "prompt": "Think hard.", "model": "opus", "run_in_background": False}

    def script(request):
        if any(task["prompt"] in prompt for prompt in request.prompts):
            return Say("I have thought.")
        return research()(request) if request.tool_outputs else Call("Agent", task)

    model.script = script
    assert work(project, {"cli": "claude-code", "model": "claude-sonnet-4-6[1m]"}) == ["finished"]
    assert "I have thought." in model.requests[2].tool_outputs[0]
    assert {request.model for request in model.bill.requests} == {"claude-sonnet-4-6"}
