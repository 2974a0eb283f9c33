"""What freezing and restoring a workspace costs, and the disk that checkpoints take."""

import os
import random
import shutil
import statistics
import subprocess
import time

from scale.costs import disk_bytes
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.checkpoints.pack import Packer
from sciworld_lib.measure.checkpoints.scanner import Scanner
from sciworld_lib.measure.checkpoints.store import Store, contents_of
from sciworld_lib.measure.snapshot import freeze, restore
from sciworld_lib.records.layout import Record

# Every real run has a key to look for.
_MASK = Mask(["sk-dummy-" + "4f9d2c7a1b6e8053" * 4])
_ROUNDS = 3


def small_files(workspace, count):
    """Fills a .venv with files of up to 4 KB, twenty to a folder."""
    draw = random.Random(0)
    for number in range(count):
        folder = workspace / f".venv/lib/python3.11/site-packages/package{number // 500}/part{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module_{number}.py").write_text(draw.randbytes(draw.randint(1, 2000)).hex())
    return workspace


def large_files(workspace, megabytes):
    (workspace / "method").mkdir(parents=True)
    for number in range(4):
        (workspace / f"method/weights{number}.bin").write_bytes(os.urandom(megabytes * 2**20 // 4))
    return workspace


def freeze_and_restore(folder, count):
    """Returns our median seconds and tar's. They take turns, each into a new folder."""
    workspace = small_files(folder / "workspace", count)
    archive = folder / "archive.tar"

    def ours(copy):
        restore(archive, freeze(workspace, archive, _MASK), copy)

    def tars(copy):
        copy.mkdir()
        subprocess.run(["tar", "-cf", archive, "-C", workspace, "."], check=True)
        subprocess.run(["tar", "-xf", archive, "-C", copy], check=True)

    def seconds(action, copy):
        archive.unlink(missing_ok=True)
        # Neither may wait for what the other has left unwritten.
        subprocess.run(["sync", "--file-system", folder], check=True)
        began = time.monotonic()
        action(copy)
        return time.monotonic() - began

    rounds = [[seconds(one, folder / f"{one.__name__}{n}") for one in (ours, tars)] for n in range(_ROUNDS)]
    shutil.rmtree(folder)
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def disk_of_checkpoints(workspace):
    """Takes five checkpoints that differ in one small file, and then the snapshot of a sixth version.

    Returns the megabytes of the five before the freeze, of the five with the snapshot, and of the snapshot.
    """
    record = Record(workspace.with_name("record"))
    record.folder.mkdir()
    store = Store(record.checkpoints)
    scanner = Scanner(workspace, store, _MASK)
    contents = set()
    for number in range(1, 6):
        (workspace / "method.py").write_text(f"rate = {number}\n")
        store.save(number, scanner.scan(), _MASK)
        store.save("latest", scanner.last, _MASK)
        contents |= contents_of(scanner.last)
        store.tidy([*range(1, 6), "latest"], contents)
    at_work = disk_bytes(record.folder)
    (workspace / "method.py").write_text("rate = 6\n")
    freeze(workspace, record.snapshot, _MASK)
    with Packer(record, store) as packer:
        for number in range(1, 6):
            packer.add(number, store.load(number))
        packer.finish()
    shutil.rmtree(record.checkpoints)
    sizes = (at_work, disk_bytes(record.folder), record.snapshot.stat().st_blocks * 512)
    shutil.rmtree(workspace.parent)
    return [size / 2**20 for size in sizes]
