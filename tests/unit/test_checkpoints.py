"""Copying a workspace that is in use, undoing later changes, packing, and what stands for a point."""

import os
import random
import shutil
import stat
import tarfile
import tempfile
from dataclasses import replace

import pytest
from support.boards import made_up, progress_table
from support.papers import write_files

from sciworld_lib.config.budget import Checkpoints, Point
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import holes, tar_headers
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure.checkpoints.pack import Pack, Packer
from sciworld_lib.measure.checkpoints.scanner import Scanner
from sciworld_lib.measure.checkpoints.store import NoRoom, Store, contents_of
from sciworld_lib.measure.checkpoints.trees import as_of, late_in
from sciworld_lib.measure.snapshot import freeze, verify
from sciworld_lib.records.checkpoints import needed, standing_at
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.report.checkpoints import means
from sciworld_lib.report.checkpoints.readings import Reading
from sciworld_lib.report.figures import figures_of

SECRET = "sk-dummy-4f9d2c7a1b6e8053"


class Bench:
    def __init__(self, folder, **limits):
        self.workspace = write_files(folder / "workspace", {"method/a.py": "1", "method/sub/b.py": "2"})
        self.record = Record(folder / "record")
        self.record.folder.mkdir()
        self.store = Store(self.record.checkpoints, **limits)
        self.scanner = Scanner(self.workspace, self.store, Mask([SECRET]))

    def moment(self):
        """Returns a time of the file system's clock that is after every change so far."""

        def now():
            with tempfile.TemporaryFile(dir=self.workspace.parent) as probe:
                return os.fstat(probe.fileno()).st_ctime_ns

        first = now()
        while (later := now()) == first:
            pass
        return later

    def packed(self, *trees):
        """Freezes the workspace and packs the trees. Returns the pack, and what each is measured as."""
        frozen = freeze(self.workspace, self.record.snapshot, Mask([SECRET]))
        with Packer(self.record, self.store) as packer:
            measured_as = [packer.add(number, tree) for number, tree in enumerate(trees, 1)]
            return Pack(self.record, packer.finish(), frozen), measured_as

    def restored(self, pack, number):
        pack.restore(number, self.workspace.with_name("copy"))
        return self.workspace.with_name("copy")

    @property
    def stored_bytes(self):
        return sum(path.stat().st_size for path in self.store.folder.iterdir())


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def files_of(root):
    found = {}
    for path in root.rglob("*"):
        if path.is_symlink():
            found[str(path.relative_to(root))] = os.readlink(path)
        else:
            is_file = path.is_file()
            found[str(path.relative_to(root))] = is_file and (path.read_bytes(), path.stat().st_mode & 0o111)
    return found


def change(root, draw):
    """Makes one change of any kind that an agent can."""
    paths = sorted(root.rglob("*"))
    folder = draw.choice([root, *(path for path in paths if path.is_dir() and not path.is_symlink())])
    new = folder / draw.choice("abcd")
    old = draw.choice(paths or [new])
    kind = draw.choice(["write", "write", "folder", "link", "remove", "move", "chmod"])
    if kind == "chmod" and old.is_file():
        old.chmod(old.stat().st_mode ^ stat.S_IXUSR)
    elif kind == "move" and paths and not new.is_relative_to(old) and not old.is_relative_to(new):
        remove(new)
        old.rename(new)
    elif kind == "remove":
        remove(old)
    elif kind == "write":
        if not new.is_file():
            remove(new)
        new.write_text(str(draw.randrange(1000, 9999)))
        # An agent can set this date, so nothing may go by it.
        os.utime(new, (1, 1))
    elif kind in ("folder", "link"):
        remove(new)
        new.mkdir() if kind == "folder" else new.symlink_to(f"nowhere{draw.random()}")


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@pytest.mark.parametrize("seed", range(12))
def test_a_copy_is_the_workspace_of_its_evaluation_or_is_known_to_be_late(bench, seed):
    draw = random.Random(seed)
    for _ in range(12):
        change(bench.workspace, draw)
        bench.scanner.scan()
    then = files_of(bench.workspace)
    during = bench.scanner.scan()
    moment = bench.moment()
    for _ in range(draw.randint(1, 6)):
        change(bench.workspace, draw)
    after = bench.scanner.scan()
    undone, alone = as_of(moment, after, during), as_of(moment, after, {})
    is_changed = files_of(bench.workspace) != then
    change(bench.workspace, draw)
    pack, _ = bench.packed(undone, alone)
    assert not late_in(undone, moment) and files_of(bench.restored(pack, 1)) == then
    assert late_in(alone, moment) or not is_changed


