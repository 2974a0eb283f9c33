"""Changes the user's sweep file in place, for a command, or refuses and writes nothing."""

import json
import os
import re
import stat
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from sciworld_lib.agents.skills import with_skills
from sciworld_lib.config import yaml_edits
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.user_files import read_text, read_yaml
from sciworld_lib.config.validation import nearest
from sciworld_lib.config.yaml_text import YamlError, parse_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.deferral import deferring
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.runs.pins import agent_changes
from sciworld_lib.sweep.controls import has_queued_jobs
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG
from sciworld_lib.tasks.catalogue import resolve
from sciworld_lib.tasks.formats.registry import tasks_in
from sciworld_lib.text import some

_AS_NEW = "Give --as NEW_LABEL, which makes the change in a copy of the agent"


class SweepEdit:
    """A sweep file with changes that are not yet written. `sweep` is what it held, with no skill fetched."""

    def __init__(self, configfile: Path | None) -> None:
        self.name = str(configfile or DEFAULT_CONFIG)
        self._file = absolute(Path.cwd(), self.name).resolve()
        if not configfile and not self._file.exists():
            raise UserError(
                f"There is no {self.name} here. Give --configfile, or make a project with `sw new`."
            )
        self.sweep = self._loaded(read_yaml(self._file), self.name)
        self._content = self._file.read_bytes()
        self._text = read_text(self._file)
        # The text must hold these values in the end. Unlike the text, they share nothing through anchors.
        self._wanted = parse_yaml(self._text)

    def labels(self, given: list[str] | None, key: str) -> list[str]:
        """Checks the labels of --agent. Without any, it returns those of all agents that can have `key`."""
        agents = self.sweep.agents
        able = [label for label, agent in agents.items() if key in agent.abilities.takes]
        for label in given or ():
            if label not in agents:
                hint = nearest(label, agents) or f" It has {some(list(agents))}."
                raise UserError(f"{self.name} has no agent {label}.{hint}")
            if label not in able:
                raise UserError(f"The agent {label} has cli {agents[label].cli}, which takes no {key}.")
        if not able:
            raise UserError(f"No agent in {self.name} has a CLI that takes {key}.")
        return list(dict.fromkeys(given or able))

    def targets(self, given: list[str] | None, key: str, copy: str | None) -> dict[str, str]:
        """Maps each label that is to change to the agent that it starts from, and makes the `copy`."""
        labels = self.labels(given, key)
        if len(labels) > 1 and not given:
            raise UserError(f"Say with --agent which agent to change. {self.name} has {some(labels)}.")
        if not copy:
            return {label: label for label in labels}
        if len(labels) > 1:
            raise UserError("--as copies one agent. Give --agent once.")
        if copy in self.sweep.agents:
            raise UserError(f"{self.name} already has an agent {copy}. Give --as a new label.")
        self.add(["agents"], parse_yaml(self._text)["agents"][labels[0]], copy)
        return {copy: labels[0]}

    def value(self, path: list[str]) -> Any:
        return yaml_edits.value_at(self._wanted, path)

    def add(self, path: list[str], value: Any, key: str | None = None) -> None:
        """Adds a value to the list at `path`, or under `key` to the mapping there."""
        old = self.value(path)
        self.value(path[:-1])[path[-1]] = [*(old or []), value] if key is None else (old or {}) | {key: value}
        # An anchor may have brought another agent's change here already, and so in `remove`.
        if (value if key is None else key) not in self._written(path):
            self._text = yaml_edits.with_item(self._text, path, value, key)

    def replace(self, key: str, value: Any) -> None:
        """Sets one of the file's own keys."""
        self._wanted[key] = value
        self._text = yaml_edits.with_value(self._text, [key], value)

    def remove(self, path: list[str], item: Any) -> None:
        """Removes a value from the list at `path`, or a key from the mapping there."""
        wanted = self.value(path)
        del wanted[_place_of(item, wanted)]
        if item in (written := self._written(path)):
            text = yaml_edits.without_item(self._text, path, _place_of(item, written))
            self._text = yaml_edits.without_empty(text, path)

    def _written(self, path: list[str]) -> Any:
        return yaml_edits.value_at(self._parsed(), path) or ()

    def save(self) -> None:
        """Checks and writes a change of agents."""
        edited = self.checked(f"{_AS_NEW}, or name them all with --agent")
        for label, agent in edited.agents.items():
            if agent != self.sweep.agents.get(label):
                _require_free(edited, label)
        self.write()

    def checked(self, way_around_anchors: str) -> Sweep:
        """Returns the sweep that the file would hold, or raises if the changes can't be written."""
        values = self._parsed()
        self._require_wanted(values, way_around_anchors)
        if not os.access(self._file, os.W_OK):
            raise UserError(f"Nothing was changed, since {self.name} is read-only.")
        try:
            return self._loaded(values, f"{self.name} with this change")
        except UserError as error:
            raise UserError(str(error).replace("Nothing was started.", "Nothing was changed.")) from None

    def _parsed(self) -> Any:
        try:
            return parse_yaml(self._text)
        except YamlError as error:
            raise UserError(
                f"Nothing was changed, since {self.name} would break ({error}). Edit it by hand."
            ) from None

    def _require_wanted(self, values: dict[str, Any], way_out: str) -> None:
        found = _without_empty(values)
        wanted = _without_empty(self._wanted)
        if found == wanted:
            return
        others = [
            f"agents.{label}"
            for label, entry in wanted["agents"].items()
            if found["agents"].get(label) != entry
        ]
        raise UserError(
            f"Nothing was changed, since an anchor in {self.name} would carry the change to "
            f"{some(others) or 'other keys'}. {way_out}."
        )

    def write(self) -> None:
        """Replaces the file, with the usual line end, the encoding and the permissions that it had."""
        encoding = json.detect_encoding(self._content)
        line_ends = re.findall(r"\r\n?|\n", self._content.decode(encoding))
        text = self._text.replace("\n", statistics.mode(line_ends or ["\n"]))
        with replacing(self._file) as file:
            file.write(text.encode(encoding))
            os.fchmod(file.fileno(), stat.S_IMODE(self._file.stat().st_mode))
            if self._file.read_bytes() != self._content:
                raise UserError(f"{self.name} was edited meanwhile, and is left as it is. Try again.")

    @staticmethod
    def _loaded(values: dict[str, Any], origin: str) -> Sweep:
        with deferring():
            return load_sweep(values, Path.cwd(), origin, resolve, tasks_in)


