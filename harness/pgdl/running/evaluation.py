"""Inside a worker: the stages of an evaluation, each of which reports its own failure."""

import contextlib
import copy
import functools
import io
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pgdl.backends.choice import keras_backend
from pgdl.backends.startup import start_keras
from pgdl.data.examples import Data
from pgdl.data.published import open_published
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.inspection.authored import importing_from_text, unimport
from pgdl.network.fitting import conform
from pgdl.network.network import Network
from pgdl.plugins.sharing import SharedFolder, sharing_through
from pgdl.running.ambience import Ambience
from pgdl.running.failures import reply_for_error, reply_for_value
from pgdl.running.importing import EntryCode, Loaded, kit_file
from pgdl.running.loading import receive_loader
from pgdl.running.messages import OUTPUT_KEPT, Reply, Request, Stage


class Evaluator:
    """What a worker keeps from one stage to the next. It serves the entries of one owner.

    Models are opened under standard settings. The entry's code runs under those that its imports left, each time.
    """

    def __init__(self) -> None:
        self._code = EntryCode()
        self._modules: dict[str, str] = {}  # the author's that were imported here, as in `Reply.modules`
        self._loader_at = functools.cache(receive_loader)
        self._import_path = list(sys.path)
        self._entry_folders: set[Path] = set()
        self._entry_ambience: Ambience | None = None
        self._network: Network | None = None
        self._function: Loaded | None = None

    def perform(self, stage: Stage, request: Request) -> Reply:
        if stage == "open" or request.debug:
            start_keras(request.backend or "", hurry=not request.debug)
        if request.entry.kind in ("file", "kit"):
            location = Path(request.entry.location)
            self._entry_folders.add(location if location.is_dir() else location.parent)
        action = {"describe": self._describe, "open": self._open, "import": self._import, "evaluate": self._evaluate}
        printed, start = _LastOutput(), time.perf_counter()
        try:
            with (
                contextlib.redirect_stdout(sys.stderr if request.debug else printed),
                contextlib.redirect_stderr(sys.stderr if request.debug else printed),
                importing_from_text(self._modules),
            ):
                reply = action[stage](request)
        except BaseException as error:
            if request.debug and not isinstance(error, Undefined | Unsupported | InputError):
                raise
            reply = reply_for_error(error)
            if stage == "open" and reply.status == "error":
                reply = replace(reply, status="bad-model")
        seconds = time.perf_counter() - start
        return replace(reply, seconds=seconds, output=printed.getvalue(), modules=dict(self._modules))

    def forget_imports(self) -> None:
        """For a process that goes on to other work: the author's files may be edited, and others may share names."""
        folders = self._entry_folders | {Path(folder) for folder in sys.path if folder not in self._import_path}
        unimport({file for file in self._modules if any(map(Path(file).is_relative_to, folders))})
        sys.path[:] = self._import_path

    def _describe(self, request: Request) -> Reply:
        with self._as_the_entry_set_it():
            return Reply("ok", self._code.describe(request.entry))

    def _open(self, request: Request) -> Reply:
        from pgdl.importers.loading import load_network_for

        self._network = None  # one model in memory at a time
        with Ambience.present().standardized().established():
            data = _open_data(request)
            network = load_network_for(request.model, data, self._loader_at(request.loader) if request.loader else None)
            try:
                conform(network, data)
            except InputError as error:
                raise InputError(f"{request.model}: {error}") from None
        self._network = network
        return Reply("ok")

    def _import(self, request: Request) -> Reply:
        if kit_file(request.entry):
            import tf_keras  # noqa: F401 (now, so that what it reads from keras.json is not taken for the entry's wish)
        elif not request.debug:
            keras_backend().start_sooner()
        with self._as_the_entry_set_it():
            _seed_global_generators(request)  # a module may draw numbers as it is imported
            self._function = self._code.load(request.entry)
        return Reply("ok")

    def _evaluate(self, request: Request) -> Reply:
        assert self._network and self._function
        network, data = copy.copy(self._network), _open_data(request)
        shared = SharedFolder(Path(request.scratch) / f"shared-{request.entry.source}", self._modules)
        with self._as_the_entry_set_it(), sharing_through(shared):
            _seed_global_generators(request)
            if request.entry.kind == "function":
                return Reply("ok", self._function(network, data))
            data = conform(network, data)
            try:
                reply = reply_for_value(self._function(network, data))
            except Exception:
                if request.strict and _has_used_model(network) and request.backend != "tensorflow":
                    raise Unsupported(f"it works on net.model, in a way that {request.backend} does not take") from None
                raise
        if request.strict:
            _require_untouched(network, data, conform(network, _open_data(request)))
        return reply

    @contextlib.contextmanager
    def _as_the_entry_set_it(self) -> Iterator[None]:
        imported = len(self._modules)
        with (self._entry_ambience or Ambience.present().standardized()).established():
            yield
            if len(self._modules) > imported:  # a module runs only once, so what it set must last
                self._entry_ambience = Ambience.present()


def _seed_global_generators(request: Request) -> None:
    """Our own code never draws from them, and seeding makes TensorFlow prepare every compiled program again."""
    import keras

    if not request.entry.built_in:
        keras.utils.set_random_seed(request.seed)


def _open_data(request: Request) -> Data:
    return open_published(request.data, request.seed, request.unlabelled)


def _has_used_model(network: Network) -> bool:
    return "model" in vars(network)


def _require_untouched(network: Network, data: Data, fresh: Data) -> None:
    if _has_used_model(network) and not all(
        map(np.array_equal, network.model.get_weights(), network.origin.model().get_weights())
    ):
        raise InputError("it changed the weights of net.model, which net does not follow. Use net.with_weights.")
    if not (np.array_equal(data.x, fresh.x) and np.array_equal(data.y, fresh.y)):
        raise InputError("it changed the data. Work on a copy.")


class _LastOutput(io.StringIO):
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
