"""Fetching a paper and building a workspace from it."""
