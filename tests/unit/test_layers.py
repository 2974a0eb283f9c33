"""The layers of a writable system, of which an agent can write any."""

import io
import os
import tarfile

import pytest

from sciworld_lib.sandboxes.programs.system import layers

FILE, FOLDER, LINK, REMOVAL = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.CHRTYPE


def layer(archive, root, members):
    with tarfile.open(archive, "w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(f"{root}/{name}")
            member.type = kind
            member.linkname = target
            member.size = 1 if kind == FILE else 0
            tar.addfile(member, io.BytesIO(b"x"))
    return str(archive)


@pytest.mark.parametrize(
    "members",
    [
        [("logs/verifier/reward", FILE, "")],
        [("other/../logs/verifier/reward", FILE, "")],
        [("way", LINK, "logs/verifier"), ("way/reward", FILE, "")],
        [("logs", REMOVAL, "")],
        [("logs", LINK, "elsewhere")],
        [("way", LINK, "."), ("way/logs", FILE, "")],
        [("logs/verifier/reward", REMOVAL, "")],
        [("way", tarfile.LNKTYPE, "logs/verifier/reward"), ("way", FILE, "")],
    ],
)
def test_no_layer_changes_a_closed_path(tmp_path, members):
    root = tmp_path / "root"
    (root / "logs/verifier").mkdir(parents=True)
    (root / "logs/verifier/reward").write_text("0")
    archive = layer(tmp_path / "layer.tar", root, [*members, ("plain", FILE, "")])
    layers.Unpacker([f"{root}/logs/verifier"]).apply([archive])
    assert (root / "logs/verifier/reward").read_text() == "0"
    assert (root / "plain").read_text() == "x"


def test_a_forged_archive_brings_the_verifier_nothing_but_artifacts(tmp_path):
    members = [("out", FOLDER, ""), ("out/a", FILE, ""), ("out/up", LINK, ".."), ("out/up/b", FILE, "")]
    archive = layer(tmp_path / "layer.tar", tmp_path, [*members, ("c", FILE, "")])
    layers.Unpacker([], only=[f"{tmp_path}/out"]).apply([archive])
    assert sorted(os.listdir(tmp_path)) == ["layer.tar", "out"]
    assert (tmp_path / "out/a").read_text() == "x"


def test_a_layer_with_a_masked_name_loses_only_that_file(tmp_path):
    archive = tmp_path / "layer.tar"
    layer(archive, tmp_path, [("a", FILE, ""), ("secret-name", FILE, ""), ("z", FILE, "")])
    archive.write_bytes(archive.read_bytes().replace(b"secret-name", b"*" * 11))
    layers.Unpacker([]).apply([str(archive)])
    assert {"a", "z"} <= set(os.listdir(tmp_path))
