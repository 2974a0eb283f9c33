"""`sw inspect` and `sw status` show the sweep as it is now, and only to its own user."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from support.forking import DRAWS
from support.inspection import get, start_inspect
from support.papers import submit, write_files
from support.project import Project, shell_agent, wait_for

from sciworld_lib.config.run import Run
from sciworld_lib.sweep.inspection import survey
from sciworld_lib.sweep.inspection.access import HOST, owner_of

# This asks for a page as the user 4321, and prints the status. The arguments are the host, port and path.
_AS_ANOTHER = """
import encodings.idna, os, socket, sys
os.setuid(4321)
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
connection.sendall(f"GET {sys.argv[3]} HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n".encode())
print(connection.recv(100).split()[1].decode())
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep of one final run that has no results yet, as while its first call goes on."""
    project = Project(tmp_path_factory.mktemp("inspect") / "project", forks=True)
    project.configure(agents={"a": shell_agent(submit())}).run_all()
    shutil.rmtree(project.folder / "results")
    project.env[DRAWS] = "1"
    yield project
    project.close()


@pytest.fixture
def one(swept):
    return swept.configure(seeds=1)


def shows(url, text):
    return wait_for(lambda: text in get(url).text, 120)


def test_only_its_user_gets_the_pages_and_no_other_file(one):
    _, url = start_inspect(one)
    parts = urlsplit(url)
    page = get(url)
    assert "+100.0" in page.text and not page.cookies and page.headers["Referrer-Policy"] == "no-referrer"
    assert get(url.rstrip("/")).url == url
    assert get(url, headers={"Host": "localhost:9999"}).ok
    for path in ("", "index.html", "runs/toy/a-improve-s0.html", "é/", f"{parts.path[1:-2]}/"):
        assert get(f"http://{parts.netloc}/{path}").status_code == 403
    for host in ("example.org", f"localhost.example.org:{parts.port}"):
        assert get(url, headers={"Host": host}).status_code == 403
    for path in ("sweep.yaml", "..%2fsweep.yaml", "runs/toy/a-improve-s0/journal.jsonl", "%2fetc%2fa.md"):
        assert get(url + path).status_code == 404
    assert "Give another with --port" in one.sw("inspect", "--port", parts.port, status=1)
    if os.getuid() == 0 and sys.platform == "linux":
        for host in (HOST, f"::ffff:{HOST}") if os.path.exists("/proc/net/if_inet6") else (HOST,):
            asked = [sys.executable, "-c", _AS_ANOTHER, host, str(parts.port), parts.path]
            assert subprocess.check_output(asked, text=True) == "403\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_connection_has_an_owner_only_while_it_is_open():
    with socket.create_server((HOST, 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            ends = (client.getsockname(), server.getsockname())
            assert owner_of(*ends) == os.getuid()
        assert owner_of(*ends) is None


def test_it_follows_the_sweep_file_also_through_a_broken_edit(one):
    _, url = start_inspect(one, "--configfile", "sweep.yaml")
    shows(url, "0 waiting, 1 final")
    assert get(f"{url}runs/toy/a-improve-s1.html").status_code == 404
    (one.folder / "sweep.yaml").write_text("seeds: [")
    shows(url, "The sweep file can&#39;t be read")
    assert "+100.0" in get(url).text
    one.configure(seeds=2)
    shows(url, "1 waiting, 1 final")
    page = get(url).text
    terms = set(re.findall(r'popovertarget="(.*?)"', page))
    assert "term-waiting" in terms and terms <= set(re.findall(r'popover id="(.*?)"', page))
    assert "be read" not in get(url).text.partition("<script")[0]
    shows(f"{url}runs/toy/a-improve-s1.html", "waiting")
    assert "toy\ta\timprove\t1\tpending" in get(f"{url}runs.tsv").text


def test_tables_and_real_figures_are_served_before_any_is_written(one):
    _, url = start_inspect(one)
    page = get(url).text
    tables = re.findall(r'href="(\w+\.(?:tsv|tex|md))"', page)
    assert len(tables) == 11 and all(get(url + name).ok for name in tables)
    picture = get(url + re.search(r'<img src="(.*?)"', page)[1])
    assert picture.headers["Content-Type"] == "image/svg+xml" and "<!-- Mean FNI -->" in picture.text
    assert get(url + re.search(r'href="(\S+\.pdf)"', page)[1]).content.startswith(b"%PDF")
    assert not (one.folder / "results").exists()


def test_runs_that_were_added_since_the_last_call_are_announced(one, monkeypatch):
    def notice_after(**changes):
        text = json.dumps(one.config | changes)
        write_files(one.folder, {"config/config.yaml": text})
        return surveyor.survey().notice

    monkeypatch.chdir(one.folder)
    surveyor = survey.Surveyor(None)
    assert "plans other runs" in notice_after(seeds=2)
    assert notice_after() == notice_after(seeds="many") == ""
    shutil.rmtree(one.folder / "config")


def test_a_survey_reads_only_the_records_that_have_changed(one, monkeypatch):
    one.configure(seeds=3)
    monkeypatch.chdir(one.folder)
    surveyor = survey.Surveyor(one.folder / "sweep.yaml")
    first = surveyor.survey()
    read = []
    read_rows = survey.read_rows
    monkeypatch.setattr(survey, "read_rows", lambda *given: read.extend(given[1]) or read_rows(*given))
    assert surveyor.survey().edition == first.edition and not read
    one.job("setup", late := Run("toy", "a", "improve", 2))
    second = surveyor.survey()
    assert read == [late] and second.edition > first.edition and second.runs[late].live.phase == "main"


def test_status_shows_what_each_planned_run_is_doing(project):
    evaluate = "echo 3 >method/mine.txt; bash scripts/evaluate_train.sh"
    main = f"{evaluate}; printf 'Now \\033]0;x\\a thinking\\n'; sleep 600"
    project.configure(agents={"a": shell_agent(main)}, seeds=2).run_all("fetch")
    project.job("setup")
    project.start_job("main")
    wait_for(lambda: project.state().progress and "thinking" in project.record().log.read_text(), 120)
    printed = project.sw("status", "--json")
    working, planned = json.loads(printed)
    assert printed == json.dumps([working, planned], indent=2) + "\n"
    keys = ("state", "activity", "phase", "score", "measured_by")
    assert [working[key] for key in keys] == ["running", "working", "main", 3, "agent"]
    assert [planned[key] for key in keys] == ["not started", "waiting", "setup", None, None]
    assert working.keys() == planned.keys() and working["hours"] > 0
    text = project.sw("status")
    assert all(part in text for part in ("3*", " thinking", "1 running, 1 not started", "agent's own"))
    assert "\033" not in text
