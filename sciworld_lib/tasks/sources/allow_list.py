"""Which of a source's files a workspace gets, and which of them decide a score."""

import re
from pathlib import Path

from sciworld_lib.scoring.scores import score_file
from sciworld_lib.tasks.sources.ownership import Ownership, briefing_text, is_named_after_method, ownership
from sciworld_lib.tasks.sources.references import (
    NAMED_LIKE_HELD_OUT,
    OUTPUT_FOLDERS,
    launches_method,
    live_text,
    needed_files,
    reaches_into_method,
    visible_eval,
)
from sciworld_lib.tasks.sources.source import (
    BASELINE,
    BRIEFING,
    CONTRACT,
    DOWNLOAD,
    ENTRY_SCRIPTS,
    METHOD,
    RUN,
    VALIDATOR,
    Source,
    evaluator,
    is_within,
    once_for_each_source,
)

READ_ONLY = ("READMEs", "eval", "baseline", evaluator("train"), BASELINE)
LOCKED = (*READ_ONLY, evaluator("test"), "method", score_file("train"), CONTRACT)
_ONLY_LOOKS = re.compile(r"exists|is_?file|\s-[efs]\s|\bls\s|^\s*#")
_SCRATCH_FOLDER = re.compile(r"(?m)(^|/)[._]?(work|scratch|tmp|cache)(_?(dir|root))?(/|$)")
_NAMES_THE_VALIDATOR = re.compile(r"(?<![\w.-])validate\.py\b")
_METHOD_BRIEFING = ("briefing/method.md", "briefing/overview.md")
_BUILDERS = ("setup.sh", ".setup_wrapper.sh", "container.sif", "overlay.img", ".build_hashes.json")
# A link in the source is replaced by its target's content, so it must not lead here.
_HELD_OUT = (
    "eval/test",
    evaluator("test"),
    score_file("test"),
    "scoring/scores.json",
    CONTRACT,
    "normalization",
    "notes",
    "redteam",
)
_METHOD = ("method", METHOD, *_METHOD_BRIEFING, score_file("train"), "README.md", "DETAILS.md")


def given_files(source: Source, mode: str, *, is_control: bool) -> dict[str, str]:
    """Returns the files that a new workspace gets: each one's path there, with its path in the source."""
    return without_hidden(source, wanted_files(source, mode, is_control), mode, is_control)


def has_method(source: Source, mode: str, is_control: bool) -> bool:
    """Tells whether the workspace gets the paper's own method."""
    return is_control or mode == "improve" or source.spec.is_sealed


def wanted_files(source: Source, mode: str, is_control: bool) -> dict[str, str]:
    """Returns what `given_files` does, but still with the links that lead to hidden files."""
    with_method = has_method(source, mode, is_control)
    spec = source.spec
    if spec.is_sealed:
        paths = [path for folder in ("method", *spec.given) for path in source.files(folder)]
    else:
        paths = _given_code(source, with_method)
    if is_control:
        scripts = [path for path in source.files("scripts") if path != evaluator("test")]
        own = [path for path in scripts if is_within(path, METHOD)]
        paths += [*scripts, *_helpers(source, ownership(source), own, with_method=True)]
        # The paper's own results are a part of its submission, where its builders have committed them.
        results = (path for folder in OUTPUT_FOLDERS for path in source.files(folder))
        paths += (path for path in results if is_named_after_method(source, path))
    files = {path: path for path in paths} | _recipes(source, with_method)
    briefing = filter(source.has, BRIEFING + (_METHOD_BRIEFING if with_method else ()))
    return files | {f"READMEs/{Path(path).name}": path for path in briefing}


def without_hidden(source: Source, wanted: dict[str, str], mode: str, is_control: bool) -> dict[str, str]:
    hidden = _HELD_OUT + (() if has_method(source, mode, is_control) else _METHOD)
    return {to: path for to, path in wanted.items() if not is_within(source.resolved(path) or "", *hidden)}


@once_for_each_source
def deciding_files(source: Source) -> list[str]:
    """Lists the files of the evaluators, the baselines and the data, without the submission."""
    places = (*ENTRY_SCRIPTS, evaluator("test"), "eval", "data", "baseline", CONTRACT, VALIDATOR)
    files = [file for place in places for file in source.files(place)]
    if source.spec.is_sealed:
        return files
    owners = ownership(source)
    beside = [file for file in files if is_within(file, BASELINE, DOWNLOAD, "data", "baseline")]
    files += [*owners.visible, *owners.held_out, *_helpers(source, owners, beside, with_method=False)]
    return [file for file in dict.fromkeys(files) if file not in owners.submission]


