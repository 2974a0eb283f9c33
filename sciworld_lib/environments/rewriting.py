"""Points a source's /home/user at the workspace, for the backend that can't mount it there."""

import re
from pathlib import Path, PurePosixPath

from sciworld_lib.environments.source import is_within

# A path goes into scripts without quotes.
SAFE_PATH = re.compile(r"[A-Za-z0-9_./+@%-]+")
_HOME = rb"(?<![A-Za-z0-9_.~/])/home/user(?![A-Za-z0-9_-]|\.[A-Za-z0-9_])"
_MAX_BYTES = 64 * 2**20
_CODE = re.compile(
    r"(makefile|dockerfile|snakefile|justfile)|.*\.(py|sh|bash|zsh|ksh|csh|fish|yaml|yml|toml|cfg|ini|conf|env"
    r"|def|mk|r|jl|lua|pl|rb|js|mjs|ts|c|cc|cpp|h|hpp|java|go|rs|m|slurm|sbatch)",
    re.IGNORECASE,
)


def rewrite_home(folder: Path, paths: list[str], home: str) -> None:
    """`paths` are files that the harness has just copied into `folder`."""
    top = b"|".join(re.escape(bytes(Path(entry.name))) for entry in folder.iterdir())
    # In data, /home/user may be mere text, unless it leads into the workspace.
    in_data = _HOME + rb"(?=/(?:" + top + rb")(?![A-Za-z0-9_.+@%=-]))"
    for path in paths:
        file = folder / path
        if is_within(path, "data/downloads") or "/node_modules/" in path or file.stat().st_size > _MAX_BYTES:
            continue
        content = file.read_bytes()
        if b"/home/user" not in content or b"\0" in content:
            continue
        is_code = content.startswith(b"#!") or _CODE.fullmatch(PurePosixPath(path).name)
        pattern = in_data if is_within(path, "data", "eval") and not is_code else _HOME
        file.write_bytes(re.sub(pattern, home.encode(), content))
