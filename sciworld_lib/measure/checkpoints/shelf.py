"""Keeps the checkpoints that a run's points need, journals them, and deletes all others."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from sciworld_lib.errors import HarnessError
from sciworld_lib.measure.checkpoints.scanner import Scanner
from sciworld_lib.measure.checkpoints.store import Store, contents_of
from sciworld_lib.measure.checkpoints.trees import Content, Tree
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.checkpoints import Checkpoints, needed, used_so_far
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.text import file_name, one_line

_LATEST = "latest"  # This listing spares the next turn a new copy of every file.
_MOST_NAMED = 5


def refusal(spec: Spec, *, is_search: bool) -> str:
    """Says why the runs of a task can have no checkpoints, if that is so."""
    if spec.is_scored_by_judge:
        return "the judge scores the task, and would be paid for each"
    if is_search:
        return ""
    if spec.is_sealed:
        return "the task has no visible evaluator"
    if spec.has_writable_system:
        return "the task has a writable system, which is stored only when a turn ends"
    return ""


class Shelf:
    """The checkpoints of a run whose agent is at work. `check` may raise to end a scan."""

    def __init__(self, attempt: Attempt, sandbox: Sandbox, check: Callable[[], None]) -> None:
        settings = sandbox.sweep.checkpoints
        assert settings
        self._attempt = attempt
        self._sandbox = sandbox
        self._points = settings.points
        spare = 2 * sandbox.sweep.site.min_free_mb * 2**20
        self._store = Store(attempt.record.checkpoints, settings.max_size * 2**20, spare)
        self.scanner = Scanner(sandbox.workspace, self._store, sandbox.mask, check)
        self._contents: dict[int, set[Content]] = {}
        for number in self.needed() & self._kept().keys():
            # The test phase tells of a listing that is damaged.
            with suppress(HarnessError):
                self._contents[number] = contents_of(self._store.load(number, self._kept()[number]))
        with suppress(HarnessError):
            self.scanner.resume(self._store.load(_LATEST))
        self.tidy()

    def needed(self) -> set[int]:
        with self._attempt.lock:
            return needed(self._attempt.state, self._points)

    def lacking(self) -> set[int]:
        """Returns the checkpoints that are needed, and of which the journal says nothing yet."""
        return self.needed() - Checkpoints(self._attempt.state).kept.keys()

    def keep(self, number: int, tree: Tree, late: list[str]) -> None:
        """Stores a checkpoint. `late` lists its entries that may be later than its evaluation."""
        mask = self._sandbox.mask
        sha256 = self._store.save(number, tree, mask)
        self._contents[number] = contents_of(tree)
        with self._attempt.lock:
            self._attempt.append(
                {
                    "event": "checkpoint_kept",
                    "number": number,
                    "sha256": sha256,
                    "home": self._sandbox.home,
                    "late": [one_line(mask.text(file_name(path)), 200) for path in late[:_MOST_NAMED]],
                    "used": used_so_far(self._attempt.state),
                }
            )

    def give_up(self, number: int, error: Exception) -> None:
        problem = one_line(self._sandbox.mask.text(str(error)))
        self._attempt.append({"event": "checkpoint_kept", "number": number, "problem": problem})
        self._attempt.log.note(f"Checkpoint {number} was not kept: {problem}.")

    def remember_last_scan(self) -> None:
        self._store.save(_LATEST, self.scanner.last, self._sandbox.mask)

    def tidy(self, in_use: Iterable[Tree] = ()) -> None:
        """Deletes all that neither a point, nor the last scan, nor one of these trees needs."""
        numbers = self.needed()
        self._contents = {number: own for number, own in self._contents.items() if number in numbers}
        contents = contents_of(self.scanner.last).union(*self._contents.values(), *map(contents_of, in_use))
        self._store.tidy([*self._contents, _LATEST], contents)

    def _kept(self) -> dict[int, str]:
        kept = Checkpoints(self._attempt.state).kept
        return {number: event["sha256"] for number, event in kept.items() if "sha256" in event}
