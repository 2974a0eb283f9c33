"""`sw init` and `sw build`, which prepare this machine for single runs."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sciworld_lib import options, questions
from sciworld_lib.commands.config import config
from sciworld_lib.compat import settings, wizard
from sciworld_lib.compat.sessions import choose_manager
from sciworld_lib.compat.single_run import build_image
from sciworld_lib.config.plugins import model_clis
from sciworld_lib.config.settings import load_settings, settings_file, stored_settings
from sciworld_lib.config.sweep import DEFAULT_BACKEND
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.files.folders import obstacle
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.text import say


@plain_errors
def init(
    *,
    data_dir: str | Path,
    backend: str = DEFAULT_BACKEND,
    session: str | None = None,
    compute: str | None = None,
    build: bool = False,
    org: str | None = None,
) -> dict[str, Any]:
    """Store these settings, keep the others, and make the data folder. Returns the settings.

    `compute` is what agents are told about the machine. `build` also builds a container backend's image.
    """
    return _set_up(data_dir, backend, session, compute, build, org, force=False)


def sw_init(
    data_dir: Annotated[Path | None, typer.Option(help="Keep papers and runs in this folder.")] = None,
    backend: Annotated[
        str | None,
        options.one_of(
            options.backends,
            help="Run agents in venv (the default), apptainer, singularity, docker or podman.",
        ),
    ] = None,
    session: Annotated[
        Literal["tmux", "screen", "nohup"] | None, typer.Option(help="Keep runs going with this program.")
    ] = None,
    compute: Annotated[str | None, typer.Option(help="Tell agents this about the machine.")] = None,
    build: Annotated[bool, typer.Option("--build", help="Build the image too.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace damaged settings, and build the image anew.")
    ] = False,
) -> None:
    if force:
        settings.set_aside_if_damaged()
    has_answers = data_dir or backend or session or build or yes or compute is not None
    if questions.has_terminal() and not has_answers:
        _set_up(**wizard.ask_all(load_settings()), org=options.given.org, force=force)
        return
    stored = stored_settings()
    folder = data_dir or stored.get("data_dir") or None
    if not (folder or load_settings().data_dir):
        raise UserError("No data folder is set. Give --data-dir FOLDER.")
    chosen = backend or stored.get("container") or DEFAULT_BACKEND
    _set_up(folder, chosen, session, compute, build, options.given.org, force=force)


def sw_build(
    env: Annotated[
        str | None,
        options.one_of(
            options.backends_or_container,
            "--env",
            "--runtime",
            "--backend",
            help="Build for apptainer, singularity, docker or podman. The default is the setting.",
        ),
    ] = None,
    base_image: Annotated[str | None, typer.Option(help="Build on this, and not on Ubuntu 24.04.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Build the image although it is there.")] = False,
    agent: Annotated[
        str | None,
        options.one_of(
            model_clis, help="Install this CLI, such as gemini. The default is Claude Code and Codex."
        ),
    ] = None,
) -> None:
    print(build_image(env, base_image, force=force, agent=agent or ""))


def _set_up(
    data_dir: str | Path | None,
    backend: str,
    session: str | None,
    compute: str | None,
    build: bool,
    org: str | None,
    *,
    force: bool,
) -> dict[str, Any]:
    """Checks and stores the settings. Without `data_dir`, SCIWORLD_DATA_DIR is used and not stored."""
    given = {"data_dir": data_dir, "container": backend, "session": session, "org": org}
    changes = settings.checked({key: str(value) for key, value in given.items() if value is not None})
    # This refuses a damaged file before anything else is looked at.
    stored_settings()
    if session:
        choose_manager(session)
    folder = replace(load_settings(), **changes).data_folder()
    if problem := obstacle(folder):
        raise UserError(f"The data folder can't be {folder}: {problem}. Choose another.")
    for name in ("envs", "containers"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    settings.save_settings(changes)
    if compute is not None:
        settings.set_compute(compute)
    say(f"The settings are in {settings_file()}.")
    has_image = backend in BACKENDS and BACKENDS[backend].has_image
    if has_image and build:
        build_image(backend, force=force)
    elif has_image and not shutil.which(backend):
        say(f"{backend} is not on PATH. Load its module or install it, then run `sw build`.")
    return config()
