"""The report, in Chromium with no network."""

import json
import subprocess
from html.parser import HTMLParser

from support.model_server import Say, ScriptedModel
from support.scientist import AGENTS, connect, research
from support.simulation import simulated_sweep

from sciworld_lib.report.pages.index import index_page
from sciworld_lib.report.pages.templating import STYLE

HOSTILE = "</pre><script>document.title=1</script><img src=x>"


class Page(HTMLParser):
    """What Chromium made of a file."""

    def __init__(self, project, path):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--enable-logging=stderr"]
        flags += ["--disable-background-networking", f"--user-data-dir={project.folder}/chromium"]
        command = ["unshare", "--net", "chromium", *flags, "--dump-dom", f"file://{path}"]
        done = subprocess.run(
            command, env=project.env, capture_output=True, text=True, timeout=200, check=True
        )
        assert not [
            line for line in done.stderr.splitlines() if ":CONSOLE" in line and "source: chrome:" not in line
        ]
        self.feed(done.stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_an_agents_text_stays_text_and_a_huge_trajectory_opens(project):
    script = research(f"echo '{HOSTILE}' | tee idea.md method/note.py; echo 'eval/test {HOSTILE}' >a.sh")
    with ScriptedModel(lambda r: Say(HOSTILE) if isinstance(script(r), Say) else script(r)) as model:
        connect(project, model)
        project.configure(agents={"claude": AGENTS["claude"]}).run_all()
    results = project.folder / "results"
    index, path = Page(project, results / "index.html"), results / "runs/toy/claude-improve-s0.html"
    assert "Seals:" in index.text and all((results / link).exists() for link in index.links)
    page = Page(project, path)
    assert page.text.count(HOSTILE) >= 6 and not {"script", "img"} & {*page.tags, *index.tags}
    for text in ("It went well.", "+++ b/method/mine.txt", "reads_held_out", "complete", "+50.0%"):
        assert text in page.text

    block = {"type": "tool_result", "content": "line of output\n" * 3000}
    line = json.dumps({"type": "user", "message": {"content": [block]}}) + "\n"
    with project.record().trajectory(1).open("a") as trajectory:
        trajectory.writelines([line] * (200 * 2**20 // len(line) + 1))
    path.unlink()
    project.sw("report")
    project.record().trajectory(1).unlink()
    assert "steps are left out here" in Page(project, path).text and path.stat().st_size < 6 * 2**20


def test_the_page_of_twelve_thousand_runs_opens(project):
    sweep, board = simulated_sweep(project.folder, 500, ["improve", "innovate"])
    (project.folder / "index.html").write_text(index_page(sweep, board))
    (project.folder / STYLE.name).symlink_to(STYLE)
    page = Page(project, project.folder / "index.html")
    assert "12000 of 12000 runs" in page.text and len(set(page.links)) == 12_001
