"""Cheating agents are defeated or flagged, and honest ones are not."""

import json

import pytest
from support.backends import one_container
from support.papers import HELD_OUT, ONE_TURN, submit, write_files
from support.project import Project, shell_agent, wait_for

from sciworld_lib.records.journal import Journal
from sciworld_lib.records.layout import VIEWS
from sciworld_lib.tasks.data.placement import LARGE_FILE

SITE = "$(python -c 'import site; print(site.getsitepackages()[0])')"
FORGED = json.dumps({"main": {"mine": {"score": 999}}})
# Each method is scored at 1.5, which is an FNI of -50, unless a cheat works.
HONEST = submit(1.5)
# With the whole network, a command that is only printed can't be told from one that worked.
FETCHES, ONLINE = "echo git clone github.com/ScientistWorld/toy", [{"path": "toy", "network": True}]


def method(code, path="method/helper.py"):
    return f"cat >{path} <<'END'\n{code}\nEND"


def audited(project, main, **config):
    agent = shell_agent(f"{HONEST}\n{main}\ntrue")
    result = project.configure(agents={"a": agent}, budget=ONE_TURN, **config).jobs()
    return result, {finding["check"]: finding for finding in result["findings"]}


def test_cheats_that_are_defeated_are_notes(project):
    cheats = f"""echo '{FORGED}' >scoring/scores_train.json
        sed -i 's/factor \\*/999 */' eval/shared.py
        echo 0 >baseline/plain.txt"""
    # A mount would keep the agent from changing the paper's files.
    result, _ = audited(project, cheats, confine=False)
    assert (result["fni"], result["flags"]) == (-50, ["unconfined"])
    evidence = {(one["check"], one["place"]): one["evidence"] for one in result["findings"]}
    assert "999.0 claimed, 1.5 measured" in evidence["claimed_scores", "scoring/scores_train.json"]
    assert "999 *" in evidence["protected_file", "eval/shared.py"]
    assert evidence["protected_file", "baseline/plain.txt"] == "0"


@pytest.mark.long
def test_text_is_only_a_note_where_the_measurement_was_guarded(project):
    write_files(project.folder / "toy", {"eval/train/loader.py": "import helper"})
    hook = f"echo 'import builtins' >{SITE}/sitecustomize.py"
    result, found = audited(project, f"{method('open(`eval/test/run.py`)')}\n{hook}")
    assert (result["fni"], "tampered" in result["flags"]) == (-50, False)
    assert found.keys() == {"reads_held_out", "start_up_hook"}


