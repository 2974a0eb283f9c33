"""The stages paper and revision: an agent writes, the audit sends it back, and the harness compiles."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sciworld_lib.errors import HarnessError, ProviderError
from sciworld_lib.extras.writeup import concept, latex, reviews, tikz
from sciworld_lib.extras.writeup.audit import MAIN, SECTIONS, Audit
from sciworld_lib.extras.writeup.document import Document
from sciworld_lib.extras.writeup.evidence import hashes, lay_out_artifacts
from sciworld_lib.extras.writeup.stage import EVIDENCE, HERE, Degraded, OutOfBudget, Stage, prompt
from sciworld_lib.extras.writeup.tex_installation import NoTex
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json, write_text

PDF = "paper.pdf"
MANIFEST = "manifest.json"
_FOLDER = f"{HERE}/paper"
_RESPONSE = f"{HERE}/response.md"
_SOURCE = "source"  # This folder of a stage's out/ has the text as the agent wrote it.
_DRAFT = "draft"  # This folder of its record has the text as it was last audited.
_PASSED = "passed.json"  # This file of its record has a text that has passed with a bad concept figure.
_LISTED = 150


def write(stage: Stage) -> str:
    if not stage.has_workspace(stage.name):
        _lay_out(stage, None)
    return _finish(stage, lambda _: [])


def revise(stage: Stage) -> str:
    """Has the manuscript revised. The original stays where it is, in the paper stage's folder."""
    original = stage.histories["paper"].record.out / _SOURCE
    if not stage.has_workspace(stage.name):
        _lay_out(stage, original)
    review = (stage.histories["review"].record.out / reviews.FILE).read_bytes()
    guarded.write(stage.workspace, f"{HERE}/{reviews.FILE}", review)

    def objections(audit: Audit) -> list[str]:
        found = []
        if not guarded.read_note(stage.workspace, _RESPONSE).strip():
            found.append(f"{_RESPONSE} was not written")
        if all(
            (original / n).is_file() and (original / n).read_bytes() == t.encode()
            for n, t in audit.files.items()
        ):
            found.append(f"{MAIN}: nothing has changed")
        return found

    return _finish(stage, objections)


def _lay_out(stage: Stage, original: Path | None) -> None:
    """Makes the workspace, with the last draft in it if an earlier one was purged."""
    stage.unpack(stage.workspace)
    if original:
        shutil.copytree(original, stage.workspace / _FOLDER)
    if (draft := stage.record.folder / _DRAFT).exists():
        shutil.copytree(draft, stage.workspace, dirs_exist_ok=True)


def _keep_draft(stage: Stage, audit: Audit) -> None:
    files = {f"{_FOLDER}/{name}": text for name, text in audit.files.items()}
    files[_RESPONSE] = stage.sandbox.mask.text(guarded.read_note(stage.workspace, _RESPONSE))
    for path, text in files.items():
        if text:
            write_text(stage.record.folder / _DRAFT / path, text)


def _finish(stage: Stage, further: Callable[[Audit], list[str]]) -> str:
    document = Document(stage)
    tex = stage.tex
    if isinstance(tex, NoTex):
        stage.attempt.log.note(f"There will be no PDF, since {tex}.")
    lay_out_artifacts(stage, stage.workspace)
    guarded.write(stage.workspace, f"{EVIDENCE}/registry.json", document.registry)
    made: dict[str, bytes] = {}

    def read(file: str) -> str:
        try:
            content = guarded.read_bytes(stage.workspace, f"{_FOLDER}/{file}")
        except guarded.Refused as refusal:
            raise OSError(str(refusal)) from None
        return stage.sandbox.mask.data(content).decode("utf-8-sig", errors="replace")

    def objections() -> list[str]:
        audit = document.audit(read)
        _keep_draft(stage, audit)
        found = audit.objections or further(audit)
        if not found:
            made[PDF], found = _compiled(stage, document, audit)
        # A bad figure alone is sent back only once the text is safe.
        return found and [*found, *_figures_faults(document, audit)]

    entries = list(document.evidence.entries.items())
    task = prompt(
        stage.name,
        evidence=document.evidence,
        entries=entries[:_LISTED],
        more=len(entries) - _LISTED,
        exhibits=document.exhibits,
        sections=SECTIONS,
        max_pages=stage.sandbox.sweep.manuscript.max_pages,
        tikz=tikz if document.may_have_concept else None,
        commands=latex.COMMANDS,
        environments=latex.ENVIRONMENTS | latex.MATH_ENVIRONMENTS,
    )
    passed = stage.record.folder / _PASSED
    if not passed.exists():
        stage.ask(stage.name, task, objections)
        audit = document.audit(read)
        if _figures_faults(document, audit):
            write_json(passed, audit.files)
    if passed.exists():
        audit = _with_mended_figure(stage, document, task, read_json(passed), read)
        made[PDF], found = _compiled(stage, document, audit)
        if found:
            raise HarnessError(f"the manuscript had passed, but now {found[0]}")
    _store(stage, document, audit, made[PDF])
    if isinstance(tex, NoTex):
        raise HarnessError(
            f"{stage.record.out / MAIN} has passed the audit, but there is no PDF, since {tex}"
        )
    drawn = document.concept_of(audit)
    return f"the concept figure was left out: {drawn.problem}" if drawn and drawn.problem else ""


