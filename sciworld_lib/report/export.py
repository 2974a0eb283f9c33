"""A sweep as a folder to hand to another lab: a project whose records give the same tables."""

import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from sciworld_lib.agents.access import Credentials
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.credentials import secrets_among
from sciworld_lib.config.equipment import Skill
from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import replacing, require_room, write_text
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.snapshot import data_of
from sciworld_lib.records.damage import explained
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import NOTES, VIEWS, DataFolder, PaperFolder, Record
from sciworld_lib.records.replicas import copy_replicas
from sciworld_lib.report.additions import additions
from sciworld_lib.report.atif import atif_text
from sciworld_lib.report.outputs import refresh
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import file_name, say

_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+:[^/@\s]*@")
_GIT_OBJECT = re.compile(r"(^|/)\.git/objects/[0-9a-f]{2}/")
_CHUNK = 2**22
_README = """\
# An exported sweep

With Sciworld Sweep installed, in this folder:

    sw report     # makes results/ again from the records; starts no run
    sw rescore    # measures the frozen methods again

`config/config.yaml` is the sweep, `data/` has its papers and records, and `trajectories/` the
conversations in ATIF. `sw sweep` would start the runs that are not final, and pay for them.
"""


def export(sweep: Sweep, folder: Path, *, only_trajectories: bool, with_snapshots: bool) -> None:
    _check_target(sweep, folder, only_trajectories)
    secrets = {
        secret for agent in sweep.agents.values() for secret in Credentials.find(sweep, agent).mask.secrets
    }
    mask = Mask({*secrets, *secrets_among(os.environ)})
    data = DataFolder(sweep.records_dir)
    copy = DataFolder(folder / "data")
    folder.mkdir(parents=True, exist_ok=True)
    for run in sweep.runs():
        try:
            if not only_trajectories:
                _copy_record(run, data.record(run), copy.record(run), mask, with_snapshots)
            _export_trajectory(sweep, run, data.record(run), folder, mask)
        except Exception as error:
            # An error in writing the export itself is no one run's.
            require_room(folder)
            say(f"{run} is not exported whole: {explained(data.record(run), error)}.")
    if only_trajectories:
        return
    for paper_id in sweep.papers:
        _copy_paper(data.paper(paper_id), copy.paper(paper_id))
    copy_replicas(data, copy)
    write_text(folder / "config/config.yaml", mask.data(_config(sweep, copy, folder).encode()).decode())
    write_text(folder / "README.md", _README)
    refresh(replace(sweep, data_dir=copy.folder, records_dir=copy.folder, results_dir=folder / "results"))


def _check_target(sweep: Sweep, folder: Path, only_trajectories: bool) -> None:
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


def _export_trajectory(sweep: Sweep, run: Run, record: Record, folder: Path, mask: Mask) -> None:
    agent = sweep.agents[run.agent]
    state = read_state(record.journal)
    if agent.is_paid and any(record.turn_prompt(number).exists() for number in state.turns):
        with replacing(folder / "trajectories" / run.paper / f"{run.name}.json") as file:
            file.writelines(mask(piece.encode()) for piece in atif_text(run, agent, record, state))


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
        if file_with_secret := _secret_in(record.snapshot, mask):
            say(f"The snapshot of {run} is left out, since its {file_with_secret} holds a secret.")
        else:
            shutil.copyfile(record.snapshot, copy.snapshot)


def _secret_in(snapshot: Path, mask: Mask) -> str | None:
    """Names a file of the snapshot that holds a secret, if there is one.

    A snapshot can't be masked without changing its hash, and the freeze could not look into git's objects.
    """
    if not mask.secrets:
        return None
    with tarfile.open(snapshot) as tar:
        for member in filter(tarfile.TarInfo.isreg, tar):
            chunks: Iterator[bytes] = (chunk for _, chunk in data_of(tar, member))
            if _GIT_OBJECT.search(member.name):
                chunks = _inflated(chunks)
            tail = b""
            for chunk in chunks:
                if mask.is_in(content := tail + chunk):
                    return file_name(member.name)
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
    agents = {label: _packed(agent, store, folder) for label, agent in sweep.agents.items()}
    if (writeup := sweep.writeup) and writeup.agent:
        sweep = replace(sweep, writeup=replace(writeup, agent=_packed(writeup.agent, store, folder)))
    values = sweep_values(replace(sweep, papers=papers, agents=agents))
    return _URL_LOGIN.sub("", yaml.safe_dump(values, sort_keys=False))


def _packed(agent: Agent, store: DataFolder, folder: Path) -> Agent:
    """Copies the pinned memory and skills into the export, and returns the agent with their new paths."""
    if memory := agent.memory:
        path = f"config/memory-{memory.digest}.json"
        write_text(folder / path, (store.memories / f"{memory.digest}.json").read_text())
        agent = replace(agent, memory=replace(memory, path=path))
    if agent.strategy and agent.strategy.reflector:
        agent = replace(
            agent, strategy=replace(agent.strategy, reflector=_packed(agent.reflector, store, folder))
        )
    skills = [Skill(f"config/skills/{one.digest}", name=one.name, digest=one.digest) for one in agent.skills]
    for skill in skills:
        shutil.copytree(store.skills / str(skill.digest), folder / str(skill.path), dirs_exist_ok=True)
    return replace(agent, skills=skills)