def test_a_first_scan_that_came_too_late_vouches_for_nothing(bench):
    moment = bench.moment()
    (bench.workspace / "method/a.py").write_text("3")
    (bench.workspace / "train.log").write_text("A log is no part of a method.")
    during = bench.scanner.scan()
    assert late_in(as_of(moment, bench.scanner.scan(), during), moment) == ["method/a.py", "."]


def test_a_file_that_changes_while_it_is_read_is_late(bench):
    weights = bench.workspace / "method/weights"
    weights.write_bytes(os.urandom(3 * holes.CHUNK))
    bench.scanner.check = lambda: os.truncate(weights, 10)
    assert late_in(bench.scanner.scan(), bench.moment()) == ["method/weights"]


def test_secrets_are_masked_in_the_copy_alone_and_as_in_the_snapshot(bench):
    files = {"method/key.txt": f"key={SECRET}", f"{SECRET}/x": "x", "big": "x" * (holes.CHUNK - 9) + SECRET}
    write_files(bench.workspace, files)
    (bench.workspace / "link").symlink_to(SECRET)
    before = files_of(bench.workspace)
    bench.store.save(1, bench.scanner.scan(), Mask([SECRET]))
    assert files_of(bench.workspace) == before
    assert not any(SECRET.encode() in path.read_bytes() for path in bench.store.folder.iterdir())
    pack, measured_as = bench.packed(bench.store.load(1))
    assert measured_as == [0] and files_of(bench.restored(pack, 1)) == files_of(bench.workspace) != before


def test_links_holes_and_special_files_take_no_room(bench):
    (bench.workspace / "weights").write_bytes(os.urandom(2 * holes.CHUNK))
    for number in range(20):
        os.link(bench.workspace / "weights", bench.workspace / f"weights{number}")
    with (bench.workspace / "sparse").open("wb") as file:
        file.seek(2**36)
        file.write(b"end")
    os.mkfifo(bench.workspace / "fifo")
    (bench.workspace / "outside").symlink_to(bench.record.folder)
    tree = bench.scanner.scan()
    assert bench.stored_bytes < 2.1 * holes.CHUNK
    shutil.rmtree(bench.workspace)
    bench.workspace.mkdir()
    copy = bench.restored(bench.packed(tree)[0], 1)
    assert (copy / "weights").stat().st_nlink == 21 and (copy / "sparse").stat().st_size == 2**36 + 3
    assert (copy / "outside").is_symlink() and not (copy / "fifo").exists()


def test_the_store_keeps_to_its_limits(tmp_path):
    bench = Bench(tmp_path, most_bytes=holes.CHUNK)
    write_files(bench.workspace, {f"file{number}": os.urandom(2**16).hex() for number in range(10)})
    with pytest.raises(NoRoom, match="max_size"):
        bench.scanner.scan()
    assert bench.stored_bytes <= holes.CHUNK
    with pytest.raises(NoRoom, match="min_free"):
        Scanner(bench.workspace, Store(tmp_path / "other", spare_bytes=2**70), Mask()).scan()


def test_what_no_checkpoint_needs_does_not_pile_up(bench):
    for number in range(12):
        write_files(bench.workspace, {f"out{name}": os.urandom(2**18).hex() for name in range(4)})
        write_files(bench.workspace, {f"stays{number}": str(number + 10)})
        bench.store.tidy([], contents_of(bench.scanner.scan()))
    assert bench.stored_bytes < 5 * holes.CHUNK


def test_the_pack_has_only_what_the_snapshot_lacks_and_knows_equal_methods(bench):
    (bench.workspace / "weights").write_bytes(os.urandom(2 * holes.CHUNK))
    trees = []
    for code, note in (("5", "a"), ("6", "b"), ("5", "c"), ("7", "d")):
        write_files(bench.workspace, {"method/a.py": code, "idea.md": note})
        trees.append(bench.scanner.scan())
    write_files(bench.workspace, {"status.json": "{}"})
    pack, measured_as = bench.packed(*trees)
    assert measured_as == [1, 2, 1, 0] and bench.record.packed_checkpoints.stat().st_size < 2000
    assert (bench.restored(pack, 3) / "idea.md").read_text() == "c"


def test_the_snapshot_stands_for_other_notes_only_if_it_scores_the_same(bench):
    earlier = bench.scanner.scan()
    write_files(bench.workspace, {"idea.md": "5"})
    same = bench.scanner.scan()
    freeze(bench.workspace, bench.record.snapshot, Mask())
    with Packer(bench.record, bench.store) as packer:
        assert packer.add(1, earlier, scores_as_the_snapshot=True) == 0
        assert packer.add(2, earlier, scores_as_the_snapshot=False) == 2
        assert packer.add(3, same, scores_as_the_snapshot=False) == 0


