"""Each measure beside its baseline. docs/measurements.md gives the method."""

import os
import shutil
import statistics
import sys
import time
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil
from support.backends import backend_config
from support.cluster import accounting
from support.papers import write_files
from support.project import BIN, KEY, ROOT, Project, wait_for

from scale import freezing, sweeps
from scale.costs import SWEEP, cost_of, disk_bytes, side_by_side
from scale.sweeps import RUNS_A_PAPER
from sciworld_lib.config.loader import load_sweep

HERE = Path(__file__).resolve().parent
# These are as profiles/default has them for the sweep.
_BARE = (BIN / "snakemake", "--cores", "all", "--scheduler", "greedy", "--quiet", "rules", "progress", "host")
_LOAD_EACH = "import glob, json\nfor f in glob.glob('data/envs/*/.sciworld/*/run.json'): json.load(open(f))"
_TABLES = """from pathlib import Path
from sciworld_lib.report import outputs, tables
from sciworld_lib.sweep.sweep_file import read_sweep
sweep = read_sweep([Path("sweep.yaml")], {}, Path.cwd(), "")
tables.write_tables(sweep, outputs.read_leaderboard(sweep))"""


class Row(NamedTuple):
    """`goal` is the highest ratio that passes."""

    measure: str
    ours: float
    unit: str
    baseline: float | None = None
    baseline_is: str = ""
    goal: float | None = None


class LeftOut(Exception):
    pass


def _testbed():
    if "SCIWORLD_TESTBED" not in os.environ:
        raise LeftOut("it needs the test bed")
    return Path(os.environ["SCIWORLD_TESTBED"])


