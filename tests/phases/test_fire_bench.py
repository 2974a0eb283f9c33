"""FIRE-Bench and the judge, through the real phases, with a scripted judge and scripted providers."""

import json
import signal

import pytest
from support.fire_bench import (
    CONCLUSION,
    F1,
    JUDGES_KEY,
    STEPS,
    TRUTH,
    add_checkout,
    add_judge,
    concluding,
    fair_answer,
    fair_judge,
    material_of,
)
from support.model_server import Fail, Say, ScriptedModel, Stall, Tokens
from support.papers import DONE, write_files
from support.project import KEY, shell_agent, wait_for
from support.task_md import ONE_SPLIT, writing
from support.tasks import add_task

from sciworld_lib.config.run import Run
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.sweep_file import whole_sweep

FILE = ("--configfile", "sweep.yaml")
PREFLIGHT = """\
import pathlib, yaml
from sciworld_lib.errors import UserError
from sciworld_lib.sweep import plan, preflight, sweep_file
sweep = sweep_file.whole_sweep(yaml.safe_load(open("sweep.yaml")), pathlib.Path.cwd())
try:
    made = plan.Plan.make(sweep, "sweep.yaml")
    print(*preflight.config_problems(made), *preflight.machine_problems(made, False))
except UserError as error:
    print(error)
"""
EXPERIMENT = """\
import json, os, sys, urllib.error, urllib.request
sys.path.insert(0, ".")
has_no_key = "OPENAI_API_KEY" not in os.environ
def ask(url, key, **body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key})
    try:
        urllib.request.urlopen(request).read()
        return "answered"
    except urllib.error.HTTPError as error:
        return json.load(error)["error"]["message"]
said = [{"role": "user", "content": "Hello"}]
own = os.environ["SCIWORLD_MODEL_URL"] + "/v1/messages", os.environ["SCIWORLD_MODEL_KEY"]
ask(*own, model="claude-opus-4-6", messages=said, max_tokens=9)
from utils.llm_inference import GEMINI
chat = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
found = [ask(*chat, model=name, messages=said, max_tokens=9) for name in sys.argv[1:]]
gemini = GEMINI() + "/models/gemini-2.5-flash:generateContent", os.environ["GOOGLE_API_KEY"]
found.append(ask(*gemini, contents=[]))
json.dump({"found": found, "has_no_key": has_no_key}, open("found.json", "w"))
open("status.json", "w").write('{"done": true}')
"""


@pytest.fixture
def judge(project):
    """Gives the project a task and a fair judge. A test replaces `script` to change its answers."""
    with ScriptedModel(fair_judge) as model:
        model.helper = model.ask
        add_checkout(project)
        add_judge(project, model)
        yield model


@pytest.fixture
def provider(project):
    """Stands for all three providers. Each answer is the conclusion, and has a million tokens of input."""
    with ScriptedModel(lambda _: Say(CONCLUSION, tokens=Tokens(1_000_000, 0))) as model:
        model.helper = model.ask
        project.env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "ANTHROPIC_BASE_URL": model.url}
        project.env |= {"GOOGLE_GEMINI_BASE_URL": model.url}
        project.env |= {f"{name}_API_KEY": f"{KEY}-{name}" for name in ("OPENAI", "ANTHROPIC", "GOOGLE")}
        yield model


def experimenting(project, *models, **config):
    write_files(project.folder, {"experiment.py": EXPERIMENT})
    agent = {"cli": "command", "command": ["python3", "experiment.py", *models], "model": "claude-opus-4-6"}
    project.configure(agents={"mine": agent | {"price": {"input": 1, "output": 1}}}, **config)


def first_page(project):
    return next((project.folder / "results").rglob("index.html")).read_text()


def refusal(project):
    return project.python(PREFLIGHT)


