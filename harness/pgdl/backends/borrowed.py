"""Keras's operations for a library other than the one that Keras was started with."""

from typing import Any

import keras
from keras.src.utils.backend_utils import DynamicBackend

_MODULES = ("numpy", "nn", "core", "math", "linalg")


def ops_for(library: str) -> Any:
    """`keras.ops`, or what stands behind it for `library`: Keras serves one library in a process, and we several."""
    return keras.ops if keras.backend.backend() == library else _BorrowedOps(library)


class _BorrowedOps:
    def __init__(self, library: str) -> None:
        self._library = library
        backend = DynamicBackend(library)
        self._modules = [getattr(backend, name) for name in _MODULES]
        self.image, self.linalg, self.nn, self.numpy = backend.image, backend.linalg, backend.nn, backend.numpy

    def __getattr__(self, name: str) -> Any:
        for module in self._modules:
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"ops.{name} needs a process that was started with KERAS_BACKEND={self._library}")
