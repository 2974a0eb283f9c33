"""Signs that the visible evaluator is at work in a workspace, from Linux's inotify.

inotify reports what this machine's processes do, in any container and on a shared file system too. Where it
can't be had, each wait simply lasts a moment, and the caller finds a new score file by its time.
"""

import os
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sciworld_lib.files import guarded
from sciworld_lib.scoring.scores import score_file
from sciworld_lib.tasks.sources.source import evaluator

if TYPE_CHECKING:
    from inotify_simple import Event, INotify

_SCRIPT = evaluator("train")
_SCORES = score_file("train")
_CODE_FOLDERS = ("eval", "eval/train")
_POLL_SECONDS = 0.25
# With inotify a wait lasts up to this long, which spares a shared file system.
_LISTEN_SECONDS = 2


class Signs(NamedTuple):
    """What has happened since the last wait."""

    was_written: bool = False  # The score file was written.
    may_have_run: bool = False  # A file of the evaluator was opened, or that can't be told.
    has_ended: bool = False  # The evaluator's script was closed, which a shell does when it ends.
    is_running: bool = False  # The script is open now.
    began_before_writing: bool = False  # The evaluator may have been started, and the file was then written.
    began_after_writing: bool = False  # It may have been started, and the file has not been written since.


class Sensor:
    """Waits for signs. Only `wake` may be called from another thread."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._inotify: INotify | None = None
        self._watches: dict[str, int] = {}
        self._is_running = False
        self._unread: list[Event] = []
        self._is_woken = threading.Event()
        self._bell: int | None = None
        self._bell_lock = threading.Lock()

    def open(self) -> None:
        if sys.platform != "linux":
            return
        from inotify_simple import INotify, flags

        # A user may have only so many instances of inotify.
        with suppress(OSError):
            self._bell = os.eventfd(0)
            self._inotify = INotify()
            self._watch(os.path.dirname(_SCRIPT), flags.OPEN | flags.CLOSE_NOWRITE)
            for folder in _CODE_FOLDERS:
                self._watch(folder, flags.OPEN)
            self._watch_scores()

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        with self._bell_lock:
            if self._bell is not None:
                os.close(self._bell)
                self._bell = None

    def wake(self) -> None:
        """Makes this wait and every later one return at once."""
        self._is_woken.set()
        with self._bell_lock:
            if self._bell is not None:
                os.eventfd_write(self._bell, 1)

    def wait(self) -> Signs:
        if not self._inotify or self._bell is None:
            self._is_woken.wait(_POLL_SECONDS)
            return Signs(may_have_run=True)
        from inotify_simple import flags

        waiting = select.poll()
        waiting.register(self._inotify, select.POLLIN)
        waiting.register(self._bell, select.POLLIN)
        if not self._unread and not waiting.poll(1000 * _LISTEN_SECONDS):
            # The agent or the evaluator may have made the folder anew.
            self._watch_scores()
        folders = {watch: folder for folder, watch in self._watches.items()}
        signs = Signs(may_have_run=os.path.dirname(_SCRIPT) not in self._watches)
        events = [*self._unread, *self._inotify.read(timeout=0)]
        self._unread = []
        for event in events:
            folder = folders.get(event.wd)
            path = f"{folder}/{event.name}"
            if event.mask & flags.Q_OVERFLOW:
                self._is_running = False
                signs = signs._replace(was_written=True, may_have_run=True, began_before_writing=True)
            elif path == _SCORES:
                has_begun = signs.began_before_writing or signs.began_after_writing
                signs = signs._replace(
                    was_written=True, began_before_writing=has_begun, began_after_writing=False
                )
            elif path == _SCRIPT and event.mask & flags.CLOSE_NOWRITE:
                self._is_running = False
                signs = signs._replace(has_ended=True)
            elif path == _SCRIPT:
                self._is_running = True
                signs = signs._replace(may_have_run=True, began_after_writing=True)
            elif folder in _CODE_FOLDERS and not event.mask & flags.ISDIR:
                has_begun = signs.began_after_writing or not self._is_running
                signs = signs._replace(may_have_run=True, began_after_writing=has_begun)
        return signs._replace(is_running=self._is_running)

    def is_behind(self) -> bool:
        """Tells whether the score file may have been written again since the last wait."""
        if not self._inotify:
            return True
        self._unread += self._inotify.read(timeout=0)
        return any(event.name == os.path.basename(_SCORES) for event in self._unread)

    def _watch_scores(self) -> None:
        from inotify_simple import flags

        self._watch(os.path.dirname(_SCORES), flags.CLOSE_WRITE | flags.MOVED_TO)

    def _watch(self, folder: str, mask: int) -> None:
        """Watches the folder if it is there. It goes by the descriptor, so that no link is followed."""
        assert self._inotify
        with suppress(OSError), guarded.Cursor(self._workspace, unlocks=False) as cursor:
            watch = self._inotify.add_watch(f"/proc/self/fd/{cursor.enter(folder)}", mask)
            before = self._watches.get(folder, watch)
            self._watches[folder] = watch
            if before != watch:
                self._inotify.rm_watch(before)
