"""Whether a source that is in `data_dir` may be replaced by the one that the config names."""

from sciworld_lib.environments.source import Source
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder


def source_problem(data: DataFolder, paper: str, difference: str) -> str | None:
    source = Source(data.paper(paper).source)
    if any(read_state(data.record(run).journal).has_begun for run in data.recorded_runs(paper)):
        return (
            f"Runs of {paper} have begun, but {difference}. Undo the change, give the new version another "
            f"id, or archive those runs with `sw redo --paper {paper}`."
        )
    if not source.origin.get("sweep"):
        return f"{paper} is already there, but {difference}. Move {source.root} away to fetch it again."
    return None
