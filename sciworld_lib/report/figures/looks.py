"""Each agent's colour, marker and line, which are the same in every figure."""

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.report.drawing.plots import Look

# These are from the palettes for colour-blind readers of Okabe and Ito, and of Paul Tol.
_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#d55e00",
    "#56b4e9",
    "#332288",
    "#999933",
    "#882255",
    "#44aa99",
    "#117733",
)
_CONTROL = "#777777"
# Markers and dashes tell agents apart in grey. The lists differ in length, which gives more combinations.
_MARKERS = "os^DvPX<>p*hd"
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2))


def looks_of(sweep: Sweep) -> dict[str, Look]:
    """Goes by the order in the sweep file, so an agent that is added at its end changes no other's look."""
    return {
        label: Look(
            f"{label} (control)" if agent.is_for_comparison else label,
            _CONTROL if agent.is_for_comparison else _COLOURS[index % len(_COLOURS)],
            _MARKERS[index % len(_MARKERS)],
            _DASHES[index % len(_DASHES)],
        )
        for index, (label, agent) in enumerate(sweep.agents.items())
    }
