"""The command that every rule runs. Its arguments are CONFIG STEP [PAPER [SUBJECT | AGENT MODE SEED]]."""

import gc
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sciworld_lib.config.model import STAGES, Run, Sweep
from sciworld_lib.errors import HarnessError, Pause, RunError, UserError
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import Busy
from sciworld_lib.text import one_line
from sciworld_lib.workflow import site, slurm

TRY_AGAIN = 75
# The rules that prepare a paper, each with the marker in its PaperFolder.
_PREPARATIONS = {
    "fetch": "fetched",
    "task_image": "image_built",
    "download": "downloaded",
    "anchor": "anchored",
}


def main(config: str, step: str, *wildcards: str) -> int:
    sweep = Sweep.load(Path(config))
    data, error_file = DataFolder(sweep.records_dir), None
    name = " ".join((*wildcards, step))
    try:
        if step == "image":
            from sciworld_lib.sandboxes.image import ensure_image

            error_file = data.image_error
            site.enter(sweep)
            ensure_image(sweep)
            write_text(data.image_built, "")
        elif step in _PREPARATIONS:
            error_file = (place := data.paper(wildcards[0])).fetch_error
            site.enter(sweep)
            if note := _prepare(sweep, step, wildcards[0]):
                _say(f"{name}: {note}")
            write_text(getattr(place, _PREPARATIONS[step]), "")
        elif step in STAGES:
            name = f"{'/'.join(wildcards)} {step}"
            if trouble := _write_up(sweep, step, *wildcards):
                _say(f"{name}: {trouble}")
            write_text(data.paper(wildcards[0]).stage_ended(wildcards[1], step), "")
        else:
            from sciworld_lib.phases.runner import run_phase

            paper, agent, mode, seed = wildcards
            run = Run(paper, agent, mode, int(seed))
            name, error_file = f"{run} {step}", data.record(run).error
            error_file.unlink(missing_ok=True)
            is_job = slurm.OWN_ALLOCATION in os.environ
            deadline = slurm.hand_over_time(sweep.papers[paper].job_seconds) if is_job else None
            if step in ("main", "test"):
                site.enter(sweep)
            run_phase(sweep, run, data.record(run), step, deadline)
    except (Pause, Busy) as pause:
        _say(f"{name}: paused: {'the run is held by ' if isinstance(pause, Busy) else ''}{pause}")
        return TRY_AGAIN
    except (RunError, UserError, OSError) as error:
        outcome = error.outcome if isinstance(error, RunError) else HarnessError.outcome
        _say(f"{name}: {outcome}: {error}")
        if error_file:
            with suppress(OSError):
                write_json(error_file, {"outcome": outcome, "reason": one_line(str(error))})
        return 1
    _say(f"{name}: done")
    return 0


def _prepare(sweep: Sweep, step: str, paper: str) -> str | None:
    """Returns what the user should know."""
    if step == "fetch":
        from sciworld_lib.workflow.sources import obtain

        obtain(sweep, paper)
    elif step == "task_image":
        from sciworld_lib.sandboxes.image import ensure_image
        from sciworld_lib.sandboxes.task_image import image_for

        source = DataFolder(sweep.records_dir).paper(paper).source
        ensure_image(sweep, image_for(sweep, sweep.papers[paper], source))
    elif step == "download":
        from sciworld_lib.phases.downloading import download_or_note

        if failure := download_or_note(sweep, paper):
            return f"nothing is shared, and each run calls download.sh itself, since {failure}"
    else:
        from sciworld_lib.phases.anchoring import anchor

        return anchor(sweep, paper)
    return None


def _write_up(sweep: Sweep, stage: str, paper: str, subject: str) -> str:
    """Returns how the stage fell short, if it did."""
    from sciworld_lib.records.stages import DEGRADED, Standings
    from sciworld_lib.workflow.resources import Resources
    from sciworld_lib.writeup.running import run_stage
    from sciworld_lib.writeup.subjects import chosen, subjects

    assert sweep.writeup
    own = replace(sweep, papers={paper: sweep.papers[paper]})
    if not (run := chosen(sweep, subjects(own)[paper, subject])):
        return ""
    record = DataFolder(sweep.records_dir).record(run)
    if stage not in Standings.read(record).due(sweep.writeup.stages):
        return ""
    is_job = slurm.OWN_ALLOCATION in os.environ
    deadline = slurm.hand_over_time(Resources(sweep).of(stage, None, paper).seconds) if is_job else None
    site.enter(sweep)
    standing = run_stage(sweep, run, record, stage, deadline)
    return f"{standing.word}: {standing.reason}" if standing.word == DEGRADED else ""


def _say(message: str) -> None:
    # The controller that was reading may be gone.
    with suppress(OSError):
        os.write(2, f"{one_line(message, 1000)}\n".encode())


if __name__ == "__main__":
    # Collecting and tearing down what the imports have made would be a fifth of a short job's time.
    gc.set_threshold(100_000)
    status = main(*sys.argv[1:])
    gc.freeze()
    sys.exit(status)
