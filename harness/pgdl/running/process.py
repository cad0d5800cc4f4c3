"""One reusable worker process, under a time and a memory limit."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
_POLL_SECONDS = 0.1


class WorkerLost(Exception):
    """The worker died or was killed; the next call starts a new one."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class Share:
    """A worker's part of the machine."""

    threads: int
    gpu: str | None = None

    def environment(self) -> dict[str, str]:
        counts = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
        fixed = dict.fromkeys(counts, str(self.threads)) | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
        return fixed | ({} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu})


def cores() -> int:
    import loky

    return int(loky.cpu_count())


def share_machine(jobs: int) -> list[Share]:
    """The cores divided among `jobs` workers, which take the GPUs in turn."""
    devices = gpus()
    threads = max(1, cores() // jobs)
    return [Share(threads, devices[job % len(devices)] if devices else None) for job in range(jobs)]


def gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device for device in visible.split(",") if device not in ("", "-1")]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


class Worker:
    """A loky pool of one, so that a crash or a kill costs exactly one call. Use it from one thread."""

    def __init__(self, share: Share, stopped: Callable[[], bool]) -> None:
        self.share, self._stopped = share, stopped
        # For the caller: the model and the data that it has open, and the data beside which it has imported code.
        self.holding: tuple[str, str] | None = None
        self.imported_beside: str | None = None
        self._owner: str | None = None
        self._settled_memory: int | None = None
        self._pool: Any = None

    def dedicate(self, owner: str, *, may_recycle: bool = True) -> None:
        """Start afresh if other code has run here, whatever it may have patched, or if the worker leaks."""
        if self._pool is not None and self._owner == owner:
            memory = self.memory() if may_recycle else self._settled_memory or 0
            self._settled_memory = self._settled_memory or memory
            if memory <= 2 * self._settled_memory:
                return
        self.close()
        self._owner = owner

    def call(
        self, function: Callable[..., T], *arguments: Any, seconds: float | None = None, memory: int | None = None
    ) -> T:
        if self._stopped():
            raise CancelledError
        if self._pool is None:
            self._start()
        deadline = time.monotonic() + (seconds or float("inf"))
        try:
            future = self._pool.submit(function, *arguments)
            while not wait([future], _POLL_SECONDS).done:
                if self._stopped():
                    raise CancelledError
                if time.monotonic() > deadline:
                    raise WorkerLost("timeout", f"ran past the time limit of {seconds:g} s")
                if memory and self.memory() > memory:
                    raise WorkerLost("out-of-memory", f"passed the memory limit of {memory / 2**20:,.0f} MB")
            return future.result()  # type: ignore[no-any-return]
        except BrokenExecutor:
            self._process.join(1)
            lost = WorkerLost("crashed", f"the worker {describe_exit(self._process.exitcode)}{self._last_words()}")
            self.close()
            raise lost from None
        except (WorkerLost, CancelledError):
            self.close()
            raise

    def memory(self) -> int:
        """Bytes held by the worker and its children, without mapped files, which workers share."""
        total = 0
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                info = process.memory_info()
                total += info.rss - getattr(info, "shared", 0)
        return total

    def kill(self) -> None:
        """Unlike the other methods, this may be called from any thread."""
        if self._pool is None:
            return
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self._pool is not None:
            self.kill()
            self._pool.shutdown(wait=True, kill_workers=True)
            self._watchdog.kill()
            self._watchdog.communicate()
            self._log.close()
        self._pool = self.holding = self.imported_beside = self._settled_memory = None

    def _start(self) -> None:
        import loky

        multiprocessing.current_process().daemon = False  # a Dask worker may otherwise have no children
        self._log = tempfile.NamedTemporaryFile(prefix="pgdl-log-")  # noqa: SIM115
        self._pool = loky.ProcessPoolExecutor(1, env=self.share.environment())
        self._pool.submit(_detach, self._log.name)
        (self._process,) = self._pool._processes.values()
        # Its input ends when this process does, however that happens; the worker may be too stuck to notice.
        watch = ["sh", "-c", 'read _; kill -9 "-$0" "$0"; rm -f "$1"', str(self._process.pid), self._log.name]
        quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
        self._watchdog = subprocess.Popen(watch, stdin=subprocess.PIPE, **quiet)

    def _family(self) -> list[psutil.Process]:
        try:
            process = psutil.Process(self._process.pid)
            return [process, *process.children(recursive=True)]
        except (psutil.Error, AttributeError):
            return []

    def _last_words(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, size - 1500))
        text = self._log.read().decode(errors="replace").strip()
        return f"; its last output was:\n{text}" if text else ""


class InProcess(Worker):
    """For debugging: calls run in this process, with no limits."""

    def call(
        self, function: Callable[..., T], *arguments: Any, seconds: float | None = None, memory: int | None = None
    ) -> T:
        return function(*arguments)


def describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with code {code}"
    hint = ", as when the machine runs out of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-code).name}{hint}"


def _detach(log: str) -> None:
    """Leave the terminal, and lead a process group of our own."""
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
