"""One-model tasks of the competition's shapes. One is trained; the others are random but for the last layer."""

import json
from pathlib import Path

import keras
import numpy as np

import pgdl
from pgdl.data.shards import write_shards
from pgdl.importers.competition import read_sequential
from pgdl.importers.weights import write_weights
from pgdl.tasks.building.families import save_initial_weights
from pgdl.tasks.specimens import clustered_data, fit_last_layer


def layer(name, **arguments):
    return {"layer_name": name, **arguments}


def conv(filters, size=3, strides=1, activation="relu"):
    shape = {"filters": filters, "kernel_size": size, "strides": strides, "padding": "same"}
    return layer("Conv2D", **shape, activation=activation, kernel_initializer="he_normal")


def vgg(widths, classes=10):
    blocks = [step for width in widths for step in (conv(width), conv(width), layer("MaxPooling2D"))]
    return [*blocks, layer("Flatten"), layer("Dense", units=128, activation="relu"), layer("Dense", units=classes)]


def pooled(body, classes):
    return [*body, conv(classes, 1, activation=None), layer("GlobalAveragePooling2D")]


NIN = [conv(512, 3, 2), conv(512, 1), conv(512, 1)] * 3
NORMALIZED = [
    step
    for strides in (1, 2, 1, 2, 1)
    for step in (conv(256, 3, strides, None), layer("BatchNormalization"), layer("Activation", activation="relu"))
]
# Name: layers, classes, training images.
SHAPES = {
    "vgg": (vgg([64, 128, 256]), 10, 2048),
    "nin": (pooled(NIN, 10), 10, 2048),
    "batch-norm": (pooled(NORMALIZED, 10), 10, 2048),
    "102-classes": (pooled(NIN, 102), 102, 2040),
    "largest": (vgg([512], 102), 102, 6120),
}
TRAINED = "vgg"  # the work of all-layer-margin depends on how the margins are spread


def bundled_images(count):
    """Padded to 32x32 and tinted, with the first ones again, mirrored, to make up the number."""
    data = pgdl.open_task().load_data()
    x = np.pad(np.concatenate([data.x, data.x[:, :, ::-1]])[:count], [(0, 0), (2, 2), (2, 2), (0, 0)])
    return pgdl.Data(
        x * np.random.default_rng(0).uniform(0.5, 1, (count, 1, 1, 3)).astype(np.float32), np.tile(data.y, 2)[:count]
    )


def train(model, data):
    model.compile(keras.optimizers.Adam(5e-4), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(data.x, data.y, batch_size=64, epochs=15, verbose=0)


def write_shape(name, folder: Path):
    config, classes, count = SHAPES[name]
    data = bundled_images(count) if name == TRAINED else clustered_data((32, 32, 3), classes, count)
    model_folder = folder / "model_0"
    write_shards(folder / "dataset_1/train", data.x, data.y)
    model_folder.mkdir(exist_ok=True)
    (model_folder / "config.json").write_text(json.dumps({"model_config": config, "input_shape": [32, 32, 3]}))
    keras.utils.set_random_seed(0)
    model = read_sequential(model_folder / "config.json")
    save_initial_weights(model_folder, model)
    if name == TRAINED:
        train(model, data)
    else:
        fit_last_layer(model, data.sample(max(300, 4 * classes), balanced=True))
    write_weights(model_folder / "weights.hdf5", [step.get_weights() for step in model.layers])
