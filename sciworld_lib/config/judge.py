"""The sweep file's `judge` and `experiment_models`, which are asked besides the agents' own models."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from sciworld_lib.config.agent import Address, Agent, KeyVariable, Model, Price, Temperature, Tokens
from sciworld_lib.config.keys import Amount, Kind, Positive, key

# The gateway asks these models as it would that of a user's own program.
_CLI = "command"


@dataclass(frozen=True, kw_only=True)
class _Access:
    """Holds the keys that say where a model is, and what it costs."""

    base_url: Address | None = key("Another server. `${NAME}` in it is read when a job starts.", None)
    api_key_env: KeyVariable | None = key("The variable that holds the key.", None, usual="the provider's")
    price: Annotated[dict[str, float], Kind(written=lambda: Price)] | None = key(
        "What the model costs.", None, usual="the list price"
    )

    def as_agent(self, label: str, model: str) -> Agent:
        return Agent(
            label, _CLI, model, base_url=self.base_url, api_key_env=self.api_key_env, price=self.price
        )


@dataclass(frozen=True, kw_only=True)
class Judge(_Access):
    """The model that labels claims and assesses rubrics."""

    expected: ClassVar = "a model with its settings, such as {model: gpt-4.1}"

    model: Model = key("The model, as `PROVIDER/MODEL` or a name that tells its provider.")
    temperature: Temperature = key("The temperature of its requests. Some models take only 1.", 0.0)
    max_output: Tokens = key("The most tokens of one answer, with its reasoning.", 8000)
    usd: Amount = key("The dollars that it may spend on one run, and on the trial for one task.", 2.0)
    requests: Positive = key("The requests that it may answer for the same. A conclusion takes about 3.", 60)
    guides_search: bool = key("Let a search learn its candidates' scores from the judge.", False)

    @property
    def agent(self) -> Agent:
        return self.as_agent("judge", self.model)

    def problems(self) -> Iterator[str]:
        if self.agent.served.api == "google":
            yield (
                f"judge.model is {self.model!r}, but the judge speaks only OpenAI's and Anthropic's "
                "protocols. Write gemini/MODEL, and set judge.base_url to Google's OpenAI-compatible address."
            )


@dataclass(frozen=True, kw_only=True)
class ExperimentModel(_Access):
    """Says who answers when an experiment asks for a model by a name."""

    expected: ClassVar = "{} for the model of that name, or settings such as {model: gpt-4o-mini}"

    model: Model | None = key("The model that answers in its place.", None, usual="the one asked for")

    def agent_for(self, name: str, asked: str) -> Agent:
        """`name` is the entry's own, which may be a pattern."""
        return self.as_agent(f"experiment_models.{name}", self.model or asked)


def experiments_agent(models: dict[str, ExperimentModel] | None, label: str, model: str) -> Agent:
    """Returns the agent as which an experiment's request was priced, from the label that it had."""
    name = label.partition(".")[2]
    return (models or {}).get(name, ExperimentModel()).agent_for(name, model)


def about_the_judge(problem: str) -> str:
    """Rewords a problem with an agent's access to its model."""
    return problem.replace("agents.judge", "judge").replace("The agent judge", "The judge")


def restored_models(stored: dict[str, Any] | None) -> dict[str, ExperimentModel] | None:
    return None if stored is None else {name: ExperimentModel(**one) for name, one in stored.items()}
