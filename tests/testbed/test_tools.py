"""sw doctor and sw export, with Slurm and the real CLIs."""

import json
import os
import re

import pytest
from support.doctor import troubles
from support.model_server import ScriptedModel
from support.papers import submit
from support.project import KEY, ROOT, shell_agent
from support.scientist import AGENTS, connect, research

# Harbor takes seconds to import, so the process that scans the files validates them too.
VALIDATE = """
import sys
from harbor.utils.trajectory_validator import validate_trajectory
print(*map(validate_trajectory, sys.argv[1:]))"""


def test_harbor_accepts_the_trajectories_of_both_clis_and_scout_scans_them(project):
    with ScriptedModel(research("env", "echo eval/test")) as model:
        connect(project, model)
        project.configure(agents=AGENTS).run_all()
    project.sw("export", "for-review", "--only-trajectories")
    assert project.files_holding(KEY, "for-review") == []
    for label in AGENTS:
        file = project.folder / f"for-review/trajectories/toy/{label}-improve-s0.json"
        steps = (document := json.loads(file.read_text()))["steps"]
        assert [step["source"][0] for step in steps] == list("uaaaauaa") and "Your task" in steps[0][
            "message"
        ]
        assert "step 0 is over" in steps[1]["observation"]["results"][0]["content"]
        assert document["final_metrics"]["total_completion_tokens"] == 6 * 7
        assert [document["extra"][name] for name in ("fni", "outcome", "flags")] == [100, "finished", []]
    [recipe] = re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "docs/sharing.md").read_text())
    (project.folder / "broken.json").write_text(json.dumps(document | {"steps": steps[1:]}))
    (project.folder / "scan.py").write_text(recipe + VALIDATE)
    python = f"{os.environ['SCIWORLD_TESTBED']}/scout/bin/python"
    files = [*project.folder.glob("for-review/trajectories/toy/*.json"), "broken.json"]
    *scanned, valid = project.finish(
        project.spawn("unshare", "--net", python, "scan.py", *files)
    ).splitlines()
    assert scanned[-2:] == [f"toy-{label}-improve-s0 100.0 finished - 1" for label in AGENTS]
    assert valid == "True True False"


@pytest.mark.parametrize(
    ("values", "check", "cause"),
    [
        ({"site": {"account": "test", "partition": "gpu"}}, None, ""),
        ({"site": {"account": "nobody"}}, "account", "not in the account nobody"),
        (
            {"site": {"jobs": {"fetch": {"partition": "dtn"}}}},
            "partition",
            "no partition dtn. Use one of cpu, gpu",
        ),
        (
            {"site": {"partition": "short"}, "resources": {"time": "2d"}},
            "partition",
            "short allows 1-00:00:00",
        ),
        ({"resources": {"gpus": 99}}, "gpus", "Slurm refused"),
        ({"backend": "apptainer", "image": "none.sif"}, "image", "none.sif is not there"),
    ],
)
def test_the_doctor_asks_slurm(project, values, check, cause):
    project.configure(agents={"a": shell_agent(submit())}, **values)
    found = troubles(project, status=int(bool(check)))
    assert cause in found[check] if check else not found
