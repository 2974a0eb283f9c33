"""`sciworld.results` gives the tables as DataFrames."""

import pandas as pd
import pytest
from support.papers import submit
from support.project import shell_agent

import sciworld

TABLES = ("runs", "fni", "papers", "pairs", "cohort", "progress", "audit", "cells")
PAPER = "2502.04550"


def stamps(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.long
def test_the_dataframes_are_the_tables_of_a_project_and_of_its_export(project, tmp_path, monkeypatch):
    agents = {"007": shell_agent(submit(3) + "\nbash scripts/evaluate_train.sh"), "paper": {"cli": "paper"}}
    project.configure(papers=[{"id": PAPER, "path": "toy"}], agents=agents).run_all()
    folder = project.folder / "results"
    assert (folder / "figures/leaderboard-improve-published.pdf").exists()
    project.sw("export", tmp_path / "export", "--configfile", "sweep.yaml")
    monkeypatch.setenv("SCIWORLD_HOME", str(project.home))
    monkeypatch.chdir(project.home)
    for memo in tmp_path.rglob(".memo/*"):
        memo.unlink()
    before = stamps(tmp_path)

    results = sciworld.results(project.folder / "sweep.yaml")
    exports = [sciworld.results(tmp_path / one) for one in ("export", "export/config/config.yaml")]
    assert {path.stem for path in folder.glob("*.tsv")} == set(TABLES)
    for name in TABLES:
        frame = getattr(results, name)
        assert "object" not in set(map(str, frame.dtypes))
        texts = frame.select_dtypes("string").columns
        stored = pd.read_csv(folder / f"{name}.tsv", sep="\t", dtype=frame.dtypes.to_dict())
        blank = dict.fromkeys(texts, "")
        pd.testing.assert_frame_equal(frame.fillna(blank), stored.fillna(blank), check_index_type=False)
        for export in exports:
            pd.testing.assert_frame_equal(getattr(export, name), frame)
    assert stamps(tmp_path) == before
    [run] = results.runs.query("agent == '007'").itertuples()
    assert (run.paper, run.seed, run.fni, run.tokens) == (PAPER, 0, 100, pd.NA)
    assert len(results.cells) and len(results.progress) and list(results.fni["control"]) == [False, True]


def test_a_folder_without_a_sweep_is_refused(project):
    project.configure(agents={"paper": {"cli": "paper"}})
    with pytest.raises(RuntimeError, match="No sweep has run"):
        sciworld.results("sweep.yaml", directory=project.folder)
