"""The report's folder in Chromium, used as a researcher would."""

import itertools
import json
import re
from decimal import Decimal
from urllib.parse import unquote, urldefrag, urlsplit

import pytest
from playwright.sync_api import expect
from support.boards import TWELVE, made_up
from support.browser import DESKTOP, PHONE, accessibility_faults, open_browser
from support.model_server import Say, ScriptedModel
from support.papers import DONE
from support.project import Project, shell_agent
from support.scientist import AGENTS, DOLLARS, PRICE, answered, connect, research

from sciworld_lib.config.run import Run
from sciworld_lib.report.pages.folder import write_report

HOSTILE = '"></pre></script><script>document.title=1</script><img src=x><!-- definitions -->'
CLAUDE = "runs/toy/claude-improve-s0.html"
_VISITS = itertools.count()
PAGES = ("index.html", "runs.html", "papers.html", "papers/toy.html", "terms.html", CLAUDE)


@pytest.fixture(scope="module")
def chromium():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.complaints.clear()
    yield chromium
    assert not chromium.complaints


@pytest.fixture(scope="module")
def tab(chromium):
    return chromium.open("about:blank")


@pytest.fixture
def visit(browser, tab):
    """Loads a file anew in the module's one tab, since a new tab takes longer than most tests."""

    def visit(path, fragment=""):
        # The query makes the browser load a page that differs from the last only in its fragment.
        tab.goto(f"{path.as_uri()}?{next(_VISITS)}{fragment}")
        return tab

    tab.emulate_media(media="screen", color_scheme="light")
    tab.set_viewport_size(DESKTOP)
    return visit


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep of Claude Code, which writes markup wherever it can, and of an agent that leaves no method."""
    project = Project(tmp_path_factory.mktemp("report") / "project", forks=True)
    script = research(
        f"echo '{HOSTILE}' | tee idea.md method/note.py; echo 'eval/test {HOSTILE}' >a.sh",
        "seq 50000 >method/a_table.py; touch 'method/<img src=x>.py'",
    )
    wreck = shell_agent(f"echo '{HOSTILE}' >method/secret_sauce.txt; {DONE}")
    with ScriptedModel(lambda r: Say(HOSTILE) if isinstance(script(r), Say) else script(r)) as model:
        connect(project, model)
        project.configure(agents={"claude": AGENTS["claude"] | {"price": PRICE}, "wreck": wreck}).run_all()
        project.requests = len(answered(model))
    project.results = project.folder / "results"
    yield project
    project.close()


@pytest.fixture(scope="module")
def twelve(tmp_path_factory):
    """Returns the list of 144 made-up runs, and their rows."""

    def change(row):
        if row.run.seed == 1 and row.run.agent in ("kimi-k2", "tuner"):
            return {"flags": ["tampered", "unchanged"] if row.run.agent == "tuner" else ["steered"]}
        return None

    sweep, board = made_up(tmp_path_factory.mktemp("twelve"), TWELVE, papers=4, change=change)
    write_report(sweep, board, figures=[])
    return sweep.results_dir / "runs.html", board.rows


def listed(page):
    return page.locator(".runs tbody tr").evaluate_all(
        "rows => rows.map(row => `${row.cells[0].textContent}/${row.cells[1].textContent}`)"
    )


def test_a_runs_page_explains_its_number_changes_and_cost(visit, swept):
    page = visit(swept.results / "index.html")
    page.get_by_role("link", name="Papers", exact=True).click()
    page.get_by_role("link", name="toy").click()
    page.get_by_role("link", name="claude-improve-s0").click()
    expect(page).to_have_title(re.compile("toy/claude-improve-s0"))
    row = swept.rows_by("agent")["claude"]
    shares = list(map(Decimal, page.locator("td.share").all_inner_texts()))
    assert shares == [50, 50] and Decimal(page.inner_text("#total")) == Decimal(row["fni"])
    assert "floor of -100.0. It is in the leaderboard's mean." in page.inner_text("#score")
    assert row["seal_reason"] in page.inner_text("#score")
    assert "+50,000" in page.locator(".file", has_text="a_table.py").inner_text()
    expect(page.locator(".file", has_text="method/mine.txt").locator(".diff .added")).to_have_text("+3")
    assert "+100.0" in page.inner_text("#progress")
    assert f"{swept.requests * DOLLARS['claude']:.4f}" in page.inner_text("#use")
    assert "bash scripts/evaluate_train.sh" in page.inner_text("#trajectory")
    assert "It went well." in page.inner_text("main") and "reads_held_out" in page.inner_text("#audit")


def test_a_failure_is_found_from_the_first_page_with_its_reason(visit, swept):
    page = visit(swept.results / "index.html")
    page.get_by_role("link", name="1 failed").first.click()
    expect(page.get_by_role("status")).to_have_text("1 of 2 runs")
    page.get_by_role("link", name="wreck-improve-s0").click()
    score = page.locator("#score")
    expect(score).to_contain_text("-100.0, the floor of this paper, because it has no scores")


def test_an_agents_text_stays_text_and_no_other_script_runs(browser, visit, swept):
    for name in (*PAGES, "runs/toy/wreck-improve-s0.html"):
        page = visit(swept.results / name)
        assert page.locator("script").count() == (name == "runs.html")
        assert not page.locator("img:not(figure img)").count()
        addresses = page.locator("[href], [src]").evaluate_all("all => all.map(one => one.href ?? one.src)")
        for address in map(urlsplit, addresses):
            assert address.scheme == "file" and (swept.results / unquote(address.path)).is_file()
        if name == CLAUDE:
            assert page.text_content("main").count(HOSTILE) >= 6
    (swept.results / "other.js").write_text("document.title = 'ran'")
    planted = "<script>document.title = 'ran'</script><script src=other.js></script>"
    copy = swept.results / "planted.html"
    copy.write_text((swept.results / "runs.html").read_text().replace("</main>", f"{planted}</main>"))
    assert not browser.complaints
    assert visit(copy).title().startswith("Runs")
    assert sum("Content Security Policy" in complaint for complaint in browser.complaints) == 2
    browser.complaints.clear()


@pytest.mark.parametrize(("size", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"])
def test_pages_are_accessible_and_fit_the_screen(visit, tab, swept, size, scheme):
    tab.set_viewport_size(size)
    tab.emulate_media(color_scheme=scheme)
    for name in PAGES:
        page = visit(swept.results / name)
        page.locator("details").evaluate_all("all => all.forEach(one => one.open = !one.matches('.file'))")
        assert not accessibility_faults(page), name
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"], name


def test_a_term_explains_itself_by_keyboard_and_in_print(browser, swept):
    page = browser.open(swept.results / CLAUDE, java_script_enabled=False)
    meaning = page.locator("#term-held-out")
    expect(meaning).to_be_hidden()
    page.get_by_role("button", name="Held-out").first.press("Enter")
    expect(meaning).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    expect(meaning).to_be_hidden()
    page.emulate_media(media="print")
    expect(meaning).to_be_visible()
    assert "the backend" in page.inner_text("#use")


def test_a_filtered_list_can_be_sent_on_as_a_link(visit, twelve):
    path, rows = twelve
    page = visit(path)
    for label, value in (("Flag", "unchanged"), ("Agent", "tuner"), ("Paper", "2502.04560")):
        page.get_by_role("combobox", name=label).select_option(value)
    assert listed(page) == ["2502.04560/tuner-improve-s1"]
    page.get_by_role("button", name="Clear the filters").click()
    page.get_by_role("combobox", name="Show").select_option("troubled")
    page.get_by_role("button", name="Cost $").click()
    troubled = [row for row in rows if row.has_failed or row.flags]
    costs = {str(row.run): round(row.usage.usd, 2) for row in troubled}
    assert listed(page) == sorted(costs, key=costs.get, reverse=True)
    sent = listed(page)
    colleague = visit(path, f"#{urlsplit(page.url).fragment}")
    assert listed(colleague) == sent
    expect(colleague.get_by_role("combobox", name="Show")).to_have_value("troubled")

    colleague.goto(f"{urldefrag(colleague.url).url}#outcome=no_scores&q=CRASHED+method")
    crashed = [str(row.run) for row in rows if row.outcome == "no_scores"]
    expect(colleague.get_by_role("status")).to_have_text(f"{len(crashed)} of 144 runs")
    assert listed(colleague) == crashed
    colleague.goto(f"{urldefrag(colleague.url).url}#agent=<img src=x>&show=constructor&sort=nothing&page=x")
    expect(colleague.get_by_role("status")).to_have_text("0 of 144 runs")
    expect(colleague.get_by_role("combobox", name="Agent")).to_have_value("<img src=x>")


def test_the_list_is_sorted_and_paged_by_keyboard(visit, twelve):
    path, rows = twelve
    page = visit(path, "#mode=improve")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url(re.compile("#mode=improve$"))
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "FNI":
            break
    for key in ("Enter", "Space"):
        page.keyboard.press(key)
    expect(page.locator("[aria-sort=ascending]")).to_contain_text("FNI")
    first = listed(page)
    page.get_by_role("button", name="Next").press("Enter")
    in_order = sorted(rows, key=lambda row: (row.fni is None, round(row.fni or 0, 1)))
    assert len(first) == 100 and first + listed(page) == [str(row.run) for row in in_order]


def test_the_list_is_whole_without_script_and_in_print(browser, visit, twelve):
    path, rows = twelve
    plain = browser.open(path, java_script_enabled=False)
    expect(plain.locator(".runs tbody tr:visible")).to_have_count(len(rows))
    expect(plain.get_by_role("search")).to_be_hidden()
    page = visit(path)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(listed(page)) == len(rows)


def test_a_huge_trajectory_opens(visit, swept):
    trajectory = swept.record(Run("toy", "claude", "improve", 0)).trajectory(1)
    block = {"type": "tool_result", "content": "line of output\n" * 500}
    line = json.dumps({"type": "user", "message": {"content": [block]}}) + "\n"
    before = trajectory.read_bytes()
    with trajectory.open("a") as file:
        file.writelines([line] * 1500)
    swept.sw("report", "--output", "huge")
    trajectory.write_bytes(before)
    path = swept.folder / "huge" / CLAUDE
    assert path.stat().st_size < 1500 * len(line) / 5
    expect(visit(path).locator("#trajectory .notice")).to_contain_text("steps are left out here")
