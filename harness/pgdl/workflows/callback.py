"""`pgdl.MeasureCallback`: measures in the logs of Keras's `fit`."""

import copy
import inspect
import math
from collections.abc import Collection
from typing import Any, Unpack

import keras
import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.data.kinds import columns_of
from pgdl.data.options import Reading
from pgdl.data.sources import DataLike
from pgdl.errors import InputError
from pgdl.running.specs import Specs
from pgdl.workflows.evaluate import Evaluation
from pgdl.workflows.score import DEFAULT_MEASURE


class MeasureCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """After each epoch, adds every measure's value to the logs, under the measure's name as it was given.

    The other callbacks see the values wherever this one stands among them. The arguments are those of
    `pgdl.evaluate`; the initial weights are taken when training starts, unless they are given. With `every=5`,
    every fifth epoch is measured. A value that is missing is logged as NaN, and callbacks that monitor it pass
    over that epoch.
    """

    def __init__(
        self,
        data: DataLike,
        measures: Specs = DEFAULT_MEASURE,
        *,
        every: int = 1,
        initial_weights: Any = None,
        unlabelled: DataLike = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> None:
        super().__init__()
        if every < 1:
            raise InputError(f"every is {every}. Give a number of epochs, 1 or more.")
        self.initial_weights = initial_weights
        self._takes_initial_weights = initial_weights is None
        self._initial_weights_of: Any = None
        self._every = every
        self._evaluation = Evaluation(data, measures, unlabelled, seed, reading)

    def __deepcopy__(self, memo: dict[int, Any]) -> "MeasureCallback":
        """KerasTuner copies its callbacks for each trial; the copies can share the data."""
        return copy.copy(self)

    def on_train_begin(self, logs: Any = None) -> None:
        if callbacks := _list_that_holds(self):
            callbacks.callbacks = _arranged(callbacks.callbacks, self, self._evaluation.labels)
        if self._takes_initial_weights and self._initial_weights_of is not self.model:
            self._initial_weights_of, self.initial_weights = self.model, self._weights_if_untrained()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if logs is None:
            return
        if (epoch + 1) % self._every:
            logs.update(dict.fromkeys(self._evaluation.labels, math.nan))  # CSVLogger wants the same keys each epoch
        else:
            logs.update(self._evaluation.of(self.model, self.initial_weights))

    def _weights_if_untrained(self) -> list[Array] | None:
        model, data = self.model, self._evaluation.data
        if int(model.optimizer.iterations.numpy()):
            return None
        if not model.built:  # Keras would build it within the first step, which also changes it
            model(_one_example(data), training=False)
        return list(model.get_weights())


class _Sheltered:
    """Stands in for a callback that monitors a measure, and keeps from it the epochs in which that has no value.

    Keras takes a first value for the best so far, and nothing is better than NaN: `EarlyStopping` would stop, and
    `ModelCheckpoint` never save again.
    """

    def __init__(self, callback: Any) -> None:
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        if not math.isnan(logs[self._callback.monitor]):
            self._callback.on_epoch_end(epoch, logs)


def _one_example(data: Data) -> Any:
    """A batch, in the layout in which the data was given."""
    rows, columns = data.inputs[:1], columns_of(data.fields)
    parts = {field.name: rows[:, columns[field.name]].reshape(1, *field.shape) for field in data.fields}
    if not parts:
        return np.moveaxis(rows, -1, 1) if data.encoding.channels_first else rows
    return list(parts.values()) if all(name.startswith("input ") for name in parts) else parts


def _list_that_holds(callback: Any) -> Any:
    """Keras gives a callback no link to its `CallbackList`, but that list is what calls it."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, keras.callbacks.CallbackList) and callback in caller.callbacks:
            return caller
    return None


def _arranged(callbacks: list[Any], first: Any, labels: Collection[str]) -> list[Any]:
    """A new list, since Keras is going through the old one. The others keep their order."""
    arranged = [first]
    for callback in callbacks:
        if getattr(callback, "monitor", None) in labels and getattr(callback, "save_best_only", True):
            if getattr(callback, "mode", None) == "auto":  # Keras would refuse to guess
                callback.mode = "min"
            arranged.append(_Sheltered(callback))
        elif callback is not first:
            arranged.append(callback)
    return arranged
