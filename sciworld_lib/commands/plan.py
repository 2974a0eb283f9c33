"""`sw plan`, which prints a sweep's outlook."""

import json
from typing import Annotated, Any

import typer
from humanfriendly import format_size

from sciworld_lib import options
from sciworld_lib.report.terminal import print_table
from sciworld_lib.sweep.lookup import edited_sweep
from sciworld_lib.sweep.outlook import Outlook, fetch_missing
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.preflight import task_notices
from sciworld_lib.text import count, one_line, shown, some

_LISTED = 20


def sw_plan(
    configfile: options.Configfile = None,
    fetch: Annotated[bool, typer.Option("--fetch", help="First fetch the papers that are not here.")] = False,
    as_json: options.Json = False,
) -> None:
    sweep = edited_sweep(configfile, options.given.org)
    if fetch:
        fetch_missing(sweep)
    plan = Plan.make(sweep, "the sweep")
    summary = Outlook(plan).summary()
    summary["task_notices"] = list(task_notices(plan))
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
