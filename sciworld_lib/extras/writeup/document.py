"""A whole LaTeX document: an agent's audited text, with the harness's frame, tables and plots."""

import hashlib
import re
import tarfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jinja2

from sciworld_lib.extras.writeup import concept, latex
from sciworld_lib.extras.writeup.audit import LONGEST, MAIN, Audit, Known
from sciworld_lib.extras.writeup.evidence import GAIN, Evidence
from sciworld_lib.extras.writeup.exhibits import exhibits, figure_file
from sciworld_lib.extras.writeup.stage import Stage
from sciworld_lib.extras.writeup.tex_installation import NoTex
from sciworld_lib.extras.writeup.typesetter import CompileError, Typesetter
from sciworld_lib.measure.changes import Changes
from sciworld_lib.measure.reach import live_lines
from sciworld_lib.scoring.scores import SPLIT_NAMES
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.source import is_within
from sciworld_lib.text import shown

_FRAME = jinja2.Environment(
    block_start_string=r"\BLOCK{",
    block_end_string="}",
    variable_start_string=r"\VAR{",
    variable_end_string="}",
    comment_start_string=r"\COMMENT{",
    comment_end_string="}",
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_BODY = "%BODY"
_LAST_PAGE = re.compile(r"(?m)^The text ends on page (\d+)\.")  # frame.tex prints this.
_CONCEPT = r"\conceptfigure{}"  # frame.tex defines this.
_MOST_FILES = 200


class Document:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.evidence = Evidence.of(stage)
        self.exhibits = exhibits(self.evidence)
        self.registry = self.evidence.registry()
        analysis = stage.histories["analysis"].record.out
        self._form = stage.sandbox.sweep.manuscript
        # It has each concept figure that was tried, by its text.
        self._drawn: dict[str, concept.Concept] = {}
        self._figures = {
            figure_file(one): (analysis / one["id"] / "figure.png").read_bytes()
            for one in self.evidence.analyses
            if one["has_figure"]
        }
        self._known = Known(
            {name: latex.number(entry.text) for name, entry in self.evidence.entries.items()},
            {name: exhibit.code for name, exhibit in self.exhibits.items()} | {concept.EXHIBIT: _CONCEPT},
            self._corpus(),
            rf"\maketitle\begin{{center}}\fbox{{\parbox{{0.85\linewidth}}{{{self._headline()}}}}}\end{{center}}",
        )

    @property
    def may_have_concept(self) -> bool:
        tex = self._stage.tex
        return self._form.concept_figure and not isinstance(tex, NoTex) and tex.has_tikz

    def audit(self, read: Callable[[str], str]) -> Audit:
        audit = Audit(self._known, read).run()
        with suppress(OSError):
            audit.files[concept.SOURCE] = read(concept.SOURCE)[:LONGEST]
        return audit

    def concept_of(self, audit: Audit) -> concept.Concept | None:
        """Returns the concept figure, if the writer has drawn, placed or referred to one."""
        text = audit.files.get(concept.SOURCE)
        if text is None:
            is_named = any(rf"ref{{{concept.EXHIBIT}}}" in line.code for line in audit.lines)
            is_awaited = is_named or concept.EXHIBIT in audit.placed
            return concept.Concept(problem=f"{concept.SOURCE} was not written") if is_awaited else None
        tex = self._stage.tex
        if not self._form.concept_figure:
            return concept.Concept(problem="manuscript.concept_figure is false")
        if isinstance(tex, NoTex) or not tex.has_tikz:
            return concept.Concept(problem="TikZ is not installed")
        if text not in self._drawn:
            self._drawn[text] = concept.draw(text, self._known, tex)
        return self._drawn[text]

    def figures(self, audit: Audit) -> dict[str, bytes]:
        """Returns the files that the document includes."""
        drawn = self.concept_of(audit)
        return self._figures | ({concept.FILE: drawn.pdf} if drawn and drawn.pdf else {})

    def code(self, audit: Audit) -> str:
        return self._frame(audit).replace(_BODY, "\n".join(line.code for line in audit.lines), 1) + "\n"

    def compile(self, audit: Audit, typesetter: Typesetter) -> tuple[bytes, list[str]]:
        """Returns the PDF, or the objection."""
        try:
            compiled = typesetter.compile(self.code(audit), self.figures(audit))
        except CompileError as error:
            index = error.line - 1 - self._frame(audit).partition(_BODY)[0].count("\n")
            place = audit.lines[index].place if 0 <= index < len(audit.lines) else MAIN
            return b"", [f"{place}: it does not compile: {error}"]
        most = self._form.max_pages
        if most and (pages := int(_LAST_PAGE.findall(compiled.log)[-1])) > most:
            return b"", [
                f"{MAIN}: it fills {pages} pages, and may fill {most}; shorten it or place fewer exhibits"
            ]
        return compiled.pdf, []

    def _frame(self, audit: Audit) -> str:
        stage = self._stage
        flags = self.evidence.result["flags"]
        writer = stage.sandbox.sweep.agents[stage.run.agent]
        notes = [*self.evidence.lacks, "It rests on one run, with one seed."]
        if flags:
            notes.append(f"The run is flagged {', '.join(flags)}.")
        if audit.cited:
            notes.append("The references are as the agent gave them, and may not exist.")
        codes = {name: one.code for name, one in self.exhibits.items()}
        if drawn := self.concept_of(audit):
            codes[concept.EXHIBIT] = _CONCEPT
            fate = "is the agent's illustration, and no evidence" if drawn.pdf else "was left out"
            notes.append(f"The concept figure {fate}.")
        return _FRAME.from_string(Path(__file__).with_name("frame.tex").read_text("utf-8")).render(
            author=latex.text(f"Machine-generated by {writer.model or 'a program'} ({writer.cli})"),
            run=latex.text(f"On the run {stage.record.run.name}"),
            body=_BODY,
            form=self._form,
            concept=drawn,
            unplaced=[code for name, code in codes.items() if name not in audit.placed],
            notes=list(map(latex.text, notes)),
            registry=hashlib.sha256(self.registry).hexdigest()[:16],
            cited=audit.cited,
        )

    def _headline(self) -> str:
        evidence = self.evidence
        gains = " and ".join(
            f"{latex.number(shown(gain, GAIN))} on the {SPLIT_NAMES[split]} split"
            for split, gain in evidence.gains.items()
        )
        heading = (
            "As measured, the method beats the baseline." if evidence.is_positive else "A negative result."
        )
        is_void = "tampered" in evidence.result["flags"]
        void = " The audit found that these scores cannot be trusted." if is_void else ""
        return rf"\textbf{{{heading}}} The relative gain over the baseline is {gains}.{void}"

    def _corpus(self) -> str:
        """Returns the frozen code and the briefing. Comments are left out, as they may hold claims."""
        stage = self._stage
        assert stage.frozen.setup
        given = given_files(stage.source, stage.run.mode, is_control=False)
        with tarfile.open(stage.record.run.snapshot) as snapshot:
            changes = Changes(snapshot, stage.source, given, stage.frozen.setup["home"])
            own = [path for path in changes.members if is_within(path, "method") and not path.endswith(".md")]
            files = {path: changes.text(path) for path in [*own, *changes.code][:_MOST_FILES]}
            briefing = [changes.original(p) for p in given if is_within(p, "READMEs") and p.endswith(".md")]
        variants = stage.histories["ablations"].record.out / "variants"
        if self.evidence.ablations:
            paths = filter(Path.is_file, variants.rglob("*"))
            files |= {str(path): path.read_text("utf-8", errors="replace") for path in paths}
        code = (
            line for path, text in files.items() if "\0" not in text for _, line in live_lines(path, text)
        )
        names = (
            f"{c['experiment']} {c['metric']}"
            for cells in self.evidence.result["cells"].values()
            for c in cells
        )
        return "\n".join([*briefing, *code, *names])
