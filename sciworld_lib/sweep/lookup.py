"""Finds the sweep that a command means."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sciworld_lib.config.file_values import place_values, sweep_values
from sciworld_lib.config.ids import arxiv_id
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.preset import with_removals
from sciworld_lib.config.settings import load_settings
from sciworld_lib.config.sweep import DEFAULT_BACKEND, Sweep
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.config.validation import converted
from sciworld_lib.errors import UserError
from sciworld_lib.files.deferral import deferring
from sciworld_lib.files.folders import why_unwritable
from sciworld_lib.records.layout import TO_WORKSPACES, DataFolder, linked
from sciworld_lib.sweep.call import Call, check_options
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG, overridden, whole_sweep
from sciworld_lib.tasks.formats.registry import tasks_in


def prepare(
    configfile: str | Path | None,
    overrides: Mapping[str, Any],
    directory: str | Path = ".",
    profile: str | None = None,
    arguments: Sequence[str] = (),
) -> Call:
    """Reads the sweep file, applies the overrides, and returns the call of Snakemake that would run it."""
    project = Path(directory).expanduser().resolve()
    file = absolute(project, str(configfile or DEFAULT_CONFIG))
    if not configfile and not file.exists():
        raise UserError(
            f"{project} has no {DEFAULT_CONFIG}. Give --configfile, or make a project with `sw new`."
        )
    check_options(arguments)
    values = read_yaml(file)
    for path, value in overrides.items():
        values = overridden(values, path, str(value) if isinstance(value, Path) else value)
    removed = [path for path, value in overrides.items() if value is None]
    values = with_removals(converted(values), removed, project)
    origin = f"{configfile or DEFAULT_CONFIG}{' and the overrides' if overrides else ''}"
    return Call(whole_sweep(values, project, origin), file, values if overrides else {}, profile, arguments)


def present_sweep(configfile: Path | None, project: Path | None = None, *, pins: bool = True) -> Sweep:
    """Returns a sweep that has run: the file's, else the last one started from here, else the default.

    Without `pins`, nothing that is new in the file is pinned or copied, as its author may not be done.
    """
    project = project or Path.cwd()
    data = None if configfile else DataFolder.of_last_sweep(project)
    if data and data.latest_config.exists():
        return _last_sweep(data, project)
    with deferring() as changes:
        sweep = prepare(configfile, {}, project).sweep
    if not DataFolder(sweep.records_dir).papers():
        raise UserError(f"No sweep has run in {sweep.records_dir}. Run `sw sweep`, or give --configfile.")
    # Someone else's data folder is only read.
    if pins and not why_unwritable(DataFolder(sweep.records_dir).sweep):
        for change in changes:
            change()
    return sweep


def _last_sweep(data: DataFolder, project: Path) -> Sweep:
    """Returns the sweep as it was last called, with today's paths, since the project may have moved."""
    last = Sweep.load(data.latest_config)
    results = last.results_dir
    if results.is_relative_to(last.project):
        results = project / results.relative_to(last.project)
    return replace(
        last,
        project=project,
        data_dir=linked(data.folder, TO_WORKSPACES),
        records_dir=data.folder,
        results_dir=results,
    )


def edited_sweep(configfile: Path | None, org: str | None) -> Sweep:
    """Returns the sweep as its file has it now. This is for looking ahead, so it pins and copies nothing."""
    with deferring():
        return prepare(configfile, {"org": org} if org else {}).sweep


def sweep_of_papers(configfile: Path | None, words: list[str], org: str | None) -> Sweep:
    """Returns the file's sweep, cut down or extended to these ids and folders if there are any."""
    if not words:
        return edited_sweep(configfile, org)
    values = values_here(configfile, org)
    known = {one[key]: one for one in values.get("papers", ()) for key in ("id", "path") if key in one}

    def entry(word: str) -> dict[str, Any]:
        folder = absolute(Path.cwd(), word)
        own = known.get(arxiv_id(word) or word) or known.get(str(folder))
        return own or ({"path": word} if folder.is_dir() else {"id": word})

    values["papers"] = list(map(entry, words))
    return load_sweep(values, Path.cwd(), "the papers to check", tasks=tasks_in)


def values_here(configfile: Path | None, org: str | None) -> dict[str, Any]:
    """Returns the values of the sweep file. Outside a project, the user's settings stand in for one."""
    if configfile or Path(DEFAULT_CONFIG).exists():
        sweep = edited_sweep(configfile, org)
        # The image stays the sweep's, whichever agents are kept.
        image = {"image_clis": list(sweep.clis)}
        return sweep_values(replace(sweep, writeup=None)) | place_values(sweep) | image
    settings = load_settings(org)
    shared_keys = ("org", "confine", "bind_paths", "container_args", "passthrough_env")
    return {key: getattr(settings, key) for key in shared_keys} | {
        "data_dir": str(settings.data_folder()),
        "backend": settings.container or DEFAULT_BACKEND,
        "agents": {"paper": {"cli": "paper"}},
    }