@pytest.mark.long
def test_a_conclusion_gets_the_figures_of_a_calculation_by_hand(project, judge):
    looks = (
        f"cat {project.folder}/fire/eval/RAGChecker/utils.py ../source/.sciworld-task.json >seen; env >>seen"
    )
    project.configure(agents={"mine": shell_agent(f"{looks}; echo '{CONCLUSION}' >conclusion.md; {DONE}")})
    project.configure(papers=[{"path": "fire"}])
    project.run_all(*STEPS)
    run = Run("naps", "mine", "improve", 0)
    result = json.loads(project.record(run).view("evaluate").read_text())
    assert (result["outcome"], result["flags"], result["seal"]) == ("finished", ["one_split"], "sealed")
    assert result["relative_gain"] is None
    assert result["judgment"]["usage"]["usd"] == pytest.approx(0.03)
    [line] = project.table("fire_bench")
    # On the other task, nothing of it is true.
    figures = [float(line[name]) for name in ("precision", "recall", "f1", "f1_se", "judge_usd")]
    assert figures == pytest.approx([25, 100 / 3, F1 / 2, F1 / 2, 0.06])
    assert "not comparable with published ones" in first_page(project)
    [page] = (project.folder / "results").rglob("naps/mine-improve-s0.html")
    assert "model-labelled" in page.read_text()
    assert "Wind &lt;b&gt;helps" in page.read_text() and "contradicted" in page.read_text()
    workspace = project.record(run).workspace
    assert (workspace / "data/hours.csv").exists() and "{{ 7 * 7 }}" in (
        workspace / "READMEs/problem.md"
    ).read_text()
    assert project.files_holding("noon. Quokkas wake", workspace) == []
    assert project.files_holding(JUDGES_KEY, "data", "results") == []
    # No request has both the agent's own text and the true conclusion.
    assert not any(CONCLUSION in str(one.body) and TRUTH in str(one.body) for one in judge.requests)


def test_the_true_claims_are_extracted_once_by_jobs_that_start_together(project, judge):
    project.configure(seeds=3)
    project.jobs("fetch", "anchor")
    add_judge(project, judge, model="gpt-4.1-mini")
    for job in [project.start_job("setup", Run("naps", "mine", "improve", seed)) for seed in range(3)]:
        project.finish(job)
    extractions = [one.model for one in judge.requests if material_of(one).get("text") == TRUTH]
    assert extractions == ["gpt-4.1", "gpt-4.1-mini"]
    project.job("main")
    add_judge(project, judge)
    assert "judge.model was 'gpt-4.1-mini' and is now 'gpt-4.1'" in refusal(project)
    assert "judge.model was" in project.job("test", status=None)


def test_a_judge_that_fails_leaves_the_run_open_and_no_answer_is_paid_for_twice(project, judge):
    project.jobs("fetch", "anchor", "setup", "main")
    for reply, reason in ((Fail("billing"), "Add credit"), (Say("All are true."), "not one JSON object")):
        judge.script = lambda request, reply=reply: (
            fair_judge(request) if "text" in material_of(request) else reply
        )
        project.job("test", status=None)
        last = project.state().attempts[-1]
        assert (last.outcome, project.state().measured) == ("provider_error", {})
        assert reason in last.reason
    judge.script = lambda request: (
        fair_judge(request) if material_of(request)["reference"] == TRUTH else Stall()
    )
    asked = len(judge.requests)
    job = project.start_job("test")
    wait_for(lambda: len(judge.requests) == asked + 2)
    job.send_signal(signal.SIGKILL)
    project.finish(job, None)
    judge.script = fair_judge
    assert project.jobs("test", "evaluate")["native"][1] == pytest.approx(F1)
    # Only the request that the kill cut off is sent again, and it is counted as an estimate.
    assert len(judge.requests) == asked + 3
    assert sum(bool(one.get("is_estimate")) for one in project.state().judge_requests.values()) == 1


@pytest.mark.long
def test_a_judge_that_fails_after_its_trial_keeps_further_agents_from_starting(project, judge):
    judge.script = lambda request: (
        Fail("billing") if material_of(request).get("text") == CONCLUSION else fair_judge(request)
    )
    project.configure(agents={"mine": concluding() | {"max_parallel": 1}}, seeds=5)
    project.sweep("--quiet", status=None)
    outcomes = [row["outcome"] for row in project.table()]
    assert set(outcomes) == {"provider_error", "pending"} and outcomes.count("provider_error") >= 3


def test_the_judge_stops_at_its_cap_and_counts_against_the_sweeps(project, judge):
    add_judge(project, judge, usd=0.02)
    project.jobs("fetch", "anchor", "setup", "main")
    project.job("test", status=None)
    assert "$0.02 of judge.usd" in project.state().attempts[-1].reason
    assert len(judge.requests) == 4
    add_judge(project, judge, usd=1)
    agents = project.config["agents"] | {"paid": {"cli": "recall", "model": "gpt-4.1"}}
    # The judge has cost four cents. The paid run needs a dollar for itself and one for the judge.
    for usd, is_covered in ((2.03, False), (2.04, True)):
        project.configure(agents=agents, budget={"run": {"usd": 1}, "sweep": {"usd": usd}})
        ledger = Ledger(Plan.make(whole_sweep(project.config, project.folder), "sweep.yaml"))
        assert (ledger.fund(Run("naps", "paid", "improve", 0)) is None) == is_covered


