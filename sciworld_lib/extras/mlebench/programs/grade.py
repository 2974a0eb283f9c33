"""Grades one file with a competition's own grader, and writes its score or its problem to grade.json.

Arguments: the checkout, the grader as MODULE:FUNCTION, the submission, the answers and the sample submission.

An exception's text may quote the answers. So a problem is told only in words from the grader's source code,
and by comparing the submission with the sample.
"""

from __future__ import annotations

import ast
import importlib
import json
import sys
import traceback
from pathlib import Path
from typing import Any

DIGITS = 5


def read_table(path: str) -> Any:
    import pandas as pd

    try:
        return pd.read_csv(path, float_precision="round_trip")
    except pd.errors.EmptyDataError:
        return pd.DataFrame()


def read_answers(path: str) -> Any:
    if path.endswith(".jsonl"):
        with open(path, encoding="utf-8") as lines:
            return list(map(json.loads, lines))
    return read_table(path)


def fixed_words(node: ast.expr) -> str:
    """Returns a message as its source has it, with a mark for every value that would be put in."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return "".join(map(fixed_words, node.values))
    return "[hidden]"


def harmless_words(error: BaseException, checkout: str) -> str:
    """Names an error, with the words of the checkout's `raise` or `assert` if it came from one."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    if Path(place.filename).is_relative_to(checkout):
        for node in ast.walk(ast.parse(Path(place.filename).read_bytes())):
            if not isinstance(node, (ast.Raise, ast.Assert)):
                continue
            if node.lineno <= (place.lineno or 0) <= (node.end_lineno or 0):
                messages = [node.msg] if isinstance(node, ast.Assert) else getattr(node.exc, "args", [])
                if messages and messages[0]:
                    return fixed_words(messages[0]).removesuffix(".")
    return f"the grader raised {type(error).__name__}"


def differences(submission: Any, sample: Any) -> list[str]:
    found = []
    if missing := [str(name) for name in sample.columns if name not in submission.columns]:
        found.append(f"it lacks the sample's columns {', '.join(missing[:5])}")
    if len(submission) != len(sample):
        found.append(f"it has {len(submission)} rows, and the sample has {len(sample)}")
    if submission.isna().any(axis=None) and not sample.isna().any(axis=None):
        found.append("it has empty cells")
    return found


def graded(checkout: str, function: str, submitted: str, answers: str, sample: str) -> dict[str, Any]:
    sys.path.insert(0, checkout)
    module, _, name = function.partition(":")
    try:
        grade = getattr(importlib.import_module(module), name)
    except Exception as error:
        # No answers have been read yet.
        return {"problem": f"it can't be imported ({type(error).__name__}: {error})"}
    try:
        submission = read_table(submitted)
    except ValueError as error:
        return {"problem": f"it can't be read as CSV ({error})"}
    try:
        # A NumPy number rounds otherwise than a float, and MLE-bench rounds whichever the grader gives.
        return {"score": float(round(grade(submission, read_answers(answers)), DIGITS))}
    except Exception as error:
        words = harmless_words(error, checkout)
    # The grader may have changed the table that it was given.
    return {"problem": "; ".join([words, *differences(read_table(submitted), read_table(sample))])}


if __name__ == "__main__":
    Path("grade.json").write_text(json.dumps(graded(*sys.argv[1:])))
