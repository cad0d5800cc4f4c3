"""Several workers, each fed by its own thread."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from pgdl.running.process import InProcess, Share, Worker, cores, gpus, share_machine

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")
_FINISHED = object()
_LARGE_MODEL_BYTES = 2 * 2**20


def default_jobs(models: Sequence[Path]) -> int:
    """A worker for each GPU. Else one for each core, or for every four where models are large enough to use them."""
    files = [file for model in models for file in (model.glob("*") if model.is_dir() else [model])]
    large = any(file.is_file() and file.stat().st_size > _LARGE_MODEL_BYTES for file in files)
    affordable = psutil.virtual_memory().available // ((4 if large else 1) * 2**30)
    return len(gpus()) or max(1, min(cores() // (4 if large else 1), affordable, 16))


class Pool:
    """Workers start when first used. Leaving the `with` block kills them and all that they started."""

    def __init__(self, jobs: int, *, in_process: bool = False) -> None:
        self._stop, self._in_process = threading.Event(), in_process
        self._threads = ThreadPoolExecutor(jobs)
        self.workers = [Worker(share, self._stop.is_set) for share in share_machine(jobs)]
        if in_process:
            self.workers = [InProcess(Share(1), self._stop.is_set)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._threads.shutdown()
        for worker in self.workers:
            worker.close()

    def work_through(self, jobs: Sequence[Job], do: Callable[[Worker, Job], Iterable[Outcome]]) -> Iterator[Outcome]:
        """What `do` yields for each job, as it arrives."""
        if self._in_process:
            for job in jobs:
                yield from do(self.workers[0], job)
            return
        # Neighbours in `jobs` share imports and traces, so each worker gets a run of them.
        size = -(-len(jobs) // len(self.workers))
        runs = [deque(jobs[number * size : (number + 1) * size]) for number in range(len(self.workers))]
        taking = threading.Lock()
        arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def serve(worker: Worker, own: deque[Job]) -> None:
            try:
                while True:
                    with taking:
                        if not any(runs):
                            return
                        job = own.popleft() if own else max(runs, key=len).pop()
                    for outcome in do(worker, job):
                        arrived.put(outcome)
            except CancelledError:
                pass
            except BaseException as error:
                arrived.put(error)
            finally:
                arrived.put(_FINISHED)

        serving = [self._threads.submit(serve, *pair) for pair in zip(self.workers, runs, strict=True) if pair[1]]
        for _ in serving:
            while (outcome := arrived.get()) is not _FINISHED:
                if isinstance(outcome, BaseException):
                    raise outcome
                yield outcome
