"""`sw plan` and `sciworld.plan`, which give a sweep's outlook and power, and choose papers for a budget."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from humanfriendly import format_size

from sciworld_lib import options
from sciworld_lib.commands.plan_power import print_choice, print_power
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.files.deferral import deferring
from sciworld_lib.report.terminal import print_table
from sciworld_lib.sharing.others import find_other
from sciworld_lib.sweep.designs.sheet import require_new, write_sheet
from sciworld_lib.sweep.lookup import prepare
from sciworld_lib.sweep.outlook import Outlook, fetch_missing
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.preflight import task_notices
from sciworld_lib.text import count, one_line, shown, some

_LISTED = 20


@plain_errors
def plan(
    configfile: str | Path | None = None,
    *,
    directory: str | Path = ".",
    fetch: bool = False,
    pilot: str | Path | None = None,
    usd: float | None = None,
    gpu_hours: float | None = None,
    by_forecast: bool = False,
    sheet: str | Path | None = None,
) -> dict[str, Any]:
    """Return what `sw plan --json` prints: a sweep's state, its costs and what it can detect.

    `pilot` is another sweep or an export, whose runs show how much FNI varies. With `usd` or `gpu_hours`,
    which are for the whole sweep, `choice` has the papers and seeds that tell most. They fit even if each run
    reaches its caps, or with `by_forecast` at the mean cost of final runs. `sheet` names a new file for them.

    Paths count from `directory`, which is the project. Only `fetch` and `sheet` write anything.
    """
    # These bring numpy, which the shell's completion should not wait for.
    from sciworld_lib.sweep.designs.choice import Chooser, Limits
    from sciworld_lib.sweep.designs.evidence import Runs
    from sciworld_lib.sweep.designs.power import Power

    limits = Limits(usd, gpu_hours, by_forecast)
    if (sheet or by_forecast) and not limits.by_figure:
        raise UserError("A choice of papers needs a budget. Give --usd, --gpu-hours or both.")
    with deferring():
        call = prepare(configfile, {"org": options.given.org} if options.given.org else {}, directory)
    sweep = call.sweep
    if sheet:
        require_new(absolute(sweep.project, str(sheet)))
    pilots_runs = Runs.read(find_other(absolute(sweep.project, str(pilot))).sweep) if pilot else None
    if fetch:
        fetch_missing(sweep)
    made = Plan.make(sweep, "the sweep")
    outlook = Outlook(made)
    power = Power(made, outlook.rows, outlook.prospects, pilots_runs)
    summary = outlook.summary()
    summary |= {"task_notices": list(task_notices(made)), "power": power.summary(), "choice": None}
    if limits.by_figure:
        chooser = Chooser(power, limits)
        choice = chooser.choose()
        summary["choice"] = chooser.summary(choice) | {"sheet": str(sheet) if sheet else None}
        if sheet:
            values = read_yaml(call.configfile)
            write_sheet(absolute(sweep.project, str(sheet)), sweep, values, choice.papers, choice.seeds)
    return summary


def sw_plan(
    configfile: options.Configfile = None,
    fetch: Annotated[bool, typer.Option("--fetch", help="First fetch the papers that are not here.")] = False,
    pilot: Annotated[
        Path | None,
        typer.Option(help="Learn how FNI varies from this project, sweep file, data folder or export."),
    ] = None,
    usd: Annotated[
        float | None, typer.Option(help="Choose papers and seeds for this many dollars, with those spent.")
    ] = None,
    gpu_hours: Annotated[
        float | None, typer.Option(help="Choose papers and seeds for this many GPU-hours, with those used.")
    ] = None,
    by_forecast: Annotated[
        bool, typer.Option("--by-forecast", help="Count a run at its agent's mean cost, and not at its caps.")
    ] = False,
    sheet: Annotated[
        Path | None, typer.Option(help="Write the choice to this new CSV or TSV file, for `papers`.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    summary = plan(
        configfile,
        fetch=fetch,
        pilot=pilot,
        usd=usd,
        gpu_hours=gpu_hours,
        by_forecast=by_forecast,
        sheet=sheet,
    )
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    if summary["preset"]:
        _print_preset(**summary["preset"])
    _print_counts(count(summary["runs"], "run"), summary["states"])
    print()
    if any(summary["writeups"].values()):
        _print_counts("write-ups", summary["writeups"])
        has_due = any("due" in counts for counts in summary["writeups"].values())
        print("The forecast leaves out the write-ups that are due." if has_due else "")
    _print_resources(summary)
    for server in summary["servers"]:
        _print_server(**server)
    _print_cost_warnings(summary)
    for notice in (*summary["stopping"], *summary["task_notices"]):
        print(notice)
    _print_without_fni(summary["without_fni"])
    if summary["power"]:
        print_power(summary["power"])
        if summary["stopping"]:
            print("These figures are without stop_when_settled, which may need more papers for that power.")
    if summary["choice"]:
        print_choice(summary["choice"], summary["usd"]["cap"])


def _print_preset(name: str, gave: dict[str, Any]) -> None:
    if gave:
        rows = [(key, json.dumps(value).strip('"')) for key, value in gave.items()]
        print_table(("From the preset", ""), rows, text_columns=2)
    print(one_line(f"The preset {name} gave {count(len(gave), 'default')}."), end="\n\n")


def _print_counts(title: str, counts: dict[str, dict[str, int]]) -> None:
    """Prints a row for each agent or stage, and a column for each state."""
    states = sorted({state for by_state in counts.values() for state in by_state})
    rows = [(name, *(str(by_state.get(state, 0)) for state in states)) for name, by_state in counts.items()]
    print_table((title, *states), rows, text_columns=1)


def _print_resources(summary: dict[str, Any]) -> None:
    rows = [_usage("Dollars", summary["usd"], ",.2f"), _usage("GPU-hours", summary["gpu_hours"], ",.1f")]
    for disk in summary["disk"]:
        sizes = (disk[key] for key in ("bytes", "forecast_bytes", "free_bytes"))
        now, later, free = ("-" if size is None else format_size(size) for size in sizes)
        rows.append((f"Disk in {disk['folder']}", now, later, f"{free} free"))
        rows.append(("Files there", f"{disk['files']:,}", shown(disk["forecast_files"], ",.0f"), ""))
    print_table(("", "so far", "forecast", "at most"), rows, text_columns=1)


def _print_server(name: str, agents: list[str], replicas: int, gpus: int) -> None:
    if agents:
        size = f"up to {count(replicas, 'replica')} of {count(gpus, 'GPU')}"
        print(f"The server {name} takes {size} while the runs of {some(agents)} need it.")
    else:
        print(f"No agent has the server {name}, so it never starts.")


def _usage(name: str, figures: dict[str, float | None], form: str) -> tuple[str, ...]:
    most = "no limit" if figures["most"] is None else shown(figures["most"], form)
    return name, shown(figures["used"], form), shown(figures["forecast"], form), most


def _print_cost_warnings(summary: dict[str, Any]) -> None:
    usd = summary["usd"]
    if usd["forecast"] is None:
        print("A forecast of the cost needs a final run of each model.")
    elif usd["cap"] and usd["forecast"] > usd["cap"]:
        print(f"The forecast is above budget.sweep.usd (${usd['cap']:,g}), so some runs will stay pending.")
    if pause := summary["pause"]:
        print(
            f"With no cap on money or time, each of {count(pause['runs'], 'run')} pauses at "
            f"${pause['usd']:g} or {pause['hours']:g} hours. "
            "Set budget.run.hours, or for a model with a price budget.run.usd."
        )
    for label in summary["without_price"]:
        print(f"The dollars of {label} are not counted, as its model has no known price. Set its `price`.")
    for label in summary["unmetered"]:
        print(f"The dollars of {label} can't be counted or capped, as it doesn't use the gateway.")


def _print_without_fni(entries: list[dict[str, str]]) -> None:
    if entries:
        print("\nNo FNI:")
    for entry in entries[:_LISTED]:
        print(" ", one_line("{paper} ({mode}): {why}".format(**entry)))
    if len(entries) > _LISTED:
        print(f"  ... and {len(entries) - _LISTED} more: see --json")
