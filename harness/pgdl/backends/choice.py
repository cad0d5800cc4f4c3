"""Which back end a piece of tensor code runs on. Each is imported only when it is first chosen."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar

from pgdl.backends.interface import Backend
from pgdl.backends.settings import MODES, read_settings, write_settings
from pgdl.errors import InputError

_chosen: ContextVar[Backend | None] = ContextVar("backend", default=None)


@functools.cache
def backend_named(name: str) -> Backend:
    if name == "tensorflow":
        from pgdl.backends.on_tensorflow import TensorFlowBackend

        return TensorFlowBackend()
    if name == "jax":
        from pgdl.backends.on_jax import JaxBackend

        return JaxBackend()
    if name == "torch":
        from pgdl.backends.on_torch import TorchBackend

        return TorchBackend()
    raise InputError(f"Keras is set to the {name} back end. Set KERAS_BACKEND to tensorflow, jax or torch.")


def keras_backend() -> Backend:
    """The one that Keras was started with."""
    import keras

    return backend_named(keras.backend.backend())


def current_backend() -> Backend:
    """Inside `running_on`, that one; else Keras's."""
    return _chosen.get() or keras_backend()


@contextlib.contextmanager
def running_on(backend: Backend) -> Iterator[None]:
    before = _chosen.set(backend)
    try:
        with standard_settings():
            yield
    finally:
        _chosen.reset(before)


@contextlib.contextmanager
def standard_settings() -> Iterator[None]:
    """The frameworks' global defaults as they ship, whatever `keras.json` or earlier code has made of them."""
    import keras  # noqa: F401 (settings are those of the frameworks that have been imported)

    before = read_settings()
    try:
        write_settings({name: value for name, value in before.items() if name in MODES})
        yield
    finally:
        write_settings(before)
