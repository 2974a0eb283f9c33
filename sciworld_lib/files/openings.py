"""Records which files are read while something runs, whatever program reads them, with Linux's inotify."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_NOT_WATCHED = frozenset({".git", ".venv", ".cache", "__pycache__"})
_POLL_MILLISECONDS = 50


@dataclass
class Openings:
    """The files that were read. `is_whole` is false if a folder could not be watched, or events were lost."""

    paths: set[str] = field(default_factory=set)
    is_whole: bool = True


@contextmanager
def watching(places: Mapping[str, Path]) -> Iterator[Openings]:
    """Watches the files and folders in `places`. Each one's key is the path by which it is reported."""
    openings = Openings()
    try:
        watcher = _Watcher(places, openings)
    except OSError:
        openings.is_whole = False
        yield openings
        return
    thread = threading.Thread(target=watcher.listen, daemon=True)
    thread.start()
    try:
        yield openings
    finally:
        watcher.is_over.set()
        thread.join()


class _Watcher:
    def __init__(self, places: Mapping[str, Path], openings: Openings) -> None:
        if sys.platform != "linux":
            raise OSError("only Linux has inotify")
        from inotify_simple import INotify, flags

        self.is_over = threading.Event()
        self._flags = flags
        self._arrivals = flags.CREATE | flags.MOVED_TO
        self._inotify = INotify()
        self._openings = openings
        self._watched: dict[int, tuple[str, Path]] = {}
        for name, place in places.items():
            self._watch(name, place)

    def listen(self) -> None:
        with self._inotify:
            while True:
                is_last = self.is_over.is_set()
                for event in self._inotify.read(timeout=0 if is_last else _POLL_MILLISECONDS):
                    self._note(event.wd, event.mask, event.name)
                if is_last:
                    return

    def _note(self, watch: int, mask: int, entry: str) -> None:
        if mask & self._flags.Q_OVERFLOW:
            self._openings.is_whole = False
            return
        name, place = self._watched[watch]
        path = os.path.normpath(os.path.join(name, entry))
        if not mask & self._flags.ISDIR:
            if mask & self._flags.CLOSE_NOWRITE:
                self._openings.paths.add(path)
        elif mask & self._arrivals and entry not in _NOT_WATCHED:
            self._watch(path, place / entry, is_late=True)

    def _watch(self, name: str, place: Path, *, is_late: bool = False) -> None:
        """Watches a file, or a folder with all below it. A folder that `is_late` has come in the meantime."""
        waiting = [(name, place)]
        while waiting:
            name, place = waiting.pop()
            try:
                watch = self._inotify.add_watch(place, self._flags.CLOSE_NOWRITE | self._arrivals)
            except FileNotFoundError:
                continue
            except OSError:
                self._openings.is_whole = False
                return
            self._watched[watch] = (name, place)
            # A folder is listed only once it is watched, or one that is made in between would be missed.
            _, folders, files = next(os.walk(place), ("", [], []))
            for folder in set(folders) - _NOT_WATCHED:
                if not (place / folder).is_symlink():
                    waiting.append((os.path.join(name, folder), place / folder))
            if is_late:
                read = (file for file in files if _was_read(place / file))
                self._openings.paths.update(os.path.normpath(os.path.join(name, file)) for file in read)


def _was_read(file: Path) -> bool:
    """Tells from a file's times whether it has been read since it last changed."""
    try:
        status = file.lstat()
    except OSError:
        return False
    return status.st_atime_ns > status.st_ctime_ns