def _place_of(item: Any, collection: Any) -> Any:
    return collection.index(item) if isinstance(collection, list) else item


def _without_empty(value: Any) -> Any:
    """Drops each empty list and mapping, which means the same as a missing key."""
    if not isinstance(value, dict):
        return value
    return {key: _without_empty(inner) for key, inner in value.items() if inner not in ([], {})}


def _require_free(edited: Sweep, label: str) -> None:
    """Refuses to change an agent that runs are pinned to. A change back to what they have is allowed."""
    data = DataFolder(edited.records_dir)
    for run in data.recorded_runs():
        record = data.record(run)
        if run.agent != label or record.launch("json").exists():
            continue
        state = read_state(record.journal)
        if not (state.setup and state.has_begun):
            continue
        with deferring():
            alone = with_skills(replace(edited, agents={label: edited.agents[label]}, writeup=None))
        if any(agent_changes(alone, label, state.setup["run"]["pinned"])):
            raise UserError(
                f"Nothing was changed. {run} has begun, so the label {label} is pinned to what it has now. "
                f"{_AS_NEW}, or archive its runs with `sw redo --agent {label}`."
            )
        return
    is_in_last_call = data.latest_config.exists() and label in Sweep.load(data.latest_config).agents
    if is_in_last_call and (is_held(data.lease) or has_queued_jobs(data)):
        raise UserError(
            f"Nothing was changed. The sweep is running, and its runs will pin {label} as it is now. "
            f"{_AS_NEW}, or use `sw stop` first."
        )
