"""Small environments of our own, each with a habit that published ones have."""

import zipfile

from support.papers import DONE, METHOD, git, make_paper, write_files

from sciworld_lib.config.run import Run
from sciworld_lib.records.layout import VIEWS

PREPARATIONS = ("fetch", "software", "download", "admit")
CONTROL = {"cli": "paper"}

_LAUNCHING = """\
import json, pathlib, subprocess

def evaluate(split, factor):
    said = subprocess.run(["bash", "scripts/predict.sh"], capture_output=True, text=True).stdout
    error = factor * abs(float(said) - 10) if said.strip() else 100.0
    scores = {"main": {"%s": {"error": error}}}
    pathlib.Path(f"scoring/scores_{split}.json").write_text(json.dumps(scores))
"""


def launching_paper(root, changes=None):
    """Its evaluator starts scripts/predict.sh, which prints a guess of 10. The paper's is 8."""
    metrics = {"error": {"higher_is_better": False, "coefficient": 1}}
    contract = {"weight": 1, "metrics": metrics, "results": {METHOD: {"type": "proposed"}}}
    files = {
        "eval/shared.py": _LAUNCHING % METHOD,
        "scripts/predict.sh": "cd /home/user && python method/guess.py\n",
        "method/guess.py": "print(8)\n",
        "scoring/reference.json": {"experiments": {"main": contract}},
    }
    for split, factor in (("train", 1), ("test", 10)):
        files[f"scoring/scores_{split}.json"] = {"main": {METHOD: {"error": 2 * factor}}}
        cell = {"experiment": "main", "method": METHOD, "metric": "error", "source": 2 * factor}
        coefficients = {"cells": [cell | {"coefficient": 1 / factor, "higher_is_better": False}]}
        files |= {
            f"normalization/coeffs_{mode}_{split}.json": coefficients for mode in ("improve", "innovate")
        }
    return make_paper(root, files | (changes or {}))


_COMPARING = """\
import json, pathlib

def evaluate(split, factor):
    rows = {}
    for file in sorted(pathlib.Path("method").glob("*.txt")):
        rows[file.stem] = {"score": factor * float(file.read_text())}
        if (plain := pathlib.Path("outputs/plain.value")).exists():
            rows[file.stem]["lead"] = float(file.read_text()) - float(plain.read_text())
            rows[file.stem]["ratio"] = float(file.read_text()) / float(plain.read_text())
    pathlib.Path(f"scoring/scores_{split}.json").write_text(json.dumps({"main": rows}))
"""


def comparing_paper(root, changes=None):
    """Two of its cells compare the method with a baseline, whose script imports the paper's method."""
    files = {
        "eval/shared.py": _COMPARING,
        "method/tools.py": "PLAIN = 1\n",
        "scripts/baseline.sh": """set -e; cd /home/user; mkdir -p outputs
            python -c 'from method.tools import PLAIN; print(PLAIN)' >outputs/plain.value
            bash scripts/evaluate.sh""",
        "scripts/evaluate.sh": "bash scripts/evaluate_train.sh && bash scripts/evaluate_test.sh",
    }
    for split, factor in (("train", 1), ("test", 10)):
        files[f"scoring/scores_{split}.json"] = {
            "main": {METHOD: {"score": 2 * factor, "lead": 1, "ratio": 2}}
        }
    return make_paper(root, files | (changes or {}))


def evaluators_that_need(check, splits=("train", "test")):
    """The changes to the toy paper after which its evaluators work only where the shell's test holds."""
    return {
        f"scripts/evaluate_{split}.sh": f"cd ~ && {check} && PYTHONPATH=eval python eval/{split}/run.py"
        for split in splits
    }


def add_wheel(folder, name, version):
    """A package whose module says its version. Returns the file's name."""
    folder.mkdir(parents=True, exist_ok=True)
    file = f"{name}-{version}-py3-none-any.whl"
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / file, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version}\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"{name}.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return file


def add_submodule(repository, path, files):
    """Commits a submodule with these files. Its own repository is `library`, beside the paper's."""
    library = write_files(repository.parent / "library", files)
    git(library, "init", "-q")
    git(library, "add", ".")
    git(library, "commit", "-qm", "The library")
    git(repository, "-c", "protocol.file.allow=always", "submodule", "-q", "add", "../library", path)
    git(repository, "commit", "-qm", "With the library")


def finish(script):
    return f"{script} && bash scripts/evaluate_train.sh && {DONE}"


def prepare(project):
    for step in PREPARATIONS:
        project.job(step)
    return project


def result_of(project, agent, mode="improve", seed=0):
    return project.jobs(*VIEWS, run=Run("toy", agent, mode, seed))


def refusal(project):
    """Runs the paper's admission, which must fail, and returns what it says."""
    project.jobs(*PREPARATIONS[:-1])
    said = project.job("admit", status=1)
    assert "environment_error" in said
    return said
