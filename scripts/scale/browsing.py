"""What the run list costs in Chromium: the CPU time of the page's thread, until the result is drawn."""

from support.boards import made_up
from support.browser import open_browser

from sciworld_lib.report.pages.lists import run_list_page
from sciworld_lib.report.pages.templating import STYLE

_DRAWN = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def run_list_costs(folder, papers):
    """Returns the milliseconds to open the list, to sort it, and to open it without its script."""
    _, board = made_up(folder, ["a", "b"], papers=papers, modes=("improve", "innovate"))
    html = run_list_page(board.rows)
    (folder / STYLE.name).symlink_to(STYLE)
    (folder / "runs.html").write_text(html)
    (folder / "plain.html").write_text(html.replace("<script>", '<script type="text/plain">'))
    (folder / "empty.html").touch()
    with open_browser() as browser:
        # Files share one process, whose thread's clock therefore runs on from page to page.
        page = browser.open(folder / "empty.html")
        opening = _cost(page, lambda: page.goto((folder / "runs.html").as_uri()))
        sorting = _cost(page, lambda: page.evaluate("document.querySelector('[data-key=fni] .sort').click()"))
        assert page.locator("[aria-sort]").count() == 1
        return opening, sorting, _cost(page, lambda: page.goto((folder / "plain.html").as_uri()))


def _cost(page, action):
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def clock():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    began = clock()
    action()
    page.evaluate(_DRAWN)
    return 1000 * (clock() - began)
