"""`sw clean` and `sw restore`. Both take only final runs, so a controller may be running."""

import errno
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer
from humanfriendly import format_size

from sciworld_lib import questions
from sciworld_lib.commands import selection
from sciworld_lib.config.run import Run
from sciworld_lib.errors import HarnessError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.folders import Size, size_of, total_of
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.lease import Busy, Lease, is_held
from sciworld_lib.records.lookup import sweep_folder
from sciworld_lib.records.state import State
from sciworld_lib.report.terminal import print_table
from sciworld_lib.runs.dropped_workspaces import bring_back, drop
from sciworld_lib.sweep.controls import Selection
from sciworld_lib.text import count, say


def sw_clean(
    names: selection.Names = None,
    paper: selection.Papers = None,
    agent: selection.Agents = None,
    mode: selection.Modes = None,
    seed: selection.Seeds = None,
    outcome: selection.Outcomes = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Drop them without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only show the sizes.")] = False,
    configfile: selection.Configfile = None,
    data_dir: selection.DataDir = None,
) -> None:
    chosen = selection.selected(names, paper, agent, mode, seed, outcome)
    records = _final_records(sweep_folder(configfile, data_dir), chosen)
    sizes = {}
    for run, record in records.items():
        folders = (record.workspace, record.cli_state, record.control_workspace, record.papers_workspace)
        if any(folder.exists() for folder in folders):
            sizes[run] = size_of(*folders)
    if not sizes:
        print("No final run that matches has a workspace.")
        return
    _print_sizes(sizes)
    if dry_run:
        return
    if not yes:
        questions.require_terminal("Give --yes to drop them")
        if not questions.confirm("Drop them? Changes made since a run's end are lost."):
            return
    failures = _for_each([records[run] for run in sizes], drop)
    print(f"Dropped {len(sizes) - failures}. `sw restore` brings one back.")
    raise typer.Exit(1 if failures else 0)


def sw_restore(
    names: selection.Names = None,
    paper: selection.Papers = None,
    agent: selection.Agents = None,
    mode: selection.Modes = None,
    seed: selection.Seeds = None,
    outcome: selection.Outcomes = None,
    everything: Annotated[bool, typer.Option("--all", help="Take every final run.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a workspace that still has files.")] = False,
    configfile: selection.Configfile = None,
    data_dir: selection.DataDir = None,
) -> None:
    chosen = selection.selected(names, paper, agent, mode, seed, outcome)
    selection.require_choice(chosen, everything=everything)
    if not (records := _final_records(sweep_folder(configfile, data_dir), chosen)):
        raise UserError("No final run matches. See `sw status`.")
    due = [record for record in records.values() if force or not _has_files(record)]
    failures = _for_each(due, bring_back)
    for record in due:
        if record.workspace.exists():
            print(record.workspace)
    if kept := len(records) - len(due):
        print(f"{count(kept, 'workspace')} still had files, which only --force replaces.")
    raise typer.Exit(1 if failures else 0)


def _final_records(data: DataFolder, chosen: Selection) -> dict[Run, Record]:
    return {row.run: data.record(row.run) for row in chosen.rows(data) if row.is_final}


def _print_sizes(sizes: dict[Run, Size]) -> None:
    rows = []
    for paper_id in sorted({run.paper for run in sizes}):
        own = [size for run, size in sizes.items() if run.paper == paper_id]
        rows.append((paper_id, str(len(own)), f"{total_of(own).files:,}", format_size(total_of(own).bytes)))
    print_table(("paper", "workspaces", "files", "size"), rows, text_columns=1)
    print(f"Dropping {count(len(sizes), 'workspace')} frees {total_of(list(sizes.values()))}.", flush=True)


def _has_files(record: Record) -> bool:
    """Says whether the workspace holds more than folders, which a purge may leave behind."""
    is_there = guarded.is_real(record.workspace, ".")
    return is_there and not all(stat.S_ISDIR(facts.st_mode) for _, facts in guarded.walk(record.workspace))


def _for_each(records: list[Record], action: Callable[[Record, State], None]) -> int:
    """Does the action to each record, and returns how often it failed."""
    failures = 0
    for record in records:
        try:
            with _leased(record):
                action(record, read_state(record.journal))
        except (HarnessError, Busy, OSError) as error:
            reason = f"it is held by {error}" if isinstance(error, Busy) else error
            say(f"{record.name} is left as it is: {reason}.")
            failures += 1
    return failures


@contextmanager
def _leased(record: Record) -> Iterator[None]:
    """Holds the run's lease, or goes without on a full disk, which is when cleaning is needed."""
    with ExitStack() as held:
        try:
            held.enter_context(Lease(record.lease))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or is_held(record.lease):
                raise
        yield
