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
from sciworld_lib.report.pages import addresses, tags, terms
from sciworld_lib.scoring.scores import SPLIT_NAMES
from sciworld_lib.text import count, printable, shown

_FOLDER = Path(__file__).with_name("templates")
STYLE = _FOLDER / "report.css"
_LIVE_SCRIPT = "live.js"
# base.html has this where the definitions go, which are known only once the page is complete.
_DEFINITIONS = "<!-- definitions -->"


def _inert(value: object) -> object:
    return printable(value) if type(value) is str and not value.isprintable() else value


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
    "term": terms.term,
    "split_name": SPLIT_NAMES.__getitem__,
    "with_split_names": terms.with_split_names,
}
_TEMPLATES.globals |= {
    "summary": summary,
    "count": count,
    "version": __version__,
    "link_to_run": addresses.link_to_run,
    "link_to_paper": addresses.link_to_paper,
    "link_to_list": addresses.link_to_list,
    "meanings": terms.MEANINGS,
    "tag": tags.tag,
    "troubles": tags.troubles,
    "is_failure": tags.is_failure,
    "run_rows": tags.run_rows,
}


def templates_in(folder: Path) -> jinja2.Environment:
    """Returns an extra's templates, which have the filters and the escaping of the report's own."""
    return _TEMPLATES.overlay(loader=jinja2.FileSystemLoader(folder))


def render(
    template: str, *, root: str = "", scripts: Sequence[str] = (), live: object = None, **values: object
) -> str:
    """Returns a whole page. `root` leads from it to the report's folder.

    `scripts` are files beside the templates, which the page then holds.
    `live` is what `sw inspect` knows of the sweep at this moment. It is None for a page that is a file.
    """
    last_scripts = [_LIVE_SCRIPT] if live else []
    page = _TEMPLATES.get_template(template).render(
        values,
        root=root,
        live=live,
        first_scripts=list(map(_script, scripts)),
        last_scripts=list(map(_script, last_scripts)),
        policy=_policy((*scripts, *last_scripts), may_connect=bool(live)),
    )
    return page.replace(_DEFINITIONS, terms.definitions_for(page, is_live=bool(live)), 1)


@cache
def edition() -> str:
    """Returns a text that changes with the pages' code and templates, so that old pages are written again."""
    files = sorted([*_FOLDER.parent.glob("*.py"), *_FOLDER.iterdir()])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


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
