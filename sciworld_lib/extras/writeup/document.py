"""A whole LaTeX document: an agent's audited text, with the harness's frame, tables and plots."""

import hashlib
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from sciworld_lib.extras.writeup import concept, latex
from sciworld_lib.extras.writeup.audit import LONGEST, MAIN, Audit, Known
from sciworld_lib.extras.writeup.evidence import FNI, GAIN, PLAIN, SPLIT_NAMES, SPREAD, Evidence, printed
from sciworld_lib.extras.writeup.stage import Stage
from sciworld_lib.extras.writeup.tex_installation import NoTex
from sciworld_lib.extras.writeup.typesetter import CompileError, Typesetter
from sciworld_lib.measure.changes import Changes
from sciworld_lib.measure.reach import live_lines
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.source import is_within
from sciworld_lib.text import count, shown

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
        self._drawn: dict[
            str, concept.Concept
        ] = {}  # It has each concept figure that was tried, by its text.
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


# These sizes of a plot are in points.
_WIDTH = 170
_NAMES = 130
_ROW = 15
_MOST_BARS = 24


class Exhibit(NamedTuple):
    caption: str
    code: str


def exhibits(evidence: Evidence) -> dict[str, Exhibit]:
    """Returns the tables and plots, by the names under which a manuscript places them."""
    found = {}
    for name, kind, caption, body in _all(evidence):
        heading = rf"\caption{{{latex.text(caption)}}}\label{{{name}}}"
        if kind:
            code = rf"{{\small\begin{{longtable}}{{{kind}}}{heading}\\ {body}\end{{longtable}}}}"
        else:
            code = rf"\par\medskip\noindent\begin{{exhibit}}{body}{heading}\end{{exhibit}}\par\medskip"
        found[name] = Exhibit(caption, code)
    return found


def figure_file(analysis: dict[str, Any]) -> str:
    return f"figure-{analysis['id']}.png"


def _all(evidence: Evidence) -> Iterator[tuple[str, str, str, str]]:
    """Yields each exhibit's name, its columns if it is a table, its caption and its body."""
    result = evidence.result
    cells = [
        cell | {"split": split} for split, own in result["cells"].items() for cell in own if cell["weight"]
    ]
    rows = [
        (
            *(SPLIT_NAMES[cell["split"]], cell["experiment"], cell["metric"] + _direction(cell)),
            *(printed(cell["source"], PLAIN), printed(cell["run"], PLAIN), printed(cell["relative"], GAIN)),
        )
        for cell in cells
    ]
    overall = [
        f"On the {SPLIT_NAMES[split]} split the relative gain is {printed(gain, GAIN)}"
        + ("" if result[f"fni_{split}"] is None else f" and the FNI {printed(result[f'fni_{split}'], FNI)}")
        for split, gain in evidence.gains.items()
    ]
    caption = f"The method beside the baseline, as the harness measured it. {'. '.join(overall)}."
    header = ("Split", "Experiment", "Metric", "Baseline", "Method", "Gain")
    yield "table.results", f"l{_wrapping(2, 0.22)}rrr", caption, _table(header, rows, 3)
    bars = [(f"{c['experiment']} ({SPLIT_NAMES[c['split']]})", c["relative"], None) for c in _main(cells)]
    caption = "Relative gain over the baseline, in the metric that has the most weight."
    yield "plot.results", "", caption, _bars(bars, GAIN)
    if measured := [one for one in evidence.ablations.get("subjects", ()) if "gain" in one]:
        times = len(measured[0]["replications"])
        caption = f"Relative gain on the visible split, over {count(times, 'measurement')} of each."
        lines = [
            (_named(one, measured[0]), printed(one["gain"], GAIN), printed(one["gain_sd"], SPREAD))
            for one in measured
        ]
        yield (
            "table.ablations",
            "lrr",
            caption,
            _table(("Method", "Mean gain", "Standard deviation"), lines, 1),
        )
        bars = [(one["id"], one["gain"], one["gain_sd"]) for one in measured]
        yield (
            "plot.ablations",
            "",
            "Mean relative gain of each variant, with its standard deviation.",
            _bars(bars, GAIN),
        )
    for one in evidence.analyses:
        yield from _of_analysis(one)


