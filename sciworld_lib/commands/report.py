"""`sw report` and `sw inspect`, which present a sweep's results and start no run."""

import socket
import tempfile
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from sciworld_lib.commands import selection
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.folders import why_unwritable
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.additions import summaries
from sciworld_lib.report.outputs import refresh
from sciworld_lib.report.terminal import print_results
from sciworld_lib.sweep.controls import holding
from sciworld_lib.sweep.inspection.access import HOST
from sciworld_lib.sweep.inspection.server import Server
from sciworld_lib.sweep.inspection.site import Site
from sciworld_lib.sweep.inspection.survey import Surveyor
from sciworld_lib.sweep.lookup import present_sweep
from sciworld_lib.sweep.storage import results_problem
from sciworld_lib.text import say


def sw_report(
    configfile: selection.Configfile = None,
    output: Annotated[Path | None, typer.Option(help="Write them here, and not to results_dir.")] = None,
) -> None:
    sweep = _with_writable_results(present_sweep(configfile), output)
    data = DataFolder(sweep.records_dir)
    # Someone else's sweep is only read, so there is no lease to take.
    with nullcontext() if why_unwritable(data.sweep) else holding(data):
        print_results(refresh(sweep), sweep.results_dir, summaries(sweep))


def sw_inspect(
    configfile: selection.Configfile = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Listen on this port. 0 takes a free one.")
    ] = 8765,
) -> None:
    with closing(Site(Surveyor(configfile))) as site:
        try:
            server = Server(site, port)
        except OSError as error:
            problem = f"Port {port} can't be used ({error.strerror})"
            raise UserError(f"{problem}. Give another with --port.") from None
        with server:
            tunnel = f"{server.server_port}:{HOST}:{server.server_port}"
            print(f"The report is at {server.address} until Ctrl-C.")
            print(f"From another machine, first run: ssh -L {tunnel} {socket.gethostname()}", flush=True)
            if not server.access.checks_accounts:
                say("This machine does not show whose a connection is, so keep the address to yourself.")
            server.serve_forever()


def _with_writable_results(sweep: Sweep, output: Path | None) -> Sweep:
    """Gives it a `results_dir` that can be written: `output`, or its own, or else a new temporary folder."""
    if output:
        sweep = replace(sweep, results_dir=absolute(Path.cwd(), str(output)))
    if not (problem := results_problem(sweep)):
        return sweep
    refusal = f"The report can't go to {sweep.results_dir}: {problem}."
    if output:
        raise UserError(f"{refusal} Choose another --output.")
    folder = Path(tempfile.mkdtemp(prefix="sciworld-report-"))
    say(f"{refusal} It goes to {folder}, and --output names another place.")
    return replace(sweep, results_dir=folder)
