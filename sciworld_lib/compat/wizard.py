"""The questions of `sw init`, and of each section of `sw config`."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from sciworld_lib import questions
from sciworld_lib.compat.settings import (
    PROMPT_FILES,
    compute_text,
    read_instruction,
    save_settings,
    set_compute,
    write_instruction,
)
from sciworld_lib.config.plugins import runtimes
from sciworld_lib.config.run import MODES
from sciworld_lib.config.settings import MANAGERS, Settings, load_settings
from sciworld_lib.config.sweep import DEFAULT_BACKEND
from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.runs.prompt import built_in_prompt
from sciworld_lib.sandboxes.backends import BACKENDS

_SECTIONS = {
    "paths": "The data folder and the organisation",
    "container": "The backend, its mounts and arguments",
    "session": "What keeps a run going",
    "compute": "What agents are told about the machine",
    "prompt": "The preamble",
    "agent-prompt": "The prompt of a mode",
    "continue-prompt": "The prompt of each later turn",
    "test-prompt": "The prompt for running the held-out evaluator",
}
_PROMPTS = {"prompt": "system", "continue-prompt": "continue", "test-prompt": "test"}


def ask_all(settings: Settings) -> dict[str, Any]:
    """Asks for the arguments of `init`."""
    answers: dict[str, Any] = {
        "data_dir": _data_dir(settings),
        "backend": _backend(settings),
        "session": _session(settings),
        "compute": _compute(),
    }
    can_build = BACKENDS[answers["backend"]].has_image and shutil.which(answers["backend"])
    return answers | {"build": bool(can_build) and questions.confirm("Build the image now?", default=True)}


def edit(section: str | None) -> None:
    settings = load_settings()
    section = section or questions.choice("Change what?", _SECTIONS)
    if section == "paths":
        answers = {
            "data_dir": _data_dir(settings),
            "org": questions.text("GitHub organisation:", settings.org),
        }
        # An answer that only repeats the environment's value is not stored.
        save_settings({key: value or None for key, value in answers.items() if value != vars(settings)[key]})
    elif section == "container":
        save_settings(
            {
                "container": _backend(settings),
                "bind_paths": _words("Mounts (HOST:CONTAINER[:rw] ...):", settings.bind_paths),
                "container_args": _words("More arguments, such as --nv:", settings.container_args),
                "passthrough_env": _words("More variables to pass on:", settings.passthrough_env),
            }
        )
    elif section == "session":
        save_settings({"session": _session(settings)})
    elif section == "compute":
        if (text := _compute()) is not None:
            set_compute(text)
    else:
        _edit_prompt(_PROMPTS.get(section) or questions.choice("Which mode?", {mode: mode for mode in MODES}))
    print("Saved.")


def _data_dir(settings: Settings) -> str:
    return questions.text("Folder for papers and runs:", settings.data_dir or "~/sciworld", is_required=True)


def _backend(settings: Settings) -> str:
    labels = {name: name if shutil.which(name) else f"{name} (not installed)" for name in runtimes()}
    default = settings.container or next(filter(shutil.which, runtimes()), DEFAULT_BACKEND)
    return questions.choice(
        "Agents run in:", {DEFAULT_BACKEND: f"{DEFAULT_BACKEND} (this machine's programs)"} | labels, default
    )


def _session(settings: Settings) -> str:
    installed = {name: name for name in MANAGERS if shutil.which(name)}
    return questions.choice("Runs go on under:", installed, settings.session)


def _compute() -> str | None:
    """Returns the new text, or None if it stays as it is."""
    before = " ".join(compute_text().split())
    answer = questions.text("This machine, for the agent (such as: 1 A100, 8 cores):", before)
    return None if answer == before else answer


def _words(question: str, before: list[str]) -> list[str]:
    try:
        return shlex.split(questions.text(question, shlex.join(before)))
    except ValueError as error:
        raise UserError(f"That can't be split into words ({error}). Nothing was changed.") from None


def _edit_prompt(name: str) -> None:
    file = PROMPT_FILES[name]
    if not questions.choice(f"The prompt {file}:", {True: "Edit it", False: "Use the built-in text"}):
        write_instruction(file, None)
        return
    before = read_instruction(file)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"{file}.md")
        draft.write_text((built_in_prompt(name) if before is None else before) + "\n", "utf-8")
        if subprocess.run(["sh", "-c", f'{editor} "$0"', draft]).returncode:
            raise UserError(f"The editor ({editor}) failed, so nothing was changed. Set EDITOR to another.")
        text = read_text(draft).strip()
    write_instruction(file, None if text == built_in_prompt(name) else text)
