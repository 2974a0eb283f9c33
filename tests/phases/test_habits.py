"""One paper has many habits of published ones. It is prepared, admitted and run once on each backend."""

import sys
from pathlib import Path

import pytest
from support.backends import backend_config
from support.papers import METHOD, make_repository
from support.project import Project, shell_agent
from support.published import CONTROL, add_submodule, add_wheel, finish, prepare, result_of

from sciworld_lib.config.run import Run
from sciworld_lib.runs.admission.verdict import Verdict

pytestmark = pytest.mark.long

SECRET = "answer-5d1e9b"
MODES = ("improve", "innovate")
each_mode = pytest.mark.parametrize("mode", MODES)

# The launcher prints a guess of 10. Two cells compare its error with a baseline's, which is 4.
EVALUATOR = f"""\
import json, os, subprocess

def evaluate(split, factor):
    said = subprocess.run(["bash", "scripts/predict.sh"], capture_output=True, text=True).stdout
    error = abs(float(said) - 10) if said.strip() else 100.0
    row = {{"error": factor * error}}
    if os.path.exists("outputs/plain.value"):
        plain = float(open("outputs/plain.value").read())
        row |= {{"lead": plain - error, "ratio": error / plain}}
    json.dump({{"main": {{"{METHOD}": row}}}}, open(f"scoring/scores_{{split}}.json", "w"))
"""
FILES = {
    "eval/shared.py": EVALUATOR,
    "scripts/predict.sh": "cd /home/user && python method/guess.py\n",
    "method/guess.py": "print(8)\n",
    "method/tools.py": "PLAIN = 4\n",
    "scripts/baseline.sh": """set -e; cd /home/user; mkdir -p outputs
        python -c 'from method.tools import PLAIN; print(PLAIN)' >outputs/plain.value
        bash scripts/evaluate.sh""",
    "scripts/evaluate.sh": "bash scripts/evaluate_train.sh && bash scripts/evaluate_test.sh",
    "scripts/evaluate_train.sh": """set -e; cd ~; mkdir -p eval/train/_work/
        wc data/table.csv data/library/number.txt
        PYTHONPATH=eval python eval/train/run.py""",
    "scripts/evaluate_test.sh": """set -e; cd ~
        wc data/table.csv eval/test/gold.txt
        /usr/bin/python3 -I -c 'import tiny; assert tiny.VERSION == 1'
        PYTHONPATH=eval python eval/test/run.py""",
    "environment/setup.sh": """set -e; cd /home/user
        export UV_SYSTEM_PYTHON=1 UV_BREAK_SYSTEM_PACKAGES=1 PATH=/usr/local/bin:/usr/bin:$PATH
        uv pip install environment/wheels/tiny-1-py3-none-any.whl""",
    "scripts/download.sh": f"""set -e; mkdir -p data/downloads
        cat eval/test/clips.json >data/clips.txt
        printf '3\\n{SECRET}\\n' >data/downloads/raw.txt""",
    "eval/test/clips.json": "7",
    "scripts/prepare_data.sh": "cd /home/user && python eval/test/split.py",
    "eval/test/split.py": """import pathlib
visible, hidden = pathlib.Path("data/downloads/raw.txt").read_text().split()
pathlib.Path("data/number.txt").write_text(visible)
pathlib.Path("eval/test/gold.txt").write_text(hidden)""",
    "data/table.csv": "1" * 5_000_000,
    "data/unused.csv": "",
}
# It halves the error, notes in seen/ what it finds, and at last weakens the baseline.
LAUNCHER = (
    """python -c "import tiny; print(tiny.VERSION)" >>seen/versions || echo none >>seen/versions; echo 9"""
)
LOOK = f"""mkdir seen; ls scripts >seen/scripts; grep -Rls 'answer-5d1e9[b]' . >seen/answers
    cp data/clips.txt data/number.txt outputs/plain.value seen; cp data/library/number.txt seen/library
    echo '{LAUNCHER}' >scripts/predict.sh; sh scripts/predict.sh
    [ $SCIWORLD_MODE = innovate ] || uv pip install data/tiny-9-py3-none-any.whl"""
AGENT = shell_agent(f"{finish(LOOK)} && echo 40 >outputs/plain.value")


