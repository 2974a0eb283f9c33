"""The adapters, by their `cli` in the config, and what each is given of the user's credentials."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sciworld_lib.agents.base import Adapter
from sciworld_lib.agents.claude import ClaudeCode
from sciworld_lib.agents.codex import Codex
from sciworld_lib.agents.plain import PaperMethod, Program, Tuner
from sciworld_lib.config.credentials import is_secret, secrets_among, stored_variables, variables
from sciworld_lib.config.model import Agent, Sweep
from sciworld_lib.files.masking import Mask
from sciworld_lib.sandboxes.network import NETWORK

ADAPTERS: dict[str, type[Adapter]] = {
    "claude-code": ClaudeCode,
    "codex": Codex,
    "command": Program,
    "paper": PaperMethod,
    "tuner": Tuner,
}
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_LOGIN_SECRET = re.compile(r'"\w*(?:token|key)"\s*:\s*"([^"]+)"', re.IGNORECASE)


@dataclass(frozen=True)
class Credentials:
    own: dict[str, str]
    passed_through: dict[str, str]
    login: Path | None
    mask: Mask

    @classmethod
    def find(cls, sweep: Sweep, agent: Agent) -> Self:
        adapter, known = ADAPTERS[agent.cli], variables(sweep.project)
        own = {name: known[name] for name in (*adapter.keys, *adapter.settings) if name in known}
        passed_through = {name: known[name] for name in sweep.passthrough_env if name in known}
        login = adapter.login_file(own)
        # Not only this agent's, since with `venv` it can read .env.
        names = {
            *(key for other in ADAPTERS.values() for key in other.keys),
            *filter(is_secret, passed_through),
        }
        secrets = [known[name] for name in sorted(names) if name in known]
        secrets += secrets_among(stored_variables(sweep.project))
        for name in (*NETWORK, *own, *passed_through):
            secrets += _URL_PASSWORD.findall(known.get(name, ""))
        if login:
            secrets += _LOGIN_SECRET.findall(login.read_text(errors="replace"))
        return cls(own, passed_through, login, Mask(secrets))
