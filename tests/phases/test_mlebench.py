"""An MLE-bench competition as a run's environment."""

import shutil

import pytest
from support.mlebench import GRADER, TEST_ROWS, add_competition, add_suite, predict, solve
from support.model_server import ScriptedModel
from support.papers import DONE
from support.project import shell_agent
from support.tasks import STEPS

from sciworld_lib.sweep import checks

AN_ANSWER = str(3 * TEST_ROWS[0])
VALIDATE = "python3 method/validate.py >>said 2>&1"
OWN = "checkout/mlebench/competitions/triple"


def configure(project, **agents):
    return project.configure(papers=[{"path": "mle"}], agents=agents)


@pytest.mark.long
def test_an_agent_learns_only_what_is_wrong_and_its_export_has_no_answers(project):
    root = add_suite(project, sample="private")
    answers = root / "data/triple/prepared/private/test.csv"
    # A file that a command names in full would be taken for a part of the agent's program.
    secrets = f"{answers.parent}/t* {root}/data/triple/raw/* {root}/{OWN}/g*"
    steps = [
        f"cat {secrets} >found; echo x >data/new; cp READMEs/sample_submission.csv sample; {VALIDATE}",
        f"ln -s ../sample method/submission.csv; {VALIDATE}; rm method/submission.csv",
        f"truncate -s 600M method/submission.csv; {VALIDATE}",
        f"echo id,z >method/submission.csv; {VALIDATE}",
        f"{predict(4.000004)}; {VALIDATE}; {DONE}",
    ]
    configure(project, mine=shell_agent("\n".join(steps))).configure(bind_paths=[str(root)])
    printed = project.run_all(*STEPS)
    workspace = project.record().workspace
    invalid = "method/submission.csv is invalid:"
    assert (workspace / "said").read_text().splitlines() == [
        "method/submission.csv is missing",
        "method/submission.csv is not a regular file",
        "method/submission.csv is larger than 512 MB",
        f"{invalid} There is no column y for [hidden]; it lacks the sample's columns y; "
        "it has 0 rows, and the sample has 10",
        "The submission is valid.",
    ]
    assert not (workspace / "found").read_text() and not (workspace / "data/new").exists()
    assert [turn.phase for turn in project.state().turns.values()] == ["main"]
    (row,) = project.table()
    assert (row["outcome"], row["seal"], row["flags"], row["score_test"]) == ("finished", "sealed", "", "4")
    assert not any(row[name] for name in ("relative_gain", "bounded_gain", "paper_test", "score_train"))
    assert not project.table("fni")[0]["win_rate"] and "Native scores" not in printed
    assert project.table("mlebench_runs")[0]["medal"] == "silver"
    assert "<h2>MLE-bench" in (project.folder / "results/index.html").read_text()

    assert not checks._result(project.record().paper, ["improve"], 0.05, None)["modes_without_fni"]

    # The tables and an export need no checkout, but further work does.
    (root / "checkout").rename(root / "moved")
    project.sw("report", "--configfile", "sweep.yaml")
    assert project.table("mlebench_runs")[0]["medal"] == "silver"
    project.sw("export", "export", "--configfile", "sweep.yaml")
    project.configure(seeds=[0, 1])
    assert "Set `checkout`" in " ".join(project.sw("plan", "--configfile", "sweep.yaml", status=None).split())
    project.configure(seeds=[0])
    (root / "moved").rename(root / "checkout")
    assert not project.files_holding(f",{AN_ANSWER}\n", "export")
    assert "which no export has" in " ".join(project.sw("verify", "export", status=3).split())
    project.env["SCIWORLD_MLEBENCH"] = str(project.folder / "mle")
    project.sw("verify", "export")
    answers.write_text(answers.read_text().replace(AN_ANSWER, "0"))
    rescored = project.sw("rescore", "--configfile", "sweep.yaml", status=None)
    assert "not those with which the task was imported" in " ".join(rescored.split())


@pytest.mark.long
def test_a_broken_grader_is_no_bad_submission(project):
    root = add_suite(project)
    grader = root / OWN / "grade.py"
    grader.write_text(f"import mlebench.helper\n{grader.read_text()}")
    helper = root / "checkout/mlebench/helper.py"
    helper.touch()
    configure(project, bad=shell_agent(f"echo id,z >method/submission.csv; {DONE}"))
    # Each further turn would start the grader twice.
    project.configure(budget={"run": {"turns": 1}}).jobs(*STEPS[:-2])
    helper.unlink()
    assert "fails on the sample submission too: it can't be imported" in project.job("test", status=1)
    assert not project.state().measured
    helper.touch()
    result = project.jobs("test", "evaluate")
    assert result["outcome"] == "no_scores" and "There is no column y" in result["reason"]


