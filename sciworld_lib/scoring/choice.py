"""Which row of a run's scores is the run's method."""

from dataclasses import dataclass, field

from sciworld_lib.scoring.scores import Anchor, Cell, Scores


@dataclass(frozen=True)
class Choice:
    """`row` fills every cell, unless `by_experiment` names another. With neither, the paper's names do."""

    row: str | None = None
    by_experiment: dict[str, str] = field(default_factory=dict)
    ambiguous: list[str] = field(default_factory=list)

    def cell(self, paper_cell: Cell) -> Cell:
        row = self.by_experiment.get(paper_cell.experiment) or self.row
        return paper_cell._replace(method=row) if row else paper_cell

    def missing(self, expected: Scores, scores: Scores) -> list[Cell]:
        return [cell for cell in expected if self.cell(cell) not in scores]


def choose(scores: Scores, anchor: Anchor, named: str | None) -> Choice:
    """The named row, else the single new one, else the paper's. A baseline is never the method."""
    known = {cell.method for cells in anchor.scores.values() for cell in cells} | anchor.contract.baselines()
    wanted = {(cell.experiment, cell.metric) for split in anchor.scores for cell in anchor.scored(split)}
    new: dict[str, set[str]] = {}
    for cell in scores:
        if cell.method not in known and (cell.experiment, cell.metric) in wanted:
            new.setdefault(cell.experiment, set()).add(cell.method)
    names = sorted(set().union(*new.values()))
    if named in names:
        return Choice(row=named)
    papers = {cell.method for split in anchor.scores for cell in anchor.scored(split) if cell in scores}
    if named in papers:
        return Choice()
    if named and names and papers:
        # A misspelt name could stand for either.
        return Choice(ambiguous=sorted([*names, *papers]))
    if len(names) <= 1:
        return Choice(row=names[0] if names else None)
    if all(len(rows) == 1 for rows in new.values()):
        return Choice(by_experiment={experiment: min(rows) for experiment, rows in new.items()})
    return Choice(ambiguous=names)
