"""The table of the commands of `sw`, and the Typer application that loads one when it is named."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from sciworld_lib import __version__, options
from sciworld_lib.config.plugins import Registry
from sciworld_lib.errors import UserError
from sciworld_lib.text import printable

# Each command has its module and its summary. The summary is here so that `sw --help` imports no module.
_OWN = {
    "init": ("init", "Store the settings for single runs. Without options, it asks for them."),
    "config": ("config", "Show or change the settings."),
    "build": ("init", "Build the image that single runs use."),
    "list": ("catalogue", "List the published environments, the most complete first."),
    "select": ("catalogue", "Fetch a paper's source. Without an id, pick one from the catalogue."),
    "info": ("catalogue", "Show what a fetched paper is about."),
    "research": ("research", "Start one agent on one paper, detached from this terminal."),
    "status": ("status", "Show the single runs, and those of the last sweep started from here."),
    "logs": ("status", "Print a run's log."),
    "evaluate": ("evaluate", "Compare a run's scores with the paper's, and give its FNI."),
    "new": ("sweep", "Lay out a project for sweeps, with an example that runs as it is."),
    "sweep": ("sweep", "Run a sweep, or carry it on, and print its table."),
    "stop": ("stop", "Stop some runs, or the whole sweep. Running the sweep again carries them on."),
    "resume": ("stop", "Have the controller start stopped runs again, while the sweep is still running."),
    "redo": ("redo", "Archive runs, so that the sweep starts them afresh and pays for them again."),
    "rename": ("redo", "Give an agent's runs another label, so that none is paid for again."),
    "tell": ("stop", "Give a run's agent a message as it works. The run is then flagged `steered`."),
    "attach": ("attach", "Watch a run live, and type messages to its agent. Leaving never stops the run."),
    "import": ("import_run", "Copy a run of sw 0.3 into a sweep, and measure it again."),
    "plan": ("plan", "Show what a sweep can cost and detect, or choose its papers for a budget."),
    "doctor": ("doctor", "Find what would stop a sweep here, and say how to mend it."),
    "clean": ("clean", "Drop the workspaces of final runs. Their snapshots stay."),
    "restore": ("clean", "Bring the workspaces of final runs back from their snapshots."),
    "check": ("check", "Tell whether environments are sound, before any money is spent on them."),
    "report": ("report", "Write the tables and the report again from the records. No run starts."),
    "inspect": ("report", "Serve the report on this machine, also while the sweep runs."),
    "calibrate": ("scores", "Compute and freeze coefficients for the papers that lack sound ones."),
    "rescore": ("scores", "Measure frozen runs again on this machine, and add the result beside the first."),
    "dismiss": ("scores", "Overrule the audit of a run whose findings you have read and found innocent."),
    "skills": ("skills", "List, try, add and remove an agent's skills."),
    "mcp": ("mcp", "List, try, add and remove an agent's MCP servers."),
    "export": ("sharing", "Write the trajectories in ATIF, and a bundle that another lab can verify."),
    "verify": ("sharing", "Check an export: its checksums, its tables and its scores, measured again."),
    "merge": ("sharing", "Bring the final runs of another sweep, or of an export, into this one."),
    "memory": ("memory", "Carry lessons from one sweep to the next."),
}
_ALIASES = {"eval": "evaluate"}
# To these commands, an unknown option such as --nv or one of Snakemake's is an argument.
_TAKE_ANY_OPTION = ("config", "sweep", "check")
# An entry point names a function that Typer can read, and its docstring is the summary. `sw --help` imports
# its module, which should therefore leave slow imports to the function.
_PLUGINS = Registry[Callable[..., None]]("sciworld.commands", "command")


def _summary(name: str) -> str | None:
    return _OWN[name][1] if name in _OWN else inspect.getdoc(_PLUGINS[name])


def load_command(name: str) -> Any:
    """Imports a command, and returns it with its arguments and options."""
    name = _ALIASES.get(name, name)
    if name in _OWN:
        found = pkgutil.resolve_name(f"{__package__}.{_OWN[name][0]}:sw_{name}")
    else:
        found = _PLUGINS[name]
    parent = typer.Typer(rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        parent.add_typer(found, name=name, help=_summary(name))
    else:
        settings = {"ignore_unknown_options": name in _TAKE_ANY_OPTION}
        parent.command(name, help=_summary(name), context_settings=settings)(options.as_command(found))
    return typer.main.get_group(parent).commands[name]


class _Commands(TyperGroup):
    """Lists the commands by their summaries alone, and loads the one that is to run."""

    def list_commands(self, ctx: Any) -> list[str]:
        # Going through the registry leaves a broken plugin out, so that it stops no other command.
        for name in (*_OWN, *_PLUGINS):
            self.add_command(TyperCommand(name, help=_summary(name)))
        return super().list_commands(ctx)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name = args[0]
        # Looking for plugins takes a moment, which our own commands are spared.
        if name in _OWN or name in _ALIASES or name in _PLUGINS:
            return name, load_command(name), args[1:]
        # Typer refuses the name, and suggests the nearest of those that are listed.
        self.list_commands(ctx)
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_Commands,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _sw(
    context: typer.Context,
    org: options.Org = None,
    verbose: options.Verbose = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Benchmark AI scientists on research environments built from papers."""
    options.apply_common(org=org, verbose=verbose)
    if version or not context.invoked_subcommand:
        print(f"sciworld {__version__}" if version else context.get_help())
        raise typer.Exit


def run(words: list[str]) -> None:
    # In `sw config set container_args -v /data:/data`, the -v is the runtime's and not ours.
    sets_arguments = words[:3] in (["config", "set", "container_args"], ["config", "set", "container-args"])
    if sets_arguments and words[3:4] != ["--"]:
        words.insert(3, "--")
    try:
        app(words)
    except UserError as error:
        sys.exit(f"Error: {printable(str(error))}")
