"""Adds write-ups to a sweep: which runs get one, which stages are due, and what to check beforehand."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import STAGES, Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.extras.writeup.records import COMPLETED, DEGRADED, FOLDER, Histories, StageRecord
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import JOURNAL, DataFolder, Record
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.sandboxes.backends import share_packages
from sciworld_lib.scoring.comparison import overall
from sciworld_lib.sweep.follow_ups import Chain, FollowUp, agents_of

BEST = "best"  # This subject stands for the best run of its paper.


class Writeups:
    """Each stage is one step. `FollowUp` says what each method is for.

    Every sweep loads this, so the stages themselves are imported only where they are needed.
    """

    noun = "write-up"
    # Only ablations measure a method, so only they get the paper's GPUs.
    job_kinds = dict.fromkeys(STAGES, "reflect") | {"ablations": "test"}
    markers = ".writeups"
    shared_subjects: tuple[str, ...] = (BEST,)

    def subjects(self, sweep: Sweep) -> dict[tuple[str, str], list[Run]]:
        if not sweep.writeup:
            return {}
        found = defaultdict(list)
        for run in sweep.runs():
            if sweep.is_written_up(run.agent):
                subject = BEST if sweep.writeup.runs == BEST else run.name
                found[run.paper, subject].append(run)
        return dict(found)

    def choose(self, sweep: Sweep, runs: list[Run]) -> Run | None:
        """Picks by the visible split, so the held-out one has no say. Of equals, the first wins."""
        if len(runs) == 1 and sweep.writeup and sweep.writeup.runs != BEST:
            return runs[0]
        rows = read_rows(DataFolder(sweep.records_dir), runs, {})
        for row in rows:
            if row.is_damaged:
                raise HarnessError(f"the best run can't be told without {row.run}: {row.reason}")
        rows = [row for row in rows if not row.has_failed and "self_reported" not in row.flags]
        return max(rows, key=_visible_gain).run if rows else None

    def due(self, sweep: Sweep, record: Record | None) -> list[str]:
        assert sweep.writeup
        return Histories.read(record).due(sweep.writeup.stages) if record else sweep.writeup.stages

    def agent(self, sweep: Sweep, run: Run) -> Agent:
        return sweep.writer(run.agent)

    def cap(self, sweep: Sweep) -> float | None:
        return sweep.writeup.budget.usd if sweep.writeup else None

    def hours_with_gpus(self, sweep: Sweep, paper_id: str) -> tuple[float, float]:
        settings = sweep.writeup
        if not settings or "ablations" not in settings.stages:
            return 0.0, 0.0
        # Besides the variants, the run's method and the paper's are measured. So is each try at a repair.
        measurements = (settings.variants + 2) * settings.replications + settings.variants * settings.repairs
        measuring = measurements * sweep.papers[paper_id].evaluator_seconds / 3600
        return settings.budget.hours or math.inf, measuring

    def record_of(self, record: Record, rule: str) -> Record:
        return StageRecord.of(record, rule)

    def every_record(self, record: Record) -> Iterator[Record]:
        # A plain string is quicker, and most sweeps have thousands of runs and no write-up.
        if not os.path.isdir(f"{record.folder}/{FOLDER}"):
            return
        for stage in ("[!.]*", ".archive/*"):
            for path in record.folder.glob(f"{FOLDER}/{stage}/{JOURNAL}"):
                yield StageRecord(path.parent)

    def obstacles(self, sweep: Sweep, run: Run, record: Record, rules: list[str]) -> Iterator[str]:
        writer = sweep.writer(run.agent)
        setup = read_state(record.journal).setup
        if setup and not share_packages(backend := setup["run"]["backend"], sweep.backend):
            yield f"{record.name} has packages of the backend {backend}, so its write-up needs that backend."
        for name, stage in Histories.read(record).items():
            before = (stage.writer.get("agent"), stage.writer.get("model"))
            is_resumed = name in rules and stage.state != COMPLETED and stage.journal.has_begun
            if is_resumed and before != (writer.cli, writer.model):
                yield (
                    f"The {name} stage of {record.name} was begun by {' '.join(filter(None, before))}. "
                    f"Name that writer again, or use `sw writeup {record.name} --stages {name} --redo`."
                )

    def warnings(self, sweep: Sweep, chains: list[Chain]) -> Iterator[str]:
        from sciworld_lib.sweep.preflight import when_it_pauses

        assert sweep.writeup
        needs_tex = any(stage in ("paper", "revision") for chain in chains for stage in chain.rules)
        if needs_tex and (problem := _lack_of_tex(sweep)):
            yield f"Where jobs have no TeX, a paper is only its .tex, and is not reviewed. Here {problem}."
        if sweep.writeup.budget.hours:
            return
        for writer in agents_of(chains):
            if writer.is_free or (writer.has_model and not sweep.writeup.budget.usd):
                pause = when_it_pauses(writer)
                cap = "hours" if writer.is_free else "usd"
                yield f"Without a cap, each stage of a write-up {pause}. Set writeup.budget.{cap}."

    def programs(self, sweep: Sweep) -> Iterator[tuple[str, str, str | None]]:
        if not sweep.writeup or "paper" not in sweep.writeup.stages:
            return

        if lack := _lack_of_tex(sweep):
            yield "tex", f"{lack}.", "Without it, a paper is only its .tex, and is not reviewed."
        else:
            yield "tex", "pdflatex and its packages are here", None

    def outlook(self, sweep: Sweep, chains: list[Chain]) -> dict[str, Any]:
        """Counts, for each stage, how many are in each state."""
        from sciworld_lib.extras.writeup.report import views

        planned = sweep.writeup.stages if sweep.writeup else []
        counts = defaultdict(Counter[str], {name: Counter[str]() for name in planned})
        for view in views(sweep).values():
            for name, stage in view.stages.items():
                counts[name].update([stage.state] if stage.state else [])
        for chain in chains:
            for name in chain.rules:
                counts[name]["due"] += 1
        return {"writeups": {name: dict(own) for name, own in counts.items()}}

    def work(self, sweep: Sweep, run: Run, record: Record, rule: str, deadline: float | None) -> str:
        from sciworld_lib.extras.writeup.runner import run_stage

        stage = run_stage(sweep, run, record, rule, deadline)
        return f"{stage.state}: {stage.reason}" if stage.state == DEGRADED else ""


WRITEUPS: FollowUp = Writeups()


def _lack_of_tex(sweep: Sweep) -> str | None:
    """Says why a job on this machine would find no TeX, after `site.before_job` has loaded its modules."""
    from sciworld_lib.cluster.site import jobs_env
    from sciworld_lib.extras.writeup.tex_installation import NoTex, on_the_host

    try:
        on_the_host(jobs_env(sweep))
    except NoTex as lack:
        return f"{lack}. A TeX in your own image serves too" if sweep.image else str(lack)
    return None


def _visible_gain(row: Row) -> float:
    gain = overall(row.read_cells().get("train", []))
    return -math.inf if gain is None else gain
