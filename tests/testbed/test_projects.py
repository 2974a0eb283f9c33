"""A new project on Slurm, and the installed package."""

import shutil
import subprocess
import sys

from support import tutorial
from support.model_server import ScriptedModel
from support.papers import git
from support.project import BIN, ROOT

EXAMPLES = ("examples/bin-packing", "examples/circle-packing", "examples/forecasting")


def test_the_tutorial_prints_what_the_page_shows(project):
    """Its first step installs the package, which test_installed_outside_the_checkout covers."""
    with ScriptedModel(tutorial.researcher) as model:
        project.env["ANTHROPIC_BASE_URL"] = model.url
        output = tutorial.follow(project, 2, 3, 4, 5, 6)
    assert tutorial.lines_not_printed(output, 3, 4, 5, 6) == []


def test_a_new_project_runs_on_slurm(project):
    project.sw("new", "lab")
    assert "already exists" in project.sw("new", "lab", status=1)
    project.folder /= "lab"
    config = "papers: [{path: examples/forecasting}]\nagents: {paper: {cli: paper}}\nmodes: [improve]\n"
    (project.folder / "config/config.yaml").write_text(config)
    output = project.finish(project.spawn(BIN / "snakemake", "--profile", "slurm"))
    assert output.count("has been submitted") == 3 and project.table()[0]["fni"] == "0"
    assert "submitted" not in project.sw("sweep", "--profile", "slurm", "seeds=2")
    assert [row["fni"] for row in project.table()] == ["0", "0"]


def test_installed_outside_the_checkout(project):
    """The package comes from a wheel, and then from git. The second uses the dependencies of the first."""
    checkout, venv, uv = project.folder / "checkout", project.folder / "venv", BIN / "uv"
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, checkout / name, follow_symlinks=False)
    for step in (("init", "-q"), ("add", "."), ("commit", "-qm", "A release")):
        git(checkout, *step)
    examples = git(checkout, "ls-files", *EXAMPLES).splitlines()
    # The package index and its cache are the caller's.
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
    subprocess.run([uv, "build", "-q", "--python", sys.executable, checkout], check=True)
    [wheel] = checkout.glob("dist/*.whl")
    project.env["PATH"] = f"{venv}/bin:{project.env['PATH']}"
    start, away = project.folder, project.folder / "away"

    for package, mode in ((wheel, "innovate"), (f"git+file://{checkout}", "improve")):
        pins = ["--constraint", ROOT / "envs/requirements.txt"]
        subprocess.run([uv, "pip", "install", "-q", "--python", venv, *pins, package], check=True)
        checkout.rename(away)
        sweep = f"seeds=1 modes=[{mode}] agents.tuner.trials=1 'papers=[{{path: {EXAMPLES[-1]}}}]'"
        output = project.finish(project.spawn("sh", "-c", f"sw new {mode} && cd {mode} && sw sweep {sweep}"))
        assert "tuner (control)" in output and "+0.0" in output
        project.folder = start / mode
        rows = [(row["outcome"], row["flags"].replace("unchanged", "")) for row in project.table()]
        assert rows == [("finished", "")] * 2
        assert [name for name in examples if not (project.folder / name).exists()] == []
        assert list(venv.glob("lib/*/site-packages/sciworld/py.typed"))
        project.folder = start
        away.rename(checkout)
        subprocess.run([uv, "pip", "uninstall", "-q", "--python", venv, "sciworld-sweep"], check=True)
        assert not (venv / "bin/sw").exists()
