"""The tables and plots that the harness makes for a manuscript, as LaTeX."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sciworld_lib.extras.writeup import latex
from sciworld_lib.extras.writeup.evidence import FNI, GAIN, PLAIN, SPREAD, Evidence, printed
from sciworld_lib.scoring.scores import SPLIT_NAMES
from sciworld_lib.text import count

# These sizes of a plot are in points.
_WIDTH = 170
_NAMES = 130
_ROW = 15
_MOST_BARS = 24


class Exhibit(NamedTuple):
    name: str
    caption: str
    body: str
    columns: str = ""  # Only a table has these.

    @property
    def code(self) -> str:
        heading = rf"\caption{{{latex.text(self.caption)}}}\label{{{self.name}}}"
        if self.columns:
            return rf"{{\small\begin{{longtable}}{{{self.columns}}}{heading}\\ {self.body}\end{{longtable}}}}"
        return rf"\par\medskip\noindent\begin{{exhibit}}{self.body}{heading}\end{{exhibit}}\par\medskip"


def exhibits(evidence: Evidence) -> dict[str, Exhibit]:
    """Returns the tables and plots, by the names under which a manuscript places them."""
    found = [*_of_the_results(evidence), *_of_the_ablations(evidence)]
    for analysis in evidence.analyses:
        found += _of_analysis(analysis)
    return {exhibit.name: exhibit for exhibit in found}


def figure_file(analysis: dict[str, Any]) -> str:
    return f"figure-{analysis['id']}.png"


def _of_the_results(evidence: Evidence) -> Iterator[Exhibit]:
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
    yield Exhibit("table.results", caption, _table(header, rows, 3), f"l{_wrapping(2, 0.22)}rrr")
    bars = [(f"{c['experiment']} ({SPLIT_NAMES[c['split']]})", c["relative"], None) for c in _main(cells)]
    caption = "Relative gain over the baseline, in the metric that has the most weight."
    yield Exhibit("plot.results", caption, _bars(bars, GAIN))


def _of_the_ablations(evidence: Evidence) -> Iterator[Exhibit]:
    measured = [one for one in evidence.ablations.get("subjects", ()) if "gain" in one]
    if not measured:
        return
    times = len(measured[0]["replications"])
    caption = f"Relative gain on the visible split, over {count(times, 'measurement')} of each."
    header = ("Method", "Mean gain", "Standard deviation")
    lines = [
        (_named(one, measured[0]), printed(one["gain"], GAIN), printed(one["gain_sd"], SPREAD))
        for one in measured
    ]
    yield Exhibit("table.ablations", caption, _table(header, lines, 1), "lrr")
    caption = "Mean relative gain of each variant, with its standard deviation."
    bars = [(one["id"], one["gain"], one["gain_sd"]) for one in measured]
    yield Exhibit("plot.ablations", caption, _bars(bars, GAIN))


def _of_analysis(one: dict[str, Any]) -> Iterator[Exhibit]:
    name = f"analysis.{one['id']}"
    caption = f"{one['title'].rstrip('.')}. From an agent's script, which the harness ran again."
    if one["table"]:
        header, *rows = one["table"]
        lines = [[cell if isinstance(cell, str) else printed(cell, PLAIN) for cell in row] for row in rows]
        columns = _wrapping(1, 0.25) + _wrapping(len(header) - 1, min(0.2, 0.58 / (len(header) - 1)), "left")
        yield Exhibit(f"table.{name}", caption, _table(header, lines, len(header)), columns)
        if one["plot"]:
            bars = [(row[0], row[header.index(one["plot"])], None) for row in rows]
            yield Exhibit(f"plot.{name}", f"{caption} The bars show {one['plot']}.", _bars(bars, PLAIN))
    if one["has_figure"]:
        size = r"width=0.8\linewidth,height=0.35\textheight,keepaspectratio"
        yield Exhibit(f"figure.{name}", caption, rf"\includegraphics[{size}]{{{figure_file(one)}}}")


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
