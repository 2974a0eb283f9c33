"""Whether a source that is in `data_dir` may be replaced by the one that the config names."""

from sciworld_lib.environments.source import Source
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, PaperFolder


def is_in_use(place: PaperFolder) -> bool:
    return any(read_state(record.journal).has_begun for record in place.every_record())


def source_problem(data: DataFolder, paper: str, difference: str) -> str | None:
    source = Source(data.paper(paper).source)
    if is_in_use(data.paper(paper)):
        return (
            f"Runs of {paper} have begun, but {difference}. Undo the change, give the new version another "
            f"id, or archive those runs with `sw redo --paper {paper}`."
        )
    if not source.origin.get("sweep"):
        return f"{paper} is already there, but {difference}. Move {source.root} away to fetch it again."
    return None
