"""A project with a scripted writer, and what its stages leave."""

import shutil

import pypdf
from support.papers import submit
from support.project import Project, shell_agent
from support.writer import writer

from sciworld_lib.config.sweep import STAGES
from sciworld_lib.extras.writeup.records import Histories

RUN = "toy/mine-improve-s0"
FILE = ("--configfile", "sweep.yaml")
FEW = {"stages": list(STAGES), "replications": 2, "reviews": 2, "repairs": 1}
CALLS = [
    "proposal",
    "variant smaller",
    "analysis",
    "paper",
    "review 1",
    "review 2",
    "meta-review",
    "revision",
]


def configure(project, changes=None, value=3, **settings):
    agent = writer(project.shared / "calls", changes)
    return project.configure(
        agents={"mine": shell_agent(submit(value))}, writeup=FEW | {"agent": agent} | settings
    )


def with_a_final_run(folder):
    """Makes a project whose one run is final, for a module's tests to copy with `take_runs`."""
    project = Project(folder / "project", forks=True)
    try:
        configure(project).jobs()
    finally:
        project.close()
    return project


def take_runs(project, original):
    shutil.copytree(original.folder / "data", project.folder / "data", symlinks=True)
    return project


def calls(project):
    return (project.shared / "calls").read_text().splitlines()


def states(project, run=None):
    return {name: one.state for name, one in Histories.read(project.record(run)).items()}


def out(project, stage, run=None):
    return project.record(run).folder / "writeup" / stage / "out"


def pages(pdf):
    return [
        " ".join(page.extract_text().replace("\u2212", "-").split()) for page in pypdf.PdfReader(pdf).pages
    ]
