"""The sentences that say why a paper is not admitted: what failed, the cause and the mend."""

import re

from sciworld_lib.runs.admission.trial import Result
from sciworld_lib.runs.admission.verdict import in_words
from sciworld_lib.runs.preparation.bench import Bench
from sciworld_lib.scoring.scores import SPLIT_NAMES
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.sources.allow_list import beyond_an_agents
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.references import live_text
from sciworld_lib.tasks.sources.source import evaluator
from sciworld_lib.text import count, one_line

_SAID = 160  # A reason quotes this many characters of a script's output.


def missing_cells(bench: Bench, result: Result, split: str, notes: list[str]) -> str:
    facts = result.measurements[split]
    missing = [cell for cell in result.missing if cell["split"] == split]
    if facts["scores"]:
        cause = f"{evaluator(split)} leaves out {count(len(missing), 'cell')} ({in_words(missing[0])})"
        if facts["exit"]:
            cause += f" and exited with {facts['exit']}: {one_line(facts['said'], _SAID)}"
    else:
        cause = one_line(facts["reason"], _SAID + 100)
    what = f"its own method gets no whole score on the {SPLIT_NAMES[split]} split"
    return _sentence(bench, what, [cause, *_other_causes(result, notes)], _mend(bench, result, facts["said"]))


def returned_score(bench: Bench, result: Result, split: str, is_far: bool, notes: list[str]) -> str:
    what = f"the {SPLIT_NAMES[split]} score does not follow the submission"
    if is_far:
        said = result.measurements[split]["said"]
        causes = ["its own method scores as no method does", *_other_causes(result, notes)]
        if said:
            causes.append(f"the evaluator said: {one_line(said, _SAID)}")
        return _sentence(bench, what, causes, _mend(bench, result, said))
    owners = ownership(bench.source)
    kept = [
        *owners.visible,
        *owners.held_out,
        *prepared_files.paths_in(bench.paper_folder.baselines, prepared_files.VISIBLE),
    ]
    mend = "Name the files that hold the method under the paper's `submission`"
    mend += f" (the evaluator keeps {', '.join(kept[:4])}), " if kept else ", "
    cause = "with the method gone, the paper's score comes back"
    return _sentence(bench, what, [cause], mend + "or mend an evaluator that has the paper's scores built in")


def lacked_host(bench: Bench, result: Result, distance: str) -> str:
    return _sentence(bench, "its own method lacked a host", [distance], _mend(bench, result, ""))


def overrun(bench: Bench) -> str:
    cause = "one step of it needs more than one job's time"
    return _sentence(bench, "its own method was not scored", [cause], "Raise the paper's `time`")


def _other_causes(result: Result, notes: list[str]) -> list[str]:
    failure = result.ran["failure"]
    return [f"before that, {one_line(failure, _SAID + 50)}", *notes] if failure else notes


def _mend(bench: Bench, result: Result, said: str) -> str:
    if mend := result.ran.get("mend"):
        return f"While the method ran, {mend}"
    said += result.ran["failure"]
    if re.search(r"No module named|ImportError", said):
        return "Have environment/setup.sh install what is missing"
    if re.search(r"(?i)cuda|\bgpu", said) and not bench.sandbox.paper.gpus:
        return "Give the paper `gpus`"
    if re.search(r"Read-only file system|Permission denied", said) and bench.sandbox.paper.share_data:
        return "If it writes into its data, give the paper `share_data: false`"
    if "/shared/" in said:
        return "Mount what it looks for in /home/user/shared with `bind_paths`"
    return _mend_of_files(bench, result, said)


def _mend_of_files(bench: Bench, result: Result, said: str) -> str:
    for path in prepared_files.paths_in(bench.paper_folder.downloads, prepared_files.HELD_OUT):
        if path in said and not path.startswith("eval/test/"):
            return f"{path} is taken for held out; if agents may see it, name it in briefing/evaluation.md"
    for path in beyond_an_agents(bench.source, result.script):
        if path in said:
            return f"No agent gets {path}; if it is theirs to write, name it under the paper's `submission`"
    if re.search(r"No such file|FileNotFound|not found", said) and "data/" in said:
        return "Name the commands that make its data in the paper's `prepare`"
    if not bench.sandbox.is_container and _confines_the_method(bench):
        return "Its evaluator confines the method to the system's folders, so use a container backend"
    return "Mend the paper's files, or leave the paper out"


def _confines_the_method(bench: Bench) -> bool:
    code = (path for path in bench.source.files("eval") if path.endswith(".py"))
    return any({"/usr", "/lib"} <= set(live_text(bench.source, path).split("\n")) for path in code)


def _sentence(bench: Bench, what: str, causes: list[str], mend: str) -> str:
    """Words a failure. The mend comes early, since a table cuts a long reason short."""
    more = f" Also: {'; '.join(causes[1:])}." if causes[1:] else ""
    return (
        f"it is not admitted, as {what}: {causes[0]}. {mend}.{more} `sw check` tries again ({bench.see_log})"
    )
