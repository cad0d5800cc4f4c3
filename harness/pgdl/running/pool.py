"""Workers on this machine, each fed by a thread of its own."""

import contextlib
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pgdl.backends.startup import count_usable_gpus, keras_environment
from pgdl.running import digests, machine
from pgdl.running.cache import Cache
from pgdl.running.messages import Reply, Request
from pgdl.running.process import ProcessLost
from pgdl.running.supervisor import OPENING_SECONDS, Limits, Supervisor
from pgdl.running.worker import Worker

Item = TypeVar("Item")
Hand = TypeVar("Hand")


class Agenda(Protocol):
    """Requests, as a pool or a cluster sees them. Its methods may be called from any thread."""

    requests: Sequence[Request]

    def is_open(self, number: int) -> bool:
        """Whether this request should still be run."""

    def settle(self, number: int, reply: Reply | None) -> None:
        """Called once for each request; with None for one that was not run."""


class LocalPool:
    """Workers start when first used, and stay until `close`."""

    def __init__(self, size: int, limits: Limits, *, in_this_process: bool = False) -> None:
        self._stop, self._in_this_process = threading.Event(), in_this_process
        self._supervisors = [Supervisor(limits, share, self._stop.is_set) for share in machine.share_machine(size)]

    def work_through(self, agenda: Agenda) -> None:
        def one_model(supervisor: Supervisor, numbers: list[int]) -> None:
            for number in numbers:
                agenda.settle(number, supervisor.evaluate(agenda.requests[number]) if agenda.is_open(number) else None)

        def owner_and_model(number: int) -> tuple[str, str]:
            return agenda.requests[number].entry.owner, agenda.requests[number].model

        batches = [list(numbers) for _, numbers in itertools.groupby(range(len(agenda.requests)), owner_and_model)]
        if self._in_this_process:  # and in this thread, where a debugger is
            for batch in batches:
                one_model(self._supervisors[0], batch)
        else:
            _share_out(batches, self._supervisors, one_model, self._stop)

    def close(self) -> None:
        with ThreadPoolExecutor(len(self._supervisors)) as threads:
            list(threads.map(Supervisor.close, self._supervisors))


def for_each_in_workers(items: Sequence[Item], do: Callable[[Worker, Item], Any], size: int, scratch: Path) -> None:
    """`do(worker, item)` for each item, on `size` workers. For work that is not a measure, and has no limits."""
    stop = threading.Event()
    with contextlib.ExitStack() as exits:
        workers = [
            exits.enter_context(
                contextlib.closing(Worker(scratch, share.environment() | keras_environment(), stop.is_set))
            )
            for share in machine.share_machine(size)
        ]
        _share_out(items, workers, do, stop)


def usable_gpus(backend: str, scratch: Path, cache: Cache) -> int:
    """How many GPUs the back end can use. One that was built without CUDA, or lacks a library, has none."""

    def ask_backend() -> str:
        with contextlib.closing(Worker(scratch, keras_environment(backend))) as worker:
            return str(worker.call(count_usable_gpus, backend, seconds=OPENING_SECONDS))

    if not machine.visible_gpus():
        return 0
    try:
        setup = digests.of_value([backend, machine.gpu_setup(), digests.of_libraries()])
        return int(cache.remembered(setup, ask_backend))
    except (ProcessLost, ImportError):  # the first model's result will say what is wrong
        return 0


def _share_out(
    items: Sequence[Item], hands: Sequence[Hand], do: Callable[[Hand, Item], Any], stop: threading.Event
) -> None:
    """Neighbouring items share imports and traces, so each hand gets a run of them, and then helps the others.

    An exception in any thread, or an interruption, sets `stop` and is raised here.
    """
    length = math.ceil(len(items) / len(hands))
    runs = [deque(items[number * length : (number + 1) * length]) for number in range(len(hands))]
    taking = threading.Lock()

    def serve(hand: Hand, own: deque[Item]) -> None:
        while not stop.is_set():
            with taking:
                if not any(runs):
                    return
                item = own.popleft() if own else max(runs, key=len).pop()
            do(hand, item)

    with ThreadPoolExecutor(len(hands)) as threads:
        try:
            serving = [threads.submit(serve, hand, own) for hand, own in zip(hands, runs, strict=True) if own]
            for future in wait(serving, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            stop.set()
            raise