class Benchmark:
    """`papers` sets every size: 1,000 is the whole benchmark."""

    MEASURES = (
        "plan",
        "first_agent",
        "replan",
        "tables",
        "run_list",
        "status",
        "run",
        "scheduler",
        "help",
        "disk",
        "freeze",
        "checkpoints",
        "stream",
        "slurm",
    )

    def __init__(self, folder, papers):
        self._folder = folder
        self._papers = papers
        self._runs = papers * RUNS_A_PAPER

    def _share(self, at_full_size, least=1):
        return max(round(at_full_size * self._papers / 1000), least)

    @cached_property
    def _bare_plan(self):
        project = sweeps.bare_workflow(self._folder / "bare")
        return cost_of(project, *_BARE, "--dry-run", "--config", f"papers={self._papers}")

    @cached_property
    def _finished(self):
        return sweeps.finished_sweep(self._folder / "finished", self._papers)

    def plan(self):
        small, whole = (
            cost_of(sweeps.new_sweep(self._folder / name, sweeps.paper_ids(papers)), *SWEEP, "--dry-run")
            for name, papers in (("small", self._share(100)), ("whole", self._papers))
        )
        name = f"Plan {self._runs:,} new runs"
        bare = self._bare_plan
        yield Row(name, whole.seconds, "s", bare.seconds, "bare DAG", 1.5)
        yield Row(name, whole.megabytes, "MB", bare.megabytes, "bare DAG", 1.25)
        yield Row(name, whole.seconds, "s", small.seconds, "a tenth of the runs", 12)

    def first_agent(self):
        from scale.first_agent import until_the_first_agent

        whole, tenfold = (
            until_the_first_agent(self._folder / f"first-{papers}", papers)
            for papers in (self._papers, 10 * self._papers)
        )
        name = f"Until the first agent of {self._runs:,} new runs starts"
        bare = self._bare_plan
        yield Row(name, whole.seconds, "s", bare.seconds, "bare DAG's planning", 0.15)
        memory = "The controller's peak memory there"
        yield Row(memory, whole.megabytes, "MB", bare.megabytes, "bare DAG", 0.3)
        folders = until_the_first_agent(self._folder / "first-folders", self._papers, self._papers)
        yield Row(f"{name}, with papers in folders", folders.seconds, "s", bare.seconds, "the same", 0.15)
        name = f"Until the first agent of {10 * self._runs:,} new runs starts"
        yield Row(name, tenfold.seconds, "s", whole.seconds, "a tenth of the runs", 3)
        yield Row(memory, tenfold.megabytes, "MB", whole.megabytes, "a tenth of the runs", 3)

    def replan(self):
        project = self._finished
        places = [project.data.paper(paper) for paper in sweeps.paper_ids(self._share(10, least=2))[1:]]
        if len(places) + 1 < self._papers:
            places.append(project.data.paper(project.config["papers"][-1]))
        records = [record.folder for place in places for record in place.every_record()]
        for folder in records:
            folder.rename(folder.with_name(f".{folder.name}"))
        shutil.rmtree(project.folder / "results")
        (ours,) = side_by_side(project, (*SWEEP, "--dry-run"), times=self._share(3))
        for folder in records:
            folder.with_name(f".{folder.name}").rename(folder)
        name = f"Plan {self._runs:,} runs, {1 - len(records) / self._runs:.0%} final"
        yield Row(name, ours, "s", self._bare_plan.seconds, "bare DAG", 0.1)

    def tables(self):
        project = self._finished
        bare = (self._bare_plan.seconds, "bare DAG's planning")
        shutil.rmtree(project.folder / "results", ignore_errors=True)
        ours = cost_of(project, BIN / "python", "-c", _TABLES)
        assert len(project.table()) == self._runs and all(row["fni"] for row in project.table())
        yield Row("Tables with statistics", ours.seconds, "s", *bare, 0.2)
        first, again = (cost_of(project, BIN / "sw", "report", "--configfile", "sweep.yaml") for _ in "12")
        yield Row("Tables and report again", again.seconds, "s", first.seconds, "the first report")

    def run_list(self):
        _testbed()
        from scale.browsing import run_list_costs

        (folder := self._folder / "run-list").mkdir()
        opened, sorting, plain = run_list_costs(folder, self._runs // RUNS_A_PAPER)
        yield Row(f"Open the list of {self._runs:,} runs", opened, "ms", plain, "the table without a script")
        yield Row("Sort that list", sorting, "ms")

    def status(self):
        project = self._finished
        assert [run["state"] for run in project.sw_json("status")] == ["finished"] * self._runs
        commands = (BIN / "sw", "status", "--json"), (BIN / "python", "-c", _LOAD_EACH)
        ours, loop = side_by_side(project, *commands, times=self._share(5))
        yield Row("sw status --json", ours, "s", loop, "loading each run.json", 4)

    def run(self):
        """The difference between two sizes, which leaves out what a call costs once."""

        def a_run(name, cpu, papers):
            sizes = (1, self._share(papers, least=2))
            small, large = (cpu(self._folder / f"{name}-{papers}", papers) for papers in sizes)
            return 1000 * (large - small) / ((sizes[1] - sizes[0]) * RUNS_A_PAPER)

        def bare(folder, papers):
            cost = cost_of(sweeps.bare_workflow(folder), *_BARE, "--config", f"papers={papers}")
            assert len(list(folder.glob("bare/*/*/evaluate"))) == papers * RUNS_A_PAPER
            return cost.cpu

        def whole(folder, papers):
            return cost_of(sweeps.fetched_sweep(folder, papers), *SWEEP).cpu

        ours = a_run("run", whole, 6)
        yield Row("Harness CPU a run", ours, "ms", a_run("bare", bare, 21), "bare DAG", 12)
        harbor = _testbed() / "scout/bin/harbor"
        # Harbor's first call compiles its modules, which must not count as a part of the smaller size.
        _harbor_cpu(harbor, self._folder / "harbor-warm-up", 1)
        trial = a_run("harbor", lambda folder, papers: _harbor_cpu(harbor, folder, papers * RUNS_A_PAPER), 21)
        yield Row("Harness CPU a run", ours, "ms", trial, "a trial of Harbor's nop agent")

    def scheduler(self):
        papers = self._share(250, least=2)
        jobs = self._share(60, least=8)
        greedy, ilp = (
            _controller_cpu(sweeps.fetched_sweep(self._folder / name, papers), name, jobs)
            for name in ("greedy", "ilp")
        )
        name = f"Controller CPU a job, {papers * RUNS_A_PAPER:,} runs open"
        yield Row(name, 1000 * greedy, "ms", 1000 * ilp, "with --scheduler ilp")

    def help(self):
        project = Project(self._folder / "help")
        venv = self._folder / "help/theirs"
        cost_of(project, BIN / "uv", "venv", "--python", sys.executable, venv)
        index = ["--default-index", project.env["PIP_INDEX_URL"]] if "PIP_INDEX_URL" in project.env else []
        cost_of(project, BIN / "uv", "pip", "install", *index, "--python", venv, "sciworld==0.1.0")
        commands = (BIN / "sw", "--help"), (venv / "bin/sw", "--help")
        ours, theirs = side_by_side(project, *commands, times=self._share(15))
        yield Row("sw --help", 1000 * ours, "ms", 1000 * theirs, "sciworld 0.1.0", 2)

    def disk(self):
        _testbed()
        megabytes = self._share(1000, least=20)
        make = f"""mkdir -p data/set; head -c {megabytes // 2}MB /dev/urandom >data/archive
            head -c {megabytes // 2}MB /dev/urandom | split -b 250KB - data/set/"""
        read = f"[ $(cat data/archive data/set/* | wc -c) = {megabytes}000000 ] || exit\n"
        for kind in ("tracked", "downloaded"):
            project = sweeps.new_sweep(self._folder / kind, [], **backend_config("apptainer"))
            for script in project.folder.glob("idle/scripts/evaluate_*.sh"):
                script.write_text(read + script.read_text())
            if kind == "tracked":
                cost_of(project, "bash", "-c", f"cd idle; {make}")
            else:
                write_files(project.folder, {"idle/scripts/download.sh": f"[ -d data/set ] || {{ {make}; }}"})
            cost_of(project, *SWEEP)
            assert [row["outcome"] for row in project.table()] == ["finished"] * RUNS_A_PAPER
            used = disk_bytes(project.folder / "data") / 1e6
            shutil.rmtree(project.folder)
            yield Row(f"Disk for 12 runs, {kind} data", used, "MB", megabytes, "the data", 1.2)

    def freeze(self):
        files = self._share(100_000)
        ours, tars = freezing.freeze_and_restore(self._folder / "freeze", files)
        yield Row(f"Freeze and restore {files:,} small files", ours, "s", tars, "tar", 2)

    def checkpoints(self):
        for size, fill, what in (
            (self._share(100_000), freezing.small_files, "small files"),
            (self._share(1000, least=8), freezing.large_files, "MB in four files"),
        ):
            workspace = fill(self._folder / "checkpoints/workspace", size)
            at_work, final, snapshot = freezing.disk_of_checkpoints(workspace)
            name = f"Five checkpoints of {size:,} {what}"
            yield Row(f"{name}, during the run", at_work, "MB", snapshot, "one snapshot", 1.1)
            yield Row(f"{name}, with the snapshot", final, "MB", snapshot, "one snapshot", 1.1)

    def stream(self):
        peaks = []
        sizes = (self._share(1000, least=2), self._share(10))
        for megabytes in sizes:
            agent = {"cli": "claude-code", "model": "none", "price": {"input": 1, "output": 1}}
            agent["env"] = {"STREAM_MEGABYTES": megabytes}
            project = sweeps.new_sweep(self._folder / f"stream-{megabytes}", [], agents={"a": agent})
            project.add_program("claude", f'exec {sys.executable} {HERE / "stream.py"} "$@"')
            project.env["ANTHROPIC_API_KEY"] = KEY
            project.forks = True
            project.jobs("fetch", "setup")
            project.forks = False
            job = (BIN / "python", "-m", "sciworld_lib.sweep.job", "stored.json", "main")
            peaks.append(cost_of(project, *job, *map(str, project.first_run)).megabytes)
            assert project.record().trajectory(1).stat().st_size >= megabytes * 10**6
            shutil.rmtree(project.folder)
        name = f"Peak memory, recording {sizes[0]:,} MB"
        yield Row(name, peaks[0], "MB", peaks[1], f"recording {sizes[1]} MB", 1.5)

    def slurm(self):
        _testbed()
        resources = {"cpus": 4, "memory": "1G", "time": "10min"}
        project = sweeps.fetched_sweep(self._folder / "slurm", self._share(25), seeds=2, resources=resources)
        whole = cost_of(project, *SWEEP, "--profile", ROOT / "profiles/slurm")
        runs = list(load_sweep(project.config, project.folder).runs())
        held = [int(seconds) for [seconds] in accounting(project, "ElapsedRaw")]
        assert len(held) == 2 * len(runs)
        ends = [end for run in runs for end in project.state(run).attempts if end.job]
        phase = statistics.fmean(end.time - end.began for end in ends)
        name = f"Slurm, {len(runs)} runs"
        yield Row(f"{name}: a job's allocation", statistics.fmean(held), "s", phase, "its phase")
        yield Row(f"{name}: the sweep's time a job", whole.seconds / len(held), "s")
        yield Row(f"{name}: login node's CPU a job", whole.cpu / len(held), "s")


def _harbor_cpu(harbor, folder, trials):
    project = Project(folder)
    task = {
        "task.toml": "",
        "instruction.md": "Do nothing.",
        "tests/test.sh": "",
        "environment/Dockerfile": "",
    }
    write_files(folder / "task", task)
    project.env |= {"PYTHONPATH": str(HERE), "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    options = ("--path", "task", "--agent", "nop", "--env", "idle_harbor:Idle", "--quiet")
    cost = cost_of(project, harbor, "run", *options, "--n-attempts", str(trials))
    assert len(list(folder.glob("jobs/*/*/verifier/reward.txt"))) == trials
    return cost.cpu


def _controller_cpu(project, scheduler, jobs):
    """Measures the controller's processor time over so many jobs, once the first few are done."""
    controller = project.start("--scheduler", scheduler)

    def after(count):
        wait_for(lambda: time.sleep(0.1) or controller.log.read_text().count(": done") >= count, 3600)
        # The scheduler's solver is a child, as the jobs are, and its time is left out with theirs.
        return sum(psutil.Process(controller.pid).cpu_times()[:2]), controller.log.read_text().count(": done")

    try:
        (cpu_before, before) = after(4)
        (cpu, done) = after(4 + jobs)
    finally:
        project.close()
    return (cpu - cpu_before) / (done - before)
