"""An agent of the sweep file, with its strategy, its memory and the price of its model."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from sciworld_lib.config import plugins
from sciworld_lib.config.budget import Cap
from sciworld_lib.config.equipment import Server, Servers, Skill, Skills
from sciworld_lib.config.keys import (
    Arguments,
    Kind,
    Name,
    Positive,
    Seconds,
    absolute,
    key,
    keys_of,
    number,
    texts_by_name,
    whole,
)
from sciworld_lib.config.plugins import CLIS, STRATEGIES
from sciworld_lib.config.providers import Served, names_a_server, served

DEFAULT_STRATEGY = "single"
USUAL_OUTPUT = 32_000

# A reflector or a writer is written so. `agent_entries.py` reads it.
LabelOrAgent = Kind(
    "an agent's label, or its settings, such as {cli: codex, model: gpt-5.5}", written=lambda: str | Agent
)


@dataclass(frozen=True)
class Strategy:
    """A search. `options` has the fields of its policy's `Options`."""

    expected: ClassVar = "a strategy's name, or one with its settings, such as {name: tree, selection: uct}"

    name: Annotated[str, STRATEGIES.kind()] = key("The strategy.")
    options: dict[str, Any] = field(default_factory=dict)
    reflector: Annotated["Agent | None", LabelOrAgent] = key(
        "For `tree`: the agent that writes the plans.", None, usual="the agent itself"
    )

    @staticmethod
    def more_keys() -> list[type]:
        return [strategy.Options for strategy in STRATEGIES.values()]

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        """Reads the stored form. In pins and in earlier releases, the options stand beside the name."""
        options = stored.get("options")
        if options is None:
            own = [one.field for one in keys_of(STRATEGIES[stored["name"]].Options).values()]
            options = {name: stored[name] for name in own if name in stored}
        reflector = stored.get("reflector")
        return cls(stored["name"], options, reflector and Agent.restore(reflector))

    @property
    def settings(self) -> dict[str, Any]:
        """Returns its name and options, as a run pins them."""
        return {"name": self.name} | self.options


@dataclass(frozen=True)
class Memory:
    """A file of lessons. The call that plans gives it its `digest`."""

    path: str
    digest: str | None = None


_Rate = Annotated[float, number("dollars per million tokens, such as 0.3", minimum=0)]


@dataclass(frozen=True)
class Price:
    """Describes the keys of an agent's `price`."""

    expected: ClassVar = "dollars per million tokens, such as {input: 3, output: 15, cache_read: 0.3}"

    input: _Rate = key("The price of input tokens.")
    output: _Rate = key("The price of output tokens.")
    cache_read: _Rate | None = key("The price of input that was read from the cache.", None)
    cache_write: _Rate | None = key("The price of input that was written to the cache.", None)


Model = Annotated[str, Kind("a model's name, such as claude-opus-4-6", pattern=r"^[^-\s]\S*$")]
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_AgentEnv = Annotated[
    dict[str, str], texts_by_name('variables that are no secret, such as {CLAUDE_CODE_MAX_RETRIES: "3"}')
]
_Dollars = Annotated[
    float, Kind(written=lambda: Cap, read=lambda cap, _: cap["usd"], write=lambda usd: {"usd": usd})
]
Address = Annotated[
    str,
    Kind(
        "an address, such as http://gpu-node:8000/v1 or http://${SERVER}/v1",
        pattern=r"^(https?://|(?=\$\{))([^\s$]|\$\{[A-Za-z_]\w*\})+$(?!\n)",
    ),
]
KeyVariable = Annotated[
    str,
    Kind("the name of the variable that holds the key, such as LAB_API_KEY", pattern="^[A-Z_][A-Z0-9_]*$"),
]
_Window = Annotated[int, whole("a whole number of tokens from 1024, such as 32768", minimum=1024)]
Tokens = Annotated[int, whole("a whole number of tokens, such as 4096", minimum=1)]
Temperature = Annotated[float, number("a number from 0 to 2", minimum=0, maximum=2)]
_Lessons = Annotated[
    Memory,
    Kind(
        "the path of a file from sw memory collect",
        written=lambda: str,
        read=lambda path, project: Memory(str(absolute(project, path))),
        write=lambda memory: memory.path,
        minLength=1,
    ),
]
# An agent has these keys only together with a `model`.
MODEL_KEYS = (
    *("model", "price", "server", "base_url", "api_key_env", "web_search"),
    *("context_window", "max_output", "temperature", "request_timeout"),
)


