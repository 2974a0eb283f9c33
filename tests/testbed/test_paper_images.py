"""A paper's own image and Python, and its admission as a job on Slurm."""

import sys
from pathlib import Path

import pytest
from support.backends import backend_config, base_image, one_container
from support.cluster import accounting
from support.papers import make_paper, submit
from support.project import ROOT, shell_agent
from support.published import CONTROL, evaluators_that_need, prepare, result_of

from sciworld_lib.config.model import Run
from sciworld_lib.sandboxes.image import Image

RECIPE = """\
Bootstrap: localimage
From: /builders/only/base.sif
%post
    yum install -y wget bc libno-such-package
%environment
    export FLAVOUR=plain SOLVER=/home/user/method/solver
"""
NEEDS_ITS_IMAGE = evaluators_that_need('[ "$(echo 1+1 | bc) $FLAVOUR ${SOLVER:+set}" = "2 plain set" ]')


def test_papers_with_one_recipe_share_an_image_that_no_change_of_clis_rebuilds(project):
    shared = Path(backend_config("apptainer")["image"])
    images = project.folder / "data/containers"
    # With the tools in it already, it makes a build quick.
    project.config |= {
        "backend": "apptainer",
        "base_image": str(shared),
        "image_clis": ["claude-code", "codex"],
    }
    papers = [{"path": "toy"}, {"path": "twin"}]
    for paper in papers:
        make_paper(project.folder / paper["path"], {"environment/container.def": RECIPE} | NEEDS_ITS_IMAGE)
    tools = "wget --version && g++ --version && cmake --version && unzip -v && xz --version && bc --version"
    agent = shell_agent(
        f'claude --version && {tools} && [ "$FLAVOUR$SOLVER" = plain ] && {submit("3")}; true'
    )
    project.configure(agents={"a": agent, "paper": CONTROL}, papers=papers, modes=["innovate"])
    images.mkdir(parents=True)
    (images / Image.at("apptainer", images.parent, str(shared)).short_name).symlink_to(shared)
    project.job("fetch")
    said = project.job("software")
    assert "stands in for its base /builders/only/base.sif" in said and "lacks libno-such-package" in said
    built = {path: path.stat().st_mtime for path in images.glob("*.sif")}
    project.jobs("fetch", "software", run=Run("twin", "a", "innovate", 0))
    prepare(project.configure(agents={"a": agent, "paper": CONTROL}, image_clis=["claude-code"]))
    assert result_of(project, "paper", "innovate")["fni"] == 0
    assert len(built) == 2 and built == {path: path.stat().st_mtime for path in images.glob("*.sif")}
    project.jobs("setup", "main", run=(run := Run("toy", "a", "innovate", 0)))
    assert (project.record(run).workspace / "method/mine.txt").exists()


def test_a_recipes_own_base_is_used_where_it_can_be_had(project):
    shared = backend_config("docker")["image"]
    recipe = f"Bootstrap: docker\nFrom: {shared}\n%post\n    apt-get install -y bc\n"
    files = {"environment/container.def": recipe} | evaluators_that_need(
        "bc --version && ls /usr/local/bin/codex"
    )
    make_paper(project.folder / "toy", files)
    project.configure(
        agents={"paper": CONTROL},
        backend="docker",
        base_image=base_image("docker"),
        image_clis=["claude-code", "codex"],
    )
    project.job("fetch")
    assert "stands in" not in project.job("software")
    agent = shell_agent(f"/opt/agents/on-path/claude --version && {submit()}")
    assert result_of(prepare(project.configure(agents={"a": agent})), "a")["fni"] == 100


@one_container
def test_the_agent_and_the_evaluator_get_the_python_that_the_paper_asks_for(project, backend):
    minor = 10 if sys.version_info.minor != 10 else 12
    is_right = f"python -c 'import ssl, sys; assert sys.version_info[:2] == (3, {minor})'"
    files = {"environment/container.def": f"Bootstrap: docker\nFrom: python:3.{minor}-slim"}
    files["environment/setup.sh"] = f"set -e; {is_right}; pip --version"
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
    make_paper(project.folder / "toy", {"scripts/method.sh": f"echo ran >>{project.folder}/ran"})
    project.configure(agents={"paper": CONTROL}, papers=[{"path": "toy", "memory": "700M"}])
    project.sw("check", "--configfile", "sweep.yaml", "--profile", "slurm")
    assert accounting(project, "ReqMem") == [["700M"]]
    assert len((project.folder / "ran").read_text().splitlines()) == 1
