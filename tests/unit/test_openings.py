import os
import sys
import time

import pytest
from support.papers import write_files

from sciworld_lib.files import openings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


@pytest.fixture
def watcher(tmp_path):
    """Its thread is not started, so it hears of everything as late as it could."""
    (tmp_path / "workspace").mkdir()
    found = openings.Openings()
    return openings._Watcher({".": tmp_path / "workspace"}, found), found


def catch_up(watcher):
    watcher.is_over.set()
    watcher.listen()


@pytest.mark.parametrize("is_moved", [False, True], ids=["made", "moved in"])
def test_a_file_that_was_read_before_its_folder_was_watched_counts(tmp_path, watcher, is_moved):
    if os.statvfs(tmp_path).f_flag & os.ST_NOATIME:
        pytest.skip("this disk keeps no times of reading")
    watcher, found = watcher
    folder = tmp_path / "workspace/data"
    made = write_files(tmp_path / "elsewhere" if is_moved else folder, {"raw/all.txt": "1", "other.txt": "2"})
    made.rename(folder)
    # The clock of a file's times must tick.
    time.sleep(0.05)
    (folder / "raw/all.txt").read_text()
    catch_up(watcher)
    assert found.paths == {"data/raw/all.txt"}


def test_a_folder_that_is_made_while_its_parent_is_listed_is_watched(tmp_path, watcher, monkeypatch):
    watcher, found = watcher
    folder = tmp_path / "workspace/data"
    folder.mkdir()
    walk = os.walk

    def walk_and_then_make(place):
        listed = list(walk(place))
        (folder / "raw").mkdir(exist_ok=True)
        return iter(listed)

    monkeypatch.setattr(os, "walk", walk_and_then_make)
    watcher._watch("data", folder)
    write_files(folder, {"raw/all.txt": "1"})
    for event in watcher._inotify.read(timeout=0):
        if event.name == "raw":
            watcher._note(event.wd, event.mask, event.name)
    (folder / "raw/all.txt").read_text()
    catch_up(watcher)
    assert found.paths == {"data/raw/all.txt"}
