"""What Slurm knows of a sweep's jobs. A job counts as ended only once Slurm has said so."""

import os
import random
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from sciworld_lib.cluster import queries
from sciworld_lib.cluster.queries import UNKNOWN, Row, has_ended
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import write_text
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.records.layout import DataFolder

# This is set for a job with an allocation of its own, as against one that shares the controller's.
OWN_ALLOCATION = "SCIWORLD_OWN_ALLOCATION"
SUBMITTED_AT = "SCIWORLD_SUBMITTED_AT"
# This is the label of a submitted controller's jobs. No paper's name begins with a dot.
CONTROLLER = ".controller"
# The label of a model server's job begins with this.
SERVER = ".server-"
_LONGEST_MARGIN = 180
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")
# A busy scheduler may still take a job for this many seconds after sbatch has given up.
_LATE_ARRIVAL = 20
# Where only squeue can be asked, a job without an id is awaited for this many seconds.
_LATEST_ARRIVAL = 600
_OLD = 24 * 3600
# Asking about the jobs that a listing left out stops after this many that have not ended.
_LIVE_CHECKS = 3

# Refusals that say nothing against the job: a full queue, or a scheduler that is away.
_PASSING = re.compile(
    r"SubmitJob|Unable to contact|timed out|temporarily un(available|able)|Zero Bytes"
    r"|Connection (refused|reset|failure)|standby mode|submissions disabled|inactive or drain"
    r"|Transport endpoint|Unexpected message|problem talking to the database",
    re.IGNORECASE,
)
_NOTE = re.compile(r"(\d*);(\S*)\n")


class QueuedJob(NamedTuple):
    id: str  # This is empty for a job that Slurm may or may not have taken.
    state: str
    cluster: str = ""
    label: str = ""


@dataclass(frozen=True)
class JobNote:
    """A small file for a job that may be in the queue, so that no job is lost when squeue leaves it out.

    It is made before sbatch is called, gets the job's id, and is removed once Slurm says that the job ended.
    """

    path: Path
    label: str
    job: str = ""  # This is empty until the job's id is known.
    cluster: str = ""
    written_at: float = 0.0

    @classmethod
    def make(cls, data: DataFolder, label: str, job: str = "", cluster: str = "") -> Self:
        note = cls(_notes_folder(data) / f"{os.urandom(4).hex()}-{label}", label, job, cluster)
        note.fill(job, cluster)
        return note

    def fill(self, job: str, cluster: str) -> None:
        write_text(self.path, f"{job};{cluster}\n")

    def remove(self) -> None:
        """Removes the note if it can. One that stays only costs a later controller a question."""
        with suppress(OSError):
            self.path.unlink()

    def filling_command(self, *, names_cluster: bool) -> str:
        """Returns a shell line with which the job fills in its note, in case sbatch's answer is lost."""
        path = shlex.quote(str(self.path))
        cluster = "$SLURM_CLUSTER_NAME" if names_cluster else ""
        return f"""grep -qs '^[0-9]' {path} || echo "$SLURM_JOB_ID;{cluster}" >{path}"""


def read_notes(data: DataFolder) -> list[JobNote]:
    return patiently(lambda: _read_all(_notes_folder(data)))


def _read_all(folder: Path) -> list[JobNote]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except FileNotFoundError:
        return []
    notes = []
    for path in paths:
        with suppress(FileNotFoundError):
            content = _NOTE.fullmatch(path.read_text(errors="replace"))
            job, cluster = content.groups() if content else ("", "")
            notes.append(JobNote(path, path.name.partition("-")[2], job, cluster, path.stat().st_mtime))
    return notes


def _notes_folder(data: DataFolder) -> Path:
    return data.sweep / "jobs"


def label(wildcards: Iterable[object]) -> str:
    """Names a step's job as its comment does, by its wildcards. A run will do for those."""
    return "_".join(map(str, wildcards))


