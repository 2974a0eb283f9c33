"""The paper's own method goes the way of a run, once, and a failure says where, why and what to do."""

import json

import pytest
from support.papers import METHOD, ONE_TURN, make_paper, submit
from support.project import Project, shell_agent, wait_for
from support.published import CONTROL, evaluators_that_need, launching_paper, prepare, refusal, result_of

from sciworld_lib.records.layout import VIEWS
from sciworld_lib.runs.admission.verdict import Verdict


def counting(project, then="true"):
    return {"scripts/method.sh": f"echo ran >>{project.shared}/count; {then}"}


def times_run(project):
    return (project.shared / "count").read_text().count("ran")


def with_control(project, files, **more):
    make_paper(project.folder / "toy", files)
    return project.configure(agents={"a": shell_agent(submit()), "paper": CONTROL}, **more)


@pytest.mark.long
def test_the_control_takes_over_the_admissions_work_and_only_further_seeds_repeat_it(project):
    files = counting(project, "mkdir outputs; echo $PWD >outputs/home")
    files |= evaluators_that_need("{ [ ! -e outputs ] || grep -qx $PWD outputs/home; }")
    prepare(with_control(project, files, modes=["improve", "innovate"], seeds=2)).job("admit")
    assert [result_of(project, "paper", mode)["fni"] for mode in ("improve", "innovate")] == [0, 0]
    assert times_run(project) == 1
    assert "was not measured" not in project.sw("rescore", "--configfile", "sweep.yaml")
    assert result_of(project, "paper", seed=1)["fni"] == 0 and times_run(project) == 2


FAILURES = {
    "a package is missing": (
        evaluators_that_need("python -c 'import absent_package'", ["test"]),
        ["held-out split", "No module named 'absent_package'", "environment/setup.sh"],
    ),
    "the visible evaluator needs what is held out": (
        evaluators_that_need("cat eval/test/run.py", ["train"]),
        ["visible split", "eval/test/run.py"],
    ),
    "no step makes the data": (
        evaluators_that_need("cat data/table.csv"),
        ["data/table.csv", "`prepare`"],
    ),
    "the method crashes": (
        {"scripts/method.sh": "rm method/*; echo 'no CUDA device' >&2; exit 3"},
        [
            "scripts/method.sh exited with 3: no CUDA device",
            "`gpus`",
            f"score of {METHOD} in main is missing",
        ],
    ),
    "the score is built in": (
        evaluators_that_need(f"{{ [ -e method/{METHOD}.txt ] || echo 2 >method/{METHOD}.txt; }}", ["test"]),
        ["held-out score does not follow the submission", "the paper's score comes back", "`submission`"],
    ),
}


@pytest.mark.parametrize("fault", FAILURES)
def test_a_failure_names_the_step_the_cause_and_the_mend(project, fault):
    files, words = FAILURES[fault]
    said = refusal(with_control(project, files))
    assert [word for word in words if word not in said] == []


@pytest.mark.long
def test_a_launcher_that_was_taken_for_the_evaluators_is_found_out(project):
    paper = launching_paper(project.folder / "toy", {"scripts/predict.sh": None, "scripts/go.sh": "echo 8"})
    (paper / "eval/shared.py").write_text((paper / "eval/shared.py").read_text().replace("predict", "go"))
    assert "the evaluator keeps scripts/go.sh" in refusal(project.configure(agents={"paper": CONTROL}))
    project.configure(papers=[{"path": "toy", "submission": ["scripts/go.sh"]}]).job("admit")


@pytest.mark.long
def test_a_method_that_scores_as_no_method_does_is_not_admitted(project):
    launching_paper(project.folder / "toy", {"method/guess.py": "raise SystemExit('out of luck')"})
    assert "its own method scores as no method does" in refusal(project.configure(agents={"paper": CONTROL}))


@pytest.mark.long
def test_a_failure_stands_until_something_is_changed(project):
    needs = evaluators_that_need("[ -e data/mended ]")
    refusal(with_control(project, counting(project) | needs))
    assert "is not admitted" in project.job("admit", status=1) and times_run(project) == 1
    make_paper(project.folder / "toy", {"data/mended": ""} | needs)
    prepare(project)
    assert times_run(project) == 2


@pytest.mark.long
def test_a_setting_that_is_changed_back_gets_a_whole_new_trial(project):
    with_control(project, counting(project, "date +%N >made")).job("fetch")
    for is_shared in (True, False, True):
        project.configure(papers=[{"path": "toy", "share_data": is_shared}]).job("admit")
    assert result_of(project, "paper")["fni"] == 0 and times_run(project) == 3


@pytest.fixture(scope="module")
def admitted(tmp_path_factory):
    """A paper whose method scores 2.5 in place of 2, and whose evaluators both read one table."""
    project = Project(tmp_path_factory.mktemp("admitted") / "project", forks=True)
    files = {f"method/{METHOD}.txt": "2.5", "data/table.csv": "1"} | evaluators_that_need("wc data/table.csv")
    try:
        yield prepare(with_control(project, files, budget=ONE_TURN))
    finally:
        project.close()


@pytest.mark.long
def test_a_held_out_evaluator_that_opens_only_visible_data_is_warned_of(admitted):
    [warning] = Verdict.read(admitted.record().paper).warnings
    assert "opens no held-out data, but opens data/table.csv" in warning


@pytest.mark.long
def test_a_paper_that_lands_elsewhere_goes_on_with_a_flag_and_its_distance(admitted):
    assert "toy: its own method is 25.0% from the published score" in admitted.run_all(*VIEWS)
    result = json.loads(admitted.record().view("evaluate").read_text())
    assert (result["fni"], result["flags"]) == (100, ["not_reproduced"]) and "25.0%" in result["reason"]
    [line] = [line for line in admitted.table("fni") if line["agent"] == "a"]
    assert (line["fni"], line["n_not_reproduced"]) == ("100", "1")


@pytest.mark.long
def test_where_method_sh_does_half_the_work_the_whole_pipeline_runs_the_method(project):
    files = {
        f"method/{METHOD}.txt": "1",
        "method/fit.py": f"open('method/{METHOD}.txt', 'w').write('2')",
        "scripts/method.sh": "true",
        "scripts/reproduce.sh": "python -m method.fit && bash scripts/evaluate_test.sh",
    }
    prepare(with_control(project, files, seeds=2))
    found = Verdict.read(project.record().paper)
    assert (found.script, found.distance) == ("scripts/reproduce.sh", "")
    # The first seed would only take the admission's work over.
    assert result_of(project, "paper", seed=1)["fni"] == 0


@pytest.mark.long
def test_a_killed_admission_does_not_run_the_method_again(project):
    waits = f"{{ touch {project.shared}/measuring; until [ -e {project.shared}/go ]; do sleep 0.1; done; }}"
    with_control(project, counting(project) | evaluators_that_need(waits, ["test"])).job("fetch")
    job = project.start_job("admit")
    wait_for((project.shared / "measuring").exists)
    job.kill()
    job.wait()
    (project.shared / "go").touch()
    project.job("admit")
    assert result_of(project, "paper")["fni"] == 0 and times_run(project) == 1
