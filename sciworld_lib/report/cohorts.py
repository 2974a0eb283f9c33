"""Coefficients of our own for a sweep's papers, from its agents or from the published cohort's gains."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import fmean
from typing import Any

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import write_json
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.report.rows import Row, group
from sciworld_lib.scoring.assessment import coefficient_flags
from sciworld_lib.scoring.calibration import MIN_MEMBERS, CohortCell, Gains, calibrate, recalibrate
from sciworld_lib.scoring.coefficients import coefficient_file
from sciworld_lib.scoring.scores import Anchor, Cell, gain
from sciworld_lib.tasks.sources.source import OWN, Source, read_coefficient_files
from sciworld_lib.text import count

Files = dict[str, dict[str, Any]]  # The keys are splits.


@dataclass(frozen=True)
class Calibration:
    """Makes coefficients from the runs of `members`, or with `repair` from the published cohort's gains.

    `replace` also covers sound published coefficients, and `force` frozen ones of our own.
    """

    sweep: Sweep
    members: list[str]
    repair: bool = False
    replace: bool = False
    force: bool = False

    def apply(self, rows: list[Row], *, dry_run: bool) -> Iterator[tuple[str, str, str]]:
        """Calibrates each paper and mode, and yields them with what was done."""
        for (paper_id, mode), runs in group(rows, lambda row: (row.run.paper, row.run.mode)).items():
            paper_folder = DataFolder(self.sweep.records_dir).paper(paper_id)
            files = self._files(paper_folder, mode, runs)
            if isinstance(files, str):
                yield paper_id, mode, f"left: {files}"
                continue
            if not dry_run:
                _store(paper_folder, mode, files)
            yield paper_id, mode, "; ".join(f"{split}: {_described(body)}" for split, body in files.items())

    def _files(self, paper_folder: PaperFolder, mode: str, runs: list[Row]) -> Files | str:
        """Returns the new coefficient files, or why there are none to make."""
        if not Source(paper_folder.source).exists:
            return "it has not been fetched"
        anchor = Source(paper_folder.source).anchor()
        if not anchor.contract.has_method:
            return "it has no method of its own, over which a run could gain"
        given = read_coefficient_files(paper_folder.coefficients, mode)
        frozen = read_coefficient_files(paper_folder.coefficients / OWN, mode)
        if not self.force and any(file.cells for file in frozen.values()):
            return "its own coefficients are frozen (--force makes them anew)"
        flags = coefficient_flags(anchor, given)
        if self.repair:
            if "degenerate_coefficients" not in flags:
                return "it has no degenerate coefficients"
            return {split: recalibrate(file) for split, file in given.items()}
        if any(file.cells for file in given.values()) and not flags and not self.replace:
            return "its coefficients are sound (--all replaces them too)"
        if waiting := sum(row.run.agent in self.members and not row.is_final for row in runs):
            return f"the cohort has {count(waiting, 'run')} to finish"
        return {split: self.from_runs(anchor, split, runs) for split in anchor.scores}

    def from_runs(self, anchor: Anchor, split: str, rows: list[Row]) -> dict[str, Any]:
        """Returns the body of one split's file, from the runs of one paper and mode."""
        clean = [row for row in rows if not row.has_failed and "self_reported" not in row.flags]
        gains = {row.run: _gains(row, split) for row in clean if row.read_cells().get(split)}
        seeds = {m: own for m in self.members if (own := [g for run, g in gains.items() if run.agent == m])}
        # A member that failed joins with no gain, or it could take its weakest paper out of the table.
        failed = [m for m in self.members if m not in seeds] if 0 < len(seeds) < MIN_MEMBERS else []
        seeds |= {member: [dict.fromkeys(anchor.scored(split), 0.0)] for member in failed}
        cells = [
            CohortCell(
                cell,
                source,
                anchor.contract.higher_is_better(cell),
                anchor.contract.weight(cell),
                {member: fmean(one[cell] for one in own) for member, own in seeds.items()},
            )
            for cell, source in anchor.scored(split).items()
        ]
        # Like the members, a control joins the pruning only when it is named.
        agents = self.sweep.agents
        runs = [
            own
            for run, own in gains.items()
            if run.agent in self.members or not agents[run.agent].is_for_comparison
        ]
        head = {"cohort": self.members, "cohort_seeds": self.sweep.seeds, "failed_members": failed}
        return head | calibrate(cells, list(seeds), runs)


def choose_members(sweep: Sweep, named: list[str]) -> list[str]:
    if unknown := [label for label in named if label not in sweep.agents]:
        raise UserError(f"The sweep has no agent {unknown[0]}. It has {', '.join(sweep.agents)}.")
    members = list(dict.fromkeys(named)) or [
        a.label for a in sweep.agents.values() if not a.is_for_comparison
    ]
    if len(members) < MIN_MEMBERS:
        raise UserError(
            f"A cohort needs {MIN_MEMBERS} agents, and this one has {', '.join(members) or 'none'}. Run more "
            "agents, or name each member with --agent, which is how a control joins."
        )
    return members


def _gains(row: Row, split: str) -> Gains:
    return {
        Cell(*(cell[name] for name in Cell._fields)): gain(
            cell["run"], cell["source"], cell["higher_is_better"]
        )
        for cell in row.read_cells()[split]
    }


def _store(paper_folder: PaperFolder, mode: str, files: Files) -> None:
    """Writes the files. Frozen ones that they replace are kept, since a table may cite them."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    folder = paper_folder.coefficients / OWN
    for split, file in read_coefficient_files(folder, mode).items():
        if file.cells:
            earlier = folder / time.strftime("until-%Y%m%dT%H%M%S") / coefficient_file(mode, split)
            write_json(earlier, file.document)
    for split, body in files.items():
        document = {
            "paper_id": paper_folder.folder.name,
            "mode": mode,
            "phase": split,
            "origin": "own",
            "last_updated": now,
            **body,
        }
        if not body["excluded"]:
            document |= {"locked": True, "locked_at": now, "locked_n_models": body["n_models"]}
        write_json(folder / coefficient_file(mode, split), document)


def _described(body: dict[str, Any]) -> str:
    if body["excluded"]:
        return f"excluded ({body['reason']})"
    cells = count(body["n_cells"], "cell")
    failed = "".join(f", {member} failed and joins with no gain" for member in body.get("failed_members", ()))
    return f"{cells}, {len(body['pruned_cells'])} pruned, {body['n_models']} members{failed}"
