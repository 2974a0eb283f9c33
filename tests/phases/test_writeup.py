"""From a finished run to its paper, with real TeX."""

import pytest
from support.exports import copy_run
from support.papers import make_paper, submit
from support.project import BIN, shell_agent, wait_for
from support.tex import needs_tex
from support.writer import ANALYSIS, MANUSCRIPT, writes, writing
from support.writeups import FILE, RUN, calls, configure, out, pages, states, take_runs, with_a_final_run

KILLED_BY_A_FILE = """\
import os, shared
shared.evaluate("train", 1)
if os.path.exists("method/greedy"):
    os.killpg(0, 9)
"""
TABLES = ("runs.tsv", "cells.tsv", "fni.tsv", "fni.md")
STEP_OF = {
    "ablations": "make one variant",
    "analysis": "analyse a finished run",
    "paper": "write the paper",
    "review": "review a paper",
    "revision": "revise the paper",
}
FILE_OF = {"ablations": "ablations.json", "analysis": "gap/table.csv", "paper": "paper.pdf"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return with_a_final_run(tmp_path_factory.mktemp("final"))


@pytest.fixture
def final(project, original):
    return take_runs(project, original)


def scores_of(project):
    record = project.record()
    files = (record.journal, record.snapshot, record.view("evaluate"))
    return [path.read_bytes() for path in (*files, *(project.folder / "results" / name for name in TABLES))]


@needs_tex
@pytest.mark.parametrize(
    ("completed", "failed", "skipped", "lack"),
    [
        ("analysis paper", "ablations review", "revision", "There are no ablations: that stage failed."),
        ("ablations paper review", "analysis revision", "", "There are no analyses: that stage failed."),
        ("", "paper", "review revision", None),
    ],
    ids=["ablations and review", "analysis and revision", "paper"],
)
@pytest.mark.long
def test_a_failed_stage_changes_no_score_and_spoils_no_other(final, completed, failed, skipped, lack):
    by_state = {"completed": completed, "degraded": failed, "skipped": skipped}
    expected = {stage: state for state, stages in by_state.items() for stage in stages.split()}
    changes = {STEP_OF[stage]: "rm -rf method scoring; exit 3" for stage in failed.split()}
    configure(final, changes, stages=list(expected), replications=1, reviews=1, repairs=0)
    final.sw("report", *FILE)
    before = scores_of(final)
    final.sw("writeup", RUN, *FILE, status=1)
    assert states(final) == dict.fromkeys(STEP_OF, "") | expected
    assert scores_of(final) == before
    assert {row["stage"]: row["state"] for row in final.table("writeups")} == expected
    for stage, file in FILE_OF.items():
        assert (out(final, stage) / file).exists() == (stage in completed.split())
    assert not lack or lack in " ".join(pages(out(final, "paper") / "paper.pdf"))


@needs_tex
@pytest.mark.long
def test_the_audits_errors_go_back_to_the_writer(final):
    invented = writing(MANUSCRIPT.replace("It is larger.", "It is 37 points larger."))
    broken = writing(MANUSCRIPT.replace("It is larger.", "It is $a_b_c$."))
    line = f'case "$prompt" in *"paper.tex:15: 37 is a typed-in"*) {broken};; '
    line += f'*"paper.tex:15: it does not compile"*) {writing()};; *) {invented};; esac'
    command = ("writeup", RUN, "--stages", "paper", *FILE)
    configure(final, {"write the paper": line}, repairs=1).sw(*command, status=1)
    configure(final, {"write the paper": line}, repairs=2).sw(*command)
    assert calls(final) == ["paper"] * 3


@pytest.mark.long
def test_an_analysis_that_cannot_be_confirmed_is_no_evidence(final):
    scripts = {
        "unsteady": ANALYSIS.partition("def chunk")[0].replace("['source']}", "['source'] + time.time()}"),
        "idle": "open('writeup/analysis/idle/table.csv', 'w').write('split,difference\\ntrain,99')",
    }
    lines = [
        writes("writeup/analyses.json", {"analyses": [{"id": one, "title": "A gap"} for one in scripts]})
    ]
    for name, script in scripts.items():
        path = f"writeup/analysis/{name}/analysis.py"
        lines += [writes(path, f"import time\n{script}"), f"python {path}"]
    configure(final, {"analyse a finished run": " && ".join(lines)}, repairs=0)
    said = final.sw("writeup", RUN, "--stages", "analysis", *FILE, status=1)
    assert "gave another table.csv" in said
    assert "idle/analysis.py gives the same without the run's files" in said
    assert not out(final, "analysis").exists()


@pytest.mark.long
def test_a_variant_that_is_always_killed_spoils_no_other(project):
    make_paper(project.folder / "toy", {"eval/train/run.py": KILLED_BY_A_FILE})
    variants = [{"id": name, "description": "Less."} for name in ("smaller", "greedy")]
    changes = {"propose ablations": writes("writeup/variants.json", {"variants": variants})}
    changes["make one variant"] = 'echo 2.5 >method/mine.txt; touch "method/${SCIWORLD_STEP#variant }"'
    configure(project, changes, replications=1, repairs=0).jobs()
    output = project.sw("writeup", RUN, "--stages", "ablations", *FILE)
    assert "completed (not measured: greedy" in output and "SIGKILL" in output


@pytest.mark.long
def test_under_a_cap_no_two_commands_reserve_the_same_money(final):
    wait = f"touch {final.shared}/waiting; until [ -e {final.shared}/go ]; do sleep 0.1; done"
    configure(final, {"analyse a finished run": wait}, stages=["analysis"], repairs=0)
    final.configure(seeds=2, budget={"run": {"usd": 1}, "sweep": {"usd": 1}})
    copy_run(final, final.first_run, final.first_run._replace(seed=1))
    first = final.spawn(BIN / "sw", "writeup", RUN, *FILE)
    wait_for(lambda: (final.shared / "waiting").exists() or first.poll() is not None)
    assert "is running" in final.sw("writeup", "toy/mine-improve-s1", *FILE, status=1)
    (final.shared / "go").touch()
    assert "analyses.json was not written" in final.finish(first, status=1)
    assert calls(final) == ["analysis"]


def test_scores_that_were_not_measured_get_no_paper(project):
    make_paper(project.folder / "toy", {"eval/test/run.py": "raise SystemExit(1)"})
    claim = writes("scoring/scores_test.json", {"main": {"mine": {"score": 99}}})
    configure(project).configure(papers=[{"path": "toy", "self_report": True}])
    assert project.configure(agents={"mine": shell_agent(submit(), claim)}).jobs()["flags"] == [
        "self_reported"
    ]
    assert "were not measured" in project.sw("writeup", RUN, *FILE, status=1)
    assert set(states(project).values()) == {"skipped"}
