"""The sweep that is disturbed: real CLIs, a shell agent and a control, with witnesses of what must not be."""

import shutil

from support.interpreters import spare_drawing
from support.papers import submit, write_files
from support.project import Project, shell_agent
from support.scientist import AGENTS, connect

PROGRAMS = {"claude": "claude", "codex": "codex", "steps": "bash"}
LABELS = (*PROGRAMS, "paper")
# The lock passes to all that the agent starts, so a survivor of an earlier turn is found too.
_WITNESS = """#!/bin/sh
exec 9>"{shared}/${{PWD##*/}}.lock"; flock -n 9 || echo "$PWD" >>{shared}/clashes
exec {program} "$@"
"""
# One step a turn. The list of steps is kept outside the workspace, where no loss can hide a repeat.
_STEPS = f"""
for step in 1 2 3; do
    [ -d step-$step ] || {{ sleep 1; mkdir step-$step; echo $step >>"$LISTS/${{PWD##*/}}.steps"; exit; }}
done
{submit("$((2 + SCIWORLD_SEED + $(ls -d step-* | wc -l)))")}
"""
# Faults come many times a second here, so a run gets more tries in one call than it does by default.
_RECOVERY = {"first_wait": "0.2s", "longest_wait": "30s", "failures": 10, "interruptions": 100}


def new_project(folder, model, options):
    project = Project(folder)
    spare_drawing(project)
    missing = [label for label, program in PROGRAMS.items() if not shutil.which(program)]
    for label in PROGRAMS.keys() - missing:
        text = _WITNESS.format(shared=project.shared, program=shutil.which(PROGRAMS[label]))
        write_files(folder / "bin", {label: text})
        (folder / "bin" / label).chmod(0o755)
    project.env["PATH"] = f"{folder}/bin:{project.env['PATH']}"
    connect(project, model)
    steps = shell_agent(_STEPS) | {"env": {"LISTS": str(project.shared)}}
    steps["command"][0] = "steps"
    agents = AGENTS | {"steps": steps, "paper": {"cli": "paper"}}
    return project.configure(
        agents={label: agents[label] for label in options.agents if label not in missing},
        modes=options.modes,
        seeds=options.repeats,
        recovery=_RECOVERY,
    )
