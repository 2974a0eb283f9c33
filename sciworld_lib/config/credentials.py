"""Where credentials come from: the environment, then the project's `.env`."""

import os
import re
from pathlib import Path

from sciworld_lib.errors import UserError

_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(^|_)PAT)(_|$)", re.IGNORECASE)


def is_secret(variable: str) -> bool:
    return bool(_SECRET.search(variable))


def variables(project: Path) -> dict[str, str]:
    """Every variable that is set and not empty. `.env` is never exported, so sbatch doesn't store it."""
    path = project / ".env"
    stored: dict[str, str | None] = {}
    if path.is_file():
        from dotenv import dotenv_values

        try:
            stored = dotenv_values(path, encoding="utf-8-sig", interpolate=False)
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return {name: value for source in (stored, os.environ) for name, value in source.items() if value}
