"""The test bed's Chromium, driven by Playwright. It can reach files and 127.0.0.1, and no other host."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 390, "height": 844}
# Nothing waits this long unless it is broken, or the machine is very busy.
_PATIENCE_MS = 120_000
_FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=_PATIENCE_MS)


class Browser:
    """`complaints` collects its pages' errors: of scripts, of the security policy and of loading."""

    def __init__(self, chromium):
        self._chromium = chromium
        self.complaints = []

    def open(self, address, **options):
        """Opens a path or a URL with no cookies, and returns Playwright's page.

        The options are those of Playwright's `new_context`, such as `viewport=PHONE`, `color_scheme="dark"`
        and `java_script_enabled=False`.
        """
        page = self._chromium.new_context(**{"viewport": DESKTOP} | options).new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", self._note)
        page.goto(address.as_uri() if isinstance(address, Path) else address)
        return page

    def _note(self, message):
        if message.type == "error":
            self.complaints.append(f"{message.text} ({message.location['url']})")


def accessibility_faults(page):
    """Lists what axe-core finds against WCAG 2.2 AA and its own best practices."""
    (script,) = Path(os.environ["SCIWORLD_TESTBED"]).glob("axe/*/axe.min.js")
    # The page's security policy does not apply to code that comes from the debugger.
    page.evaluate(script.read_text())
    tags = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
    options = {"runOnly": tags, "preload": False, "resultTypes": ["violations"]}
    faults = page.evaluate("async (options) => (await axe.run(options)).violations", options)
    return [f"{fault['id']}: {node['html']}" for fault in faults for node in fault["nodes"][:3]]


@contextmanager
def open_browser():
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=_FLAGS,
            env={"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8"},
            timeout=_PATIENCE_MS,
        )
        try:
            yield Browser(chromium)
        finally:
            chromium.close()
