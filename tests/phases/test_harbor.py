"""Importing Harbor's tasks, which needs no container."""

import shutil

import pytest
from support.tasks import add_task

from sciworld_lib.errors import UserError
from sciworld_lib.sweep.sweep_file import whole_sweep
from sciworld_lib.tasks.formats.harbor import Harbor
from sciworld_lib.tasks.formats.harbor_compose import Compose

COMPOSE = "environment/docker-compose.yaml"
ONE_SERVICE = """
services:
  main:
    build: {context: ., dockerfile: Dockerfile}
    environment: [MODE=fast, "LEVEL=${LEVEL:-2}"]
    privileged: true
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: 2, capabilities: [gpu]}]}}}
"""


def test_the_limits_outlive_the_tasks_folder(project):
    root = add_task(project, "coins")
    project.configure(agents={"paper": {"cli": "paper"}}).job("fetch")
    shutil.rmtree(root)
    assert whole_sweep(project.config, project.folder).papers["coins"].network is False


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tests/test.sh": None}, "coins/tests/test.sh is missing: a task needs a verifier"),
        ({"task.toml": None}, "coins/task.toml is missing"),
        ({"instruction.md": None}, "coins/instruction.md is missing"),
        ({"task.toml": "[agent\n"}, "coins/task.toml is not valid TOML"),
        (
            {"task.toml": "[agent]\ntimeout_sec = '2h'"},
            "task.toml: agent.timeout_sec is '2h'; expected a number",
        ),
        (
            {"task.toml": "[environment]\nallow_internet = 'false'"},
            "allow_internet is 'false'; expected true or",
        ),
        ({"task.toml": "[verifier.env]\nKEY = '${KEY}'"}, "verifier.env.KEY is '${KEY}'"),
        ({"task.toml": "[[steps]]\nname = 'a'"}, "task.toml asks for several steps"),
        ({COMPOSE: "services: {main: {}, db: {}}"}, "asks for several containers (db beside main)"),
        ({COMPOSE: "services: {main: {environment: [KEY]}}"}, "environment.KEY is '${KEY}'"),
        ({COMPOSE: "services: {main: {build: other}}"}, "build is 'other'; expected the Dockerfile beside"),
        ({COMPOSE: "services: ["}, "docker-compose.yaml is not valid YAML"),
        ({"task.toml": "[verifier]\nenvironment_mode = 'own'"}, "expected separate or shared"),
        ({"environment/Dockerfile": "FROM a\nRNU b"}, "Dockerfile, line 2: RNU is no instruction"),
        ({"environment/Dockerfile": "FROM a\nWORKDIR /tests"}, "works in /tests, which can't be mounted"),
    ],
)
def test_a_broken_task_is_named_at_once(project, changes, words):
    add_task(project, "coins", changes)
    project.configure(agents={"paper": {"cli": "paper"}})
    assert words in project.job("fetch", status=1)


def test_a_compose_file_fills_in_defaults_and_names_its_other_parts(tmp_path):
    file = tmp_path / "docker-compose.yaml"
    file.write_text("include: [db.yaml]\nservices: {main: {environment: {A: '${B:-/b}/c costs $$1'}}}")
    compose = Compose.read(tmp_path)
    assert compose.env == {"A": "/b/c costs $1"}
    assert [note.split()[0] for note in compose.notes] == ["`include`"]
    file.write_text("services: {main: {environment: {A: 'Bearer $KEY'}}}")
    with pytest.raises(UserError, match="a task gets no credentials"):
        Compose.read(tmp_path)


def test_a_compose_file_with_one_service_counts_and_the_plan_names_what_is_passed_over(project):
    config = "[agent]\nuser = 'ann'\n[environment]\ngpu_types = ['H100']\n"
    spec = Harbor(add_task(project, "coins", {COMPOSE: ONE_SERVICE, "task.toml": config})).spec()
    assert (spec.env, spec.settings["gpus"]) == ({"MODE": "fast", "LEVEL": "2"}, 2)
    project.configure(agents={"paper": {"cli": "paper"}}, backend="apptainer")
    project.add_program("apptainer", "true")
    said = " ".join(project.sw("plan", "--configfile", "sweep.yaml").split())
    for passed_over in ("`agent.user`", "`environment.gpu_types`", f"`privileged` in {COMPOSE}"):
        assert f"In coins, {passed_over} is passed over." in said


@pytest.mark.parametrize(
    ("changes", "has_writable_system"),
    [
        ({}, False),
        ({"tests/test.sh": "# apt-get install is not needed"}, False),
        ({"environment/Dockerfile": 'FROM a\nENTRYPOINT ["/bin/bash"]'}, False),
        ({"tests/test.sh": "apt-get -q install -y curl"}, True),
        ({"solution/solve.sh": "curl -LsSf localhost/install.sh | sh"}, True),
        ({"task.toml": "[agent]\nuser = 'root'"}, True),
        ({"task.toml": "[verifier.environment]"}, True),
        ({"environment/Dockerfile": 'FROM a\nENTRYPOINT ["/start.sh"]'}, True),
        ({"environment/Dockerfile": "FROM a\nWORKDIR /usr"}, True),
    ],
)
def test_only_a_task_that_shows_a_need_gets_a_writable_system(project, changes, has_writable_system):
    assert Harbor(add_task(project, "coins", changes)).spec().has_writable_system == has_writable_system
