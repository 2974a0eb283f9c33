"""The short form of scripts/gateway-benchmark. No time is asserted, since the machine may be busy."""

import runpy
from functools import partial

import pytest
from support.project import ROOT, Project


@pytest.mark.long
def test_each_part_gives_its_table_and_a_kill_loses_no_request(monkeypatch, capsys):
    script = str(ROOT / "scripts/gateway-benchmark")
    short = ["--protocols", "chat", "--rounds", "2", "--megabytes", "1", "2", "--kills", "1"]
    monkeypatch.setattr("sys.argv", [script, *short])
    # Its jobs are forks here, since no figure of their memory is looked at.
    monkeypatch.setattr("support.project.Project", partial(Project, forks=True))
    runpy.run_path(script, run_name="__main__")
    printed = capsys.readouterr()
    rows = [line.split("\t") for line in printed.out.splitlines() if line.startswith("chat\t")]
    assert (printed.err, len(rows)) == ("", 8), printed
    for _, _, _, received, _, journalled, _, _ in rows[-2:]:
        assert int(journalled) >= int(received) > 0
