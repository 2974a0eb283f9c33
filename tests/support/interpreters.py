"""Settings for the commands that start as new interpreters, and not as forks."""

import os
from pathlib import Path


def add_to_python_path(project, folder):
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, (project.env.get("PYTHONPATH"), str(folder))))


def leave_figures_blank(project):
    """Spares new interpreters the seconds of drawing, as forks are spared them."""
    add_to_python_path(project, Path(__file__).with_name("blank_figures"))
