"""The command that every rule runs: CONFIG [--log=FILE] RULE [PAPER [SUBJECT | AGENT MODE SEED]].

Each kind of step imports what it needs only when it runs, since a sweep starts this thousands of times. The
controller forks its own jobs from a fork server, which has imported what a run's phases need.
"""

import gc
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sciworld_lib import forks, interrupts
from sciworld_lib.cluster import site, slurm
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, Pause, RunError, UserError
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.files.hiccups import hiccup_in, patiently, watch_lookups
from sciworld_lib.records.layout import VIEWS, DataFolder, PaperFolder
from sciworld_lib.records.lease import Busy
from sciworld_lib.records.state import HICCUP
from sciworld_lib.text import one_line

TRY_AGAIN = 75
_LOG_OPTION = "--log="
_PREPARATIONS = ("fetch", "task_image", "software", "download", "anchor", "admit")


def main(config: str, *words: str) -> int:
    log = None
    if words[0].startswith(_LOG_OPTION):
        log = words[0].removeprefix(_LOG_OPTION)
        words = words[1:]
    return _Job(words[0], words[1:], log).run(Path(config))


@dataclass
class _Job:
    rule: str
    wildcards: tuple[str, ...]
    log: str | None
    name: str = ""  # Each of its messages begins with this.
    error_file: Path | None = None  # The gate and the tables read in this why it failed.

    def run(self, config: Path) -> int:
        """Does the step, says in one line how that ended, and returns the exit status."""
        self.name = " ".join((*self.wildcards, self.rule))
        try:
            paper_id = self.wildcards[0] if self.wildcards else None
            self._work(patiently(lambda: Sweep.load(config, with_plugins=True, only_paper=paper_id)))
        except Busy as holder:
            self._say(f"paused: the run is held by {holder}")
            return TRY_AGAIN
        except Pause as pause:
            if pause.cause != "SIGINT":
                self._say(f"paused: {pause}")
            may_pass = pause.cause == HICCUP or pause.ending == "stopped"
            if may_pass and self.rule in ("software", "download", "anchor"):
                self._store_error(HarnessError.outcome, pause, may_pass=True)
            return TRY_AGAIN
        except (RunError, UserError, OSError) as error:
            self._fail(error)
            return 1
        except Exception:
            import traceback

            self._add_to_log(traceback.format_exc())
            raise
        self._say("done")
        return 0

    def _work(self, sweep: Sweep) -> None:
        watch_lookups((sweep.data_dir, sweep.records_dir), is_job=True)
        data = DataFolder(sweep.records_dir)
        site.join_claim(sweep, [self.rule, *self.wildcards])
        if self.rule == "image":
            self._build_image(sweep, data)
        elif self.rule in _PREPARATIONS:
            self._prepare_paper(sweep, data, *self.wildcards)
        elif self.rule in VIEWS:
            paper_id, agent, mode, seed = self.wildcards
            self._run_phase(sweep, data, Run(paper_id, agent, mode, int(seed)))
        else:
            self._follow_up(sweep, data, *self.wildcards)

    def _build_image(self, sweep: Sweep, data: DataFolder) -> None:
        from sciworld_lib.images.image import ensure_image

        self.error_file = data.image_error
        site.enter(sweep)
        ensure_image(sweep)
        self.error_file.unlink(missing_ok=True)
        write_text(data.image_built, "")

    def _prepare_paper(self, sweep: Sweep, data: DataFolder, paper_id: str) -> None:
        from sciworld_lib.sweep.preparations import marker

        paper_folder = data.paper(paper_id)
        self.error_file = paper_folder.fetch_error
        site.enter(sweep)
        for note in _prepare(sweep, paper_folder, self.rule, paper_id):
            self._say(note)
        self.error_file.unlink(missing_ok=True)
        write_text(marker(paper_folder, self.rule), "")

    def _run_phase(self, sweep: Sweep, data: DataFolder, run: Run) -> None:
        from sciworld_lib.runs.phases.runner import run_phase

        self.name = f"{run} {self.rule}"
        self.error_file = data.record(run).error
        self.error_file.unlink(missing_ok=True)
        deadline = _hand_over_time(sweep.papers[run.paper].job_seconds)
        if self.rule in ("main", "test"):
            site.enter(sweep)
        run_phase(sweep, run, data.record(run), self.rule, deadline)

    def _follow_up(self, sweep: Sweep, data: DataFolder, paper_id: str, subject: str) -> None:
        from sciworld_lib.cluster.resources import Resources
        from sciworld_lib.sweep.follow_ups import by_rule, marker

        self.name = f"{paper_id}/{subject} {self.rule}"
        follow_up = by_rule()[self.rule]
        of_paper = replace(sweep, papers={paper_id: sweep.papers[paper_id]})
        run = follow_up.choose(sweep, follow_up.subjects(of_paper)[paper_id, subject])
        if run and self.rule in follow_up.due(sweep, data.record(run)):
            deadline = _hand_over_time(Resources(sweep).of(self.rule, None, paper_id).seconds)
            site.enter(sweep)
            if shortfall := follow_up.work(sweep, run, data.record(run), self.rule, deadline):
                self._say(shortfall)
        write_text(marker(data.paper(paper_id), subject, self.rule), "")

    def _fail(self, error: Exception) -> None:
        outcome = error.outcome if isinstance(error, RunError) else HarnessError.outcome
        self._say(f"{outcome}: {error}")
        self._store_error(outcome, error, may_pass=bool(hiccup_in(error)))

    def _store_error(self, outcome: str, error: Exception, *, may_pass: bool) -> None:
        if self.error_file:
            reason = one_line(str(error), 1000)
            with suppress(OSError):
                write_json(self.error_file, {"outcome": outcome, "reason": reason, "may_pass": may_pass})

    def _say(self, message: str) -> None:
        line = one_line(f"{self.name}: {message}", 1200) + "\n"
        # The controller that was reading may be gone.
        with suppress(OSError):
            os.write(2, line.encode())
        self._add_to_log(line)

    def _add_to_log(self, text: str) -> None:
        if self.log:
            with suppress(OSError), open(self.log, "a", encoding="utf-8", errors="replace") as file:
                file.write(text)


