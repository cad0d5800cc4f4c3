"""Workers on a Dask cluster that shares this machine's file system. Each Dask thread has a `Supervisor`."""

import contextlib
import os
import socket
import threading
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.running import digests, machine
from pgdl.running.messages import Reply, Request
from pgdl.running.pool import Agenda
from pgdl.running.supervisor import Limits, Supervisor

try:
    import distributed
except ImportError:
    raise InputError("--scheduler needs Dask. Install pgdl with its `cluster` extra.") from None

_CONNECT_SECONDS = 15


class Cluster:
    def __init__(self, address: str, limits: Limits, scratch: Path) -> None:
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {address} ({error}). Check the address.") from None
        self._name = scratch.name
        self._client.register_plugin(_Station(limits, scratch, _installation()), name=self._name)

    def work_through(self, agenda: Agenda) -> None:
        pending = {
            self._client.submit(_evaluate, self._name, request, pure=False, priority=-number): number
            for number, request in enumerate(agenda.requests)
        }
        for future in distributed.as_completed(pending, loop=self._client.loop):
            number = pending.pop(future)
            agenda.settle(number, self._reply(future, wanted=agenda.is_open(number)))
            if unwanted := [other for other, number in pending.items() if not (agenda.is_open(number) or other.done())]:
                self._client.cancel(unwanted)

    def close(self) -> None:
        with self._client, contextlib.suppress(OSError):
            self._client.unregister_worker_plugin(self._name)

    @staticmethod
    def _reply(future: Any, *, wanted: bool) -> Reply | None:
        try:
            reply: Reply = future.result()
        except distributed.KilledWorker:
            return Reply("crashed", reason="each Dask worker that took it died", accident=True)
        except CancelledError:
            return Reply("crashed", reason="the Dask cluster dropped it", accident=True) if wanted else None
        return reply


class _Station(distributed.WorkerPlugin):  # type: ignore[misc]
    """One run's part of a Dask worker. Dask copies it to each worker, those that join later included."""

    def __init__(self, limits: Limits, scratch: Path, installation: dict[str, str]) -> None:
        self._limits, self._scratch, self._installation = limits, scratch, installation

    def setup(self, worker: Any) -> None:
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._supervisors: dict[int, Supervisor] = {}  # by thread
        self._busy: set[int] = set()
        with contextlib.suppress(OSError):  # `evaluate` says so, if the folder cannot be seen from here
            self._seats = Seats(self._scratch, worker.id, worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        with self._lock:
            self._stop.set()
            for thread in self._supervisors.keys() - self._busy:  # a busy thread closes its own
                self._supervisors[thread].close()

    def evaluate(self, request: Request) -> Reply:
        thread = threading.get_ident()
        with self._lock:
            if thread not in self._supervisors:
                self._check_machine()
                self._supervisors[thread] = Supervisor(self._limits, machine.Share(1), self._stop.is_set)
            supervisor, seat = self._supervisors[thread], list(self._supervisors).index(thread)
            self._busy.add(thread)
        try:
            supervisor.share = self._seats.share(seat)  # neighbours may have joined since its last worker started
            return supervisor.evaluate(request)
        finally:
            with self._lock:
                self._busy.remove(thread)
                if self._stop.is_set():
                    supervisor.close()

    def _check_machine(self) -> None:
        if not self._scratch.is_dir():
            raise InputError(f"a Dask worker cannot see {self._scratch}. Set XDG_CACHE_HOME to a shared folder.")
        if different := [name for name, version in _installation().items() if self._installation.get(name) != version]:
            raise InputError(f"a Dask worker has another {different[0]}. Start it from this environment.")


class Seats:
    """How the Dask workers that use the same cores divide them: each leaves a file for each of its threads.

    Two batch jobs on one node have cores of their own, and do not count each other.
    """

    def __init__(self, scratch: Path, name: str, threads: int) -> None:
        affinity = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        self._folder = scratch / f"seats-{digests.of_value([socket.gethostname(), affinity])}"
        self._own = [self._folder / f"{name}-{thread}" for thread in range(threads)]
        self._folder.mkdir(exist_ok=True)
        for seat in self._own:
            seat.touch()

    def share(self, thread: int) -> machine.Share:
        everyone = sorted(self._folder.iterdir())
        return machine.share_machine(len(everyone))[everyone.index(self._own[thread % len(self._own)])]


def _installation() -> dict[str, str]:
    return digests.versions() | {"source": digests.of_harness()}


def _evaluate(run: str, request: Request) -> Reply:
    station: _Station = distributed.get_worker().plugins[run]
    return station.evaluate(request)
