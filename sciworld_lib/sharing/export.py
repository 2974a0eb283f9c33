"""A sweep as a folder to hand to another lab: a project whose records give the same tables."""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import yaml

from sciworld_lib.agents.access import Credentials
from sciworld_lib.config.credentials import secrets_among
from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files import guarded, tar_headers
from sciworld_lib.files.atomic import replacing, require_room, write_json, write_text
from sciworld_lib.files.masks import Mask
from sciworld_lib.files.tar_headers import Member
from sciworld_lib.measure.checkpoints import pack
from sciworld_lib.measure.snapshot import data_of
from sciworld_lib.records.damage import explained
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import NOTES, VIEWS, DataFolder, PaperFolder, Record
from sciworld_lib.records.replicas import copy_replicas
from sciworld_lib.records.state import State
from sciworld_lib.report.additions import additions
from sciworld_lib.report.atif import atif_text
from sciworld_lib.report.evaluation import write_result
from sciworld_lib.report.outputs import refresh
from sciworld_lib.report.rows import read_rows
from sciworld_lib.sharing.anonymity import anonymize, require_plain_names
from sciworld_lib.sharing.belongings import copy_program, find_program, places_of_program, with_equipment_in
from sciworld_lib.sharing.identity import identity_of
from sciworld_lib.sharing.judged import withhold_answers
from sciworld_lib.sharing.manifest import Manifest, write_manifest
from sciworld_lib.sharing.recipes import write_recipes
from sciworld_lib.sharing.scrubbing import Scrubber
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.sources.edits import record_edits
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import file_name, say

_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+:[^/@\s]*@")
_GIT_OBJECT = re.compile(r"(^|/)\.git/objects/[0-9a-f]{2}/")
_OF_A_WRITEUP = re.compile(r"results/|data/envs/[^/]+/\.sciworld/")
_CHUNK = 2**22
_README = """\
# An exported sweep

With Sciworld Sweep installed, this checks the export and changes nothing in it. It needs no key:

    sw verify THIS-FOLDER

| Path | Content |
|---|---|
| `results/` | The tables, the figures and the report |
| `config/config.yaml` | The sweep |
| `data/` | The papers, and each run's record |
| `trajectories/` | The conversations, in ATIF |
| `image/` | The recipe of the image, if the sweep had one |
| `programs/`, and any other file | The agents' own programs |

The folder is also a project. If you trust its author, `sw report` and `sw rescore` work in a copy of it, and
`sw sweep` would start the runs that are not final, and pay for them.
"""


def export(
    sweep: Sweep,
    folder: Path,
    *,
    only_trajectories: bool,
    with_snapshots: bool,
    hidden: list[str] | None = None,
) -> None:
    """Writes the export. With `hidden`, even if empty, it is anonymous and lacks those words too."""
    _check_target(sweep, folder, only_trajectories)
    secrets = {
        secret for agent in sweep.agents.values() for secret in Credentials.find(sweep, agent).mask.secrets
    }
    mask = Mask({*secrets, *secrets_among(os.environ)})
    scrubber = None if hidden is None else _scrubber_for(sweep, folder, hidden)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if only_trajectories:
            _export_trajectories(sweep, folder, mask)
        else:
            _export_project(sweep, folder, mask, scrubber, with_snapshots)
        if scrubber:
            _scrub_the_rest(folder, scrubber)
    except BaseException:
        # Half an anonymous export would name its author.
        if scrubber:
            guarded.remove(folder)
        raise
    if not only_trajectories:
        write_manifest(folder, _manifest(sweep, is_anonymous=bool(scrubber)))


def _export_project(
    sweep: Sweep, folder: Path, mask: Mask, scrubber: Scrubber | None, with_snapshots: bool
) -> None:
    data = DataFolder(sweep.records_dir)
    copy = DataFolder(folder / "data")
    for run in sweep.runs():
        with _going_on(run, data.record(run), folder):
            _copy_record(run, data.record(run), copy.record(run), mask, with_snapshots)
    _note_failures(sweep, copy, mask)
    for paper_id in sweep.papers:
        _copy_paper(data.paper(paper_id), copy.paper(paper_id))
        for record in withhold_answers(copy.paper(paper_id)):
            # The run's row says what is wrong with a record that gives no result.
            with suppress(RunError):
                write_result(record)
    copy_replicas(data, copy)
    if data.looks.exists():
        write_text(copy.looks, data.looks.read_text())
    programs = _copy_programs(sweep, folder, mask)
    write_recipes(sweep, folder / "image")
    write_text(folder / "config/config.yaml", mask.data(_config(sweep, copy, folder).encode()).decode())
    write_text(folder / "README.md", _README)
    if scrubber:
        anonymize(sweep, folder, programs, scrubber)
    exported = replace(sweep, data_dir=copy.folder, records_dir=copy.folder, results_dir=folder / "results")
    refresh(exported)
    guarded.remove(exported.results_dir / ".memo")
    _export_trajectories(exported, folder, mask)


