"""The settings that give a sweep each backend of the test bed."""

import fcntl
import os
from functools import cache
from pathlib import Path

from sciworld_lib.config.model import ENGINES
from sciworld_lib.sandboxes.image import Image

BASE_TAG = "sciworld-base:test"


@cache
def backend_config(backend):
    if backend == "venv":
        return {"backend": backend}
    if backend not in ENGINES:
        return {"backend": backend, "image": os.environ["SCIWORLD_TEST_IMAGE"]}
    testbed = Path(os.environ["SCIWORLD_TESTBED"])
    image = Image.at(backend, testbed, BASE_TAG)
    # The first test to need it builds it from the Dockerfile.
    with (testbed / f"{backend}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            image.build()
    return {"backend": backend, "image": image.name}
