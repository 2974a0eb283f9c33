"""Which pages are written again, and what a page shows of an earlier release's diff."""

import html
import re
import shutil

import pytest
from support.boards import made_up
from support.papers import METHOD, make_paper, submit, write_files
from support.project import shell_agent

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.records import journal
from sciworld_lib.report.outputs import read_leaderboard
from sciworld_lib.report.pages.folder import write_report
from sciworld_lib.report.tables import write_tables


def words(project, page):
    text = (project.folder / "results" / page).read_text()
    return " ".join(html.unescape(re.sub("<[^>]*>", "", text)).split())


def test_only_the_pages_that_change_are_written_again(project):
    def written():
        for page in pages():
            page.write_text("old")
        project.sw("report", "--configfile", "sweep.yaml")
        return {page.name for page in pages() if page.read_text() != "old"}

    def pages():
        return list((project.folder / "results").rglob("*.html"))

    project.configure(agents={"a": shell_agent(submit())}).run_all()
    assert "It is in the leaderboard's mean" in words(project, "runs/toy/a-improve-s0.html")
    assert "Cost- unknown for 1 run" in words(project, "index.html")
    assert written() == {"index.html"}
    project.configure(seeds=2)
    assert written() == {"index.html", "runs.html", "papers.html", "toy.html", "a-improve-s1.html"}
    project.configure(agents=project.config["agents"] | {"b": shell_agent(submit())})
    assert "a-improve-s0.html" in written()
    assert "because seed 0 is not final for b" in words(project, "runs/toy/a-improve-s0.html")


@pytest.mark.long
def test_the_tables_need_no_final_runs_journal_and_are_the_same_without_its_result(project, monkeypatch):
    def tables():
        shutil.rmtree(sweep.results_dir, ignore_errors=True)
        write_tables(sweep, read_leaderboard(sweep))
        return {path.name: path.read_text() for path in sweep.results_dir.glob("*.*") if path.is_file()}

    cell = {"experiment": "main", "method": METHOD, "metric": "score", "source": 2, "coefficient": 1}
    coefficients = {"cells": [cell | {"cohort_imp": {"m": -3}}], "last_updated": "2026-02-03"}
    make_paper(project.folder / "toy", {"normalization/coeffs_improve_train.json": coefficients})
    project.configure(agents={"a": shell_agent(submit())}).jobs()
    sweep = load_sweep(project.config, project.folder)
    with monkeypatch.context() as patch:
        patch.setattr(journal, "_numbered_events", lambda path: pytest.fail(f"{path} was read"))
        from_the_result = tables()
    assert [row["fni_train"] for row in project.table("progress")] == ["100"]
    assert [row["model_fni"] for row in project.table("cohort")] == ["-300"]
    project.record().view("evaluate").unlink()
    assert tables() == from_the_result


def test_the_pages_of_dropped_runs_and_papers_go_and_the_users_files_stay(tmp_path):
    def files_after(labels, papers):
        write_report(*made_up(tmp_path, labels, papers, seeds=1), figures=[])
        return {
            str(path.relative_to(results)) for path in results.glob("*/**/*") if ".memo" not in path.parts
        }

    results = tmp_path / "results"
    wanted = files_after(["a"], ["x"])
    files_after(["a", "b"], ["x", "y"])
    own = {"papers/mine.html": "", "runs/x/mine.html": "", "runs/x/b-improve-s0.txt": ""}
    write_files(results, own | {"runs/x/b-improve-s0/paper/paper.pdf": ""})
    shutil.rmtree(results / ".memo")
    assert files_after(["a"], ["x"]) == wanted | set(own)


def test_a_diff_that_the_first_release_cut_short_is_made_again(project):
    project.configure(agents={"a": shell_agent(f"seq 30000 >method/a.py; {submit()}")}).jobs()
    record = project.record(Run("toy", "a", "improve", 0))
    lines = ["--- a/method/a.py", "+++ b/method/a.py", "@@ -0,0 +1,3000 @@", "+1", "+2"]
    record.method_diff.write_text("\n".join([*lines, "... The rest is in snapshot.tar."]))

    def page():
        (project.folder / "results/runs/toy/a-improve-s0.html").unlink(missing_ok=True)
        project.sw("report", "--configfile", "sweep.yaml")
        return words(project, "runs/toy/a-improve-s0.html")

    whole = page()
    assert "method/mine.txt added, +1" in whole and "+30,000" in whole and "More files may" not in whole
    record.snapshot.unlink()
    cut = page()
    assert "method/a.py added" in cut and "More files may have changed" in cut


def test_the_names_of_cells_stay_text(project):
    name = "<img src=x>\u202e"
    cell = {"experiment": name, "method": name, "metric": name, "source": 1, "coefficient": 1}
    score = {"experiment": "main", "method": "secret_sauce", "metric": "score", "source": 2, "coefficient": 1}
    make_paper(project.folder / "toy", {"normalization/coeffs_improve_train.json": {"cells": [cell, score]}})
    project.configure(agents={"a": shell_agent(submit())}).run_all()
    page = (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    assert page.count("&lt;img src=x&gt;\ufffd") == 3 and "<img" not in page and "not reported" in page