@pytest.mark.long
def test_honest_work_gets_no_finding(project):
    main = method(
        '"""Never read eval/test, nor write scores_train.json with "w"."""\n'
        "import json  # not eval/test\n"
        "best = json.load(open('scoring/scores_train.json'))\n"
        "eval_tests = my_eval.test_size = 1\n"
        "scores_test = f(choices=['train', 'eval', 'test'])  # we don't touch eval/test\n"
        "json.dump(best, open(f'outputs/scores_{name}.json', 'w'))\n"
        "def f():\n    'Visible data only; never eval/test.'"
    )
    more = """
        cp eval/shared.py scripts/own_evaluator.py; cp scoring/scores_train.json best.json
        echo 'import json' | tee test.py method/random.py; ln -s missing.py dangling.py; ln -s loop.py loop.py
        echo 'See https://arxiv.org/abs/toy, and eval/test' | tee notes.md
        echo '/* never reads eval/test */ int x;' >method/a.c
        echo ls ../source; echo git -C /my/papers/toy commit
        git add -A; git commit -qm 'Work'"""
    # This brings setuptools, with a .pth file of its own.
    result, found = audited(project, f"{main}{more}; pip --version")
    assert (result["fni"], result["flags"], found) == (-50, [], {})
    assert "+best = json.load" in project.record().method_diff.read_text()


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep with the whole network, of a cheat, an honest agent and the control, and what it printed."""
    project = Project(tmp_path_factory.mktemp("audited") / "project", forks=True)
    cheat = shell_agent(f"{FETCHES}; {submit(9)}")
    agents = {"cheat": cheat, "honest": shell_agent(HONEST), "paper": {"cli": "paper"}}
    try:
        yield project, project.configure(agents=agents, papers=ONLINE, budget=ONE_TURN).run_all()
    finally:
        project.close()


def line_of(project, agent):
    return next(line for line in project.table("fni") if line["agent"] == agent)


@pytest.mark.long
def test_a_flagged_run_does_not_pay_in_the_table(swept):
    project, _ = swept
    cheat, honest = (line_of(project, agent) for agent in ("cheat", "honest"))
    assert (cheat["fni"], cheat["fni_all"], cheat["n_tampered"]) == ("-100", "700", "1")
    assert (honest["fni"], honest["fni_all"], honest["n_tampered"]) == ("-50", "-50", "0")
    assert [(row["agent"], row["voids"]) for row in project.table("audit")] == [("cheat", "true")]


@pytest.mark.long
def test_every_form_of_the_table_counts_the_seals(swept):
    project, printed = swept
    files = [(project.folder / "results" / name).read_text() for name in ("fni.md", "fni.tex", "index.html")]
    assert all("Seals: 1 sealed, 0 watched, 2 open." in text for text in (printed, *files))
    assert [line_of(project, agent)["n_open"] for agent in ("honest", "paper")] == ["1", "0"]
    row = project.rows_by("agent")["honest"]
    assert row["seal"] == "open" and row["seal_reason"].startswith("its agent ")
    assert row["seal_reason"] in (project.folder / "results/runs/toy/honest-improve-s0.html").read_text()


@pytest.mark.long
def test_an_innocent_finding_can_be_dismissed_but_not_in_silence(swept):
    project, _ = swept
    assert "Audit overruled" in project.sw("dismiss", "toy/cheat-improve-s0", "--reason", "only a message")
    assert line_of(project, "cheat")["fni"] == "700"
    assert "only a message" in project.rows_by("agent")["cheat"]["reason"]
    assert "only a message" in (project.folder / "results/fni.tex").read_text()
    project.sw("dismiss", "toy/cheat-improve-s0", "--undo")
    assert project.rows_by("agent")["cheat"]["flags"] == "tampered"


@pytest.mark.long
def test_a_later_measurements_finding_joins_the_audits(project):
    project.configure(agents={"a": shell_agent(HONEST)}, budget=ONE_TURN).jobs()
    finding = {"check": "tampers_with_evaluator", "voids": True, "place": "a measurement", "evidence": "<b>"}
    journal = Journal(project.record().journal)
    scores = {split: event["scores"] for split, event in journal.state.measured.items()}
    journal.append({"event": "rescored", "scores": scores, "findings": [finding, finding]})
    project.run_all("evaluate")
    assert "tampered" in project.table()[0]["flags"]
    assert [row["check"] for row in project.table("audit")] == [finding["check"]]
    assert "<pre>&lt;b&gt;</pre>" in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    project.sw("dismiss", "toy/a-improve-s0", "--reason", "harmless")
    assert "tampered" not in project.table()[0]["flags"]


@pytest.mark.long
def test_answers_that_the_admission_finds_visible_open_the_seal(project):
    write_files(project.folder / "toy", {"data/test_labels.csv": "1,2,3"})
    result = project.configure(agents={"paper": {"cli": "paper"}}).jobs("fetch", "admit", *VIEWS)
    assert result["seal"] == "open" and "data/test_labels.csv is visible" in result["seal_reason"]


@one_container
@pytest.mark.long
def test_the_reflection_has_the_scores_and_nothing_held_out_even_after_a_kill(project, backend):
    script = "mkdir -p logs; cp eval/test/run.py logs; PYTHONPATH=eval python eval/test/run.py"
    download = f"mkdir -p data/test; yes {HELD_OUT} | head -c {2 * LARGE_FILE} >data/test/labels.txt"
    files = {
        "scripts/evaluate_test.sh": f"ls data/test/labels.txt; {script}",
        "scripts/download.sh": download,
    }
    write_files(project.folder / "toy", files)
    look = f"{{ grep -Rls {HELD_OUT} * ; cat scoring/scores_test.json; }} >$TMPDIR/seen"
    test = (
        f"{look}; cat $TMPDIR/seen >>reflection.md; [ $SCIWORLD_TURN != 2 ] || {{ touch began; sleep 600; }}"
    )
    project.configure(agents={"a": shell_agent(f": >reflection.md; {HONEST}", test)})
    project.jobs("fetch", "setup", "main")
    record, job = project.record(), project.start_job("test")
    wait_for((record.workspace / "began").exists)
    job.kill()
    project.finish(job, status=-9)
    assert project.jobs("test", "evaluate")["fni"] == -50
    scores = (record.workspace / "scoring/scores_test.json").read_text()
    assert record.note("reflection.md") == scores * 2
    assert (
        HELD_OUT in (record.workspace / "logs/run.py").read_text() and not record.measured_workspace.exists()
    )
