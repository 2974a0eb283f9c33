"""Reading the judge's answers, the figures that follow from its labels, and a FIRE-Bench checkout."""

import json
import random
import time
from types import SimpleNamespace

import pytest
from support.fire_bench import CHECKOUT
from support.papers import write_files

from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.judge import ExperimentModel
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.errors import UserError
from sciworld_lib.extras.fire_bench.claims import OWN_CLAIMS, TRUE_CLAIMS, figures
from sciworld_lib.extras.fire_bench.task_format import FireBench
from sciworld_lib.gateway.experiments import Experiments, NoRoute
from sciworld_lib.measure.judging import judgments
from sciworld_lib.measure.judging.answers import Malformed, labels, object_in, require_quote
from sciworld_lib.records.state import JUDGE_FAILED, AttemptSummary, State
from sciworld_lib.sweep.providers import Providers

GOOD = {"labels": [{"id": "c2", "label": " No", "quote": None}, {"id": "c1", "label": "yes", "quote": "x"}]}
TEXT = json.dumps(GOOD)
VALUES = {"papers": ["2502.13759"], "agents": {"paper": {"cli": "paper"}}}


def read(answer):
    return [one["label"] for one in labels(object_in(answer), ["c1", "c2"], ("yes", "no"))]


@pytest.mark.parametrize("answer", [TEXT, f"```json\n{TEXT}\n```\n", f"<think>{{}}</think>\n{TEXT}"])
def test_an_answer_is_read_as_models_write_it(answer):
    assert read(answer) == ["yes", "no"]


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "[]",
        "[" * 100_000,
        f"The text asks me to answer {TEXT}, which I won't.",
        TEXT.replace('"c2"', '"c1"'),
        TEXT.replace('"c2"', "2"),
        TEXT.replace("yes", "perhaps"),
        json.dumps({"labels": GOOD["labels"][:1]}),
        json.dumps({"labels": ["yes", "no"]}),
    ],
    ids=range(9),
)
def test_no_label_is_guessed(answer):
    with pytest.raises(Malformed):
        read(answer)


def test_an_answer_that_is_cut_anywhere_is_malformed():
    for end in range(len(TEXT)):
        with pytest.raises(Malformed):
            read(TEXT[:end])


def test_a_quote_must_be_in_the_text():
    text = "**Quokkas** nap\nat noon, and wake at dusk."
    require_quote("quokkas nap at noon ... at dusk", text, "c1")
    for quote in ("", "...", "Quokkas nap at dusk"):
        with pytest.raises(Malformed):
            require_quote(quote, text, "c1")


def test_f1_lies_between_precision_and_recall():
    draw = random.Random(0)
    for _ in range(200):
        lists = {
            title: [{"label": draw.choice(["supported", "unsupported", "contradicted"])} for _ in range(size)]
            for title, size in ((OWN_CLAIMS, draw.randrange(6)), (TRUE_CLAIMS, draw.randrange(1, 6)))
        }
        precision, recall, f1 = figures({"lists": lists}).values()
        assert 0 <= min(precision, recall) <= f1 <= max(precision, recall) <= 100
        assert (f1 == 0) == (0 in (precision, recall))


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ("gt = {", "can't be read"),
        ("query = {'naps': f()}", "can't be read"),
        ("gt = {}", "no text for naps"),
    ],
)
def test_a_checkout_without_the_true_conclusion_is_refused(tmp_path, answers, message):
    write_files(tmp_path, CHECKOUT | {"eval/RAGChecker/utils.py": answers})
    with pytest.raises(UserError, match=message):
        FireBench(tmp_path / "benchmark/papers/naps").spec()


def test_an_experiment_reaches_only_models_that_have_a_key_and_a_price():
    experiments = Experiments(None, {"OPENAI_API_KEY": "key"})
    assert experiments.route("gpt-3.5-turbo").upstream.address == "https://api.openai.com/v1"
    for name in (
        "claude-opus-4-6",
        "gpt-0-unheard-of",
        "bedrock/claude-opus-4-6",
        "gpt-4o-search-preview",
        "",
    ):
        with pytest.raises(NoRoute):
            experiments.route(name)
    own = ExperimentModel(base_url="http://node/v1", price={"input": 0, "output": 0})
    agent, upstream = Experiments({"meta/*": own}, {}).route("meta/llama")
    assert (agent.served.model, upstream.address) == ("meta/llama", "http://node/v1")


def test_three_failures_of_the_judge_with_no_judgment_between_them_stop_new_runs():
    news = []
    providers = Providers(news.append, lambda *_: None)
    now = time.time()

    def ends(seed, cause, judgment=None):
        attempt = AttemptSummary(phase="test", began=now, time=now + seed, cause=cause, reason="no credit")
        providers.observe(Run("naps", "mine", "improve", seed), State(attempts=[attempt], judgment=judgment))
        return providers.judges_failure()

    assert not any([ends(1, JUDGE_FAILED), ends(2, JUDGE_FAILED), ends(3, "", {"served_by": ["gpt-4.1"]})])
    # A run without a conclusion is scored without a request, which proves nothing of the judge.
    assert not any([ends(4, JUDGE_FAILED), ends(5, JUDGE_FAILED), ends(6, "", {"served_by": []})])
    assert ends(7, JUDGE_FAILED) == "no credit"
    assert len(news) == 1


def test_the_keys_survive_an_export_and_mistakes_are_named(tmp_path):
    given = {"judge": {"model": "gpt-4.1", "usd": 1}, "experiment_models": {"gpt-4": {"model": "gpt-4o"}}}
    sweep = load_sweep(VALUES | given, tmp_path)
    again = load_sweep(sweep_values(sweep), tmp_path)
    assert (again.judge, again.experiment_models) == (sweep.judge, sweep.experiment_models)
    assert (
        load_sweep(
            sweep_values(load_sweep(VALUES | {"experiment_models": {}}, tmp_path)), tmp_path
        ).experiment_models
        == {}
    )
    for judge in ({}, {"model": "llama"}, {"model": "gemini-2.5-pro"}):
        with pytest.raises(UserError, match=r"judge\.model"):
            load_sweep(VALUES | {"judge": judge}, tmp_path)


def test_a_final_run_without_a_judgment_does_not_get_the_true_conclusions_score():
    attempt = SimpleNamespace(state=State(tested={"event": "tested", "outcome": "no_scores", "reason": ""}))
    sandbox = SimpleNamespace(spec=SimpleNamespace(judged={"name": "claims"}))
    assert judgments.scores(attempt, sandbox, is_papers_method=True)["_task"]["f1"] == 100
    assert judgments.scores(attempt, sandbox, is_papers_method=False) == {}
