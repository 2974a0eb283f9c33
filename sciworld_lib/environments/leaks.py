"""Signs that a paper shows its agents what it means to hold out."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterator

from sciworld_lib.environments.rewriting import is_code
from sciworld_lib.environments.source import Source, is_within
from sciworld_lib.environments.workspace import given_files
from sciworld_lib.scoring.scores import score_file

_SMALLEST = 32
_SHARED_BY_DESIGN = re.compile(r"\.md$|config|schema|requirements|license", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(test|held.?out|hidden)(?![a-z])", re.IGNORECASE)
_TRUTH = re.compile(r"label|answer|truth|solution", re.IGNORECASE)


def leaks(source: Source, modes: list[str], after_downloads: list[str]) -> Iterator[str]:
    """`after_downloads` lists the files of a workspace in which download.sh has run."""
    for path in after_downloads:
        if is_within(path, "eval/test"):
            yield f"the main phase gets {path}, which is held out"
        elif (
            is_within(path, "data")
            and _HELD_OUT.search(path)
            and _TRUTH.search(path)
            and not is_code(path, b"")
        ):
            yield f"{path} is visible, and is named like held-out answers"
    held_out = [
        p for p in source.files("eval/test") if not is_code(p, b"") and not _SHARED_BY_DESIGN.search(p)
    ]
    for mode in modes:
        method = (
            [p for p in source.files("method") if not p.endswith("__init__.py")] if mode == "innovate" else []
        )
        by_size = defaultdict(list)
        for path in (*held_out, *source.files(score_file("test")), *method):
            if (size := (source.root / path).stat().st_size) >= _SMALLEST:
                by_size[size].append(path)
        for visible, path in given_files(source, mode, is_paper=False).items():
            for hidden in by_size[(source.root / path).stat().st_size]:
                if filecmp.cmp(source.root / path, source.root / hidden, shallow=False):
                    yield f"{visible} is visible, and is the same as {hidden}"
