"""What every stage has: a copy of the frozen run, steps that are done once, and an agent to ask."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from sciworld_lib.agents.access import Credentials
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.config.run import Run
from sciworld_lib.errors import HarnessError
from sciworld_lib.extras.writeup.records import Histories, StageRecord
from sciworld_lib.extras.writeup.settings import Writeup
from sciworld_lib.extras.writeup.tex_installation import NoTex
from sciworld_lib.extras.writeup.typesetter import Typesetter
from sciworld_lib.files import guarded
from sciworld_lib.measure.snapshot import restore
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.state import EXECUTOR, State
from sciworld_lib.records.turns import COUNTED
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.tasks.home_paths import move_home
from sciworld_lib.tasks.sources.source import Source, evaluator
from sciworld_lib.tasks.workspace import is_emptied
from sciworld_lib.text import count, one_line

HERE = "writeup"  # This folder of a workspace has all that the stage is given and asked for.
EVIDENCE = f"{HERE}/evidence"
_PROMPTS = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("prompts")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
ID = re.compile(r"[a-z][a-z_]{0,29}")  # The agent gives each variant and each analysis one.
_SHOWN = 40
NOTHING = 1e-9  # This is a cap that allows nothing, since 0 would be no cap.


class Degraded(Exception):
    """The agent's work can't be used, and trying on would not help."""


class OutOfBudget(HarnessError):
    """A larger budget lets the stage go on."""


def prompt(name: str, /, **facts: Any) -> str:
    return _PROMPTS.get_template(f"{name}.md").render(facts).strip()


@dataclass
class Stage:
    """A stage at work. `run` has the writer as its agent, and the sandbox's sweep has the stage's budget."""

    name: str
    record: StageRecord
    attempt: Attempt
    run: Run
    frozen: State  # This is the state of the run itself.
    histories: Histories
    settings: Writeup
    sandbox: Sandbox
    credentials: Credentials

    @property
    def workspace(self) -> Path:
        return self.sandbox.workspace

    @property
    def source(self) -> Source:
        return Source(self.record.paper.source, self.sandbox.paper.submission)

    @property
    def steps(self) -> dict[str, Any]:
        return self.histories[self.name].steps

    @cached_property
    def tex(self) -> Typesetter | NoTex:
        """Returns the TeX that works on this node, or the reason why none does."""
        try:
            return Typesetter.find(self.sandbox, self.attempt.check)
        except NoTex as lack:
            return lack

    def once(self, name: str, do: Callable[[], Any]) -> Any:
        """Does a piece of work and journals its value, so that no later attempt does it again."""
        if name not in self.steps:
            value = json.loads(self.sandbox.mask.data(json.dumps(do()).encode()))
            self.attempt.append({"event": "step", "name": name, "value": value})
            self.steps[name] = value
        return self.steps[name]

    def unpack(self, workspace: Path) -> None:
        """Makes the workspace a copy of the frozen run."""
        assert self.frozen.frozen and self.frozen.setup
        restore(self.record.run.snapshot, self.frozen.frozen["sha256"], workspace)
        if not self.sandbox.is_container:
            move_home(workspace, {self.frozen.setup["home"]})
        # An imported run was frozen after its test phase.
        if self.frozen.imported:
            for held_out in ("eval/test", evaluator("test")):
                guarded.clear(workspace, held_out)
        guarded.clear(workspace, HERE).mkdir()

    def has_workspace(self, step: str) -> bool:
        """Says whether the agent has begun on the step, and its files are still there."""
        number = self._move(step)
        is_begun = any(turn.did_work for turn in self.attempt.state.turns_of(number))
        return is_begun and not is_emptied(self.workspace) and guarded.is_real(self.workspace, HERE)

    def ask(
        self, step: str, task: str, objections: Callable[[], list[str]], repairs: int | None = None
    ) -> None:
        """Talks to the agent until `objections` finds nothing. Raises Degraded after the last repair."""
        state = self.attempt.state
        number = self._move(step)
        talk = self._conversation(step, number, task)
        if repairs is None:
            repairs = self.settings.repairs
        # A program's crash is its answer. A CLI's is not.
        answers = COUNTED if talk.agent.is_cli else (*COUNTED, "crashed", "idle")
        while True:
            last = state.last_turn(number)
            cap = self._spent_cap(talk)
            is_answered = bool(last and (last.ending in answers or cap))
            found = objections() if is_answered else []
            if is_answered and not found:
                return
            tries = sum(turn.ending in answers for turn in state.turns_of(number))
            if found and tries > repairs:
                crash = f"; it crashed: {last.reason}" if last and last.ending not in COUNTED else ""
                raise Degraded(f"after {count(tries - 1, 'repair')}: {'; '.join(found[:3])}{crash}")
            if trouble := talk.lasting_trouble():
                raise Degraded(trouble)
            if cap:
                raise OutOfBudget(f"{cap}, which is its share of writeup.budget")
            text = self._send_back(found) if found else ""
            ending = talk.take_turn(self.name, "repair" if found else "work", text, (EVIDENCE,))
            if ending.kind not in (*answers, "out_of_budget"):
                talk.recover_from(ending)

    def read_json(self, path: str) -> tuple[dict[str, Any], list[str]]:
        """Returns a file of the agent's, or the objection to it."""
        try:
            return guarded.read_object(self.workspace, path), []
        except FileNotFoundError:
            return {}, [f"{path} was not written"]
        except guarded.Refused as refusal:
            return {}, [str(refusal)]

    def read_list(self, path: str, key: str, most: int, noun: str) -> tuple[list[Any], list[str]]:
        """Returns the list under a key in a file of the agent's, or the objection to it."""
        document, found = self.read_json(path)
        listed = document.get(key)
        if isinstance(listed, list) and 0 < len(listed) <= most:
            return listed, []
        return [], found or [f"{path} must have a list of 1 to {count(most, noun)} under `{key}`"]

    def _spent_cap(self, talk: Conversation) -> str | None:
        """Says which cap of the stage's share leaves no room for another turn."""
        budget = self.sandbox.sweep.budget
        counts = (budget.tokens, budget.fresh_tokens, budget.requests)
        # A share that is used up is the least cap there is.
        if NOTHING in (budget.usd, budget.hours) or 1 in counts:
            return "nothing was left"
        if cap := talk.spent_cap():
            return cap
        turns = sum(turn.ending in COUNTED for turn in self.attempt.state.turns.values())
        return f"the cap of {budget.turns} turns was reached" if turns >= budget.turns else None

    def _send_back(self, objections: list[str]) -> str:
        """Logs the objections, and returns the prompt that asks for their repair."""
        listed = [one_line(self.sandbox.mask.text(line)) for line in objections[:_SHOWN]]
        self.attempt.log.note("\n".join(["Sent back:", *listed]))
        return prompt("repair", objections=listed, more=len(objections) - len(listed))

    def _move(self, step: str) -> int:
        """Returns the number of the step's conversation, which is a move as in a search."""
        moves = self.attempt.state.moves
        if not (number := next((move.number for move in moves.values() if move.node == step), 0)):
            number = len(moves) + 1
            # No conversation may find another's notes.
            guarded.remove(self.sandbox.cli_state_folder)
            self.attempt.append(
                {"event": "moves", "moves": [{"number": number, "role": EXECUTOR, "node": step}]}
            )
        return number

    def _conversation(self, step: str, number: int, task: str) -> Conversation:
        sweep = self.sandbox.sweep
        own = sweep.agents[self.run.agent]
        agent = replace(own, env=own.env | {"SCIWORLD_STEP": step})
        sandbox = replace(self.sandbox, sweep=replace(sweep, agents=sweep.agents | {self.run.agent: agent}))
        move = self.attempt.state.moves[number]
        return Conversation(self.attempt, self.run, agent, sandbox, self.credentials, move, task)
