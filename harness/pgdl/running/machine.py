"""The cores, memory and GPUs that this process may use, and how workers divide them."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
_MOST_WORKERS = 16


@dataclass(frozen=True)
class Share:
    """A worker's part of the machine."""

    threads: int
    gpu: str | None = None

    def environment(self) -> dict[str, str]:
        threads = dict.fromkeys(_THREAD_COUNTS, str(self.threads))
        return threads if self.gpu is None else threads | {"CUDA_VISIBLE_DEVICES": self.gpu}


def share_machine(workers: int) -> list[Share]:
    """The cores divided among the workers, which take the GPUs in turn."""
    devices = visible_gpus()
    threads = max(1, cores() // workers)
    return [Share(threads, devices[number % len(devices)] if devices else None) for number in range(workers)]


def cpu_workers(*, large_models: bool) -> int:
    """One for each core and gigabyte; or for every four of each, where the models are large enough to use them."""
    each = 4 if large_models else 1
    available = min(psutil.virtual_memory().available, memory())
    return max(1, min(cores() // each, available // (each * 2**30), _MOST_WORKERS))


def cores() -> int:
    import loky

    return int(loky.cpu_count())  # it honours affinity and a control group's quota


def visible_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device for device in visible.split(",") if device not in ("", "-1")]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def gpu_setup() -> list[object]:
    """What decides whether a back end can use the GPUs, apart from Python's packages. A new driver needs a restart."""
    linker_cache = Path("/etc/ld.so.cache")
    system_libraries = linker_cache.stat().st_mtime_ns if linker_cache.exists() else None
    return [platform.node(), psutil.boot_time(), visible_gpus(), os.environ.get("LD_LIBRARY_PATH"), system_libraries]


def memory() -> int:
    """In bytes: the machine's, or less where a container or a batch job is limited."""
    return min([psutil.virtual_memory().total, *cgroup_limits(), *_slurm_limits()])


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's control group, of version 1 or 2, and of each group above it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, names = root / "sys/fs/cgroup", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        else:
            continue
        # A container often has its own group mounted as the root, so that only the last of these exists.
        own = Path(group.lstrip("/"))
        for file in (mount / folder / name for folder in (own, *own.parents) for name in names):
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                yield int(text)


def _slurm_limits() -> list[int]:
    """SLURM states them in megabytes, with 0 for all of a node's. Not every site enforces them by control groups."""

    def number(name: str) -> int:
        text = os.environ.get(name, "")
        return int(text) if text.isdigit() else 0

    megabytes = [number("SLURM_MEM_PER_NODE"), number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")]
    return [limit * 2**20 for limit in megabytes if limit]
