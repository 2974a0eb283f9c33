"""Checks an export, and trusts nothing in it."""
