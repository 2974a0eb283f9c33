"""A run's seal: how well its score was guarded, from its journal (docs/results.md)."""

from collections.abc import Iterator
from typing import NamedTuple

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.records.migration import NO_SEAL
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Turn

SEALED = "sealed"
WATCHED = "watched"
OPEN = "open"
SEALS = (SEALED, WATCHED, OPEN)  # The best comes first.


class Seal(NamedTuple):
    """The level is empty for a run that was never measured."""

    level: str = ""
    reason: str = ""


def seal_of(state: State) -> Seal:
    if not state.measured:
        return Seal()
    if state.imported:
        return Seal(OPEN, "it was imported, so nothing is known of what its agent could reach")
    if any(event["seal"] == NO_SEAL for event in state.measured.values()):
        # Such a journal says nothing of confinement or the network either.
        return Seal(**NO_SEAL)
    seals = [*_of_measurements(state), *(Seal(OPEN, reason) for reason in _openings(state))]
    worst = max((seal.level for seal in seals), key=SEALS.index)
    return Seal(worst, "; ".join(dict.fromkeys(seal.reason for seal in seals if seal.level == worst)))


def were_measurements_guarded(state: State) -> bool:
    """Tells whether each measurement refused the method the held-out files and the score file."""
    return all(seal.level != OPEN for seal in _of_measurements(state))


def was_confined(state: State) -> bool:
    return not state.imported and all(turn.confinement not in (None, "none") for turn in _research(state))


def was_limited(state: State) -> bool:
    """Tells whether the run's agent had no way to the network but the proxy."""
    return was_confined(state) and all(turn.is_limited for turn in _research(state))


def _research(state: State) -> list[Turn]:
    """Lists the turns that could shape the method, without those of controls, which the harness wrote."""
    assert state.setup
    own = state.setup["run"]["agent"]
    turns = (turn for turn in state.turns.values() if turn.phase == "main" and turn.did_work)
    return [turn for turn in turns if not abilities_of(turn.cli or own).is_control]


def _of_measurements(state: State) -> Iterator[Seal]:
    for event in state.measured.values():
        assert event["seal"]
        yield Seal(event["seal"]["level"], event["seal"]["reason"])
        if event["self_reported"]:
            yield Seal(OPEN, "its agent reported a score itself")
    if any(turn.purpose == "self_report" for turn in state.turns.values()):
        yield Seal(OPEN, "its agent was given the held-out files to score itself on")


def _openings(state: State) -> Iterator[str]:
    """Yields the ways in which the agent could have got at the answers before it was measured."""
    assert state.setup
    if leak := state.setup["leak"]:
        yield leak
    if not _research(state):
        return
    if not was_confined(state):
        yield "its agent was not confined"
    elif not was_limited(state):
        yield "its agent had the whole network"
    if state.has_reached_repository:
        yield "its agent reached a host that may have the answers, such as that of the paper's repository"
    agent = state.setup["run"]["pinned"]["agent"]
    if agent.get("web_search") or agent.get("strategy.reflector", {}).get("web_search"):
        yield "its agent could search the web"
    for member in (agent, agent.get("strategy.reflector", {})):
        cli = abilities_of(member.get("cli", ""))
        if cli.is_model_cli and not cli.is_metered(member.get("model")):
            yield "its agent asked its model without the gateway, so its provider could search the web for it"
