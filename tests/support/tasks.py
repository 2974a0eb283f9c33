"""The example tasks in other formats, as a project's own copies."""

import shutil
from contextlib import closing

from support.papers import write_files
from support.project import ROOT, Project

STEPS = ("fetch", "download", "anchor", "setup", "main", "test", "evaluate")
PHASES = STEPS[3:]


def add_task(project, name, changes=None, folder=None):
    """A change to None leaves that file out."""
    root = project.folder / (folder or name)
    shutil.copytree(ROOT / "examples/tasks" / name, root, ignore=shutil.ignore_patterns("__pycache__"))
    for path, content in (changes or {}).items():
        (root / path).unlink() if content is None else write_files(root, {path: content})
    project.config["papers"] = [{"path": folder or name}]
    return root


def anchored_task(folder, name, changes=None, **config):
    """Returns a project whose one task is fetched and anchored, for a fixture of a module's scope."""
    with closing(Project(folder / "project", forks=True)) as project:
        project.configure(papers=[{"path": str(add_task(project, name, changes))}], **config)
        project.configure(agents={"paper": {"cli": "paper"}}).jobs("fetch", "download", "anchor")
    return project


def adopt_task(project, anchored):
    """Gives the project the settings of `anchored` and a copy of its data, so that runs can start at once."""
    shutil.copytree(anchored.data.folder, project.data.folder, symlinks=True)
    project.config |= anchored.config
