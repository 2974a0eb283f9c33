"""Finding runs, and their status."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sciworld_lib.config.ids import typed_id
from sciworld_lib.config.settings import load_settings
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.records.layout import DataFolder, PaperFolder, Record
from sciworld_lib.report.status import statuses

_SHOWN = 10


def data_folders(given: str | Path | None = None) -> list[DataFolder]:
    """The one given, else that of the settings and that of the last sweep started from here."""
    if given:
        if not (folder := Path(given).expanduser().absolute()).is_dir():
            raise UserError(f"{folder} is not a folder. Check the path.")
        return [DataFolder.at(folder)]
    settings, of_sweep = load_settings(), DataFolder.of_last_sweep(Path.cwd())
    found = [of_sweep] if of_sweep else []
    if settings.data_dir or not found:
        found.insert(0, DataFolder(settings.data_folder()))
    return list({data.folder.resolve(): data for data in found}.values())


def _places(paper: str | None, data_dir: str | Path | None) -> Iterator[PaperFolder]:
    for data in data_folders(data_dir):
        yield from [data.paper(typed_id(paper))] if paper else data.papers()


def find_runs(paper: str | None = None, data_dir: str | Path | None = None) -> list[Record]:
    found = (record for place in _places(paper, data_dir) for record in place.every_run())
    return sorted(found, key=lambda record: record.name.split("/"))


def only_one(found: list[Record], wanted: str, how_to_choose: str) -> Record:
    if not found:
        raise UserError(f"There is no run {wanted}. `sw status` lists the runs.")
    if len(found) > 1:
        names = ", ".join(record.name for record in found[:_SHOWN]) + (", ..." if len(found) > _SHOWN else "")
        raise UserError(f"There are {len(found)} runs {wanted}: {names}. {how_to_choose}.")
    return found[0]


@plain_errors
def status(*, id: str | None = None, data_dir: str | Path | None = None) -> list[dict[str, Any]]:
    """One dict for each run, or for each run of the paper `id`, as `sw status --json` prints them."""
    found = (run for place in _places(id, data_dir) for run in statuses(place))
    return sorted(found, key=lambda run: (run["arxiv_id"], run["run"]))
