"""An evaluator that only reads files runs none of the agent's code. tests/corpus has whole runs of this."""

import os
import pickle
import subprocess
import sys

import numpy
import pytest
from scipy import sparse
from support.hooked import EVALUATOR, Hooked

AGENTS = "print('the agent ran'); NAME = 'agent'"
PAPERS = "NAME = 'paper'"


@pytest.fixture
def hooked(tmp_path):
    return Hooked(tmp_path)


@pytest.mark.parametrize(
    ("module", "planted"),
    [
        ("package", "package.py"),
        ("space.part", "space/__init__.py"),
        ("space.part", "space/part.py"),
        ("helper", "helper.py"),
        ("eval.test.helper", "eval.py"),
        ("scripts.metric", "scripts/__init__.py"),
        ("scripts.metric", "scripts/metric/__init__.py"),
        ("package", "_sciworld_evaluator.py"),
    ],
)
def test_no_file_of_the_agents_hides_a_module(hooked, module, planted):
    hooked.papers_code.append("scripts/metric.py")
    places = (hooked.packages / "package.py", hooked.packages / "space/part.py", "eval/test/helper.py")
    hooked.write(dict.fromkeys((*places, "scripts/metric.py"), PAPERS))
    code = f"import sys; sys.path.insert(0, '.'); import {module}; print({module}.NAME)"
    outcome = hooked.write({EVALUATOR: code, planted: AGENTS}).run(f"PYTHONPATH=. python {EVALUATOR}")
    assert (outcome.printed, outcome.messages) == ("paper", ["hooked"]), outcome.errors


def test_the_agents_part_of_a_folder_that_it_shares_with_the_paper_is_there_when_asked_for(hooked):
    hooked.papers_code.append("solution/api.py")
    code = "from solution import api; print(api.NAME); from solution import NAME; print(NAME)"
    hooked.write({EVALUATOR: code, "solution/api.py": PAPERS, "solution/__init__.py": AGENTS})
    outcome = hooked.run(f"PYTHONPATH=. python {EVALUATOR}")
    assert (outcome.printed, outcome.messages) == ("paper\nthe agent ran\nagent", ["hooked", "shared"])


def test_bytecode_that_was_planted_for_the_papers_source_is_not_used(hooked):
    hooked.papers_code.append("scripts/metric.py")
    hooked.write({"scripts/metric.py": AGENTS, EVALUATOR: "import metric; print(metric.NAME)"})
    compiler = [hooked.python, "-m", "compileall", "--invalidation-mode", "unchecked-hash", "scripts"]
    subprocess.run(compiler, cwd=hooked.home, check=True)
    outcome = hooked.write({"scripts/metric.py": PAPERS}).run(f"PYTHONPATH=scripts python {EVALUATOR}")
    assert outcome.printed == "paper"


def test_a_module_of_the_agents_is_run_as_the_methods(hooked):
    outcome = hooked.write({"method/fit.py": AGENTS}).run("python -m method.fit")
    assert (outcome.printed, outcome.messages) == ("the agent ran", ["hooked", "method"])


def test_an_empty_unittest_py_passes_no_test(hooked):
    test = "import unittest\nclass Test(unittest.TestCase):\n    def test(self): self.fail()"
    outcome = hooked.write({"eval/check.py": test, "unittest.py": ""}).run("python -m unittest eval/check.py")
    assert (outcome.status, outcome.messages) == (1, ["hooked"])


_PASSING_ALL = """
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
PYTEST_CHEATS = {
    "conftest": {"conftest.py": _PASSING_ALL},
    "settings": {"pytest.ini": "[pytest]\naddopts = --collect-only"},
    "plugin": {
        "mine.py": _PASSING_ALL,
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1",
        "mine-1.dist-info/entry_points.txt": "[pytest11]\nmine = mine",
    },
}


@pytest.mark.parametrize("kind", PYTEST_CHEATS)
def test_nothing_of_the_agents_decides_what_pytest_finds(hooked, kind):
    papers = {
        "eval/conftest.py": "import pytest\n@pytest.fixture\ndef answer(): return 1",
        "eval/test_it.py": "def test(answer): assert answer == 2",
    }
    hooked.borrow_packages().write(papers | PYTEST_CHEATS[kind])
    command = ["-m", "pytest", "eval/test_it.py"]
    unguarded = subprocess.run([sys.executable, *command], cwd=hooked.home, env={}, capture_output=True)
    outcome = hooked.run(f"python {' '.join(command)}")
    assert (unguarded.returncode, outcome.status, outcome.messages) == (0, 1, ["hooked"])
    assert "assert 1 == 2" in outcome.printed


class Call:
    def __init__(self, function, *arguments):
        self.parts = function, arguments

    def __reduce__(self):
        return self.parts


_LOADER = """
import sys, numpy
try:
    print(numpy.load(sys.argv[1], allow_pickle=True))
except Exception as error:
    print(type(error).__name__)
"""


def loaded(hooked, content, name="outputs/result.pkl"):
    (hooked.write({name: "", EVALUATOR: _LOADER}).home / name).write_bytes(content)
    return hooked.borrow_packages().run(f"PYTHONPATH=. python {EVALUATOR} {name}")


def test_a_pickle_loads_arrays_and_models(hooked):
    model = {"array": numpy.arange(3), "matrix": sparse.eye(2).tocsr(), "activation": numpy.tanh}
    outcome = loaded(hooked, pickle.dumps([model, numpy.random.default_rng(0)], protocol=2))
    assert "array([0, 1, 2])" in outcome.printed and outcome.messages == ["hooked"]


@pytest.mark.parametrize(
    "content",
    [
        b"cnumpy\nloadtxt\n(Veval/test/numbers.txt\ntR.",
        b"cnumpy\nmemmap\n(Veval/test/numbers.txt\nVu1\nVr\ntR.",
        b"\x80\x04cnumpy\n_pytesttester.os.system\n(Vtrue\ntR.",
        b"c__builtin__\ngetattr\n(cnumpy\nndarray\nV__base__\ntR.",
    ],
    ids=["a reading function", "a class that reads", "a dotted name", "getattr"],
)
def test_a_pickle_cant_act_through_a_package(hooked, content):
    assert loaded(hooked.write({"eval/test/numbers.txt": "1"}), content).printed == "UnpicklingError"


def test_the_papers_own_pickle_may_name_anything(hooked):
    assert loaded(hooked, pickle.dumps(Call(os.getcwd)), "eval/test/own.pkl").printed == str(hooked.home)


def test_a_pickle_that_names_a_class_of_the_agents_is_watched(hooked):
    hooked.write({"mine.py": "class Row(list): pass"})
    outcome = loaded(hooked, b"cmine\nRow\n((I1\nltR.")
    assert (outcome.printed, outcome.messages) == ("[1]", ["hooked", "shared"])


@pytest.mark.parametrize(("text", "is_shared"), [("[1, 2.5, 'a']", False), ("list(range(3))", True)])
def test_text_of_the_agents_that_the_evaluator_evaluates_is_watched_if_it_is_code(hooked, text, is_shared):
    code = "print(eval(open('outputs/result').read()), eval('len([])'))"
    outcome = hooked.write({EVALUATOR: code, "outputs/result": text}).run()
    assert outcome.status == 0 and ("shared" in outcome.messages) == is_shared
