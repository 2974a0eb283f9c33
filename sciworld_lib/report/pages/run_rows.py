"""A run's row in the table of runs. Each is on two pages, and a template is too slow for thousands."""

from collections.abc import Iterable
from functools import lru_cache

from markupsafe import Markup, escape

from sciworld_lib.records.seals import OPEN
from sciworld_lib.report.pages.addresses import link_to_paper, link_to_run
from sciworld_lib.report.pages.tags import is_failure, tag, why
from sciworld_lib.report.rows import Row
from sciworld_lib.text import one_line, printable, shown

_LONGEST_REASON = 240


def run_rows(rows: Iterable[Row], root: str) -> Markup:
    """Returns the rows that go under the headings in run_table.html. run_list.js reads their attributes."""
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
