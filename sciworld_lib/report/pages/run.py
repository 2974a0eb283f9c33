"""A run's page."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.config.agent import Strategy
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.records import journal
from sciworld_lib.records.damage import explained
from sciworld_lib.records.events import Event
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.log import last_lines
from sciworld_lib.records.state import MOST_HOSTS, State
from sciworld_lib.records.turns import Entry, Usage
from sciworld_lib.report.additions import additions
from sciworld_lib.report.charts import SearchView
from sciworld_lib.report.differences import in_order, words_for
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.rows import Row

_FIRST_ENTRIES = 1000
_LAST_ENTRIES = 300
_LAST_LOG_LINES = 200


def page_or_excuse(sweep: Sweep, row: Row, live: object = None) -> tuple[str, bool]:
    """Returns a run's page and True, or a page that says why its record can't be shown and False."""
    reason = row.reason
    if not row.is_damaged:
        try:
            return in_isolation(lambda: run_page(sweep, row, live)), True
        except Exception as error:
            reason = explained(DataFolder(sweep.records_dir).record(row.run), error)
    return render("unreadable.html", live=live, row=row, reason=reason), False


def run_page(sweep: Sweep, row: Row, live: object = None) -> str:
    record = DataFolder(sweep.records_dir).record(row.run)
    state = journal.read_state(record.journal)
    agent = sweep.agents[row.run.agent]
    entries = _entries(record, state, agent.cli)
    first = list(itertools.islice(entries, _FIRST_ENTRIES))
    last = deque[Entry](maxlen=_LAST_ENTRIES)
    skipped = 0
    for entry in entries:
        if len(last) == _LAST_ENTRIES:
            skipped += 1
        last.append(entry)
    # The strategy is the one that the run began with, whatever the config says now.
    strategy = state.setup and state.setup["run"]["pinned"]["agent"].get("strategy")
    # What a program prints is in its log alone, even where the gateway saw its model's entries.
    has_talk = not agent.abilities.is_users_program and any(entry.kind != "prompt" for entry in first)
    return render(
        "run.html",
        live=live,
        row=row,
        added=[addition.run_section(row.run, record) for addition in additions()],
        measured=row.read_cells(),
        agent=agent,
        circumstances={words_for(name): in_order(values) for name, values in row.circumstances.items()},
        shares=_shares_by_model(journal.events(record.journal), state.usage, row.estimates),
        state=state,
        most_hosts=MOST_HOSTS,
        search=SearchView.of(Strategy.restore(strategy), state) if strategy else None,
        notes={name: record.note(f"{name}.md") for name in ("idea", "reflection")},
        diff=guarded.read_note(record.folder, record.method_diff.name).splitlines(),
        first=first,
        last=last,
        skipped=skipped,
        log=[] if has_talk else [line[:2000] for line in last_lines(record.log, _LAST_LOG_LINES)],
    )


def _entries(record: Record, state: State, cli: str) -> Iterator[Entry]:
    for number, turn in state.turns.items():
        yield from (entry.shortened() for entry in turn_entries(record, number, turn.cli or cli))


@dataclass
class _Share:
    """A model's part of a run's usage. `model` is None for the usage that the journal ties to no request."""

    model: str | None
    usage: Usage = field(default_factory=Usage)
    estimates: int = 0


def _shares_by_model(events: Iterable[Event], total: Usage, estimates: int) -> list[_Share]:
    """Splits the run's `total` and `estimates` by the model that answered, with the most tokens first."""
    shares: dict[str, _Share] = {}
    for event in events:
        request = event.get("request", {}) if event["event"] == "usage" else {}
        if "usage" in request:
            model = request.get("served_by") or request.get("model", "")
            share = shares.setdefault(model, _Share(model))
            share.usage += Usage(**request["usage"])
            share.estimates += bool(request.get("is_estimate"))
    found = sorted(shares.values(), key=lambda share: -share.usage.tokens)
    rest = _without(total, sum((share.usage for share in found), Usage()))
    # This is left by a request that was under way at a kill, and by a release that had no gateway.
    if rest.tokens:
        found.append(_Share(None, rest, estimates - sum(share.estimates for share in found)))
    return found


def _without(total: Usage, part: Usage) -> Usage:
    return Usage(
        total.input - part.input,
        total.output - part.output,
        total.cache_read - part.cache_read,
        total.cache_write - part.cache_write,
        total.requests - part.requests,
        None if total.usd is None or part.usd is None else total.usd - part.usd,
    )
