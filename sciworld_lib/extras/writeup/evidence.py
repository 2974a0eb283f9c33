"""The registry of evidence: every number that a manuscript may state, as the harness has it."""

import hashlib
import json
import re
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sciworld_lib.config.sweep import STAGES
from sciworld_lib.extras.writeup.records import COMPLETED
from sciworld_lib.extras.writeup.stage import EVIDENCE, Stage
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json
from sciworld_lib.records.results import scores_digest
from sciworld_lib.report.evaluation import whole_result
from sciworld_lib.scoring.assessment import AGENT_FLAGS
from sciworld_lib.scoring.comparison import overall
from sciworld_lib.scoring.scores import SPLIT_NAMES
from sciworld_lib.text import shown

GAIN = "+z.2%"
SPREAD = "z.2%"
FNI = "+z.1f"
PLAIN = "z.6g"
_FILES = {"ablations": "ablations.json", "analysis": "analyses.json"}
_OF_A_RESULT = (
    "outcome",
    "reason",
    "fni",
    "fni_train",
    "fni_test",
    "relative_gain",
    "flags",
    "cells",
    "reported",
)
_BEFORE_THE_PAPER = STAGES[: STAGES.index("paper")]


def printed(value: float | None, form: str) -> str:
    """Formats a value. A count stands in full."""
    is_count = form == PLAIN and value is not None and abs(value) < 1e15 and value == int(value)
    return shown(value, "z.0f" if is_count else form)


@dataclass(frozen=True)
class Entry:
    value: float
    text: str  # This is the value as it is printed.
    meaning: str
    origin: str  # This file has it.


@dataclass
class Evidence:
    result: dict[str, Any]
    ablations: dict[str, Any]
    analyses: list[dict[str, Any]]
    lacks: list[str]  # Each is a sentence.
    entries: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def of(cls, stage: Stage) -> "Evidence":
        done = {
            name: read_json(one.record.out / file)
            for name, file in _FILES.items()
            if (one := stage.histories[name]).state == COMPLETED
        }
        analyses = done.get("analysis", {}).get("analyses", [])
        result = _result(stage)
        evidence = cls(result, done.get("ablations", {}), analyses, _lacks(stage, result))
        evidence._register()
        return evidence

    @property
    def gains(self) -> dict[str, float | None]:
        """Gives the overall gain of each split."""
        return {split: overall(cells) for split, cells in self.result["cells"].items()}

    @property
    def is_positive(self) -> bool:
        """Says whether there is a gain on every split, in a run that nothing voids."""
        is_void = any(flag in AGENT_FLAGS for flag in self.result["flags"])
        return not is_void and all((gain or 0) > 0 for gain in self.gains.values())

    def registry(self) -> bytes:
        return json.dumps({name: asdict(entry) for name, entry in self.entries.items()}, indent=2).encode()

    def _add(self, name: str, value: Any, form: str, meaning: str, origin: str) -> None:
        if isinstance(value, int | float):
            name = plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)
            while name in self.entries:
                name = f"{plain}_{len(self.entries)}"
            self.entries[name] = Entry(value, printed(value, form), meaning, origin)

    def _register(self) -> None:
        result = self.result
        origin = "result.json"
        self._add("gain", result["relative_gain"], GAIN, "Relative gain over the baseline", origin)
        self._add("fni", result["fni"], FNI, "FNI, on which the baseline scores zero", origin)
        for split, cells in result["cells"].items():
            where = f"on the {SPLIT_NAMES[split]} split"
            self._add(f"gain.{split}", overall(cells), GAIN, f"Relative gain {where}", origin)
            self._add(f"fni.{split}", result[f"fni_{split}"], FNI, f"FNI {where}", origin)
            for cell in cells:
                name = f"{split}.{cell['experiment']}.{cell['metric']}"
                better = "higher" if cell["higher_is_better"] else "lower"
                what = f"{cell['metric']} ({better} is better) in {cell['experiment']} {where}"
                self._add(f"{name}.run", cell["run"], PLAIN, f"The method's {what}", origin)
                self._add(f"{name}.baseline", cell["source"], PLAIN, f"The baseline's {what}", origin)
                self._add(f"{name}.gain", cell["relative"], GAIN, f"Relative gain in {what}", origin)
        self._register_ablations()
        for one in self.analyses:
            header, *rows = one["table"] or [[]]
            for row in rows:
                for column, value in zip(header[1:], row[1:], strict=True):
                    meaning = f"{one['title']}: {column} of {row[0]}"
                    file = f"analysis/{one['id']}/table.csv"
                    self._add(f"analysis.{one['id']}.{row[0]}.{column}", value, PLAIN, meaning, file)

    def _register_ablations(self) -> None:
        measured = [one for one in self.ablations.get("subjects", ()) if "gain" in one]
        origin = f"ablations/{_FILES['ablations']}"
        for one in measured:
            name = f"ablation.{one['id']}"
            what = f"of {one['id']} on the visible split"
            self._add(f"{name}.gain", one["gain"], GAIN, f"Mean relative gain {what}", origin)
            self._add(f"{name}.sd", one["gain_sd"], SPREAD, f"Standard deviation of the gain {what}", origin)
            for cell, value in zip(self.ablations["cells"], one["values"], strict=True):
                meaning = f"Mean {cell['metric']} in {cell['experiment']} {what}"
                self._add(f"{name}.{cell['experiment']}.{cell['metric']}", value, PLAIN, meaning, origin)
        if measured:
            self._add(
                "ablation.replications", len(measured[0]["replications"]), "d", "Measurements of each", origin
            )


def lay_out_artifacts(stage: Stage, workspace: Path) -> None:
    """Copies the harness's own files about the run to where an agent can read them."""
    folder = guarded.clear(workspace, EVIDENCE)
    folder.mkdir()
    (folder / "result.json").write_text(json.dumps(_result(stage), indent=2))
    if moves := [move for move in stage.frozen.moves.values() if move.is_candidate]:
        keys = ("number", "start", "summary", "failure", "score", "gain", "values", "spent")
        (folder / "search.json").write_text(
            json.dumps([{k: getattr(m, k) for k in keys} for m in moves], indent=2)
        )
    for name in _BEFORE_THE_PAPER:
        if name != stage.name and (one := stage.histories[name]).state == COMPLETED:
            shutil.copytree(one.record.out, folder / name)


def hashes(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def _result(stage: Stage) -> dict[str, Any]:
    result = whole_result(stage.record.run)
    return {key: result.get(key) for key in _OF_A_RESULT} | {"digest": scores_digest(result)}


def _lacks(stage: Stage, result: dict[str, Any]) -> list[str]:
    found = []
    for name in _BEFORE_THE_PAPER:
        one = stage.histories[name]
        plural = {"analysis": "analyses"}.get(name, name)
        if one.state != COMPLETED:
            found.append(f"There are no {plural}: that stage {'failed' if one.state else 'was not run'}.")
        elif one.reason:
            found.append(
                f"Some {plural} that were planned are missing: they could not be confirmed or measured."
            )
    if "test" not in result["cells"]:
        found.append("There is no held-out measurement.")
    if result["fni"] is None:
        found.append("There is no FNI, for lack of coefficients.")
    return found
