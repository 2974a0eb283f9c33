"""How `sw plan` prints what a sweep can detect, and the papers that it has chosen."""

from collections.abc import Iterator
from typing import Any

from sciworld_lib.report.terminal import print_table
from sciworld_lib.text import count, one_line, shown, some

_SOURCES = {"pilot": "the pilot's runs", "runs": "this sweep's final runs", "cohorts": "the cohorts"}
_SMALL_PILOT = 20


def print_power(power: dict[str, Any]) -> None:
    planned = power["planned"]
    print(
        f"\nThe difference in FNI that two agents need for a verdict in {power['power']:.0%} of sweeps, "
        f"at a level of {power['level']:.0%} over {count(planned['pairs'], 'pair')}:"
    )
    more_papers = f"{power['more_papers']['added']} more papers"
    designs = {
        "as planned": planned,
        "another seed": power["another_seed"],
        more_papers: power["more_papers"],
    }
    _print_designs(designs, "more ")
    _print_too_few(planned)
    for spread in power["spreads"]:
        print(*_about_spread(spread), sep="\n  ")


def print_choice(choice: dict[str, Any], sweeps_cap: float | None) -> None:
    papers = choice["papers"]
    print(
        f"\nChosen: {len(papers)} of the {count(choice['offered'], 'paper')} known to have an FNI, with "
        f"{count(choice['seeds'], 'seed')}. The costs include what has been used."
    )
    _print_designs({"chosen": choice}, "")
    _print_too_few(choice)
    print(*_about_choice(choice, sweeps_cap), choice["caveat"], sep="\n")
    if choice["sheet"]:
        print(
            one_line(f"To run them, set `papers: {choice['sheet']}` in the sweep file, and remove `seeds`.")
        )
    else:
        print(f"They are {some(papers)}. --sheet FILE writes them for the sweep file.")


def _print_designs(designs: dict[str, dict[str, Any]], more: str) -> None:
    header = ("", "table", "papers", "seeds", "detects", "likely range", f"{more}dollars", f"{more}GPU-hours")
    rows = []
    for name, design in designs.items():
        for place, detects in enumerate(design["detects"]):
            costs = [_cost(design.get("usd"), ",.2f"), _cost(design.get("gpu_hours"), ",.1f")]
            sizes = (str(detects["papers"]), str(design["seeds"]))
            figures = (_table(detects), *sizes, *_figures(detects, design["fewest_papers"]))
            rows.append(("", *figures, "", "") if place else (name, *figures, *costs))
    print_table(header, rows, text_columns=2)


def _table(entry: dict[str, Any]) -> str:
    return f"{entry['mode']}, own coefficients" if entry["coefficients"] == "own" else str(entry["mode"])


def _figures(detects: dict[str, Any], fewest: int | None) -> tuple[str, str]:
    if detects["difference"] is None:
        return "unknown" if fewest and detects["papers"] >= fewest else "nothing", ""
    difference, low, high, at_best = (
        shown(detects[key], ",.1f") for key in ("difference", "low", "high", "at_best")
    )
    return f"{difference} (at best {at_best})" if detects["at_best"] else difference, f"{low} to {high}"


def _cost(figures: dict[str, float | None] | None, form: str) -> str:
    if not figures or figures["most"] == 0:
        return ""
    most = "no limit" if figures["most"] is None else f"at most {shown(figures['most'], form)}"
    return most if figures["forecast"] is None else f"{shown(figures['forecast'], form)} ({most})"


def _print_too_few(design: dict[str, Any]) -> None:
    fewest = design["fewest_papers"]
    if fewest is None:
        print("With so many pairs, no difference is ever significant. Compare fewer agents.")
    elif any(detects["papers"] < fewest for detects in design["detects"]):
        print(f"On fewer than {fewest} papers no difference is ever significant, whatever the seeds.")


def _about_spread(spread: dict[str, Any]) -> Iterator[str]:
    if not spread["source"]:
        yield f"{_table(spread)}: no runs or cohorts show a spread on 3 papers. Run a pilot, or give --pilot."
        return
    source = f"{_SOURCES[spread['source']]} on {spread['papers']} papers"
    varies = (
        f"{_table(spread)}: by {source}, a lead varies by {shown(spread['of_papers'], ',.1f')} between papers"
    )
    if spread["of_seeds"] is None:
        yield f"{varies}."
        why = "A cohort has no seeds" if spread["source"] == "cohorts" else "Too few seeds were repeated"
        yield f"{why}, so more seeds count as buying nothing. At best, all of it is a seed's noise."
    else:
        yield f"{varies}, and by {shown(spread['of_seeds'], ',.1f')} between seeds."
    if spread["source"] == "cohorts":
        yield "Your agents may vary more than a cohort's models, above all if some of their runs fail."
    if spread["papers"] < _SMALL_PILOT:
        yield "So few papers give a noisy figure, and may have missed a rare failure or outlier."


def _about_choice(choice: dict[str, Any], sweeps_cap: float | None) -> Iterator[str]:
    if choice["kept"]:
        yield f"It keeps the {count(choice['kept'], 'paper')} on which agents have begun."
    if choice["runs_left_out"]:
        yield f"The tables would omit {count(choice['runs_left_out'], 'run')} on record, which stay."
    if not choice["is_best"]:
        yield "The solver's time ran out, so a slightly better choice may exist."
    if choice["by_forecast"]:
        yield "A forecast can be too low. Set budget.sweep.usd to hold the sweep to its dollars."
    usd = choice["usd"]["forecast" if choice["by_forecast"] else "most"]
    if sweeps_cap and usd and usd > sweeps_cap:
        yield f"budget.sweep.usd is only ${sweeps_cap:,g}. Raise it, or some runs may stay pending."
