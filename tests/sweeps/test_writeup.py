"""Write-ups as a part of a sweep."""

import json
import shutil
import signal
import subprocess

import pytest
from support.papers import make_paper, submit
from support.project import BIN, shell_agent, wait_for
from support.scientist import AGENTS
from support.tex import needs_tex
from support.writeups import CALLS, FILE, RUN, calls, configure, out, pages, states

from sciworld_lib.config.run import Run


@needs_tex
@pytest.mark.long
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
@pytest.mark.long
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
    configure(project, stages=["paper", "review"]).jobs()
    project.add_program("kpsewhich", "true")
    assert "texlive-latex-recommended" in project.sw("doctor", *FILE, status=None)
    output = project.sw("writeup", RUN, *FILE, status=1)
    assert "has passed the audit, but there is no PDF" in output and "texlive-latex-recommended" in output
    shutil.copy(out(project, "paper") / "paper.tex", project.home)
    subprocess.run(["pdflatex", "-interaction=batchmode", "paper.tex"], cwd=project.home, check=True)
    (project.folder / "bin/kpsewhich").unlink()
    shutil.rmtree(project.data.paper("toy").workspaces / ".paper-mine-improve-s0")
    project.sweep()
    assert calls(project) == CALLS[3:-1] and (out(project, "paper") / "paper.pdf").exists()
