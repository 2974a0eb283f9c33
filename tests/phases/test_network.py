"""What an agent, a paper's own method and its evaluator reach, and what is said of it."""

import pytest
from support.backends import one_container, one_engine
from support.measuring import Measurer
from support.papers import HELD_OUT, submit, write_files
from support.project import shell_agent
from support.published import CONTROL, evaluators_that_need
from support.web import package_index, web_server

# A sandbox has a loopback of its own, and only its requests for other addresses come to the proxy.
ELSEWHERE = "127.0.0.2"


@one_container
@pytest.mark.long
def test_by_default_the_users_index_is_reached_and_a_mirror_of_the_answers_is_not(project, backend):
    with (
        package_index() as (index, _, _),
        web_server({"/": HELD_OUT}) as local,
        web_server({"/": HELD_OUT}, ELSEWHERE) as remote,
    ):
        login = index.url.replace("//", "//me:pass-8d2c1e@")
        write_files(project.home, {".config/pip/pip.conf": f"[global]\nindex-url = {login}/simple"})
        number = "$(python -c 'import toy_package; print(toy_package.NUMBER)')"
        main = f"curl -s {local.url} {remote.url}; echo $PIP_INDEX_URL; uv pip install toy-package"
        project.configure(agents={"a": shell_agent(f"{main} && {submit(number)}")}).run_all(
            "fetch", "setup", "main"
        )
    assert (project.record().workspace / "method/mine.txt").read_text() == "3\n"
    assert not local.requests and not remote.requests
    log, state = project.record().log.read_text(), project.state()
    assert f"The rules of this task refuse {remote.address}" in log and "pass-8d2c1e" not in log
    assert "Any other host is refused" in state.setup["prompts"]["main"]
    page = (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    assert f"Reached:</b> {index.address}" in page and f"Refused:</b> {remote.address}" in page


def test_a_papers_method_that_is_refused_a_host_is_told_the_mend(project):
    with web_server({"/": "2"}, ELSEWHERE) as server:
        script = f"rm method/*; curl -fsS {server.url} -o method/secret_sauce.txt"
        write_files(project.folder / "toy", {"scripts/method.sh": script})
        project.configure(agents={"paper": CONTROL}).jobs("fetch")
        assert f"`network: [packages, {server.address}]`" in project.job("admit", status=1)
        project.configure(papers=[{"path": "toy", "network": ["packages", server.address]}]).job("admit")


@one_engine
def test_an_evaluator_has_the_whole_network_if_the_paper_asks_although_its_agent_has_not(project, backend):
    with web_server({"/": "2"}) as server:
        needs = evaluators_that_need(f"curl -fsS --noproxy '*' {server.url}", ["test"])
        write_files(project.folder / "toy", needs)
        project.configure(agents={"paper": CONTROL}, papers=[{"path": "toy", "test_network": True}])
        measurer = Measurer(project, "toy")
        assert measurer.measure_the_paper().scores and server.requests, measurer.log
