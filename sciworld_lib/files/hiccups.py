"""Outlasts hiccups: the errors that a shared file system gives for a moment.

Much of the standard library, such as os.path.exists, os.walk and glob, takes a lookup that fails for a file
that is missing. A held-out file could then be left out of a measurement without a word. So the harness's own
processes try each lookup again, and draw no conclusion after one that has failed for good.
"""

import errno
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
# A full disk is among these, since one that many people share is often full for only a moment.
_PASSING = (errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.ENOTCONN, errno.ENOSPC, errno.EDQUOT)
_WAITS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_LOOKUPS = ("stat", "lstat", "readlink", "listdir", "scandir")


# This is no dataclass, since importing that module would be a fifth of every keeper's start.
class _Watch:
    folders: tuple[str, ...] = ()
    is_job: bool = False


class _Thread(threading.local):
    failure: OSError | None = None  # This is its latest lookup that failed for good.


_watch = _Watch()
_thread = _Thread()


def hiccup_in(error: BaseException | None) -> OSError | None:
    """Finds an error of the file system that may pass by itself, also one that a library has wrapped."""
    while error:
        if isinstance(error, OSError) and error.errno in _PASSING:
            return error
        error = error.__cause__ or error.__context__
    return None


def patiently(action: Callable[[], _Result]) -> _Result:
    """Tries the action again after each hiccup, for about three seconds. It must be safe to repeat."""
    before = _thread.failure
    waits = iter(_WAITS)
    while True:
        try:
            result = action()
        except Exception as error:
            # A lookup that has failed for good has had its three seconds.
            if _thread.failure is not before or not hiccup_in(error) or not (wait := next(waits, None)):
                raise
            time.sleep(wait)
            continue
        if _thread.failure and _thread.failure is not before:
            raise _thread.failure
        return result


def in_isolation(action: Callable[[], _Result]) -> _Result:
    """Runs the action `patiently`, but a lookup that fails in it does not fail the actions around it.

    This keeps the trouble with one run's record from the other runs.
    """
    before = _thread.failure
    try:
        return patiently(action)
    finally:
        _thread.failure = before


def watch_lookups(folders: Iterable[str | os.PathLike[str]], *, is_job: bool = False) -> None:
    """Makes this process retry failed lookups in these folders. A dead mount elsewhere reads as absent."""
    # A data folder is often a link, and some code looks files up by their real paths.
    paths = (path for folder in folders for path in (os.fspath(folder), os.path.realpath(folder)))
    _watch.folders = tuple(dict.fromkeys(os.path.join(path, "") for path in paths))
    _watch.is_job = is_job
    for name in _LOOKUPS:
        lookup = getattr(os, name)
        if not hasattr(lookup, "__wrapped__"):
            patient = _made_patient(lookup)
            setattr(os, name, patient)
            # The standard library asks these sets what a function can do.
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if lookup in able:
                    able.add(patient)


def watched_folders() -> tuple[str, ...]:
    return _watch.folders


def failed_lookup() -> OSError | None:
    """Returns the error that this job may have taken for a missing file."""
    return _thread.failure if _watch.is_job else None


def require_whole_view() -> None:
    """Raises if a lookup of this job has failed for good.

    A job calls this before it stores a conclusion, which may then rest on a file that only seemed missing.
    """
    if failure := failed_lookup():
        raise failure


def _made_patient(lookup: Callable[..., _Result]) -> Callable[..., _Result]:
    @functools.wraps(lookup)
    def patient(*arguments: Any, **options: Any) -> _Result:
        try:
            return lookup(*arguments, **options)
        except OSError as error:
            if error.errno not in _PASSING or not _is_watched(error.filename):
                raise
        try:
            return patiently(lambda: lookup(*arguments, **options))
        except OSError as error:
            if error.errno in _PASSING:
                _thread.failure = error
            raise

    return patient


def _is_watched(path: object) -> bool:
    """Tells whether the path is in a watched folder. A descriptor or a relative path always is."""
    if not isinstance(path, str | bytes | os.PathLike) or not os.path.isabs(path):
        return True
    return f"{os.fsdecode(path)}/".startswith(_watch.folders)
