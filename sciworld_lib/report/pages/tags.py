"""How a run's outcome, flags and row in a table are shown, alike on every page."""

from collections.abc import Iterable
from functools import lru_cache

from markupsafe import Markup, escape

from sciworld_lib.records.seals import OPEN, SEALED
from sciworld_lib.records.state import OUTCOMES, SCORED, SPARED
from sciworld_lib.report.pages.addresses import link_to_paper, link_to_run
from sciworld_lib.report.pages.terms import MEANINGS, term, with_split_names
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.assessment import AGENT_FLAGS
from sciworld_lib.text import one_line, printable, shown

_UNTROUBLED = ("pending", SPARED)
_TONES = {
    **dict.fromkeys((*OUTCOMES, *AGENT_FLAGS), "bad"),
    **dict.fromkeys((*SCORED, SPARED, "pending", "watched", "queued", "waiting"), "plain"),
    SEALED: "good",
    "working": "good",
    OPEN: "warn",
}
_LONGEST_REASON = 240


@lru_cache(maxsize=256)
def tag(word: str, *, is_repeated: bool = False) -> Markup:
    """Shows an outcome, an activity, a flag or a seal, in a colour that says how much it matters."""
    return term(word, look=f"tag {_TONES.get(word, 'warn')}", is_repeated=is_repeated)


def is_failure(row: Row) -> bool:
    return row.has_failed and row.outcome not in _UNTROUBLED


def troubles(row: Row) -> list[str]:
    """Lists the outcome of a run that ended without scores, and its flags."""
    return row.flags if row.is_scored or row.outcome in _UNTROUBLED else [row.outcome, *row.flags]


def why(row: Row) -> str:
    """Gives the run's reason, or else says what its flags mean."""
    return with_split_names(row.reason) or " ".join(MEANINGS.get(flag, "") for flag in row.flags)


def run_rows(rows: Iterable[Row], root: str) -> Markup:
    """Returns the rows that go under the headings in run_table.html, for which a template is too slow.

    run_list.js reads their attributes.
    """
    return Markup("\n".join(_row(row, root) for row in rows))


def _row(row: Row, root: str) -> str:
    run = row.run
    data = (
        f'data-agent="{_text(run.agent)}" data-mode="{_text(run.mode)}" data-outcome="{_text(row.outcome)}"'
    )
    if row.flags:
        data += f' data-flags="{_text(" ".join(row.flags))}"'
    if is_failure(row):
        data += " data-failed"
    cells = (
        f'<a href="{root}{link_to_paper(run.paper)}" tabindex="-1">{_text(run.paper)}</a>',
        f'<a href="{root}{link_to_run(run)}">{_text(run.name)}</a>',
        _outcome(row),
        tag(OPEN, is_repeated=True) if row.seal == OPEN else _text(row.seal or "-"),
        *map(shown, (row.fni, row.fni_counted, row.fni_train, row.fni_test)),
        shown(row.bounded_gain, "+z.1%"),
        shown(row.usage.usd if row.usage else None, ",.2f"),
        shown(row.seconds and row.seconds / 3600, ".2f"),
    )
    return f"<tr {data}><td>{'<td>'.join(cells)}"


def _outcome(row: Row) -> str:
    """Shows the outcome, flags and reason. The usual outcome is plain, so that the others stand out."""
    parts = ["finished" if row.outcome == "finished" else tag(row.outcome, is_repeated=True)]
    parts += (tag(flag, is_repeated=True) for flag in row.flags)
    if row.reason or row.flags:
        parts.append(f"<small>{_text(one_line(why(row), _LONGEST_REASON))}</small>")
    return " ".join(parts)


@lru_cache(maxsize=1024)
def _text(text: str) -> str:
    return str(escape(printable(text)))
