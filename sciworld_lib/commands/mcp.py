"""`sw mcp`, which lists, tries, adds and removes the MCP servers of the sweep file's agents."""

import json
import shlex
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from sciworld_lib import options
from sciworld_lib.agents.access import Credentials, agents_hosts
from sciworld_lib.agents.equipment import bridge_to
from sciworld_lib.cluster import site
from sciworld_lib.commands.doctor import machine
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.credentials import variables
from sciworld_lib.config.mcp_files import key_of_the_servers, plain_name
from sciworld_lib.config.mcp_snippets import Redactor, is_command, servers_in
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.gateway.providers import every_key
from sciworld_lib.report.terminal import print_table
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sweep import preflight
from sciworld_lib.sweep.channel.supervision import leaks
from sciworld_lib.sweep.edits import SweepEdit
from sciworld_lib.text import count, one_line, say, some

sw_mcp = typer.Typer(no_args_is_help=True)


@sw_mcp.command("list")
@options.as_command
def list_servers(
    agent: options.AgentsShown = None, configfile: options.Configfile = None, as_json: options.Json = False
) -> None:
    """List each agent's MCP servers."""
    edit = SweepEdit(configfile)
    rows = [
        {"agent": label, "name": name} | asdict(server)
        for label in edit.labels(agent, "mcp")
        for name, server in edit.sweep.agents[label].mcp.items()
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        cells = (
            [
                row["agent"],
                row["name"],
                row["transport"],
                " ".join(row["tools"]),
                row["url"] or shlex.join(row["command"]),
            ]
            for row in rows
        )
        print_table(["agent", "server", "transport", "tools", "command or URL"], cells, 5)
    else:
        print("No agent has an MCP server. Add one with `sw mcp add`.")


@sw_mcp.command("try")
@options.as_command
def try_servers(
    name: Annotated[str | None, typer.Argument(help="Try only this server.")] = None,
    agent: options.AgentsShown = None,
    paper: Annotated[
        str | None, typer.Option(help="Take this paper's `network`. The default is the first paper's.")
    ] = None,
    configfile: options.Configfile = None,
) -> None:
    """Start each server in a sandbox as a run would, and list its tools. No model is asked."""
    edit = SweepEdit(configfile)
    sweep = edit.sweep
    agents = [sweep.agents[label] for label in edit.labels(agent, "mcp")]
    wanted = [(one, own) for one in agents for own in one.mcp if not name or own == plain_name(name)]
    if not wanted:
        raise UserError(f"No agent has the MCP server {name}." if name else "No agent has an MCP server.")
    if paper and paper not in sweep.papers:
        raise UserError(f"{edit.name} has no paper {paper}. It has {some(list(sweep.papers))}.")
    site.enter(sweep)
    if not machine.can_start_sandbox(sweep):
        raise UserError("The container's runtime or image is not here. `sw check` builds the image.")
    if problem := preflight.confinement_problem(sweep) or next(leaks(sweep), None):
        raise UserError(problem)
    chosen = sweep.papers[paper or next(iter(sweep.papers))]
    outcomes = [_try(sweep, chosen, one, own) for one, own in wanted]
    raise typer.Exit(not all(outcomes))


def _try(sweep: Sweep, paper: Paper, agent: Agent, name: str) -> bool:
    """Prints a server's tools or why it has none, and tells whether it worked."""
    server = agent.mcp[name]
    tools, failure = _tools(sweep, paper, agent, name)
    offered = [tool for tool in tools if any(fnmatchcase(tool, pattern) for pattern in server.tools)]
    if failure:
        print(f"{name} of {agent.label} fails: {one_line(failure, 1000)}")
    else:
        print(f"{name} of {agent.label} has {count(len(tools), 'tool')}, and offers {len(offered)}.")
    if tools:
        rows = (
            [tool, "yes" if tool in offered else "no", one_line(text, 100)] for tool, text in tools.items()
        )
        print_table(["tool", "offered", "description"], rows, 3)
    return not failure


def _tools(sweep: Sweep, paper: Paper, agent: Agent, name: str) -> tuple[dict[str, str], str]:
    """Asks a server through its bridge. Returns its tools with their descriptions, and any failure."""
    server = agent.mcp[name]
    if unset := [one for one in server.variables if one not in variables(sweep.project)]:
        return {}, f"it needs {unset[0]}, which is not set. Export it, or put it in .env."
    credentials = Credentials.find(sweep, agent)
    with machine.trial_sandbox(sweep) as empty:
        sandbox = replace(empty, paper=replace(paper, gpus=0), mask=credentials.mask)
        bridge = bridge_to(name, server, sandbox)
        own = {variable: credentials.for_tools[variable] for variable in bridge.variables}
        command = Command(
            [*bridge.argv, "--list"],
            credentials.passed_through | own | agent.env,
            host_files=tuple(bridge.files),
            programs=tuple(server.command[:1]),
            with_cli_state=True,
            hosts=agents_hosts(sandbox, agent, credentials),
        )
        with sandbox.start(command) as process:
            lines = [line.text for line in process.lines() if line and not line.is_stderr]
        tools = dict(json.loads(line) for line in lines if line.startswith('["'))
        mend = credentials.mask.text(process.attendants.mend(paper.hosts))
    if not process.status:
        return tools, ""
    return tools, "; ".join(filter(None, [process.last_words or f"exit status {process.status}", mend]))


class _PastedCommand(TyperCommand):
    """Takes a whole pasted `claude mcp add` line, and keeps a server's options apart from ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        with_value = {flag for one in self.params if not getattr(one, "is_flag", True) for flag in one.opts}
        ours = {flag for one in self.params for flag in one.opts if flag.startswith("-")}
        words = _without_program(args)
        positions = [
            index
            for index, word in enumerate(words)
            if not word.startswith("-")
            and "=" not in word
            and (not index or words[index - 1] not in with_value)
        ]
        if len(positions) > 1 and "--" not in words[: positions[1]] and is_command(words[positions[1]]):
            start = positions[1]
            if doubtful := [word for word in words[start:] if word.partition("=")[0] in ours]:
                raise UserError(f"{doubtful[0]} may be meant for the server or for sw. End with -- COMMAND.")
            if "--" not in words:
                words.insert(start, "--")
        return super().parse_args(ctx, words)


def _without_program(args: list[str]) -> list[str]:
    """Drops the words `claude mcp add`, whether the line stands in quotes or not."""
    ours = args[: args.index("--")] if "--" in args else args
    for index, word in enumerate(ours):
        if word.split()[1:3] in (["mcp", "add"], ["mcp", "add-json"]):
            try:
                pasted = shlex.split(word.replace("\\\n", " "))[3:]
            except ValueError as error:
                raise UserError(f"The pasted line can't be read: {error}.") from None
            return [*args[:index], *args[index + 1 :], *pasted]
        if ours[index + 1 : index + 3] in (["mcp", "add"], ["mcp", "add-json"]):
            return [*args[:index], *args[index + 3 :]]
    return list(args)


@sw_mcp.command(cls=_PastedCommand)
@options.as_command
def add(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME] SERVER...",
            help="Give -- COMMAND, a URL, JSON, an .mcp.json, - for stdin, or a `claude mcp add` line.",
        ),
    ],
    transport: Annotated[
        Literal["stdio", "http", "sse"] | None, typer.Option("--transport", "-t", help="Reach it this way.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", help="Give it the variable NAME=VALUE. It can repeat.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", help="Send the header 'NAME: VALUE'. It can repeat.")
    ] = None,
    tool: Annotated[
        list[str] | None, typer.Option(help="Offer only this tool, by name or glob. It can repeat.")
    ] = None,
    # Pasted lines have this option, which says where Claude Code would store the server.
    scope: Annotated[str | None, typer.Option("--scope", "-s", hidden=True)] = None,
    agent: options.AgentsChanged = None,
    copy: options.NewLabel = None,
    configfile: options.Configfile = None,
) -> None:
    """Give an agent an MCP server in the sweep file. A secret is left out, and a variable named for it."""
    edit = SweepEdit(configfile)
    project = edit.sweep.project
    targets = edit.targets(agent, "mcp", copy)
    servers = servers_in(words, env or [], header or [], project)
    chosen = {key: value for key, value in {"transport": transport, "tools": tool}.items() if value}
    withheld: dict[str, str] = {}
    for name, server in servers.items():
        # A model's key must not reach a sandbox only because a server's variable has the same name.
        redactor = Redactor(name, project, {*every_key(), *withheld})
        entry = redactor.redacted(server | chosen)
        withheld |= dict.fromkeys(redactor.replaced.values(), name)
        for label, origin in targets.items():
            if name in edit.sweep.agents[origin].mcp:
                raise UserError(f"The agent {origin} already has a server {name}. Remove that first.")
            edit.add(_path_of_servers(edit, label), entry, name)
    edit.save()
    print(f"Added {some(list(servers))} to {some(list(targets))} in {edit.name}. `sw mcp try` starts it.")
    known = variables(project)
    for variable, name in withheld.items():
        mend = "" if variable in known else f" Put {variable}=THE_SECRET in .env."
        say(f"A secret of {name} was not stored, and ${{{variable}}} stands in its place.{mend}")


@sw_mcp.command()
@options.as_command
def remove(
    name: Annotated[str, typer.Argument(help="Name the server.")],
    agent: options.AgentsChanged = None,
    copy: options.NewLabel = None,
    configfile: options.Configfile = None,
) -> None:
    """Take an MCP server from an agent in the sweep file."""
    edit = SweepEdit(configfile)
    targets = edit.targets(agent, "mcp", copy)
    for label, origin in targets.items():
        path = _path_of_servers(edit, label)
        found = [key for key in edit.value(path) or () if plain_name(key) == plain_name(name)]
        if not found:
            own = some(list(edit.sweep.agents[origin].mcp)) or "none"
            raise UserError(f"The agent {origin} has no MCP server {name}. It has {own}.")
        edit.remove(path, found[0])
    edit.save()
    print(f"Removed {name} from {some(list(targets))} in {edit.name}.")


def _path_of_servers(edit: SweepEdit, label: str) -> list[str]:
    """Finds an agent's servers, which may have been pasted with the keys of an .mcp.json."""
    path = ["agents", label, "mcpServers" if "mcpServers" in edit.value(["agents", label]) else "mcp"]
    servers = edit.value(path)
    if isinstance(servers, str):
        raise UserError(
            f"Nothing was changed. The agent's servers are in {servers}, which other programs may read too. "
            f"Edit that file, or remove `mcp` from the agent and run `sw mcp add {servers}`."
        )
    inner = key_of_the_servers(servers or {})
    return [*path, inner] if inner else path
