"""Takes a judged task's answers out of an export. The labels stay, since the scores follow from them."""

import json
from dataclasses import replace

from sciworld_lib.files.atomic import write_bytes
from sciworld_lib.measure.judging.assessors import Assessor, assessor_of
from sciworld_lib.records.layout import PaperFolder, Record
from sciworld_lib.sandboxes.spec import Spec

_OF_THE_JUDGE = b'{"event": "judge'


def withhold_answers(copy: PaperFolder) -> list[Record]:
    """Rewrites an export's paper, if a judge scores it. Returns the records that now lack their result."""
    spec = Spec.of(copy.source)
    if not spec.is_scored_by_judge:
        return []
    assessor = assessor_of(spec.judged)
    replace(spec, judged=assessor.without_answers()).store(copy.source)
    records = [record for record in copy.every_record() if record.journal.exists()]
    final = [record for record in records if record.view("evaluate").exists()]
    for record in records:
        record.view("evaluate").unlink(missing_ok=True)
        lines = record.journal.read_bytes().splitlines(keepends=True)
        write_bytes(record.journal, b"".join(_published(line, assessor) for line in lines))
    return final


def _published(line: bytes, assessor: Assessor) -> bytes:
    if _OF_THE_JUDGE not in line:
        return line
    try:
        event = json.loads(line)
    except ValueError:
        # A kill has cut it short, and so it counts for nothing.
        return b""
    event.pop("answer", None)
    if "judgment" in event:
        event["judgment"] = assessor.published(event["judgment"])
    return json.dumps(event).encode() + b"\n"
