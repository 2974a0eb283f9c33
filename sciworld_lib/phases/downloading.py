"""Runs a paper's download.sh once, for all of its runs."""

from dataclasses import replace

from sciworld_lib.agents.adapters import Credentials
from sciworld_lib.config.model import Agent, Sweep
from sciworld_lib.environments import downloads
from sciworld_lib.environments.source import DOWNLOAD, Source, is_within
from sciworld_lib.environments.workspace import build_workspace, copy_files, put_back
from sciworld_lib.errors import PaperError, RunError
from sciworld_lib.evaluation.measuring import run_script
from sciworld_lib.files import guarded
from sciworld_lib.phases.working import open_sandbox
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import Lease
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.text import one_line

_INSTALLERS = {
    "requirements.txt": "pip install -r",
    "environment/requirements.txt": "pip install -r",
    "environment/setup.sh": "bash",
}


def download_or_note(sweep: Sweep, paper: str) -> str | None:
    """Returns why the runs must call the script themselves. Where they may be offline, that is an error."""
    try:
        download(sweep, paper)
    except RunError as error:
        if "download" in sweep.site.jobs:
            raise
        downloads.declare_failed(DataFolder(sweep.records_dir).paper(paper), one_line(str(error), 300))
        return str(error)
    return None


def download(sweep: Sweep, paper: str) -> None:
    place = DataFolder(sweep.records_dir).paper(paper)
    if not downloads.are_missing(place):
        return
    record, credentials = place.download_record, Credentials.find(sweep, Agent("paper", "paper"))
    sandbox = open_sandbox(sweep, paper, record, credentials)
    sandbox = replace(sandbox, paper=replace(sandbox.paper, gpus=0))
    with Lease(record.lease) as lease, (attempt := Attempt(record, lease, None)).working_on("download"):
        try:
            # An earlier controller's job may have held the lease.
            if downloads.are_missing(place):
                _fill(attempt, sandbox, credentials.passed_through)
        finally:
            guarded.remove(sandbox.workspace)


def _fill(attempt: Attempt, sandbox: Sandbox, env: dict[str, str]) -> None:
    place, rewrite = attempt.record.paper, not sandbox.is_container
    source, store = Source(place.source), downloads.Store(place, sandbox.workspace)

    def first_call(installers: list[str]) -> list[str]:
        # What it makes with only an agent's files, an agent could have made too.
        build_workspace(source, sandbox.workspace, "innovate", rewrite=rewrite, is_paper=False)
        copy_files(source, {file: file for file in installers}, sandbox.workspace, rewrite)
        for file in installers:
            run_script(attempt, sandbox, file, Command(["bash", "-c", f"{_INSTALLERS[file]} {file}"], env))
        return _fetched(attempt, sandbox, env)

    try:
        made = first_call([])
    except PaperError:
        # Most scripts need no packages, and those take minutes.
        if not (installers := list(filter(source.has, _INSTALLERS))):
            raise
        made = first_call(installers)
    store.keep(downloads.VISIBLE, (path for path in made if not is_within(path, "eval/test")))
    store.keep(downloads.HELD_OUT, (path for path in made if is_within(path, "eval/test")))
    put_back(source, sandbox.workspace, rewrite=rewrite)
    store.keep(downloads.HELD_OUT, _fetched(attempt, sandbox, env))
    store.seal(sandbox.home)


def _fetched(attempt: Attempt, sandbox: Sandbox, env: dict[str, str]) -> list[str]:
    before = downloads.listing(sandbox.workspace)
    if (ended := run_script(attempt, sandbox, DOWNLOAD, Command(["bash", DOWNLOAD], env))).status != 0:
        raise PaperError(f"{DOWNLOAD} {ended}")
    # A token that the script was given must not reach every run, and every export.
    sandbox.mask.folder(sandbox.workspace, frozenset({"/.venv"}))
    return [path for path, stamp in downloads.listing(sandbox.workspace).items() if before.get(path) != stamp]
