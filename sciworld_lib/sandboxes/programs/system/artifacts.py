"""The files that a separate verifier gets of the agent's container, as Harbor chooses them."""

from __future__ import annotations

import fnmatch
import os
from typing import Any

from . import layers
from .places import OF_THE_HARNESS, is_within


def collect(artifacts: list[dict[str, Any]], archive: str) -> None:
    """Writes the artifacts as one layer, in which each folder takes the place of the verifier's own."""
    paths = []
    folders = []
    for artifact in artifacts:
        source = artifact["source"]
        if os.path.isfile(source) and not os.path.islink(source):
            paths.append(source)
        elif os.path.isdir(source) and not os.path.islink(source):
            folders.append(source)
            below = layers.listing_of(source, OF_THE_HARNESS)
            paths += [source, *(path for path in below if _is_handed_over(path, source, artifact["exclude"]))]
    layers.write(archive, paths, folders)


def _is_handed_over(path: str, source: str, patterns: list[str]) -> bool:
    if os.path.islink(path):
        is_inside = is_within(os.path.realpath(path), [os.path.realpath(source)])
        if os.path.isabs(os.readlink(path)) or not is_inside:
            return False
    # As with tar's --exclude, a pattern may match any run of the path's parts.
    parts = [".", *os.path.relpath(path, source).split("/")]
    runs = ("/".join(parts[start:end]) for end in range(2, len(parts) + 1) for start in range(end))
    return not any(fnmatch.fnmatchcase(run, pattern) for run in runs for pattern in patterns)
