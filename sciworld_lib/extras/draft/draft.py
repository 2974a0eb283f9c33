"""Has an agent write what a bare task.md lacks, checks it, and adds it to the task.

The drafting is a run's main phase, on an environment whose evaluator tries the draft. So it has a run's
sandbox and budget, and carries on after an interruption.
"""

import hashlib
import os
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from sciworld_lib.cluster import site
from sciworld_lib.config.loader import refuse
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.plugins import abilities_of, model_clis
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import replacing, write_json
from sciworld_lib.files.clones import clone
from sciworld_lib.files.folders import why_unwritable
from sciworld_lib.images.image import ensure_image
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DRAFTS, DataFolder, Record, archive, archive_path
from sciworld_lib.runs.phases.runner import run_phase
from sciworld_lib.scoring.scores import score_file
from sciworld_lib.sweep import checks, preflight, storage
from sciworld_lib.sweep.controls import holding
from sciworld_lib.sweep.lookup import values_here
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.sweep_file import overridden, whole_sweep
from sciworld_lib.tasks.formats import base, task_md
from sciworld_lib.tasks.formats.task_md import TaskMd
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import one_line, say

_HERE = Path(__file__).absolute().parent
_LITTER = frozenset({"__pycache__", "/.git", "/results", "/.venv"})
_TURNS = 10


def find_task(brief: Path) -> TaskMd:
    """Returns the task of a task.md or its folder, and refuses one that can't take a draft."""
    brief = brief.expanduser().absolute()
    if not brief.is_dir() and brief.name != task_md.BRIEF:
        raise UserError(
            f"{brief} is not named {task_md.BRIEF}. Put it under that name in a folder of its own."
        )
    task = TaskMd((brief if brief.is_dir() else brief.parent).resolve())
    # This refuses a brief that is missing or can't be read.
    task.brief()
    if problem := why_unwritable(task.folder):
        raise UserError(f"The draft could not be put in {task.folder}: {problem}. Copy the task elsewhere.")
    return task


def sweep_to_draft(
    configfile: Path | None, folder: Path, label: str | None, model: str | None, usd: float | None
) -> Sweep:
    """Returns the sweep of this project, cut down to the task in `folder` and the agent that drafts."""
    values = values_here(configfile, None)
    agents = {name: one for name, one in values["agents"].items() if not abilities_of(one["cli"]).is_control}
    if not label and len(agents) == 1:
        [label] = agents
    if not label or label not in (*agents, *model_clis()):
        raise UserError(f"Give --agent, as one of {', '.join(dict.fromkeys([*agents, *model_clis()]))}.")
    values["agents"] = {label: agents.get(label, {"cli": label}) | ({"model": model} if model else {})}
    own = (one for one in values.get("papers", ()) if one.get("path") == str(folder))
    values["papers"] = [next(own, {"id": "task", "path": str(folder)})]
    if usd is not None:
        values = overridden(values, "budget.run.usd", usd)
    sweep = whole_sweep(values, Path.cwd(), "the settings")
    if sweep.records_dir.is_relative_to(folder):
        raise UserError(f"{folder} holds the sweep's own data. Give task.md a folder of its own.")
    return sweep


