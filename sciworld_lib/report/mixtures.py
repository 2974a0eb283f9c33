"""Where runs that the table compares or averages did not work under the same conditions."""

from collections import Counter
from collections.abc import Iterator

from sciworld_lib.report.leaderboard import group
from sciworld_lib.report.rows import Row
from sciworld_lib.text import count


def mixtures(rows: list[Row]) -> Iterator[str]:
    """Software is compared within an agent, and hardware within a paper."""
    scored = [row for row in rows if row.is_scored]
    by_agent, by_paper = group(scored, lambda row: row.run.agent), group(scored, lambda row: row.run.paper)
    for groups, condition, words in (
        (by_agent, "served_model", "was answered by"),
        (by_agent, "cli_version", "ran in CLI versions"),
        (by_paper, "gpu", "ran on"),
        (by_paper, "cpu", "ran on"),
    ):
        for name, runs in sorted(groups.items()):
            found = Counter(value for row in runs for value in getattr(row.conditions, condition))
            if len(found) > 1:
                listed = ", ".join(f"{value} ({count(times, 'run')})" for value, times in found.most_common())
                yield f"{name} {words} {listed}"
