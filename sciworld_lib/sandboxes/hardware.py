"""What the machine has, and how a job uses it."""

import os
import re
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

_QUERY = ("--query-gpu=uuid,name,utilization.gpu,memory.used", "--format=csv,noheader,nounits")
_SAMPLE_EVERY = 30.0
_SHARED = re.compile(r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb\w*|panfs|wekafs|afs|9p|virtiofs|fuse(\..*)?")


class Gpu(NamedTuple):
    """`use` is in percent. A GPU that is split into instances reports none."""

    uuid: str
    name: str
    use: int | None = None
    memory_mb: int | None = None


def cpu_model() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as facts:
        for line in facts:
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return os.uname().machine


def visible_gpus(devices: str | None) -> list[Gpu]:
    """Those that nvidia-smi shows and `devices`, a value of CUDA_VISIBLE_DEVICES, names."""
    try:
        listing = subprocess.run(["nvidia-smi", *_QUERY], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    # It fails if any GPU of the node does, but still lists the others.
    rows = (line.split(", ") for line in listing.splitlines() if re.fullmatch(r"GPU-[^,]+(, [^,]+){3}", line))
    present = [Gpu(uuid, name, _number(use), _number(memory)) for uuid, name, use, memory in rows]
    if devices is None or not present:
        return present
    found = []
    for name in map(str.strip, devices.split(",")):
        if name.startswith("MIG-"):
            found.append(Gpu(name, f"{present[0].name} (MIG)"))
        else:
            found += [
                g for i, g in enumerate(present) if name == str(i) or (name and g.uuid.startswith(name))
            ]
    return list(dict.fromkeys(found))


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


class GpuMeter:
    """Samples the GPUs' use while it is entered."""

    def __init__(self, devices: str | None, first: list[Gpu]) -> None:
        self._devices, self._samples, self._is_over = devices, list(first), threading.Event()

    def __enter__(self) -> Self:
        if self._samples:
            threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()

    def readings(self) -> dict[str, float | None]:
        uses = [gpu.use / 100 for gpu in self._samples if gpu.use is not None]
        memory = max((gpu.memory_mb for gpu in self._samples if gpu.memory_mb is not None), default=None)
        return {"gpu_use": round(sum(uses) / len(uses), 3) if uses else None, "gpu_memory_mb": memory}

    def _sample(self) -> None:
        while not self._is_over.wait(_SAMPLE_EVERY):
            self._samples += visible_gpus(self._devices)


def oom_kills(root: Path = Path("/")) -> int:
    """How many processes of this one's control group the kernel has killed for memory."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if "memory" in controllers.split(","):
                file = root / f"sys/fs/cgroup/memory{group}/memory.oom_control"
            else:
                file = root / f"sys/fs/cgroup{group}/memory.events"
            if file.exists() and (count := re.search(r"(?m)^oom_kill (\d+)", file.read_text())):
                return int(count[1])
    return 0


def is_shared(folder: Path) -> bool:
    """Whether it is on a network's file system."""
    import psutil

    real = folder.resolve()
    above = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(above), key=lambda mount: len(mount.mountpoint), default=None)
    return bool(nearest and _SHARED.fullmatch(nearest.fstype))
