"""When figures are drawn, and what happens if they can't be."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.boards import TWO, made_up

from sciworld_lib.records.turns import Usage
from sciworld_lib.report.figures import figures_of, files, pdf_of, png_of, svg_of, write_figures
from sciworld_lib.report.figures.painter import DrawingError, Painter
from sciworld_lib.report.outputs import write_results


def files_in(sweep):
    return {path.name: path.stat().st_ino for path in (sweep.results_dir / "figures").iterdir()}


def without_costs(row):
    """Leaves three figures, as there is no frontier to draw."""
    return {"usage": Usage(), "seconds": 0}


def test_only_what_has_changed_is_drawn_and_only_our_stale_files_go(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(Painter, "draw", lambda self, plot, formats: drawn.append(plot) or [b"a", b"b"])

    def kinds_drawn(**changes):
        drawn.clear()
        figures = write_figures(*made_up(tmp_path, TWO, papers=2, **changes))
        return [figure.kind for figure in figures if figure.plot in drawn]

    folder = tmp_path / "results/figures"
    assert len(kinds_drawn()) == 6 and kinds_drawn() == []
    (folder / "profile-improve-published.svg").unlink()
    (folder / "splits-improve-published.pdf").write_text("cut sh")
    (folder / "profile-improve-published-mine.pdf").touch()
    assert kinds_drawn() == ["profile", "splits"]
    assert kinds_drawn(change=lambda row: {"seconds": 7}) == ["frontier-hours"]
    assert kinds_drawn(change=lambda row: {"seconds": 7, "usage": Usage(row.usage.input, usd=None)}) == []
    assert not list(folder.glob("frontier-dollars*"))
    kinds_drawn(change=lambda row: {"outcome": "pending"})
    assert [path.name for path in folder.iterdir()] == ["profile-improve-published-mine.pdf"]


@pytest.mark.draws
def test_the_bytes_depend_on_the_data_alone(tmp_path, monkeypatch):
    sweep, board = made_up(tmp_path, TWO, papers=1, change=without_costs)
    figures = figures_of(sweep, board)
    with ThreadPoolExecutor() as threads:
        expected = list(threads.map(lambda one: (pdf_of(one), svg_of(one)), figures))
    assert png_of(figures[0]).startswith(b"\x89PNG") and not sweep.results_dir.exists()

    settings = tmp_path / "matplotlibrc"
    settings.write_text("text.usetex: True\nfont.size: 30\naxes.facecolor: red\n")
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "MPLCONFIGDIR", "XDG_CONFIG_HOME", "MATPLOTLIBRC", "MPLBACKEND", "DISPLAY"):
        monkeypatch.setenv(name, str(settings))
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    write_figures(sweep, board)
    for figure, (pdf, svg) in zip(figures, expected, strict=True):
        assert [(sweep.results_dir / name).read_bytes() for name in (figure.pdf, figure.svg)] == [pdf, svg]
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"CreationDate" not in pdf
        assert not re.search(rb'<script|<text|href="[^#]', svg)

    monkeypatch.setattr(Painter, "_start", lambda self: pytest.fail("nothing has changed"))
    assert write_figures(sweep, board) == figures


@pytest.mark.draws
def test_a_broken_matplotlib_is_reported_and_costs_only_the_figures(tmp_path, monkeypatch, capsys):
    sweep, board = made_up(tmp_path, TWO, papers=1, seeds=1, change=without_costs)
    outdated = sweep.results_dir / "figures/leaderboard-improve-published.pdf"
    outdated.parent.mkdir(parents=True)
    outdated.touch()
    (tmp_path / "matplotlib.py").write_text("raise ImportError('libfreetype is gone')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    write_results(sweep, board)
    assert re.search(r"3 figures could not be drawn .*libfreetype is gone", capsys.readouterr().err)
    assert not outdated.exists() and all(
        (sweep.results_dir / one).exists() for one in ("fni.tsv", "index.html")
    )


def test_one_figures_failure_spares_the_others_and_is_tried_again(tmp_path, monkeypatch, capsys):
    def draw(self, plot, formats):
        if hasattr(plot, "clouds"):
            raise DrawingError("no room")
        return [b"a", b"b"]

    sweep, board = made_up(tmp_path, TWO, papers=1)
    with monkeypatch.context() as patch:
        patch.setattr(Painter, "draw", draw)
        assert [one.problem for one in write_figures(sweep, board)] == [""] * 5 + ["no room"]
    before = files_in(sweep)
    assert "1 figure could not be drawn (no room)" in capsys.readouterr().err
    write_figures(sweep, board)
    assert len(before) == 10 and before.items() < files_in(sweep).items()

    monkeypatch.setattr(files, "figures_of", lambda *arguments: 1 / 0)
    assert write_figures(sweep, board) == [] and "ZeroDivisionError" in capsys.readouterr().err


def test_a_file_in_the_folders_place_is_reported(tmp_path, capsys):
    sweep, board = made_up(tmp_path, TWO, papers=1)
    sweep.results_dir.mkdir()
    (sweep.results_dir / "figures").touch()
    assert all(figure.problem for figure in write_figures(sweep, board))
    assert "figures can't be written to" in capsys.readouterr().err