@contextmanager
def _going_on(run: Run, record: Record, folder: Path) -> Iterator[None]:
    """Turns an error into a warning, unless it is one in writing the export itself, which is no one run's."""
    try:
        yield
    except Exception as error:
        require_room(folder)
        say(f"{run} is not exported whole: {explained(record, error)}.")


def _states(sweep: Sweep) -> Iterator[tuple[Run, State]]:
    """Yields the state of each run that can be read. Copying a record tells of one that can't."""
    for run in sweep.runs():
        with suppress(OSError):
            yield run, read_state(DataFolder(sweep.records_dir).record(run).journal)


def _scrubber_for(sweep: Sweep, folder: Path, hidden: list[str]) -> Scrubber:
    identity = identity_of(sweep, (state for _, state in _states(sweep)), [str(folder), *hidden])
    require_plain_names(sweep, identity)
    if identity.ordinary:
        say(
            f"These names are ordinary words too, so they are hidden only in paths and as a user or a host: "
            f"{', '.join(identity.ordinary)}."
        )
    return Scrubber(identity)


def _scrub_the_rest(folder: Path, scrubber: Scrubber) -> None:
    """Scrubs what was made from the scrubbed records, since that may name the export's own folder."""
    scrubber.folder(folder, frozenset({"snapshot.tar", "checkpoints.pack", "source"}))
    closed = sorted(set(scrubber.closed))
    # A manuscript's source is scrubbed, and stays.
    manuscripts = [path for path in closed if path.endswith(".pdf") and _OF_A_WRITEUP.match(path)]
    for path in manuscripts:
        (folder / path).unlink()
        say(f"{file_name(path)} is left out, since it may name you.")
    if others := [file_name(path) for path in closed if path not in manuscripts]:
        say("These files could not be opened and scrubbed. Look into them before you send the export:")
        say("\n".join(f"  {path}" for path in others))


def _manifest(sweep: Sweep, *, is_anonymous: bool) -> Manifest:
    data = DataFolder(sweep.records_dir)
    unplanned = set(data.recorded_runs()) - set(sweep.runs())
    return Manifest(
        is_anonymous=is_anonymous,
        archived_runs=len(list(data.archived_records())),
        unplanned_runs=len(unplanned),
        prepared={name: prepared_files.digest_of(data.paper(name)) for name in sweep.papers},
    )


def _copy_programs(sweep: Sweep, folder: Path, mask: Mask) -> list[Path]:
    """Copies the agents' own files as their runs pinned them, and returns the copies."""
    pinned = {
        file: run.agent
        for run, state in _states(sweep)
        if state.setup
        for file in state.setup["files"].items()
    }
    copies = []
    for (name, digest), label in pinned.items():
        original = find_program(sweep, sweep.project, name, digest)
        if not original or mask.is_in(original.read_bytes()):
            why = "it holds a secret" if original else "the version that ran is gone"
            say(f"{file_name(name)} of the agent {label} is left out, since {why}.")
            continue
        # Two labels may have pinned two versions of one file.
        places = [folder / place for place in places_of_program(name, digest)]
        copy = places[-1] if places[0] in copies else places[0]
        copy_program(original, copy)
        copies.append(copy)
    return copies


