"""Starts a sweep's controller, and shows its progress in place of Snakemake's output."""

import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from sciworld_lib import interrupts
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import write_text
from sciworld_lib.records.log import Tail
from sciworld_lib.report.terminal import Progress
from sciworld_lib.sweep.projects import SNAKEFILE, TEMPLATE
from sciworld_lib.text import one_line

# Anything else is shown, so that no warning is lost.
_ROUTINE = re.compile(
    r"\S+ \w+: done$|\w+: done$|\s*$|Using (workflow specific )?profile|Building DAG|Provided |Rules claiming"
    r"|Job \d+ has been submitted|SLURM run ID|Complete log|Job stats:|job +count|[- ]+$|\w+ +\d+$"
    r"|Exiting because a job|At least one job did not|WorkflowError:$|Nothing to be done|MinJobAge"
    r"|Config file .* is extended|Cleaning up (SLURM )?log|Shutting down|Elapsed time"
)


def check_options(arguments: Sequence[str]) -> None:
    """Refuses those of the user's options for Snakemake that it lacks, or that would be misread."""
    if not arguments:
        return
    from snakemake.cli import get_argument_parser

    parser = get_argument_parser()
    parser.error = lambda message: _refuse(f"Snakemake says: {message}.")
    options, unknown = parser.parse_known_args(list(arguments))
    if unknown:
        _refuse(f"{unknown[0]} is no option of this command, nor of Snakemake.")
    if options.configfile:
        _refuse("Name the sweep file with --configfile, spelt out.")
    if late := [target for target in options.targets or () if "=" in target]:
        _refuse(f"Put {late[0]} before Snakemake's options.")


def _refuse(message: str) -> NoReturn:
    raise UserError(f"{message} Nothing was started.")


@dataclass(frozen=True)
class Call:
    """One call of Snakemake. `values` are the sweep file's with the overrides applied, if there are any."""

    sweep: Sweep
    configfile: Path
    values: dict[str, Any]
    profile: str | None = None
    arguments: Sequence[str] = ()

    def dry_run(self) -> int:
        command = self.command("--dry-run", "--printshellcmds", "--quiet", "progress", "host", "reason")
        # In a session of its own it gets no Ctrl-C. This process does, and `run` then kills it.
        return subprocess.run(command, cwd=self.sweep.project, start_new_session=True).returncode

    def require_valid(self) -> None:
        """Has Snakemake read its options and the profile."""
        done = subprocess.run(
            self.command("--list-rules"), cwd=self.sweep.project, capture_output=True, text=True
        )
        if done.returncode:
            raise UserError(f"Snakemake refuses the call: {one_line(''.join(done.stderr.splitlines()[-1:]))}")

    def run(self, *, verbose: bool, shows_table: bool = True, env: dict[str, str] | None = None) -> int:
        """Runs the controller. Its output goes through files: a pipe would fail it if this process died."""
        with tempfile.NamedTemporaryFile() as messages, tempfile.NamedTemporaryFile() as results:
            command = self.command()
            tail = Tail(Path(messages.name))
            with ExitStack() as passing:
                # Ctrl-C waits until it can be passed on, and in the controller until that can take it.
                with interrupts.held_back():
                    controller = subprocess.Popen(
                        command,
                        cwd=self.sweep.project,
                        env=os.environ | (env or {}),
                        stdin=subprocess.DEVNULL,
                        stdout=results,
                        stderr=messages,
                    )
                    passing.enter_context(_signals_passed_to(controller))
                status = self._follow(controller, tail, verbose)
                if shows_table:
                    for line in Tail(Path(results.name)).lines():
                        print(line)
        return status

    def _follow(self, controller: subprocess.Popen[bytes], tail: Tail, verbose: bool) -> int:
        """Shows the controller's messages and the progress, and returns its exit status."""
        with Progress(self.sweep) as progress:
            while True:
                status = controller.poll()
                for line in tail.lines():
                    is_shown = verbose or not _ROUTINE.match(line)
                    if is_shown and line != interrupts.NOTICE:
                        progress.say(line)
                progress.update(force=status is not None)
                if status is not None:
                    return status
                time.sleep(0.25)

    def command(self, *more: str) -> list[str]:
        file = self.configfile
        project = self.sweep.project
        profile = self.profile
        if self.values:
            # Snakemake's --config would make text of every nested value, and merge what is to be replaced.
            text = yaml.safe_dump(self.values, sort_keys=False)
            file = project / f".snakemake/command-line-{hashlib.sha256(text.encode()).hexdigest()[:8]}.yaml"
            write_text(file, text)
        if profile == "slurm" and not (project / profile).exists():
            profile = str(TEMPLATE / "profiles/slurm")
        options = [*self.arguments, *(["--profile", profile] if profile else []), *more]
        return [
            sys.executable,
            "-P",
            "-m",
            "snakemake",
            *options,
            "-s",
            SNAKEFILE,
            "--configfile",
            str(file),
        ]


@contextmanager
def _signals_passed_to(controller: subprocess.Popen[bytes]) -> Iterator[None]:
    """Passes Ctrl-C and SIGTERM on, and goes on waiting for the controller, so that its tables are shown."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        controller.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if signal.SIGINT in received:
        # The caller's own handler must learn of it, or it would take the next Ctrl-C for the first.
        signal.raise_signal(signal.SIGINT)
