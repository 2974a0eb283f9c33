"""Plots as PDF, SVG and PNG. Only `plots` is for others to import: the rest runs in a process of its own."""
