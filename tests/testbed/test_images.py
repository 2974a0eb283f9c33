"""Building the image, and finding it built."""

from pathlib import Path

import pytest
from support.backends import backend_config, base_image
from support.papers import submit
from support.project import shell_agent


def test_a_built_image_is_not_built_again(project):
    image = Path(backend_config("apptainer")["image"])
    (project.folder / "data").mkdir()
    (project.folder / "data/containers").symlink_to(image.parent)
    built, agent = image.stat().st_mtime, shell_agent(f"claude --version && codex --version && {submit()}")
    project.configure(agents={"a": agent}, backend="apptainer", base_image=base_image("apptainer"))
    project.sweep("--forceall")
    assert image.stat().st_mtime == built and project.table()[0]["fni"] == "100"


@pytest.mark.parametrize(
    ("backend", "cause"), [("apptainer", "format not recognized"), ("podman", "/bin/sh")]
)
def test_an_image_that_the_rule_cannot_build_is_every_runs_reason(project, backend, cause):
    base = "toy/baseline/plain.txt" if backend == "apptainer" else "scratch"
    project.configure(agents={"paper": {"cli": "paper"}}, backend=backend, base_image=base).sweep(status=1)
    [row], [log] = project.table(), project.folder.glob("data/containers/*")
    assert row["outcome"] == "harness_error" and "the image could not be built" in row["reason"]
    assert str(log) in row["reason"] and cause in log.read_text()
