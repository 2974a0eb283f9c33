"""Packs the checkpoints that a frozen run's points need, and lays one out as a workspace."""

from sciworld_lib.config.budget import Point
from sciworld_lib.errors import HarnessError
from sciworld_lib.measure.checkpoints.agreement import has_agents_values
from sciworld_lib.measure.checkpoints.pack import Pack, Packer
from sciworld_lib.measure.checkpoints.store import Store
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.checkpoints import Checkpoints, needed
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.tasks.home_paths import move_home


def pack_checkpoints(attempt: Attempt, points: list[Point]) -> None:
    """Writes and journals the pack, unless no point needs a checkpoint. A damaged one is left out."""
    state = attempt.state
    kept = Checkpoints(state).kept
    numbers = [number for number in sorted(needed(state, points)) if "sha256" in kept.get(number, ())]
    if not numbers:
        return
    store = Store(attempt.record.checkpoints)
    measured_as = {}
    with Packer(attempt.record, store) as packer:
        for number in numbers:
            # A search's candidates have no evaluations of the agent's to compare with.
            agrees = bool(state.moves) or has_agents_values(attempt.record, state, number)
            try:
                tree = store.load(number, kept[number]["sha256"])
                measured_as[str(number)] = packer.add(number, tree, scores_as_the_snapshot=agrees)
            except HarnessError as error:
                attempt.append({"event": "checkpoint_kept", "number": number, "problem": str(error)})
        sha256 = packer.finish()
    attempt.append({"event": "checkpoints_packed", "sha256": sha256, "measured_as": measured_as})


def pack_of(record: Record, state: State) -> Pack:
    packed = Checkpoints(state).packed
    assert packed and state.frozen
    return Pack(record, packed["sha256"], state.frozen["sha256"])


def lay_out(attempt: Attempt, sandbox: Sandbox, number: int) -> None:
    """Makes the sandbox's workspace the checkpoint, with the paths in its files pointed there."""
    pack_of(attempt.record, attempt.state).restore(number, sandbox.workspace)
    home = Checkpoints(attempt.state).kept[number]["home"]
    if home != sandbox.home:
        move_home(sandbox.workspace, {home})