def test_a_judge_that_agrees_with_everything_fails_before_any_agent_starts(project, judge):
    def agreeing(request):
        answer = fair_answer(material_of(request))
        for one in answer.get("labels", ()):
            one.update(label="supported", quote="Quokkas nap")
        return Say(json.dumps(answer))

    judge.script = agreeing
    project.job("fetch")
    assert "its labels are wrong" in project.job("anchor", status=None)
    assert len(judge.requests) == 1 + 3
    assert not (project.data.paper("naps").source / "scoring/scores_train.json").exists()


def test_a_key_that_has_changed_is_tried_before_another_agent_starts(project, judge):
    project.jobs("fetch", "anchor")
    judge.script = lambda request: fair_judge(request) if request.key == JUDGES_KEY else Fail("auth")
    project.env["JUDGES_KEY"] = "a-mistyped-key"
    project.job("setup", status=None)
    assert not project.state().setup
    assert "Check JUDGES_KEY" in project.state().attempts[-1].reason


def test_the_plan_refuses_what_would_waste_money_or_leak_the_key(project, judge):
    searching = concluding() | {"strategy": "linear"}
    project.configure(agents={"mine": searching})
    assert "would optimise against the judge" in refusal(project)
    project.configure(agents={"mine": concluding()}, passthrough_env=["JUDGES_KEY"])
    assert "JUDGES_KEY holds the judge's key" in refusal(project)
    del project.env["JUDGES_KEY"]
    assert "judge.api_key_env needs JUDGES_KEY" in refusal(project)
    del project.config["judge"]
    assert "`judge` is missing" in refusal(project.configure())
    project.configure(papers=[{"path": "toy"}], agents={"memory": {"cli": "recall", "model": "gpt-4.1"}})
    assert "memory only answers a question" in refusal(project)
    assert not judge.requests


def test_the_plan_refuses_experiments_that_only_time_would_end(project, judge, provider):
    experimenting(project, budget={"run": {"hours": 4}})
    assert "Only time would limit" in refusal(project)
    project.configure(budget={"run": {"hours": 4, "tokens": 1000}})
    assert "Only time" not in refusal(project)


def test_the_plan_refuses_an_agent_whose_experiments_would_have_no_gateway(project, judge, provider):
    assert "mine has no gateway" in refusal(project) and "Give it a `model`" in refusal(project)
    assert "no gateway" not in refusal(project.configure(experiment_models={}))
    project.configure(passthrough_env=["ANTHROPIC_API_KEY"])
    assert "don't hand it ANTHROPIC_API_KEY" in refusal(project)


@pytest.mark.long
def test_an_export_lacks_the_true_claims_and_is_verified_and_merged_without_a_judge(project, judge):
    # No text of the agent's has the true claim about rain.
    project.configure(
        agents={"mine": concluding("Quokkas nap at noon. Wind helps."), "paper": {"cli": "paper"}}
    )
    project.jobs("fetch", "anchor")
    project.run_all(*STEPS[2:])
    asked = len(judge.requests)
    export = project.folder / "export"
    project.sw("export", export, *FILE)
    assert project.files_holding("Rain shortens", "data") and not project.files_holding(
        "Rain shortens", export
    )

    original = project.folder
    table = project.table("fire_bench")
    project.folder = original.with_name("another")
    project.folder.mkdir()
    project.configure(papers=[{"path": str(original / "fire/benchmark/papers/naps")}])
    add_judge(project, judge, model="gpt-4o")
    assert "Another judge" in project.sw("merge", export, *FILE, status=1)
    add_judge(project, judge)
    project.sw("merge", export, *FILE)
    project.sw("rescore", *FILE)
    assert project.table("fire_bench") == table and len(judge.requests) == asked
    assert not project.files_holding("Rain shortens", "data")
    # A new run is judged against the true conclusion of the user's own checkout.
    project.configure(seeds=2)
    assert project.jobs(*STEPS[2:], run=Run("naps", "mine", "improve", 1))["native"][1] == pytest.approx(40)

    journal = (
        export
        / "data"
        / project.record(Run("naps", "mine", "improve", 0)).journal.relative_to(project.data.folder)
    )
    forged = journal.read_text().replace('"unsupported"', '"supported"').replace("Wind helps.", "")
    journal.write_text(forged)
    verdict = project.sw_json("verify", export, status=1)
    assert not any("paper-" in one["subject"] for one in verdict["contradicted"] + verdict["unchecked"])
    found = " ".join(one["text"] for one in verdict["contradicted"])
    assert "is stored as 40" in found and "is not the one that its agent left" in found

    # A project brings its true claims along, unlike an export.
    project.folder = original.with_name("third")
    project.folder.mkdir()
    project.configure().sw("merge", original, *FILE)
    assert "Rain shortens" in project.data.paper("naps").judge_record.journal.read_text()


