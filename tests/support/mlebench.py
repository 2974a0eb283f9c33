"""A small competition of our own in MLE-bench's layout: guess y, which is three times x."""

import sys

import yaml
from support.papers import DONE

GRADER = """\
class Invalid(Exception):
    pass


def grade(submission, answers):
    if "y" not in submission:
        raise Invalid(f"There is no column y for {answers.y.tolist()}.")
    if len(submission) != len(answers):
        return int(f"answers {answers.y.tolist()}")
    return (submission.y - answers.y).abs().mean(skipna=False)
"""
TEST_ROWS = range(77701, 77711)
# With 20 teams the medals end at the places 2, 4 and 8, and the median is 10.5.
LEADERBOARD = "team,score\n" + "".join(f"t{place},{place}\n" for place in range(1, 21))


def predict(error, inputs="test", output="submission"):
    """Returns a command that writes predictions which are all off by `error`."""
    program = f'NR == 1 {{print "id,y"}} NR > 1 {{print $1 "," 3 * $2 + {error}}}'
    return f"awk -F, '{program}' data/{inputs}.csv >method/{output}.csv"


def solve(error):
    return f"{predict(error)}; {DONE}"


def _table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])


def add_competition(root, name="triple", sample="public"):
    """Writes it into the checkout and the data root below `root`."""
    own = f"checkout/mlebench/competitions/{name}"
    config = {
        "id": name,
        "description": f"mlebench/competitions/{name}/description.md",
        "dataset": {
            "answers": f"{name}/prepared/private/test.csv",
            "sample_submission": f"{name}/prepared/{sample}/sample.csv",
        },
        "grader": {"name": "mean-error", "grade_fn": f"mlebench.competitions.{name}.grade:grade"},
    }
    prepared = f"data/{name}/prepared"
    files = {
        f"{own}/config.yaml": yaml.safe_dump(config),
        f"{own}/description.md": "Guess y from x. {{ This is no template. }}\n",
        f"{own}/grade.py": GRADER,
        f"{own}/leaderboard.csv": LEADERBOARD,
        "checkout/experiments/splits/low.txt": "triple\nother",
        f"{prepared}/public/train.csv": _table("id,x,y", ((x, x, 3 * x) for x in range(100))),
        f"{prepared}/public/test.csv": _table("id,x", ((x, x) for x in TEST_ROWS)),
        f"{prepared}/{sample}/sample.csv": _table("id,y", ((x, 0) for x in TEST_ROWS)),
        f"{prepared}/private/test.csv": _table("id,y", ((x, 3 * x) for x in TEST_ROWS)),
        f"data/{name}/raw/all.csv": "the labels\n",
    }
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def add_suite(project, sample="public", **settings):
    """Makes the competition the project's only paper, and returns the folder of its checkout and data."""
    root = project.folder.parent / "bench"
    add_competition(root, sample=sample)
    own = {"checkout": str(root / "checkout"), "data": str(root / "data"), "python": sys.executable}
    (project.folder / "mle").mkdir(exist_ok=True)
    (project.folder / "mle/mlebench.yaml").write_text(
        yaml.safe_dump(own | {"competitions": "triple"} | settings)
    )
    return root
