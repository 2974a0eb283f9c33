"""The parts of an export: checksums, the scrubbing of an identity, and the check of costs."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.papers import write_files

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.sharing import scrubbing
from sciworld_lib.sharing.identity import Identity
from sciworld_lib.sharing.manifest import Contents, Manifest, read_checksums, write_manifest
from sciworld_lib.sharing.verification.records import check_costs
from sciworld_lib.sharing.verification.verdict import Verdict

IDENTITY = Identity(
    ["/scratch/lab7/jdoe/sweep", "/home/max", "/usr/bin"], ["jdoe", "Zoë Ångström"], ["gpu07", "vm"]
)


def test_checksums_hold_for_any_name(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a b", "new\nline", "back\\n", " lead", os.fsdecode(b"\xff")], "x"))
    (tmp_path / "link").symlink_to("/nowhere")
    write_manifest(tmp_path, Manifest())
    assert read_checksums(tmp_path) == Contents.of(tmp_path).files
    assert Manifest.read(tmp_path).links == {"link": "/nowhere"}
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("-rw-r--r-- 1 jdoe jdoe", "jdoe"),
        (json.dumps("ls\njdoe_notes"), "jdoe"),
        ("\x1b[01;32mjdoe@vm\x1b[00m", "jdoe"),
        ("jdoe@vm:~", "vm"),
        ('"host": "vm"', "vm"),
        ("GPU07.example", "gpu07"),
        ("/scratch/lab7/other", "lab7"),
        ("-scratch-lab7-jdoe-sweep-data", "lab7"),
        ("cd /home/max/x; USER=max", "max"),
        (json.dumps("Zoë Ångström"), "ngstr"),
    ],
)
def test_each_spelling_of_an_identity_is_overwritten(text, sign):
    hidden = IDENTITY.hidden(text.encode())
    assert sign.encode() not in hidden.lower() and len(hidden) == len(text.encode())


def test_ordinary_words_and_the_systems_paths_stay():
    code = b"#!/usr/bin/python\nvm = max(open('/home/user/a'), '/home/maxima', ajdoe)"
    assert IDENTITY.hidden(code) == code and IDENTITY.ordinary == ["max", "vm"]


@given(
    st.lists(st.sampled_from([b" jdoe ", b"/scratch/lab7/jdoe/sweep", b"\0", b" ", b" gpu07\n"]), max_size=40)
)
def test_no_name_survives_between_two_pieces_of_a_file(tmp_path_factory, parts):
    folder = tmp_path_factory.mktemp("scrubbed")
    (folder / "file").write_bytes(content := b"".join(parts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scrubbing, "_PIECE", 16)
        scrubbing.Scrubber(IDENTITY).folder(folder)
    scrubbed = (folder / "file").read_bytes()
    assert len(scrubbed) == len(content) and not any(
        s in scrubbed for s in (b"jdoe", b"lab7", b"gpu07", b"sweep")
    )


def test_a_file_that_cant_be_opened_is_named(tmp_path):
    (tmp_path / "model.zst").write_bytes(b"\x28\xb5\x2f\xfd jdoe")
    scrubber = scrubbing.Scrubber(IDENTITY)
    scrubber.folder(tmp_path)
    assert scrubber.closed == ["model.zst"]


@pytest.mark.parametrize("price", [{"input": 5, "output": 25}, None])
@pytest.mark.parametrize(
    ("of_turn", "of_request", "ending", "word"),
    [
        (1, 1, "finished", "verified"),
        (0.5, 1, "", "contradicted"),
        (1, 0.5, "finished", "contradicted"),
        (0.5, 0.5, "finished", "incomplete"),
        # A kill came before another request was journalled.
        (1, 0.9, "", "verified"),
    ],
)
def test_a_halved_cost_is_found(tmp_path, price, of_turn, of_request, ending, word):
    def usage(factor):
        return {"input": 1000, "output": 1000, "requests": 1, "usd": 0.03 * factor}

    request = {"model": "claude-opus-4-6", "usage": usage(of_request)}
    events = [
        {"event": "turn", "turn": 1, "phase": "main", "purpose": "work"},
        {"event": "usage", "time": 1, "turn": 1, "seconds": 1, "usage": usage(of_turn), "request": request},
        {"event": "turn_ended", "turn": 1, "ending": ending},
    ]
    record = Record(tmp_path)
    record.journal.write_text("".join(json.dumps(event) + "\n" for event in events))
    agent = Agent("a", "claude-code", "claude-opus-4-6", price=price)
    verdict = Verdict()
    check_costs(Run("toy", "a", "improve", 0), agent, record, read_state(record.journal), verdict)
    assert verdict.word == word
