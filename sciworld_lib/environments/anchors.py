"""An imported task comes without scores of its own method. They are measured once, before its first run."""

from sciworld_lib.environments.source import Source
from sciworld_lib.sandboxes.spec import FILE
from sciworld_lib.scoring.scores import score_file


def is_missing(source: Source) -> bool:
    return (source.root / FILE).exists() and not (source.root / score_file("train")).exists()
