"""Evaluators run on the paper's own packages, and a method on those that its agent tested it with."""

import sys
from pathlib import Path

import pytest
from support.papers import METHOD, make_paper, submit
from support.project import shell_agent, wait_for
from support.published import (
    CONTROL,
    add_wheel,
    evaluators_that_need,
    finish,
    launching_paper,
    prepare,
    result_of,
)

from sciworld_lib.config.run import Run

TINY = "environment/wheels/tiny-1-py3-none-any.whl"
SETUP = f"set -e\nuv pip install --system /home/user/{TINY}\n"
INSTALL_OWN = "uv pip install data/tiny-9-py3-none-any.whl"


def with_wheels(paper):
    """The paper installs version 1 of a package, and an agent can install version 9."""
    add_wheel(paper / "environment/wheels", "tiny", 1)
    add_wheel(paper / "data", "tiny", 9)


def test_an_evaluator_keeps_its_packages_and_its_own_installers_through_every_script(project):
    for name in ("pip", "uv"):
        project.add_program(name, f"touch {project.shared}/host-was-called")
    either = """set -e; cd ~
        if [ -n "${SPLIT:-}" ]; then uv --version; python -c 'import tiny'; type pip | grep evaluator/bin; fi
        PYTHONPATH=eval python eval/${SPLIT:-train}/run.py"""
    files = {
        "scripts/evaluate_train.sh": either,
        "scripts/evaluate_test.sh": "SPLIT=test bash scripts/evaluate_train.sh",
    }
    with_wheels(make_paper(project.folder / "toy", files | {"environment/setup.sh": SETUP}))
    prepare(project.configure(agents={"a": shell_agent(submit())}, modes=["innovate"]))
    assert (
        result_of(project, "a", "innovate")["fni"] == 100
        and not (project.shared / "host-was-called").exists()
    )


@pytest.mark.long
def test_every_way_of_installing_works_and_none_writes_outside_the_data_folder(project):
    setup = f"""set -euo pipefail
        cd /home/user
        export UV_SYSTEM_PYTHON=1 UV_BREAK_SYSTEM_PACKAGES=1 PATH=/usr/local/bin:/usr/bin:$PATH
        wheel() {{ echo environment/wheels/$1-1-py3-none-any.whl; }}
        sudo apt-get install -y libc6
        uv pip install $(wheel a)
        uv pip install --system --python /usr/bin/python3 $(wheel b)
        /usr/bin/python3 -m pip install --user --break-system-packages $(wheel c)
        mkdir -p /opt/sciworld-packages
        command python3 -m pip install --target /opt/sciworld-packages $(wheel d)
        PATH=$SCIWORLD_PATH timeout 60 uv pip install --system $(wheel e)
        uv venv --python 3.{sys.version_info.minor} venv
        source venv/bin/activate && uv pip install $(wheel f)
        source /opt/venv/bin/activate
        git submodule update --init method/lib"""
    recipe = """Bootstrap: scratch
%post
    pip install uv
    uv pip install --system wheels/g-1-py3-none-any.whl
"""
    files = {
        "environment/setup.sh": setup,
        "environment/container.def": recipe,
        "requirements.txt": "environment/wheels/h-1-py3-none-any.whl",
    }
    paper = make_paper(project.folder / "toy", files)
    for name in "abcdefgh":
        add_wheel(paper / "environment/wheels", name, 1)
    project.configure(agents={"paper": CONTROL}).jobs("fetch", "software")
    modules = project.record().paper.software.glob("*/packages/lib/python3*/site-packages/?.py")
    assert sorted(module.stem for module in modules) == list("abcdefgh")
    assert not any(project.home.iterdir())
    prefixes = {"/usr", "/usr/local", sys.prefix, sys.base_prefix}
    assert not [file for prefix in prefixes for file in Path(prefix).glob("lib/python3*/*-packages/[a-h].py")]
    assert not Path("/opt/sciworld-packages").exists()


# The ways in which an evaluator may get the method's result, as expressions.
STARTED = {
    "by a launcher": "subprocess.check_output(['bash', 'scripts/predict.sh'])",
    "by a launcher, with few variables": "subprocess.check_output(['sh', 'scripts/predict.sh'], env=few)",
    "isolated": "subprocess.check_output([sys.executable, '-I', 'method/guess.py'], env={})",
    "as a module": "subprocess.check_output(['python', '-m', 'method.guess'])",
    "in a worker": "subprocess.check_output([sys.executable, 'eval/worker.py'], env=few)",
}
IMPORTED = {"imported": "runpy.run_path('method/guess.py')['VALUE']"}