def beyond_an_agents(source: Source, script: str) -> list[str]:
    """Lists the scripts that only the control gets, apart from `script` and its helpers."""
    if source.spec.format:
        return []
    own = list(source.files(script))
    kept = {
        *given_files(source, "improve", is_control=False),
        *own,
        *needed_files(source, own, lambda *_: False),
    }
    return [path for path in source.files("scripts") if path not in kept and path != evaluator("test")]


def read_only(source: Source) -> tuple[str, ...]:
    """Lists what an agent can't change in a container. Some evaluators need eval/ for scratch files."""
    texts = (live_text(source, path) for path in _visible_evaluator(source))
    if not source.spec.format and any(map(_SCRATCH_FOLDER.search, texts)):
        return tuple(path for path in READ_ONLY if path != "eval")
    return READ_ONLY


@once_for_each_source
def reads_contract(source: Source) -> bool:
    """Tells whether the visible evaluator does more with reference.json than to look if it is there."""
    if source.spec.format or not source.has(CONTRACT):
        return False
    naming = (path for path in _visible_evaluator(source) if "reference.json" in live_text(source, path))
    lines = (line for path in naming for line in source.text(path).splitlines() if "reference.json" in line)
    return any(not _ONLY_LOOKS.search(line) for line in lines)


@once_for_each_source
def calls_validator(source: Source) -> bool:
    """Tells whether a script that runs in a workspace names the builders' validate.py."""
    scripts = (path for script in (*ENTRY_SCRIPTS, METHOD) for path in source.files(script))
    texts = (live_text(source, path) for path in scripts)
    return not source.spec.format and any(map(_NAMES_THE_VALIDATOR.search, texts))


def _visible_evaluator(source: Source) -> list[str]:
    paths = (*source.files(evaluator("train")), *visible_eval(source))
    return [path for path in paths if path.endswith((".py", ".sh"))]


def _given_code(source: Source, with_method: bool) -> list[str]:
    """Lists the code and data that an agent gets of a source that is not sealed."""
    owners = ownership(source)
    places = (BASELINE, DOWNLOAD, "data", "baseline", *(("method",) if with_method else ()))
    paths = [file for place in places for file in source.files(place) if file not in owners.submission]
    # A script that the briefing tells the agent to use, such as one that registers a method.
    briefing = briefing_text(source)
    taken = (*owners.submission, *owners.undecided, *owners.held_out)
    for path in source.files("scripts"):
        is_a_tool = path in briefing and not re.search(r"eval|reproduce|/run\.sh|harden|redteam", path)
        if is_a_tool and path not in taken and not launches_method(source, path):
            paths.append(path)
    paths += _helpers(source, owners, paths, with_method=with_method)
    paths += [*source.files(evaluator("train")), *visible_eval(source), *owners.visible]
    return paths + ([*owners.submission, *owners.undecided] if with_method else [])


def _helpers(source: Source, owners: Ownership, entries: list[str], *, with_method: bool) -> list[str]:
    """Lists the further files that the entries lead to: the baselines, the data's code or the method."""

    def is_left_out(path: str, _: bool) -> bool:
        may_be_submitted = path in owners.submission or path in owners.undecided
        if may_be_submitted or is_within(path, RUN, "scoring", *OUTPUT_FOLDERS):
            return True
        if not is_within(path, "scripts") and (path in owners.held_out or NAMED_LIKE_HELD_OUT.search(path)):
            return True
        return not with_method and path.endswith((".py", ".sh")) and launches_method(source, path)

    return needed_files(source, entries, is_left_out)


def _recipes(source: Source, with_method: bool) -> dict[str, str]:
    """Returns the files of environment/ that an agent gets.

    A list of the paper's packages says much about its method, and so can a recipe that installs the method.
    """
    recipe = "environment/container.def"
    final = "environment/container.final.def"
    if not with_method:
        return {recipe: recipe} if source.has(recipe) and not reaches_into_method(source, recipe) else {}
    withheld = [final, *(f"environment/{name}" for name in _BUILDERS)]
    files = {path: path for path in source.files("environment") if not is_within(path, *withheld)}
    return files | ({recipe: final} if source.has(final) else {})
