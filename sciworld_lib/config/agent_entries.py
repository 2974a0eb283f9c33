"""Checks the agents of a sweep file that fits the schema, and builds their typed form."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sciworld_lib.config import validation
from sciworld_lib.config.agent import DEFAULT_STRATEGY, MODEL_KEYS, Agent, Strategy
from sciworld_lib.config.credentials import is_secret
from sciworld_lib.config.keys import either, from_file, keys_of
from sciworld_lib.config.mcp_files import URL_LOGIN, server_problems
from sciworld_lib.config.plugins import CLIS, STRATEGIES, Plugin, Registry
from sciworld_lib.config.providers import CLOUDS, COMPATIBLE, KNOWN_PROVIDERS, cloud_problem
from sciworld_lib.config.validation import nearest, plugin_hint

Entry = dict[str, Any]

# These are about whole runs, so a reflector or a writer has none of them.
_KEYS_OF_A_RUN = ("strategy", "memory", "budget", "max_parallel")


def load_agent(label: str, entries: dict[str, Entry], project: Path) -> Agent:
    entry = entries[label]
    given = _strategy(entry)
    cli = CLIS[entry["cli"]]
    options = options_of(cli, entry, project)
    kind = STRATEGIES[given["name"]]
    if not kind.is_search:
        return from_file(Agent, entry, project, label=label, strategy=None, options=options)
    reflector = None
    if (named := given.get("reflector", label)) != label:
        name = named if isinstance(named, str) else f"{label}.strategy.reflector"
        reflector = helper(name, _reflector(entry, entries), project)
    strategy = Strategy(given["name"], options_of(kind, given, project), reflector)
    options = options if cli.has_options_in_a_search else {}
    return from_file(Agent, entry, project, label=label, strategy=strategy, options=options)


def helper(label: str, entry: Entry, project: Path) -> Agent:
    """Builds a reflector or a writer."""
    cli = CLIS[entry["cli"]]
    options = options_of(cli, entry, project) if cli.has_options_in_a_search else {}
    own = {name: value for name, value in entry.items() if name not in _KEYS_OF_A_RUN}
    return from_file(Agent, own, project, label=label, options=options)


def options_of(plugin: type[Plugin], entry: Entry, project: Path) -> dict[str, Any]:
    """Returns the fields of a plugin's `Options`, from the entry that names the plugin."""
    options = from_file(plugin.Options, _own_keys(plugin, entry), project)
    return {name: value for name, value in vars(options).items() if value is not None}


def _own_keys(plugin: type[Plugin], entry: Entry) -> Entry:
    own = {name: entry[name] for name in keys_of(plugin.Options) if name in entry}
    return validation.converted(own, plugin.Options) if own else {}


def option_problems(key: str, entry: Entry, registry: Registry[Any], name: str) -> Iterator[str]:
    """Checks the keys that belong to the plugin `name`, and refuses those of the registry's other plugins."""
    plugin = registry[name]
    inside = f"{key}." if key else ""
    others = {other for one in registry.values() for other in keys_of(one.Options)}
    for other in sorted(entry.keys() & others - keys_of(plugin.Options).keys()):
        yield f"{inside}{other} is set, but the {registry.noun} {name} takes no {other}. Remove it."
    if keys_of(plugin.Options):
        found = validation.problems(_own_keys(plugin, entry), section=plugin.Options)
        yield from (inside + problem for problem in found)


def problems(values: dict[str, Any]) -> Iterator[str]:
    entries = values["agents"]
    seen: dict[str, str] = {}
    for label, entry in entries.items():
        key = f"agents.{label}"
        cli = entry["cli"]
        if (twin := seen.setdefault(label.lower(), label)) != label:
            yield f"{key} and agents.{twin} would share a folder on some file systems. Rename one."
        yield from cli_problems(key, entry)
        yield from _strategy_problems(key, entry, values)
        if "budget" in entry and not (_has_model(entry) or _has_model(_reflector(entry, entries))):
            yield f"{key}.budget is {entry['budget']!r}, but cli {cli} takes no budget. Remove it."
        if "memory" in entry and CLIS[cli].is_control:
            yield f"{key}.memory is {entry['memory']!r}, but cli {cli} reads no prompt. Remove it."


