"""A paper's data steps run with its whole source, and an agent gets only the visible part."""

import json
import shutil

import pytest
from support.backends import one_container
from support.papers import git, make_paper, make_repository, submit, write_files
from support.project import shell_agent
from support.published import CONTROL, add_submodule, evaluators_that_need, prepare, refusal

from sciworld_lib.config.run import Run
from sciworld_lib.runs.admission.verdict import Verdict
from sciworld_lib.tasks.data import prepared_files

SECRET = "answer-5d1e9b"
FETCH = f"mkdir -p data/downloads; printf '3\\n{SECRET}\\n' >data/downloads/raw.txt"
SPLIT = """import pathlib
visible, hidden = pathlib.Path("data/downloads/raw.txt").read_text().split()
pathlib.Path("data/number.txt").write_text(visible)
pathlib.Path("eval/test/answers.txt").write_text(hidden)
"""
AGENTS = {"a": shell_agent(submit())}
NEEDS_ANSWERS = evaluators_that_need("[ -s eval/test/answers.txt ]", ["test"])


def set_up(project, files, **paper):
    """Makes the data, and checks that a workspace has the visible number and nothing held out."""
    make_paper(project.folder / "toy", files)
    project.configure(agents=AGENTS, papers=[{"path": "toy"} | paper])
    project.jobs("fetch", "software", "download", "setup")
    workspace = project.record().workspace
    assert (workspace / "data/number.txt").read_text().strip() == "3"
    assert project.files_holding(SECRET, workspace) == []


def held_out(project):
    """Lists the made files that only the held-out evaluator gets."""
    return sorted(prepared_files.paths_in(project.record().paper.downloads, prepared_files.HELD_OUT))


@pytest.mark.parametrize("pipeline", ["reproduce.sh", "run.sh"])
def test_data_that_only_the_whole_pipeline_prepares_and_scrubs(project, pipeline):
    script = f"""set -euo pipefail
        cd "$(dirname "${{BASH_SOURCE[0]}}")/.."
        bash environment/setup.sh; bash scripts/download.sh
        if [ -f eval/test/prepare_hidden.py ]; then python -m eval.test.prepare_hidden; fi
        rm -rf data/downloads data/tracked_raw.txt
        python method/train.py
        touch {project.shared}/went-too-far"""
    files = {
        "scripts/download.sh": FETCH,
        "eval/test/prepare_hidden.py": SPLIT,
        f"scripts/{pipeline}": script,
    }
    files |= {"data/tracked_raw.txt": SECRET, "environment/setup.sh": "", "method/train.py": ""}
    set_up(project, files | NEEDS_ANSWERS)
    assert "eval/test/answers.txt" in held_out(project)
    assert not (project.shared / "went-too-far").exists()


def test_prepare_names_a_step_that_cant_be_found(project):
    files = {"scripts/download.sh": FETCH, "tools/odd.py": SPLIT} | NEEDS_ANSWERS
    set_up(project, files, prepare="python /home/user/tools/odd.py")
    assert "eval/test/answers.txt" in held_out(project)


def test_a_file_that_only_the_held_out_evaluator_names_is_held_out(project):
    download = f"mkdir -p data; echo 3 >data/number.txt; echo {SECRET} >data/key.txt"
    files = {"scripts/download.sh": download} | evaluators_that_need("[ -s data/key.txt ]", ["test"])
    set_up(project, files)
    assert held_out(project) == ["data/key.txt"]
    assert project.jobs("main", "test", "evaluate")["fni_test"] == 100