def _until_ctrl_c(arguments: list[str]) -> int:
    """Runs `main`. Ctrl-C ends it silently, since the controller prints one notice for all of its jobs."""
    try:
        interrupts.on_ctrl_c(interrupts.raise_interrupt)
        status = main(*arguments)
        interrupts.ignore_ctrl_c()
    except KeyboardInterrupt:
        interrupts.ignore_ctrl_c()
        return TRY_AGAIN
    return status


def _hand_over_time(seconds: float) -> float | None:
    return slurm.hand_over_time(seconds) if slurm.OWN_ALLOCATION in os.environ else None


def _prepare(sweep: Sweep, paper_folder: PaperFolder, rule: str, paper_id: str) -> list[str]:
    """Does one of the rules that prepare a paper, and returns what the user should know."""
    match rule:
        case "fetch":
            from sciworld_lib.sweep.preparations import obtain
            from sciworld_lib.tasks.sources.repository import describe_gaps
            from sciworld_lib.tasks.sources.source import Source

            obtain(sweep, paper_id)
            gaps = describe_gaps(Source(paper_folder.source))
            return [gaps] if gaps else []
        case "task_image":
            from sciworld_lib.images.task_image import ensure_images

            ensure_images(sweep, sweep.papers[paper_id], paper_folder.source)
            return []
        case "software":
            from sciworld_lib.runs.preparation.software import build

            return build(sweep, paper_folder, paper_id)
        case "download":
            from sciworld_lib.runs.preparation.data import download

            return download(sweep, paper_folder, paper_id)
        case "anchor":
            from sciworld_lib.runs.preparation.anchor import anchor

            return anchor(sweep, paper_folder, paper_id)
    from sciworld_lib.runs.admission.admission import admit

    return admit(sweep, paper_folder, paper_id, _hand_over_time(sweep.papers[paper_id].job_seconds))


def _prepare_fork_server() -> None:
    from sciworld_lib.sweep.job_imports import prepare

    prepare()


if __name__ == "__main__":
    # Collecting and tearing down what the imports have made would be a fifth of a short job's time.
    gc.set_threshold(100_000)
    if sys.argv[1] == forks.SERVE:
        forks.serve(_prepare_fork_server, lambda arguments, _: _until_ctrl_c(arguments))
        sys.exit()
    status = _until_ctrl_c(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
