"""Which back end a piece of tensor code runs on. Each is imported only when it is first chosen."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar

from pgdl.backends.interface import Backend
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
    raise InputError(f"Keras is set to the {name} back end. Set KERAS_BACKEND to tensorflow or jax.")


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
    """Keras's global defaults as it ships, whatever `keras.json` or earlier code has made of them."""
    from keras import config

    standards = [
        (config.floatx, config.set_floatx, "float32"),
        (config.image_data_format, config.set_image_data_format, "channels_last"),
        (config.epsilon, config.set_epsilon, 1e-7),
        (config.dtype_policy, config.set_dtype_policy, "float32"),
    ]
    found = [read() for read, _, _ in standards]
    with contextlib.ExitStack() as restoring:
        for (_, write, standard), before in zip(standards, found, strict=True):
            restoring.callback(write, before)
            write(standard)
        yield
