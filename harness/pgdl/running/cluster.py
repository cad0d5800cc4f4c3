"""The same evaluations on a Dask cluster that shares this machine's file system."""

import contextlib
import threading
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from pgdl.errors import InputError
from pgdl.running import digests
from pgdl.running.evaluation import Request
from pgdl.running.jobs import Limits, evaluate
from pgdl.running.process import Worker, share_machine
from pgdl.running.results import Outcome

_CONNECT_SECONDS = 15
_workers: dict[tuple[str, int], Worker] = {}  # on a Dask worker: by run and thread


def on_cluster(
    address: str, requests: Sequence[Request], limits: Limits, wanted: Callable[[int], bool]
) -> Generator[tuple[int, Outcome | None], None, None]:
    """Each request's number and outcome, as it arrives; None for one that was no longer `wanted`."""
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install pgdl with its `cluster` extra.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error}). Check the address.") from None
    scratch, identity = requests[0].scratch, _identity()
    with client:
        futures = {
            client.submit(_evaluate, request, limits, identity, pure=False, priority=-number): number
            for number, request in enumerate(requests)
        }
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                number = futures.pop(future)
                try:
                    yield number, None if future.cancelled() else future.result()
                except distributed.KilledWorker:
                    yield number, Outcome("crashed", reason="each Dask worker that took it died")
                if unwanted := [f for f, n in futures.items() if not wanted(n) and not f.done()]:
                    client.cancel(unwanted)
        finally:
            Path(scratch, "stop").touch()
            client.cancel(list(futures))
            with contextlib.suppress(OSError):
                client.run(_release, scratch, on_error="ignore")


def _identity() -> dict[str, str]:
    return digests.versions() | {"backend": digests.backend(), "source": digests.of_package("pgdl")}


def _evaluate(request: Request, limits: Limits, identity: dict[str, str]) -> Outcome:
    """On a Dask worker, which supervises a process of ours exactly as a local thread does."""
    import distributed

    scratch, thread = Path(request.scratch), threading.get_ident()
    if (request.scratch, thread) not in _workers:
        if not scratch.is_dir():
            raise InputError(f"a Dask worker cannot see {scratch}. Set XDG_CACHE_HOME to a shared folder.")
        if different := [name for name, version in _identity().items() if identity.get(name) != version]:
            raise InputError(f"a Dask worker has another {different[0]}. Start it from this environment.")
        for earlier in [key for key in _workers if key[1] == thread]:
            _workers.pop(earlier).close()
        shares = share_machine(distributed.get_worker().state.nthreads)
        share = shares[len(_workers) % len(shares)]
        _workers[request.scratch, thread] = Worker(share, lambda: (scratch / "stop").exists() or not scratch.exists())
    return evaluate(_workers[request.scratch, thread], request, limits)[1]


def _release(scratch: str) -> None:
    for key in [key for key in _workers if key[0] == scratch]:
        _workers.pop(key).kill()  # its thread may be in a call, and then closes it
