"""A folder in which the real workflow runs, with a scrubbed environment and a home of its own."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from support import forking
from support.papers import make_paper, write_files

from sciworld_lib.config.loader import folders, load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.files.atomic import write_text
from sciworld_lib.records import journal
from sciworld_lib.records.layout import VIEWS, DataFolder
from sciworld_lib.sandboxes.network import NETWORK
from sciworld_lib.sweep.controls import begin_call
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.sweep_file import whole_sweep
from sciworld_lib.tasks.formats.registry import tasks_in

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
KEY = "sk-dummy-4f9d2c7a1b6e8053"
# Marks whatever a project starts, so that it ends nothing else.
OWNER = "SCIWORLD_TEST_PROJECT"
QUICK = {"first_wait": "0.05s", "longest_wait": "2s"}


def shell_agent(main: str, test: str = ":") -> dict:
    script = f'if [ "$SCIWORLD_PHASE" = main ]; then\n{main}\nelse\n{test}\nfi'
    return {"cli": "command", "command": ["bash", "-c", script]}


def wait_for(condition, seconds: float = 300):
    """Looks less often as the wait grows long, since a look may start a program or read every process."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it did not happen"
        time.sleep(min(0.05 + waited / 30, 0.5))
    return value


def arguments_of(process: psutil.Process) -> list[str]:
    """A process that has ended since it was listed has none."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Project:
    def __init__(self, folder: Path, *, forks: bool = False):
        self.folder = folder
        self.forks = forks  # in place of starting a new interpreter for each command
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        make_paper(folder / "toy")
        inherited = ("PATH", "TMPDIR", "SLURM_CONF", *NETWORK)
        self.env = {name: os.environ[name] for name in inherited if name in os.environ}
        self.env |= {"HOME": str(self.home), "LANG": "C.UTF-8", OWNER: str(folder)}
        # Nothing may reach GitHub or Slack themselves, or the user's own tmux and screen.
        self._sockets = tempfile.TemporaryDirectory()
        self.env |= {"TMUX_TMPDIR": self._sockets.name, "SCREENDIR": self._sockets.name}
        self.env["SCIWORLD_GITHUB_API"] = "http://127.0.0.1:0"
        self.env["SCIWORLD_SLACK_API"] = "http://127.0.0.1:0"
        self.config = {
            "papers": [{"path": "toy"}],
            "modes": ["improve"],
            "resources": {"cpus": 1, "memory": "1G", "time": "10min"},
            "recovery": dict(QUICK),
            "passthrough_env": [OWNER],
            "site": {"min_free": "1M"},
        }
        self.prefix = []  # before every command
        self.log_folder = None  # Without one, the output of commands is kept in the project's folder.
        self._calls = 0

    def configure(self, **values) -> "Project":
        self.config |= values
        (self.folder / "sweep.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        return self

    def add_program(self, name: str, script: str) -> None:
        """Writes a bash script, which comes first on the project's PATH."""
        write_files(self.folder / "bin", {name: f"#!/bin/bash\n{script}\n"})
        (self.folder / "bin" / name).chmod(0o755)
        self.env["PATH"] = f"{self.folder}/bin:{self.env['PATH']}"

    @property
    def shared(self) -> Path:
        """A folder that commands in `venv` can write to as well. Its first use adds it to `bind_paths`."""
        if not (folder := self.folder / "shared").exists():
            folder.mkdir()
            self.config["bind_paths"] = [*self.config.get("bind_paths", ()), "shared:rw"]
        return folder

    def add_gpus(self, count: int, name: str = "NVIDIA A100-SXM4-80GB") -> None:
        lines = "".join(f"GPU-{index:08x}, {name}, 37, 1234\n" for index in range(count))
        self.add_program("nvidia-smi", f"printf '{lines}'")

    def spawn(self, *command) -> subprocess.Popen:
        self._calls += 1
        log = (self.log_folder or self.folder) / f"call-{self._calls}.log"
        with log.open("wb") as output:
            process = self._popen(command, stdout=output, stderr=output)
        process.log = log
        return process

    def _popen(self, command, **streams) -> subprocess.Popen:
        return (forking.Popen if self.forks else subprocess.Popen)(
            [*self.prefix, *command],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            process_group=0,
            **streams,
        )

    def finish(self, process: subprocess.Popen, status: int | None = 0, seconds: float = 600) -> str:
        """Waits for the process, checks that it ended with `status`, and returns its output."""
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        output = process.log.read_text()
        assert process.returncode is not None, f"it hangs:\n{output}"
        assert status in (None, process.returncode), f"exit status {process.returncode}:\n{output}"
        return output

    def start(self, *arguments) -> subprocess.Popen:
        return self.spawn(
            BIN / "snakemake", *arguments, "-s", ROOT / "Snakefile", "--configfile", "sweep.yaml"
        )

    def sweep(self, *arguments, status: int | None = 0) -> str:
        return self.finish(self.start(*arguments), status)

    def sw(self, *arguments, status: int = 0) -> str:
        return self.finish(self.spawn(BIN / "sw", *map(str, arguments)), status)

    def sw_json(self, *arguments, status: int = 0):
        """Runs `sw` with --json, and parses its standard output."""
        command = [BIN / "sw", *map(str, arguments), "--json"]
        process = self._popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        output, errors = process.communicate()
        assert process.returncode == status, errors
        return json.loads(output)

    def python(self, code: str) -> str:
        return self.finish(self.spawn(sys.executable, "-c", f"import sciworld\n{textwrap.dedent(code)}"))

    def contents(self) -> dict:
        """Returns what every file and folder holds, but for the tests' logs and the catalogue's cache."""
        paths = (p for p in self.folder.rglob("*") if not p.match("call-*.log") and "cache" not in p.parts)
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in paths}

    def start_job(self, step: str, run: Run | None = None) -> subprocess.Popen:
        """The command of one rule, without Snakemake. A step that is no phase prepares the run's paper."""
        stored = self.folder / "stored.json"
        # A job that was started a moment ago may be reading it.
        write_text(stored, whole_sweep(self.config, self.folder).dumps())
        run = run or self.first_run
        wildcards = map(str, run) if step in VIEWS else [run.paper]
        return self.spawn(sys.executable, "-P", "-m", "sciworld_lib.sweep.job", stored, step, *wildcards)

    def job(self, step: str, run: Run | None = None, status: int | None = 0) -> str:
        return self.finish(self.start_job(step, run), status)

    def jobs(self, *steps: str, run: Run | None = None) -> dict:
        """Runs the steps, by default all, and returns result.json if there is one."""
        for step in steps or ("fetch", *VIEWS):
            self.job(step, run)
        view = self.record(run).view("evaluate")
        return json.loads(view.read_text()) if view.exists() else {}

    def run_all(self, *steps: str) -> str:
        """Leaves what a sweep with no trouble would, without Snakemake. Returns the printed tables."""
        sweep = whole_sweep(self.config, self.folder)
        begin_call(sweep, Plan.make(sweep, "sweep.yaml").settled("sweep.yaml").open)
        for run in sweep.runs():
            self.jobs(*steps, run=run)
        return self.sw("report", "--configfile", "sweep.yaml")

    @property
    def first_run(self) -> Run:
        return next(load_sweep(self.config, self.folder, tasks=tasks_in).runs())

    def record(self, run: Run | None = None):
        return self.data.record(run or self.first_run)

    @property
    def data(self) -> DataFolder:
        return DataFolder(folders(self.config, self.folder)[1])

    def state(self, run: Run | None = None):
        return journal.read_state(self.record(run).journal)

    def events(self, kind: str, run: Run | None = None) -> list[dict]:
        return [event for event in journal.events(self.record(run).journal) if event["event"] == kind]

    def table(self, name: str = "runs") -> list[dict]:
        with (self.folder / "results" / f"{name}.tsv").open() as file:
            return list(csv.DictReader(file, delimiter="\t"))

    def rows_by(self, column: str) -> dict[str, dict]:
        return {row[column]: row for row in self.table()}

    def files_holding(self, text: str, *folders: str) -> list[Path]:
        paths = (path for folder in folders for path in (self.folder / folder).rglob("*"))
        return [p for p in paths if p.is_file() and not p.is_symlink() and text.encode() in p.read_bytes()]

    def processes(self) -> list[psutil.Process]:
        found = ((one, one.info["environ"] or {}) for one in psutil.process_iter(["environ"]))
        return [
            one
            for one, environ in found
            if environ.get(OWNER) == self.env[OWNER] or forking.is_fork(one.pid, environ)
        ]

    def close(self) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self._sockets.cleanup()
