"""The `apptainer` and `singularity` backends."""

import os
import re
from pathlib import Path

from sciworld_lib.sandboxes.base import Command, from_host
from sciworld_lib.sandboxes.container import Container

# A site's settings for the runtime stay, but not those that would put more into the container.
_SETTINGS = re.compile(r"(APPTAINER|SINGULARITY)_(?!BIND|MOUNT|HOME|OVERLAY|ENV|WRITABLE)\w+")


class Apptainer(Container):
    def _launch(
        self, command: Command, env: dict[str, str], scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        runtime, image = self.sweep.backend, self._image()
        argv = [runtime, "exec", "--containall", "--cleanenv", "--no-eval", "--no-privs"]
        # Without --workdir, /tmp is a tmpfs of 64 MB.
        argv += ["--home", f"{self.workspace}:{self.home}", "--pwd", self.home, "--workdir", str(scratch)]
        if self.paper.gpus:
            argv.append("--nv")
        if not command.network:
            argv += ["--net", "--network", "none"]
        argv += self.sweep.container_args
        for mount in self._mounts(command, env, scratch / "tmp"):
            argv += ["--bind", f"{mount.host}:{mount.inside}:{'rw' if mount.is_writable else 'ro'}"]
        inside = {f"{runtime.upper()}ENV_{name}": v for name, v in self._inside(command, env).items()}
        settings = filter(_SETTINGS.fullmatch, os.environ)
        return [*argv, image], from_host("PATH", "HOME", "USER", "LD_LIBRARY_PATH", *settings) | inside
