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
            world = episode = None
            while line := requests.readline(_LONGEST_REQUEST):
                answer: dict[str, Any] = {}
                try:
                    match json.loads(line):
                        case {"list": True}:
                            answer = {"episodes": [task for task, _ in self._episodes]}
                        case {"begin": int(index)} if self._claim(index):
                            world = world or self._start(held)
                            rules = (self._settings["steps"], ",".join(self._settings["simplifications"]))
                            episode = self._played[index] = engine.Episode(
                                world, *self._episodes[index], *rules
                            )
                        case {"act": str(text)} if episode:
                            episode.act(text)
                        case _:
                            answer = {"error": "That request is not allowed."}
                except (ValueError, RecursionError):
                    answer = {"error": "That is no JSON."}
                except engine.EngineError as error:
                    # An agent that practises can connect again, if the engine starts at all.
                    if self._split or not world:
                        self.failure = str(error)
                    client.sendall(json.dumps({"error": str(error)}).encode() + b"\n")
                    return
                client.sendall(json.dumps(answer or _state(episode)).encode() + b"\n")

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

    def _start(self, held: ExitStack) -> engine.Engine:
        held.enter_context(self._engines)
        return held.enter_context(engine.Engine())


def _state(episode: engine.Episode | None) -> dict[str, Any]:
    assert episode
    return {
        "description": episode.task_description,
        "observation": episode.observation,
        "score": episode.score,
        "is_over": episode.is_over,
    }
