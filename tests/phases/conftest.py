import os
import shlex
import shutil

import pytest


@pytest.fixture(scope="session", autouse=True)
def quick_java(tmp_path_factory):
    """The tests' JVMs live for seconds, in which the optimising compiler only costs time."""
    with pytest.MonkeyPatch.context() as patch:
        if java := shutil.which("java"):
            wrapper = tmp_path_factory.mktemp("java") / "java"
            wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(java)} -XX:TieredStopAtLevel=1 "$@"\n')
            wrapper.chmod(0o755)
            patch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
        yield
