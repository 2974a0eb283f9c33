"""A paper's source: its files, and the scores and coefficients that a run is measured against."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, wraps
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from sciworld_lib.errors import PaperError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.sandboxes.spec import FILE, Spec
from sciworld_lib.scoring.coefficients import Coefficients, coefficient_file
from sciworld_lib.scoring.scores import SPLITS, Anchor, Contract, parse_scores, score_file

ORIGIN = ".sciworld.json"
CONTRACT = "scoring/reference.json"
PUBLISHED = (*map(score_file, SPLITS), CONTRACT)  # These say what a run's scores are compared with.
DOWNLOAD = "scripts/download.sh"
BASELINE = "scripts/baseline.sh"
VALIDATOR = "validate.py"  # With it, a paper's builders check the form of the contract.
METHOD = "scripts/method.sh"
REPRODUCE = "scripts/reproduce.sh"
RUN = "scripts/run.sh"  # Mostly the builders' last job.
SETUP = "environment/setup.sh"
BRIEFING = (
    "briefing/problem.md",
    "briefing/evaluation.md",
    *(f"scoring/{name}.md" for name in ("TARGETS", "CONSTRAINTS", "DIRECTION", "EXPERIMENTS")),
)
OWN = "own"  # Among a paper's coefficients, this folder has those of `sw calibrate`.
_LITTER = frozenset({".git", "__pycache__", ".DS_Store"})
_CODE = re.compile(
    r"(makefile|dockerfile|snakefile|justfile)|.*\.(py|sh|bash|zsh|ksh|csh|fish|yaml|yml|toml|cfg|ini|conf|env"
    r"|def|mk|r|jl|lua|pl|rb|js|mjs|ts|c|cc|cpp|h|hpp|java|go|rs|m|slurm|sbatch)",
    re.IGNORECASE | re.DOTALL,
)
_Result = TypeVar("_Result")

_FACT = re.compile(r"(?m)^[-*] \*\*([^*]+?):?\*\*:? *(.+)$")
_IN_FULL = {
    "Problem": "briefing/problem.md",
    "Method": "briefing/method.md",
    "Evaluation": "briefing/evaluation.md",
    "Targets": "scoring/TARGETS.md",
    "Constraints": "scoring/CONSTRAINTS.md",
    "Direction": "scoring/DIRECTION.md",
    "Experiments": "scoring/EXPERIMENTS.md",
}


def evaluator(split: str) -> str:
    return f"scripts/evaluate_{split}.sh"


ENTRY_SCRIPTS = (BASELINE, DOWNLOAD, evaluator("train"))


def is_within(path: str, *places: str) -> bool:
    return any(path == place or path.startswith(f"{place}/") for place in places)


def is_code(path: str, content: bytes = b"") -> bool:
    return content.startswith(b"#!") or bool(_CODE.fullmatch(PurePosixPath(path).name))


@dataclass(frozen=True)
class Source:
    root: Path
    submission: list[str] | None = None  # The paper's `submission` in the sweep file.
    # This has the real place of each entry that has been listed, which spares a lookup for each.
    _listed: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def exists(self) -> bool:
        return (self.root / "briefing/problem.md").is_file()

    @property
    def origin(self) -> dict[str, Any]:
        """The record of where it was fetched from. It is empty for a source that was put there by hand."""
        return read_json(self.root / ORIGIN)

    @property
    def pin(self) -> str | None:
        """Its commit, or the hash of the folder that it was copied from."""
        origin = self.origin
        return origin.get("commit") or origin.get("content")

    @property
    def spec(self) -> Spec:
        return Spec.of(self.root)

    def resolved(self, path: str) -> str | None:
        """Returns where a path leads once links are followed, or None unless that is inside the source."""
        if path in self._listed:
            return self._listed[path]
        # Most paths that are asked for are not there, which one lookup shows.
        if not os.path.exists(f"{self.root}/{path}"):
            return None
        if self._is_direct(path):
            return path
        real = os.path.realpath(f"{self._real_root}/{path}")
        if not is_within(real, self._real_root) or not os.path.exists(real):
            return None
        return real[len(self._real_root) + 1 :] or "."

    def _is_direct(self, path: str) -> bool:
        """Tells whether a path has no link or dots in it. realpath would look up the root's folders too."""
        names = path.split("/")
        if {"", ".", ".."} & set(names):
            return path == "."
        steps = accumulate(names, os.path.join)
        return not any(os.path.islink(f"{self.root}/{step}") for step in steps)

    @cached_property
    def _real_root(self) -> str:
        return os.path.realpath(self.root)

    def files(self, path: str = ".", above: tuple[str, ...] = ()) -> Iterator[str]:
        """Yields the regular files at or below a path. Links that escape, dangle or loop are passed over."""
        if (real := self.resolved(path)) is None or real in above:
            return
        place = f"{self.root}/{real}"
        if os.path.isdir(place):
            for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
                child = entry.name if path == "." else f"{path}/{entry.name}"
                if entry.name in _LITTER:
                    continue
                if not entry.is_symlink():
                    self._listed[child] = entry.name if real == "." else f"{real}/{entry.name}"
                if entry.is_file(follow_symlinks=False):
                    yield child
                else:
                    yield from self.files(child, (*above, real))
        elif os.path.isfile(place):
            yield path

    def has(self, path: str) -> bool:
        return any(self.files(path))

    def text(self, path: str) -> str:
        """Returns a file's text, or "" if it is not there."""
        return (self.root / path).read_text("utf-8-sig", errors="replace") if self.has(path) else ""

    def content_hash(self, files: Iterable[str] | None = None) -> str:
        if files is None:
            files = self.files()
        digest = hashlib.sha256()
        for path in files:
            if not is_within(path, ORIGIN, "normalization"):
                with (self.root / path).open("rb") as file:
                    digest.update(os.fsencode(path) + b"\0" + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def document(self, path: str) -> dict[str, Any]:
        real = self.resolved(path)
        return _document(self.root.resolve(), real) if real else {}

    def anchor(self, splits: tuple[str, ...] = SPLITS) -> Anchor:
        scores = {
            split: cells for split in splits if (cells := parse_scores(self.document(score_file(split))))
        }
        return Anchor(scores, Contract(self.document(CONTRACT)))

    @cached_property
    def rows(self) -> set[str]:
        """The names of the paper's method in its visible scores."""
        return {cell.method for cell in self.anchor(("train",)).scored("train")}

    def measurable_anchor(self) -> Anchor:
        """Returns the anchor of the splits that have an evaluator and scores of the paper's method."""
        anchor = self.anchor()
        if not self.has(evaluator("train")):
            raise PaperError(f"the paper has no {evaluator('train')}", retry=False)
        if not anchor.scored("train"):
            raise PaperError(f"the paper's {score_file('train')} has no scores of its method", retry=False)
        splits = [split for split in SPLITS if anchor.scored(split) and self.has(evaluator(split))]
        return Anchor({split: anchor.scores[split] for split in splits}, anchor.contract)


def once_for_each_source(function: Callable[[Source], _Result]) -> Callable[[Source], _Result]:
    """Caches a function that reads a fetched source's code, until that code changes."""
    known: dict[str, _Result] = {}

    @wraps(function)
    def remembering(source: Source) -> _Result:
        try:
            changed = [os.stat(f"{source.root}/{path}").st_mtime_ns for path in (ORIGIN, "scripts", "eval")]
        except FileNotFoundError:
            return function(source)
        if (key := repr((source, changed))) not in known:
            known[key] = function(source)
        return known[key]

    return remembering


def lacks_anchor(source: Source) -> bool:
    """Tells whether this is an imported task whose own method has not been measured yet."""
    return (source.root / FILE).exists() and not (source.root / score_file("train")).exists()


def read_coefficients(folder: Path, mode: str) -> dict[str, Coefficients]:
    """Returns the coefficients by split. Those of `sw calibrate` come first, unless they have no cell."""
    own = read_coefficient_files(folder / OWN, mode)
    return own if any(file.cells for file in own.values()) else read_coefficient_files(folder, mode)


def read_coefficient_files(folder: Path, mode: str) -> dict[str, Coefficients]:
    documents = {split: _document(folder.resolve(), coefficient_file(mode, split)) for split in SPLITS}
    return {split: Coefficients(document) for split, document in documents.items() if document}


def coefficients_hash(folder: Path, *, with_own: bool = True) -> str | None:
    """Hashes the coefficient files, or returns None if there are none.

    It avoids pathlib for speed, since every call of a sweep asks this of every paper.
    """
    content = b""
    for place in filter(os.path.isdir, (str(folder), f"{folder}/{OWN}") if with_own else (str(folder),)):
        for name in sorted(fnmatch.filter(os.listdir(place), "coeffs_*.json")):
            with open(f"{place}/{name}", "rb", buffering=0) as file:
                content += name.encode() + file.read()
    return hashlib.sha256(content).hexdigest() if content else None


def scoring_hash(paper_folder: PaperFolder) -> str:
    """Hashes all that a result depends on besides its journal: coefficients, scores and contract."""
    digest = hashlib.sha256((coefficients_hash(paper_folder.coefficients) or "").encode())
    source = f"{paper_folder.folder}/source"
    for path in PUBLISHED:
        with suppress(FileNotFoundError), open(f"{source}/{path}", "rb", buffering=0) as file:
            digest.update(path.encode() + file.read())
    return digest.hexdigest()


def _document(root: Path, path: str) -> dict[str, Any]:
    try:
        return guarded.read_object(root, path)
    except FileNotFoundError:
        return {}
    except guarded.Refused as refusal:
        raise PaperError(f"the paper's {refusal}", retry=False) from None


def describe_paper(source: Source, *, full: bool) -> dict[str, str]:
    """Returns what the source's own pages say about its paper, by heading, without the empty sections."""

    def page(path: str) -> str:
        real = source.resolved(path)
        return guarded.read_note(source.root.resolve(), real).replace("\r\n", "\n") if real else ""

    overview = page("briefing/overview.md")
    facts = {key.lower(): value for key, value in _FACT.findall(overview)}
    summary = re.search(r"(?ims)^#+ *Short Summary *$(.*?)(?=^#|\Z)", overview)
    sections = {heading: facts.get(heading.lower(), "") for heading in ("Title", "Domain", "TL;DR")}
    sections["Summary"] = summary[1] if summary else ""
    if full:
        sections |= {heading: page(path) for heading, path in _IN_FULL.items()}
    else:
        prose = re.sub(r"(?m)^#.*", "", page(_IN_FULL["Problem"])).strip()
        sections["Problem"] = re.split(r"\n\s*\n", prose)[0]
        sections["Experiments"] = "\n".join(re.findall(r"(?m)^## +(.+)", page(_IN_FULL["Experiments"])))
    return {heading: text.strip() for heading, text in sections.items() if text.strip()}