def test_a_search_that_the_judge_guides_is_marked(project, judge):
    add_judge(project, judge, guides_search=True)
    write = f"""([ $SCIWORLD_MOVE = 1 ] && echo '{CONCLUSION}' || echo No) >conclusion.md; {DONE}"""
    project.configure(
        agents={"mine": shell_agent(write) | {"strategy": "linear"}}, budget={"run": {"turns": 2}}
    )
    project.run_all(*STEPS)
    assert float(project.table("fire_bench")[0]["f1"]) == pytest.approx(F1)
    assert "mine (searched against the judge)" in first_page(project)
    # The winner's judgment is not paid for again.
    assert len(judge.requests) == 2 + 2 * 3


@pytest.mark.long
def test_no_conclusion_scores_0_and_the_control_answers_in_one_request_without_tools(
    project, judge, provider
):
    project.configure(agents={"idle": shell_agent(DONE), "memory": {"cli": "recall", "model": "gpt-4.1"}})
    assert "memory (control)" in project.run_all(*STEPS)
    lines = [(line["agent"], line["control"], float(line["f1"])) for line in project.table("fire_bench")]
    assert lines == [("idle", "false", 0), ("memory", "true", pytest.approx(F1))]
    [request] = provider.requests
    assert "tools" not in request.body and "Find out when they sleep" in request.prompts[0]
    assert len(judge.requests) == 2 + 3


def test_experiments_ask_through_the_gateway_at_their_own_prices(project, judge, provider):
    provider.script = lambda request: Say(
        CONCLUSION if "claude" in request.model else "An experiment's answer", tokens=Tokens(1_000_000, 0)
    )
    models = {
        "gpt-4o*": {},
        "gpt-4": {"model": "gpt-4o-mini"},
        "gemini-*": {"price": {"input": 7, "output": 7}},
    }
    passed = [*project.config["passthrough_env"], "OPENAI_API_KEY"]
    asked = ("gpt-4o", "gpt-4", "o1", "gpt-4o-search-preview")
    experimenting(project, *asked, experiment_models=models, passthrough_env=passed)
    result = project.jobs(*STEPS)
    left = json.loads((project.record().workspace / "found.json").read_text())
    assert [one == "answered" for one in left["found"]] == [True, True, False, False, True]
    assert "and not 'o1'" in left["found"][2]
    assert left["has_no_key"]
    assert [(one.model, one.key.removeprefix(KEY)) for one in provider.requests] == [
        ("claude-opus-4-6", "-ANTHROPIC"),
        ("gpt-4o", "-OPENAI"),
        ("gpt-4o-mini", "-OPENAI"),
        ("gemini-2.5-flash", "-GOOGLE"),
    ]
    assert result["usage"]["usd"] == pytest.approx(1 + 2.5 + 0.15 + 7)
    project.sw("export", "export", *FILE)
    [unchecked] = project.sw_json("verify", "export", status=3)["unchecked"]
    assert unchecked["subject"] == "naps/mine-improve-s0" and "no judge is asked" in unchecked["text"]
    # There is no conclusion.md, and the last message is the agent's own model's.
    assert (result["judgment"]["text"], result["native"][1]) == (CONCLUSION, pytest.approx(F1))


def test_experiments_end_at_the_runs_cap(project, judge, provider):
    experimenting(project, *["gpt-4o"] * 5, budget={"run": {"usd": 5}})
    project.jobs("fetch", "anchor", "setup", "main")
    # The program may still say that it is done before its turn is ended, so the outcome can be either.
    assert project.state().last_turn().ending == "out_of_budget"
    assert project.state().usage.usd == pytest.approx(1 + 2 * 2.5)
    assert [one.model for one in provider.requests] == ["claude-opus-4-6", "gpt-4o", "gpt-4o"]


@pytest.mark.long
def test_the_judge_assesses_a_rubric_in_prose_once_and_changes_no_score(project, judge):
    add_task(project, "knapsack", ONE_SPLIT)
    project.configure(agents={"mine": writing(3)})
    result = project.jobs(*STEPS)
    assert result["native"] == ["combined_score", 3, None, 2, None]
    assert list(result["reported"]["train"].values()) == [
        "failed",
        "passed",
        "passed",
        "passed (model-labelled)",
    ]
    _, asked = map(material_of, judge.requests)
    assert (asked["rubrics"], asked["program"]["src/program.py"]) == ({"r1": "<b>It is elegant</b>"}, "3\n")
