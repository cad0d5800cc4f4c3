"""Importing Keras quietly, with the settings that make it fast."""

import contextlib
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

from pgdl.backends.settings import write_settings

_SETTINGS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# Keras imports these if they are installed, for plots and wrappers that we never use.
_OPTIONAL = ("sklearn", "matplotlib", "pandas", "IPython")
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def chosen_backend() -> str:
    """Workers are told this explicitly, so that `~/.keras/keras.json` cannot change it unseen."""
    return os.environ.get("KERAS_BACKEND") or "tensorflow"


def keras_environment(backend: str = "") -> dict[str, str]:
    """Variables to set before Keras is imported. They take precedence over `keras.json`."""
    backend = backend or chosen_backend()
    modes = {"KERAS_NNX_ENABLED": "false", "KERAS_X64_MODE": "explicit_x64" if backend == "tensorflow" else "off"}
    return {name: os.environ.get(name, value) for name, value in _SETTINGS.items()} | modes | {"KERAS_BACKEND": backend}


def keeping_programs(folder: Path) -> dict[str, str]:
    """Variables that make JAX keep what it compiles, up to a gigabyte. The other back ends have nothing to keep."""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**30),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    return {} if "JAX_COMPILATION_CACHE_DIR" in os.environ else settings


def count_usable_gpus(backend: str) -> int:
    """Imports the back end, so call it in a worker."""
    if backend == "torch":
        import torch

        return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0
    if backend == "jax":
        import jax

        return sum(device.platform == "gpu" for device in jax.devices())
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


def start_keras(backend: str = "", *, hurry: bool = True) -> None:
    """`hurry` is for a process of our own, whose memory, imports and settings are ours to tune."""
    if "keras" in sys.modules:
        return
    backend = backend or chosen_backend()
    os.environ.update(keras_environment(backend))
    with _hurried(backend) if hurry else contextlib.nullcontext(), _native_stderr_closed():
        import keras

        keras.ops.zeros(())  # the first tensor looks for devices, and reports those that it does not find
        if hurry and backend == "torch":
            keras.utils.set_random_seed(0)  # its first call imports TensorFlow, unless that is hidden as it is here
    if hurry:
        write_settings({})


@contextlib.contextmanager
def _hurried(backend: str) -> Iterator[None]:
    os.environ.setdefault("MPLBACKEND", "agg")
    if platform.libc_ver()[0] == "glibc":
        # Else each large activation is handed back to the kernel, and faulted in again for the next batch.
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**29), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)
    unused = (*_OPTIONAL, *(name for name in ("tensorflow", "jax") if name != backend))
    unused += () if backend == "jax" else ("scipy",)  # JAX needs it; Keras would take half a second over it, for audio
    hidden = [name for name in unused if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _native_stderr_closed() -> Iterator[None]:
    """TensorFlow logs its first lines before it reads its log level."""
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
