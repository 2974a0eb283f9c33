"""Has the judge assess the rubrics that a task gives in prose, from the program's text."""

import stat
from functools import partial
from pathlib import Path
from typing import Any

from sciworld_lib.files import guarded
from sciworld_lib.measure.judging.answers import Malformed, labels, require_quote
from sciworld_lib.measure.judging.assessors import Assessor
from sciworld_lib.measure.judging.hearing import Hearing
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Judgment, Labelled
from sciworld_lib.tasks.sources.source import is_code

_PROMPT = Path(__file__).with_name("rubrics.md")
_VERDICTS = ("passed", "failed", "not_assessed")
_MOST_CHARACTERS = 100_000
_MOST_OF_A_BRIEF = 20_000
_MOST_NAMED = 50
# A judge must get these two right, about a program that prints a sum.
_TRIAL = {"The program prints something.": "passed", "The program sorts a list of names.": "failed"}


class Rubrics(Assessor):
    prompts = (_PROMPT,)

    def prepare(self, hearing: Hearing) -> None:
        def read(answer: dict[str, Any]) -> None:
            found = _verdicts(answer, list(_TRIAL), program)
            if [one["label"] for one in found] != list(_TRIAL.values()):
                raise Malformed("its labels are wrong")

        program = {"sum.py": "print(2 + 3)\n"}
        hearing.try_on(_PROMPT, _material("Add two numbers.", list(_TRIAL), program, []), read)

    def assess(self, hearing: Hearing, prepared: None, attempt: Attempt, workspace: Path) -> Judgment:
        rubrics = self.task["rubrics"]
        texts = [rubric["description"] for rubric in rubrics]
        program, left_out = _program(workspace, self.task["entry"])
        if program:
            material = _material(self.task["brief"], texts, program, left_out)
            found = hearing.ask(_PROMPT, material, partial(_verdicts, texts=texts, program=program))
        else:
            found = [Labelled(text=text, label="not_assessed", quote="") for text in texts]
        notes = {
            f"rubric {rubric['id']}": f"{one['label']} (model-labelled)"
            for rubric, one in zip(rubrics, found, strict=True)
            if program
        }
        origin = f"The judge read {', '.join(program) or 'no file'}."
        if left_out:
            origin += f" It was not shown the whole of {', '.join(left_out)}."
        return {"origin": origin, "notes": notes, "lists": {"Rubrics": found}}


def _ids(texts: list[str]) -> list[str]:
    return [f"r{number}" for number in range(1, len(texts) + 1)]


def _material(brief: str, texts: list[str], program: dict[str, str], left_out: list[str]) -> dict[str, Any]:
    return {
        "task": brief[:_MOST_OF_A_BRIEF],
        "rubrics": dict(zip(_ids(texts), texts, strict=True)),
        "program": program,
        "not_shown_in_full": left_out,
    }


def _verdicts(answer: dict[str, Any], texts: list[str], program: dict[str, str]) -> list[Labelled]:
    found = labels(answer, _ids(texts), _VERDICTS)
    for one in found:
        # A rubric may ask that something be absent, which no quote can show.
        if any(map(str.isalnum, one["quote"])):
            require_quote(one["quote"], "\n".join(program.values()), one["id"])
    return [
        Labelled(text=text, label=one["label"], quote=one["quote"])
        for text, one in zip(texts, found, strict=True)
    ]


def _program(workspace: Path, entry: str) -> tuple[dict[str, str], list[str]]:
    """Returns the texts in method/ that fit, the entry point and code first, and the names of the rest."""
    if not guarded.is_real(workspace, "method") or not (workspace / "method").is_dir():
        return {}, []
    walked = guarded.walk(workspace / "method", frozenset({"__pycache__", ".git"}))
    sizes = {path: facts.st_size for path, facts in walked if stat.S_ISREG(facts.st_mode)}
    program = {}
    left_out = []
    room = _MOST_CHARACTERS
    for path in sorted(sizes, key=lambda path: (path != entry, not is_code(path), path)):
        name = path.encode(errors="replace").decode()
        text = guarded.read_note(workspace, f"method/{path}")[:room] if room > 0 else ""
        if text.strip() and "\0" not in text:
            program[name] = text
            room -= len(text) + len(name)
        if len(program.get(name, "").encode()) < sizes[path]:
            left_out.append(name)
    return program, left_out[:_MOST_NAMED]