def controller_name(data: DataFolder) -> str:
    return f"sciworld-{data.key}"


def controller_log(sweep: Sweep) -> Path:
    return sweep.results_dir / "controller.log"


def queued_jobs(
    data: DataFolder, *, without: Collection[str] = (), keeps_notes: bool = False
) -> dict[str, QueuedJob] | None:
    """Finds the jobs of the sweep's steps that have not ended, by their labels. None is no answer."""
    jobs = _unended(data, {CONTROLLER, *without}, keeps_notes)
    return None if jobs is None else {job.label: job for job in jobs if not job.label.startswith(SERVER)}


def server_jobs(data: DataFolder) -> dict[str, QueuedJob] | None:
    """Finds the jobs of the sweep's model servers that have not ended, by their labels. None is no answer."""
    others = {note.label for note in read_notes(data) if not note.label.startswith(SERVER)}
    jobs = _unended(data, others, keeps_notes=False)
    return None if jobs is None else {job.label: job for job in jobs if job.label.startswith(SERVER)}


def controller_jobs(data: DataFolder, *, keeps_notes: bool = False) -> list[QueuedJob] | None:
    jobs = _unended(data, {note.label for note in read_notes(data)} - {CONTROLLER}, keeps_notes)
    return None if jobs is None else [job for job in jobs if job.label == CONTROLLER]


def noted_jobs(data: DataFolder) -> list[QueuedJob]:
    """Lists the jobs that nobody has seen end, without asking Slurm."""
    return [_noted(note) for note in read_notes(data)]


def listed_jobs(data: DataFolder, clusters: Iterable[str]) -> list[QueuedJob] | None:
    """Lists the sweep's jobs that squeue shows, which may be too few. None is no answer."""
    jobs = []
    for cluster in set(clusters):
        if (rows := queries.listing(cluster)) is None:
            return None
        jobs += _of_sweep(data, rows, cluster)
    return jobs


def states_of(jobs: Collection[QueuedJob], listed: list[QueuedJob] | None) -> dict[QueuedJob, str]:
    """Gives each job's state, from the listing or else by asking about that job alone."""
    shown = {(job.id, job.cluster): job.state for job in listed or ()}
    states = {job: shown.get((job.id, job.cluster), UNKNOWN) for job in jobs}
    missing = [job for job, state in states.items() if state == UNKNOWN]
    # Each gets its turn in the end, however many are missing.
    random.shuffle(missing)
    alive = 0
    for job in missing:
        states[job] = queries.state_of(job.id, job.cluster)
        alive += not has_ended(states[job])
        # A scheduler that gave no listing may be overloaded.
        if alive == _LIVE_CHECKS or (alive and listed is None):
            break
    return states


def _unended(data: DataFolder, without: Collection[str], keeps_notes: bool) -> list[QueuedJob] | None:
    """Joins squeue's listing with the notes. With `keeps_notes` it also brings those up to date."""
    every_note = read_notes(data)
    notes = [note for note in every_note if note.label not in without]
    clusters = {*queries.chosen_clusters(), *(note.cluster for note in notes if note.job or note.cluster)}
    if (listed := listed_jobs(data, clusters)) is None:
        return None
    # An overdue note without an id gives way to whatever job a second listing shows in its place.
    lost = _without_id(notes, _LATE_ARRIVAL)
    if lost:
        for cluster in clusters:
            rows = queries.second_listing(cluster)
            if rows is None:
                lost = _without_id(notes, _LATEST_ARRIVAL)
            listed += _of_sweep(data, rows or [], cluster)
    lost += _with_reused_id(data, notes, listed)
    states = states_of([_noted(note) for note in notes if note.job], listed)
    ended = [note for note in notes if has_ended(states.get(_noted(note), UNKNOWN))]
    kept = [_noted(note) for note in notes if note not in lost and note not in ended]
    noted_ids = {note.job for note in every_note}
    unnoted = {
        job.id: job
        for job in listed
        if job.id not in noted_ids and job.label not in without and not has_ended(job.state)
    }
    if keeps_notes:
        for job in unnoted.values():
            JobNote.make(data, job.label, job.id, job.cluster)
        for note in ended + lost:
            note.remove()
    jobs = [job._replace(state=states.get(job, UNKNOWN)) for job in kept]
    # Of two with one label, a caller that keeps the last gets the one that has an id.
    return sorted([*jobs, *unnoted.values()], key=lambda job: bool(job.id))


