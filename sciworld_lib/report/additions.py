"""The hook by which an extra adds sections and files to the report, and files to an export."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from markupsafe import Markup

from sciworld_lib.config.plugins import Registry
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import Record


class Addition(Protocol):
    """An extra's part of the report, registered in `sciworld.reports`. An empty section is left out."""

    def write_tables(self, sweep: Sweep) -> dict[Run, str]:
        """Writes its tables. For each run that it shows, it returns a text that changes when that does."""

    def summary(self, sweep: Sweep) -> Iterable[str]:
        """Returns the lines that are printed below the table at the end of a sweep."""

    def index_section(self, sweep: Sweep) -> Markup: ...

    def run_section(self, run: Run, record: Record) -> Markup:
        return Markup()

    def linked_files(self, record: Record) -> dict[str, Path]:
        """Returns the files that a run's section links to, by their paths in the report's folder for it."""
        return {}

    def exported_files(self, record: Record) -> Iterable[Path]:
        """Returns the files in a run's record that belong in an export."""
        return ()


def additions() -> list[Addition]:
    registry = Registry[Addition]("sciworld.reports")
    return [registry[name] for name in registry.names()]


def summaries(sweep: Sweep) -> list[str]:
    return [line for addition in additions() for line in addition.summary(sweep)]


def linked_files(record: Record) -> dict[str, Path]:
    return {name: path for addition in additions() for name, path in addition.linked_files(record).items()}