def _of_analysis(one: dict[str, Any]) -> Iterator[tuple[str, str, str, str]]:
    caption = f"{one['title'].rstrip('.')}. From an agent's script, which the harness ran again."
    if one["table"]:
        header, *rows = one["table"]
        lines = [[cell if isinstance(cell, str) else printed(cell, PLAIN) for cell in row] for row in rows]
        columns = _wrapping(1, 0.25) + _wrapping(len(header) - 1, min(0.2, 0.58 / (len(header) - 1)), "left")
        yield f"table.analysis.{one['id']}", columns, caption, _table(header, lines, len(header))
        if one["plot"]:
            bars = [(row[0], row[header.index(one["plot"])], None) for row in rows]
            yield (
                f"plot.analysis.{one['id']}",
                "",
                f"{caption} The bars show {one['plot']}.",
                _bars(bars, PLAIN),
            )
    if one["has_figure"]:
        size = r"width=0.8\linewidth,height=0.35\textheight,keepaspectratio"
        yield f"figure.analysis.{one['id']}", "", caption, rf"\includegraphics[{size}]{{{figure_file(one)}}}"


def _named(one: dict[str, Any], winner: dict[str, Any]) -> str:
    """Names a variant, and marks one whose change may never have reached the evaluator."""
    is_same = "files" in one and one["values"] == winner["values"]
    return f"{one['id']} (every score as the winner's)" if is_same else str(one["id"])


def _direction(cell: dict[str, Any]) -> str:
    return "" if cell["higher_is_better"] else " (lower is better)"


def _main(cells: list[dict[str, Any]]) -> list[dict[str, Any]]:
    metrics = sorted({cell["metric"] for cell in cells})
    main = max(metrics, key=lambda name: sum(c["weight"] for c in cells if c["metric"] == name), default=None)
    return [cell for cell in cells if cell["metric"] == main and cell["relative"] is not None]


def _wrapping(columns: int, share: float, ragged: str = "right") -> str:
    return rf">{{\ragged{ragged}\arraybackslash}}p{{{share:.3f}\linewidth}}" * columns


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], texts: int) -> str:
    def line(cells: Sequence[str], texts: int) -> str:
        written = (
            latex.text(cell) if index < texts else latex.number(cell) for index, cell in enumerate(cells)
        )
        return " & ".join(written) + r" \\ "

    head = rf"\toprule {line(header, len(header))}\midrule"
    return rf"{head} \endfirsthead {head} \endhead {''.join(line(row, texts) for row in rows)}\bottomrule"


def _bars(bars: Sequence[tuple[str, float, float | None]], form: str) -> str:
    """Draws bars in LaTeX's own picture environment, which needs no further package."""
    more = len(bars) - _MOST_BARS
    bars = bars[:_MOST_BARS]
    # Values are halved, so that no difference of two large values overflows.
    ends = [0.0, *(value / 2 + sign * (spread or 0) / 2 for _, value, spread in bars for sign in (-1, 1))]
    low = min(ends)
    span = (max(ends) - min(ends)) or 1
    height = _ROW * len(bars)

    def at(half: float) -> float:
        return _NAMES + (half - low) / span * _WIDTH

    parts = []
    for index, (name, value, spread) in enumerate(bars):
        y = height - _ROW * (index + 1) + 3
        left, right = sorted((at(0), at(value / 2)))
        name = name if len(name) <= 34 else f"{name[:15]}...{name[-16:]}"
        parts.append(rf"\put({_NAMES - 8},{y + 2}){{\makebox[0pt][r]{{{latex.text(name)}}}}}")
        colour = "better" if value >= 0 else "worse"
        parts.append(rf"\put({left:.2f},{y}){{\color{{{colour}}}\rule{{{right - left:.2f}pt}}{{9pt}}}}")
        if spread:
            start = at(value / 2 - spread / 2)
            end = at(value / 2 + spread / 2)
            parts.append(rf"\put({start:.2f},{y + 4}){{\rule{{{end - start:.2f}pt}}{{0.8pt}}}}")
        parts.append(rf"\put({_NAMES + _WIDTH + 8},{y + 2}){{{latex.number(printed(value, form))}}}")
    parts.append(rf"\put({at(0):.2f},0){{\rule{{0.4pt}}{{{height}pt}}}}")
    picture = rf"\begin{{picture}}({_NAMES + _WIDTH + 60},{height}){''.join(parts)}\end{{picture}}"
    return rf"{{\footnotesize {picture}" + (rf"\par The table has {more} more." if more > 0 else "") + "}"
