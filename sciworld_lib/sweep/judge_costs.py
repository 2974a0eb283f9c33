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

    def judges(self, run: Run) -> bool:
        return run.paper in self._judged

    def spent_for(self, run: Run) -> float:
        return self._spent_on(self._data.record(run))

    def left_for(self, run: Run) -> float:
        return max(self._cap - self.spent_for(run), 0.0) if self.judges(run) else 0.0

    def left_for_trials(self) -> float:
        """Returns the most that the trials can cost which have not begun."""
        return self._cap * sum(
            not self._data.paper(name).judge_record.journal.exists() for name in self._judged
        )

    def _spent_on(self, record: Record) -> float:
        """Returns the judge's dollars in a record, or its whole cap if the record can't be read."""

        def read() -> float:
            result = backed_result(str(record.folder))
            if result and (judgment := result.get("judgment")):
                return judgment["usage"].get("usd") or 0.0
            return read_state(record.journal).judges_usage.usd or 0.0

        try:
            return in_isolation(read)
        except Exception:
            return self._cap
