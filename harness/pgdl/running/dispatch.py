"""`Dispatcher`: from jobs to replies, on workers that start when they are first needed."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pgdl.errors import InputError
from pgdl.progress import progress
from pgdl.running import machine
from pgdl.running.cache import Cache
from pgdl.running.messages import Reply, Request
from pgdl.running.options import Options
from pgdl.running.plan import Job, PlannedData
from pgdl.running.pool import LocalPool, usable_gpus
from pgdl.running.supervisor import Limits

if TYPE_CHECKING:
    from pgdl.running.cluster import Cluster

_LARGE_MODEL_BYTES = 2 * 2**20


class Dispatcher:
    """Its workers stay until `close`. `strict` is as in a `Request`."""

    def __init__(self, options: Options, limits: Limits, scratch: Path, cache: Cache, *, strict: bool) -> None:
        self._options, self._limits, self._scratch, self._cache, self._strict = options, limits, scratch, cache, strict
        self._confined = limits.confinement is not None
        self._published = functools.cache(self._publish)
        self._workers: LocalPool | Cluster | None = None

    def compute(
        self,
        todo: list[Job],
        all_jobs: list[Job],
        title: str,
        permit: Callable[[Job], bool] = lambda _: True,
        arrived: Callable[[Job, Reply], None] = lambda *_: None,
    ) -> dict[Job, Reply]:
        """A reply for each job of `todo` that is still permitted when its turn comes.

        `all_jobs` are those of the whole run, which decide how many workers start.
        """
        if not todo:
            return {}
        # In this order, each worker imports, traces and loads as little as it can.
        todo = sorted(todo, key=lambda j: (j.entry.owner, j.backend, j.group, j.model.architecture, j.model.name))
        requests = [self._request(job) for job in todo]
        self._workers = self._workers or self._start_workers(all_jobs)
        with progress(title, len(todo)) as advance:
            agenda = _JobAgenda(todo, requests, permit, arrived, advance)
            self._workers.work_through(agenda)
        return agenda.replies

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _request(self, job: Job) -> Request:
        return Request(
            job.entry,
            str(self._scratch),
            job.backend,
            model=str(job.model.path),
            model_stamp=job.model.stamp,
            loader=job.model.loader.location if job.model.loader else None,
            data=self._published(job.train, labelled=True),
            unlabelled=self._published(job.unlabelled, labelled=False) if job.unlabelled else None,
            seed=job.seed,
            debug=self._options.debug,
            strict=self._strict,
        )

    def _publish(self, data: PlannedData, *, labelled: bool) -> str:
        try:
            return data.source.publish(self._scratch, labelled=labelled, in_full=self._confined)
        except OSError as error:
            raise InputError(f"{self._scratch}: no room for the data ({error}). Free some, or set TMPDIR.") from None

    def _start_workers(self, jobs: list[Job]) -> "LocalPool | Cluster":
        if self._options.scheduler:
            from pgdl.running.cluster import Cluster

            return Cluster(self._options.scheduler, self._limits, self._scratch)
        if self._options.debug:
            return LocalPool(1, self._limits, in_this_process=True)
        size = self._options.jobs
        if size is None and not self._confined:  # the sandbox has no GPU
            size = min(usable_gpus(backend, self._scratch, self._cache) for backend in {job.backend for job in jobs})
        size = size or machine.cpu_workers(large_models=any(job.model.size > _LARGE_MODEL_BYTES for job in jobs))
        return LocalPool(min(size, len({job.model.path for job in jobs})), self._limits)


class _JobAgenda:
    """Jobs, as the `Agenda` that a pool or a cluster works through."""

    def __init__(
        self,
        jobs: Sequence[Job],
        requests: Sequence[Request],
        permit: Callable[[Job], bool],
        arrived: Callable[[Job, Reply], None],
        advance: Callable[[float], None],
    ) -> None:
        self.requests = requests
        self.replies: dict[Job, Reply] = {}
        self._jobs, self._permit, self._arrived, self._advance = jobs, permit, arrived, advance
        self._failed_imports: dict[tuple[str, str], Reply] = {}  # they would fail, or hang, alike on every model
        self._lock = threading.Lock()

    def is_open(self, number: int) -> bool:
        job = self._jobs[number]
        return self._permit(job) and (job.entry.label, job.backend) not in self._failed_imports

    def settle(self, number: int, reply: Reply | None) -> None:
        job = self._jobs[number]
        with self._lock:
            if reply is None and self._permit(job):
                reply = self._failed_imports[job.entry.label, job.backend]
            if reply:
                if reply.stage == "import" and not reply.accident:
                    self._failed_imports[job.entry.label, job.backend] = replace(reply, seconds=0.0, output="")
                self.replies[job] = reply
                self._arrived(job, reply)
            self._advance(1)
