"""The `config.json` and weights of a competition model."""

import json

import keras
import numpy as np
import pytest
import tf_keras

from helpers import scrambled, write
from pgdl.importers.competition import read_competition_model, read_sequential
from pgdl.importers.weights import read_weights, write_weights

RNG = np.random.default_rng(0)


def config_file(folder, entries, shape):
    return write(folder / "config.json", json.dumps({"model_config": entries, "input_shape": shape}))


def test_keras_2_spellings(tmp_path):
    entries = [
        {"layer_name": "Convolution2D", "filters": "4", "kernel_size": [3.0, 3.0], "input_shape": [8, 8, 3]},
        {"layer_name": "BatchNormalization", "axis": [3], "fused": True, "renorm": False, "beta_initializer": "mine"},
        {"layer_name": "LeakyReLU", "alpha": 0.25},
        {"layer_name": "DepthwiseConv2D", "kernel_size": 1, "groups": 1, "kernel_initializer": "glorot_uniform"},
        {"layer_name": "GlobalAvgPool2D"},
        {"Layer_Name": "dense", "Units": 2.0, "kernel_regularizer": {"class_name": "L1L2", "config": {"l2": 0.1}}},
    ]
    config = config_file(tmp_path, entries, [8.0, 8, 3])
    model, model2 = read_sequential(config), read_sequential(config, keras2=True)
    assert (model.output_shape, model.layers[2].negative_slope, len(model.layers)) == ((None, 2), 0.25, 6)
    assert (model2.output_shape, model2.layers[2].alpha, len(model2.layers)) == ((None, 2), 0.25, 6)


def layer(name, **arguments):
    return {"layer_name": name, **arguments}


def portable_stack(rank):
    return [
        layer(f"Conv{rank}D", filters=4, kernel_size=2, strides=2, padding="same", activation="tanh"),
        layer(f"Conv{rank}D", filters=4, kernel_size=2, dilation_rate=2, padding="same", use_bias=False),
        layer("BatchNormalization", epsilon=0.1, scale=False),
        layer(f"AveragePooling{rank}D", pool_size=3, strides=1, padding="same"),
        layer(f"MaxPool{rank}D", pool_size=2, padding="same"),
    ]


ACTIVATIONS = "linear relu relu6 leaky_relu elu selu gelu swish silu mish tanh sigmoid softplus softsign exponential"
PORTABLE = [
    ([9, 2], [layer("ZeroPadding1D", padding=[1, 2]), *portable_stack(1), layer("GlobalMaxPool1D")]),
    ([5, 6, 5, 2], [*portable_stack(3), layer("GlobalAvgPool3D", keepdims=True), layer("Flatten")]),
    (
        [9, 8, 2],
        [
            layer("ZeroPadding2D", padding=[[1, 0], [0, 2]]),
            *portable_stack(2),
            layer("DepthwiseConv2D", kernel_size=2, depth_multiplier=2, padding="same"),
            layer("SeparableConv2D", filters=3, kernel_size=2),
            layer("SpatialDropout2D", rate=0.5),
            layer("Flatten", data_format="channels_first"),
            layer("Dropout", rate=0.5),
            layer("GaussianNoise", stddev=1),
            layer("Dense", units=4),
            layer("Reshape", target_shape=[2, 2]),
            layer("Rescaling", scale=0.01, offset=1),
        ],
    ),
    *(([20], [layer("Activation", activation=name)]) for name in (*ACTIVATIONS.split(), "softmax", "log_softmax")),
    *(([20], [layer(name)]) for name in ("LeakyReLU", "ELU", "Softmax")),
    ([20], [layer("ReLU", max_value=2, negative_slope=0.1, threshold=0.5)]),
]


def test_the_portable_layers_compute_the_same_in_keras_2_and_3(tmp_path):
    for shape, entries in PORTABLE:
        config, x = config_file(tmp_path, entries, shape), RNG.normal(0, 4, (3, *shape)).astype("float32")
        original = scrambled(read_sequential(config, keras2=True))
        original.save_weights(tmp_path / "weights.hdf5")
        model = read_competition_model(config, tmp_path / "weights.hdf5")
        assert isinstance(model, keras.Model)
        np.testing.assert_allclose(model(x), original(x), rtol=1e-4, atol=1e-5, err_msg=str(entries))


def test_any_other_config_is_built_with_keras_2(tmp_path):
    model = read_sequential(config_file(tmp_path, [layer("Activation", activation="hard_sigmoid")], [1]))
    assert float(model(np.ones((1, 1)))[0, 0]) == pytest.approx(0.7)
    for entry in (layer("BatchNormalization", renorm=True), layer("RandomCrop", height=2, width=2)):
        assert isinstance(read_sequential(config_file(tmp_path, [entry], [4, 4, 1])), tf_keras.Model)


@pytest.mark.parametrize("framework", [keras, tf_keras])
def test_the_settings_of_keras_do_not_change_a_config(tmp_path, framework):
    config = config_file(tmp_path, [layer("Conv2D", filters=2, kernel_size=1)], [4, 4, 3])
    framework.backend.set_image_data_format("channels_first")
    framework.backend.set_floatx("float16")
    try:
        model = read_sequential(config, keras2=framework is tf_keras)
    finally:
        framework.backend.set_image_data_format("channels_last")
        framework.backend.set_floatx("float32")
    assert (model.output_shape, model.get_weights()[0].dtype) == ((None, 4, 4, 2), np.float32)


def test_weights_are_matched_by_order(tmp_path):
    layers = [[np.full((2, 2), index, np.float32)] for index in range(12)]
    write_weights(tmp_path / "w.hdf5", layers)
    assert [array[0, 0] for array in read_weights(tmp_path / "w.hdf5", [(2, 2)] * 12)] == list(range(12))
