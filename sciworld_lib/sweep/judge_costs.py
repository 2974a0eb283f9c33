"""What the judge has spent, and may still spend, of the sweep's dollar cap."""

from sciworld_lib.config.run import Run
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.results import backed_result
from sciworld_lib.sweep.plan import Plan


class JudgeCosts:
    def __init__(self, plan: Plan) -> None:
        self._data = DataFolder(plan.sweep.records_dir)
        self._cap = plan.sweep.judge.usd if plan.sweep.judge else 0.0
        self._judged = {name for name, spec in plan.specs.items() if spec.judged and self._cap}

    def spent(self) -> float:
        """Sums all that any judge was paid: for trials, and for runs, those in the archive included."""
        papers = [paper for paper in self._data.papers() if paper.judge_record.journal.exists()]
        records = [record for paper in papers for record in (paper.judge_record, *paper.every_record())]
        records += (Record(folder / "record") for paper in papers for folder in paper.archive.glob("*"))
        return sum(map(self._spent_on, records))

    def left_for(self, run: Run) -> float:
        if run.paper not in self._judged:
            return 0.0
        return max(self._cap - self._spent_on(self._data.record(run)), 0.0)

    def _spent_on(self, record: Record) -> float:
        """A record that can't be read counts as having spent the judge's cap."""

        def read() -> float:
            result = backed_result(str(record.folder))
            if result and (judgment := result.get("judgment")):
                return judgment["usage"].get("usd") or 0.0
            return read_state(record.journal).judges_usage.usd or 0.0

        try:
            return in_isolation(read)
        except Exception:
            return self._cap
