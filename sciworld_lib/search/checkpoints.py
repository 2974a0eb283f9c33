"""A search's checkpoints, which are the candidates that were the best at each point."""

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.measure.checkpoints.shelf import Shelf
from sciworld_lib.measure.checkpoints.store import NoRoom
from sciworld_lib.records.checkpoints import is_within, standing_at, used_so_far
from sciworld_lib.search import briefing
from sciworld_lib.search.workers import Worker


def keep_candidates(main: Worker) -> None:
    """Copies them out of the search's own files, which go at the freeze. It overwrites the workspace."""
    attempt = main.run.attempt
    settings = main.sandbox.sweep.checkpoints
    assert settings
    used = used_so_far(attempt.state)
    passed = [point for point in settings.points if not is_within(used, point)]
    shelf = Shelf(attempt, main.sandbox, attempt.check)
    for number in sorted(shelf.lacking() & {standing_at(attempt.state, point).number for point in passed}):
        try:
            main.check_out(number)
            guarded.clear(main.sandbox.workspace, briefing.FOLDER)
            shelf.keep(number, shelf.scanner.scan(), [])
        except (HarnessError, NoRoom) as error:
            shelf.give_up(number, error)
