"""Where each page is, below the report's folder."""

from sciworld_lib.config.run import Run

INDEX = "index.html"


def page_of(run: Run) -> str:
    return f"runs/{run.paper}/{run.name}.html"
