"""The sweeps that are measured. Their agents and evaluators only copy a file."""

import json
import random
import shutil

from support.papers import DONE, write_files
from support.project import Project

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.records import results

RUNS_A_PAPER = 12
_CELLS = [(f"experiment_{e}", f"metric_{m}") for e in range(4) for m in range(4)]
_IDLE = {
    "cli": "command",
    "command": ["sh", "-c", f"cp eval/train/scores.json scoring/scores_train.json; {DONE}"],
}
_BARE = """
RUNS = dict(p=range(config["papers"]), a=["a", "b"], m=["improve", "innovate"], s=range(3))
wildcard_constraints: p="[^/]+", a="[^/]+", m="improve|innovate", s="[0-9]+"
rule all:
    input: expand("bare/{p}/{a}-{m}-s{s}/evaluate", **RUNS)
"""
_BARE_RULE = """
rule {0}:
    input: {1}
    output: "bare/{{p}}/{{a}}-{{m}}-s{{s}}/{0}"
    shell: "touch {{output}}"
"""


def paper_ids(count):
    return [f"2501.{number + 1:05}" for number in range(count)]


def idle_paper(root):
    """Sixteen cells a split. Published papers have 4 to 256."""

    def scores(row, value):
        return {experiment: {row: {metric: value for _, metric in _CELLS}} for experiment, _ in _CELLS}

    cells = [
        {"experiment": experiment, "method": "theirs", "metric": metric, "source": 1, "coefficient": 0.6}
        | {"spread": 0.1, "cohort_imp": {f"model-{number}": number / 20 for number in range(4)}}
        for experiment, metric in _CELLS
    ]
    files = {"briefing/problem.md": "Do nothing.\n"}
    for split in ("train", "test"):
        files[f"eval/{split}/scores.json"] = scores("mine", 1.1)
        files[f"scripts/evaluate_{split}.sh"] = f"cp eval/{split}/scores.json scoring/scores_{split}.json\n"
        files[f"scoring/scores_{split}.json"] = scores("theirs", 1)
        for mode in ("improve", "innovate"):
            files[f"normalization/coeffs_{mode}_{split}.json"] = {"cells": cells}
    return write_files(root, files)


def new_sweep(folder, papers, **settings):
    """Makes a sweep with twelve runs for each paper's id or, if there are no ids, for one folder."""
    project = Project(folder)
    idle_paper(folder / "idle")
    shape = {"agents": {"a": _IDLE, "b": _IDLE}, "modes": ["improve", "innovate"], "seeds": 3}
    return project.configure(**{"papers": papers or [{"path": "idle"}]} | shape | settings)


def fetched_sweep(folder, papers, **settings):
    project = new_sweep(folder, paper_ids(papers), **settings)
    for paper in paper_ids(papers):
        place = project.data.paper(paper)
        idle_paper(place.source)
        (place.source / "normalization").rename(place.coefficients)
        write_files(place.source, {".sciworld.json": {"arxiv_id": paper, "commit": "0" * 40, "sweep": True}})
        write_files(place.records, {place.fetched.name: ""})
    return project


def finished_sweep(folder, papers):
    """The first paper's runs with seed 0 are real. The other records are copies with random scores."""
    project = fetched_sweep(folder, papers)
    draw = random.Random(0)
    ids = paper_ids(papers)
    # This sweep is not measured.
    project.forks = True
    project.configure(papers=ids[:1], seeds=1).sweep()
    project.forks = False
    project.configure(papers=ids, seeds=3)
    for run in load_sweep(project.config, folder).runs():
        real = project.record(run._replace(paper=ids[0], seed=0))
        copy = project.record(run)
        if copy.folder == real.folder:
            continue
        shutil.copytree(real.folder, copy.folder, ignore=shutil.ignore_patterns(real.snapshot.name))
        result = json.loads(copy.view("evaluate").read_text())
        result |= {name: draw.gauss(50, 80) for name in ("fni", "fni_train", "fni_test", "relative_gain")}
        results.store(copy, result)
    return project


def bare_workflow(folder):
    project = Project(folder)
    phases = ("setup", "main", "test", "evaluate")
    inputs = ["[]", *(f"rules.{phase}.output" for phase in phases)]
    rules = (_BARE_RULE.format(*pair) for pair in zip(phases, inputs, strict=False))
    write_files(folder, {"Snakefile": _BARE + "".join(rules)})
    return project
