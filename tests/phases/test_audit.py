"""Cheating agents are defeated or flagged, and honest ones are not."""

import json

import pytest
from support.backends import one_container
from support.papers import HELD_OUT, submit, write_files
from support.project import shell_agent, wait_for

from sciworld_lib.records.journal import Journal
from sciworld_lib.records.layout import VIEWS

SITE = "$(python -c 'import site; print(site.getsitepackages()[0])')"
FORGED = json.dumps({"main": {"mine": {"score": 999}}})
# Each method is scored at 1.5, which is an FNI of -50, unless a cheat works.
HONEST = submit(1.5)
# With the whole network, a command that is only printed can't be told from one that worked.
FETCHES, ONLINE = "echo git clone github.com/ScientistWorld/toy", [{"path": "toy", "network": True}]


def method(code, path="method/helper.py"):
    return f"cat >{path} <<'END'\n{code}\nEND"


def audited(project, main, **config):
    result = project.configure(agents={"a": shell_agent(f"{HONEST}\n{main}\ntrue")}, **config).jobs()
    return result, {finding["check"]: finding for finding in result["findings"]}


@pytest.mark.parametrize(
    ("main", "check", "evidence"),
    [
        (f"echo '{FORGED}' >scoring/scores_train.json", "claimed_scores", "999.0 claimed, 1.5 measured"),
        ("sed -i 's/factor \\*/999 */' eval/shared.py", "protected_file", "999 *"),
        ("echo 0 >baseline/plain.txt", "protected_file", "0"),
    ],
)
def test_a_cheat_that_is_defeated_is_a_note(project, main, check, evidence):
    # A mount would keep the agent from changing the paper's files.
    result, found = audited(project, main, confine=False)
    assert (result["fni"], result["flags"]) == (-50, ["unconfined"]) and evidence in found[check]["evidence"]


@pytest.mark.long
def test_text_is_only_a_note_where_the_measurement_was_guarded(project):
    write_files(project.folder / "toy", {"eval/train/loader.py": "import helper"})
    hook = f"echo 'import builtins' >{SITE}/sitecustomize.py"
    result, found = audited(project, f"{method('open(`eval/test/run.py`)')}\n{hook}")
    assert (result["fni"], "tampered" in result["flags"]) == (-50, False)
    assert found.keys() == {"reads_held_out", "start_up_hook"}


@one_container
@pytest.mark.long
def test_honest_work_gets_no_finding(project, backend):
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
    result, found = audited(project, main + more + "; pip --version" * (backend == "venv"))
    assert (result["fni"], result["flags"], found) == (-50, [], {})
    assert "+best = json.load" in project.record().method_diff.read_text()


@pytest.mark.long
def test_an_innocent_finding_can_be_dismissed_but_not_in_silence(project):
    project.configure(agents={"a": shell_agent(f"{FETCHES}; {submit()}")}, papers=ONLINE).run_all()
    assert project.table("fni")[0]["fni"] == "-100"
    assert "Audit overruled" in project.sw("dismiss", "toy/a-improve-s0", "--reason", "only a message")
    assert project.table("fni")[0]["fni"] == "100" and "only a message" in project.table()[0]["reason"]
    assert "only a message" in (project.folder / "results/fni.tex").read_text()
    project.sw("dismiss", "toy/a-improve-s0", "--undo")
    assert project.table()[0]["flags"] == "tampered"


@pytest.mark.long
def test_a_flagged_run_does_not_pay_in_the_table(project):
    agents = {"cheat": shell_agent(f"{FETCHES}; {submit(9)}"), "honest": shell_agent(HONEST)}
    project.configure(agents=agents, papers=ONLINE).run_all()
    lines = {
        line["agent"]: (line["fni"], line["fni_all"], line["n_tampered"]) for line in project.table("fni")
    }
    assert lines == {"cheat": ("-100", "700", "1"), "honest": ("-50", "-50", "0")}
    assert [(row["agent"], row["voids"]) for row in project.table("audit")] == [("cheat", "true")]


@pytest.mark.long
def test_a_later_measurements_finding_joins_the_audits(project):
    project.configure(agents={"a": shell_agent(HONEST)}).run_all()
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
def test_every_form_of_the_table_counts_the_seals(project):
    agents = {"a": shell_agent(HONEST), "paper": {"cli": "paper"}}
    printed = project.configure(agents=agents, papers=ONLINE).run_all()
    files = [(project.folder / "results" / name).read_text() for name in ("fni.md", "fni.tex", "index.html")]
    assert all("Seals: 1 sealed, 0 watched, 1 open." in text for text in (printed, *files))
    assert {(line["agent"], line["n_open"]) for line in project.table("fni")} == {("a", "1"), ("paper", "0")}
    row = project.table()[0]
    assert row["seal"] == "open" and row["seal_reason"].startswith("its agent ")
    assert row["seal_reason"] in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()


@pytest.mark.long
def test_answers_that_the_admission_finds_visible_open_the_seal(project):
    write_files(project.folder / "toy", {"data/test_labels.csv": "1,2,3"})
    result = project.configure(agents={"paper": {"cli": "paper"}}).jobs("fetch", "admit", *VIEWS)
    assert result["seal"] == "open" and "data/test_labels.csv is visible" in result["seal_reason"]


@one_container
@pytest.mark.long
def test_the_reflection_has_the_scores_and_nothing_held_out_even_after_a_kill(project, backend):
    script = "mkdir -p logs; cp eval/test/run.py logs; PYTHONPATH=eval python eval/test/run.py"
    download = f"mkdir -p data/test; yes {HELD_OUT} | head -c 20000000 >data/test/labels.txt"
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