def test_a_damaged_copy_is_never_packed(bench):
    tree = bench.scanner.scan()
    (bench.workspace / "method/a.py").unlink()
    next(bench.store.folder.iterdir()).write_text("99")
    with pytest.raises(HarnessError, match="missing or changed"):
        bench.packed(tree)


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, None])
def test_headers_agree_with_tarfile_whichever_wrote_them(bench, form):
    names = ["é" * 60, "new\nline", os.fsdecode(b"\xff" * 120), *("x" * n for n in range(85, 105))]
    write_files(bench.workspace, {f"{'deep/' * depth}{name}": "a" for name in names for depth in (0, 190)})
    (bench.workspace / "link").symlink_to("y" * 150)
    os.utime(bench.workspace / "method/a.py", ns=(0, -1_500_000_000))
    archive = bench.record.snapshot
    if form is None:
        verify(archive, freeze(bench.workspace, archive, Mask()))
    else:
        with tarfile.open(archive, "w", format=form) as tar:
            for path in bench.workspace.iterdir():
                tar.add(path, path.name)
    with tarfile.open(archive) as tar, archive.open("rb") as file:
        ours = list(tar_headers.members(file))
        theirs = [(one.name, one.linkname, one.size, one.offset_data) for one in tar]
        assert [one.modified / 1e9 for one in ours] == pytest.approx([one.mtime for one in tar], abs=1e-3)
    assert [(one.path, one.target, one.size, one.offset) for one in ours] == theirs
    assert {one.path for one in ours} == files_of(bench.workspace).keys()


def run_that_spent(evaluations, total, *, is_over=True):
    state = State()
    state.apply({"event": "turn", "turn": 1, "phase": "main", "purpose": "work"})
    for usd in evaluations:
        state.apply({"event": "progress", "turn": 1, "usd": usd, "tokens": 0, "seconds": 0})
    state.turns[1].usage = type(state.usage)(usd=total)
    if is_over:
        state.apply({"event": "main_ended"})
    return state


@pytest.mark.parametrize(
    ("evaluations", "total", "amount", "expected"),
    [
        ([1, 2, 4], 5, 0.5, ("handed_over", 0)),
        ([1, 2, 4], 5, 2, ("checkpoint", 2)),
        ([1, 2, 2, 4], 5, 3, ("checkpoint", 3)),
        ([1, 2, 4], 5, 4.5, ("checkpoint", 3)),
        ([1, 2, 4], 5, 5, ("final", 0)),
        ([1, 3, None], None, 2, ("checkpoint", 1)),
        ([1, None], None, 2, ("not_counted", 0)),
    ],
)
def test_what_stands_for_a_point(evaluations, total, amount, expected):
    assert standing_at(run_that_spent(evaluations, total), Point("usd", amount))[:2] == expected


def test_the_last_evaluation_is_needed_only_until_the_run_has_ended_before_the_point():
    points = [Point("usd", 1.5), Point("usd", 9)]
    assert needed(run_that_spent([1, 2, 4], 5, is_over=False), points) == {1, 3}
    assert needed(run_that_spent([1, 2, 4], 5), points) == {1}


def test_a_curve_keeps_to_the_runs_that_have_every_point_for_every_agent(tmp_path, monkeypatch):
    sweep, board = made_up(tmp_path, ["a", "b", "old"], papers=8, seeds=2)
    sweep = replace(sweep, checkpoints=Checkpoints(usd=[1, 2]))
    spoiled = next(iter(sweep.papers))

    def made_up_readings(sweep, row, memo):
        run = row.run
        for point in sweep.checkpoints.points:
            is_lost = run.agent == "old" or (run.paper, run.agent, point.amount) == (spoiled, "b", 2)
            score = 1000 if run.paper == spoiled else 10 * point.amount + run.seed
            yield Reading(*point, "measured", fni_test_counted=None if is_lost else score)

    monkeypatch.setattr(means, "readings_of", lambda *given: list(made_up_readings(*given)))
    budgets = means.checkpoint_frames(sweep, board)["budgets"].sort_values(["agent", "point"])
    assert budgets[["agent", "mean", "papers", "runs_left_out"]].to_numpy().tolist() == [
        [agent, mean, 7, 2] for agent in "ab" for mean in (10.5, 20.5)
    ]
    [figure] = (one for one in figures_of(sweep, board, progress_table([])) if "budget" in one.kind)
    assert figure.kind == "budget-dollars" and "Not shown (no checkpoints): old." in figure.caption
    assert [[one.estimate.score for one in series] for series in figure.plot.series] == [[10.5, 20.5]] * 2
