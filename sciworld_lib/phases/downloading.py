"""Runs a paper's download.sh once, for compute nodes that can't."""

from dataclasses import replace

from sciworld_lib.agents.adapters import Credentials
from sciworld_lib.config.model import Agent, Sweep
from sciworld_lib.environments import downloads
from sciworld_lib.environments.source import Source, is_within
from sciworld_lib.environments.workspace import DOWNLOAD, build_workspace, put_back
from sciworld_lib.errors import PaperError
from sciworld_lib.evaluation.measuring import run_script
from sciworld_lib.files import guarded
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import Lease
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sandboxes.base import Command, Sandbox

_REQUIREMENTS = ("requirements.txt", "environment/requirements.txt")


def download(sweep: Sweep, paper: str) -> None:
    place = DataFolder(sweep.records_dir).paper(paper)
    source, record = Source(place.source), place.download_record
    if not downloads.are_due(source):
        return
    credentials = Credentials.find(sweep, Agent("paper", "paper"))
    env = credentials.passed_through
    sandbox = BACKENDS[sweep.backend](
        sweep,
        replace(sweep.papers[paper], gpus=0),
        record.key,
        record.workspace,
        record.cli_state,
        credentials.mask,
    )
    with Lease(record.lease) as lease, (attempt := Attempt(record, lease, None)).working_on("download"):
        guarded.remove(place.downloads)
        try:
            # What it makes with only an agent's files, an agent could have made too.
            build_workspace(
                source, sandbox.workspace, "innovate", rewrite=not sandbox.is_container, is_paper=False
            )
            first = _fetched(attempt, sandbox, env)
            visible = [path for path in first if not is_within(path, "eval/test")]
            downloads.keep(place, downloads.VISIBLE, sandbox.workspace, visible)
            put_back(source, sandbox.workspace, rewrite=not sandbox.is_container)
            downloads.keep(place, downloads.HELD_OUT, sandbox.workspace, _fetched(attempt, sandbox, env))
            downloads.declare_ready(place)
        finally:
            guarded.remove(sandbox.workspace)


def _fetched(attempt: Attempt, sandbox: Sandbox, env: dict[str, str]) -> list[str]:
    before, command = downloads.listing(sandbox.workspace), Command(["bash", DOWNLOAD], env)
    ended = run_script(attempt, sandbox, DOWNLOAD, command)
    if ended.status and (files := [file for file in _REQUIREMENTS if file in before]):
        run_script(attempt, sandbox, "pip", Command(["bash", "-c", f"pip install -r {files[0]}"], env))
        ended = run_script(attempt, sandbox, DOWNLOAD, command)
    if ended.status != 0:
        raise PaperError(f"{DOWNLOAD} {ended}")
    return [path for path, stamp in downloads.listing(sandbox.workspace).items() if before.get(path) != stamp]
