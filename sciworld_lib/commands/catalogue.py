"""`sw list`, `sw select` and `sw info`, which show the catalogue and fetch a paper from it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sciworld_lib import options, questions
from sciworld_lib.compat.statuses import status_of
from sciworld_lib.config.ids import typed_id
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.settings import load_settings
from sciworld_lib.errors import UserError, plain_errors
from sciworld_lib.records.journal import is_in_use
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.records.lookup import data_folders, find_run, split_name
from sciworld_lib.report.terminal import print_table
from sciworld_lib.tasks.catalogue import Catalogue, best_first, matching
from sciworld_lib.tasks.sources import copies
from sciworld_lib.tasks.sources.source import Source, describe_paper
from sciworld_lib.text import count, printable, say


@plain_errors
def list_environments(
    *, org: str | None = None, refresh: bool = False, min_milestone: str = "", search: str = ""
) -> list[dict[str, Any]]:
    """Return the published environments, by id. Every word of `search` must be in the id, title or topics."""
    # This refuses an unknown milestone before GitHub is asked.
    matching([], search, min_milestone)
    return matching(open_catalogue(org).entries(refresh=refresh), search, min_milestone)


def sw_list(
    search: Annotated[str, typer.Option(help="Show those with these words in the id, title or topics.")] = "",
    min_milestone: Annotated[
        str, typer.Option(help="Show those that reach this milestone, such as core_claim, majority or full.")
    ] = "",
    limit: Annotated[int | None, typer.Option(min=1, help="Show at most this many.")] = None,
    refresh: options.Refresh = False,
    as_json: options.Json = False,
) -> None:
    try:
        found = list_environments(
            org=options.given.org, refresh=refresh, min_milestone=min_milestone, search=search
        )
    except UserError as error:
        if not as_json:
            raise
        print(json.dumps({"error": str(error)}))
        raise typer.Exit(1) from None
    entries = best_first(found)[:limit]
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    if entries:
        rows = [(entry["arxiv_id"], entry["milestone"], entry["title"]) for entry in entries]
        print_table(("id", "milestone", "title"), rows, text_columns=3)
    total = count(len(found), "environment")
    print(f"{len(entries)} of {total}" if len(entries) < len(found) else total)


@plain_errors
def select(
    *,
    id: str,
    path: str | Path | None = None,
    overwrite: bool = False,
    refresh: bool = False,
    org: str | None = None,
) -> Path:
    """Fetch a paper's source, into the data folder or to `path`, and return where it is.

    A source that is already there is kept, unless `overwrite` is true.
    """
    paper_id = typed_id(id)
    catalogue = open_catalogue(org)
    if overwrite or not _source_of(paper_id, path).exists:
        paper_id = published_id(catalogue, paper_id, refresh)
    source = _source_of(paper_id, path)
    if source.exists and not overwrite:
        if (other := source.origin.get("arxiv_id", paper_id)) != paper_id:
            raise UserError(f"{source.root} holds the paper {other}. Choose another --path.")
        say("The source is already there. --overwrite fetches it again.")
        return source.root
    paper_folder = PaperFolder(source.root.parent)
    if source.exists and source.root == paper_folder.source:
        if is_in_use(paper_folder):
            raise UserError(
                f"Runs in {paper_folder.folder} are scored against this source, so it stays. "
                "For a newer one, give --path or use another data folder."
            )
        if runs := paper_folder.every_run():
            affected = f"{count(len(runs), 'run')} in {paper_folder.folder}"
            say(f"From now on {affected} will be scored against the new source.")
    say(f"Fetching {paper_id} into {source.root} ...")
    copies.fetch(Paper(paper_id), catalogue, source.root, None if path else paper_folder.coefficients)
    return source.root


def sw_select(
    paper: options.Id = None,
    id_option: options.IdOption = None,
    path: Annotated[Path | None, typer.Option(help="Put the source in this folder.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Fetch it although it is there.")] = False,
    refresh: options.Refresh = False,
) -> None:
    paper_id = id_option or paper or pick_paper(refresh)
    print(select(id=paper_id, path=path, overwrite=overwrite, refresh=refresh, org=options.given.org))


@plain_errors
def info(*, id: str, full: bool = False) -> None:
    """Print what a fetched paper is about. Needs no network."""
    paper_id = split_name(id)[0] or find_run(id).paper.folder.name
    fetched = [data.paper(paper_id) for data in data_folders() if Source(data.paper(paper_id).source).exists]
    if not fetched:
        raise UserError(f"{paper_id} has not been fetched. Run `sw select {paper_id}`.")
    source = Source(fetched[0].source)
    sections = describe_paper(source, full=full) | {"Source": str(source.root)}
    if runs := [f"{run['run']}: {run['state']}" for run in map(status_of, fetched[0].every_run())]:
        sections["Runs"] = "\n".join(runs)
    for heading, text in sections.items():
        print(heading, *(f"  {line}".rstrip() for line in printable(text).split("\n")), "", sep="\n")


def sw_info(
    paper: options.Id = None,
    id_option: options.IdOption = None,
    full: Annotated[bool, typer.Option("--full", help="Print the whole briefing.")] = False,
) -> None:
    if not (paper_id := id_option or paper):
        raise UserError("Give a paper's id, as in `sw info 2502.13759`.")
    info(id=paper_id, full=full)


def open_catalogue(org: str | None) -> Catalogue:
    return Catalogue(load_settings(org).org, Path.cwd())


def pick_paper(refresh: bool) -> str:
    """Asks the user for a paper of the catalogue, and returns its id."""
    questions.require_terminal("Give a paper's id; `sw list` shows them")
    if not (entries := best_first(list_environments(org=options.given.org, refresh=refresh))):
        raise UserError("The organisation has published no environment. Check --org.")
    labels = {str(entry["arxiv_id"]): f"{entry['arxiv_id']} {entry['title']}" for entry in entries}
    return questions.choice("Which paper?", labels)


def published_id(catalogue: Catalogue, typed: str, refresh: bool) -> str:
    """Returns the whole id. Its start will do, if only one paper in the cached catalogue starts so."""
    if refresh:
        catalogue.entries(refresh=True)
    paper_id = str(catalogue.find(typed, by_prefix=True)["arxiv_id"])
    if paper_id != typed:
        say(f"Taking {typed} to mean {paper_id}.")
    return paper_id


def _source_of(paper_id: str, path: str | Path | None) -> Source:
    if path:
        return Source(absolute(Path.cwd(), str(path)))
    return Source(DataFolder(load_settings().data_folder()).paper(paper_id).source)
