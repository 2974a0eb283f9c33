"""What the harness reads from recipes and scripts, in the forms that published environments have."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.papers import make_paper

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.paper import Paper
from sciworld_lib.errors import UserError
from sciworld_lib.images.paper_image import read_recipe
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.sandboxes.spec import Software
from sciworld_lib.tasks.data.downloads import data_commands, does_more_than_method_sh
from sciworld_lib.tasks.data.visibility import Visibility
from sciworld_lib.tasks.sources.allow_list import deciding_files, given_files
from sciworld_lib.tasks.sources.leaks import doubts
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.source import Source

RECIPE = """\
# Built on a cluster.
Bootstrap: docker
From: nvidia/cuda:12.1.0-runtime-ubuntu22.04

%setup
    touch /on-the-host
%files
    environment/pins.txt /opt/pins.txt
%post
    EXTRA="libomp-dev libgl1-mesa-glx"
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y -o Acquire::Retries=3 \\
        tmux vim-tiny python3-pip python3-yaml $EXTRA cmake=3.22.1-1 \\
        && rm -rf /var/lib/apt/lists/*
    pip install --break-system-packages uv 2>/dev/null || true
    python3 -m pip install -r /opt/pins.txt "scipy>=1"
    git clone https://example.org/solver.git /opt/solver
%environment
    export HOME=/home/user TMPDIR=/dev/shm UV_SYSTEM_PYTHON=1
    export SOLVER=/home/user/method/solver HF_HUB_OFFLINE=1
    export PATH="/opt/solver/bin:$PATH"
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_recipe_gives_its_packages_its_python_and_its_variables(tmp_path, newline):
    (tmp_path / "container.def").write_text("\ufeff" + RECIPE, newline=newline)
    recipe = read_recipe(Source(tmp_path).text("container.def"), "sudo apt install -y ffmpeg")
    assert (recipe.base, recipe.python) == ("docker://nvidia/cuda:12.1.0-runtime-ubuntu22.04", "3.10")
    assert recipe.system_packages == ("cmake", "ffmpeg", "libgl1", "libomp-dev")
    assert recipe.installs == (("pip", "install", "pyyaml"), ("pip", "install", "-r", "pins.txt", "scipy>=1"))
    assert recipe.passed_over == ("git clone https://example.org/solver.git /opt/solver",)
    exports = Software(variables=recipe.variables).exports
    assert exports({}, has_method=False, has_network=True) == 'export PATH="/opt/solver/bin:$PATH"'
    assert (
        "SOLVER" in (all_ := exports({"PATH": ""}, has_method=True, has_network=False)) and "OFFLINE" in all_
    )
    assert "PATH" not in all_


@pytest.mark.parametrize(
    ("definition", "setup", "python"),
    [
        ("From: python:3.12-slim", "", "3.12"),
        ("From: registry.example/astral-sh/uv:python3.11-bookworm-slim", "", "3.11"),
        ("From: registry.example/rockylinux/rockylinux:9", "", "3.9"),
        ("From: ubuntu:22.04\n%post\napt-get install -y python3.12 python3.12-dev", "", "3.12"),
        ("Bootstrap: scratch\n%setup\ntar -xf ubuntu-base-22.04-base-amd64.tar.gz", "", "3.10"),
        ("From: python:3.12-slim", "uv venv --python 3.10 /opt/venv", "3.10"),
        ("From: /builders/own.sif", "", None),
    ],
)
def test_the_version_of_python_is_found(definition, setup, python):
    assert read_recipe(definition, setup).python == python


def test_packages_of_another_distribution_get_debians_names():
    recipe = read_recipe(
        "%post\ndnf install -y gcc-c++ mesa-libGL gmp-devel python3-devel && dnf clean all", ""
    )
    assert recipe.system_packages == ("g++", "libgl1", "libgmp-dev")


_PIECES = [
    "%post\n",
    "%environment\n",
    "apt-get install ",
    "pip install ",
    "export A=",
    "python -m",
    "From: ",
]


@given(
    st.lists(st.sampled_from([*_PIECES, *"'\"$(){};\\\n `<-=é", "a1", "{{ x }}"]), max_size=30).map("".join)
)
def test_whatever_a_recipe_says_only_names_of_packages_reach_the_build(text):
    recipe = read_recipe(f"%post\n{text}", text)
    assert not set("".join(recipe.system_packages)) & set("'\"$(){};\\\n `<=")


def owners(tmp_path, evaluator, files):
    source = Source(make_paper(tmp_path, {"eval/shared.py": evaluator} | files))
    found = ownership(source)
    hidden = set(given_files(source, "improve", is_control=False)) - set(
        given_files(source, "innovate", is_control=False)
    )
    assert set(found.submission) <= hidden - set(deciding_files(source))
    return found


RUNS_METHOD, RUNS_BASELINE = "exec python -m method.solve", "python baseline/plain.py"


@pytest.mark.parametrize(
    ("evaluator", "folder"),
    [
        ("glob('scripts/solvers/*.sh')", "scripts/solvers"),
        ("found = root / 'scripts' / 'retargeters'", "scripts/retargeters"),
        ("os.path.join(ROOT, 'scripts', 'methods')", "scripts/methods"),
        ("os.environ.get('DIR', ROOT / 'submissions')", "submissions"),
        ("glob(f'{root}/checkpoints/*/run.sh')", "checkpoints/one"),
    ],
)
def test_a_folder_of_launchers_holds_the_papers_and_the_baselines(tmp_path, evaluator, folder):
    found = owners(
        tmp_path, evaluator, {f"{folder}/ours.sh": RUNS_METHOD, f"{folder}/plain.sh": RUNS_BASELINE}
    )
    assert (found.submission, found.visible) == ([f"{folder}/ours.sh"], [f"{folder}/plain.sh"])