def _without_id(notes: list[JobNote], seconds: float) -> list[JobNote]:
    return [note for note in notes if not note.job and time.time() - note.written_at > seconds]


def _with_reused_id(data: DataFolder, notes: list[JobNote], listed: list[QueuedJob]) -> list[JobNote]:
    """Finds old notes whose id Slurm has given to another job, as it does when its count starts again."""
    shown = {job.id for job in listed}
    reused = []
    for note in notes:
        if note.job and note.job not in shown and time.time() - note.written_at > _OLD:
            name = queries.name_of(note.job, note.cluster)
            if name and data.key not in name:
                reused.append(note)
    return reused


def _noted(note: JobNote) -> QueuedJob:
    return QueuedJob(note.job, UNKNOWN, note.cluster, note.label)


def _of_sweep(data: DataFolder, rows: list[Row], cluster: str) -> list[QueuedJob]:
    key = data.key
    jobs = []
    for row in rows:
        if row.name == f"sciworld-{key}":
            jobs.append(QueuedJob(row.id, row.state, cluster, CONTROLLER))
        elif f"{key}_" in row.name:
            # A site may have put a comment of its own in the place of ours.
            is_ours = row.comment.startswith("rule_")
            name = row.comment.partition("_wildcards_")[2] if is_ours else f".{row.id}"
            jobs.append(QueuedJob(row.id, row.state, cluster, name))
    return jobs


def final_state(job: str) -> str | None:
    """Says how a job ended, such as PREEMPTED. Often only one of its steps shows a lack of memory."""
    for cluster in queries.chosen_clusters():
        states = queries.accounted_states(job, cluster)
        states = states or [row.state for row in queries.listing(cluster) or () if row.id == job]
        if "OUT_OF_MEMORY" in states:
            return "OUT_OF_MEMORY"
        if states:
            return states[0] if has_ended(states[0]) else None
    return None


def is_passing(refusal: str) -> bool:
    return bool(_PASSING.search(refusal))


def cancel(jobs: Iterable[QueuedJob], *filters: str) -> None:
    by_cluster = defaultdict[str, list[str]](list)
    for job in jobs:
        if job.id:
            by_cluster[job.cluster].append(job.id)
    for cluster, ids in by_cluster.items():
        queries.cancel(ids, cluster, f"--user={os.getuid()}", *filters)


def cancel_if_pending(jobs: list[QueuedJob]) -> None:
    """Cancels those that have not started. A running job sees its stop file and ends in good order."""
    cancel(jobs, "--state=PENDING")


def hand_over_time(job_seconds: float) -> float:
    """Returns a time shortly before this job's limit. Slurm's own warning signal would fail the job."""
    answer = queries.ask("squeue", "--noheader", "--format=%L", f"--jobs={os.environ.get('SLURM_JOB_ID')}")
    # The last piece is empty, or else it is a time that was cut off and would read as a shorter one.
    whole_lines = (answer or "").split("\n")[:-1]
    assumed = job_seconds - min(60, job_seconds / 4)
    left = next(filter(None, map(seconds_in, whole_lines)), assumed)
    return time.time() + left - min(_LONGEST_MARGIN, left / 4)


def seconds_in(duration: str) -> int | None:
    """Reads one of Slurm's durations, or returns None for one without limit."""
    if not (match := _DURATION.fullmatch(duration.strip())):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
