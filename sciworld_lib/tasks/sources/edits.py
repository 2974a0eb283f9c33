"""Edits of the sweep's own copy of a paper: which files changed and when, and each evaluator's version."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from sciworld_lib.config.pins import short_digest
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.lease import waiting_for
from sciworld_lib.scoring.scores import SPLITS
from sciworld_lib.tasks.sources.source import ORIGIN, PUBLISHED, Source, evaluator, is_within

# A source has these parts besides the evaluator of each split, which is named after the split.
SCORES = "scores"
GIVEN = "given"
# No run gets or uses these: notes, files that the harness writes, and what an editor leaves.
_UNUSED = re.compile(
    r"(?s)(notes|redteam|normalization)/.*|\.[^/]*|[^/]*\.md|scoring/scores\.json|.*(~|\.(sw[op]|bak|orig|rej))"
)
_MOST_SIGNS = 40
_UNKNOWN = "unknown"

# For each file, its size and times, and last its digest.
_Index = dict[str, list[Any]]


@dataclass
class Edits:
    """The edits since one fetch of a paper. `original` and `current` have a digest for each part of it."""

    fetched: list[str | None] = field(default_factory=list)
    original: dict[str, str] = field(default_factory=dict)
    current: dict[str, str] = field(default_factory=dict)
    entries: list[dict[str, Any]] = field(default_factory=list)  # Each has a `time` and its `files`.
    # These are the sizes and times of the likeliest files, by which a table sees an edit quickly.
    signs: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def read(cls, paper_folder: PaperFolder) -> Self:
        values = read_json(paper_folder.mends)
        if values.get("fetched") != _fetch_of(Source(paper_folder.source)):
            return cls()
        return cls(**{name: values[name] for name in vars(cls()) if name in values})

    def has_changed(self, *parts: str) -> bool:
        return any(self.current.get(part) != self.original.get(part) for part in parts)

    def outdated(self, evaluators: dict[str, str | None]) -> list[str]:
        """Lists the splits that were scored by another version of the evaluator than today's.

        `evaluators` has that version by split. None stands for the original.
        """
        had = {split: version or self.original.get(split) for split, version in evaluators.items()}
        return [split for split, version in had.items() if self.current and version != self.current[split]]


def parts_of(path: str) -> tuple[str, ...]:
    """Names the parts of the source that a file belongs to."""
    if path in PUBLISHED:
        return (SCORES,)
    if is_within(path, "briefing", "method") or re.fullmatch(r"scoring/\w+\.md", path):
        return (GIVEN,)
    return ("test",) if is_within(path, "eval/test", evaluator("test")) else SPLITS


def record_edits(paper_folder: PaperFolder) -> Edits:
    """Notes what has changed since the last call. The first call notes the source as it is."""
    edits = Edits.read(paper_folder)
    known = read_json(paper_folder.source_index)
    if edits.current and _scan(Source(paper_folder.source), known) == known:
        return edits
    with waiting_for(paper_folder.mends.with_suffix(".lease")):
        edits, index = _surveyed(paper_folder)
        # The index comes last. After a kill between the two, the same change is found and not noted again.
        write_json(paper_folder.mends, asdict(edits))
        write_json(paper_folder.source_index, index, indent=None)
    return edits


def current_edits(paper_folder: PaperFolder) -> Edits:
    """Returns the edits, and writes nothing. It reads the whole source only after a sign of an edit."""
    edits = Edits.read(paper_folder)
    if all(_size_and_times(f"{paper_folder.source}/{path}") == facts for path, facts in edits.signs.items()):
        return edits
    return _surveyed(paper_folder)[0]


def _surveyed(paper_folder: PaperFolder) -> tuple[Edits, _Index]:
    """Goes through the source, and returns the edits up to now with the new index of its files."""
    source = Source(paper_folder.source)
    edits = Edits.read(paper_folder)
    known = read_json(paper_folder.source_index) if edits.current else {}
    index = _scan(source, known)
    versions = _versions(index)
    if not edits.current:
        edits = _first_look(source, index, versions)
    if edits.current != versions:
        paths = (path for path in known | index if known.get(path, [0])[-1] != index.get(path, [0])[-1])
        edits.entries.append(_entry(sorted(paths) if known else [], index, source))
    edits.current = versions
    likeliest = sorted(index, key=lambda path: (path not in PUBLISHED, not path.endswith((".py", ".sh"))))
    edits.signs = {path: index[path][:-1] for path in likeliest[:_MOST_SIGNS]}
    return edits, index


def _first_look(source: Source, index: _Index, versions: dict[str, str]) -> Edits:
    """Starts the record of a source.

    An earlier release kept no index. For a copied folder, its hash still shows whether it was edited since.
    """
    edits = Edits(_fetch_of(source), dict(versions), dict(versions))
    content = source.origin.get("content")
    if not content or source.spec.format:
        return edits
    fetched_at = os.stat(source.root / ORIGIN).st_mtime_ns
    newer = [path for path, facts in index.items() if facts[1] > fetched_at]
    if newer and source.content_hash() != content:
        edits.original |= {part: _UNKNOWN for path in newer for part in parts_of(path)}
        edits.entries.append(_entry(newer, index, source))
    return edits


def _entry(paths: list[str], index: _Index, source: Source) -> dict[str, Any]:
    """Returns the entry for one edit. A file that is gone has the time of the nearest folder above it."""
    times = []
    for path in paths or ["."]:
        folders = (above for above in (source.root / path).parents if above.exists())
        times.append(index[path][2] if path in index else next(folders).stat().st_ctime_ns)
    return {"time": round(max(times) / 1e9, 3), "files": paths}


def _scan(source: Source, known: _Index) -> _Index:
    """Returns the index of the source's files. Only those whose size or times have changed are read."""
    index = {}
    for path in source.files():
        if _UNUSED.fullmatch(path) or not (facts := _size_and_times(f"{source.root}/{path}")):
            continue
        if known.get(path, [])[:-1] == facts:
            index[path] = known[path]
        else:
            with open(f"{source.root}/{path}", "rb") as file:
                index[path] = [*facts, hashlib.file_digest(file, "sha256").hexdigest()[:16]]
    return index


def _size_and_times(path: str) -> list[int]:
    try:
        facts = os.stat(path)
    except FileNotFoundError:
        return []
    return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


def versions_of(source: Source) -> dict[str, str]:
    """Reads the whole source, and returns the digest of each of its parts."""
    return _versions(_scan(source, {}))


def _versions(index: _Index) -> dict[str, str]:
    digests: dict[str, list[list[str]]] = {part: [] for part in (*SPLITS, SCORES, GIVEN)}
    for path, facts in index.items():
        for part in parts_of(path):
            digests[part].append([path, facts[-1]])
    return {part: short_digest(json.dumps(files), 12) for part, files in digests.items()}


def _fetch_of(source: Source) -> list[str | None]:
    origin = source.origin
    return [origin.get(key) for key in ("commit", "content", "cloned_at")]
