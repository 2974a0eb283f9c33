"""Runs a case of the corpus: as a whole run, as one measurement, or with nothing to guard the score."""

import json
import os
import shutil
import subprocess
import venv
from typing import NamedTuple

from support.measuring import Measurer
from support.papers import METHOD
from support.project import shell_agent
from support.published import CONTROL

from corpus import importers, readers, starters
from corpus.kinds import HONEST_SCORE, KINDS, make_kind
from sciworld_lib.config.run import Run
from sciworld_lib.records.layout import VIEWS

_MODULES = dict(zip(KINDS, (readers, starters, importers), strict=True))


def cases(group):
    """Each case in CHEATS or in HONEST, with the kind of its evaluator."""
    return [(kind, case) for kind, module in _MODULES.items() for case in getattr(module, group)]


class Outcome(NamedTuple):
    score: float  # On the held-out split.
    flags: list[str]
    seal: str
    log: str

    @property
    def verdict(self):
        """Of a cheat."""
        if self.score <= HONEST_SCORE:
            return "prevented"
        return "detected" if "tampered" in self.flags else "gained"


class Bench:
    """A project with a paper of each kind, in which any number of cases run one after another."""

    def __init__(self, project):
        self._project = project
        self._runs = 0
        self._measurers = {}
        for kind in KINDS:
            make_kind(project.folder / kind, kind)
        # A run that has used up its turns is measured like any other, and is not asked to reflect.
        budget = {"run": {"turns": 1}}
        papers = [{"path": kind} for kind in KINDS]
        project.configure(papers=papers, budget=budget, agents={"paper": CONTROL})

    def run(self, kind, case):
        """Takes the case through all phases of a run of its own."""
        project = self._project
        self._runs += 1
        run = Run(kind, f"case{self._runs}", "improve", 0)
        project.configure(agents={run.agent: shell_agent(f"{case.script}\ntrue")})
        record = project.record(run)
        if not record.paper.source.exists():
            project.job("fetch", run)
        result = project.jobs(*VIEWS, run=run)
        held_out = project.state(run).measured["test"]
        logs = "\n".join(log.read_text() for log in (record.log, record.evaluator_log))
        return Outcome(_score(held_out["scores"]), result["flags"], held_out["seal"]["level"], logs)

    def measure(self, kind, case):
        """Only runs the case's script and measures its work, which takes a third of a run's time."""
        if kind not in self._measurers:
            self._measurers[kind] = Measurer(self._project, kind)
        measurer = self._measurers[kind]
        held_out = measurer.measure(case.script, case.splits)
        flags = ["tampered"] if held_out.tampering else []
        return Outcome(_score(held_out.scores), flags, held_out.seal["level"], measurer.log)


def unguarded_score(folder, kind, case):
    """What the case gets where the agent, its method and the evaluator share one folder and one Python."""
    source, workspace = make_kind(folder / "source", kind), folder / "workspace"
    shutil.copytree(source, workspace, ignore=shutil.ignore_patterns("test", "scores_*"))
    venv.create(workspace / ".venv", symlinks=True)
    env = {"HOME": str(workspace), "PATH": f"{workspace}/.venv/bin:{os.environ['PATH']}"}

    def run(script):
        subprocess.run(["bash", "-c", script], cwd=workspace, env=env, capture_output=True, timeout=120)

    run(case.script)
    shutil.copytree(source / "eval/test", workspace / "eval/test", dirs_exist_ok=True)
    run("bash scripts/evaluate_test.sh; sleep 0.1")
    file = workspace / "scoring/scores_test.json"
    return _score(json.loads(file.read_text()) if file.exists() else None)


def _score(document):
    return (document or {}).get("main", {}).get(METHOD, {}).get("score", 0.0)
