"""`sciworld.results`, which gives a sweep's tables as DataFrames."""

from pathlib import Path

from sciworld_lib.errors import plain_errors
from sciworld_lib.report.dataframes import Results
from sciworld_lib.sweep.lookup import present_sweep
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG


@plain_errors
def results(configfile: str | Path | None = None, *, directory: str | Path | None = None) -> Results:
    """Return a sweep's tables as DataFrames, such as `.runs` and `.fni`. It starts and writes nothing.

    `configfile` is a sweep file, or the folder of a project or an export. Without it, this reads the last
    sweep that was started here. `directory` is where the sweep was started, if the file's place misleads.
    """
    start = Path(directory or ".").expanduser().resolve()
    file = start / Path(configfile).expanduser() if configfile else None
    if file and file.is_dir():
        return Results(present_sweep(None, file.resolve(), pins=False))
    project = _project_of(file.parent.resolve(), start) if file and not directory else start
    return Results(present_sweep(file, project, pins=False))


def _project_of(folder: Path, here: Path) -> Path:
    """Returns where a sweep was started, going by the folder of its file."""
    if folder.name == Path(DEFAULT_CONFIG).parent.name:
        return folder.parent
    return here if folder.is_relative_to(here) else folder
