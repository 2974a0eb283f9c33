"""The report's pages, with one module for each."""
