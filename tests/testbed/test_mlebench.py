"""An MLE-bench competition on Slurm with Apptainer."""

from support.backends import backend_config
from support.cluster import fork_jobs
from support.mlebench import add_suite, solve
from support.project import ROOT, shell_agent


def test_a_competition_on_slurm(project):
    root = add_suite(project, sample="private")
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    fork_jobs(project)
    look = f"cat {root}/data/triple/*/private/test.csv {root}/data/triple/raw/* >found; touch data/new"
    agent = shell_agent(f"{look}; {solve(2)}; python3 method/validate.py >said")
    project.configure(papers=[{"path": "mle"}], agents={"mine": agent}, **backend_config("apptainer"))
    project.configure(bind_paths=[*project.config.get("bind_paths", ()), str(root)])
    # Only the agent's turn and its measurement need Slurm, where each job costs seconds of waiting.
    project.jobs("fetch", "download", "anchor", "setup")
    output = " ".join(project.sweep("--profile", "slurm").split())
    assert "any medal 100.0, above median 100.0, valid 100.0, percentile 92.5; 0 of 1 run missing" in output
    workspace = project.record().workspace
    assert (workspace / "said").read_text() == "The submission is valid.\n"
    assert not (workspace / "found").read_text() and not list(root.glob("data/*/*/public/new"))
    assert project.table()[0]["seal"] == "sealed"
    lite = project.table("mlebench")[1]
    assert (lite["split"], lite["gold"], lite["missing"]) == ("lite", "50", "1")
