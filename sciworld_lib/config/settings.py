"""The user's settings, as they are read. A sweep has its own file, and `compat/settings.py` writes these."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from sciworld_lib.config.budget import Budget
from sciworld_lib.config.keys import Amount, Arguments, Hours, Kind, Name, key, number
from sciworld_lib.config.paper import PACKAGES, Network
from sciworld_lib.config.plugins import BACKEND_ABILITIES
from sciworld_lib.config.sweep import DEFAULT_ORG, Mounts, Variables
from sciworld_lib.config.user_files import read_json_object
from sciworld_lib.errors import UserError
from sciworld_lib.text import say

MANAGERS = ("tmux", "screen", "nohup")
OVERRIDES = {"org": "SCIWORLD_ORG", "data_dir": "SCIWORLD_DATA_DIR"}


@dataclass(frozen=True)
class Settings:
    org: Name = key("The GitHub organisation of the catalogue.", DEFAULT_ORG)
    data_dir: Annotated[str, Kind("a path")] = key("The folder for single runs.", "")
    container: Annotated[str, BACKEND_ABILITIES.kind(lambda: ("", *BACKEND_ABILITIES))] = key(
        "The backend.", ""
    )
    session: Annotated[str, Kind(written=lambda: Literal[("", *MANAGERS)])] = key(
        "What keeps a run alive.", ""
    )
    cache_ttl: Annotated[float, number("seconds, such as 86400", minimum=0)] = key(
        "How long the catalogue is cached.", 86400
    )
    usd: Amount | None = key("A run's cap in dollars.", None)
    hours: Hours | None = key("A run's cap in hours.", None)
    confine: bool = key("Confine the `venv` backend.", True)
    network: Annotated[bool | str | list[str], Kind(written=lambda: Network)] = key(
        "What an agent may reach besides its model.", [PACKAGES]
    )
    bind_paths: Mounts = key("Mounts, as in a sweep file.", [])
    container_args: Arguments = key("More arguments for the container runtime.", [])
    passthrough_env: Variables = key("Further variables for every agent.", [])

    def capped(self, budget: Budget) -> Budget:
        """A cap that is set here replaces the budget's own."""
        return replace(budget, usd=self.usd or budget.usd, hours=self.hours or budget.hours)

    def data_folder(self) -> Path:
        if not self.data_dir:
            raise UserError("No data folder is set. Run `sw init`, or `sw init --data-dir FOLDER`.")
        return Path(os.path.abspath(os.path.expanduser(self.data_dir)))


DEFAULTS = asdict(Settings())


def settings_dir() -> Path:
    return Path(os.environ.get("SCIWORLD_HOME") or "~/.sciworld").expanduser()


def settings_file() -> Path:
    return settings_dir() / "config.json"


def stored_settings() -> dict[str, Any]:
    """Returns the file as it is, unknown keys included."""
    path = settings_file()
    return read_json_object(path, "Mend it, or run `sw config reset`.") if path.exists() else {}


def load_settings(org: str | None = None) -> Settings:
    """Reads the settings. `org` outranks the environment, which outranks the file."""
    from sciworld_lib.config.validation import converted, nearest

    stored = converted(stored_settings(), Settings)
    for name in stored.keys() - DEFAULTS.keys():
        if hint := nearest(name, DEFAULTS):
            say(f"{settings_file()} has the unknown key {name}, which has no effect.{hint}")
    values = {key: stored[key] for key in DEFAULTS if stored.get(key) is not None}
    values |= {key: os.environ[name] for key, name in OVERRIDES.items() if os.environ.get(name)}
    if org:
        values["org"] = org
    check_settings(values, "Mend that with `sw config set`.")
    return Settings(**values)


def check_settings(values: dict[str, Any], way_out: str) -> None:
    from sciworld_lib.config.validation import problems

    if found := problems(values, section=Settings):
        raise UserError(f"The setting {found[0]} {way_out}")
