"""The page that lists every term."""

from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.pages.terms import GROUPS, anchor_of


def glossary_page(live: object = None) -> str:
    return render("glossary.html", live=live, groups=GROUPS, anchor_of=anchor_of)
