"""Freezing a workspace and running a paper's evaluators on it."""
