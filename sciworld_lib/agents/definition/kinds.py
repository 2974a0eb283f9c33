"""Tells from a file's name and first bytes whether it is a program, a setting, a secret or litter."""

import os
import re

from sciworld_lib.tasks.sources.source import is_code

_SETTINGS = re.compile(r".*\.(ya?ml|toml|cfg|ini|conf|md|j2|jinja2?|tmpl|prompt)", re.IGNORECASE)
_SAYS_SETTINGS = re.compile(r"prompt|config|setting|instruction|system|template|hint", re.IGNORECASE)
_SAYS_OUTPUT = re.compile(
    r"(?<![a-z])(log|out|output|cache|state|history|result|te?mp|memory|note|trace|checkpoint)s?(?![a-z])",
    re.IGNORECASE,
)
_SECRET = re.compile(
    r"(.*\.)?env(\..*)?|\.netrc|id_\w+|auth\.json|.*\.(pem|key|p12)"
    r"|(.*[._-])?(secret|token|credential|password|(api)?key)s?([._-].*)?",
    re.IGNORECASE,
)
_LITTER = re.compile(
    r".*(~|\.(log|pyc|pid|lock|tmp|bak|orig|sw[op]|egg-info|dist-info))|#.*#|nohup\.out|slurm-\d+\.out"
    r"|__pycache__|node_modules|site-packages|venv|logs?|caches?|te?mp|outputs?|wandb",
    re.IGNORECASE,
)
_SWEEP_KEYS = (re.compile(rb'(?m)(^|[{,]\s*")agents"?:'), re.compile(rb'(?m)(^|[{,]\s*")papers"?:'))
_HEAD = 2**16


def is_litter(name: str) -> bool:
    """Tells whether a file or folder of this name is a cache, a log or an editor's leaving."""
    return bool(_LITTER.fullmatch(name))


def head_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD)


def is_program(path: str, head: bytes) -> bool:
    if head.startswith((b"#!", b"\x7fELF")):
        return True
    is_source = is_code(path) or path.endswith((".cjs", ".jar", ".pyz"))
    return is_source and not _SETTINGS.fullmatch(path) and not path.endswith(".env")


def is_secret(path: str) -> bool:
    return bool(_SECRET.fullmatch(os.path.basename(path)))


def is_sweep_file(path: str, head: bytes) -> bool:
    return path.endswith((".yaml", ".yml", ".json")) and all(key.search(head) for key in _SWEEP_KEYS)


def says_output(name: str) -> bool:
    """Tells whether a file's name, or an option such as --log-file, says that the agent writes there."""
    return bool(_SAYS_OUTPUT.search(name)) and not _SAYS_SETTINGS.search(name)


def says_settings(path: str) -> bool:
    """Tells whether its name has a word such as `prompt` or `config`."""
    return bool(_SAYS_SETTINGS.search(os.path.basename(path)))


def is_settings(path: str) -> bool:
    """Tells whether its name or its ending is that of a prompt or a configuration."""
    name = os.path.basename(path)
    return says_settings(name) or (bool(_SETTINGS.fullmatch(name)) and not says_output(name))
