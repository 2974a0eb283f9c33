"""The frozen workspace: one hashed tar archive."""

import hashlib
import stat
import tarfile
from pathlib import Path

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.masking import Mask

# Only what can be made again. A method may load its model from another cache, with no network.
CACHES = frozenset({"/.cache/pip", "/.cache/uv", "/.cache/tmp", "/.npm", "__pycache__"})


def freeze(workspace: Path, archive: Path, mask: Mask) -> str:
    """Returns the archive's hash. Links are stored as links, and special files not at all."""
    mask.folder(workspace, CACHES)
    with replacing(archive) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for relative, status in guarded.walk(workspace, CACHES):
            if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                continue
            member = tar.gettarinfo(workspace / relative, relative)
            member.mode = status.st_mode & 0o777 | (0o700 if member.isdir() else 0o600)
            if member.isreg():
                if not status.st_mode & stat.S_IRUSR:
                    (workspace / relative).chmod(member.mode)
                with guarded.open_file(workspace, relative) as content:
                    tar.addfile(member, content)
            else:
                tar.addfile(member)
    return _hash(archive)


def verify(archive: Path, expected_hash: str) -> None:
    if not archive.exists() or _hash(archive) != expected_hash:
        raise HarnessError(f"{archive} is missing or changed; put the original back", retry=False)


def restore(archive: Path, expected_hash: str, workspace: Path) -> None:
    verify(archive, expected_hash)
    guarded.remove(workspace)
    workspace.mkdir(parents=True)
    with tarfile.open(archive) as tar:
        # `freeze` wrote it, so no member lies behind a link. A virtual environment needs its absolute links.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(workspace)


def _hash(archive: Path) -> str:
    with archive.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
