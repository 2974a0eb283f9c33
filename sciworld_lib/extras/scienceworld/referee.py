"""Plays the world's side for a policy in a sandbox, and keeps the score, so the policy needs no engine.

A request and its answer are a line of JSON each:

    {"list": true}   ->  {"episodes": [TASK, ...]}
    {"begin": N}     ->  {"description": TEXT, "observation": TEXT, "score": 0, "is_over": false}
    {"act": TEXT}    ->  the same
"""

import json
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from sciworld_lib.extras.scienceworld import engine
from sciworld_lib.extras.scienceworld.tasks import variations

ROW = "policy"
METRIC = "score"
_LONGEST_REQUEST = 2**16
_ENGINES_AT_ONCE = 4
_VARIATIONS = {None: "dev", "train": "dev", "test": "test"}


def episodes(settings: dict[str, Any], split: str | None) -> list[tuple[str, int]]:
    """Picks each task's episodes. They are evenly spread, since neighbouring variations are much alike."""
    found = []
    for task in settings["tasks"]:
        own = variations(task, _VARIATIONS[split])
        number = min(settings["variations"], len(own))
        found += [(task, own[index * len(own) // number]) for index in range(number)]
    return found


@dataclass
class _Connection:
    """Holds one connection's engine, which its first episode starts, and the episode that it plays."""

    held: ExitStack  # Closing this ends the engine.
    world: engine.Engine | None = None
    episode: engine.Episode | None = None


class Referee:
    """Serves the episodes. A measurement of `split` plays each once; an agent has none, and may practise."""

    def __init__(self, settings: dict[str, Any], split: str | None, _sandbox: object) -> None:
        self.shown: dict[str, Path] = {}
        self.hidden: list[Path] = []
        self._settings = settings
        self._split = split
        self._episodes = episodes(settings, split)
        self._played: dict[int, engine.Episode | None] = {}
        self._engines = threading.Semaphore(_ENGINES_AT_ONCE)
        self._lock = threading.Lock()
        self.failure = engine.problem()

    def handle(self, client: socket.socket) -> None:
        with ExitStack() as held, client.makefile("rb") as requests:
            connection = _Connection(held)
            while line := requests.readline(_LONGEST_REQUEST):
                try:
                    _send(client, self._answer(json.loads(line), connection))
                except (ValueError, RecursionError):
                    _send(client, {"error": "That is no JSON."})
                except engine.EngineError as error:
                    # An agent that practises can connect again, if the engine starts at all.
                    if self._split or not connection.world:
                        self.failure = str(error)
                    _send(client, {"error": str(error)})
                    return

    def scores(self) -> dict[str, Any] | None:
        """Returns a score file, if every episode was played."""
        by_task: dict[str, list[float]] = {}
        for index, (task, _) in enumerate(self._episodes):
            if not (episode := self._played.get(index)):
                return None
            by_task.setdefault(task, []).append(episode.score)
        results = {task: {"results": {ROW: {METRIC: fmean(own)}}} for task, own in by_task.items()}
        return {"experiments": results}

    def _claim(self, index: int) -> bool:
        with self._lock:
            if not 0 <= index < len(self._episodes) or (self._split and index in self._played):
                return False
            self._played[index] = None
            return True

    def _answer(self, request: object, connection: _Connection) -> dict[str, Any]:
        match request:
            case {"list": True}:
                return {"episodes": [task for task, _ in self._episodes]}
            case {"begin": int(index)} if self._claim(index):
                connection.episode = self._begin(index, connection)
            case {"act": str(text)} if connection.episode:
                connection.episode.act(text)
            case _:
                return {"error": "That request is not allowed."}
        return {
            "description": connection.episode.task_description,
            "observation": connection.episode.observation,
            "score": connection.episode.score,
            "is_over": connection.episode.is_over,
        }

    def _begin(self, index: int, connection: _Connection) -> engine.Episode:
        if not connection.world:
            connection.held.enter_context(self._engines)
            connection.world = connection.held.enter_context(engine.Engine())
        simplifications = ",".join(self._settings["simplifications"])
        episode = engine.Episode(
            connection.world, *self._episodes[index], self._settings["steps"], simplifications
        )
        self._played[index] = episode
        return episode


def _send(client: socket.socket, answer: dict[str, Any]) -> None:
    client.sendall(json.dumps(answer).encode() + b"\n")
