"""Whether a paper has data to make before its runs, and whether that is done."""

from sciworld_lib.config.model import Paper
from sciworld_lib.environments import stores
from sciworld_lib.environments.source import DOWNLOAD, Source
from sciworld_lib.records.journal import is_in_use
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data_steps import DataStep, data_steps


def are_wanted(place: PaperFolder, paper: Paper) -> bool:
    source = Source(place.source)
    return (
        source.has(DOWNLOAD)
        or any(place.software.glob(f"*/{software.FILES}"))
        or bool(data_steps(source, paper))
    )


def inputs(steps: list[DataStep], paper: Paper) -> list[object]:
    """What the data was made by, besides the source."""
    return [[step.script for step in steps], paper.submission]


def are_missing(place: PaperFolder, paper: Paper) -> bool:
    """Data on which runs have begun stays as it is."""
    if not are_wanted(place, paper):
        return False
    if not (stamp := stores.stamp(place, place.downloads)):
        return True
    is_current = stamp.get("inputs") == inputs(data_steps(Source(place.source), paper), paper)
    return not is_current and not is_in_use(place)


def passed_over(place: PaperFolder) -> list[str]:
    """A sentence for each guessed step that failed."""
    return list(stores.stamp(place, place.downloads).get("passed_over", ()))
