"""Which of a paper's preparing rules a call has to run, and the first of them, which gets its source."""

from pathlib import Path

from sciworld_lib.config.paper import Paper
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.records.journal import is_in_use
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.runs.admission import verdict
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads
from sciworld_lib.tasks.formats.registry import format_of
from sciworld_lib.tasks.sources.source import BASELINE, Source

# The rules that wait until a paper's runs are about to start, in their order.
RULES = ("software", "download", "admit")


def marker(paper_folder: PaperFolder, rule: str) -> Path:
    markers = {
        "fetch": paper_folder.fetched,
        "task_image": paper_folder.image_built,
        "software": paper_folder.software_built,
        "download": paper_folder.downloaded,
        "anchor": paper_folder.anchored,
        "admit": paper_folder.admitted,
    }
    return markers[rule]


def has_sweeps_image(sweep: Sweep, paper_id: str) -> bool:
    """Says whether the paper's commands run in the image that the sweep builds, unless it builds its own."""
    return BACKENDS[sweep.backend].has_image and not (sweep.image or sweep.papers[paper_id].image)


def has_work(sweep: Sweep, paper_folder: PaperFolder, paper_id: str, rule: str) -> bool:
    """Says whether a rule has anything to do, once the paper is fetched and its earlier rules are done."""
    if rule == "software":
        return software.is_missing(sweep, paper_folder, paper_id)
    if rule == "download":
        return downloads.are_missing(paper_folder, sweep.papers[paper_id])
    return verdict.has_work(sweep, paper_folder, paper_id)


def due(sweep: Sweep, paper_folder: PaperFolder, paper_id: str, *, has_new_runs: bool) -> set[str]:
    """Returns the rules that a fetched paper needs. Begun runs need no admission, only its baselines."""
    rules = {rule for rule in ("software", "download") if has_work(sweep, paper_folder, paper_id, rule)}
    if "software" in rules:
        # What setup.sh leaves beside its packages is kept with the data.
        rules.add("download")
    may_be_due = "download" in rules or verdict.is_due(sweep, paper_folder, paper_id)
    if verdict.lacks_baselines(sweep, paper_folder, paper_id) or (has_new_runs and may_be_due):
        rules.add("admit")
    return rules


def due_once_fetched(sweep: Sweep, paper_id: str) -> set[str]:
    """Guesses the rules that a paper will need. One that then has no work takes no place in the queue."""
    paper = sweep.papers[paper_id]
    if not paper.path:
        return set(RULES)
    if format_of(Path(paper.path)):
        return {"download", "admit"} if sweep.only_admits else {"download"}
    folder = Source(Path(paper.path))
    rules = {"software", "download"} if software.has_recipe(folder) else set()
    if downloads.data_commands(folder, paper):
        rules.add("download")
    is_in_doubt = "download" in rules or any(map(folder.has, (".gitmodules", ".gitattributes")))
    if verdict.is_wanted(sweep, folder, paper_id, is_in_doubt=is_in_doubt) or folder.has(BASELINE):
        rules.add("admit")
    return rules


def obtain(sweep: Sweep, paper_id: str) -> None:
    """Gives `data_dir` the source that the config names, unless runs depend on the one that is there."""
    # These load an HTTP client, which the jobs of the other rules can do without.
    from sciworld_lib.tasks.catalogue import Catalogue
    from sciworld_lib.tasks.sources import copies
    from sciworld_lib.tasks.sources.edits import record_edits

    data = DataFolder(sweep.records_dir)
    paper = sweep.papers[paper_id]
    paper_folder = data.paper(paper_id)
    source = Source(paper_folder.source)
    difference = copies.difference(paper, source) if source.exists else None
    if difference and (problem := source_problem(data, paper_id, difference)):
        raise UserError(problem)
    catalogue = Catalogue(sweep.org, sweep.project)
    if difference or not source.exists or needs_new_anchor(sweep, paper, paper_folder):
        copies.fetch(paper, catalogue, paper_folder.source, paper_folder.coefficients)
        # An imported task is whole only once its anchor has been measured.
        if not source.spec.format:
            record_edits(paper_folder)
    copies.add_coefficients(paper, catalogue, paper_folder)
    copies.copy_coefficients(paper, paper_folder)


def needs_new_anchor(sweep: Sweep, paper: Paper, paper_folder: PaperFolder) -> bool:
    """Says whether an imported task must follow a new image, as it does until a run has begun."""
    is_outdated = software.is_anchor_of_other_software(sweep, paper, Source(paper_folder.source))
    return is_outdated and bool(paper.path and format_of(Path(paper.path))) and not is_in_use(paper_folder)


def source_problem(data: DataFolder, paper_id: str, difference: str) -> str | None:
    source = Source(data.paper(paper_id).source)
    if is_in_use(data.paper(paper_id)):
        return (
            f"Runs of {paper_id} have begun, but {difference}. Undo the change, give the new version another "
            f"id, or archive those runs with `sw redo --paper {paper_id}`."
        )
    if not source.origin.get("sweep"):
        return f"{paper_id} is already there, but {difference}. Move {source.root} away to fetch it again."
    return None