@dataclass(frozen=True)
class Agent:
    """A label for a CLI, a model and their settings. `options` has the fields of its CLI's `Options`."""

    expected: ClassVar = "an agent's settings, such as {cli: codex, model: gpt-5.5}"

    label: str
    cli: Annotated[str, CLIS.kind()] = key("A model CLI, your own `command` or `acp` agent, or a control.")
    model: Model | None = key(
        "The model. A model CLI needs it, since its default changes with its version. For one that speaks to "
        "any provider, `command` and `acp`, it is `PROVIDER/MODEL` or a name that tells its provider.",
        None,
    )
    effort: _Effort | None = key("How hard the model thinks, where the CLI can set that.", None)
    command: Arguments = key("The program and its arguments.", [])
    env: _AgentEnv = key("Its variables. They are stored, so a name that looks like a secret is refused.", {})
    price: Annotated[dict[str, float], Kind(written=lambda: Price)] | None = key(
        "What its model costs.", None, usual="the list price"
    )
    usd: _Dollars | None = key("A cap on all runs of this agent, if it has a model.", None, name="budget")
    max_parallel: Positive | None = key("The most runs of this agent that work at once.", None)
    server: Name | None = key("The entry of `servers` that serves its model.", None)
    base_url: Address | None = key("Another server. `${NAME}` in it is read when a job starts.", None)
    api_key_env: KeyVariable | None = key("The variable that holds the key.", None, usual="the provider's")
    context_window: _Window | None = key("The tokens that its server holds.", None)
    max_output: Tokens | None = key(
        "The most tokens of one answer.", None, usual="a quarter of `context_window`, up to 32,000"
    )
    temperature: Temperature | None = key("The temperature of its requests.", None)
    request_timeout: Seconds | None = key(
        "How long its server may be silent in a request.", None, usual="`recovery.idle`"
    )
    web_search: bool = key("Turn the CLI's web tools on, and the provider's.", False, only_if_set=True)
    skills: Skills = key("The skills that the CLI is given.", [])
    mcp: Servers = key("The MCP servers that the CLI is given.", {})
    strategy: Annotated[Strategy | None, Kind(Strategy.expected, written=lambda: str | Strategy)] = key(
        "How the main phase spends its budget: in one conversation, or in a search. `paper` has none.",
        None,
        usual=f"`{DEFAULT_STRATEGY}`",
    )
    memory: _Lessons | None = key("A file of lessons from earlier runs. The controls have none.", None)
    options: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def more_keys() -> list[type]:
        return [cli.Options for cli in CLIS.values()]

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        """Reads the stored form. Earlier releases had the tuner's option among the fields."""
        values = dict(stored)
        if trials := values.pop("trials", None):
            values["options"] = {"trials": trials}
        values["skills"] = [Skill(**skill) for skill in stored.get("skills", ())]
        values["mcp"] = {name: Server(**server) for name, server in stored.get("mcp", {}).items()}
        values["strategy"] = stored.get("strategy") and Strategy.restore(stored["strategy"])
        values["memory"] = stored.get("memory") and Memory(**stored["memory"])
        return cls(**values)

    @property
    def abilities(self) -> type[plugins.Cli]:
        return plugins.abilities_of(self.cli)

    @property
    def reflector(self) -> "Agent":
        return (self.strategy and self.strategy.reflector) or self

    @property
    def members(self) -> list["Agent"]:
        """Returns the agents that work in its runs."""
        return [self] if self.reflector is self else [self, self.reflector]

    @property
    def is_paid(self) -> bool:
        return any(member.has_model or member.is_cli for member in self.members)

    @property
    def is_free(self) -> bool:
        """Tells whether its own requests cost no dollars, since the sweep serves them and sets no price."""
        return bool(self.server) and not any((self.price or {}).values())

    @property
    def costs_dollars(self) -> bool:
        return any((member.has_model or member.is_cli) and not member.is_free for member in self.members)

    @property
    def runs_for_free(self) -> bool:
        """Tells whether its runs ask models and yet no cap on dollars would ever end one."""
        return self.is_paid and not self.costs_dollars

    @property
    def servers(self) -> set[str]:
        """Returns the entries of `servers` that its runs use."""
        return {member.server for member in self.members if member.server}

    @property
    def has_address(self) -> bool:
        """Tells whether its keys name another server than its provider's."""
        return bool(self.base_url or self.server)

    @property
    def served(self) -> Served:
        return served(self.cli, self.model, has_base_url=self.has_address or names_a_server(self.env))

    @property
    def output_limit(self) -> int | None:
        """Returns the most tokens of one answer. A CLI's own default can be nearly all of a small window."""
        by_window = self.context_window and min(self.context_window // 4, USUAL_OUTPUT)
        return self.max_output or by_window

    @property
    def is_control(self) -> bool:
        return all(member.abilities.is_control for member in self.members)

    @property
    def only_answers(self) -> bool:
        return self.abilities.only_answers

    @property
    def is_for_comparison(self) -> bool:
        """Tells whether the tables mark it as a control. One that only answers still has a model to pay."""
        return self.is_control or self.only_answers

    @property
    def has_model(self) -> bool:
        """Tells whether its requests go through the gateway."""
        return self.abilities.is_metered(self.model)

    @property
    def is_unmetered(self) -> bool:
        """Tells whether it is a CLI that holds its own key, and asks its model without the gateway."""
        return self.is_cli and not self.has_model

    @property
    def is_cli(self) -> bool:
        return self.abilities.is_model_cli
