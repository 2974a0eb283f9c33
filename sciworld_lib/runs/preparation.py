"""A paper's software and data, for work that no rule has prepared: a single run, an import, a rescoring."""

from sciworld_lib.config.model import Sweep
from sciworld_lib.environments import downloads
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.tasks import software
from sciworld_lib.text import say


def prepare(sweep: Sweep, place: PaperFolder, paper: str) -> None:
    """A build that failed, and was passed over, is tried again only by a sweep or by `sw check`."""
    notes = []
    if not software.failure_of(sweep, place, paper) and software.is_missing(sweep, place, paper):
        from sciworld_lib.runs.software import build

        say(f"Building the software of {paper} ...")
        notes += build(sweep, place, paper)
    if downloads.are_missing(place, sweep.papers[paper]):
        from sciworld_lib.runs.data import download

        say(f"Making the data of {paper} ...")
        notes += download(sweep, place, paper)
    for note in notes:
        say(f"{paper}: {note}")
