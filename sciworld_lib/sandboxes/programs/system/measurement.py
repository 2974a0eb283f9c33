"""Gives a verifier the system that the agent left, or in a container of its own the agent's artifacts."""

from __future__ import annotations

import os

from . import ARTIFACTS, HOME, LAYERS, STARTER, artifacts, layers, settings
from .places import outside_the_system

# A verifier's apt would install whatever the agent had listed here.
_PACKAGE_LISTS = "/var/lib/apt/lists"


def restore() -> tuple[dict[str, bool], list[str]]:
    """Returns the paths that the agent changed, with whether each was there before, and the artifacts."""
    verifier = settings()["verifier"]
    skipped = outside_the_system()
    layers.Unpacker(skipped).apply(layers.layers_in(STARTER))
    if verifier:
        unpacker = artifacts.hand_over(verifier["artifacts"], os.path.join(HOME, ARTIFACTS))
        return unpacker.changed, [artifact["source"] for artifact in verifier["artifacts"]]
    unpacker = layers.Unpacker([*skipped, _PACKAGE_LISTS])
    unpacker.apply(layers.layers_in(os.path.join(HOME, LAYERS)))
    return unpacker.changed, []
