"""Changes the user's settings, and keeps the prompts that single runs get in place of the built-in ones."""

import json
import time
from pathlib import Path
from typing import Any

from sciworld_lib.config.settings import (
    DEFAULTS,
    Settings,
    check_settings,
    settings_dir,
    settings_file,
    stored_settings,
)
from sciworld_lib.config.user_files import read_text
from sciworld_lib.config.validation import converted, nearest
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.text import say

# Each prompt has a file of this name in instructions/.
PROMPT_FILES = {
    "system": "system_prompt",
    "improve": "mode_improve",
    "innovate": "mode_innovate",
    "continue": "continue",
    "test": "test",
}
INSTRUCTIONS = (*PROMPT_FILES.values(), "compute", "compute_gpu", "compute_cpu")


def save_settings(changes: dict[str, Any]) -> None:
    write_json(settings_file(), DEFAULTS | stored_settings() | checked(changes))


def checked(changes: dict[str, Any]) -> dict[str, Any]:
    """Returns the changes as they are stored. None restores a default, and an unknown key raises KeyError."""
    if unknown := changes.keys() - DEFAULTS.keys():
        key = min(unknown)
        fix = nearest(key, DEFAULTS) or f" The settings are {', '.join(DEFAULTS)}."
        raise KeyError(f"{key} is no setting.{fix}")
    changes = {key: DEFAULTS[key] if value is None else value for key, value in changes.items()}
    # JSON makes texts of paths and lists of tuples, which the Python API may be given.
    changes = dict(converted(json.loads(json.dumps(changes, default=str)), Settings))
    check_settings(
        {key: value for key, value in changes.items() if value is not None}, "Nothing was changed."
    )
    if changes.get("data_dir"):
        changes["data_dir"] = str(Settings(data_dir=changes["data_dir"]).data_folder())
    return changes


def set_aside_if_damaged() -> None:
    """Renames a settings file that can't be used, so that a new set-up starts from the defaults."""
    try:
        checked({key: value for key, value in stored_settings().items() if key in DEFAULTS})
    except UserError:
        file = settings_file()
        kept = file.rename(file.with_name(f"config.damaged-{time.strftime('%Y%m%d-%H%M%S')}.json"))
        say(f"The earlier settings can't be used, and are now in {kept}.")


def read_instruction(name: str) -> str | None:
    return read_text(_instruction_file(name)).strip() if _instruction_file(name).exists() else None


def write_instruction(name: str, text: str | None) -> None:
    """Stores the text, or with None restores the built-in one."""
    if text is None:
        _instruction_file(name).unlink(missing_ok=True)
    else:
        write_text(_instruction_file(name), text.strip() + "\n")


def set_compute(text: str) -> None:
    write_instruction("compute", text if text.strip() else None)
    write_instruction("compute_gpu", None)
    write_instruction("compute_cpu", None)


def compute_text() -> str:
    parts = {kind: read_instruction(f"compute_{kind.lower()}") for kind in ("GPU", "CPU")}
    return read_instruction("compute") or "\n".join(f"{kind}: {text}" for kind, text in parts.items() if text)


def _instruction_file(name: str) -> Path:
    return settings_dir() / "instructions" / f"{name}.md"
