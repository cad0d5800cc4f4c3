"""The arrays that a recipe's models are trained and tested on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.data.kinds import is_channels_first
from pgdl.data.options import DataOptions
from pgdl.data.sources import find_source
from pgdl.errors import InputError
from pgdl.progress import note
from pgdl.tasks.building.recipe import DataSettings


def prepare_arrays(location: str | Path, settings: DataSettings) -> dict[str, Array]:
    """Float32 inputs with a channel axis, and labels, for a seeded training subset and the whole test set."""
    source = find_source(location, "train", DataOptions(label=settings.label))
    train, test = source.open(), find_source(location, "test", like=source).open()
    if train.kind == "text":
        raise InputError(f"{location}: holds raw text, and a recipe has no tokenizer. Give rows of token ids.")
    if train.shape != test.shape or _same_inputs(train, test):
        raise InputError(
            f"{location}: needs a separate test set of the same shape. Add x_test and y_test to an .npz, or "
            "keep folders named train and test."
        )
    if (settings.train_size or 0) > len(train):
        raise InputError(
            f"{location}: has {len(train)} training examples. Lower train_size from {settings.train_size}."
        )
    train, test = _numbered_from_zero(train, test, location)
    rng = np.random.default_rng(settings.seed)
    chosen, shuffled = rng.permutation(len(train))[: settings.train_size], rng.permutation(len(test))
    noisy = rng.random(len(chosen)) < settings.label_noise
    y = np.where(noisy, rng.integers(0, train.y.max() + 1, len(chosen)), train.y[chosen])
    x, x_test = _images(train.inputs[chosen], settings.shrink), _images(test.inputs[shuffled], settings.shrink)
    if settings.standardize:
        axes = tuple(range(x.ndim - 1))
        mean, spread = x.mean(axes, np.float64), np.maximum(x.std(axes, np.float64), 1e-6)
        x, x_test = (((part - mean) / spread).astype(np.float32) for part in (x, x_test))
    return {"x_train": x, "y_train": y.astype(np.int32), "x_test": x_test, "y_test": test.y[shuffled]}


def _same_inputs(train: Data, test: Data) -> bool:
    return len(train) == len(test) and all(map(np.array_equal, train.inputs.chunks(), test.inputs.chunks()))


def _numbered_from_zero(train: Data, test: Data, location: str | Path) -> tuple[Data, Data]:
    """So that labels 1 to K, or any others with gaps, give K outputs. Named classes have their numbers already."""
    labels = np.union1d(train.y, test.y)
    if train.encoding.class_names or labels[-1] == len(labels) - 1:
        return train, test
    note(f"{location}: its {len(labels)} labels, from {labels[0]} to {labels[-1]}, are numbered from 0 in the task.")
    return replace(train, y=np.searchsorted(labels, train.y)), replace(test, y=np.searchsorted(labels, test.y))


def _images(x: Array, shrink: int) -> Array:
    x = x[..., None] if x.ndim == 3 else x
    if is_channels_first(x.shape[1:]):  # in shards, which are read as they are
        x = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    if shrink == 1:
        return x
    if x.ndim != 4 or x.shape[1] % shrink or x.shape[2] % shrink:
        raise InputError(f"shrink = {shrink} does not divide inputs of shape {x.shape[1:]}. Change or remove it.")
    blocks = x.reshape(len(x), x.shape[1] // shrink, shrink, x.shape[2] // shrink, shrink, -1)
    return np.asarray(blocks.mean(axis=(2, 4)))