def helper_problems(key: str, entry: Entry) -> Iterator[str]:
    """Checks a reflector or a writer that is no agent of the sweep."""
    yield from cli_problems(key, entry)
    cli = CLIS[entry["cli"]]
    refused = _KEYS_OF_A_RUN if cli.has_options_in_a_search else (*_KEYS_OF_A_RUN, *keys_of(cli.Options))
    for other in filter(entry.__contains__, refused):
        yield f"{key}.{other} is set, but an agent without runs of its own has no {other}. Remove it."


def cli_problems(key: str, entry: Entry) -> Iterator[str]:
    """Checks that an agent asks for nothing that its CLI can't do, and that it holds no secret."""
    cli = CLIS[entry["cli"]]
    key_problems = list(_key_problems(key, entry))
    yield from key_problems
    options = {} if key_problems else options_of(cli, entry, Path())
    agent = from_file(Agent, entry, Path(), label=key, strategy=None, options=options)
    yield from model_problems(key, agent)
    yield from cli.problems(key, agent)
    for index, skill in enumerate(entry.get("skills", ())):
        yield from _skill_problems(f"{key}.skills[{index}]", skill)
    for label, server in entry.get("mcp", {}).items():
        yield from server_problems(f"{key}.mcp.{label}", server)
    for variable in filter(is_secret, _literal_env(agent)):
        yield (
            f"{key}.env.{variable} looks like a secret, and env is stored. "
            "Put it in .env and name it in passthrough_env."
        )


def _literal_env(agent: Agent) -> list[str]:
    """Lists the variables of an agent's `env`, but for those that hold a placeholder of its CLI's."""
    forms = [form for name in agent.abilities.placeholders for form in (f"${{{name}}}", f"${name}")]
    return [name for name, value in agent.env.items() if not any(form in value for form in forms)]


def _key_problems(key: str, entry: Entry) -> Iterator[str]:
    name = entry["cli"]
    cli = CLIS[name]
    of_some_clis = {other for one in CLIS.values() for other in (*one.takes, *keys_of(one.Options))}
    refused = of_some_clis - {*cli.takes, *keys_of(cli.Options)}
    for other in filter(refused.__contains__, entry):
        yield f"{key}.{other} is {entry[other]!r}, but cli {name} takes no {other}. Remove it."
    # The keys of other CLIs have just been refused.
    allowed = {other: value for other, value in entry.items() if other not in refused}
    yield from option_problems(key, allowed, CLIS, name)
    if "model" in entry:
        return
    if cli.is_model_cli and not cli.runs_command:
        yield f"{key}.model is missing. Name one: a CLI's default changes with its version."
        return
    for other in filter(allowed.__contains__, MODEL_KEYS):
        # A CLI without the gateway is given its key.
        if other != "api_key_env" or not cli.is_model_cli:
            yield f"{key}.{other} is set, but {key}.model is missing. Name the model, or remove {other}."


def model_problems(key: str, agent: Agent) -> Iterator[str]:
    if problem := _provider_problem(key, agent):
        yield f"{key}.model is {agent.model!r}, {problem}"
    if (agent.max_output or 0) >= (agent.context_window or math.inf):
        yield f"{key}.max_output leaves no room for a prompt in its context_window. Lower it."
    if not agent.has_address:
        return
    if URL_LOGIN.match(agent.base_url or ""):
        yield f"{key}.base_url holds a login, which would be stored. Name a variable in api_key_env."
    for variable in _literal_env(agent):
        if variable.endswith("_BASE_URL"):
            yield f"{key} has both {'server' if agent.server else 'base_url'} and env.{variable}. Remove one."


