"""A whole verification: the checks in their order, and the sample of runs that is measured again."""

import random
import secrets
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from sciworld_lib.config.run import Run
from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded
from sciworld_lib.report.outputs import refresh
from sciworld_lib.sharing.manifest import Contents, Manifest
from sciworld_lib.sharing.verification.files import check_files
from sciworld_lib.sharing.verification.papers import check_papers
from sciworld_lib.sharing.verification.records import Records
from sciworld_lib.sharing.verification.results import check_results, check_trajectories
from sciworld_lib.sharing.verification.scores import check_scores
from sciworld_lib.sharing.verification.stand_in import Permissions, StandIn, make_stand_in
from sciworld_lib.sharing.verification.verdict import Verdict
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG
from sciworld_lib.text import count


@dataclass(frozen=True)
class Review:
    """What a reviewer asks for."""

    export: Path
    sample: int | None = None  # This many runs are measured again. None stands for all.
    seed: int | None = None
    originals: Path | None = None  # This folder has the reviewer's own copies of the papers.
    output: Path | None = None  # The results that were made again are kept here.
    permissions: Permissions = field(default_factory=Permissions)

    def verdict(self) -> Verdict:
        verdict = Verdict()
        folder = Path(tempfile.mkdtemp(prefix="sciworld-verify-")).resolve()
        try:
            with verdict.trying(self.export, "it could not be opened"):
                self._check(folder, verdict)
        finally:
            guarded.remove(folder)
        return verdict

    def _check(self, folder: Path, verdict: Verdict) -> None:
        self._require_an_export(folder)
        contents = Contents.of(self.export)
        manifest = Manifest.read(self.export)
        check_files(self.export, contents, manifest, verdict)
        stand_in = make_stand_in(self.export, folder, self.permissions)
        board = refresh(stand_in.sweep, draws=bool(self.output))
        check_results(stand_in, contents, manifest, verdict)
        check_trajectories(self.export, contents, board, verdict)
        if self.output:
            shutil.copytree(stand_in.sweep.results_dir, self.output, ignore=shutil.ignore_patterns(".memo"))
        records = Records(stand_in, contents, manifest, verdict)
        records.check(board.rows)
        check_papers(stand_in.sweep, board.rows, records.pins, self.originals, verdict)
        _add_notes(stand_in, manifest, verdict)
        if runs := self._draw(records.measurable, verdict):
            check_scores(stand_in, runs, manifest, verdict)
        elif records.measurable:
            verdict.leave_open(count(len(records.measurable), "run"), "--sample 0 has none measured again")

    def _require_an_export(self, folder: Path) -> None:
        if not guarded.is_real(self.export, DEFAULT_CONFIG):
            raise UserError(f"it has no {DEFAULT_CONFIG}, so it is no folder of `sw export`")
        for name, path in (("TMPDIR", folder), ("--output", self.output)):
            if path and path.resolve().is_relative_to(self.export):
                raise UserError(f"{name} lies inside it, and nothing may be written there")
        if self.output and self.output.exists():
            raise UserError(f"{self.output} exists; give --output a new folder")

    def _draw(self, runs: list[Run], verdict: Verdict) -> list[Run]:
        """Draws the sample. Its seed comes from this machine, so the export's author can't foresee it."""
        verdict.measurable = len(runs)
        if self.sample is not None and self.sample < len(runs):
            verdict.seed = secrets.randbelow(10**9) if self.seed is None else self.seed
            runs = sorted(random.Random(verdict.seed).sample(sorted(runs), self.sample))
        verdict.drawn = list(map(str, runs))
        return runs


def _add_notes(stand_in: StandIn, manifest: Manifest | None, verdict: Verdict) -> None:
    if manifest and (left_out := manifest.archived_runs + manifest.unplanned_runs):
        verdict.notes.append(
            f"The export says that its sweep had {count(left_out, 'more run')}: "
            f"{manifest.archived_runs} archived by `sw redo`, and {manifest.unplanned_runs} no longer "
            "in the sweep file."
        )
    if withheld := sorted({key for paper in stand_in.sweep.papers for key in stand_in.withheld(paper)}):
        verdict.notes.append(f"The sweep had {', '.join(withheld)}, which was not granted here.")