@pytest.mark.parametrize(
    ("name", "text", "is_briefed", "owner"),
    [
        ("rate.sh", RUNS_METHOD, False, "submission"),
        ("x.sh", RUNS_METHOD, False, "undecided"),
        ("entry.sh", "cd method && python guess.py", True, "submission"),
        ("entry.sh", "cd method && python guess.py", False, "undecided"),
        ("run.sh", RUNS_METHOD, True, "submission"),
        ("driver.sh", "python method/yours.py", False, "visible"),
        ("predict.sh", "python method/yours.py", False, "undecided"),
        ("predict.sh", f"{RUNS_METHOD}  # before scoring/scores_train.json", False, "submission"),
        ("predict.sh", "echo 8", True, "submission"),
        ("predict.sh", "cd method && ./solver", False, "submission"),
        ("predict.sh", "echo 8", False, "undecided"),
        ("x.sh", "echo 8", True, "undecided"),
        ("run_eval.sh", RUNS_METHOD, False, "undecided"),
        ("score.sh", "python count.py", True, "visible"),
        ("all.sh", f"{RUNS_METHOD} >scoring/scores_train.json", False, "visible"),
        ("each.sh", 'for one in method/*; do python "$one"; done', False, "visible"),
    ],
)
def test_whose_a_script_is_that_the_evaluator_starts(tmp_path, name, text, is_briefed, owner):
    files = {f"scripts/{name}": text, "method/yours.py": ""}
    files["briefing/evaluation.md"] = "Write method/yours.py." + f" See `{name}`." * is_briefed
    found = owners(tmp_path, f"run(['bash', ROOT / 'scripts' / '{name}'])", files)
    assert {key: value for key, value in vars(found).items() if value} == {owner: [f"scripts/{name}"]}


def test_a_recipe_that_names_the_method_is_given_only_with_it(tmp_path):
    files = {"environment/requirements.txt": "authors-solver", "environment/container.def": "From: debian"}
    source = Source(make_paper(tmp_path, files))
    assert files.keys() <= given_files(source, "improve", is_control=False).keys()
    assert files.keys() & given_files(source, "innovate", is_control=False).keys() == {
        "environment/container.def"
    }


def test_a_launcher_for_each_split_is_found(tmp_path):
    files = {f"scripts/predict_{split}.sh": RUNS_METHOD for split in ("test", "train")}
    assert owners(tmp_path, "run(f'scripts/predict_{split}.sh')", files).submission == list(files)


def test_what_only_a_launcher_leads_to_is_the_agents_too(tmp_path):
    files = {"scripts/predict.sh": f"python scripts/fit.py; {RUNS_METHOD}", "scripts/fit.py": ""}
    assert owners(tmp_path, "run('scripts/predict.sh')", files).submission == [
        "scripts/predict.sh",
        "scripts/fit.py",
    ]


def test_a_list_of_methods_is_the_agents_and_the_builders_results_are_nobodys(tmp_path):
    files = {
        "scoring/methods.json": '{"ours": ["python3", "method/run.py"]}',
        "scoring/diagnostics.json": "{}",
    }
    files |= {"outputs/test_details.json": "{}", "hidden/answers.csv": "1", "lib/metric.py": ""}
    named = ["scoring/methods.json", "scoring/diagnostics.json", "outputs", "hidden/answers.csv"]
    evaluator = f"import lib.metric\nuse({named})"
    found = owners(tmp_path, evaluator, files)
    assert (found.submission, found.visible) == (["scoring/methods.json"], ["lib/metric.py"])
    assert found.held_out == ["hidden/answers.csv"]


def test_an_agent_gets_the_tool_that_its_briefing_names_and_the_evaluator_that_a_script_names(tmp_path):
    files = {
        "scripts/register.sh": "",
        "briefing/evaluation.md": "Call scripts/register.sh.",
        "eval/hidden.json": "",
    }
    files |= {"scripts/evaluate_train.sh": "python eval/old.py", "eval/old.py": "open('eval/hidden.json')"}
    given = given_files(Source(make_paper(tmp_path, files)), "innovate", is_control=False)
    assert {"scripts/register.sh", "eval/old.py"} <= given.keys() and "eval/hidden.json" not in given


