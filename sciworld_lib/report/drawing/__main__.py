"""Reads pickled orders until its input ends, and answers each with the pictures or with the failure."""

import pickle
import sys
from contextlib import suppress

from fontTools import subset

from sciworld_lib.report.drawing.pictures import picture_of


class _LeanSubset(subset.Options):  # type: ignore[misc]
    """A PDF's glyphs are already placed, so its font needs no tables for layout.

    matplotlib has them cut down for each file, which would take half of all the time that is spent here.
    """

    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        self.drop_tables += ["GDEF", "GPOS", "GSUB", "MATH", "kern"]


def main() -> None:
    subset.Options = _LeanSubset
    while True:
        plot, formats = pickle.load(sys.stdin.buffer)
        answer: list[bytes] | str
        try:
            page = picture_of(plot)
            answer = [page.saved_as(form) for form in formats]
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        main()
