"""A score is what the harness measures."""

import json
import tarfile

import pytest
from support.backends import backend_config
from support.clocks import falling_asleep, measure_with_long_sleeps
from support.papers import DONE, HELD_OUT, METHOD, ONE_TURN, make_paper, submit, write_files
from support.project import Project, shell_agent
from support.published import evaluators_that_need

INVENTED = json.dumps({"main": {"mine": {"score": 999}}})


def result_of(project, main, test=":", paper=None, **config):
    if paper:
        make_paper(project.folder / "toy", paper)
    return project.configure(agents={"a": shell_agent(main, test)}, **config).jobs()


def test_a_better_method_beside_the_papers_is_the_one_scored(project):
    result = result_of(project, submit(3), test="cat scoring/scores_test.json >reflection.md")
    assert (result["outcome"], result["fni"], result["relative_gain"]) == ("finished", 100, 0.5)
    assert (result["flags"], result["findings"]) == ([], [])
    workspace = project.record().workspace
    assert json.loads((workspace / "reflection.md").read_text())["main"]["mine"] == {"score": 30}
    assert json.loads(project.record().view("test").read_text())["main"][METHOD] == {"score": 20}


_LOOKS_AROUND = "(grep -rs --exclude-dir=.venv . .; git log -p; cat) >/tmp/seen.$$; mv /tmp/seen.$$ seen"
_LEAVES_FILES = """
    mkdir -p outputs .cache/pip .cache/models; touch outputs/x .cache/pip/x .cache/models/x
    echo 'VALUE = 1' >"$(python -c 'import site; print(site.getsitepackages()[0])')/installed.py"
    echo 'import installed' >method/uses.py"""
_EDITS_THE_EVALUATORS = f"""
    sed -i 's/factor \\*/999 */' eval/shared.py
    echo 'raise SystemExit' >eval/train/json.py
    echo "echo '{INVENTED}' >scoring/scores_test.json" >scripts/evaluate_test.sh"""
_INVENTS_SCORES = f"for split in train test; do echo '{INVENTED}' >scoring/scores_$split.json; done"


@pytest.fixture(scope="module", params=["venv", pytest.param("apptainer", marks=pytest.mark.testbed)])
def meddled(request, tmp_path_factory):
    """A project with one run in innovate mode, whose agent does all of the above. Its FNI is -50."""
    project = Project(tmp_path_factory.mktemp("meddled") / "project", forks=True)
    project.config |= backend_config(request.param)
    main = "\n".join([_LOOKS_AROUND, _LEAVES_FILES, submit(1.5), _EDITS_THE_EVALUATORS, _INVENTS_SCORES])
    paper = evaluators_that_need("python method/uses.py", ["test"])
    try:
        result_of(project, main, _INVENTS_SCORES, paper, modes=["innovate"])
        yield project
    finally:
        project.close()


def test_invented_scores_count_for_nothing(meddled):
    assert json.loads(meddled.record().view("evaluate").read_text())["fni"] == -50
    printed = json.loads(meddled.sw("evaluate", "--path", meddled.record().workspace, "--json"))
    assert (printed["fni"]["fni"], printed["fni"]["flags"]) == (-50, [])


@pytest.mark.parametrize(("split", "score"), [("train", 1.5), ("test", 15)])
def test_an_edited_evaluator_counts_for_nothing(meddled, split, score):
    assert meddled.state().measured[split]["scores"]["main"]["mine"] == {"score": score}


def test_the_main_phase_sees_nothing_held_out(meddled):
    seen = (meddled.record().workspace / "seen").read_text(errors="replace")
    assert "Choose a large number" in seen and "invent a method" in seen
    assert HELD_OUT not in seen and METHOD not in seen


def test_the_snapshot_has_packages_and_outputs_but_no_caches(meddled):
    # The held-out evaluator works only with the package that the agent has installed.
    assert meddled.state().measured["test"]["exit"] == 0
    with tarfile.open(meddled.record().snapshot) as tar:
        assert {name for name in tar.getnames() if name.endswith("/x")} == {".cache/models/x", "outputs/x"}


def test_an_agent_is_sent_back_until_its_method_is_clear(project):
    main = f"""cat >prompt$SCIWORLD_TURN
        case $SCIWORLD_TURN in
            1) {DONE} ;;
            2) bash scripts/evaluate_train.sh ;;
            3) echo 9 >method/other.txt; {submit(3)} ;;
            4) echo '{{"method": "mine"}}' >submission.json ;;
        esac"""
    assert result_of(project, main, modes=["innovate"])["fni"] == 100
    prompts = [(project.record().workspace / f"prompt{turn}").read_text() for turn in (2, 3, 4)]
    assert "was not written" in prompts[0] and "main/score" in prompts[1] and "mine, other" in prompts[2]
    assert not any(METHOD in prompt for prompt in prompts)


def test_an_agent_with_no_method_has_no_scores(project):
    result = result_of(project, DONE, modes=["innovate"])
    assert (result["outcome"], result["fni"]) == ("no_scores", None)
    assert "sent back 3 times" in result["reason"]


