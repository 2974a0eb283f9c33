"""What a preset gives, and what outranks it."""

import pytest
import yaml

from sciworld_lib.config.budget import Budget
from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.sweep.lookup import prepare
from sciworld_lib.sweep.sweep_file import read_assignments, read_sweep

LEAST = "papers: [2502.13759, {id: '2506.14212', cpus: 1}]\nagents: {a: {cli: command, command: ['true']}}\n"
OWN = """\
budget:
  run: {usd: 20, hours: 90min}
resources: {cpus: 6, memory: 2G}
manuscript: {page_size: Letter}
writeup: {reviews: 5, budget: {hours: 2}}
"""


def call(folder, text="", preset=OWN, **overrides):
    (folder / "lab.yaml").write_bytes(preset.encode() if isinstance(preset, str) else preset)
    (folder / "sweep.yaml").write_text(f"{LEAST}preset: lab.yaml\n{text}")
    return prepare("sweep.yaml", overrides, folder)


@pytest.mark.parametrize(("name", "usd", "pages"), [("quick", 2, 4), ("full", 50, 9)])
def test_a_shipped_preset_caps_each_run_and_orders_no_write_up(tmp_path, name, usd, pages):
    sweep = load_sweep(yaml.safe_load(LEAST) | {"preset": name}, tmp_path)
    assert (sweep.budget.usd, sweep.manuscript.max_pages, sweep.writeup) == (usd, pages, None)
    (tmp_path / "stored.json").write_text(sweep.dumps())
    assert Sweep.load(tmp_path / "stored.json") == sweep


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("budget: {run: {usd: 5}}", {}),
        ("", {"budget.run.usd": 5}),
        ("", {"budget.run": {"usd": "5"}}),
        ("budget: {run: {usd: 9, hours: 9}}", {"budget": {"run": {"usd": 5}}}),
    ],
)
def test_an_explicit_key_outranks_only_its_own_default(tmp_path, text, overrides):
    sweep = call(tmp_path, text, **overrides).sweep
    assert sweep.budget == Budget(usd=5, hours=1.5)
    assert sweep.manuscript.page_size == "letter"
    assert [paper.cpus for paper in sweep.papers.values()] == [6, 1]
    assert sweep.from_preset == {
        "budget.run.hours": 1.5,
        "resources.cpus": 6,
        "resources.memory": "2G",
        "manuscript.page_size": "Letter",
    }


def test_snakemakes_own_config_outranks_it_too(tmp_path):
    file = call(tmp_path).configfile
    sweep = read_sweep([file], read_assignments(["budget={run: {hours: 3}}"]), tmp_path, "it")
    assert sweep.budget == Budget(usd=20, hours=3)


@pytest.mark.parametrize("text", ["", "budget: {run: {usd: 5}}"])
def test_null_removes_a_default_also_for_the_controller(tmp_path, text):
    made = call(tmp_path, text, **{"budget.run.usd": None})
    assert made.sweep.budget == load_sweep(made.values, tmp_path).budget == Budget(hours=1.5)


def test_an_empty_section_removes_no_cap(tmp_path):
    with pytest.raises(UserError, match="budget is empty"):
        call(tmp_path, "budget:")


def test_a_write_up_takes_the_defaults_and_keeps_the_runs_dollar_cap(tmp_path):
    writeup = call(tmp_path, "writeup: {stages: [paper]}\nbudget: {run: {usd: 1}}").sweep.writeup
    assert (writeup.stages, writeup.reviews, writeup.budget) == (["paper"], 5, Budget(usd=1, hours=2))


def test_the_values_of_an_export_or_a_submitted_controller_need_no_file(tmp_path):
    sweep = call(tmp_path, "writeup: {stages: [paper]}").sweep
    (tmp_path / "lab.yaml").unlink()
    again = load_sweep(sweep_values(sweep), tmp_path)
    for name in ("budget", "papers", "manuscript", "writeup"):
        assert getattr(again, name) == getattr(sweep, name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same(tmp_path, encoding):
    assert call(tmp_path, preset=OWN.replace("\n", "\r\n").encode(encoding)).sweep == call(tmp_path).sweep


@pytest.mark.parametrize(
    ("preset", "words"),
    [
        ("# Ours\nbudget:\n  run:\n    usds: 5", "lab.yaml, line 4: budget.run.usds .* Did you mean usd"),
        ("resources:\n  cpus: 2\n  memory: 8", "lab.yaml, line 3: resources.memory is"),
        ("\nwriteup: {stages: [paper]}", "lab.yaml, line 2: writeup.stages orders paid work"),
        ("writeup:\n  agent: a", "lab.yaml, line 2: writeup.agent orders paid work"),
        ("resources: {}\nseeds: 100", "lab.yaml, line 2: seeds .* is not a known key"),
        ("budget:\n  sweep: {}", "lab.yaml, line 2: budget.sweep.usd is missing"),
        ("budget:\n\trun: {}", "lab.yaml, line 2"),
        ("# Nothing", "lab.yaml holds no keys"),
    ],
)
def test_a_mistake_names_the_file_and_the_line(tmp_path, preset, words):
    with pytest.raises(UserError, match=words):
        call(tmp_path, preset=preset)


def test_a_misspelt_name_is_refused(tmp_path):
    with pytest.raises(UserError, match="Did you mean quick"):
        load_sweep(yaml.safe_load(LEAST) | {"preset": "Quick"}, tmp_path)
