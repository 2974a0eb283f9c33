"""Running a sweep, and bringing a run of `sw` 0.3 into one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sciworld_lib.config.loading import absolute
from sciworld_lib.config.reading import read_yaml
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.leaderboard import leaderboard
from sciworld_lib.report.rows import read_rows
from sciworld_lib.report.tables import run_columns
from sciworld_lib.workflow.calling import Call
from sciworld_lib.workflow.configuring import DEFAULT_CONFIG, merged, nested, read_sweep


@plain_errors
def sweep(
    *,
    configfile: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    directory: str | Path = ".",
    profile: str | None = None,
    arguments: Sequence[str] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Run the sweep of the project in `directory`, wait for it, and print its table.

    `overrides` maps a key's path to its value, as in `{"budget.run.usd": 20}`. `profile` is a Snakemake
    profile such as "slurm", and `arguments` go to Snakemake too.

    Returns `runs` and `fni`, with a dict for each row of those tables, `results_dir`, and `complete`, which
    says whether every run is final. A failed run raises nothing; a sweep that can't start raises.
    """
    call = prepare(configfile, overrides or {}, directory, profile, arguments)
    table = call.sweep.results_dir / "runs.tsv"
    before = table.exists() and table.stat().st_mtime_ns
    status = call.dry_run() if dry_run else call.run(verbose=False)
    if status and before == (table.exists() and table.stat().st_mtime_ns):
        raise UserError("The sweep did not start, for the reason printed above.")
    rows = read_rows(DataFolder(call.sweep.data_dir), sorted(call.sweep.runs()), {})
    agents = call.sweep.agents
    return {
        "runs": [run_columns(row, agents[row.run.agent].cli) for row in rows],
        "fni": [asdict(line) | {"control": agents[line.agent].is_control} for line in leaderboard(rows)],
        "results_dir": call.sweep.results_dir,
        "complete": all(row.is_final for row in rows),
    }


def prepare(
    configfile: str | Path | None,
    overrides: Mapping[str, Any],
    directory: str | Path = ".",
    profile: str | None = None,
    arguments: Sequence[str] = (),
) -> Call:
    project = Path(directory).expanduser().resolve()
    file = absolute(project, str(configfile or DEFAULT_CONFIG))
    if not configfile and not file.exists():
        raise UserError(
            f"{project} has no {DEFAULT_CONFIG}. Give --configfile, or make a project with `sw new`."
        )
    values, layer = read_yaml(file), dict[str, Any]()
    for path, value in overrides.items():
        layer = merged(
            layer, nested(merged(values, layer), path, str(value) if isinstance(value, Path) else value)
        )
    origin = f"{configfile or DEFAULT_CONFIG}{' and the overrides' if layer else ''}"
    return Call(read_sweep([file], layer, project, origin), file, layer, profile, arguments)
