"""Tiny tasks of every family, whose models fit their data without being trained."""

from pathlib import Path
from typing import Any

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.startup import start_keras
from pgdl.data.examples import Data
from pgdl.data.shards import write_shards
from pgdl.network.network import Network
from pgdl.tasks.building.recipe import Settings

# Task name: channels, classes, families.
SPECIMENS: dict[str, tuple[int, int, tuple[Any, ...]]] = {
    "colour": (3, 10, ("vgg", "nin", "batch-norm", "mlp", "residual")),
    "one-channel": (1, 10, ("vgg",)),
    "102-classes": (3, 102, ("vgg",)),
}


def write_specimens(root: Path) -> None:
    start_keras()
    import keras

    from pgdl.tasks.building.families import new_model, save_initial_weights, save_model

    for name, (channels, classes, families) in SPECIMENS.items():
        data = clustered_data((12, 12, channels), classes, max(200, 3 * classes))
        write_shards(root / name / "dataset_1/train", data.x, data.y)
        write_shards(root / name / "dataset_1/test", data.x[:32, ::-1], data.y[:32])
        for family in families:
            keras.utils.set_random_seed(0)
            settings, folder = Settings(family=family, width=16, dropout=0.1), root / name / f"model_{family}"
            model = new_model(settings, data.x.shape[1:], classes)
            folder.mkdir()
            save_initial_weights(folder, model)
            fit_last_layer(model, data)
            save_model(folder, model, settings)


def clustered_data(shape: tuple[int, ...], classes: int, count: int) -> Data:
    rng = np.random.default_rng(0)
    centres = rng.random((classes, *shape)) * rng.uniform(0.3, 1, (classes, *[1] * (len(shape) - 1), shape[-1]))
    y = rng.permutation(np.arange(count) % classes)
    return Data((centres[y] + 0.03 * rng.standard_normal((count, *shape))).astype(np.float32), y)


def fit_last_layer(model: Any, data: Data) -> None:
    """Set it to the linear discriminant of the classes, scaled to logits of a usual size."""
    network = Network(model)
    features: Array = network.tail(1)[0](data.x).astype(np.float64)
    centres = np.stack([features[members].mean(axis=0) for members in data.class_members()])
    within, middle = np.cov((features - centres[data.y]).T), centres.mean(axis=0)
    kernel = np.linalg.solve(within + 0.01 * np.trace(within) / len(within) * np.eye(len(within)), (centres - middle).T)
    bias = -np.einsum("kd,dk->k", centres + middle, kernel) / 2
    ordered = np.sort(features @ kernel + bias, axis=1)
    scale = 6 / np.median(ordered[:, -1] - ordered[:, -2])
    layer = model.get_layer(network.layers[-1].name)
    layer.set_weights([(scale * kernel).reshape(layer.kernel.shape), scale * bias])
