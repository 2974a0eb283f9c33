"""What the tables, `sw plan` and the controller say of a stopping rule."""

from collections import defaultdict
from collections.abc import Iterator

from sciworld_lib.report.rows import Row
from sciworld_lib.report.settlement import Settlement
from sciworld_lib.scoring.sequential import WITHIN_MARGIN
from sciworld_lib.text import count, some

TURNED_OFF = (
    "stop_when_settled has chosen which of these runs exist, and is now off. The tests and intervals don't "
    "allow for that, and hold only once every run is final."
)


def standing(settlement: Settlement) -> list[str]:
    """Says who has stopped where, and what comes next."""
    sizes = settlement.design.sizes
    stopped = defaultdict(list)
    for arm, look in settlement.settled.items():
        stopped[look, arm.mode].append(arm.agent)
    sentences = [
        f"Settled in {mode} after {sizes[look]} of {sizes[-1]} papers (look {look + 1} of {len(sizes)}): "
        f"{', '.join(agents)}."
        for (look, mode), agents in stopped.items()
    ]
    if not settlement.is_over:
        sentences.append(
            f"Look {settlement.taken + 1} of {len(sizes)} comes after {sizes[settlement.taken]} of "
            f"{sizes[-1]} papers, and waits for {count(len(settlement.awaited), 'run')}."
        )
    elif len(settlement.settled) < len(settlement.arms):
        sentences.append(f"The last look, at all {count(sizes[-1], 'paper')}, left some comparisons open.")
    return sentences + doubts(settlement)


def doubts(settlement: Settlement) -> list[str]:
    """Says what keeps the rule from working as the user may expect."""
    sentences = []
    if len(settlement.design.sizes) == 1:
        sentences.append("With so few papers, stop_when_settled has only one look and spares no run.")
    papers = settlement.design.sizes[-1]
    if settlement.funded_papers < papers and not settlement.is_over:
        sentences.append(
            f"If every run reaches its cap, the dollars cover only {settlement.funded_papers} of the "
            f"{papers} papers. stop_when_settled saves most of its error rate for the last papers, so it "
            "decides sooner on a list that fits. `sw plan --usd` chooses one."
        )
    blind = sorted({arm.mode for arm in settlement.arms} - {*settlement.origins})
    if settlement.taken and blind:
        sentences.append(f"No paper so far has an FNI in {some(blind)}, and without one nothing is settled.")
    if changed := settlement.looks.changed:
        sentences.append(
            f"The sweep's {some(changed)} changed after a look, so all looks are taken anew. The error rate "
            "holds only if the results did not prompt that change."
        )
    return sentences


def under_the_table(settlement: Settlement, rows: list[Row]) -> Iterator[str]:
    close = [match for match in settlement.matches if match.comparison.verdict == WITHIN_MARGIN]
    if close:
        pairs = (f"{one.first.agent} and {one.second.agent} in {one.first.mode}" for one in close)
        yield f"Within {settlement.rule.margin:g} FNI of each other: {'; '.join(pairs)}."
    yield from standing(settlement)
    yield (
        "A line counts the papers up to its agent's last look. Tests and intervals of FNI allow for the "
        "looks, but an early stop tends to overstate a lead."
    )
    last_looks = {(arm.mode, settlement.last_look(arm)) for arm in settlement.arms}
    if len(last_looks) > len({mode for mode, _ in last_looks}):
        yield "Agents that stopped at different looks have different papers, so compare them in pairs.tsv."
    if spared := sum(row.is_spared for row in rows):
        yield f"The rule spared {spared} of {len(rows)} runs. Turn stop_when_settled off to run them."
    if uncounted := sum(row.is_final and row.is_beyond for row in rows):
        yield f"Kept and paid for, but in no look and so not counted: {count(uncounted, 'final run')}."
