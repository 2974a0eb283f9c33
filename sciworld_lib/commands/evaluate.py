"""`sw evaluate`, which sets a workspace's scores beside the paper's."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from sciworld_lib import options, questions
from sciworld_lib.commands.catalogue import open_catalogue
from sciworld_lib.config.ids import arxiv_id, typed_mode
from sciworld_lib.errors import PaperError, RunError, UserError, plain_errors
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json
from sciworld_lib.measure.submission import named_row
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.records.lookup import find_runs, only_one, split_name
from sciworld_lib.report.evaluation import assess_measured
from sciworld_lib.report.terminal import print_table
from sciworld_lib.scoring.assessment import assess
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.scores import SPLITS, Scores, choose, parse_scores, score_file
from sciworld_lib.tasks.sources.source import Source, read_coefficients
from sciworld_lib.text import printable, shown

_NOTE_LINES = 8


@plain_errors
def evaluate(
    *,
    id: str | None = None,
    run: str | None = None,
    path: str | Path | None = None,
    mode: str | None = None,
    org: str | None = None,
) -> dict[str, Any]:
    """Compare a run with its paper: the workspace at `path`, or the run named `run` of the paper `id`.

    Runs nothing and writes nothing. A run that the harness has measured is scored from its journal. Any
    other is scored from its own score files, and flagged `self_reported`. `mode` defaults to the run's.

    Returns `{"splits": {split: comparison}, "mode": ..., "fni": {...}}`.
    """
    if not (id or path):
        raise TypeError("evaluate() needs id or path")
    if mode and not typed_mode(mode):
        raise UserError(f"The mode is {mode!r}. Expected improve or innovate.")
    return _compare(_find(id, run, path), id, mode, org)


def sw_evaluate(
    paper: options.Id = None,
    id_option: options.IdOption = None,
    run: Annotated[str | None, typer.Option(help="Name the run, where the paper has several.")] = None,
    path: Annotated[Path | None, typer.Option(help="Take this workspace, in place of an id.")] = None,
    mode: Annotated[
        options.Mode | None, typer.Option(help="Score it in this mode. The default is the run's.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    paper_id = id_option or paper
    may_ask = not (path or run) and questions.has_terminal()
    if may_ask and len(found := find_runs(paper_id)) > 1:
        record = questions.choice("Which run?", {record: record.name for record in found})
    else:
        record = _find(paper_id, run, path)
    result = _compare(record, paper_id, mode, options.given.org)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        _print(record, result)


def _find(paper_id: str | None, run: str | None, path: str | Path | None) -> Record:
    if path:
        return Record.beside(Path(path).expanduser().resolve())
    found = [record for record in find_runs(paper_id) if run in (None, record.folder.name, record.name)]
    wanted = " ".join(filter(None, [run and f"named {run}", paper_id and f"of {paper_id}"]))
    return only_one(found, wanted or "here", "Give a paper's id and --run")


def _compare(record: Record, typed_id: str | None, mode: str | None, org: str | None) -> dict[str, Any]:
    """Scores one run. One of `sw` 0.3 has no journal, so its description and its folder's name stand in."""
    workspace = record.workspace
    state = read_state(record.journal)
    described = read_json(record.view("setup"))
    if not workspace.is_dir() and not state.measured:
        raise UserError(f"{workspace} is not a folder. Give the path of a run's workspace.")
    stored_mode = (state.setup["run"] if state.setup else described).get("mode")
    mode = _first_valid(typed_mode, mode, stored_mode, *workspace.name.split("-"))
    source = Source(record.paper.source) if state.setup else _described_source(record, described)
    stored_ids = (described.get("arxiv_id"), source.origin.get("arxiv_id"), record.paper.folder.name)
    paper_id = _first_valid(arxiv_id, split_name(typed_id)[0], *stored_ids)
    try:
        scores = {} if state.measured else _own_scores(workspace, source)
        coefficients, why_none = _coefficients(record, source, paper_id, mode, org)
        if state.measured:
            result = assess_measured(record, state, mode or "", coefficients)
        else:
            choice = choose(next(iter(scores.values())), source.anchor(), named_row(workspace))
            result = assess(source.anchor(), coefficients, mode or "", scores, choice, self_reported=True)
    except (RunError, guarded.Refused) as error:
        raise UserError(f"{workspace} can't be scored: {error}.") from None
    result["fni"]["mode"] = mode
    if why_none:
        result["fni"]["reason"] = why_none
    return result | {"mode": mode}