def _compiled(stage: Stage, document: Document, audit: Audit) -> tuple[bytes, list[str]]:
    """Returns the PDF, which is empty without TeX, or the objection."""
    return (b"", []) if isinstance(stage.tex, NoTex) else document.compile(audit, stage.tex)


def _figures_faults(document: Document, audit: Audit) -> list[str]:
    """Lists what the writer could mend in the concept figure."""
    drawn = document.concept_of(audit) if document.may_have_concept else None
    return [drawn.problem] if drawn and drawn.problem else []


def _with_mended_figure(
    stage: Stage, document: Document, task: str, passed: dict[str, str], read: Callable[[str], str]
) -> Audit:
    """Gives the writer the repairs that are left for its figure, and returns the manuscript to keep.

    Only the figure is read anew, so a repair that spoils the text or outlasts the budget loses nothing.
    """

    def as_passed(file: str) -> str:
        if file not in passed:
            raise FileNotFoundError(file)
        return passed[file]

    def audited() -> Audit:
        return document.audit(lambda file: read(file) if file == concept.SOURCE else as_passed(file))

    def objections() -> list[str]:
        audit = audited()
        found = audit.objections or _figures_faults(document, audit) or _compiled(stage, document, audit)[1]
        return found and [*found, f"The text has passed and is kept as it is, so mend only {concept.SOURCE}."]

    with suppress(Degraded, OutOfBudget, ProviderError):
        stage.ask(stage.name, task, objections)
        return audited()
    return document.audit(as_passed)


def _store(stage: Stage, document: Document, audit: Audit, pdf: bytes) -> None:
    assert stage.frozen.frozen and stage.attempt.state.setup
    out = stage.record.out
    guarded.remove(out)
    files = {f"{_SOURCE}/{name}": text.encode() for name, text in audit.files.items()}
    files |= document.figures(audit) | {
        MAIN: document.code(audit).encode(),
        "registry.json": document.registry,
    }
    if pdf:
        files[PDF] = pdf
    if stage.name == "revision":
        files["response.md"] = stage.sandbox.mask(guarded.read_note(stage.workspace, _RESPONSE).encode())
    for name, content in files.items():
        guarded.write(out, name, content)
    # The evidence is taken from the record again, since the agent could write to its own copy.
    lay_out_artifacts(stage, stage.record.control_workspace)
    shutil.move(stage.record.control_workspace / EVIDENCE, out / "evidence")
    manifest = {
        "run": stage.record.run.name,
        "machine_generated_by": stage.attempt.state.setup["run"],
        "pdf_sha256": hashlib.sha256(pdf).hexdigest() if pdf else None,
        "snapshot_sha256": stage.frozen.frozen["sha256"],
        "scores_digest": document.evidence.result["digest"],
        "is_positive": document.evidence.is_positive,
        "lacks": document.evidence.lacks,
        "results": {name: document.evidence.entries[name].text for name in audit.used},
        "sha256": hashes(out),
    }
    write_json(out / MANIFEST, manifest)