def _check_target(sweep: Sweep, folder: Path, only_trajectories: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Choose a new folder.")
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Choose a new folder.")
    if any(folder.resolve().is_relative_to(own.resolve()) for own in (sweep.data_dir, sweep.records_dir)):
        raise UserError(f"{folder} lies among the sweep's own files. Choose a folder outside them.")
    if only_trajectories and not any(agent.is_paid for agent in sweep.agents.values()):
        raise UserError("Only agents with a model have trajectories, and this sweep has none.")


def _copy_paper(original: PaperFolder, copy: PaperFolder) -> None:
    for folder, target in ((original.source, copy.source), (original.coefficients, copy.coefficients)):
        if folder.exists():
            shutil.copytree(folder, target, symlinks=True)
    # Without these, the export's tables would not say that the paper was mended.
    for file, target in ((original.mends, copy.mends), (original.source_index, copy.source_index)):
        if file.exists():
            write_text(target, file.read_text())
    # An edit that no run has noticed yet would otherwise get a new date wherever the export is copied.
    if Source(copy.source).exists:
        record_edits(copy)


def _export_trajectories(sweep: Sweep, folder: Path, mask: Mask) -> None:
    data = DataFolder(sweep.records_dir)
    for row in read_rows(data, [run for run in sweep.runs() if sweep.agents[run.agent].is_paid], {}):
        record = data.record(row.run)
        with _going_on(row.run, record, folder):
            state = read_state(record.journal)
            if any(record.turn_prompt(number).exists() for number in state.turns):
                pieces = atif_text(row, sweep.agents[row.run.agent], record, state)
                with replacing(folder / "trajectories" / f"{row.run}.json") as file:
                    file.writelines(mask(piece.encode()) for piece in pieces)


def _copy_record(run: Run, record: Record, copy: Record, mask: Mask, with_snapshots: bool) -> None:
    """Copies named files only, and never the CLI's state, where an agent may have left anything."""
    if not record.journal.exists():
        return
    texts = [record.journal, record.method_diff, record.log, record.evaluator_log, *map(record.view, VIEWS)]
    for addition in additions():
        texts += addition.exported_files(record)
    for path in filter(Path.exists, [*texts, *record.stats.parent.glob("*")]):
        with path.open("rb") as original, replacing(copy.folder / path.relative_to(record.folder)) as file:
            # The tables are made again from these, so a word in them must stay what it is.
            is_data = path.suffix in (".json", ".jsonl") and path.parent != record.stats.parent
            file.writelines(map(mask.data if is_data else mask, original))
    for name in NOTES:
        if note := record.note(name):
            write_text(copy.folder / name, mask(note.encode()).decode())
    if with_snapshots and record.snapshot.exists():
        if file_with_secret := _secret_in(record.snapshot, tar_headers.members, mask):
            say(f"The snapshot of {run} is left out, since its {file_with_secret} holds a secret.")
        else:
            shutil.copyfile(record.snapshot, copy.snapshot)
    # The checkpoints refer to the snapshot's files, so they are of no use without it.
    if copy.snapshot.exists() and record.packed_checkpoints.exists():
        if file_with_secret := _secret_in(record.packed_checkpoints, pack.members, mask):
            say(f"The checkpoints of {run} are left out, since their {file_with_secret} holds a secret.")
        else:
            shutil.copyfile(record.packed_checkpoints, copy.packed_checkpoints)


def _note_failures(sweep: Sweep, copy: DataFolder, mask: Mask) -> None:
    """Keeps why each open run is not final, which its journal may not say, as when its server was blocked."""
    for row in read_rows(DataFolder(sweep.records_dir), list(sweep.runs()), {}):
        if not row.is_final and row.outcome != "pending":
            write_json(copy.record(row.run).error, {"outcome": row.outcome, "reason": mask.text(row.reason)})


def _secret_in(archive: Path, members: Callable[[BinaryIO], Iterator[Member]], mask: Mask) -> str | None:
    """Names a file of a snapshot or of checkpoints that holds a secret, if there is one.

    A snapshot can't be masked without changing its hash, and the freeze could not look into git's objects.
    """
    if not mask.secrets:
        return None
    with archive.open("rb") as file:
        for member in members(file):
            chunks: Iterator[bytes] = (chunk for _, chunk in data_of(file, member))
            if _GIT_OBJECT.search(member.path):
                chunks = _inflated(chunks)
            tail = b""
            for chunk in chunks:
                if mask.is_in(content := tail + chunk):
                    return file_name(member.path)
                tail = content[-4096:]
    return None


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        for chunk in chunks:
            yield inflater.decompress(chunk, _CHUNK)
            while inflater.unconsumed_tail:
                yield inflater.decompress(inflater.unconsumed_tail, _CHUNK)


def _config(sweep: Sweep, copy: DataFolder, folder: Path) -> str:
    """Returns the export's sweep file, in which each paper names its pinned commit or its copy."""
    papers = {}
    for name, paper in sweep.papers.items():
        source = Source(copy.paper(name).source)
        path = paper.path and str(source.root.relative_to(folder))
        papers[name] = replace(
            paper, path=path, commit=None if path else source.origin.get("commit") or paper.commit
        )
    store = DataFolder(sweep.records_dir)
    agents = {label: with_equipment_in(folder, agent, store) for label, agent in sweep.agents.items()}
    if (writeup := sweep.writeup) and writeup.agent:
        sweep = replace(
            sweep, writeup=replace(writeup, agent=with_equipment_in(folder, writeup.agent, store))
        )
    values = sweep_values(replace(sweep, papers=papers, agents=agents))
    return _URL_LOGIN.sub("", yaml.safe_dump(values, sort_keys=False))
