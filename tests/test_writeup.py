"""From a finished run to its paper, with real TeX."""

import hashlib
import json
import shutil
import signal
import subprocess

import pypdf
import pytest
from support.backends import backend_config
from support.model_server import Fail, Say, ScriptedModel, Shell
from support.papers import make_paper, submit
from support.project import BIN, ROOT, shell_agent, wait_for
from support.scientist import AGENTS, DOLLARS, PRICE, connect, research
from support.writer import ANALYSIS, MANUSCRIPT, STEPS, analysing, needs_tex, writer, writes, writing

from sciworld_lib.config.loading import load_sweep
from sciworld_lib.config.model import STAGES, Run
from sciworld_lib.errors import UserError
from sciworld_lib.records.stages import Standings

RUN, FILE = "toy/mine-improve-s0", ("--configfile", "sweep.yaml")
FEW = {"stages": list(STAGES), "replications": 2, "reviews": 2, "repairs": 1}
CALLS = [
    "proposal",
    "variant smaller",
    "analysis",
    "paper",
    "review 1",
    "review 2",
    "meta-review",
    "revision",
]
KILLED_BY_A_FILE = """\
import os, shared
shared.evaluate("train", 1)
if os.path.exists("method/greedy"):
    os.killpg(0, 9)
"""
TABLES = ("runs.tsv", "cells.tsv", "fni.tsv", "fni.md")


def configure(project, changes=None, value=3, **settings):
    agent = writer(project.folder / "calls", changes)
    return project.configure(
        agents={"mine": shell_agent(submit(value))}, writeup=FEW | {"agent": agent} | settings
    )


def calls(project):
    return (project.folder / "calls").read_text().splitlines()


def states(project, run=None):
    return {name: one.word for name, one in Standings.read(project.record(run)).items()}


def out(project, stage, run=None):
    return project.record(run).folder / "writeup" / stage / "out"


def pages(pdf):
    return [
        " ".join(page.extract_text().replace("\u2212", "-").split()) for page in pypdf.PdfReader(pdf).pages
    ]


def scripted(request):
    """Researches the toy paper, and then writes it up."""
    if line := next(
        (line for words, line in STEPS.items() if f"Your task: {words}" in "".join(request.prompts)), None
    ):
        return Say("Done.") if request.awaiting else Shell(line)
    return research()(request)


@pytest.mark.testbed
def test_every_stage_with_a_real_cli_in_a_container_on_slurm(project):
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    project.configure(agents={"claude": AGENTS["claude"] | {"price": PRICE}}, **backend_config("apptainer"))
    project.configure(writeup=FEW | {"budget": {"usd": 1}}, budget={"run": {"usd": 1}, "sweep": {"usd": 5}})
    with ScriptedModel(scripted) as model:
        connect(project, model)
        output = project.sweep("--profile", "slurm")
    assert set(states(project).values()) == {"completed"} and "The write-ups go on" in output
    assert len(model.requests) == 4 + 2 * len(CALLS)
    assert float(project.table()[0]["cost_usd"]) == pytest.approx(4 * DOLLARS["claude"])
    spent = sum(float(row["cost_usd"]) for row in project.table("writeups"))
    assert spent == pytest.approx(2 * len(CALLS) * DOLLARS["claude"])
    assert project.sw_json("plan", *FILE)["usd"]["used"] == pytest.approx(spent + 4 * DOLLARS["claude"])
    assert all(one.state.attempts[0].job for one in Standings.read(project.record()).values())

    result = json.loads(project.record().view("evaluate").read_text())
    for stage in ("paper", "revision"):
        text = " ".join(shown := pages(out(project, stage) / "paper.pdf"))
        assert all("Machine-generated: written by an AI agent" in page for page in shown) and shown[1:]
        assert f"gain {result['relative_gain']:+.2%}" in text and f"the FNI is {result['fni']:+.1f}" in text
        assert f"held-out score is {result['cells']['test'][0]['run']:g}," in text
        assert "smaller +25.00% 0.00%" in text and "baseline +0.00%" in text and "Gödel" in text
        assert ("only one idea" in text) == (stage == "revision")
        manifest = json.loads((out(project, stage) / "manifest.json").read_text())
        for name, digest in manifest["sha256"].items():
            assert hashlib.sha256((out(project, stage) / name).read_bytes()).hexdigest() == digest
        assert {"paper.pdf", "evidence/result.json", "evidence/ablations/ablations.json"} <= {
            *manifest["sha256"]
        }
        assert manifest["snapshot_sha256"] == project.state().frozen["sha256"]
    review = json.loads((out(project, "review") / "review.json").read_text())
    assert (review["Summary"], review["Overall"], len(review["Reviews"])) == ("They agree.", 4, 2)

    page = (project.folder / "results/runs/toy/claude-improve-s0.html").read_text()
    assert "&lt;b&gt;number" in page and "Written by a language model" in page
    for path in (
        "revision/paper.pdf",
        "analysis/gap/figure.png",
        "ablations/ablations.json",
        "review/review.json",
    ):
        assert f'"claude-improve-s0/{path}"' in page
        assert (project.folder / "results/runs/toy/claude-improve-s0" / path).is_file()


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
def test_a_failed_stage_changes_no_score_and_spoils_no_other(project, step, stage, expected, lack):
    configure(project, {step: "rm -rf method scoring; exit 3"}).jobs()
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
def test_a_sweep_repeats_no_stage_and_redoing_the_paper_repeats_nothing_before_it(project):
    configure(project).sweep()
    assert calls(project) == CALLS
    earlier = {path: path.read_bytes() for path in project.record().folder.glob("writeup/a*/journal.jsonl")}
    project.sweep("--forceall")
    assert "--redo would pay" in project.sw("writeup", RUN, "--stages", "paper")
    assert calls(project) == CALLS
    project.sw("writeup", "mine-improve-s0", "--stages", "paper,review", "--redo")
    assert calls(project)[len(CALLS) :] == CALLS[3:-1] and states(project)["revision"] == ""
    assert len(earlier) == 2 and earlier == {path: path.read_bytes() for path in earlier}
    assert len(list(project.record().folder.glob("writeup/.archive/*/out/paper.pdf"))) == 2
    assert project.sw_json("plan", *FILE)["writeups"]["revision"] == {"due": 1}

    cell = {"experiment": "main", "method": "secret_sauce", "metric": "score", "source": 2, "coefficient": 5}
    (project.folder / "toy/normalization/coeffs_improve_train.json").write_text(json.dumps({"cells": [cell]}))
    assert "paper, completed: out of date" in project.sweep()
    project.sw("export", "export")
    assert (project.folder / "export/results/runs/toy/mine-improve-s0/revision/paper.pdf").is_file()


