"""Where each page is, below the report's folder."""

from urllib.parse import quote, urlencode

from sciworld_lib.config.run import Run

INDEX = "index.html"
RUN_LIST = "runs.html"
PAPER_LIST = "papers.html"
GLOSSARY = "terms.html"


def page_of(run: Run) -> str:
    return f"runs/{run.paper}/{run.name}.html"


def page_of_paper(paper_id: str) -> str:
    return f"papers/{paper_id}.html"


def link_to_run(run: Run) -> str:
    return quote(page_of(run))


def link_to_paper(paper_id: str) -> str:
    return quote(page_of_paper(paper_id))


def link_to_list(**filters: str) -> str:
    """Returns the link to the run list with these filters, which run_list.js reads."""
    return f"{RUN_LIST}#{urlencode(filters)}"