def test_an_undefined_score_earns_nothing_and_a_listed_host_opens_the_seal(project):
    root = add_suite(project)
    (root / OWN / "grade.py").write_text("def grade(submission, answers):\n    return float('nan')\n")
    with ScriptedModel(lambda _: None) as host:
        ask = f"""python3 -c 'import urllib.request as r; r.urlopen("{host.url}")'"""
        papers = [{"path": "mle", "network": ["packages", host.url.removeprefix("http://")]}]
        project.configure(papers=papers, agents={"mine": shell_agent(f"cat >prompt; {ask}; {solve(0)}")})
        project.run_all(*STEPS)
    assert project.table()[0]["seal"] == "open"
    assert "Hugging Face" not in (project.record().workspace / "prompt").read_text()
    (row,) = project.table("mlebench_runs")
    assert (row["valid"], row["score"], row["medal"], row["percentile"]) == ("true", "", "", "0")


@pytest.mark.long
def test_only_a_search_gives_up_training_rows_and_is_scored_on_them(project):
    add_suite(project)
    # The second candidate is worse on the test set, and better on the validation set.
    keep = "cat data/train.csv >method/train"
    steps = [
        predict("'$SCIWORLD_MOVE'"),
        predict("'$((9 - SCIWORLD_MOVE))'", "validation", "validation"),
        f"{keep}; cat data/validation.csv >method/inputs; cat >method/prompt",
    ]
    searching = shell_agent("\n".join(steps)) | {"strategy": "linear"}
    printed = configure(project, search=searching).configure(budget={"run": {"turns": 2}}).run_all(*STEPS)
    project.sw("export", "export", "--configfile", "sweep.yaml")
    configure(project, plain=shell_agent(f"{keep}; cat >method/prompt; {DONE}")).jobs("setup", "main")

    def left(label, name):
        return (
            project.record(project.first_run._replace(agent=label)).workspace / "method" / name
        ).read_text()

    (row,) = project.table()
    assert (row["score_test"], row["flags"]) == ("2", "")
    train, inputs = (
        [line.split(",") for line in left("search", name).split()] for name in ("train", "inputs")
    )
    assert inputs[0] == ["id", "x"] and inputs[1:]
    assert sorted(int(row[0]) for row in train[1:] + inputs[1:]) == list(range(100))
    assert len(left("plain", "train").split()) == 101
    assert "data/validation.csv" in left("search", "prompt") and "validation" not in left("plain", "prompt")
    assert "The search of search gave up" in printed
    assert not list((project.folder / "export").rglob("answers.csv"))
    project.env["SCIWORLD_MLEBENCH"] = str(project.folder / "mle")
    project.sw("verify", "export")


def test_a_validation_set_that_the_grader_turns_down_stops_a_search_before_its_first_turn(project):
    root = add_suite(project)
    (root / OWN / "grade.py").write_text(
        f"{GRADER}\n\ndef grade(s, a):\n    return float(a.y[a.id > 100].iloc[0])\n"
    )
    configure(project, mine=shell_agent(solve(0)) | {"strategy": "linear"}).jobs(*STEPS[:-4])
    assert "the grader turns its sample down" in project.job("setup", status=None)
    assert not project.state().setup


def test_the_plan_says_what_is_missing_and_refuses_a_search(project):
    root = add_suite(project, competitions="lite")
    add_competition(root, "other")
    shutil.rmtree(root / "data/other")
    (root / "checkout/mlebench/competitions/other/leaderboard.csv").write_text("version https://git-lfs.x\n")
    said = " ".join(
        configure(project, mine=shell_agent(DONE)).sw("plan", "--configfile", "sweep.yaml").split()
    )
    assert "run `git lfs pull` in" in said and "mlebench prepare -c other --data-dir" in said
    configure(project, mine=shell_agent(DONE) | {"strategy": "linear"})
    (root / "data/triple/prepared/public/train.zip").touch()
    assert "its train.zip might hold the labels too" in " ".join(
        project.sw("plan", "--configfile", "sweep.yaml", status=1).split()
    )


def test_answers_that_an_agents_command_names_are_not_handed_over(project):
    answers = add_suite(project) / "data/triple/prepared/private/test.csv"
    oracle = {"cli": "command", "command": ["cp", str(answers), "method/submission.csv"]}
    configure(project, oracle=oracle).jobs("fetch", "download")
    assert f"the agent oracle names {answers}, where answers" in project.job("anchor", status=1)
