"""Work that depends only on the data, done once for all the models of a task."""

import contextlib
import functools
import json
import mmap
import pickle
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import cachetools

from pgdl.data.examples import Data
from pgdl.inspection.identity import identify

T = TypeVar("T")
P = ParamSpec("P")
_RESULTS_KEPT_OUTSIDE_A_RUN = 8


def per_task(function: Callable[Concatenate[Data, P], T]) -> Callable[Concatenate[Data, P], T]:
    """Run `function(data, ...)` once for each data set, seed and arguments, whichever worker asks first.

    It runs again if its code, its defaults, or a value that it takes from an enclosing function or from its module
    has changed. Each caller gets its own copy of the result, which must be picklable.
    """
    return _PerTask(function)


class _PerTask:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._outside_a_run = _SharedMemory()
        # A function that changes its own surroundings, as by counting its calls, is still the function that it was.
        self._original_identity = cachetools.LRUCache[str, str](64)

    def __call__(self, data: Data, /, *args: Any, **kwargs: Any) -> Any:
        present = identify(self._function)
        original = self._original_identity.get(present, present)

        def compute() -> Any:
            result = self._function(data, *args, **kwargs)
            self._original_identity[identify(self._function)] = original
            return result

        name = f"{original}-{identify((data, args, sorted(kwargs.items())))}"
        return (_of_this_run.get() or self._outside_a_run).once(name, compute)

    def __reduce__(self) -> tuple[Any, ...]:
        return per_task, (self._function,)


class SharedFolder:
    """Results that the workers of a run pass to one another in files.

    Arrays are mapped copy-on-write, so that all callers share their memory until one writes. `modules` are the
    author's modules that this worker's results depend on, and gain those of the worker that did the work.
    """

    def __init__(self, folder: Path, modules: dict[str, str]) -> None:
        self._folder, self._modules = folder, modules

    def once(self, name: str, compute: Callable[[], T]) -> T:
        import filelock

        place = self._folder / name
        place.mkdir(parents=True, exist_ok=True)
        contents = place / "contents.json"  # written last, so a worker that is killed leaves no half of a result
        with filelock.FileLock(place / "lock"):
            if not contents.exists():
                buffers = _save(compute(), place)
                (place / "draft").write_text(json.dumps({"buffers": buffers, "modules": self._modules}))
                (place / "draft").rename(contents)
        listed = json.loads(contents.read_text())
        self._modules.update(listed["modules"] | self._modules)
        mapped = (_mapped(place / str(number)) for number in range(listed["buffers"]))
        result: T = pickle.loads((place / "pickle").read_bytes(), buffers=mapped)
        return result


class _SharedMemory:
    """The latest results, for a measure that is called directly."""

    def __init__(self) -> None:
        self._pickles = cachetools.LRUCache[str, bytes](_RESULTS_KEPT_OUTSIDE_A_RUN)

    def once(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._pickles:
            self._pickles[name] = pickle.dumps(compute())
        result: T = pickle.loads(self._pickles[name])
        return result


_of_this_run: ContextVar[SharedFolder | None] = ContextVar("shared folder", default=None)


@contextlib.contextmanager
def sharing_through(folder: SharedFolder) -> Iterator[None]:
    token = _of_this_run.set(folder)
    try:
        yield
    finally:
        _of_this_run.reset(token)


def _save(result: Any, place: Path) -> int:
    """Writes the pickle, and each large array's memory in a numbered file. Returns how many of those there are."""
    large: list[pickle.PickleBuffer] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < 2**20
        if not is_small:
            large.append(buffer)
        return is_small

    (place / "pickle").write_bytes(pickle.dumps(result, protocol=5, buffer_callback=stays_in_pickle))
    for number, buffer in enumerate(large):
        (place / str(number)).write_bytes(buffer.raw())
    return len(large)


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
