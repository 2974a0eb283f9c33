"""From a finished run to its paper, with real TeX."""

import pytest
from support.papers import make_paper, submit
from support.project import BIN, shell_agent, wait_for
from support.tex import needs_tex
from support.writer import ANALYSIS, MANUSCRIPT, analysing, writes, writing
from support.writeups import FILE, RUN, calls, configure, out, pages, states

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import STAGES

KILLED_BY_A_FILE = """\
import os, shared
shared.evaluate("train", 1)
if os.path.exists("method/greedy"):
    os.killpg(0, 9)
"""
TABLES = ("runs.tsv", "cells.tsv", "fni.tsv", "fni.md")


@needs_tex
@pytest.mark.parametrize(
    ("step", "stage", "expected", "lack"),
    [
        ("make one variant", "ablations", {}, "There are no ablations: that stage failed."),
        ("analyse a finished run", "analysis", {}, "There are no analyses: that stage failed."),
        ("write the paper", "paper", {"review": "skipped", "revision": "skipped"}, None),
        ("review a paper", "review", {"revision": "skipped"}, None),
        ("revise the paper", "revision", {}, None),
    ],
)
@pytest.mark.long
def test_a_failed_stage_changes_no_score_and_spoils_no_other(project, step, stage, expected, lack):
    configure(project, {step: "rm -rf method scoring; exit 3"}, replications=1, reviews=1, repairs=0).jobs()
    record = project.record()
    before = [path.read_bytes() for path in (record.journal, record.snapshot, record.view("evaluate"))]
    project.sw("report", *FILE)
    tables = [(project.folder / "results" / name).read_text() for name in TABLES]
    project.sw("writeup", RUN, *FILE, status=1)
    assert states(project) == dict.fromkeys(STAGES, "completed") | expected | {stage: "degraded"}
    assert before == [
        path.read_bytes() for path in (record.journal, record.snapshot, record.view("evaluate"))
    ]
    assert tables == [(project.folder / "results" / name).read_text() for name in TABLES]
    assert [row["state"] for row in project.table("writeups")] == list(states(project).values())
    for name, file in {
        "ablations": "ablations.json",
        "analysis": "gap/table.csv",
        "paper": "paper.pdf",
    }.items():
        assert (out(project, name) / file).exists() == (name != stage)
    assert not lack or lack in " ".join(pages(out(project, "paper") / "paper.pdf"))


@needs_tex
@pytest.mark.long
def test_the_audits_errors_go_back_to_the_writer(project):
    invented = writing(MANUSCRIPT.replace("It is larger.", "It is 37 points larger."))
    broken = writing(MANUSCRIPT.replace("It is larger.", "It is $a_b_c$."))
    line = f'case "$prompt" in *"paper.tex:15: 37 is a typed-in"*) {broken};; '
    line += f'*"paper.tex:15: it does not compile"*) {writing()};; *) {invented};; esac'
    configure(project, {"write the paper": line}, repairs=1).jobs()
    project.sw("writeup", RUN, "--stages", "paper", *FILE, status=1)
    configure(project, {"write the paper": line}, repairs=2).sw("writeup", RUN, "--stages", "paper", *FILE)
    assert calls(project) == ["paper"] * 3


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (
            ANALYSIS.replace("['source']}", "['source'] + __import__('time').time()}"),
            "gave another table.csv",
        ),
        (
            "open('writeup/analysis/gap/table.csv', 'w').write('split,difference\\ntrain,99')",
            "gives the same without the run's files",
        ),
    ],
)
@pytest.mark.long
def test_an_analysis_that_cannot_be_confirmed_is_no_evidence(project, script, words):
    configure(project, {"analyse a finished run": analysing(script)}, repairs=0).jobs()
    assert words in project.sw("writeup", RUN, "--stages", "analysis", *FILE, status=1)
    assert not out(project, "analysis").exists()


@pytest.mark.long
def test_a_variant_that_is_always_killed_spoils_no_other(project):
    make_paper(project.folder / "toy", {"eval/train/run.py": KILLED_BY_A_FILE})
    variants = [{"id": name, "description": "Less."} for name in ("smaller", "greedy")]
    changes = {"propose ablations": writes("writeup/variants.json", {"variants": variants})}
    changes["make one variant"] = 'echo 2.5 >method/mine.txt; touch "method/${SCIWORLD_STEP#variant }"'
    configure(project, changes, repairs=0).jobs()
    output = project.sw("writeup", RUN, "--stages", "ablations", *FILE)
    assert "completed (not measured: greedy" in output and "SIGKILL" in output


@pytest.mark.long
def test_under_a_cap_no_two_commands_reserve_the_same_money(project):
    wait = (
        f"touch {project.shared}/waiting; until [ -e {project.shared}/go ]; do sleep 0.1; done; {analysing()}"
    )
    configure(project, {"analyse a finished run": wait}, stages=["analysis"])
    project.configure(seeds=2, budget={"run": {"usd": 1}, "sweep": {"usd": 1}}).jobs()
    project.jobs(run=Run("toy", "mine", "improve", 1))
    first = project.spawn(BIN / "sw", "writeup", RUN, *FILE)
    wait_for((project.shared / "waiting").exists)
    assert "is running" in project.sw("writeup", "toy/mine-improve-s1", *FILE, status=1)
    (project.shared / "go").touch()
    project.finish(first)
    assert calls(project) == ["analysis"]


def test_scores_that_were_not_measured_get_no_paper(project):
    make_paper(project.folder / "toy", {"eval/test/run.py": "raise SystemExit(1)"})
    claim = writes("scoring/scores_test.json", {"main": {"mine": {"score": 99}}})
    configure(project).configure(papers=[{"path": "toy", "self_report": True}])
    assert project.configure(agents={"mine": shell_agent(submit(), claim)}).jobs()["flags"] == [
        "self_reported"
    ]
    assert "were not measured" in project.sw("writeup", RUN, *FILE, status=1)
    assert set(states(project).values()) == {"skipped"}
