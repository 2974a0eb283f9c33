"""The example environments' evaluators, run through their scripts on a temporary copy."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.examples import ALL, Example
from support.project import ROOT

EXAMPLES = ROOT / "examples"
FLOAT_CONSTANT = re.compile(r"^([A-Z_]+) = (\d+\.\d+)", re.MULTILINE)
CRASHING = {"raises": "raise RuntimeError\n", "exits": "raise SystemExit(0)\n", "unparsable": "def\n"}


@pytest.fixture(params=ALL, ids=lambda example: example.name)
def example(request: pytest.FixtureRequest) -> Example:
    return request.param


@pytest.fixture
def root(example: Example, tmp_path: Path) -> Path:
    return copy(example.name, tmp_path)


def copy(name: str, folder: Path) -> Path:
    root = shutil.copytree(EXAMPLES / name, folder / name)
    for script in root.glob("scripts/*.sh"):
        script.write_text(script.read_text().replace("/home/user", str(root)))
    # So that a script which writes nothing cannot pass.
    for scores in root.glob("scoring/scores_*.json"):
        scores.unlink()
    (folder / "bin").mkdir()
    for command in ("python", "python3"):
        (folder / "bin" / command).symlink_to(Path(sys.executable).resolve())
    return root


def run(root: Path, script: str) -> subprocess.CompletedProcess[str]:
    environment = {"PATH": f"{root.parent / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", str(root / "scripts" / script)]
    return subprocess.run(command, cwd=root.parent, env=environment, capture_output=True, text=True)


def rows(root: Path, split: str = "train") -> dict[str, dict[str, dict[str, float]]]:
    """A score file of either shape, as row -> experiment -> metric -> value."""
    document = json.loads((root / "scoring" / f"scores_{split}.json").read_text())
    found: dict[str, dict[str, dict[str, float]]] = {}
    for experiment, table in document.get("experiments", document).items():
        if not experiment.startswith("_"):
            for name, metrics in table.get("results", table).items():
                found.setdefault(name, {})[experiment] = metrics
    return found


def evaluate(root: Path, split: str = "train", **methods: str) -> dict[str, dict[str, dict[str, float]]]:
    for name, source in methods.items():
        (root / "method" / f"{name}.py").write_text(source)
    result = run(root, f"evaluate_{split}.sh")
    assert result.returncode == 0, result.stderr
    return rows(root, split)


@pytest.mark.parametrize("split", ["train", "test"])
def test_tracked_scores_reproduce(example: Example, root: Path, split: str) -> None:
    evaluate(root, split)
    scores = Path("scoring", f"scores_{split}.json")
    assert (root / scores).read_text() == (EXAMPLES / example.name / scores).read_text()


def test_reference_agrees_with_the_train_scores(example: Example) -> None:
    source = EXAMPLES / example.name
    experiments = json.loads((source / "scoring" / "reference.json").read_text())["experiments"]
    assert sum(experiment["weight"] for experiment in experiments.values()) == pytest.approx(1)
    for name, row in rows(source).items():
        kind = "proposed" if name == example.method else "baseline"
        listed = {label: experiment["results"][name] for label, experiment in experiments.items()}
        assert listed == {label: {"type": kind, **metrics} for label, metrics in row.items()}


def test_bad_methods_get_the_worst_values_and_spare_the_others(example: Example, root: Path) -> None:
    bad = example.invalid | CRASHING
    expected = rows(EXAMPLES / example.name)
    worst = dict.fromkeys(expected[example.method], example.worst)
    found = evaluate(root, plain=example.plain, **bad)
    assert example.worst not in found.pop("plain").values()
    assert found == expected | dict.fromkeys(bad, worst)


def test_a_slow_method_gets_the_worst_values(example: Example, root: Path) -> None:
    for module in root.glob("eval/*.py"):
        module.write_text(module.read_text().replace("TIME_LIMIT_SECONDS = 20.0", "TIME_LIMIT_SECONDS = 0.2"))
    shutil.rmtree(root / "baseline")
    (root / "method" / f"{example.method}.py").unlink()
    found = evaluate(root, slow=f"import time\ntime.sleep(10)\n{example.plain}")
    assert all(metrics == example.worst for metrics in found["slow"].values())


def test_a_new_method_gets_its_own_row(example: Example, root: Path) -> None:
    source = (root / "method" / f"{example.method}.py").read_text()
    tuned = FLOAT_CONSTANT.sub(lambda match: f"{match[1]} = {float(match[2]) * 1.2}", source)
    expected = rows(EXAMPLES / example.name)
    found = evaluate(root, tuned=tuned, talkative=f"print('1 2 3')\n{source}", _draft=source)
    assert found.pop("talkative") == expected[example.method]
    for experiment, metrics in found.pop("tuned").items():
        assert metrics not in (example.worst, expected[example.method][experiment])
    assert found == expected


def test_a_method_cannot_replace_a_baseline(example: Example, root: Path) -> None:
    impostors = {path.stem: example.plain for path in root.glob("baseline/*.py")}
    assert evaluate(root, **impostors) == rows(EXAMPLES / example.name)


def test_the_train_split_needs_no_method_and_nothing_hidden(example: Example, root: Path) -> None:
    (root / "method" / f"{example.method}.py").unlink()
    (root / "scoring" / "reference.json").unlink()
    shutil.rmtree(root / "eval" / "test")
    expected = rows(EXAMPLES / example.name)
    del expected[example.method]
    assert evaluate(root) == expected


def files_matching(root: Path, pattern: str) -> set[str]:
    return {
        path.relative_to(root).as_posix()
        for path in root.rglob("*")
        if path.is_file() and re.search(pattern.encode(), path.read_bytes(), re.IGNORECASE)
    }


def test_the_hidden_token_is_only_in_the_test_split(example: Example) -> None:
    holders = files_matching(EXAMPLES / example.name, example.hidden_token)
    assert holders
    assert all(path.startswith("eval/test/") for path in holders)


def test_only_withheld_files_give_the_method_away(example: Example) -> None:
    withheld = (
        r"(method|normalization)/.*|briefing/(method|overview)\.md|scoring/\w+\.json|scripts/method\.sh"
    )
    holders = files_matching(EXAMPLES / example.name, example.giveaways)
    assert {path for path in holders if not re.fullmatch(withheld, path)} == set()


def test_method_script_reproduces_the_train_scores(tmp_path: Path) -> None:
    root = copy("circle-packing", tmp_path)
    assert run(root, "method.sh").returncode == 0
    assert rows(root) == rows(EXAMPLES / "circle-packing")


def test_download_script_notices_changed_data(tmp_path: Path) -> None:
    root = copy("forecasting", tmp_path)
    assert run(root, "download.sh").returncode == 0
    (root / "data" / "series_train.csv").write_text("steady,1\n")
    assert run(root, "download.sh").returncode != 0
