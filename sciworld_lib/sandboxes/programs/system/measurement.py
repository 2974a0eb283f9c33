"""Gives a verifier the system that the agent left, or in a container of its own the agent's artifacts."""

from __future__ import annotations

import os

from . import ARTIFACTS, HOME, LAYERS, STARTER, TOOLS, layers, settings
from .places import OF_THE_HARNESS, outside_the_system

# A verifier's apt would install whatever the agent had listed here.
_PACKAGE_LISTS = "/var/lib/apt/lists"


def restore(
    is_withheld: layers.Filter | None = None, has_tools: bool = False
) -> tuple[dict[str, bool], list[str]]:
    """Returns the paths that the agent changed, with whether each was there before, and the artifacts."""
    verifier = settings()["verifier"]
    skipped = outside_the_system()
    layers.Unpacker(skipped).apply(layers.layers_in(STARTER))
    if verifier:
        sources = [artifact["source"] for artifact in verifier["artifacts"]]
        unpacker = layers.Unpacker(list(OF_THE_HARNESS), list(map(os.path.realpath, sources)), is_withheld)
        unpacker.apply([os.path.join(HOME, ARTIFACTS)])
    else:
        sources = []
        unpacker = layers.Unpacker([*skipped, _PACKAGE_LISTS], is_withheld=is_withheld)
        unpacker.apply(layers.layers_in(os.path.join(HOME, LAYERS)))
    tools = layers.Unpacker(skipped)
    tools.apply([os.path.join(HOME, TOOLS)] if has_tools else [])
    return {path: was for path, was in unpacker.changed.items() if path not in tools.changed}, sources


def store_tools(paths: set[str]) -> None:
    layers.write(os.path.join(HOME, TOOLS), paths)
