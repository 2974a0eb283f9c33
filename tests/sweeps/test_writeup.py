"""Write-ups as a part of a sweep."""

import hashlib
import json
import shutil
import signal
import subprocess

import pytest
from support.exports import copy_run
from support.papers import make_paper
from support.project import BIN, Project, wait_for
from support.scientist import AGENTS
from support.tex import needs_tex
from support.writeups import CALLS, FILE, RUN, calls, configure, out, pages, states, take_runs


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A sweep of one run, with every stage of its write-up."""
    project = Project(tmp_path_factory.mktemp("written") / "project", forks=True)
    try:
        project.output = configure(project).sweep()
    finally:
        project.close()
    return project


@needs_tex
@pytest.mark.long
def test_a_sweep_writes_its_tables_and_then_does_every_stage(written):
    assert "The write-ups go on" in written.output
    assert calls(written) == CALLS and set(states(written).values()) == {"completed"}


@needs_tex
@pytest.mark.long
@pytest.mark.parametrize("stage", ["paper", "revision"])
def test_a_manuscript_has_the_measured_numbers_and_is_tied_to_its_evidence(written, stage):
    result = json.loads(written.record().view("evaluate").read_text())
    shown = pages(out(written, stage) / "paper.pdf")
    text = " ".join(shown)
    assert all("Machine-generated: written by an AI agent" in page for page in shown) and shown[1:]
    assert f"gain {result['relative_gain']:+.2%}" in text and f"the FNI is {result['fni']:+.1f}" in text
    assert f"held-out score is {result['cells']['test'][0]['run']:g}," in text
    assert "smaller +25.00% 0.00%" in text and "baseline +0.00%" in text and "Gödel" in text
    assert ("only one idea" in text) == (stage == "revision")
    manifest = json.loads((out(written, stage) / "manifest.json").read_text())
    for name, digest in manifest["sha256"].items():
        assert hashlib.sha256((out(written, stage) / name).read_bytes()).hexdigest() == digest
    assert {"paper.pdf", "evidence/result.json", "evidence/ablations/ablations.json"} <= {*manifest["sha256"]}
    assert manifest["snapshot_sha256"] == written.state().frozen["sha256"]


@needs_tex
@pytest.mark.long
def test_a_runs_page_shows_the_review_and_links_to_the_files(written):
    review = json.loads((out(written, "review") / "review.json").read_text())
    assert (review["Summary"], review["Overall"], len(review["Reviews"])) == ("They agree.", 4, 2)
    page = (written.folder / "results/runs/toy/mine-improve-s0.html").read_text()
    assert "&lt;b&gt;number" in page and "Written by a language model" in page
    paths = (
        "revision/paper.pdf",
        "analysis/gap/figure.png",
        "ablations/ablations.json",
        "review/review.json",
    )
    for path in paths:
        assert f'"mine-improve-s0/{path}"' in page
        assert (written.folder / "results/runs/toy/mine-improve-s0" / path).is_file()


@needs_tex
@pytest.mark.long
def test_a_sweep_repeats_no_stage_and_redoing_the_paper_repeats_nothing_before_it(project, written):
    configure(take_runs(project, written), reviews=1)
    (project.shared / "calls").touch()
    earlier = {path: path.read_bytes() for path in project.record().folder.glob("writeup/a*/journal.jsonl")}
    project.sweep("--forceall")
    assert "--redo would pay" in project.sw("writeup", RUN, "--stages", "paper")
    assert calls(project) == []
    project.sw("writeup", "mine-improve-s0", "--stages", "paper,review", "--redo")
    assert calls(project) == ["paper", "review 1", "meta-review"] and states(project)["revision"] == ""
    assert len(earlier) == 2 and earlier == {path: path.read_bytes() for path in earlier}
    assert len(list(project.record().folder.glob("writeup/.archive/*/out/paper.pdf"))) == 2
    assert project.sw_json("plan", *FILE)["writeups"]["revision"] == {"due": 1}

    cell = {"experiment": "main", "method": "secret_sauce", "metric": "score", "source": 2, "coefficient": 5}
    (project.folder / "toy/normalization/coeffs_improve_train.json").write_text(json.dumps({"cells": [cell]}))
    assert "paper, completed: out of date" in project.sweep()
    project.sw("export", "export")
    assert (project.folder / "export/results/runs/toy/mine-improve-s0/revision/paper.pdf").is_file()


@needs_tex
@pytest.mark.long
def test_the_best_visible_score_is_written_up_and_a_negative_result_as_one(project):
    overfit = {"eval/test/run.py": "import shared\nshared.evaluate('test', -10)\n"}
    make_paper(project.folder / "toy", overfit)
    configure(project, runs="best", stages=["paper"])
    run = project.configure(seeds=2).first_run._replace(seed=1)
    project.jobs(run=run)
    # The first seed is the worse one on the visible split, and the better one on the held-out split.
    copy_run(project, run, project.first_run, factor=1 / 3)
    project.sweep()
    assert [row["seed"] for row in project.table("writeups")] == ["1"] and calls(project) == ["paper"]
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


@pytest.mark.long
def test_a_killed_stage_repeats_no_finished_step_and_sw_stop_reaches_it(project):
    wait = (
        f"touch {project.shared}/waiting; [ -e {project.shared}/go ] || sleep 600; echo 2.5 >method/mine.txt"
    )
    configure(project, {"make one variant": wait}, stages=["ablations"])
    sweep = project.start()
    wait_for((project.shared / "waiting").exists)
    wait_for((project.folder / "results/runs.tsv").exists)
    assert "Told 1 run" in project.sw("stop")
    project.finish(sweep, status=1)
    (project.shared / "waiting").unlink()
    command = project.spawn(BIN / "sw", "writeup", RUN)
    wait_for((project.shared / "waiting").exists)
    command.send_signal(signal.SIGKILL)
    command.wait()
    (project.shared / "go").touch()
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
    configure(project, stages=["paper", "review"], reviews=1).jobs()
    project.add_program("kpsewhich", "true")
    assert "texlive-latex-recommended" in project.sw("doctor", *FILE, status=None)
    output = project.sw("writeup", RUN, *FILE, status=1)
    assert "has passed the audit, but there is no PDF" in output and "texlive-latex-recommended" in output
    shutil.copy(out(project, "paper") / "paper.tex", project.home)
    subprocess.run(["pdflatex", "-interaction=batchmode", "paper.tex"], cwd=project.home, check=True)
    (project.folder / "bin/kpsewhich").unlink()
    shutil.rmtree(project.data.paper("toy").workspaces / ".paper-mine-improve-s0")
    project.sweep()
    assert calls(project) == ["paper", "review 1", "meta-review"]
    assert (out(project, "paper") / "paper.pdf").exists()
