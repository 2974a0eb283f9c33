"""The tables and their notes as text, which the terminal, Markdown, LaTeX and the report all show."""

from collections import Counter
from collections.abc import Iterator

from sciworld_lib.records.seals import OPEN, SEALS
from sciworld_lib.report import settlement_notes
from sciworld_lib.report.differences import mended
from sciworld_lib.report.leaderboard import Leaderboard, Line, coefficient_dates
from sciworld_lib.report.rows import Row, group
from sciworld_lib.scoring.assessment import REFUSED, STEERED, UNCHANGED, mean_of_known
from sciworld_lib.scoring.rewards import mean_rewards
from sciworld_lib.scoring.sequential import BETTER
from sciworld_lib.scoring.statistics import LEVEL, PAPERS_FOR_A_MEAN, PAPERS_FOR_A_VERDICT
from sciworld_lib.text import count, one_line, shown

HEADER = (
    "agent",
    "mode",
    "coefficients",
    "FNI",
    "95% interval",
    "median",
    "gain",
    "wins",
    "papers",
    "runs",
    "cost $",
)
TEXT_COLUMNS = 3  # The other columns hold numbers.
NATIVE_HEADER = (
    "paper",
    "agent",
    "mode",
    "metric",
    "visible",
    "held out",
    "paper's",
    "relative gain",
    "FNI",
    "scored",
)
NATIVE_TEXT_COLUMNS = 4
NATIVE_LINES_SHOWN = 40
_ITEMS_SHOWN = 8


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{shown(low)} to {shown(high)}"


def name(line: Line) -> str:
    return f"{line.agent} (control)" if line.control else line.agent


def heading(mode: str, origin: str) -> str:
    return f"{mode.capitalize()} mode, {'no' if origin == 'none' else origin} coefficients"


def cells(line: Line) -> tuple[str, ...]:
    return (
        name(line),
        line.mode,
        line.coefficients,
        shown(line.fni),
        span(line.fni_low, line.fni_high),
        shown(line.median),
        shown(line.bounded_gain, "+z.1%"),
        shown(line.win_rate, ".0%"),
        str(line.papers),
        f"{line.runs}/{line.runs_planned}",
        shown(line.cost_usd, ",.2f"),
    )


def table(board: Leaderboard) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """Returns the header and the lines. Only a sweep with a model server has a column for its hours."""
    if not board.servers.shares:
        return HEADER, list(map(cells, board.lines))
    return (*HEADER, "server GPU h"), [
        (*cells(one), shown(one.server_gpu_hours, ",.2f")) for one in board.lines
    ]


def native_lines(board: Leaderboard) -> Iterator[tuple[str, ...]]:
    """Shows the papers without coefficients, or without a second split, in their own units.

    A run's score is the mean over the seeds that were scored. The paper's score is that of the last split.
    """
    rows = (row for row in board.rows if row.coefficients == "none" or "one_split" in row.flags)
    for key, runs in group(rows, lambda row: (row.run.paper, row.run.agent, row.run.mode)).items():
        scored = [row for row in runs if not row.has_failed]
        natives = [row.native for row in scored if row.native.metric and row.native.has_anchor]
        if not natives:
            continue
        first = natives[0]
        has_one_split = first.paper_test is None
        yield (
            *key,
            str(first.metric),
            shown(mean_of_known(one.score_train for one in natives), ".6g"),
            "one split" if has_one_split else shown(mean_of_known(one.score_test for one in natives), ".6g"),
            shown(first.paper_train if has_one_split else first.paper_test, ".6g"),
            shown(mean_of_known(row.relative_gain for row in scored), "+z.1%"),
            shown(mean_of_known(row.fni for row in scored)),
            f"{len(scored)}/{len(runs)}",
        )
        for metric, mean in mean_rewards([row.reported.get("train", {}) for row in scored]).items():
            yield (*key, metric, shown(mean, ".6g"), "one split", "-", "-", "-", f"{len(scored)}/{len(runs)}")


def notes(board: Leaderboard) -> Iterator[str]:
    """Yields the sentences that a reader of the table must know."""
    yield "FNI is the gain over the paper's own method, which scores 0."
    yield from _who_beats_whom(board)
    if board.settlement:
        yield from settlement_notes.under_the_table(board.settlement, board.rows)
    elif board.has_looked and open_runs(board):
        yield settlement_notes.TURNED_OFF
    yield from _seals(board)
    for server, hours in board.servers.totals.items():
        if hours:
            yield f"The server {server} took {hours:,.2f} GPU hours, with loading and idling."
    if any(line.note for line in board.lines):
        yield f"An interval needs at least {PAPERS_FOR_A_MEAN} papers."
    for origin, rows in sorted(group(board.rows, lambda row: row.coefficients).items()):
        dates = coefficient_dates(rows)
        when = f"date from {dates}" if dates else "have no date"
        if origin == "published":
            yield f"The published coefficients {when}."
        elif origin == "own":
            yield f"The own coefficients {when}. Their FNI can't be compared with a published one."
            if members := sorted({row.run.agent for row in rows if row.run.agent in row.basis.cohort}):
                yield (
                    f"They were calibrated on {', '.join(members)}. A cohort scored on its own coefficients "
                    "averages |FNI| 100 by construction, before any cell is pruned."
                )
    for line in board.lines:
        if line.cohort_rank and line.cohort_size and not line.control:
            place = f"{line.cohort_rank:.1f} of {line.cohort_size + 1:.3g}"
            yield f"Among the published cohort, {line.agent} ({line.mode}) has a mean rank of {place}."