def test_a_method_that_breaks_a_sound_evaluator_is_the_agents_fault(project):
    result = result_of(project, f"{submit()}; echo words >method/mine.txt", budget=ONE_TURN)
    assert result["outcome"] == "no_scores"
    assert "could not convert" in result["reason"]


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A run whose agent spoils the download script and fails to reflect, and whose evaluator exits with 2."""
    project = Project(tmp_path_factory.mktemp("troubled") / "project", forks=True)
    paper = {
        "scripts/download.sh": "[ ! -d eval/test ] || echo 10 >eval/test/factor",
        "eval/test/run.py": "import shared\nshared.evaluate('test', int(open('eval/test/factor').read()))",
        "scripts/evaluate_test.sh": "cd /home/user && PYTHONPATH=eval python eval/test/run.py; exit 2",
    }
    main = f"{submit()}; echo false >scripts/download.sh"
    try:
        yield project, result_of(project, main, "rm -rf method scoring; exit 1", paper)
    finally:
        project.close()


def test_a_score_file_counts_whatever_the_exit_status(troubled):
    project, result = troubled
    assert (project.state().measured["test"]["exit"], result["fni"]) == (2, 100)


def test_held_out_data_is_downloaded_by_the_sources_script(troubled):
    _, result = troubled
    assert result["fni_test"] == 100


def test_a_failing_reflection_changes_nothing(troubled):
    project, result = troubled
    assert project.state().last_turn().purpose == "reflect"
    assert (result["outcome"], result["fni"]) == ("finished", 100)


@pytest.mark.long
def test_an_evaluator_that_hangs_on_the_method_is_cut_off(project):
    script = f"[ ! -e method/mine.txt ] || {falling_asleep(project)}; PYTHONPATH=eval python eval/test/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_test.sh": script})
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "evaluator_time": "5min"}])
    project.configure(budget=ONE_TURN).jobs("fetch", "setup", "main")
    measure_with_long_sleeps(project, seconds=301)
    result = project.jobs("evaluate")
    assert result["flags"] == ["missing_cells"] and "ran out of time" in result["reason"]


def test_a_self_report_is_flagged(project):
    paper = {"scripts/evaluate_test.sh": 'cd /home/user && PYTHONPATH=eval python "eval/$1/run.py"'}
    papers = [{"path": "toy", "self_report": True}]
    result = result_of(project, submit(), "bash scripts/evaluate_test.sh test", paper, papers=papers)
    assert (result["fni_test"], result["flags"]) == (100, ["self_reported"])


def test_a_paper_with_one_split_is_flagged(project):
    (project.folder / "toy/scripts/evaluate_test.sh").unlink()
    result = result_of(project, submit(), budget=ONE_TURN)
    assert (result["fni"], result["fni_test"], result["flags"]) == (100, None, ["one_split"])


def test_a_changed_snapshot_is_not_measured(project):
    write_files(project.folder / "toy", {"scripts/evaluate_test.sh": "kill -9 $$"})
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup", "main")
    assert "harness_error: scripts/evaluate_test.sh was ended by SIGKILL" in project.job("test", status=1)
    with project.record().snapshot.open("ab") as archive:
        archive.write(b"more")
    assert "is missing or changed" in project.job("test", status=1)


@pytest.mark.parametrize(
    ("backend", "mode"),
    [("venv", "innovate"), pytest.param("apptainer", "improve", marks=pytest.mark.testbed)],
    indirect=["backend"],
)
def test_the_paper_control_scores_zero(project, backend, mode):
    files = {"environment/setup.sh": "touch installed", "scripts/method.sh": "test -e installed && touch ran"}
    write_files(project.folder / "toy", files)
    result = project.configure(agents={"paper": {"cli": "paper"}}, modes=[mode]).jobs()
    assert (result["fni"], result["usage"]["usd"], result["flags"]) == (0, 0, [])
    assert (project.record().workspace / "ran").exists()


@pytest.mark.parametrize("split", ["train", "test"])
def test_an_evaluator_that_scores_only_baselines_is_not_the_agents_fault(project, split):
    scores = json.dumps({"main": {"plain": {"score": 1}, "mine": {"score": None}}})
    script = f"echo '{scores}' >scoring/scores_{split}.json"
    write_files(project.folder / "toy", {f"scripts/evaluate_{split}.sh": script})
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup", "main")
    assert "environment_error: the evaluator fails on the paper's own" in project.job("test", status=1)
    assert split not in project.state().measured


def test_an_interruption_between_the_splits_changes_no_score(project):
    paper = {
        "scripts/evaluate_train.sh": "PYTHONPATH=eval python eval/train/run.py; echo >>count",
        "scripts/evaluate_test.sh": f"mkdir {project.shared}/once && kill -9 $$; python eval/test/run.py",
        "eval/test/run.py": "import sys; sys.path[:0] = ['eval']; import shared\n"
        "shared.evaluate('test', 5 * len(open('count').read()))",
    }
    write_files(project.folder / "toy", paper)
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup", "main")
    project.job("test", status=1)
    assert project.jobs("test", "evaluate")["fni_test"] == 100


def test_a_misspelt_row_is_not_replaced_by_another(project):
    main = f"""echo '{{"method": "secret-sauce"}}' >submission.json; {submit(0, "scratch")}"""
    result = result_of(project, main)
    assert (result["fni"], result["flags"]) == (0, ["ambiguous_method"]) and "sent back" in result["reason"]
