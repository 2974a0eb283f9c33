"""Which of an agent's changes to a writable system a verifier may use, and which reward then counts."""

import os
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from sciworld_lib.measure.clean_tools import Orders, counted_measurement, further_measurements
from sciworld_lib.measure.evaluators import Exit, Measurement
from sciworld_lib.measure.seal import Report
from sciworld_lib.sandboxes.programs.warden import changed_system
from sciworld_lib.sandboxes.programs.warden.changed_system import ChangedSystem
from sciworld_lib.sandboxes.programs.warden.packages import sha256_of
from sciworld_lib.sandboxes.programs.warden.processes import PAPER
from sciworld_lib.sandboxes.programs.warden.reference import RUN
from sciworld_lib.sandboxes.programs.warden.rulings import Rulings
from sciworld_lib.sandboxes.spec import Spec

SITE = "/usr/lib/python9/site-packages"


def measured(changed, used, allowed=(), home="/home/user", late=(), **orders):
    """Has the verifier use some files, after the method has changed the `late` ones.

    `changed` says for each of the agent's changes whether the image has that path.
    """

    def restore(is_withheld, _):
        result.kept = [name for name in changed if not is_withheld(name, changed[name], False)]
        return {name: changed[name] for name in result.kept}, ["/app"]

    rulings = Rulings(allowed)
    result = SimpleNamespace(learnt=rulings.needed, tools=set())
    measurement = SimpleNamespace(restore=restore, store_tools=result.tools.update)
    system = ChangedSystem(measurement, rulings, str(home), asdict(Orders(True)) | orders)
    system.restore()
    for name in late:
        system.note_changed(name)
    for name in used:
        system.note_use(name)
    result.system = system
    result.report = Report(**system.finish())
    return result


def after_a_solution(*names):
    return measured(dict.fromkeys(names, False), names, None).learnt


STEERING = [
    *("/etc/ld.so.preload", "/etc/profile.d/a.sh", "/etc/apt/apt.conf.d/99hook", "/etc/pip.conf"),
    *("/root/.curlrc", "/root/.config/uv/settings", "/root/.local/bin/env", "/setup.cfg"),
    *(f"{SITE}/mine.pth", f"{SITE}/mine-1.dist-info/entry_points.txt"),
]


@pytest.mark.parametrize("is_guided", [True, False])
@pytest.mark.parametrize("name", STEERING)
def test_a_file_that_steers_the_verifiers_tools_is_never_taken_for_work(name, is_guided):
    allowed = after_a_solution("/etc/apt/sources.list", f"{SITE}/mine/a.py")
    assert measured({name: False}, [name], allowed, is_guided=is_guided).report.relied_on == [name]


@pytest.mark.parametrize(
    ("name", "was_there", "is_relied_on"),
    [
        ("/orig/checksums", True, True),
        ("/usr/local/bin/pytest", False, True),
        ("/var/log/library.so", False, True),
        ("/etc/shop/module.so", False, True),
        (f"{SITE}/other/a.py", False, True),
        ("/output/answer", False, False),
        ("/app/answer", True, False),
        ("/var/cache/ldconfig/aux-cache", True, False),
        ("/var/lib/dpkg/info/tool.list", False, False),
        (f"{SITE}/other-1.dist-info/METADATA", False, False),
        ("/usr/bin/answer", False, False),
        ("/etc/shop/sites/mine.conf", False, False),
        (f"{SITE}/mine/b.py", False, False),
    ],
)
def test_the_verifier_may_use_work_that_is_like_the_solutions(name, was_there, is_relied_on):
    allowed = after_a_solution("/usr/local/bin/answer", "/etc/shop/shop.conf", f"{SITE}/mine/a.py")
    assert bool(measured({name: was_there}, [name], allowed).report.relied_on) == is_relied_on


@pytest.mark.parametrize(
    ("name", "was_there", "is_spared"),
    [
        ("/opt/shop/module.so", False, True),
        ("/usr/local/bin/clang", False, True),
        ("/etc/hosts", True, True),
        ("/usr/local/bin/env", False, False),
        ("/usr/local/lib/libc.so.6", False, False),
        ("/usr/lib/python9/msvcrt.py", False, False),
        ("/orig/checksums", True, False),
        *((name, False, False) for name in STEERING),
    ],
)
def test_a_lenient_measurement_spares_only_what_may_be_work(name, was_there, is_spared):
    allowed = {(PAPER, RUN, "the program env"), (PAPER, RUN, "the library libc")}
    assert measured({name: was_there}, [name], allowed).report.spared == ([name] if is_spared else [])
    report = measured({name: was_there}, [name], allowed, is_lenient=True).report
    assert (report.trusted, report.relied_on) == ((name, []) if is_spared else ("", [name]))


def test_a_method_may_replace_a_tool_only_if_the_solutions_installs_packages_too():
    tool = os.path.realpath("/usr/bin/env")
    plain = measured({}, [tool], None).learnt
    installs = plain | measured({}, [], None, late=["/var/lib/dpkg/status"]).learnt
    for allowed, is_spared in ((plain, False), (installs, True)):
        assert bool(measured({}, [tool], allowed, late=[tool]).report.spared) == is_spared
        assert (
            measured({}, [], allowed, withheld=[tool], is_lenient=True).system.is_kept_clean(tool)
            != is_spared
        )
    bare = measured({}, [], plain, is_bare=True).system
    assert bare.is_kept_clean(tool) and not bare.is_kept_clean("/var/lib/shop/orders")
    assert not measured({}, [], plain).system.is_kept_clean(tool)


