"""Working in the middle of somebody's training, which must go on as if we had not."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_KERAS_GENERATOR = "global_seed_generator"


@contextlib.contextmanager
def own_random_state(seed: int) -> Iterator[None]:
    """The global generators of Python, NumPy, PyTorch and Keras start from `seed`, and are then put back.

    TensorFlow's is left alone: setting its seed would restart every random operation of the training.
    """
    with contextlib.ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            restoring.enter_context(torch.random.fork_rng(gpus))
            torch.default_generator.manual_seed(seed)
        if sys.modules.get("keras"):
            from keras.src.backend.common import global_state

            theirs = global_state.get_global_attribute(_KERAS_GENERATOR)
            restoring.callback(global_state.set_global_attribute, _KERAS_GENERATOR, theirs)
            global_state.set_global_attribute(_KERAS_GENERATOR, None)  # Keras makes another, from Python's generator
        yield


@contextlib.contextmanager
def model_state_kept(model: Any) -> Iterator[None]:
    """A Keras model's seeds, statistics and metrics, which a layer that is always in training mode would move."""
    variables = [*getattr(model, "non_trainable_variables", ()), *getattr(model, "metrics_variables", ())]
    before = [np.array(variable.numpy()) for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            if not np.array_equal(variable.numpy(), value):
                variable.assign(value)
