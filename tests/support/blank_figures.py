"""Leaves the figures blank also where a controller is a new interpreter, and no fork."""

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


def spare_drawing(project):
    folder = write_files(project.folder / "blank-figures", {"sitecustomize.py": _SITECUSTOMIZE})
    project.env["PYTHONPATH"] = str(folder)