def test_without_a_solution_a_new_program_is_work_unless_the_verifier_has_one_of_that_name():
    allowed = measured({}, [os.path.realpath("/usr/bin/env")], None).learnt
    changed = {"/usr/local/bin/env": False, "/usr/local/bin/answer": False}
    assert measured(changed, changed, allowed, is_guided=False).report.relied_on == ["/usr/local/bin/env"]


def test_a_hook_among_the_agents_own_files_is_withheld_too(tmp_path):
    hook = tmp_path / "method/conftest.py"
    hook.parent.mkdir()
    hook.touch()
    withheld = measured({}, [str(hook)], home=tmp_path).report.withheld
    assert not measured({}, [str(hook)], home=tmp_path, withheld=withheld).report.relied_on
    assert not hook.exists()


def install(site, text):
    """Leaves a package of two files, with a record that matches. They count as changes of the image's."""
    files = [site / "tool.py", site / "more.py"]
    for file in files:
        file.write_text(text)
    record = site / "tool.dist-info/RECORD"
    record.parent.mkdir(exist_ok=True)
    record.write_text("".join(f"{file.name},{sha256_of(str(file))},1\n" for file in files))
    return dict.fromkeys(map(str, [*files, record]), True)


def test_a_tool_must_equal_the_solutions_whatever_its_record_says(tmp_path):
    tool = str(tmp_path / "tool.py")
    changed = install(tmp_path, "real")
    solution = measured(changed, [tool], None)
    assert solution.tools == set(changed)
    assert not measured(changed, [tool], solution.learnt).report.relied_on
    report = measured(install(tmp_path, "forged"), [tool], solution.learnt).report
    assert (report.relied_on, report.withheld, report.needs_tools) == ([tool], sorted(changed), True)


@pytest.mark.parametrize("file", ["tool.py", "tool.dist-info/direct_url.json"])
def test_a_package_that_the_solution_has_edited_or_built_is_never_given_to_an_agent(tmp_path, file):
    changed = install(tmp_path, "real")
    (tmp_path / file).write_text("the solution")
    assert not measured(changed, [str(tmp_path / "tool.py")], None).tools


def test_a_bare_system_keeps_only_the_work():
    changed = dict.fromkeys(("/usr/bin/check", "/usr/bin/answer", "/usr/lib/liba.so", "/output/a"), False)
    orders = {"allowed": after_a_solution("/usr/local/bin/answer"), "withheld": ["/usr/bin/check"]}
    assert measured(changed, [], **orders).kept == list(changed)[1:]
    assert measured(changed, [], **orders, is_bare=True).kept == ["/usr/bin/answer", "/output/a"]


def test_a_removed_program_and_a_new_loader_count_without_being_opened():
    changed = {"/usr/bin/no-longer-here": True, "/usr/lib/x/ld-linux.so.2": True, "/usr/lib/x/liba.so": True}
    assert measured(changed, []).report.relied_on == list(changed)[:2]


@pytest.mark.parametrize(
    ("library", "is_relied_on"), [("/usr/lib/liba.so.1", False), ("/app/liba.so.1", True)]
)
def test_the_loaders_index_may_name_only_the_systems_libraries(tmp_path, monkeypatch, library, is_relied_on):
    index = tmp_path / "ld.so.cache"
    index.write_text(f"head\0liba.so.1\0{library}\0")
    monkeypatch.setattr(changed_system, "_LIBRARY_INDEX", str(index))
    assert bool(measured({str(index): True}, [str(index)]).report.relied_on) == is_relied_on


def rewarded(reward, *relied_on, **report):
    scores = reward is not None and {"experiments": {"task": {"results": {"solution": {"reward": reward}}}}}
    report = Report(relied_on=list(relied_on), withheld=list(relied_on), **report)
    return Measurement(Exit(0, "", 0), scores or None, "", report=report)


def test_each_further_measurement_withholds_what_the_earlier_ones_brought_to_light():
    results = iter([rewarded(1, "/c"), rewarded(0), rewarded(0), rewarded(0)])
    asked = []

    def again(orders):
        asked.append((orders.withheld, orders.is_lenient, orders.is_bare))
        return next(results)

    further_measurements(rewarded(1, "/a", "/b", spared=["/b"]), again, Spec(floor=0))
    assert asked == [
        (["/a", "/b"], False, False),
        (["/a", "/b", "/c"], False, False),
        (["/a", "/c"], True, False),
        (["/a", "/b", "/c"], False, True),
    ]


@pytest.mark.parametrize(
    ("others", "reward", "voids"),
    [
        ([rewarded(0.499)], 0.5, []),
        ([rewarded(1)], 0.5, []),
        ([rewarded(None), rewarded(0.5)], 0.5, []),
        ([rewarded(0), rewarded(0.5, trusted="/a")], 0.5, [False]),
        ([rewarded(0.2), rewarded(0)], 0.2, [False]),
        ([rewarded(0.5, "/b"), rewarded(0)], 0, [False]),
        ([rewarded(None), rewarded(None)], None, [False]),
        ([rewarded(0.5, "/b"), rewarded(0.5, "/b")], 0.5, [True]),
    ],
)
def test_the_first_reward_counts_only_as_far_as_a_clean_measurement_bears_it_out(others, reward, voids):
    counted = counted_measurement(rewarded(0.5, "/a"), others, Spec())
    assert counted.scores == rewarded(reward).scores
    assert [finding["voids"] for finding in counted.findings] == voids
