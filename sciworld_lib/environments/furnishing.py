"""A sandbox's workspace with the paper's data in it: when it is built, and before a measurement."""

from dataclasses import replace
from typing import Any

from sciworld_lib.config.model import Sweep
from sciworld_lib.environments import downloads
from sciworld_lib.environments.sharing import Supply, Terms
from sciworld_lib.environments.source import DOWNLOAD, Source
from sciworld_lib.environments.workspace import build_workspace, deciding_files, given_files, put_back
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.state import State
from sciworld_lib.sandboxes.base import Sandbox


def new_terms(sweep: Sweep, place: PaperFolder, paper: str) -> Terms:
    """download.sh may change any file, so a run that calls it shares none."""
    has_downloads = downloads.are_wanted(sweep, paper) and downloads.are_ready(place)
    may_share = sweep.papers[paper].share_data and not sweep.is_single_run
    return Terms(may_share and (has_downloads or not Source(place.source).has(DOWNLOAD)), has_downloads)


def terms_of(sweep: Sweep, place: PaperFolder, state: State) -> Terms:
    """A run of format 1, or an imported one, has copies of its own."""
    if data := state.data:
        return Terms(data["is_shared"], data["has_downloads"])
    return Terms(has_downloads="download" in sweep.site.jobs and downloads.are_ready(place))


def calls_download(sweep: Sweep, place: PaperFolder, state: State) -> bool:
    return not terms_of(sweep, place, state).has_downloads and Source(place.source).has(DOWNLOAD)


def furnish(
    place: PaperFolder, sandbox: Sandbox, terms: Terms, mode: str, *, is_paper: bool
) -> tuple[Sandbox, list[str]]:
    """Builds the workspace. Returns the sandbox that has its data, and the links that were left out."""
    source = Source(place.source)
    supply = Supply.of(
        place, sandbox, terms, given_files(source, mode, is_paper=is_paper), [downloads.VISIBLE]
    )
    left_out = build_workspace(
        source, sandbox.workspace, mode, rewrite=not sandbox.is_container, is_paper=is_paper, supply=supply
    )
    return replace(sandbox, shared=supply.shared), left_out


def refurnish(place: PaperFolder, sandbox: Sandbox, terms: Terms, *, is_blind: bool = False) -> Sandbox:
    """Makes all that decides a score the paper's again. `is_blind` takes only what every agent is given."""
    source = Source(place.source)
    files, parts = deciding_files(source), list(downloads.PARTS)
    # A sealed task has no other evaluator. A search checks its next candidate out afresh.
    if is_blind and not source.spec.is_sealed:
        given = given_files(source, "innovate", is_paper=False)
        files, parts = [path for path in files if given.get(path) == path], [downloads.VISIBLE]
    supply = Supply.of(place, sandbox, terms, files, parts)
    put_back(source, sandbox.workspace, rewrite=not sandbox.is_container, supply=supply, files=files)
    return replace(sandbox, shared=supply.shared)


def as_measured(place: PaperFolder, sandbox: Sandbox, terms: Terms) -> Sandbox:
    """For a workspace that `refurnish` has been at."""
    if not terms.is_shared:
        return sandbox
    supply = Supply.of(place, sandbox, terms, deciding_files(Source(place.source)), downloads.PARTS)
    return replace(sandbox, shared=supply.shared)


def described(place: PaperFolder, sandbox: Sandbox, terms: Terms) -> dict[str, Any]:
    """For the journal. Paths count from the paper's folder, so that it can move."""
    shared = {path: str(host.relative_to(place.folder)) for path, host in sandbox.shared.items()}
    has_failed = not terms.has_downloads and downloads.are_wanted(sandbox.sweep, sandbox.paper.id)
    return terms._asdict() | {"shared": shared, "failure": downloads.failure_of(place) if has_failed else ""}
