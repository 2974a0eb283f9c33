"""Exports of small sweeps, and the tools of someone who forges one."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import shutil
import sys
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.files import guarded
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.records.results import write_view
from sciworld_lib.report.outputs import refresh
from sciworld_lib.sharing.manifest import Manifest, write_manifest

FILE = ("--configfile", "sweep.yaml")
_WITH_FEW_REPEATS = """import sciworld
from sciworld_lib.commands import main
from sciworld_lib.scoring import noise
noise.FEWEST_REPEATS = 2
main()"""


def sw_with_few_repeats(project, *arguments, status: int = 0) -> str:
    """Runs `sw`, which measures a doubtful score only twice. That is enough for a paper without noise."""
    command = project.spawn(sys.executable, "-c", _WITH_FEW_REPEATS, *map(str, arguments))
    return project.finish(command, status)


def record_in(export: Path, run: str) -> Path:
    paper, name = run.split("/")
    return export / "data/envs" / paper / ".sciworld" / name


def edit_journal(record: Path, kind: str, edit) -> None:
    """Calls `edit` on each event of that kind."""
    events = [json.loads(line) for line in (record / "journal.jsonl").read_text().splitlines()]
    for event in events:
        if event["event"] == kind:
            edit(event)
    (record / "journal.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    (record / "result.json").unlink(missing_ok=True)


def scale_score(
    record: Path, factor: float, split: str = "test", metric: str = "score", row: str = "mine"
) -> None:
    """Changes the score wherever the record has it."""

    def scale(event):
        if event["split"] == split:
            event["scores"]["main"][row][metric] *= factor

    edit_journal(record, "measured", scale)
    write_view(Record(record), "test", read_state(record / "journal.jsonl"))


def copy_run(project, original: Run, run: Run, factor: float = 1) -> None:
    """Gives `run` the record of a final run, with its scores multiplied, which is quicker than running it."""
    folder = shutil.copytree(project.record(original).folder, project.record(run).folder)
    names = {"arxiv_id": run.paper, "label": run.agent, "seed": run.seed, "run_name": run.name}
    edit_journal(folder, "setup", lambda event: event["run"].update(names, tag=f"s{run.seed}"))
    write_view(Record(folder), "setup", read_state(folder / "journal.jsonl"))
    for split in ("train", "test"):
        scale_score(folder, factor, split)


def sum_again(export: Path) -> None:
    write_manifest(export, Manifest.read(export))


def cover_up(export: Path) -> None:
    """Makes the tables and the checksums again, as a careful forger would."""
    refresh(load_sweep(read_yaml(export / "config/config.yaml"), export))
    guarded.remove(export / "results/.memo")
    sum_again(export)


def copy_of(export: Path, folder: Path) -> Path:
    return shutil.copytree(export, folder, symlinks=True)


def state_of(folder: Path) -> dict:
    """Returns each entry's content and times, which change with any write."""
    return {
        path: (path.lstat().st_ctime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path in (folder, *folder.rglob("*"))
    }


def every_byte(folder: Path):
    """Yields each name, link and content below the folder with its place, and all that archives hold."""
    for path in folder.rglob("*"):
        place = str(path.relative_to(folder))
        yield place, os.fsencode(place)
        if path.is_symlink():
            yield place, os.fsencode(os.readlink(path))
        elif path.is_file():
            yield from _opened(place, path.read_bytes())


def _opened(place: str, content: bytes):
    yield place, content
    for decompress in (gzip.decompress, bz2.decompress, lzma.decompress, zlib.decompress):
        with suppress(OSError, EOFError, ValueError, zlib.error, lzma.LZMAError):
            if content and (inner := decompress(content)):
                yield from _opened(place, inner)
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from _opened(f"{place}:{name}", archive.read(name))
    if content[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            for member in tar:
                yield f"{place}:{member.name}", f"uid={member.uid};".encode()
                if member.isreg():
                    yield from _opened(f"{place}:{member.name}", tar.extractfile(member).read())
