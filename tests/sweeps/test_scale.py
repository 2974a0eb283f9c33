"""The short form of scripts/scale-benchmark."""

import runpy

import pytest
from support.project import ROOT


@pytest.mark.testbed
def test_the_benchmark_measures_a_small_sweep(monkeypatch, capfd):
    """It runs in this process, whose warm interpreters then make the sweeps that it measures."""
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setattr("sys.argv", ["scale-benchmark", "--papers", "2", "replan", "status", "stream"])
    # Its goals are for a thousand papers, so its exit status says nothing here.
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / "scripts/scale-benchmark"), run_name="__main__")
    printed = capfd.readouterr()
    assert not printed.err and len(printed.out.splitlines()) == 5, printed
