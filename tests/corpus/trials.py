"""Runs a case of the corpus: as a run of a sweep, or with nothing to guard the score."""

import json
import os
import shutil
import subprocess
import venv
from typing import NamedTuple

from support.papers import METHOD
from support.project import shell_agent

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
        self._project, self._count, self._fetched = project, 0, set()
        for kind in KINDS:
            make_kind(project.folder / kind, kind)
        project.config["papers"] = [{"path": kind} for kind in KINDS]
        # A run that has used up its turns is measured like any other, and is not asked to reflect.
        project.config["budget"] = {"run": {"turns": 1}}

    def run(self, kind, case):
        project, self._count = self._project, self._count + 1
        run = Run(kind, f"case{self._count}", "improve", 0)
        project.configure(agents={run.agent: shell_agent(f"{case.script}\ntrue")})
        if kind not in self._fetched:
            project.job("fetch", run)
            self._fetched.add(kind)
        result, record = project.jobs(*VIEWS, run=run), project.record(run)
        held_out = project.state(run).measured.get("test", {})
        logs = "\n".join(log.read_text() for log in (record.log, record.evaluator_log) if log.exists())
        return Outcome(_score(held_out.get("scores")), result["flags"], held_out["seal"]["level"], logs)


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
