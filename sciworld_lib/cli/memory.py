"""sw memory collect"""

from pathlib import Path
from typing import Annotated

import typer

from sciworld_lib.cli import steer


def collect(
    file: Annotated[Path, typer.Argument(help="A new file, for an agent's `memory`.")] = Path("memory.json"),
    paper: steer.Papers = None,
    agent: steer.Agents = None,
    mode: steer.Modes = None,
    seed: steer.Seeds = None,
    configfile: steer.Configfile = None,
    data_dir: steer.DataDir = None,
) -> None:
    """Gather the lessons that agents wrote before their freeze, for a later sweep."""
    from sciworld_lib.tools import remembering
    from sciworld_lib.workflow.steering import Selection

    selection = Selection(paper or [], agent or [], mode or [], seed or [])
    print(remembering.collect(steer.data_folder(configfile, data_dir), selection, file.expanduser()))