def _provider_problem(key: str, agent: Agent) -> str | None:
    """Says, as the end of a sentence, why the model's name leads to no server that the CLI can use."""
    if agent.is_unmetered:
        return None
    found = agent.served
    if found.cloud:
        problem = cloud_problem(agent.cli, found)
        return problem and f"but {problem}"
    if not agent.model or agent.abilities.provider or "model" not in agent.abilities.takes:
        return None
    if not found.model or (not found.vendor and ("/" in agent.model or not agent.has_address)):
        return f"but {agent.cli} needs PROVIDER/MODEL, as anthropic/claude-opus-4-6."
    if found.api == COMPATIBLE and not agent.has_address:
        known = ", ".join((*KNOWN_PROVIDERS, *CLOUDS))
        return f"and {found.vendor} is none of {known}. Set {key}.base_url to its OpenAI-compatible address."
    return None


def _skill_problems(key: str, skill: str | dict[str, str]) -> Iterator[str]:
    if isinstance(skill, dict):
        if ("path" in skill) == ("git" in skill):
            yield f"{key} needs either path or git. Give it one of them."
        elif "path" in skill and "commit" in skill:
            yield f"{key} has both path and commit. A folder is pinned by its content: remove commit."
        skill = skill.get("git", "")
    if URL_LOGIN.match(skill):
        yield f"{key} holds a login, which would be stored. Use git's credential helper or SSH."


def _strategy_problems(key: str, entry: Entry, values: dict[str, Any]) -> Iterator[str]:
    given = _strategy(entry)
    name = given["name"]
    usable = list(STRATEGIES)
    if name not in usable:
        yield f"{key}.strategy is {name!r}. Expected {either(usable)}.{plugin_hint(name, STRATEGIES, usable)}"
        return
    kind = STRATEGIES[name]
    cli = CLIS[entry["cli"]]
    yield from option_problems(f"{key}.strategy", given, STRATEGIES, name)
    if kind.is_search and cli.is_papers_method:
        yield f"{key}.strategy is {name}, but cli {entry['cli']} only submits the paper's method. Remove it."
    if kind.is_search and not cli.has_options_in_a_search:
        for own in _own_keys(cli, entry):
            yield f"{key}.{own} is set, but in a search each turn is one trial. Set budget.run.turns instead."
    if "reflector" in given and not kind.has_reflector:
        yield f"{key}.strategy.reflector is set, but the strategy {name} takes no reflector. Remove it."
    if kind.has_reflector and values.get("budget", {}).get("run", {}).get("turns") == 1:
        yield f"budget.run.turns is 1, but the {name} of {key} needs one to plan and one to work. Raise it."
    yield from _reflector_problems(f"{key}.strategy.reflector", entry, values["agents"])


def _reflector_problems(key: str, entry: Entry, entries: dict[str, Entry]) -> Iterator[str]:
    given = _strategy(entry).get("reflector")
    if isinstance(given, str) and given not in entries:
        yield f"{key} is {given!r}, which is no agent's label.{nearest(given, entries)}"
    reflector = _reflector(entry, entries)
    if reflector and CLIS[reflector["cli"]].is_papers_method:
        yield f"{key} has cli {reflector['cli']}, which can't plan. Name another."
    if isinstance(given, dict):
        yield from helper_problems(key, given)


def _has_model(entry: Entry) -> bool:
    return "cli" in entry and CLIS[entry["cli"]].is_metered(entry.get("model"))


def _strategy(entry: Entry) -> Entry:
    strategy = entry.get("strategy", DEFAULT_STRATEGY)
    return {"name": strategy} if isinstance(strategy, str) else dict(strategy)


def _reflector(entry: Entry, entries: dict[str, Entry]) -> Entry:
    """Returns the entry of an agent's reflector, which is empty if it names none."""
    given = _strategy(entry).get("reflector", {})
    return entries.get(given, {}) if isinstance(given, str) else dict(given)
