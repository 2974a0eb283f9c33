"""Hands a sweep to others and takes theirs in: export, verification and merging."""
