"""Inside a worker: the steps of an evaluation, each of which reports its own failure."""

import contextlib
import copy
import functools
import io
import math
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pgdl.backends.startup import start_keras
from pgdl.data.examples import Data
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.network.fitting import conform
from pgdl.plugins import sharing
from pgdl.running import digests, importing
from pgdl.running.entries import Entry
from pgdl.running.results import Outcome
from pgdl.running.tracking import Reads

OUTPUT_KEPT = 4000
Step = Literal["describe", "open", "import", "evaluate"]
_PACKAGES = {"sklearn": "scikit-learn", "skimage": "scikit-image", "ot": "POT", "cv2": "opencv-python"}
_PACKAGES |= {"PIL": "pillow", "yaml": "PyYAML"}


@dataclass(frozen=True)
class Request:
    entry: Entry
    scratch: str
    model: str = ""
    data: str = ""  # the folder of x.npy and y.npy
    unlabelled: str | None = None
    seed: int = 0
    debug: bool = False
    strict: bool = False  # fail a measure that changes the weights or the data


class _Session:
    """What a worker keeps from one call to the next."""

    def __init__(self) -> None:
        self.reads = Reads()
        self.network: Any = None
        self.function: Callable[..., Any] = print

    def describe(self, request: Request) -> Any:
        return importing.describe_file(request.entry)

    def open(self, request: Request) -> None:
        from pgdl.importers.loading import load_network

        self.network = None  # one model in memory at a time
        data = load_arrays(request)
        network = load_network(request.model, input_shape=data.x.shape[1:])
        try:
            conform(network, data)
        except InputError as error:
            raise InputError(f"{request.model}: {error}") from None
        self.network = network

    def load(self, request: Request) -> None:
        if path := importing.kit_file(request.entry):
            from pgdl.plugins import kit

            self.function = kit.load_submission(path, importing.import_file)
        else:
            from pgdl.backends.backend import start_sooner

            if not request.debug:
                start_sooner()
            self.function = importing.load_measure(request.entry)

    def evaluate(self, request: Request) -> Any:
        import keras

        sharing.folder = Path(request.scratch) / f"shared-{request.entry.source}"
        sharing.depends = self.reads.fingerprints
        keras.utils.set_random_seed(request.seed)
        network, data = copy.copy(self.network), load_arrays(request)
        try:
            value = self.function(network, conform(network, data))
        finally:
            sharing.folder = None
        if request.strict:
            if not all(map(np.array_equal, network.model.get_weights(), network.origin.model().get_weights())):
                raise InputError("it changed the model's weights. Work on a copy, or use net.with_weights.")
            if not all(map(np.array_equal, (data.x, data.y), ((fresh := load_arrays(request)).x, fresh.y))):
                raise InputError("it changed the data. Work on a copy.")
        return value


@functools.cache
def _session() -> _Session:
    return _Session()


def perform(step: Step, request: Request) -> Outcome:
    session, entry = _session(), request.entry
    if step == "open":
        start_keras(entry.backend, hurry=not request.debug)
    action = {"describe": session.describe, "open": session.open, "import": session.load}.get(step, session.evaluate)
    printed, start = _Tail(), time.perf_counter()
    value, status, reason = None, "ok", None
    try:
        with contextlib.redirect_stdout(sys.stderr) if request.debug else _captured(printed):  # noqa: SIM117
            with session.reads.tracked(request.scratch, request.model or request.scratch):
                value = action(request)
        if step == "evaluate":
            value, status, reason = _number(value)
    except BaseException as error:
        if request.debug and not isinstance(error, Undefined | Unsupported | InputError):
            raise
        status, reason = explain(error)
        status = "bad-model" if step == "open" and status == "error" else status
    seconds = time.perf_counter() - start
    return Outcome(status, value, reason, seconds, printed.getvalue(), dict(session.reads.fingerprints))


def open_network() -> Any:
    """The network of the last "open" step."""
    return _session().network


def load_arrays(request: Request) -> Data:
    """Mapped copy-on-write: workers share one copy, and what a measure writes is gone after it."""
    paths = [Path(request.data, "x.npy"), Path(request.data, "y.npy"), request.unlabelled]
    x, y, unlabelled = (np.asarray(np.load(path, mmap_mode="c")) if path else None for path in paths)
    assert x is not None and y is not None
    return Data(x, y, request.seed, held_out=unlabelled)


def explain(error: BaseException) -> tuple[str, str]:
    """A status, and a reason that shows the author's own frames and none of ours or the libraries'."""
    if isinstance(error, Undefined | Unsupported):
        return type(error).__name__.lower(), str(error)
    if isinstance(error, InputError):
        return "error", str(error)
    message = "".join(traceback.format_exception_only(error)).strip()[:OUTPUT_KEPT]
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        if module not in sys.modules:
            message += f". Install it with: pip install {_PACKAGES.get(module, module.replace('_', '-'))}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not _is_machinery(frame.filename)][-8:]
    exhausted = isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError"
    return "out-of-memory" if exhausted else "error", "\n".join([message, "".join(traceback.format_list(own))]).rstrip()


def _is_machinery(filename: str) -> bool:
    libraries = ("keras", "tensorflow", "jax", "numpy", "scipy", "pluggy", "optree")
    folders = [folder / name for folder in digests.LIBRARY_FOLDERS for name in libraries]
    folders += [Path(__file__).parents[1], Path(contextlib.__file__).parent / "importlib"]
    standard = Path(filename).parent == Path(contextlib.__file__).parent
    return filename.startswith("<frozen") or standard or any(map(Path(filename).is_relative_to, folders))


def _number(value: Any) -> tuple[float | None, str, str | None]:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        array = np.asarray(float(value) if type(value) is int else value)
        if array.size == 1 and array.dtype.kind in "fiu" and math.isfinite(number := float(array.item())):
            return number, "ok", None
    return None, "invalid", f"returned {value!r:.100}, which is not a finite number"


class _Tail(io.StringIO):
    """Keeps only the end of what is written, however much that is."""

    def write(self, text: str) -> int:
        super().write(text[-OUTPUT_KEPT:])
        if self.tell() > 4 * OUTPUT_KEPT:
            kept = self.getvalue()
            self.seek(0)
            self.truncate()
            super().write(kept)
        return len(text)

    def getvalue(self) -> str:
        return super().getvalue()[-OUTPUT_KEPT:]


@contextlib.contextmanager
def _captured(printed: _Tail) -> Iterator[None]:
    sys.dont_write_bytecode = True  # an author's folder stays as it was
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        yield
