"""Finds plugins by their entry points, ours too, and says what a CLI, backend or strategy can declare.

The declarations are here, below the code that acts on them, so that every package can ask for an ability
and none has to know a name. `Adapter`, `Sandbox` and `Policy` add the behaviour.
"""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from sciworld_lib.config.keys import Kind, NoOptions
from sciworld_lib.errors import UserError

if TYPE_CHECKING:
    from sciworld_lib.config.agent import Agent

_Plugin = TypeVar("_Plugin")
# Ours have lower ranks, so that they come first, and in an order that no installer can change.
USUAL_RANK = 100
# For each group, this has the `module:attribute` of each name as the controller found it.
_stored: dict[str, dict[str, str]] = {}
_imported = cache(pkgutil.resolve_name)


@dataclass(frozen=True, eq=False)
class Registry(Mapping[str, _Plugin]):
    """Holds the plugins of one group. A plugin's module is imported only when the plugin is asked for."""

    group: str
    noun: str = "plugin"

    def names(self) -> list[str]:
        """Returns the installed names, without importing anything."""
        return list(_stored.get(self.group) or addresses().get(self.group, {}))

    def __contains__(self, name: object) -> bool:
        return name in self.names()

    def __getitem__(self, name: str) -> _Plugin:
        plugin: _Plugin
        if self.group in _stored:
            try:
                plugin = _imported(_stored[self.group][name])
            except Exception:
                # An upgrade may have moved it since the sweep was stored, so what is installed decides.
                _stored.pop(self.group, None)
            else:
                return plugin
        if name not in self:
            raise UserError(
                f"The {self.noun} {name!r} is not installed. Install the package that adds it, "
                f"or use one of {', '.join(self)}."
            )
        address = addresses()[self.group][name]
        try:
            plugin = _imported(address)
        except Exception as error:
            raise UserError(
                f"The {self.noun} {name!r} can't be loaded from {address}: {error!r}. Mend its package."
            ) from error
        return plugin

    def __iter__(self) -> Iterator[str]:
        """Yields the names by the plugins' `rank`. A broken plugin stops only a sweep that names it."""
        ranks = {}
        for name in sorted(self.names()):
            with suppress(UserError):
                ranks[name] = rank_of(self[name])
        return iter(sorted(ranks, key=ranks.__getitem__))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def kind(self, names: Callable[[], Iterable[str]] | None = None) -> Kind:
        """Returns the kind of a key that names one of these plugins, or one of `names`."""
        return Kind(written=lambda: Literal[tuple(names() if names else self)], plugins=self.group)


def rank_of(plugin: object) -> int:
    return int(getattr(plugin, "__dict__", {}).get("rank", USUAL_RANK))


@cache
def addresses() -> dict[str, dict[str, str]]:
    """Looks through the installed packages, and returns each group's `module:attribute` of each name."""
    from importlib.metadata import entry_points

    installed = entry_points()
    groups = sorted(group for group in installed.groups if group.startswith("sciworld."))
    return {group: {point.name: point.value for point in installed.select(group=group)} for group in groups}


def use_addresses(stored: dict[str, dict[str, str]]) -> None:
    """Takes the addresses that the controller found, which spares a job the search."""
    _stored.update(stored)


class Plugin:
    """Holds what every CLI, backend, strategy and format declares."""

    # This dataclass has its own keys, as fields made with `key`. Their values must be plain JSON.
    Options: ClassVar[Any] = NoOptions
    rank: ClassVar[int] = USUAL_RANK  # A subclass doesn't inherit it.


