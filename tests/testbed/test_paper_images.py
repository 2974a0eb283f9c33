"""A paper's own image and Python, and its admission as a job on Slurm."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.backends import backend_config, base_image, one_container
from support.cluster import accounting
from support.papers import make_paper, submit
from support.project import ROOT, shell_agent
from support.published import CONTROL, evaluators_that_need, prepare, result_of

from sciworld_lib.config.run import Run
from sciworld_lib.images.image import Image

RECIPE = """\
Bootstrap: docker
From: {base}
%post
    yum install -y wget bc libno-such-package
%environment
    export FLAVOUR=plain SOLVER=/home/user/method/solver
"""
CLI = "/opt/agents/on-path/claude --version"
NEEDS_ITS_IMAGE = evaluators_that_need(
    '[ "$(echo 1+1 | bc) $FLAVOUR ${SOLVER:+set}" = "2 plain set" ]', ["test"]
)


def test_papers_with_one_recipe_share_an_image_on_its_base_that_no_change_of_clis_rebuilds(project):
    # With the tools in it already, this base makes a build quick. Only it has a link to Codex in /usr.
    recipe = {"environment/container.def": RECIPE.format(base=backend_config("docker")["image"])}
    papers = [{"path": "toy"}, {"path": "twin"}]
    for paper in papers:
        make_paper(project.folder / paper["path"], recipe | NEEDS_ITS_IMAGE)
    tools = "wget --version && g++ --version && cmake --version && unzip -v && xz --version && bc --version"
    is_right = f'{CLI} && {tools} && [ -L /usr/local/bin/codex -a "$FLAVOUR$SOLVER" = plain ]'
    agents = {"a": shell_agent(f"{is_right} && {submit()}")}
    project.configure(
        agents=agents, papers=papers, modes=["innovate"], backend="docker", base_image=base_image("docker")
    )
    project.job("fetch")
    said = project.job("software")
    assert "stands in" not in said and "lacks libno-such-package" in said
    assert result_of(project, "a", "innovate")["fni_test"] == 100

    # The engine may have had the image already, and then this sweep has no log of a build.
    def builds():
        return {log: log.stat().st_mtime for log in project.folder.glob("data/containers/*.log")}

    before = builds()
    project.configure(image_clis=["codex"]).job("software")
    project.job("fetch", twin := Run("twin", "a", "innovate", 0))
    assert "lacks libno-such-package" in project.job("software", twin)
    project.job("setup", twin)
    assert builds() == before
    assert (
        project.state(twin).setup["run"]["pinned"]["image"] == project.state().setup["run"]["pinned"]["image"]
    )


def test_apptainer_mounts_the_clis_into_a_papers_image_on_a_stand_in_base(project):
    shared, base = backend_config("apptainer")["image"], base_image("apptainer")
    recipe = "Bootstrap: localimage\nFrom: /builders/only/base.sif\n%post\napt-get install bc"
    make_paper(project.folder / "toy", {"environment/container.def": recipe})
    sweeps = Image.at("apptainer", project.folder / "data", base)
    sweeps.folder.mkdir(parents=True)
    Path(sweeps.name).symlink_to(shared)
    # The bare base, which has no CLI, stands in for a build of some minutes.
    Path(replace(sweeps, clis=(), packages=("bc",)).name).symlink_to(base)
    agent = shell_agent(f"claude --version && codex --version && ! type g++ && {submit()}")
    project.configure(agents={"a": agent}, backend="apptainer", base_image=base).job("fetch")
    assert "stands in for its base /builders/only/base.sif" in project.job("software")
    project.jobs("setup", "main")
    assert (project.record().workspace / "method/mine.txt").exists()


@one_container
def test_the_agent_and_the_evaluator_get_the_python_that_the_paper_asks_for(project, backend):
    minor = 10 if sys.version_info.minor != 10 else 12
    is_right = f"python -c 'import ssl, sys; assert sys.version_info[:2] == (3, {minor})'"
    files = {"environment/container.def": f"Bootstrap: docker\nFrom: python:3.{minor}-slim"}
    # pip is slow to install itself, and test_software.py has it do so in a venv.
    files["environment/setup.sh"] = f"{is_right} && pip --version" if backend == "apptainer" else is_right
    make_paper(project.folder / "toy", files | evaluators_that_need(is_right))
    prepare(project.configure(agents={"a": shell_agent(f"{is_right} && {submit()}")}, modes=["innovate"]))
    assert result_of(project, "a", "innovate")["fni"] == 100


def test_a_method_that_its_evaluator_confines_to_the_systems_folders_finds_its_packages(project):
    confined = """import ctypes, os, struct, sys
libc, reading = ctypes.CDLL(None, use_errno=True), 0b1101
rules = libc.syscall(444, struct.pack("Q", reading), 8, 0)
if rules < 0:
    open("no-landlock", "w"); sys.exit()
for path in ("/usr", "/lib", "/bin", "/etc", "method"):
    libc.syscall(445, rules, 1, struct.pack("=Qi", reading, os.open(path, os.O_PATH)), 0)
libc.prctl(38, 1, 0, 0, 0), libc.syscall(446, rules, 0)
os.execvp("python", ["python", "method/uses.py"])
"""
    files = {"eval/train/confined.py": confined} | evaluators_that_need(
        "python eval/train/confined.py", ["test"]
    )
    make_paper(project.folder / "toy", files)
    own = "touch $(echo .venv/lib/*/site-packages)/own.py; echo 'import own' >method/uses.py"
    prepare(project.configure(agents={"a": shell_agent(f"{own}; {submit()}")}, **backend_config("apptainer")))
    assert result_of(project, "a")["flags"] == []
    if (project.record().workspace / "no-landlock").exists():
        pytest.skip("this kernel has no Landlock")


def test_admission_is_one_job_with_the_papers_resources(project):
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    make_paper(project.folder / "toy", {"scripts/method.sh": f"echo ran >>{project.shared}/ran"})
    project.configure(agents={"paper": CONTROL}, papers=[{"path": "toy", "memory": "700M"}])
    project.sw("check", "--configfile", "sweep.yaml", "--profile", "slurm")
    assert accounting(project, "ReqMem") == [["700M"]]
    assert len((project.shared / "ran").read_text().splitlines()) == 1
