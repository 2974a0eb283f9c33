"""Reads pickled orders until its input ends, and answers each with the pictures or with the failure."""

import pickle
import sys
from contextlib import suppress

from sciworld_lib.report.drawing.pictures import picture_of


def main() -> None:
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
