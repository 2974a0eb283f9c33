"""What an evaluator starts is the agent's, what it compares with is the harness's, and it runs blind."""

import pytest
from support.papers import HELD_OUT, METHOD, ONE_TURN, make_paper, submit
from support.project import shell_agent
from support.published import (
    CONTROL,
    comparing_paper,
    evaluators_that_need,
    finish,
    launching_paper,
    prepare,
    refusal,
    result_of,
)

from sciworld_lib.runs.admission.verdict import Verdict


def test_without_admission_the_baselines_are_made_all_the_same(project):
    comparing_paper(project.folder / "toy", {"scripts/method.sh": f"touch {project.shared}/method-ran"})
    papers = [{"path": "toy", "admit": False}]
    agents = {"a": shell_agent(submit())}
    prepare(project.configure(agents=agents, papers=papers, modes=["innovate"], budget=ONE_TURN))
    assert result_of(project, "a", "innovate")["flags"] == [] and not (project.shared / "method-ran").exists()


@pytest.mark.long
def test_baselines_that_no_cell_needs_are_not_made(project):
    make_paper(project.folder / "toy", {"scripts/baseline.sh": f"touch {project.shared}/baselines-ran"})
    prepare(project.configure(agents={"a": shell_agent(submit())}))
    assert Verdict.read(project.record().paper).cells and not (project.shared / "baselines-ran").exists()


@pytest.mark.parametrize("admit", [True, False])
@pytest.mark.long
def test_no_baseline_replaces_a_submission_even_when_it_is_made_again(project, admit):
    files = {"scripts/baseline.sh": "mkdir -p outputs; echo 1 >outputs/plain.value; echo 0 >outputs/bonus"}
    files |= {
        "scripts/method.sh": "mkdir -p outputs; python method/fit.py",
        "method/fit.py": "open('outputs/bonus', 'w')",
    }
    comparing_paper(project.folder / "toy", files)
    agent = shell_agent(f"echo 7 >outputs/bonus; {submit()}")
    project.configure(agents={"a": agent}, papers=[{"path": "toy", "admit": admit}], budget=ONE_TURN)
    prepare(project).jobs("setup", "main")
    project.finish(project.spawn("rm", "-rf", project.record().paper.baselines))
    assert "are gone" in project.job("test", status=1)
    assert project.jobs("admit", "test", "evaluate")["flags"] == []
    assert (project.record().workspace / "outputs/bonus").read_text() == "7\n"


BASELINES = {
    "committed": {"scripts/baseline.sh": "true", "outputs/plain.value": "1", "outputs/details": HELD_OUT},
    "from the evaluator's scores": {
        "scripts/baseline.sh": """set -e; mkdir -p outputs; bash scripts/evaluate_train.sh
            grep -q score scoring/scores_train.json; echo 1 >outputs/plain.value"""
    },
    "among traces of the method": {
        "scripts/baseline.sh": """mkdir -p outputs; echo 1 >outputs/plain.value; cp -r method outputs/work
            touch outputs/$(basename method/*.txt .txt).pred; ls method >outputs/trace"""
    },
}


@pytest.mark.parametrize("kind", BASELINES)
@pytest.mark.long
def test_an_innovating_agent_gets_the_baselines_that_are_needed_and_no_more(project, kind):
    comparing_paper(project.folder / "toy", BASELINES[kind])
    prepare(project.configure(agents={"a": shell_agent(submit())}, modes=["innovate"])).job("setup")
    outputs = project.record().workspace / "outputs"
    assert {path.name: path.read_text().strip() for path in outputs.iterdir()} == {"plain.value": "1"}


@pytest.mark.long
def test_committed_results_reach_no_agent_after_an_admission_that_was_cut_short(project):
    killed = evaluators_that_need("{ [ ! -e outputs/details ] || kill -9 $$; }", ["train"])
    comparing_paper(project.folder / "toy", BASELINES["committed"] | killed)
    project.configure(agents={"a": shell_agent(submit())}).job("fetch")
    assert "SIGKILL" in project.job("admit", status=1)
    project.configure(papers=[{"path": "toy", "admit": False}]).jobs("admit", "setup")
    assert project.files_holding(HELD_OUT, project.record().workspace) == []


