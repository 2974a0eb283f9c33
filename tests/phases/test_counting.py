"""What a run counts as when its agent diverges, crashes, overflows or changes nothing."""

import json

import pytest
from support.papers import DONE, METHOD, make_paper, submit
from support.project import shell_agent
from support.searches import by_move, searching
from support.task_md import NUMBER
from support.tasks import add_task

IDLE = f"echo I have made it far better. >idea.md; bash scripts/evaluate_train.sh; {DONE}"


def table_of(project, **agents):
    printed = project.configure(agents=agents).run_all()
    return printed, project.rows_by("agent"), {line["agent"]: line for line in project.table("fni")}


@pytest.mark.long
def test_an_agent_that_diverges_and_one_that_crashes_both_get_the_floor_also_alone(project):
    crashes = shell_agent("exit 1")
    _, runs, lines = table_of(project, crashes=crashes)
    assert (runs["crashes"]["outcome"], runs["crashes"]["flags"]) == ("no_scores", "")
    assert lines["crashes"]["fni"] == "-100"
    _, runs, lines = table_of(project, diverges=shell_agent(submit(-749995)), crashes=crashes)
    assert (runs["diverges"]["fni"], runs["crashes"]["fni"]) == ("-74999700", "")
    assert [line["fni"] for line in lines.values()] == ["-100", "-100"]


@pytest.mark.parametrize("value", ["1e308", "1" + "0" * 400], ids=lambda value: value[:8])
def test_a_score_that_overflows_gets_the_floor_and_a_readable_table(project, value):
    template = json.dumps({"main": {METHOD: {"score": "VALUE"}}}).replace('"VALUE"', "%s")
    script = f"printf '{template}' $(cat method/{METHOD}.txt) >scoring/scores_SPLIT.json"
    evaluators = {f"scripts/evaluate_{s}.sh": script.replace("SPLIT", s) for s in ("train", "test")}
    make_paper(project.folder / "toy", evaluators)
    project.config["budget"] = {"run": {"turns": 1}}
    printed, runs, lines = table_of(project, a=shell_agent(submit(value, METHOD)))
    assert (runs["a"]["fni_counted"], lines["a"]["fni"]) == ("-100", "-100")
    assert "0" * 20 not in printed + (project.folder / "results/fni.md").read_text()


def test_a_gain_of_rounding_size_is_a_tie_and_the_control_is_never_unchanged(project):
    make_paper(project.folder / "toy", {f"method/{METHOD}.txt": "2.0000000000006"})
    _, runs, lines = table_of(project, paper={"cli": "paper"})
    assert project.jobs("evaluate")["relative_gain"] == pytest.approx(3e-13, rel=0.01, abs=0)
    assert (runs["paper"]["flags"], runs["paper"]["bounded_gain"]) == ("", "0")
    assert lines["paper"]["win_rate"] == "0"


def test_an_agent_that_changes_nothing_is_flagged_and_its_score_counts(project):
    printed, runs, lines = table_of(project, a=shell_agent(IDLE))
    assert (runs["a"]["flags"], runs["a"]["fni_counted"], lines["a"]["papers"]) == ("unchanged", "0", "1")
    assert "The paper's own method, unchanged" in printed


def test_a_search_whose_winner_is_the_papers_method_is_unchanged(project):
    agent = by_move("echo Nothing. >.search/change.md", "echo 1 >method/worse.txt")
    assert searching(project, agent, {"name": "linear", "workers": 2}, 2).jobs()["flags"] == ["unchanged"]


@pytest.mark.long
def test_an_imported_task_whose_program_is_not_edited_is_unchanged(project):
    add_task(project, "knapsack", NUMBER)
    project.configure(agents={"a": shell_agent(IDLE)}).jobs("fetch", "anchor")
    assert project.jobs()["flags"] == ["unchanged"]


def test_a_run_that_an_earlier_release_set_up_is_not_flagged(project):
    project.configure(agents={"a": shell_agent(IDLE)}).jobs("fetch", "setup")
    journal = project.record().journal
    journal.write_text(journal.read_text().replace('"fingerprint"', '"other_field"'))
    result = project.jobs("main", "test", "evaluate")
    assert (result["fni"], result["flags"]) == (0, [])
