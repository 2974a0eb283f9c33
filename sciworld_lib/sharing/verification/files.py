"""Checks an export's files against its checksums."""

import posixpath
from pathlib import Path

from sciworld_lib.sharing.manifest import CHECKSUMS, MANIFEST, Contents, Manifest, read_checksums
from sciworld_lib.sharing.verification.verdict import Verdict
from sciworld_lib.text import count, file_name, first_few

_READ = ("data/", "results/", "config/", "trajectories/")


def check_files(export: Path, contents: Contents, manifest: Manifest | None, verdict: Verdict) -> None:
    listed = read_checksums(export)
    if listed is None or not manifest:
        lacking = CHECKSUMS if listed is None else MANIFEST
        verdict.leave_open(lacking, "the export has none, so it is an earlier release's, or was cut short")
        return
    before = verdict.findings
    found = contents.files | {path: f"-> {target}" for path, target in contents.links.items()}
    listed |= {path: f"-> {target}" for path, target in manifest.links.items()}
    for path, digest in listed.items():
        if path not in found:
            verdict.leave_open(file_name(path), "it is listed, and is not there")
        elif found[path] != digest:
            verdict.contradict(file_name(path), "it has changed since its checksum was made")
    # A Mac keeps a file's attributes in one whose name begins so.
    added = [path for path in sorted(found.keys() - listed.keys()) if posixpath.basename(path)[:2] != "._"]
    for path in (path for path in added if path.startswith(_READ)):
        verdict.contradict(file_name(path), "it was added after the checksums were made")
    if others := [file_name(path) for path in added if not path.startswith(_READ)]:
        verdict.notes.append(f"These files came after the checksums, and were not read: {first_few(others)}.")
    if verdict.findings == before:
        verdict.checked.append(f"{count(len(listed), 'file')} match their checksums.")
