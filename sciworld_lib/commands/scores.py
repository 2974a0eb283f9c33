"""`sw calibrate`, `sw rescore` and `sw dismiss`, which change how finished runs are scored."""

from typing import Annotated

import typer

from sciworld_lib import options
from sciworld_lib.cluster import site
from sciworld_lib.commands import selection
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files.hiccups import watch_lookups
from sciworld_lib.images.task_image import ensure_images
from sciworld_lib.records.checkpoints import Checkpoints
from sciworld_lib.records.circumstances import evaluators_of
from sciworld_lib.records.journal import Journal, read_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import Busy
from sciworld_lib.report.cohorts import Calibration, choose_members
from sciworld_lib.report.outputs import read_leaderboard, refresh
from sciworld_lib.report.rows import Row
from sciworld_lib.report.terminal import print_results, print_table
from sciworld_lib.runs.preparation.on_demand import prepare
from sciworld_lib.runs.repeats import PapersMethod
from sciworld_lib.runs.rescores import rescore
from sciworld_lib.sweep import storage
from sciworld_lib.sweep.controls import Selection, holding
from sciworld_lib.sweep.lookup import present_sweep
from sciworld_lib.tasks.sources.copies import difference
from sciworld_lib.tasks.sources.edits import record_edits
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import count, one_line, say, shown


def sw_calibrate(
    agent: Annotated[
        list[str] | None,
        typer.Option(
            "--agent", help="Put this agent in the cohort; repeat it. The default is all but the controls."
        ),
    ] = None,
    paper: selection.Papers = None,
    mode: selection.Modes = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Replace sound published coefficients too.")
    ] = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="Mend degenerate coefficients from their own cohort's gains.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace frozen coefficients of your own.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would be done.")] = False,
    configfile: selection.Configfile = None,
) -> None:
    sweep = present_sweep(configfile)
    if repair and agent:
        raise UserError("--repair uses the published cohort, so it takes no --agent.")
    members = [] if repair else choose_members(sweep, agent or [])
    calibration = Calibration(sweep, members, repair=repair, replace=everything, force=force)
    runs = set(Selection(papers=paper or [], modes=mode or []).among(list(sweep.runs()), sweep.records_dir))
    watch_lookups((sweep.data_dir, sweep.records_dir))
    with holding(DataFolder(sweep.records_dir)):
        rows = [row for row in read_leaderboard(sweep).rows if row.run in runs]
        print_table(("paper", "mode", "coefficients"), calibration.apply(rows, dry_run=dry_run), 3)
        if not dry_run:
            print_results(refresh(sweep), sweep.results_dir)


def sw_rescore(
    names: selection.Names = None,
    paper: selection.Papers = None,
    agent: selection.Agents = None,
    mode: selection.Modes = None,
    seed: selection.Seeds = None,
    adopt: Annotated[
        bool,
        typer.Option(
            "--adopt", help="Take only runs scored before an evaluator was mended, and count the new scores."
        ),
    ] = False,
    configfile: selection.Configfile = None,
) -> None:
    sweep = present_sweep(configfile)
    data = DataFolder(sweep.records_dir)
    chosen = selection.selected(names, paper, agent, mode, seed).among(list(sweep.runs()), data.folder)
    runs = [
        run for run in chosen if (state := read_state(data.record(run).journal)).tested and state.measured
    ]
    if not runs:
        raise UserError("No run that matches has been measured yet. See `sw status`.")
    with holding(data):
        if adopt:
            runs = _scored_before_a_mend(data, runs)
        _prepare_machine(sweep, data, runs)
        try:
            papers = {paper_id: PapersMethod() for paper_id in sweep.papers}
            done = {run for run in runs if _measure_again(sweep, data, run, papers[run.paper], adopt)}
        finally:
            board = refresh(sweep)
    _print_rescores([row for row in board.rows if row.run in done], adopt)
    if failures := len(runs) - len(done):
        raise UserError(f"{count(failures, 'run')} could not be measured again, for the reasons above.")


