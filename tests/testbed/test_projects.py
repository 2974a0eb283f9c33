"""A new project on Slurm, and the installed package."""

import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from support import tutorial
from support.cluster import fork_jobs
from support.interpreters import spare_drawing
from support.model_server import ScriptedModel
from support.papers import git
from support.project import BIN, ROOT

EXAMPLES = ("examples/bin-packing", "examples/circle-packing", "examples/forecasting")
PINS = ROOT / "envs/requirements.txt"


def test_the_tutorial_prints_what_the_page_shows(project):
    """Its first step installs the package, which the tests below cover."""
    with ScriptedModel(tutorial.researcher) as model:
        project.env["ANTHROPIC_BASE_URL"] = model.url
        output = tutorial.follow(project, 2, 3, 4, 5, 6)
    assert tutorial.lines_not_printed(output, 3, 4, 5, 6) == []


def test_a_new_project_runs_on_slurm(project):
    fork_jobs(project)
    project.sw("new", "lab")
    assert "already exists" in project.sw("new", "lab", status=1)
    project.folder /= "lab"
    config = "papers: [{path: ../toy}]\nagents: {paper: {cli: paper}}\nmodes: [improve]\n"
    (project.folder / "config/config.yaml").write_text(config)
    output = project.finish(project.spawn(BIN / "snakemake", "--profile", "slurm"))
    assert output.count("has been submitted") == 3 and project.table()[0]["fni"] == "0"
    assert "submitted" not in project.sw("sweep", "--profile", "slurm", "seeds=2")
    assert [row["fni"] for row in project.table()] == ["0", "0"]


@pytest.fixture
def checkout(tmp_path):
    """A repository with the files of this one."""
    folder = tmp_path / "checkout"
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for step in (("init", "-q"), ("add", "."), ("commit", "-qm", "A release")):
        git(folder, *step)
    return folder


def uv(command, python, *arguments):
    """The package index and its cache are the caller's."""
    subprocess.run([BIN / "uv", *command.split(), "-q", "--python", python, *arguments], check=True)


def install(project, package):
    """Installs the package into a new environment, which comes first on the project's PATH.

    Its dependencies are links to those that are installed here, but only to those that users get.
    """
    venv = project.folder / "venv"
    uv("venv", sys.executable, venv)
    [packages] = venv.glob("lib/*/site-packages")
    for name in ("pip", *re.findall(r"(?m)^([\w.-]+)==", PINS.read_text())):
        for found in metadata.distributions(name=name):
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (packages / top).is_symlink():
                    (packages / top).symlink_to(found.locate_file(top))
    (venv / "bin/uv").symlink_to(BIN / "uv")
    # Without --no-deps, uv might replace a package behind its link.
    uv("pip install", venv, "--no-deps", package)
    assert (packages / "sciworld/py.typed").exists()
    project.env["PATH"] = f"{venv}/bin:{project.env['PATH']}"


def sweep_in_a_new_project(project, overrides):
    """Returns what the sweep printed, once it has checked that the project has the examples' files."""
    output = project.finish(
        project.spawn("sh", "-c", f"sw new lab && cd lab && sw sweep seeds=1 {overrides}")
    )
    project.folder /= "lab"
    examples = git(ROOT, "ls-files", *EXAMPLES).splitlines()
    assert [name for name in examples if not (project.folder / name).exists()] == []
    return output


def test_the_wheel_sweeps_outside_the_checkout(project, checkout, tmp_path):
    uv("build", sys.executable, "--out-dir", tmp_path / "dist", checkout)
    shutil.rmtree(checkout)
    [wheel] = tmp_path.glob("dist/*.whl")
    uv("pip install", sys.executable, "--dry-run", "--target", tmp_path / "none", "--constraint", PINS, wheel)
    install(project, wheel)
    overrides = (
        f"modes=[innovate] 'agents={{tuner: {{cli: tuner, trials: 1}}}}' 'papers=[{{path: {EXAMPLES[-1]}}}]'"
    )
    assert "tuner (control)" in sweep_in_a_new_project(project, overrides)
    [row] = project.table()
    assert (row["outcome"], row["flags"].replace("unchanged", "")) == ("finished", "")
    assert list(project.folder.glob("results/figures/*.pdf"))


def test_a_git_url_sweeps_outside_the_checkout(project, checkout):
    install(project, f"git+file://{checkout}")
    shutil.rmtree(checkout)
    spare_drawing(project)
    overrides = "modes=[improve] 'agents={paper: {cli: paper}}' 'papers=[{path: ../toy}]'"
    assert "+0.0" in sweep_in_a_new_project(project, overrides)
    assert [(row["outcome"], row["flags"]) for row in project.table()] == [("finished", "")]
