"""`sw research`, which starts a single run."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from sciworld_lib import options, questions
from sciworld_lib.commands.catalogue import open_catalogue, pick_paper, published_id
from sciworld_lib.compat import single_run
from sciworld_lib.compat.single_run import Request, clean_tag
from sciworld_lib.config.ids import typed_id, typed_mode
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.plugins import model_clis
from sciworld_lib.config.settings import load_settings
from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import plain_errors
from sciworld_lib.tasks.sources.source import Source

Prompt = str | Path | None
_MODES = {"improve": "improve: beat the paper's method", "innovate": "innovate: invent one without seeing it"}


@plain_errors
def research(
    *,
    id: str,
    agent: str,
    mode: str,
    model: str | None = None,
    tag: str | None = None,
    path: str | Path | None = None,
    env: str | None = None,
    loop: bool = False,
    max_loops: int = 10,
    setup_only: bool = False,
    no_launch: bool = False,
    overwrite: bool = False,
    refresh: bool = False,
    org: str | None = None,
    system_prompt: Prompt = None,
    mode_prompt: Prompt = None,
    continue_prompt: Prompt = None,
    test_prompt: Prompt = None,
    compute: Prompt = None,
) -> dict[str, Any]:
    """Set a run up and start it, detached. Returns once it has started, with its names and paths.

    The agent gets one turn, or `max_loops` with `loop`. `no_launch` stops after writing launch.sh, and
    `setup_only` after building the workspace. `overwrite` archives an earlier run of the same name. Each
    prompt is a text, or a Path to read. An unknown mode raises ValueError.
    """
    if not (known_mode := typed_mode(mode)):
        raise ValueError(f"The mode is {mode!r}. Expected improve or innovate.")
    prompts = {
        "system": system_prompt,
        known_mode: mode_prompt,
        "continue": continue_prompt,
        "test": test_prompt,
        "compute": compute,
    }
    request = Request(
        typed_id(id),
        agent,
        known_mode,
        load_settings(org),
        model=model or None,
        tag=clean_tag(tag),
        path=absolute(Path.cwd(), str(path)) if path else None,
        env=env,
        turns=max(max_loops or 10, 1) if loop else 1,
        prompts={name: _text_of(prompt) for name, prompt in prompts.items() if prompt is not None},
    )
    request.check_agent(setup_only=setup_only)
    catalogue = open_catalogue(request.settings.org)
    if not Source(request.record.paper.source).exists:
        request = replace(request, paper_id=published_id(catalogue, request.paper_id, refresh))
    session = None
    if setup_only:
        single_run.build_workspace_only(request, catalogue, overwrite=overwrite)
    else:
        session = single_run.set_up(request, catalogue, overwrite=overwrite, launch=not no_launch)
    record = request.record
    return {
        "arxiv_id": request.paper_id,
        "run_name": request.name,
        "mode": request.mode,
        "agent": request.agent,
        "env_dir": record.workspace,
        "source_dir": record.paper.source,
        "launch_script": None if setup_only else record.launch("sh"),
        "session": session,
        "log": None if setup_only else record.log,
    }


def sw_research(
    paper: options.Id = None,
    id_option: options.IdOption = None,
    mode: Annotated[
        options.Mode | None, typer.Option(help="Work in this mode. scratch is another name for innovate.")
    ] = None,
    agent: Annotated[
        str | None,
        options.one_of(model_clis, help="Run this CLI, such as claude-code, codex, gemini or qwen."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="Use this model. The default is the CLI's own.")] = None,
    env: Annotated[
        str | None,
        options.one_of(
            options.backends_or_container,
            help="Run in this backend, or with container in any runtime. The default is the setting.",
        ),
    ] = None,
    tag: Annotated[
        str | None, typer.Option(help="Add this to the run's name, to tell runs of one agent and mode apart.")
    ] = None,
    path: Annotated[
        Path | None, typer.Option(help="Make the workspace here. The source goes beside it.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Archive an earlier run first.")] = False,
    loop: Annotated[bool, typer.Option("--loop", help="Give the agent turns until it is done.")] = False,
    max_loops: Annotated[int, typer.Option(help="With --loop, give at most this many turns.")] = 10,
    setup_only: Annotated[bool, typer.Option("--setup-only", help="Only build the workspace.")] = False,
    no_launch: Annotated[bool, typer.Option("--no-launch", help="Write launch.sh, and stop.")] = False,
    launcher: Annotated[bool, typer.Option("--launcher", hidden=True)] = False,
    refresh: options.Refresh = False,
) -> None:
    paper_id = id_option or paper
    needed = {"a paper's id": paper_id, "--mode": mode, "--agent": agent}
    if missing := [name for name, value in needed.items() if not value]:
        questions.require_terminal(f"Give {' and '.join(missing)}")
    research(
        id=paper_id or pick_paper(refresh),
        mode=mode or questions.choice("Which mode?", _MODES),
        agent=agent or questions.choice("Which agent?", {cli: cli for cli in model_clis()}),
        model=model,
        tag=tag,
        path=path,
        env=env,
        loop=loop,
        max_loops=max_loops,
        setup_only=setup_only,
        no_launch=no_launch or launcher,
        overwrite=overwrite,
        refresh=refresh,
        org=options.given.org,
    )


def _text_of(prompt: str | Path) -> str:
    return (read_text(prompt.expanduser()) if isinstance(prompt, Path) else prompt).strip()
