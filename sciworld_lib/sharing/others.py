"""Finds the sweep that a merge is to take runs from: by its project, its file, its data or its export."""

from dataclasses import dataclass, replace
from pathlib import Path

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.deferral import deferring
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sweep.lookup import prepare
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG


@dataclass(frozen=True)
class Other:
    sweep: Sweep
    project: Path  # Its project is here now. The sweep has the place where it was last called.

    @property
    def data(self) -> DataFolder:
        return DataFolder(self.sweep.records_dir)


def find_other(path: Path) -> Other:
    """Reads the other sweep, and writes nothing there."""
    if path.is_file():
        # Paths in a sweep file count from the folder in which it was called.
        projects = [folder for folder in path.parents[:3] if DataFolder.of_last_sweep(folder)]
        usual = path.parent.parent if path.parent.name == Path(DEFAULT_CONFIG).parent.name else path.parent
        return _of_file(path, next(iter(projects), usual))
    if not path.is_dir():
        raise UserError(f"{path} does not exist. Check the path.")
    for data, project in ((DataFolder.of_last_sweep(path), path), (DataFolder.at(path), path.parent)):
        if data and data.latest_config.exists():
            return Other(replace(Sweep.load(data.latest_config), records_dir=data.folder), project)
    for project in (path, path.parent):
        if (project / DEFAULT_CONFIG).is_file() and (project == path or (path / "envs").is_dir()):
            return _of_file(project / DEFAULT_CONFIG, project)
    raise UserError(
        f"No sweep has run in {path}. Give a project, its sweep file, its data folder or an export."
    )


def _of_file(file: Path, project: Path) -> Other:
    with deferring():
        sweep = prepare(file, {}, project).sweep
    if not DataFolder(sweep.records_dir).papers():
        raise UserError(f"No sweep has run in {sweep.records_dir}, where {file} has its records.")
    return Other(sweep, project)
