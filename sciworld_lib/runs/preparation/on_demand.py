"""A paper's software and data, for work that no rule has prepared: a single run, an import, a rescoring."""

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.state import State
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads
from sciworld_lib.tasks.workspace import options_of
from sciworld_lib.text import say


def prepare(sweep: Sweep, paper_folder: PaperFolder, paper_id: str, state: State | None = None) -> None:
    """Makes what is missing for a new run, or for the run of `state`, which may have its own packages."""
    notes = []
    is_wanted = (
        not state
        or options_of(state).has_software
        or downloads.are_missing(paper_folder, sweep.papers[paper_id])
    )
    # A build that failed, and was passed over, is tried again only by a sweep or by `sw check`.
    if (
        is_wanted
        and not software.failure_of(sweep, paper_folder, paper_id)
        and software.is_missing(sweep, paper_folder, paper_id)
    ):
        from sciworld_lib.runs.preparation.software import build

        say(f"Building the software of {paper_id} ...")
        notes += build(sweep, paper_folder, paper_id)
    if downloads.are_missing(paper_folder, sweep.papers[paper_id]):
        from sciworld_lib.runs.preparation.data import download

        say(f"Making the data of {paper_id} ...")
        notes += download(sweep, paper_folder, paper_id)
    for note in notes:
        say(f"{paper_id}: {note}")