def _first_valid(parse: Callable[[str], str | None], *candidates: object) -> str | None:
    """Returns what `parse` makes of the first candidate that it accepts."""
    return next(filter(None, (parse(str(candidate)) for candidate in candidates)), None)


def _described_source(record: Record, described: dict[str, Any]) -> Source:
    """Returns the source that run.json names if that is still there, or else the one beside the workspace."""
    named = Path(str(described.get("source")))
    return Source(named if named.is_absolute() and named.is_dir() else record.paper.source)


def _own_scores(workspace: Path, source: Source) -> dict[str, Scores]:
    if not (splits := source.anchor().scores):
        raise UserError(
            f"{source.root} has no scores to compare with. The source belongs beside the workspace."
        )
    scores = {}
    for split in splits:
        try:
            scores[split] = parse_scores(guarded.read_object(workspace, score_file(split)))
        except FileNotFoundError:
            continue
    if not scores:
        raise UserError(f"{workspace} has no {' or '.join(map(score_file, splits))} yet. See `sw status`.")
    return scores


def _coefficients(
    record: Record, source: Source, paper_id: str | None, mode: str | None, org: str | None
) -> tuple[dict[str, Coefficients], str | None]:
    """Returns the local coefficients, or else the published ones, and why there are none if so."""
    if not mode:
        return {}, "the run's mode is unknown; give --mode"
    local = read_coefficients(record.paper.coefficients, mode) or read_coefficients(
        source.root / "normalization", mode
    )
    if local or not paper_id or source.origin.get("content"):
        return local, None
    catalogue = open_catalogue(org)
    cloned = re.search(
        rf"[/:]{re.escape(catalogue.org)}/([\w.-]+?)(\.git)?$", source.origin.get("clone_url") or "", re.I
    )
    try:
        repository = cloned[1] if cloned else catalogue.find(paper_id)["repo_name"]
        documents = {split: catalogue.coefficients(repository, mode, split) for split in SPLITS}
    except PaperError as error:
        return {}, str(error)
    return {split: Coefficients(document) for split, document in documents.items() if document}, None


def _print(record: Record, result: dict[str, Any]) -> None:
    _print_note(record, "idea.md", "Idea")
    for split, comparison in result["splits"].items():
        reported = f"{comparison['n_reported']} of {comparison['n_cells']} cells"
        print(f"{split}: relative gain {shown(comparison['overall'], '+z.1%')} over {reported}")
        header = ("experiment", "method", "metric", "better", "paper", "run", "gain")
        print_table(header, map(_cell, comparison["rows"]), text_columns=4)
        print()
    fni = result["fni"]
    if fni["fni"] is None:
        print(f"No FNI: {printable(fni['reason'])}")
    else:
        print(f"FNI {fni['fni']:+z.1f} (train {shown(fni['fni_train'])}, test {shown(fni['fni_test'])})")
    if fni["flags"]:
        print(f"Flags: {', '.join(fni['flags'])}")
    _print_note(record, "reflection.md", "\nReflection")


def _cell(row: dict[str, Any]) -> tuple[str, ...]:
    return (
        row["experiment"],
        row["method"],
        row["metric"],
        "higher" if row["higher_is_better"] else "lower",
        shown(row["source"], ".6g"),
        shown(row["run"], ".6g"),
        shown(row["relative"], "+z.1%"),
    )


def _print_note(record: Record, name: str, title: str) -> None:
    text = re.sub(r"(?s)<!--.*?-->", "", record.note(name)).strip()
    if text:
        print(f"{title}:", *(f"  {line}" for line in printable(text).split("\n")[:_NOTE_LINES]), "", sep="\n")
