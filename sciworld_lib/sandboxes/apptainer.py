"""The `apptainer` and `singularity` backends."""

import os
from pathlib import Path

from sciworld_lib.sandboxes import runtime
from sciworld_lib.sandboxes.base import Command, from_host
from sciworld_lib.sandboxes.container import Container
from sciworld_lib.sandboxes.programs.system import OVERLAY


class Apptainer(Container):
    rank = 2

    def runtime_problem(self) -> str | None:
        return runtime.version_problem(self.sweep.backend)

    def launch(
        self, command: Command, env: dict[str, str], scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        program = self.sweep.backend
        image = self._image()
        argv = [program, "exec", *runtime.CONTAINED, "--cleanenv", "--no-eval"]
        if command.system:
            argv += [*runtime.root_options(program), "--bind", f"{command.system.overlay}:{OVERLAY}:rw"]
        else:
            argv.append("--no-privs")
        argv += ["--home", f"{self.workspace}:{self.home}", "--pwd", self._first_folder(command)]
        # Without --workdir, /tmp is a tmpfs of 64 MB.
        argv += ["--workdir", str(scratch)]
        if self.paper.gpus:
            argv.append("--nv")
        if not command.network:
            argv += ["--net", "--network", "none"]
        argv += self.sweep.container_args
        for mount in self._mounts(command, env, scratch / "tmp"):
            argv += ["--bind", f"{mount.host}:{mount.inside}:{'rw' if mount.is_writable else 'ro'}"]
        inside = {f"{program.upper()}ENV_{name}": v for name, v in self._inside(command, env).items()}
        client = from_host("PATH", "HOME", "USER", "LD_LIBRARY_PATH") | runtime.settings()
        return [*argv, image], client | _for_nvidias_toolkit() | inside


def _for_nvidias_toolkit() -> dict[str, str]:
    """Returns the settings for a site that has --nv use nvidia-container-cli, which by default gives no GPU.

    CUDA_VISIBLE_DEVICES then chooses among the devices, as it does with the plain --nv.
    """
    given = {name: value for name, value in os.environ.items() if name.startswith("NVIDIA_")}
    return {"NVIDIA_VISIBLE_DEVICES": "all"} | given
