"""Which of an agent's changes to a writable system put a verifier in doubt."""

import pytest

from sciworld_lib.sandboxes.programs.warden import changed_system
from sciworld_lib.sandboxes.programs.warden.changed_system import ChangedSystem


def restored(changed, artifacts=()):
    system = ChangedSystem(lambda: (changed, list(artifacts)))
    system.restore()
    return system


@pytest.mark.parametrize(
    ("path", "was_there", "is_in_doubt"),
    [
        ("/orig/checksums", True, True),
        ("/output/answer", False, False),
        ("/app/answer", True, False),
        ("/etc/apt/apt.conf.d/99hook", False, True),
        ("/root/.curlrc", False, True),
        ("/var/lib/dpkg/info/tool.list", False, False),
        ("/var/log/library.so", False, True),
    ],
)
def test_a_change_is_in_doubt_where_a_verifier_expects_the_images_file(path, was_there, is_in_doubt):
    assert restored({path: was_there}, ["/app"]).is_in_doubt(path) == is_in_doubt


def test_a_removed_program_and_a_new_loader_count_without_being_opened():
    changed = {"/usr/bin/no-longer-here": True, "/usr/lib/x/ld-linux.so.2": True, "/usr/lib/x/liba.so": True}
    system = restored(changed)
    assert system.unseen() == ["/usr/bin/no-longer-here", "/usr/lib/x/ld-linux.so.2"]
    assert system.is_own_loader("/usr/lib/x/ld-linux.so.2")


@pytest.mark.parametrize(
    ("library", "is_in_doubt"), [("/usr/lib/liba.so.1", False), ("/app/liba.so.1", True)]
)
def test_the_loaders_index_may_name_only_the_systems_libraries(tmp_path, monkeypatch, library, is_in_doubt):
    index = tmp_path / "ld.so.cache"
    index.write_text(f"head\0liba.so.1\0{library}\0")
    monkeypatch.setattr(changed_system, "_LIBRARY_INDEX", str(index))
    assert restored({str(index): True}).is_in_doubt(str(index)) == is_in_doubt
