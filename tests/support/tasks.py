"""The example tasks in other formats, as a project's own copies."""

import shutil

from support.papers import write_files
from support.project import ROOT

STEPS = ("fetch", "download", "anchor", "setup", "main", "test", "evaluate")


def add_task(project, name, changes=None, folder=None):
    """A change to None leaves that file out."""
    root = project.folder / (folder or name)
    shutil.copytree(ROOT / "examples/tasks" / name, root, ignore=shutil.ignore_patterns("__pycache__"))
    for path, content in (changes or {}).items():
        (root / path).unlink() if content is None else write_files(root, {path: content})
    project.config["papers"] = [{"path": folder or name}]
    return root
