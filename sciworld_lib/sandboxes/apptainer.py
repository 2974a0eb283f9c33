"""The `apptainer` and `singularity` backends."""

import os
import re
import shutil
from pathlib import Path

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.sandboxes.base import CERTIFICATES, Command, Sandbox, from_host
from sciworld_lib.sandboxes.image import image_path

# A site's settings for the runtime stay, but not those that would put more into the container.
_SETTINGS = re.compile(r"(APPTAINER|SINGULARITY)_(?!BIND|MOUNT|HOME|OVERLAY|ENV|WRITABLE)\w+")


class Apptainer(Sandbox):
    is_container = True

    @property
    def home(self) -> str:
        return "/home/user"

    @property
    def cli_state(self) -> str:
        return "/sciworld/state"

    def _launch(
        self, command: Command, env: dict[str, str], scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        runtime, image = self.sweep.backend, image_path(self.sweep)
        if not shutil.which(runtime):
            raise HarnessError(f"{runtime} is not on PATH on {os.uname().nodename}")
        if not image.exists():
            raise HarnessError(f"the image {image} is not there on {os.uname().nodename}")
        argv = [runtime, "exec", "--containall", "--cleanenv", "--no-eval", "--no-privs"]
        # Without --workdir, /tmp is a tmpfs of 64 MB.
        argv += ["--home", f"{self.workspace}:{self.home}", "--pwd", self.home, "--workdir", str(scratch)]
        if self.paper.gpus:
            argv.append("--nv")
        if not command.network:
            argv += ["--net", "--network", "none"]
        argv += self.sweep.container_args
        for mount in self._mounts(command, env):
            argv += ["--bind", mount]
        env = env | dict.fromkeys(("TMPDIR", *command.scratch_variables), "/tmp")
        env["SCIWORLD_VENV_OPTIONS"] = "--system-site-packages"
        outside = from_host(
            "PATH", "HOME", "USER", "LD_LIBRARY_PATH", *filter(_SETTINGS.fullmatch, os.environ)
        )
        return [*argv, str(image)], outside | {f"{runtime.upper()}ENV_{name}": env[name] for name in env}

    def _mounts(self, command: Command, env: dict[str, str]) -> list[str]:
        certificates = {env[name] for name in CERTIFICATES if os.path.isfile(env.get(name, ""))}
        mounts = [f"{path}:{path}:ro" for path in (*sorted(certificates), *command.host_files)]
        for inside, host in self.sweep.bind_paths.items():
            if inside.startswith(f"{self.home}/"):
                self._clear_way(inside.removeprefix(f"{self.home}/"))
            mounts.append(f"{host}:{inside}:ro")
        if command.with_cli_state:
            mounts.append(f"{self.cli_state_folder}:{self.cli_state}")
        # The runtime would follow a link to the host's files.
        real = (path for path in command.read_only if guarded.is_real(self.workspace, path))
        return mounts + [f"{self.workspace / path}:{self.home}/{path}:ro" for path in real]

    def _clear_way(self, mount_point: str) -> None:
        """The runtime makes a missing mount point on the host, and must meet no link on its way."""
        if not guarded.is_real(self.workspace, mount_point):
            guarded.clear(self.workspace, mount_point)