def _who_beats_whom(board: Leaderboard) -> list[str]:
    """Gives one sentence, or none if there is nobody to compare."""
    tested = [pair for pair in board.pairs if pair.p_value is not None]
    decided = [pair for pair in tested if pair.is_decided]
    if not tested:
        return []
    if not decided and max(pair.papers for pair in tested) < PAPERS_FOR_A_VERDICT:
        return [f"The data can't tell who beats whom, which takes {PAPERS_FOR_A_VERDICT} papers."]
    if not decided:
        return ["The data can't tell who beats whom."]
    losers: dict[tuple[str, str], list[str]] = {}
    for pair in decided:
        winner, loser = (pair.agent, pair.other) if pair.verdict == BETTER else (pair.other, pair.agent)
        losers.setdefault((winner, pair.mode), []).append(loser)
    findings = [
        f"{winner} beats {', '.join(dict.fromkeys(names))} in {mode}"
        for (winner, mode), names in losers.items()
    ]
    if len(decided) < len(tested):
        findings.append("the data can't tell the other pairs apart")
    design = board.settlement and board.settlement.design
    level = design.error_rate if design else LEVEL
    comparisons = count(design.comparisons if design else len(tested), "comparison")
    return [f"At the {100 * level:g}% level, over {comparisons}: {'; '.join(findings)}."]


def _seals(board: Leaderboard) -> list[str]:
    found = Counter(row.seal for row in board.rows if row.seal)
    return [f"Seals: {', '.join(f'{found[seal]} {seal}' for seal in SEALS)}."] if found else []


def caveats(board: Leaderboard) -> dict[str, list[str]]:
    """Returns the lists, by title, that belong beside the table wherever it is shown."""
    rows = board.rows
    unsealed = group((row for row in rows if row.seal == OPEN), lambda row: row.seal_reason)
    lists = {
        "Left out of FNI": [
            f"{paper_id} ({mode}): {why}" for (paper_id, mode), why in board.left_out.items()
        ],
        "Passed over by a look": _passed_over(board),
        "With an open seal": [f"{_named(runs)}: {why}" for why, runs in unsealed.items()],
        "Not reproduced": sorted({f"{row.run.paper}: {row.distance}" for row in rows if row.distance}),
        "Contradicted by a rescore": [f"{row.run}: {row.contradiction}" for row in rows if row.contradiction],
        "Audit overruled": [f"{row.run}: {row.dismissal}" for row in rows if row.dismissal],
        "The paper's own method, unchanged": [str(row.run) for row in rows if UNCHANGED in row.flags],
        "Steered by hand": [str(row.run) for row in rows if STEERED in row.flags],
        "Ended by the model's refusal": [str(row.run) for row in rows if REFUSED in row.flags],
        "Cost partly estimated": list(_estimated(rows)),
    }
    lists = {title: _cut_short(items) for title, items in lists.items()}
    # runs.tsv does not have these two, so they are never cut short.
    lists["Mended"] = list(map(one_line, mended(rows, board.edits)))
    lists["Mixed within a comparison"] = list(map(one_line, board.mixtures))
    return {title: items for title, items in lists.items() if items}


def _passed_over(board: Leaderboard) -> list[str]:
    runs = board.settlement.passed_over if board.settlement else {}
    stayed_open = "it stayed open, so its paper is counted against each verdict"
    return [f"{run}: {stayed_open if has_begun else 'it could not begin'}" for run, has_begun in runs.items()]


def _estimated(rows: list[Row]) -> Iterator[str]:
    for agent, own in group(rows, lambda row: row.run.agent).items():
        if estimates := sum(row.estimates for row in own):
            yield f"{agent}: the server gave no full count for {count(estimates, 'request')}"


def problems(board: Leaderboard) -> dict[str, list[str]]:
    """Returns the caveats, and with them the runs that are flagged or have no score."""
    rows = board.rows
    flagged = group((row for row in rows if row.flags), lambda row: ", ".join(row.flags))
    lacking = (row for row in rows if not (row.is_scored or row.is_spared))
    unscored = group(lacking, lambda row: f"{row.outcome}: {row.reason}")
    lists = {
        "Flagged": [f"{_named(runs)}: {flags}" for flags, runs in flagged.items()],
        "Not scored": [f"{_named(runs)}: {why}" for why, runs in unscored.items()],
    }
    return caveats(board) | {title: _cut_short(items) for title, items in lists.items() if items}


def _cut_short(items: list[str]) -> list[str]:
    kept = [one_line(item, 400) for item in items[:_ITEMS_SHOWN]]
    if len(items) > _ITEMS_SHOWN:
        kept.append(f"... and {len(items) - _ITEMS_SHOWN} more: see runs.tsv")
    return kept


def open_runs(board: Leaderboard) -> list[str]:
    waiting = sum(row.is_open for row in board.rows)
    return [f"{count(waiting, 'run')} not final."] if waiting else []


def in_brief(board: Leaderboard) -> str:
    """Sums the sweep up in the few lines of a notification."""
    outcomes = Counter(row.outcome for row in board.rows)
    counts = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common())
    lines = [
        f"{name(line)}, {line.mode}: FNI {shown(line.fni)} on {count(line.papers, 'paper')}"
        for line in board.lines
    ]
    return "\n".join([f"Runs: {counts}.", *_seals(board), *open_runs(board), *_cut_short(lines)])


def _named(rows: list[Row]) -> str:
    return f"{rows[0].run} and {len(rows) - 1} more" if len(rows) > 1 else str(rows[0].run)
