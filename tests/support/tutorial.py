"""Runs the commands of docs/tutorial.md as they stand in the page."""

import re
import shlex

from support.model_server import Say, Shell
from support.papers import DONE
from support.project import BIN, ROOT
from support.scientist import is_reflecting

_EDITS = "/^USABLE_GAP/s/0.24/0.18/; /^STEPS/s/60/90/; /^SEASON_GAIN/s/0.4/0.3/"


def blocks(step: int, language: str) -> list[str]:
    """The code blocks in one language under a numbered heading."""
    page = (ROOT / "docs/tutorial.md").read_text()
    [section] = [part for part in page.split("\n## ") if part.startswith(f"{step}. ")]
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", section)


def follow(project, *steps: int) -> str:
    """Runs the steps, and returns what they printed. The first command that fails ends it.

    The commands of `sw` are run one by one, so that they are forks. Any other block goes to bash.
    """
    printed = []
    for block in (block for step in steps for block in blocks(step, "sh")):
        if not block.startswith("sw "):
            printed.append(project.finish(project.spawn("bash", "-ec", block)))
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "cd":
                project.folder /= arguments[0]
            else:
                printed.append(project.finish(project.spawn(BIN / program, *arguments)))
    return "".join(printed)


def lines_not_printed(output: str, *steps: int) -> list[str]:
    """The lines of output that the page shows and the commands did not print. A line may end in `...`."""
    printed = " ".join(output.split())
    shown = [line for step in steps for block in blocks(step, "text") for line in block.splitlines()]
    assert shown
    return [line for line in shown if " ".join(line.removesuffix("...").split()) not in printed]


def researcher(request):
    """The scripted model of the tutorial, which changes one constant in each example's method."""
    if request.awaiting:
        return Say("Done.")
    if is_reflecting(request):
        return Shell("echo It went well. >reflection.md")
    return Shell(f"sed -i '{_EDITS}' method/*.py && bash scripts/evaluate_train.sh && {DONE}")
