"""`sw scienceworld`. `sw --help` imports this module, so the command imports its work when it runs."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from sciworld_lib import interrupts, options
from sciworld_lib.errors import UserError
from sciworld_lib.text import count, one_line, say


def sw_scienceworld(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(help="With --table: the outputs to compare. The default is results/scienceworld."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Score this model: openai:NAME or anthropic:NAME.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(help="Ask another server, such as http://HOST:8000/v1.")
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            help="Play this name, number, pattern or episode: boil, 4-2, 'find-*', boil/21. It can repeat."
        ),
    ] = None,
    split: Annotated[str, typer.Option(help="Play this split: train, dev or test.")] = "test",
    limit: Annotated[
        int | None, typer.Option(min=1, help="Play this many episodes, spread over the tasks.")
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, help="Play this many episodes at a time, each with a JVM.")
    ] = 4,
    steps: Annotated[
        int, typer.Option(min=1, help="End an episode after this many commands, or this many moves.")
    ] = 100,
    simplifications: Annotated[
        str, typer.Option(help="Use these of ScienceWorld's own simplifications, such as easy.")
    ] = "",
    max_tokens: Annotated[
        int, typer.Option(min=1, help="Allow this many tokens for one reply, reasoning included.")
    ] = 1024,
    temperature: Annotated[
        float | None, typer.Option(min=0, help="Sample at this temperature. The default is the provider's.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=86400, help="Wait this many seconds for one reply.")
    ] = 300,
    patience: Annotated[
        int, typer.Option(min=0, help="Keep trying a busy endpoint for this many seconds.")
    ] = 600,
    usd: options.Usd = None,
    price: options.Price = None,
    output: Annotated[
        Path | None, typer.Option(help="Write to this folder. The default is results/scienceworld/MODEL.")
    ] = None,
    only_list: Annotated[
        bool, typer.Option("--list", help="Only check the engine and list the episodes.")
    ] = False,
    table: Annotated[
        bool, typer.Option("--table", help="Only compare the models that have played, on shared episodes.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Score a model on the ScienceWorld text game. The same command resumes."""
    from sciworld_lib.extras.scienceworld import benchmark, results, tasks
    from sciworld_lib.gateway.chat import endpoint_here

    if table and (model or output or only_list):
        raise UserError("--table plays nothing, so it takes no --model, --output or --list. Name folders.")
    if table:
        _print_comparison(folders or [], task or [], limit, as_json)
        return
    if folders:
        raise UserError(f"{folders[0]} is no option. To compare outputs, add --table.")
    cases = tasks.choose(task or (), split, limit)
    simplifications = ",".join(sorted(set(simplifications.replace(",", " ").split())))
    benchmark.require_engine(cases, simplifications, trial=only_list)
    if only_list:
        listed = [case._asdict() for case in cases]
        print(json.dumps(listed, indent=2) if as_json else "\n".join(map(str, cases)))
        names = {case.task for case in cases}
        say(f"The engine works. {count(len(cases), 'episode')} of {count(len(names), 'task')}.")
        return
    if not model:
        raise UserError("Name a model with --model openai:NAME or --model anthropic:NAME, or use --list.")
    if not math.isfinite(temperature or 0):
        raise UserError(f"--temperature can't be {temperature}.")
    endpoint = endpoint_here(model, base_url, usd=usd, price=price)
    settings = results.Settings(
        model, endpoint.base_url, split, steps, simplifications, max_tokens, temperature
    )
    folder = output or results.default_folder(model)
    result = benchmark.run(
        cases, endpoint, settings, folder, concurrency=concurrency, timeout=timeout, patience=patience
    )
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        results.print_result(result)
    if unscored := result["n_episodes"] - result["n_scored"]:
        if result["stopped"]:
            say(one_line(result["stopped"]))
        say(f"{count(unscored, 'episode')} without a score. The same command carries on.")
        raise typer.Exit(interrupts.STATUS if result["stopped"] == interrupts.NOTICE else 1)


def _print_comparison(folders: list[Path], patterns: list[str], limit: int | None, as_json: bool) -> None:
    from sciworld_lib.extras.scienceworld import comparison

    tables = comparison.compare(folders, patterns, limit)
    if as_json:
        print(json.dumps(tables, indent=2))
    else:
        comparison.print_tables(tables)
    if not any(table["models"] for table in tables):
        raise typer.Exit(1)