# test_habits.py has a method that is started in a container.
@pytest.mark.parametrize(
    ("backend", "ways", "own"),
    [
        pytest.param("venv", STARTED, 1, id="venv-started"),
        pytest.param("venv", IMPORTED, 9, id="venv-imported"),
        pytest.param("apptainer", IMPORTED, 9, id="apptainer-imported", marks=pytest.mark.testbed),
    ],
    indirect=["backend"],
)
@pytest.mark.long
def test_a_method_is_scored_with_its_agents_versions_and_the_evaluator_keeps_its_own(
    project, backend, ways, own
):
    """An evaluator that imports the method has the agent's versions too."""
    results = ", ".join(f"{way!r}: float({expression})" for way, expression in ways.items())
    shared = f"""import json, os, runpy, subprocess, sys, tiny
def evaluate(split, factor):
    import worker
    few = {{"PATH": os.environ["PATH"]}}
    row = {{{results}}}
    row |= {{"error": min(row.values()), "own": tiny.VERSION}}
    json.dump({{"main": {{"{METHOD}": row}}}}, open(f"scoring/scores_{{split}}.json", "w"))
"""
    files = {
        "eval/shared.py": shared,
        "eval/worker.py": "import runpy, tiny\nif __name__ == '__main__': runpy.run_path('method/guess.py')",
        "method/guess.py": "import tiny\nVALUE = tiny.VERSION\nprint(VALUE)",
        "scripts/predict.sh": "python - <<END\nimport tiny; print(tiny.VERSION)\nEND\n",
        "briefing/evaluation.md": "Write scripts/predict.sh.",
        "environment/setup.sh": SETUP,
    }
    with_wheels(launching_paper(project.folder / "toy", files))
    prepare(project.configure(agents={"a": shell_agent(finish(INSTALL_OWN))}))
    assert result_of(project, "a")["flags"] == []
    for event in project.events("measured"):
        assert event["scores"]["main"][METHOD] == dict.fromkeys(ways, 9) | {"error": 9, "own": own}


_BACKEND = """\
import os, zipfile

def _wheel(folder, name, text):
    with zipfile.ZipFile(f"{folder}/lib-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(name, text)
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("lib-1.dist-info/RECORD", f"{name},,\\n")
    return "lib-1-py3-none-any.whl"

def build_wheel(folder, *_, **__):
    return _wheel(folder, "guesses.py", open("guesses.py").read())

def build_editable(folder, *_, **__):
    return _wheel(folder, "lib.pth", os.getcwd() + "\\n")
"""
PACKAGE = {
    "method/lib/pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
    "method/lib/b.py": _BACKEND,
    "method/lib/guesses.py": "GUESS = 8\n",
}


# A plain installation is made editable, so that case takes both ways.
@pytest.mark.parametrize(
    ("backend", "option"),
    [("venv", "-e"), ("venv", ""), pytest.param("apptainer", "", marks=pytest.mark.testbed)],
    indirect=["backend"],
)
@pytest.mark.long
def test_a_package_installed_from_the_method_follows_the_agents_files(project, backend, option):
    files = PACKAGE | {
        "method/guess.py": "import guesses; print(guesses.GUESS + int(open('method/lib/built').read()))",
        "environment/setup.sh": f"echo 0 >method/lib/built; uv pip install {option} ./method/lib",
    }
    launching_paper(project.folder / "toy", files)
    agents = {"a": shell_agent(finish("sed -i s/8/9/ method/lib/guesses.py"))}
    prepare(project.configure(agents=agents, modes=["improve", "innovate"]))
    assert result_of(project, "a")["relative_gain"] == 0.5
    project.job("setup", innovating := Run("toy", "a", "innovate", 0))
    assert not any((project.record(innovating).workspace / "method").iterdir())


@pytest.mark.long
def test_a_package_of_the_method_that_cant_follow_an_agents_files_is_named(project):
    files = PACKAGE | {"environment/setup.sh": "uv pip install ./method/lib"}
    files["method/lib/b.py"] = _BACKEND.partition("def build_editable")[0]
    launching_paper(project.folder / "toy", files)
    project.configure(agents={"paper": CONTROL}).job("fetch")
    assert "./method/lib can't be made editable" in project.job("software")


def test_what_setup_makes_beside_its_packages_is_there_for_the_evaluator(project):
    files = {"environment/setup.sh": "mkdir -p ~/nltk_data theirs; touch ~/nltk_data/words theirs/solver"}
    make_paper(
        project.folder / "toy", files | evaluators_that_need("[ -e nltk_d*/w* -a ! -e th*/s* ]", ["test"])
    )
    agent = shell_agent(f"[ ! -e nltk_data ] && {submit()}")
    assert (
        result_of(prepare(project.configure(agents={"a": agent}, modes=["innovate"])), "a", "innovate")["fni"]
        == 100
    )


@pytest.mark.long
def test_a_failed_build_stops_the_paper_unless_it_needs_no_admission(project):
    make_paper(project.folder / "toy", {"environment/setup.sh": "echo no such package >&2; exit 4"})
    project.configure(agents={"a": shell_agent(submit())}).job("fetch")
    said = project.job("software", status=1)
    assert "environment_error" in said and "environment/setup.sh exited with 4: no such package" in said
    result = result_of(prepare(project.configure(papers=[{"path": "toy", "admit": False}])), "a")
    assert result["fni"] == 100 and "measured with its own packages" in result["reason"]


def test_a_python_that_cant_be_had_is_named_with_its_stand_in(project, dead_url):
    project.env["CONDA_CHANNEL_ALIAS"] = dead_url
    make_paper(
        project.folder / "toy", {"environment/container.def": "Bootstrap: docker\nFrom: python:3.9-slim"}
    )
    project.configure(agents={"paper": CONTROL}).job("fetch")
    assert f"Python 3.{sys.version_info.minor} stands in for 3.9" in project.job("software")


def test_a_long_build_shows_its_log_before_it_ends(project):
    setup = f"echo halfway; until [ -e {project.shared}/seen ]; do sleep 0.1; done"
    make_paper(project.folder / "toy", {"environment/setup.sh": setup})
    project.configure(agents={"paper": CONTROL}).job("fetch")
    job = project.start_job("software")
    wait_for(lambda: "toy | halfway" in job.log.read_text())
    (project.shared / "seen").touch()
    project.finish(job)