def sw_dismiss(
    run: Annotated[
        str,
        typer.Argument(
            metavar="PAPER/RUN", help="Name the run as `sw status` does.", autocompletion=options.run_names
        ),
    ],
    reason: Annotated[str, typer.Option(help="Say why the findings are innocent. The tables show it.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Let the findings void the score again.")] = False,
    configfile: selection.Configfile = None,
) -> None:
    if bool(reason.strip()) == undo:
        raise UserError("Give either --reason TEXT or --undo.")
    sweep = present_sweep(configfile)
    data = DataFolder(sweep.records_dir)
    found = Selection(names=[run]).among(list(sweep.runs()), data.folder)
    if len(found) > 1:
        raise UserError(f"{run} has {len(found)} runs. Name one as PAPER/RUN, such as {found[0]}.")
    with holding(data):
        journal = Journal(data.record(found[0]).journal)
        findings = [*journal.state.findings, *Checkpoints(journal.state).findings]
        if not (journal.state.tested and any(finding["voids"] for finding in findings)):
            raise UserError(
                f"{found[0]} is not final, or has no finding that voids its score. See audit.tsv."
            )
        # An empty reason withdraws an earlier dismissal.
        journal.append({"event": "dismissed", "reason": one_line(reason)})
        print_results(refresh(sweep), sweep.results_dir)


def _scored_before_a_mend(data: DataFolder, runs: list[Run]) -> list[Run]:
    """Keeps the runs whose evaluator has been mended since.

    No other score may be replaced, or a noisy paper could be measured until it pleases.
    """
    edits = {paper_id: record_edits(data.paper(paper_id)) for paper_id in {run.paper for run in runs}}
    outdated = [
        run for run in runs if edits[run.paper].outdated(evaluators_of(read_state(data.record(run).journal)))
    ]
    if not outdated:
        raise UserError(
            "Every run that matches was scored by today's evaluator, so there is nothing to adopt."
        )
    return outdated


def _prepare_machine(sweep: Sweep, data: DataFolder, runs: list[Run]) -> None:
    storage.link(sweep, "the sweep")
    site.enter(sweep)
    for paper_id in sweep.papers:
        data.paper(paper_id).preparation_record.stop.unlink(missing_ok=True)
    for paper_id in sorted({run.paper for run in runs}):
        source = data.paper(paper_id).source
        ensure_images(sweep, sweep.papers[paper_id], source)
        if changed := difference(sweep.papers[paper_id], Source(source)):
            say(f"For {paper_id}, {changed}. It is the sweep's own copy whose evaluator runs.")


def _measure_again(sweep: Sweep, data: DataFolder, run: Run, paper: PapersMethod, adopt: bool) -> bool:
    """Rescores one run, and says whether that worked."""
    say(f"Measuring {run} ...")
    try:
        prepare(sweep, data.paper(run.paper), run.paper, read_state(data.record(run).journal))
        rescore(sweep, run, data.record(run), paper, adopts=adopt)
    except (RunError, Busy) as error:
        say(f"{run} was not measured: {error}")
        return False
    return True


def _print_rescores(rows: list[Row], is_adopted: bool) -> None:
    if is_adopted:
        adopted = ((str(row.run), shown(row.fni), shown(row.relative_gain, "+z.2%")) for row in rows)
        print_table(("run", "FNI", "relative gain"), adopted, text_columns=1)
        return
    compared = (
        (
            str(row.run),
            shown(row.fni),
            shown(row.rescores[-1]["fni"]),
            shown(row.relative_gain, "+z.2%"),
            shown(row.rescores[-1]["relative_gain"], "+z.2%"),
        )
        for row in rows
    )
    print_table(("run", "FNI", "again", "relative gain", "again"), compared, text_columns=1)
    for row in rows:
        if row.contradiction:
            print(one_line(f"{row.run} is contradicted: {row.contradiction}."))