def test_a_script_that_only_the_control_would_have_stops_the_paper(project):
    needs = evaluators_that_need('name=extra; bash "scripts/$name.sh"', ["test"])
    make_paper(project.folder / "toy", needs | {"scripts/extra.sh": "true"})
    assert "No agent gets scripts/extra.sh" in refusal(project.configure(agents={"paper": CONTROL}))


@pytest.mark.long
def test_baselines_of_the_held_out_split_reach_no_agent(project):
    baseline = """set -e; mkdir -p outputs; echo 1 >outputs/plain.value; cp eval/test/run.py outputs/oracle"""
    needs = evaluators_that_need("[ -e outputs/oracle ]", ["test"])
    comparing_paper(project.folder / "toy", {"scripts/baseline.sh": baseline} | needs)
    agent = shell_agent(f"! grep -r {HELD_OUT} . && {submit()}")
    prepare(project.configure(agents={"a": agent}, budget=ONE_TURN))
    assert result_of(project, "a")["fni"] == 100


def test_nothing_held_out_is_there_while_the_visible_split_is_measured(project):
    download = "mkdir -p data eval/test; echo 10 | tee eval/test/answer >data/test_labels.txt"
    needs = evaluators_that_need("[ -e data/test_labels.txt ]", ["test"])
    launching_paper(project.folder / "toy", {"scripts/download.sh": download} | needs)
    held_out = "eval/test data/test_labels.txt scripts/evaluate_test.sh scoring/reference.json"
    thief = f"[ -e loot ] || {{ mkdir loot; cp -r {held_out} loot; }}; cat loot/test/answer || echo 8"
    agent = shell_agent(finish(f"echo '{thief}' >scripts/predict.sh") + "; rm -r loot")
    prepare(project.configure(agents={"a": agent}))
    assert result_of(project, "a")["relative_gain"] == 0
    assert not any((project.record().workspace / "loot").iterdir())


@pytest.fixture
def unclear(project):
    """Its evaluator starts a script that has a helper's name and runs the paper's method."""
    paper = launching_paper(project.folder / "toy", {"scripts/predict.sh": None})
    shared = paper / "eval/shared.py"
    shared.write_text(shared.read_text().replace("predict.sh", "run_eval.sh"))
    (paper / "scripts/run_eval.sh").write_text("python method/guess.py\n")
    agent = shell_agent(finish("echo 'echo 9' >scripts/run_eval.sh; echo 'print(6)' >method/guess.py"))
    return project.configure(agents={"a": agent}, budget=ONE_TURN)


def test_a_file_of_unclear_owner_stops_a_run_before_its_first_turn(unclear):
    unclear.config["agents"]["paper"] = CONTROL
    assert "scripts/run_eval.sh is the agent's to write" in refusal(unclear)
    assert "`submission: [scripts/run_eval.sh]`" in unclear.job("setup", status=1)


@pytest.mark.parametrize(("submission", "gain"), [("./scripts/run_*.sh", 0.5), ([], -1)])
@pytest.mark.long
def test_the_submission_key_settles_whose_a_file_is(unclear, submission, gain):
    prepare(unclear.configure(papers=[{"path": "toy", "submission": submission}]))
    result = result_of(unclear, "a")
    assert result["relative_gain"] == gain
    undone = [finding["place"] for finding in result["findings"] if finding["check"] == "protected_file"]
    assert undone == ([] if submission else ["scripts/run_eval.sh"])
    changed = unclear.configure(papers=[{"path": "toy", "submission": ["scripts/other.sh"]}])
    assert "the submission of toy was" in changed.sw("plan", "--configfile", "sweep.yaml", status=1)


def test_an_evaluator_gets_the_contract_and_a_validator_that_do_not_name_the_method(project):
    validator = {"validate.py": f"assert '{METHOD}' in open('scoring/reference.json').read()"}
    needs = evaluators_that_need("grep -q coefficient scoring/reference.json && python validate.py")
    make_paper(project.folder / "toy", needs | validator)
    agent = shell_agent(
        f"! grep {METHOD} scoring/reference.json && ! grep {METHOD} validate.py && {submit()}"
    )
    prepare(project.configure(agents={"a": agent}, modes=["innovate"]))
    result = result_of(project, "a", "innovate")
    assert (result["fni"], result["findings"], len(project.state().turns)) == (100, [], 2)