@dataclass(frozen=True)
class Draft:
    """Drafts one task. `sweep` has the task as its one paper, and the drafter as its one agent."""

    sweep: Sweep
    task: TaskMd

    def write(self, *, again: bool) -> Path:
        """Returns the folder of the task as it was drafted. What was paid for is not asked again."""
        if all((self.task.folder / path).exists() for path in (task_md.EVALUATOR, task_md.PROGRAM_SPEC)):
            raise UserError(f"{self.task.folder} has its evaluator and its program. Try it with `sw check`.")
        sweep = self._drafting
        record = DataFolder(sweep.records_dir).record(self._run)
        staged = record.folder / "draft"
        with holding(DataFolder(sweep.records_dir)):
            if again and record.folder.exists():
                archive(record, archive_path(record))
            if not read_state(record.journal).has_begun:
                self._make_source(record.paper.source)
            if not read_state(record.journal).main:
                self._converse(sweep, record)
            if not staged.exists():
                self._stage(record.workspace, staged)
            # The user's own files outrank the agent's, as they are now.
            self.task.copy(".", self.task.imported(), staged)
        return staged

    def check(self, staged: Path, tolerance: float, *, verbose: bool) -> None:
        """Refuses an unsound draft. It is checked under an id of its own, so the task's source stays."""
        paper = replace(self._paper, id=self._run.paper, path=str(staged))
        folder = self.sweep.records_dir / DRAFTS / "checks"
        sweep = replace(
            self.sweep, papers={paper.id: paper}, data_dir=folder, records_dir=folder, modes=["improve"]
        )
        self._share_images(folder)
        [result] = checks.check(sweep, tolerance, None, (), force=False, verbose=verbose)
        checks.print_checks([result | {"paper": self.task.folder.name, "modes_without_fni": []}])
        if not result["sound"]:
            raise UserError(
                f"The draft is rejected, and {self.task.folder} is as it was. Mend it in {staged} and repeat "
                "this command, or give --again for a new one."
            )

    def install(self, staged: Path) -> None:
        """Adds the new files to the task's folder. The evaluator comes last, as it marks the end."""
        new = [path for path in Source(staged).files() if not (self.task.folder / path).exists()]
        for path in sorted(new, key=lambda path: path == task_md.EVALUATOR):
            with replacing(self.task.folder / path) as file:
                file.write((staged / path).read_bytes())
                # The evaluator may start a script of the draft's.
                os.fchmod(file.fileno(), stat.S_IMODE((staged / path).stat().st_mode))
        print(one_line(f"{self.task.folder} now has {', '.join(new)}."))
        print("An agent wrote the evaluator, so read it before you pay for runs on it.")

    @property
    def _paper(self) -> Paper:
        return next(iter(self.sweep.papers.values()))

    @property
    def _run(self) -> Run:
        """Names the run after the folder and the brief, so that a change of either is another draft."""
        digest = hashlib.sha256(bytes(self.task.folder) + self.task.brief().encode()).hexdigest()
        return Run(f"{self._paper.id[:80]}-{digest[:8]}", next(iter(self.sweep.agents)), "improve", 0)

    @property
    def _drafting(self) -> Sweep:
        """Returns the sweep in which the drafting is a run."""
        sweep = self.sweep
        name = self._run.paper
        folder = sweep.records_dir / DRAFTS
        return replace(
            sweep,
            data_dir=folder,
            records_dir=folder,
            papers={name: replace(self._paper, id=name, path=None)},
            agents={
                label: replace(agent, strategy=None, memory=None) for label, agent in sweep.agents.items()
            },
            modes=["improve"],
            seeds=[0],
            budget=replace(sweep.budget, turns=min(sweep.budget.turns, _TURNS)),
            prompts={"improve": (_HERE / "prompt.md").read_text("utf-8").strip()},
        )

    def _make_source(self, source: Path) -> None:
        guarded.remove(source)
        shown = (path for path in self.task.imported() if not self.task.is_held_out(path))
        self.task.copy(".", shown, source / "method")
        base.add_program("task_md_evaluator.py", source / "eval/train/task_md_evaluator.py")
        base.add_program(_HERE / "programs/evaluate.py", source / "eval/train/evaluate.py")
        base.add_evaluator(source, "train")
        base.add_contract(source, ["task"], "draft", "works")
        write_json(source / score_file("train"), {"task": {"draft": {"works": 1}}})
        guarded.write(source, "briefing/problem.md", self.task.brief().encode())

    def _converse(self, sweep: Sweep, record: Record) -> None:
        run = self._run
        storage.link(self.sweep, "the sweep")
        self._share_images(sweep.records_dir)
        _link(DataFolder(sweep.records_dir).skills, DataFolder(self.sweep.records_dir).skills)
        plan = Plan(sweep, open={run: read_state(record.journal)})
        refuse("the settings", [*preflight.config_problems(plan), *preflight.machine_problems(plan, True)])
        for warning in preflight.warnings(plan):
            say(warning)
        site.enter(sweep)
        ensure_image(sweep)
        say(f"{run.agent} is drafting. Its log is {record.log}.")
        for phase in ("setup", "main"):
            run_phase(sweep, run, record, phase)

    def _stage(self, workspace: Path, staged: Path) -> None:
        """Copies the agent's files out of its workspace, and follows none of its links."""
        partial = staged.with_name("draft.partial")
        guarded.remove(partial)
        partial.mkdir()
        for path, facts in guarded.walk(guarded.make_folder(workspace, "method"), _LITTER):
            if stat.S_ISREG(facts.st_mode) and not path.startswith("."):
                clone(workspace / "method" / path, guarded.clear(partial, path))
        partial.rename(staged)

    def _share_images(self, folder: Path) -> None:
        _link(folder / "containers", self.sweep.records_dir / "containers")


def _link(link: Path, target: Path) -> None:
    for path in (link.parent, target):
        path.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)