class Cli(Plugin):
    """Declares what a value of an agent's `cli` can do, and how it is installed."""

    # Of the keys that only some agents have, such as `model`, `effort` and `skills`, it takes these.
    takes: ClassVar[tuple[str, ...]] = ()
    has_options_in_a_search: ClassVar[bool] = True
    # A model CLI keeps a conversation, and its crash is not the agent's. A program begins anew each turn.
    is_model_cli: ClassVar[bool] = False
    is_users_program: ClassVar[bool] = False  # It runs the agent's `command`, which may start any CLI.
    runs_command: ClassVar[bool] = False  # It is a model CLI, and the agent's `command` starts it.
    placeholders: ClassVar[tuple[str, ...]] = ()  # In the agent's `env`, it fills ${NAME} in for these.
    is_control: ClassVar[bool] = False  # It reads no prompt and costs nothing.
    only_answers: ClassVar[bool] = False  # It is a control whose model answers a judged task from memory.
    is_papers_method: ClassVar[bool] = False  # It only submits the paper's own method.

    provider: ClassVar[str] = ""  # It speaks only this provider's API. Otherwise models are PROVIDER/MODEL.
    reads_cloud_names: ClassVar[bool] = False  # It knows a model by Bedrock's and Vertex's names too.
    # It is or may start Claude Code, which needs settings on a cloud.
    runs_claude_code: ClassVar[bool] = False
    key_variables: ClassVar[tuple[str, ...]] = ()  # It signs in with these, not with the provider's usual.
    login: ClassVar[type[Any] | None] = None  # This `Login` finds the user's subscription.
    cloud_switches: ClassVar[tuple[str, ...]] = ()  # These variables send its requests to a cloud.
    search_key: ClassVar[str] = ""  # Its web search needs this variable.
    search_hosts: ClassVar[tuple[str, ...]] = ()  # It searches there, unless the provider searches for it.
    first_prompt: ClassVar[int] = 0  # Its first request on a small task has about so many tokens.

    program: ClassVar[str | None] = None  # This must be on PATH, and its `--version` is recorded.
    # These point it to a folder for its state. Without them even `--version` leaves files in the workspace.
    state_variables: ClassVar[tuple[str, ...]] = ()
    version_env: ClassVar[dict[str, str]] = {}  # Its `--version` gets these variables.
    installation: ClassVar[str] = ""  # These shell commands install it in an image; see images/installers.sh.
    version: ClassVar[str] = ""  # This NAME=VERSION is set for them.
    is_in_default_image: ClassVar[bool] = False  # envs/agent.def installs it.

    @classmethod
    def problems(cls, key: str, agent: "Agent") -> Iterable[str]:
        """Yields a message for each setting that it can't honour. `key` is where the agent stands."""
        return ()

    @classmethod
    def is_metered(cls, model: str | None) -> bool:
        """Tells whether an agent with this `model` asks it through the gateway."""
        return bool(model) or cls.is_model_cli

    @classmethod
    def model_hosts(cls, agent: "Agent") -> tuple[str, ...]:
        """Returns the hosts at which it asks its model, where the gateway can't meter it."""
        return ()


class Backend(Plugin):
    """Declares what a value of `backend` can do."""

    is_container: ClassVar[bool]  # Its commands have a system of their own.
    has_image: ClassVar[bool]  # Its programs, and so the packages built on them, are not the host's.
    remaps_paths: ClassVar[bool]  # The workspace is /home/user wherever it lies, and a task's paths exist.
    is_engine: ClassVar[bool] = False  # Its images are tags, not files.


class Search(Plugin):
    """Declares what a value of an agent's `strategy` needs."""

    is_search: ClassVar[bool] = True  # Otherwise the agent has one conversation, and there are no moves.
    has_reflector: ClassVar[bool] = False  # Some of its moves write plans.


CLIS: Registry[type[Cli]] = Registry("sciworld.agents", "CLI")
BACKEND_ABILITIES: Registry[type[Backend]] = Registry("sciworld.backends", "backend")
STRATEGIES: Registry[type[Search]] = Registry("sciworld.strategies", "strategy")
# Each is the dataclass of a top-level key that an extra owns.
SECTIONS: Registry[Any] = Registry("sciworld.sections", "key")


def abilities_of(cli: str) -> type[Cli]:
    """Returns what a CLI declares. A record may name one that is not installed, which declares nothing."""
    return CLIS[cli] if cli in CLIS else Cli  # noqa: SIM401


def has_known_usage(cli: str | None, model: str | None) -> bool:
    """Tells whether the harness knows an agent's tokens. It can't see those that pass the gateway by."""
    abilities = abilities_of(cli or "")
    return abilities.is_metered(model) or not (abilities.is_users_program or abilities.is_model_cli)


def model_clis() -> list[str]:
    """Returns the CLIs that need only a name and a model, and that an image can hold."""
    return [name for name, cli in CLIS.items() if cli.is_model_cli and not cli.runs_command]


def default_clis() -> tuple[str, ...]:
    """Returns the CLIs that the default image holds."""
    return tuple(name for name, cli in CLIS.items() if cli.is_in_default_image)


def runtimes() -> list[str]:
    """Returns the backends that run an image. Each is named after its program."""
    return [name for name, backend in BACKEND_ABILITIES.items() if backend.has_image]


def is_engine(backend: str) -> bool:
    return BACKEND_ABILITIES[backend].is_engine
