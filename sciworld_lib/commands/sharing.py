"""`sw export`, `sw verify` and `sw merge`, which hand a sweep on, check one, and take one in."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from sciworld_lib import options
from sciworld_lib.commands import selection
from sciworld_lib.config.binds import Bind
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.deferral import deferring
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.outputs import refresh
from sciworld_lib.report.terminal import print_results
from sciworld_lib.sharing import merging
from sciworld_lib.sharing.export import export
from sciworld_lib.sharing.merging import Merge
from sciworld_lib.sharing.others import find_other
from sciworld_lib.sweep import controls, storage
from sciworld_lib.sweep.labels import unfinished_renaming
from sciworld_lib.sweep.lookup import prepare, present_sweep
from sciworld_lib.text import count, first_few, printable, say

_USUAL_SAMPLE = 100
_FATES = {
    merging.KNOWN: "Here already",
    merging.ARCHIVED: "In your archive already, and left there",
    merging.RIVAL: "Run on both sides, so yours counts and theirs is archived",
    merging.OPEN: "Not final there, and left there until you merge again",
}


def sw_export(
    folder: Annotated[Path, typer.Argument(help="Write to this new folder.")],
    only_trajectories: Annotated[
        bool, typer.Option("--only-trajectories", help="Write only the ATIF files.")
    ] = False,
    snapshots: Annotated[bool, typer.Option(help="Include the frozen workspaces, which are large.")] = True,
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Overwrite your user's name, your hosts and your paths.")
    ] = False,
    hide: Annotated[
        list[str] | None,
        typer.Option(
            help="Overwrite this word or path too, such as your lab's name. It implies --anonymous."
        ),
    ] = None,
    configfile: selection.Configfile = None,
) -> None:
    folder = folder.expanduser().absolute()
    export(
        present_sweep(configfile),
        folder,
        only_trajectories=only_trajectories,
        with_snapshots=snapshots,
        hidden=hide or ([] if anonymous else None),
    )
    say(f"The export is in {folder}.")


def sw_verify(
    folder: Annotated[Path, typer.Argument(help="Check this folder of `sw export`. Nothing in it changes.")],
    sample: Annotated[
        int, typer.Option(min=0, help="Measure at most this many runs again, drawn at random.")
    ] = _USUAL_SAMPLE,
    everything: Annotated[bool, typer.Option("--all", help="Measure every run again.")] = False,
    seed: Annotated[int | None, typer.Option(help="Draw the sample of an earlier verdict again.")] = None,
    papers: Annotated[
        Path | None,
        typer.Option(help="Compare the papers with yours: a data folder, or a folder with one for each id."),
    ] = None,
    backend: Annotated[
        str | None,
        options.one_of(options.backends, "--backend", help="Measure in this, and not in the sweep's."),
    ] = None,
    image: Annotated[str | None, typer.Option(help="Measure in this image, and build none.")] = None,
    base_image: Annotated[str | None, typer.Option(help="Build the image on this one.")] = None,
    build: Annotated[
        bool, typer.Option("--build", help="Build the papers' own images too. Their recipes run unconfined.")
    ] = False,
    bind: Annotated[
        list[str] | None, typer.Option(help="Let the export's code read HOST:INSIDE, as `bind_paths` does.")
    ] = None,
    network: Annotated[
        bool, typer.Option("--network", help="Give the papers' scripts the whole network.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(help="Keep the tables and the report that were made again in this new folder."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    # These bring all that a measurement needs, which the other two commands should not wait for.
    from sciworld_lib.sharing.verification.review import Review
    from sciworld_lib.sharing.verification.stand_in import Permissions
    from sciworld_lib.sharing.verification.verdict import EXIT_STATUSES

    binds = [str(Bind.parse(entry, Path.cwd())) for entry in bind or ()]
    verdict = Review(
        folder.expanduser().resolve(),
        None if everything else sample,
        seed,
        papers and papers.expanduser().absolute(),
        output and output.expanduser().absolute(),
        Permissions(backend, _from_here(image), _from_here(base_image), binds, network, build),
    ).verdict()
    print(json.dumps(verdict.as_json(), indent=2) if as_json else "\n".join(verdict.lines()))
    raise typer.Exit(EXIT_STATUSES[verdict.word])


def _from_here(image: str | None) -> str | None:
    """Makes the path of an image's file absolute. A tag or an address stays as it is."""
    return str(Path(image).absolute()) if image and Path(image).exists() else image


def sw_merge(
    other: Annotated[
        Path, typer.Argument(help="Take the runs of this project, sweep file, data folder or export.")
    ],
    keep_ours: Annotated[
        bool,
        typer.Option(
            "--keep-ours", help="Where both sides have made a run, let yours count and archive theirs."
        ),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would be done.")] = False,
    configfile: Annotated[
        Path | None, typer.Option(help="Merge into the sweep of this file, in place of config/config.yaml.")
    ] = None,
) -> None:
    with deferring():
        call = prepare(configfile, {})
    data = DataFolder(call.sweep.records_dir)
    merge = Merge(call.sweep, call.configfile, find_other(other.expanduser().absolute()), keep_ours)
    with nullcontext() if dry_run else controls.holding(data):
        _require_rest(call.sweep, is_named=bool(configfile))
        merge.plan()
        if not dry_run:
            storage.link(call.sweep, str(call.configfile))
            merge.apply()
            sweep = prepare(configfile, {}).sweep
            controls.remember(sweep)
            print_results(refresh(sweep), sweep.results_dir)
    for line in _account(merge, dry_run):
        print(printable(line))


def _require_rest(sweep: Sweep, *, is_named: bool) -> None:
    data = DataFolder(sweep.records_dir)
    last = DataFolder.of_last_sweep(sweep.project)
    if not is_named and last and last.folder.resolve() != data.folder.resolve():
        raise UserError(f"Your last sweep has its runs in {last.folder}. Name its file with --configfile.")
    storage.require_same_folders(sweep, "the sweep file")
    if problem := unfinished_renaming(data):
        raise UserError(problem)
    if controls.has_queued_jobs(data):
        raise UserError("The sweep has jobs in Slurm's queue. Wait, or use `sw stop`.")


def _account(merge: Merge, dry_run: bool) -> list[str]:
    """Says what was merged, what it does to the budget, and what the next sweep would still pay for."""
    new = merge.having(merging.NEW)
    lines = [f"{count(len(new), 'run')} {'would be ' if dry_run else ''}merged."]
    for fate, words in _FATES.items():
        if runs := merge.having(fate):
            lines.append(f"{words}: {first_few(list(map(str, runs)))}.")
    for key, entries in merge.additions.entries.items():
        names = [str(entry["id"] if key == "papers" else entry) for entry in entries]
        lines.append(f"{merge.file} {'would gain' if dry_run else 'has gained'} {key}: {first_few(names)}.")
    if spent := sum(merge.states[run].least_usd for run in merge.having(merging.NEW, merging.RIVAL)):
        lines.append(f"Their cost of ${spent:,.2f} counts against this sweep's budget.")
    waiting = [str(run) for run in merge.planned_runs() if run not in new and not _is_final(merge, run)]
    if waiting:
        up_to = "up to " if merge.sweep.stop_when_settled else ""
        runs_left = f"{up_to}{count(len(waiting), 'run')}"
        lines.append(f"`sw sweep` would work on {runs_left}, and pay: {first_few(waiting)}.")
    return [*lines, *merge.warnings]


def _is_final(merge: Merge, run: Run) -> bool:
    return bool(read_state(merge.data.record(run).journal).tested)
