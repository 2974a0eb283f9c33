"""Settings for the commands that start as new interpreters, and not as forks."""

import os

from support.forking import BLANK_PICTURE
from support.papers import write_files

_SITECUSTOMIZE = f"""\
import os, sys
if sys.orig_argv[-1] == "sciworld_lib.report.drawing":
    import pickle
    while sys.stdin.buffer.peek():
        _, formats = pickle.load(sys.stdin.buffer)
        os.write(1, pickle.dumps([{BLANK_PICTURE!r}] * len(formats)))
    os._exit(0)
"""


def add_to_python_path(project, folder):
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, (project.env.get("PYTHONPATH"), str(folder))))


def spare_drawing(project):
    """Leaves the figures of new interpreters blank, as those of forks are."""
    folder = write_files(project.folder / "blank-figures", {"sitecustomize.py": _SITECUSTOMIZE})
    add_to_python_path(project, folder)