@needs_tex
def test_the_best_visible_score_is_written_up_and_a_negative_result_as_one(project):
    overfit = {"eval/test/run.py": "import shared\nshared.evaluate('test', -10)\n"}
    make_paper(project.folder / "toy", overfit)
    configure(project, runs="best", stages=["paper"])
    agents = {f"a{value}": shell_agent(submit(value)) for value in (1, 3)} | {"paper": {"cli": "paper"}}
    project.configure(agents=agents).sweep()
    assert [row["agent"] for row in project.table("writeups")] == ["a3"] and calls(project) == ["paper"]
    run = Run("toy", "a3", "improve", 0)
    text = " ".join(pages(out(project, "paper", run) / "paper.pdf"))
    assert (
        "A negative result. The relative gain over the baseline is +50.00% on the visible split and -250.00%"
        in text
    )
    assert "that stage was not run" in text
    assert (
        "This is a negative result"
        in (out(project, "paper", run).parent / "trajectory/turn_0001_prompt.md").read_text()
    )


@needs_tex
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
def test_an_analysis_that_cannot_be_confirmed_is_no_evidence(project, script, words):
    configure(project, {"analyse a finished run": analysing(script)}, repairs=0).jobs()
    assert words in project.sw("writeup", RUN, "--stages", "analysis", *FILE, status=1)
    assert not out(project, "analysis").exists()


def test_a_variant_that_is_always_killed_spoils_no_other(project):
    make_paper(project.folder / "toy", {"eval/train/run.py": KILLED_BY_A_FILE})
    variants = [{"id": name, "description": "Less."} for name in ("smaller", "greedy")]
    changes = {"propose ablations": writes("writeup/variants.json", {"variants": variants})}
    changes["make one variant"] = 'echo 2.5 >method/mine.txt; touch "method/${SCIWORLD_STEP#variant }"'
    configure(project, changes, repairs=0).jobs()
    output = project.sw("writeup", RUN, "--stages", "ablations", *FILE)
    assert "completed (not measured: greedy" in output and "SIGKILL" in output


def test_under_a_cap_no_two_commands_reserve_the_same_money(project):
    wait = (
        f"touch {project.folder}/waiting; until [ -e {project.folder}/go ]; do sleep 0.1; done; {analysing()}"
    )
    configure(project, {"analyse a finished run": wait}, stages=["analysis"])
    project.configure(seeds=2, budget={"run": {"usd": 1}, "sweep": {"usd": 1}}).jobs()
    project.jobs(run=Run("toy", "mine", "improve", 1))
    first = project.spawn(BIN / "sw", "writeup", RUN, *FILE)
    wait_for((project.folder / "waiting").exists)
    assert "is running" in project.sw("writeup", "toy/mine-improve-s1", *FILE, status=1)
    (project.folder / "go").touch()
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


