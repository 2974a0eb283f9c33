"""The tables as LaTeX that fits the text of `article`."""
