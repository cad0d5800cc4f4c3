"""Training one model to its stopping rule, each epoch in one compiled call."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from pgdl.arrays import Array
from pgdl.backends import backend
from pgdl.backends.tensors import Tensor
from pgdl.data.examples import Data
from pgdl.tasks.building.families import new_model, save_initial_weights, save_model
from pgdl.tasks.building.recipe import Settings

_ACCURACY_BATCH = 250
# By architecture: a task's models share a few, and tracing one takes as long as dozens of epochs.
_compiled: dict[Any, Callable[..., Any]] = {}


def train_into(folder: Path, record: Path, settings: Settings, arrays: Path, seed: int) -> None:
    """Train a model on the arrays saved in `arrays`, and write its `record` and its folder, whole or not at all."""
    with np.load(arrays) as saved:
        train, test = Data(saved["x_train"], saved["y_train"], seed), Data(saved["x_test"], saved["y_test"])
    classes, shape = int(max(train.y.max(), test.y.max())) + 1, train.x.shape[1:]
    keras.utils.set_random_seed(seed)
    trainer = Trainer(new_model(settings, shape, classes), settings)
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    save_initial_weights(draft, trainer.model)
    epochs = trainer.fit(train)
    save_model(draft, trainer.model, settings)
    metrics = {"train_acc": trainer.accuracy(train), "test_acc": trainer.accuracy(test), "test_size": len(test)}
    record.write_text(json.dumps(metrics | {"epochs": epochs}))
    draft.rename(folder)


class Trainer:
    def __init__(self, model: keras.Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        # One flat vector makes an update a handful of operations, however many layers there are.
        self._weights = ops.concatenate([ops.ravel(variable) for variable in model.trainable_variables])
        self._state = [ops.convert_to_tensor(variable.value) for variable in model.non_trainable_variables]

    def fit(self, data: Data) -> int:
        """Train until the clean training set is fitted to the target accuracy; returns the epochs taken."""
        settings, rng = self.settings, data.rng("training")
        size = min(settings.batch_size, len(data))
        moments = [ops.zeros_like(self._weights), ops.zeros_like(self._weights), ops.zeros(())]
        for epoch in range(1, settings.max_epochs + 1):
            batches = rng.permutation(len(data))[: len(data) // size * size].reshape(-1, size)
            x = (flip_and_crop(data.x, rng) if settings.augment else data.x)[batches]
            # A slow model is eased into its minimum over the second half of the epochs allowed.
            rate = settings.learning_rate * min(1, 2.02 - 2 * epoch / settings.max_epochs)
            rates = np.array([rate, settings.momentum, settings.weight_decay], np.float32)
            shared = [self._weights, self._state, moments, rates]
            (self._weights, self._state, moments), hits = self._run(self._epoch, [x, data.y[batches]], shared)
            running = float(np.mean(ops.convert_to_numpy(hits)))
            if running > settings.target_accuracy - 0.03 or epoch % 10 == 0:  # noqa: SIM102
                if self.accuracy(data) >= settings.target_accuracy:
                    break
        variables = self.model.trainable_variables + self.model.non_trainable_variables
        for variable, value in zip(variables, self._split(self._weights) + self._state, strict=True):
            variable.assign(value)
        return epoch

    def accuracy(self, data: Data) -> float:
        batches = (data.x[start : start + _ACCURACY_BATCH] for start in range(0, len(data), _ACCURACY_BATCH))
        labels = [self._run(self._predict, [batch], [self._weights, self._state]) for batch in batches]
        return float(np.mean(np.concatenate([ops.convert_to_numpy(part) for part in labels]) == data.y))

    def _run(self, method: Callable[..., Any], batched: list[Array], shared: list[Any]) -> Any:
        structure = self.settings.model_dump(include={"family", "width", "depth", "stride", "dense", "dropout"})
        key = (method.__name__, str(structure), self.settings.optimizer, batched[0].shape[1:], shared[0].shape[0])
        if key not in _compiled:
            _compiled[key] = backend.compiled(lambda rows, rest: method(*rows, *rest), batched, shared)
        return _compiled[key](*keras.tree.map_structure(ops.convert_to_tensor, (batched, shared)))

    def _split(self, weights: Tensor) -> list[Tensor]:
        shapes = [tuple(variable.shape) for variable in self.model.trainable_variables]
        parts = ops.split(weights, np.cumsum([np.prod(shape) for shape in shapes])[:-1].tolist())
        return [ops.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]

    def _predict(self, x: Tensor, weights: Tensor, state: list[Tensor]) -> Tensor:
        return ops.argmax(self.model.stateless_call(self._split(weights), state, x, training=False)[0], axis=1)

    def _epoch(self, x: Tensor, y: Tensor, weights: Tensor, state: Any, moments: Any, rates: Tensor) -> Any:
        rate, momentum, weight_decay = ops.unstack(rates)

        def step(carried: Any, batch: Any) -> tuple[Any, Tensor]:
            weights, state, (mean, square, count) = carried
            logits, pullback, state = backend.vjp(
                lambda flat: self.model.stateless_call(self._split(flat), state, batch[0], training=True), weights
            )
            truth = ops.one_hot(batch[1], logits.shape[1])
            gradient = pullback((ops.softmax(logits) - truth) / x.shape[1]) + weight_decay * weights
            if self.settings.optimizer == "adam":
                count += 1
                mean = momentum * mean + (1 - momentum) * gradient
                square = 0.999 * square + 0.001 * gradient * gradient
                change = mean / (ops.sqrt(square) + 1e-7) * (ops.sqrt(1 - 0.999**count) / (1 - momentum**count))
            else:
                # Clipping keeps the first steps of a deep net without normalization from killing it.
                mean = change = momentum * mean + gradient * ops.minimum(1.0, 5 / (ops.norm(gradient) + 1e-12))
            hits = ops.mean(ops.cast(ops.equal(ops.argmax(logits, axis=1), batch[1]), "float32"))
            return [weights - rate * change, list(state), [mean, square, count]], hits

        return backend.scan(step, [weights, list(state), list(moments)], [x, y])


def flip_and_crop(x: Array, rng: np.random.Generator) -> Array:
    """Mirror half of the images, and shift each by up to an eighth of its side, with reflected borders."""
    count, height, width = x.shape[:3]
    reach = max(1, min(height, width) // 8)
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(1, 2))
    crops = np.moveaxis(windows[np.arange(count), *rng.integers(0, 2 * reach + 1, (2, count))], 1, -1)
    return np.asarray(np.where(rng.random((count, 1, 1, 1)) < 0.5, crops[:, :, ::-1], crops))