def test_a_killed_stage_repeats_no_finished_step_and_sw_stop_reaches_it(project):
    wait = (
        f"touch {project.folder}/waiting; [ -e {project.folder}/go ] || sleep 600; echo 2.5 >method/mine.txt"
    )
    configure(project, {"make one variant": wait}, stages=["ablations"])
    sweep = project.start()
    wait_for((project.folder / "waiting").exists)
    wait_for((project.folder / "results/runs.tsv").exists)
    assert "Told 1 run" in project.sw("stop")
    project.finish(sweep, status=1)
    (project.folder / "waiting").unlink()
    command = project.spawn(BIN / "sw", "writeup", RUN)
    wait_for((project.folder / "waiting").exists)
    command.send_signal(signal.SIGKILL)
    command.wait()
    (project.folder / "go").touch()
    other = project.config | {"writeup": {"stages": ["ablations"], "agent": AGENTS["codex"]}}
    (project.folder / "other.yaml").write_text(json.dumps(other))
    assert "was begun by command" in project.sw("plan", "--configfile", "other.yaml", status=1)
    project.sw("writeup", RUN)
    assert calls(project) == ["proposal", *["variant smaller"] * 3]
    found = json.loads((out(project, "ablations") / "ablations.json").read_text())["subjects"]
    assert [(one["id"], one["gain"]) for one in found] == [
        ("winner", 0.5),
        ("baseline", 0),
        ("smaller", 0.25),
    ]
    log = (out(project, "ablations").parent / "evaluator.log").read_text()
    assert log.count("evaluate_train.sh exited") == 3 * 2 and "evaluate_test" not in log
    assert (out(project, "ablations") / "variants/smaller/method/mine.txt").read_text() == "2.5\n"


@needs_tex
def test_without_tex_there_is_the_tex_file_and_later_the_pdf_for_nothing(project):
    configure(project, stages=["paper", "review"]).jobs()
    project.add_program("kpsewhich", "true")
    assert "texlive-latex-recommended" in project.sw("doctor", *FILE)
    output = project.sw("writeup", RUN, *FILE, status=1)
    assert "has passed the audit, but there is no PDF" in output and "texlive-latex-recommended" in output
    shutil.copy(out(project, "paper") / "paper.tex", project.home)
    subprocess.run(["pdflatex", "-interaction=batchmode", "paper.tex"], cwd=project.home, check=True)
    (project.folder / "bin/kpsewhich").unlink()
    shutil.rmtree(project.data.paper("toy").workspaces / ".paper-mine-improve-s0")
    project.sweep()
    assert calls(project) == CALLS[3:-1] and (out(project, "paper") / "paper.pdf").exists()


@pytest.mark.testbed
def test_a_refusal_or_a_spent_budget_degrades_a_stage_until_it_is_mended(project):
    agents = {"mine": shell_agent(submit())}
    settings = {"stages": ["analysis"], "agent": AGENTS["claude"] | {"price": PRICE}, "budget": {"usd": 2}}
    project.configure(agents=agents, writeup=settings, budget={"run": {"usd": 1}, "sweep": {"usd": 1}})
    with ScriptedModel(lambda _: Fail("auth")) as model:
        connect(project, model)
        assert "the write-up can cost $2.00" in project.sweep(status=1)
        assert "the write-up can cost $2.00" in project.sw("writeup", RUN, status=1)
        assert not model.requests and project.table()[0]["fni"] == "100"
        assert "degraded (auth" in project.sw("writeup", RUN, "--usd", 1, status=1)
        model.script = lambda request: Say("Hm.") if request.awaiting else Shell("true")
        assert "its share of writeup.budget" in project.sw("writeup", RUN, "--usd", 0.005, status=1)
        model.script = scripted
        project.configure(budget={"run": {"usd": 1}, "sweep": {"usd": 3}}).sweep()
    assert states(project)["analysis"] == "completed"


@pytest.mark.parametrize(
    ("writeup", "words"),
    [
        ({"stages": ["papers"]}, "Did you mean paper?"),
        ({"stages": ["review"], "agent": {"cli": "codex", "model": "m"}}, "review, which needs paper"),
        ({"stages": ["paper"]}, "A control can't write"),
        ({"stages": ["paper"], "agent": "tunr"}, "Did you mean tuner?"),
        ({"stages": ["paper"], "agent": {"cli": "codex"}}, "writeup.agent.model is missing"),
    ],
)
def test_a_mistake_in_the_config(tmp_path, writeup, words):
    with pytest.raises(UserError, match=words.replace("?", r"\?")):
        load_sweep(
            {"papers": [{"path": "x"}], "agents": {"tuner": {"cli": "tuner"}}, "writeup": writeup}, tmp_path
        )
