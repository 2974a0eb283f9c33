"""Fills the pages' templates. Every value is escaped, and a page may run only the scripts that it names."""

import base64
import hashlib
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from sciworld_lib import __version__
from sciworld_lib.report import summary
from sciworld_lib.report.pages.addresses import page_of
from sciworld_lib.text import count, printable, shown

_FOLDER = Path(__file__).with_name("templates")
STYLE = _FOLDER / "report.css"
_LIVE_SCRIPT = "live.js"


def _inert(value: object) -> object:
    return printable(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_inert,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "shown": shown,
    "clock": lambda moment: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)),
}
_TEMPLATES.globals |= {"summary": summary, "page_of": page_of, "count": count, "version": __version__}


def templates_in(folder: Path) -> jinja2.Environment:
    """Returns an extra's templates, which have the filters and the escaping of the report's own."""
    return _TEMPLATES.overlay(loader=jinja2.FileSystemLoader(folder))


def render(template: str, *, scripts: Sequence[str] = (), live: object = None, **values: object) -> str:
    """Returns a whole page. `scripts` are files beside the templates, which the page then holds.

    `live` is what `sw inspect` knows of the sweep at this moment. It is None for a page that is a file.
    """
    names = (*scripts, _LIVE_SCRIPT) if live else tuple(scripts)
    policy = _policy(names, may_connect=bool(live))
    return _TEMPLATES.get_template(template).render(
        values, live=live, scripts=list(map(_script, names)), policy=policy
    )


@cache
def _script(name: str) -> Markup:
    return Markup((_FOLDER / name).read_text("utf-8"))


@cache
def _policy(scripts: tuple[str, ...], *, may_connect: bool) -> Markup:
    """Gives a Content-Security-Policy. It names scripts by hash, as `file:` would allow any on the disk."""
    rules = ["default-src 'none'", "base-uri 'none'", "form-action 'none'"]
    rules += ["img-src 'self' file:", "style-src 'self' file:"]
    if scripts:
        digests = (hashlib.sha256(_script(name).encode()).digest() for name in scripts)
        rules.append("script-src " + " ".join(f"'sha256-{base64.b64encode(d).decode()}'" for d in digests))
    if may_connect:
        rules.append("connect-src 'self'")
    return Markup("; ".join(rules))
