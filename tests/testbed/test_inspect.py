"""`sw inspect` in Chromium while sweeps run, and a queued job of real Slurm."""

import signal

from playwright.sync_api import expect
from support.browser import open_browser
from support.cluster import ask, queue
from support.inspection import get, start_inspect
from support.model_server import ScriptedModel
from support.papers import submit
from support.project import ROOT, shell_agent, wait_for
from support.scientist import AGENTS, DOLLARS, PRICE, TOKENS, connect, research

from sciworld_lib.cluster import slurm
from sciworld_lib.config.run import Run

CLAUDE = AGENTS["claude"] | {"price": PRICE}
TRY = "echo 2.5 >method/mine.txt; bash scripts/evaluate_train.sh"
LINGER = 'echo "<img src=x>"; until [ -e go ]; do sleep 0.2; done'
LATE = Run("toy", "claude", "improve", 0)


def test_pages_left_open_follow_a_second_sweep(project):
    with ScriptedModel(research(TRY, LINGER)) as model, open_browser() as browser:
        connect(project, model)
        shell = shell_agent(submit(4))
        project.configure(agents={"shell": shell}).run_all()
        server, url = start_inspect(project)
        index = browser.open(url, viewport={"width": 1280, "height": 400})
        expect(index.locator("#now")).to_contain_text("0 working, 0 queued, 0 waiting, 1 final")
        runs = browser.open(f"{url}runs.html")
        runs.get_by_label("Search").fill("claude")
        expect(runs.locator("#count")).to_have_text("0 of 1 run")
        index.get_by_text("more figure").click()
        link = index.get_by_role("link", name="runs.tsv").element_handle()
        link.focus()
        link.evaluate("one => one.scrollIntoView()")
        top = link.bounding_box()["y"]

        project.configure(agents={"claude": CLAUDE, "shell": shell})
        controller = project.start()
        row = index.locator("#now tr", has_text=str(LATE))
        for text in ('Bash: echo "<img src=x>"', "working", "main", "2.5 (agent's own)", "$0.02"):
            expect(row).to_contain_text(text)
        assert not index.locator("#now img").count()
        page = browser.open(url + row.get_by_role("link").get_attribute("href"))
        expect(page.locator("#now")).to_contain_text("Latest action: Bash: echo")
        (project.record(LATE).workspace / "go").touch()
        project.finish(controller)

        expect(index.locator("#now")).to_contain_text("0 waiting, 2 final")
        expect(index.locator("main")).to_contain_text("+100.0")
        expect(page.locator("main")).to_contain_text("It went well.")
        expect(page.locator("#now")).to_be_empty()
        expect(runs.locator("#count")).to_have_text("1 of 2 runs")
        expect(runs.get_by_label("Search")).to_be_focused()
        runs.get_by_label("Agent").select_option("shell")
        expect(runs.locator("#count")).to_have_text("0 of 2 runs")
        expect(index.locator("details[open]", has_text="more figure")).to_have_count(1)
        assert link.evaluate("one => one === document.activeElement")
        assert abs(link.bounding_box()["y"] - top) < 20
        assert not browser.complaints

        server.send_signal(signal.SIGINT)
        expect(index.locator("#notice")).to_contain_text("sw inspect does not answer")

    # The first evaluation follows the first answer, and the submission the third.
    progress = [row for row in project.table("progress") if row["agent"] == "claude"]
    assert [(row["score"], int(row["tokens"]), float(row["cost_usd"])) for row in progress] == [
        ("2.5", TOKENS["claude"], DOLLARS["claude"]),
        ("3", 3 * TOKENS["claude"], 3 * DOLLARS["claude"]),
    ]


def test_a_job_in_the_queue_is_queued_until_it_is_gone(project):
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    hold = 'case "$*" in *rule_main*) set -- --hold "$@";; esac'
    project.add_program("sbatch", f'{hold}; exec /usr/bin/sbatch "$@"')
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup")
    controller = project.start("--profile", "slurm")
    label = slurm.label(project.first_run)

    def submitted():
        assert controller.poll() is None, controller.log.read_text()
        return [one.id for one in slurm.noted_jobs(project.data) if one.label == label and one.id]

    (job,) = wait_for(submitted, 120)
    try:
        (run,) = project.sw_json("status")
        assert (run["activity"], run["phase"], run["job"]) == ("queued", "main", job)
        assert "1 queued" in project.sw("status")
        page = get(start_inspect(project)[1]).text
        assert "0 working, 1 queued" in page and f"<td>{job}</td>" in page
    finally:
        controller.kill()
        ask(project, "scancel", job)
    # The job's note is still there, since no controller has seen the job end.
    wait_for(lambda: not queue(project))
    assert slurm.noted_jobs(project.data) and project.sw_json("status")[0]["activity"] == "waiting"