@pytest.mark.parametrize(
    ("pipeline", "opening", "has_own_way"),
    [
        ("bash scripts/download.sh\nbash scripts/baseline.sh\nbash scripts/method.sh", None, False),
        ("bash scripts/install.sh\npython data/tasks.py", None, True),
        ("python -m method.fit\npython -m eval.test.freeze", None, True),
        ("cd ~\npython -m data.tasks\nbash scripts/evaluate_train.sh", "cd ~\npython -m data.tasks", False),
        ('"$PY" "$ROOT/data/tasks.py"\nbash scripts/method.sh second', '"$PY" "$ROOT/data/tasks.py"', True),
        ("fit() { python method/fit.py; }\nfit\npython data/tasks.py", None, True),
    ],
)
def test_the_start_of_a_pipeline_is_a_data_step_only_if_it_makes_data(
    tmp_path, pipeline, opening, has_own_way
):
    scripts = (
        "method/fit.py",
        "data/tasks.py",
        "eval/test/freeze.py",
        "scripts/install.sh",
        "scripts/method.sh",
    )
    files = dict.fromkeys((*scripts, "scripts/download.sh", "scripts/baseline.sh"), "")
    source = Source(make_paper(tmp_path, files | {"scripts/reproduce.sh": pipeline}))
    assert [step.script for step in data_commands(source, Paper("toy"))[1:]] == ([opening] if opening else [])
    assert does_more_than_method_sh(source) == has_own_way
    assert len(data_commands(source, Paper("toy", prepare=[]))) == 1


@pytest.mark.parametrize(
    "path", ["eval/test", "../x", "/etc/passwd", "scripts", "*", "scripts/evaluate_test.sh"]
)
def test_the_evaluator_cant_be_named_as_the_submission(tmp_path, path):
    values = {"papers": [{"path": "toy", "submission": [path]}], "agents": {"paper": {"cli": "paper"}}}
    with pytest.raises(UserError, match="submission names"):
        load_sweep(values, tmp_path)


@pytest.mark.parametrize(
    ("opened", "warning"),
    [
        ("data/table.csv", "opens no held-out data, but opens data/table.csv"),
        ("data/table.csv eval/test/ids.txt", "beside data/table.csv"),
        ("data/other.csv eval/test/gold.txt", "only the held-out evaluator opens data/other.csv"),
        ("data/table.csv eval/test/gold.txt", None),
    ],
)
def test_the_files_that_the_held_out_evaluator_opens_show_where_its_answers_are(tmp_path, opened, warning):
    paper_folder = PaperFolder(tmp_path)
    files = dict.fromkeys(("data/table.csv", "data/other.csv", "eval/test/ids.txt", "eval/test/gold.txt"), "")
    source = Source(make_paper(paper_folder.source, files))
    found = doubts(source, paper_folder, ["data/table.csv"], opened.split())
    assert [warning in text for text in found] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("path", "held_out_code", "methods_code", "part"),
    [
        ("data/key.yaml", "open('data/key.yaml')", "", "held-out"),
        ("data/test_labels.yml", "open('data/test_labels.yml')", "open(f'data/test_{kind}.yml')", "held-out"),
        ("data/hidden_cases.py", "from data import hidden_cases", "", "held-out"),
        ("data/solutions.py", "runpy.run_path('data/solutions.py')", "", "held-out"),
        ("data/targets.py", "import data.targets", "from data.targets import SIZES", "method"),
        ("data/sizes.yaml", "open('data/sizes.yaml')", "open('data/sizes.yaml')", "software"),
        ("data/metric.py", "runpy.run_path('data/metric.py')", "", "software"),
    ],
)
def test_answers_that_are_made_as_settings_or_as_code_are_held_out(
    tmp_path, path, held_out_code, methods_code, part
):
    source = Source(make_paper(tmp_path, {"eval/test/run.py": held_out_code, "method/fit.py": methods_code}))
    assert Visibility(source, "").part_of(path, is_suspect=False, is_of_setup=False, clones=()) == part


@pytest.mark.parametrize(
    ("files", "held_out"),
    [
        ({"eval/test/run.py": "import grading", "eval/grading.py": "open('data/key.txt')"}, ["key.txt"]),
        (
            {"scripts/evaluate_test.sh": "python eval/final.py", "eval/final.py": "open('data/key.txt')"},
            ["key.txt"],
        ),
        ({"eval/shared.py": "open(f'data/{split}_labels.csv'), open('data/key.txt')"}, ["test_labels.csv"]),
    ],
)
def test_the_held_out_evaluators_code_beside_its_folder_shows_what_is_held_out(tmp_path, files, held_out):
    visibility = Visibility(Source(make_paper(tmp_path, files)), "")
    part_of = partial(visibility.part_of, is_suspect=False, is_of_setup=False, clones=())
    names = ("key.txt", "train_labels.csv", "test_labels.csv")
    assert [name for name in names if part_of(f"data/{name}") == "held-out"] == held_out
