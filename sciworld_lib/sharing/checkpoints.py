"""A run's checkpoints in an anonymous export, where they are packed anew against the scrubbed snapshot."""

from collections.abc import Callable
from pathlib import Path

from sciworld_lib.files import guarded
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.checkpoints.pack import Packer
from sciworld_lib.measure.checkpoints.scanner import Scanner
from sciworld_lib.measure.checkpoints.store import Store
from sciworld_lib.records.checkpoints import Checkpoints
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.runs.checkpoints.packing import pack_of


def unpack_scrubbed(record: Record, state: State, scrub: Callable[[Path], None]) -> None:
    """Puts a scrubbed copy of each checkpoint into the record's store. It needs the original snapshot."""
    packed = Checkpoints(state).packed
    assert packed
    workspace = record.folder / ".scrubbing"
    store = Store(record.checkpoints)
    try:
        for number in packed["measured_as"]:
            pack_of(record, state).restore(int(number), workspace)
            scrub(workspace)
            store.save(number, Scanner(workspace, store, Mask()).scan(), Mask())
    finally:
        guarded.remove(workspace)


def pack_again(record: Record, state: State) -> dict[str, str]:
    """Packs those copies against the new snapshot, and returns the pack's new hash by its old one."""
    packed = Checkpoints(state).packed
    assert packed
    store = Store(record.checkpoints)
    with Packer(record, store) as packer:
        for number in packed["measured_as"]:
            packer.add(int(number), store.load(number))
        sha256 = packer.finish()
    guarded.remove(record.checkpoints)
    return {packed["sha256"]: sha256}