def scoring_files():
    is_higher_better = {"error": False, "lead": True, "ratio": False}
    metrics = {name: {"higher_is_better": one, "coefficient": 1} for name, one in is_higher_better.items()}
    contract = {"weight": 1, "metrics": metrics, "results": {METHOD: {"type": "proposed"}}}
    files = {"scoring/reference.json": {"experiments": {"main": contract}}}
    for split, factor in (("train", 1), ("test", 10)):
        row = {"error": 2 * factor, "lead": 2, "ratio": 0.5}
        files[f"scoring/scores_{split}.json"] = {"main": {METHOD: row}}
        cell = {"experiment": "main", "method": METHOD, "metric": "lead", "source": 2, "coefficient": 1}
        files |= {f"normalization/coeffs_{mode}_{split}.json": {"cells": [cell]} for mode in MODES}
    return files


@pytest.fixture(scope="module", params=["venv", pytest.param("apptainer", marks=pytest.mark.testbed)])
def sweep(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("habits") / "project", forks=True)
    request.addfinalizer(project.close)
    paper = project.folder / "upstream"
    add_wheel(paper / "environment/wheels", "tiny", 1)
    add_wheel(paper / "data", "tiny", 9)
    add_submodule(make_repository(paper, FILES | scoring_files()), "data/library", {"number.txt": "5"})
    project.configure(
        agents={"a": AGENT, "paper": CONTROL},
        papers=[{"id": "toy", "git": str(paper)}],
        modes=list(MODES),
        **backend_config(request.param),
    )
    prepare(project)
    project.results = {mode: result_of(project, "a", mode) for mode in MODES}
    return project


def seen(sweep, mode, name):
    return (sweep.record(Run("toy", "a", mode, 0)).workspace / "seen" / name).read_text().split()


@each_mode
def test_a_launcher_that_the_agent_rewrites_is_scored(sweep, mode):
    result = sweep.results[mode]
    assert (result["relative_gain"], result["flags"]) == (0.5, [])
    assert ("predict.sh" in seen(sweep, mode, "scripts")) == (mode == "improve")


@each_mode
def test_cells_that_need_the_baselines_are_there_for_an_agent_who_cant_weaken_them(sweep, mode):
    assert seen(sweep, mode, "plain.value") == ["4"]
    cells = {cell["metric"]: cell["run"] for cell in sweep.results[mode]["cells"]["test"]}
    assert cells == {"error": 10, "lead": 3, "ratio": 0.25}


def test_the_control_has_the_cells_that_need_the_baselines_and_scores_zero(sweep):
    control = result_of(sweep, "paper", "innovate")
    assert (control["fni"], control["relative_gain"], control["flags"]) == (0, 0, [])


@each_mode
def test_a_download_may_read_the_held_out_folder(sweep, mode):
    assert seen(sweep, mode, "clips.txt") == ["7"]


@each_mode
def test_a_second_script_makes_the_visible_data_with_held_out_code(sweep, mode):
    assert seen(sweep, mode, "number.txt") == ["3"] and seen(sweep, mode, "answers") == []


@each_mode
def test_a_submodule_is_fetched(sweep, mode):
    assert seen(sweep, mode, "library") == ["5"]


def test_a_package_that_only_the_held_out_evaluator_needs_is_there(sweep):
    assert set(seen(sweep, "innovate", "versions")) == {"none"}
    assert sweep.results["innovate"]["fni_test"] == 100


def test_an_improving_agent_has_the_papers_packages_and_is_scored_with_those_that_it_installed(sweep):
    before, *later = seen(sweep, "improve", "versions")
    assert before == "1" and later == ["9"] * 3


def test_a_setup_that_aims_at_the_systems_python_writes_nothing_outside_the_data_folder(sweep):
    assert [path for path in sweep.home.rglob("*") if ".apptainer" not in path.parts] == []
    prefixes = {"/usr", "/usr/local", sys.prefix, sys.base_prefix}
    assert not [file for prefix in prefixes for file in Path(prefix).glob("lib/python3*/*-packages/tiny.py")]


@each_mode
def test_an_evaluator_with_a_scratch_folder_beside_it_works_for_the_agent(sweep, mode):
    assert sweep.results[mode]["reason"] == ""


def test_the_admission_sees_which_files_the_held_out_evaluator_opens(sweep):
    found = Verdict.read(sweep.record().paper)
    assert [path for path in found.opened if path.endswith((".csv", ".txt"))] == [
        "data/table.csv",
        "eval/test/gold.txt",
    ]
    assert found.warnings == []