VISIBLE = "mkdir -p data; echo 3 >data/number.txt"
CUT = "head -1 data/downloads/raw.txt >data/number.txt; tail -1 data/downloads/raw.txt >data/test_labels.txt"
LEAKS = {
    "made only if the held-out evaluator is there": {
        "scripts/download.sh": f"{VISIBLE}; if [ -f eval/test/run.py ]; then echo {SECRET} >data/b.csv; fi"
    },
    "made for each split that has a list": {
        "scripts/download.sh": f"{VISIBLE}; for s in test; do cat eval/$s/urls.txt >data/$s.csv; done",
        "eval/test/urls.txt": SECRET,
    },
    "raw data that labels outside eval/ are made from": {
        "scripts/download.sh": FETCH,
        "scripts/prepare_data.sh": CUT,
    }
    | evaluators_that_need("[ -s data/test_labels.txt ]", ["test"]),
    "named in the briefing as held out": {
        # A file's times can't show a reading in the same tick of the clock as its writing.
        "scripts/download.sh": f"{FETCH}; sleep 0.05; {CUT}",
        "briefing/evaluation.md": "You do not get data/downloads/raw.txt. data/test_labels.txt is held out.",
    }
    | evaluators_that_need("[ -s data/test_labels.txt ]", ["test"]),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_what_is_held_out_outside_its_folder_reaches_no_agent(project, kind):
    set_up(project, LEAKS[kind])
    assert {"data/b.csv", "data/test.csv", "data/test_labels.txt"} & set(held_out(project))


def test_no_clones_history_keeps_the_answers_that_were_moved_out_of_it(project):
    download = f"""{VISIBLE}; git init -q data/theirs; cd data/theirs; echo {SECRET} >gold.txt; touch fit.py
        git add .; git -c user.name=a -c user.email=a@example.org commit -qm all; mv gold.txt ~/eval/test"""
    set_up(project, {"scripts/download.sh": download, "method/fit.sh": "python data/theirs/fit.py"})
    assert [path.name for path in (project.record().workspace / "data/theirs").iterdir()] == ["fit.py"]


@pytest.mark.parametrize(("distance", "is_a_leak"), [(31.01, True), (31.02, False)])
def test_the_answers_under_another_description_are_a_leak(project, distance, is_a_leak):
    visible = {"description": "Visible", "ranges": {"front": distance, "rear": 46.51}}
    hidden = {"ranges": {"rear": 46.51, "front": 31.01}, "description": "Held out"}
    files = {"eval/train/a.json": json.dumps(visible), "eval/test/labels.json": json.dumps(hidden, indent=2)}
    set_up(project, files | {"scripts/download.sh": VISIBLE})
    leak = "eval/train/a.json is visible, and has the same data as eval/test/labels.json"
    assert (leak in project.state().setup.get("leak", "")) == is_a_leak


def test_a_copy_of_the_answers_among_the_authors_files_is_a_leak(project):
    download = f"{VISIBLE}; mkdir data/official; seq 99 >data/official/b.csv"
    set_up(
        project,
        {"scripts/download.sh": download, "eval/test/gold.csv": "".join(f"{n}\n" for n in range(1, 100))},
    )
    assert (
        "data/official/b.csv is visible, and is the same as eval/test/gold.csv"
        in project.state().setup["leak"]
    )


def test_data_that_a_step_only_checks_stays_visible_and_what_is_withheld_is_named(project):
    download = f"{VISIBLE}; touch data/raw.txt eval/test/key; sha256sum data/*"
    make_paper(
        project.folder / "toy", {"scripts/download.sh": download, "method/fit.py": "glob('data/*.txt')"}
    )
    project.configure(agents=AGENTS).job("fetch")
    assert "given to no agent: data/raw.txt\n" in project.job("download")


def test_a_sourced_file_works_as_it_does_anywhere(project):
    files = {"scripts/common.sh": "declare -a SETS=(number)\nFOLDER=${1:-data}"}
    files["scripts/download.sh"] = (
        "source scripts/common.sh; mkdir -p $FOLDER; echo 3 >$FOLDER/${SETS[0]}.txt"
    )
    set_up(project, files)


def test_held_out_inputs_that_the_method_needs_stay_visible(project):
    download = "mkdir -p data/test; echo 3 | tee data/test/inputs.txt >data/number.txt"
    files = {"scripts/download.sh": download, "method/run.py": "open(f'data/{split}/inputs.txt')"}
    set_up(project, files | evaluators_that_need("[ -s data/test/inputs.txt ]", ["test"]))
    assert "data/test/inputs.txt" in git(project.record().workspace, "ls-tree", "-r", "HEAD")


def test_a_step_that_only_makes_the_sources_files_again_changes_nothing(project):
    again = f"echo 9 >data/number.txt; echo other >eval/test/answers.txt; echo {SECRET} >data/by_product"
    files = {"data/number.txt": "3", "eval/test/answers.txt": "own", "scripts/prepare_data.sh": again}
    set_up(project, files | NEEDS_ANSWERS)
    assert "eval/test/answers.txt" not in held_out(project)


@pytest.mark.long
def test_a_guessed_step_that_fails_is_undone_and_admission_tells_whether_it_was_needed(project):
    files = {"data/number.txt": "3", "scripts/prepare_data.sh": f"{FETCH}; echo needs torch >&2; exit 1"}
    set_up(project, files)
    project.job("admit")
    assert Verdict.read(project.record().paper).cells
    make_paper(project.folder / "half", files | evaluators_that_need("[ -e data/downloads/raw.txt ]"))
    said = refusal(project.configure(papers=[{"path": "half"}]))
    assert "scripts/prepare_data.sh exited with 1: needs torch" in said and "`prepare`" in said


def test_the_authors_code_and_model_come_only_with_the_method(project):
    download = (
        "git init -q data/downloads/Theirs; cd data; touch downloads/Theirs/best.txt solver.py best.ckpt"
    )
    make_paper(project.folder / "toy", {"scripts/download.sh": download})
    prepare(project.configure(agents={"a": shell_agent(submit())}, modes=["improve", "innovate"]))
    for mode in ("improve", "innovate"):
        project.job("setup", run := Run("toy", "a", mode, 0))
        paths = ("data/downloads/Theirs/best.txt", "data/solver.py", "data/best.ckpt")
        assert {(project.record(run).workspace / path).exists() for path in paths} == {mode == "improve"}


@pytest.fixture
def with_submodule(project):
    paper = make_repository(
        project.folder / "upstream", evaluators_that_need("[ -e data/library/number.txt ]")
    )
    add_submodule(paper, "data/library", {"number.txt": "3"})
    return project.configure(agents={"paper": CONTROL}, papers=[{"id": "toy", "git": str(paper)}])


def test_a_submodule_that_is_out_of_reach_is_named(with_submodule):
    shutil.rmtree(with_submodule.folder / "library")
    assert "the submodule data/library could not be fetched" in with_submodule.job("fetch")
    assert "the submodule data/library" in refusal(with_submodule)


def test_a_submodule_that_is_not_checked_out_is_named(with_submodule):
    git(with_submodule.folder, "clone", "-q", "upstream", "shallow")
    said = with_submodule.configure(papers=[{"id": "toy", "path": "shallow"}]).job("fetch")
    assert "the submodule data/library is not checked out" in said and "git submodule update" in said


@one_container
def test_a_pointer_of_git_lfs_is_named_and_no_score_rests_on_it(project, backend):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"
    # As many evaluators do, this one gives a worst value for what it can't read.
    lenient = "grep -q lfs data/weights.bin && sed -i s/2/0/ method/*.txt; true"
    make_repository(
        project.folder / "upstream", {"data/weights.bin": pointer} | evaluators_that_need(lenient)
    )
    project.configure(agents={"paper": CONTROL}, papers=[{"id": "toy", "git": "upstream"}])
    assert "only a Git LFS pointer for data/weights.bin" in project.job("fetch")
    assert "data/weights.bin" in refusal(project)


@pytest.mark.testbed
def test_a_file_in_git_lfs_is_fetched(project):
    paper = make_repository(project.folder / "upstream")
    git(paper, "lfs", "install", "--local")
    git(paper, "lfs", "track", "*.bin")
    write_files(paper, {"data/weights.bin": "the weights"})
    git(paper, "add", ".gitattributes", "data")
    git(paper, "commit", "-qm", "With the weights")
    project.configure(agents={"paper": CONTROL}, papers=[{"id": "toy", "git": f"file://{paper}"}]).job(
        "fetch"
    )
    assert (project.record().paper.source / "data/weights.bin").read_text() == "the weights"
