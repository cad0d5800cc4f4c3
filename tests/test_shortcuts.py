"""Faster convolutions and the pooling gradient, against Keras's own layers."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import pgdl
from helpers import randomized
from pgdl import ops
from pgdl.backends import narrow, winograd
from pgdl.backends.choice import backend_named
from pgdl.backends.convolution import Convolution
from pgdl.network import executor
from pgdl.network.lowered import Lowered


@pytest.mark.parametrize("seed", range(12))
def test_winograd_equals_a_float64_convolution_at_any_size_and_padding(seed):
    rng = np.random.default_rng(seed)
    count, height, width, inputs, outputs = map(int, rng.integers([1, 3, 3, 1, 1], [4, 14, 14, 6, 6]))
    pads = tuple(map(tuple, rng.integers(0, 3, (2, 2)).tolist()))
    a, kernel = rng.normal(size=(count, height, width, inputs)), rng.normal(size=(3, 3, inputs, outputs))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(0, 0), *pads, (0, 0)]), (3, 3), axis=(1, 2))
    found = winograd.convolve(tf.constant(a, "float32"), winograd.transform(tf.constant(kernel, "float32")), pads)
    np.testing.assert_allclose(found, np.einsum("nhwcij,ijco->nhwo", windows, kernel), atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_a_widened_narrow_convolution_equals_a_float64_one(seed):
    rng = np.random.default_rng(seed)
    height, pairs, inputs, outputs, *taps = map(int, rng.integers([1, 1, 1, 1, 1, 2], [8, 7, 6, 9, 6, 6]))
    a, kernel = rng.normal(size=(3, height, 2 * pairs, inputs)), rng.normal(size=(*taps, inputs, outputs))
    convolution, bias = Convolution(kernel.shape, a.shape[1:], (1, 1), (1, 1)), rng.normal(size=outputs)
    convolution = dataclasses.replace(convolution, pads=convolution.same_pads())
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(0, 0), *convolution.pads, (0, 0)]), taps, (1, 2))
    assert narrow.outputs_at_once(convolution) > 1
    found = narrow.affine(convolution, *(tf.constant(array, "float32") for array in (a, kernel, bias)))
    np.testing.assert_allclose(found, np.einsum("nhwcij,ijco->nhwo", windows, kernel) + bias, atol=1e-4)


def gradients(f, x):
    def logits(moved):
        return f.with_weights(moved[1:], f.biases)(moved[0]), ()

    output, pullback, _ = ops.vjp(logits, [x, *f.kernels])
    return pullback(ops.ones_like(output))


def curvature(f, x):
    """A second derivative, as a measure of the Hessian takes one."""
    return ops.vjp(lambda moved: (ops.sum(gradients(f, moved)[0] ** 2), ()), x)[1](ops.ones(()))


def curvature_forward(f, x):
    """The same by Keras's forward mode: the Hessian times twice the gradient."""
    return ops.jvp(lambda moved: gradients(f, moved)[0], [x], [2 * gradients(f, x)[0]])[1]


def wide_model(padding, activation):
    keras.utils.set_random_seed(0)
    body = [layers.Conv2D(128, 3, padding=padding, activation=activation) for _ in range(2)]
    pooling = layers.MaxPooling2D(3, 2, "same")
    return randomized(keras.Sequential([keras.Input((12, 12, 1)), *body, pooling, layers.Flatten(), layers.Dense(3)]))


def images():
    """With a plain background, whose activations tie in the pooling."""
    x = np.zeros((32, 12, 12, 1), np.float32)
    x[:, :4, :5] = np.random.default_rng(0).random((32, 4, 5, 1))
    return x


def assert_close(found, expected):
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_wide_network_has_the_logits_and_gradients_of_keras(padding, monkeypatch):
    model, x, calls, convolve = wide_model(padding, "relu"), tf.constant(images()), [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *arguments: calls.append(1) or convolve(*arguments))
    with tf.GradientTape() as tape:
        tape.watch(x)
        logits = model(x)
    expected = tape.gradient(logits, [x, *(layer.kernel for layer in model.layers if layer.weights)])
    monkeypatch.setattr(executor, "BRIEF_PRODUCTS", 0)
    net = pgdl.Network(model)
    assert_close(net.logits(x.numpy()), logits)
    for found, wanted in zip(net.run(gradients, x), expected, strict=True):
        assert_close(found, wanted)
    assert len(calls) == 2


def test_second_derivatives():
    model, x = wide_model("same", "tanh"), tf.constant(np.random.default_rng(0).random((32, 12, 12, 1), np.float32))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            logits = model(x)
        steepness = tf.reduce_sum(inner.gradient(logits, x) ** 2)
    expected = outer.gradient(steepness, x)
    for program in (curvature, curvature_forward):
        assert_close(pgdl.Network(model).run(program, x), expected)


def trained_slopes(f, x, y, *, fast):
    return (f.for_training if fast else f).loss_gradients(x, y)


@pytest.mark.parametrize(("side", "padding"), [(8, "same"), (7, "same"), (13, "valid")])
@pytest.mark.parametrize("library", ["tensorflow", "torch"])
def test_convolutions_in_strips_have_the_same_gradients(side, padding, library, monkeypatch):
    pytest.importorskip(library)
    keras.utils.set_random_seed(0)
    body = [layers.Conv2D(width, 3, padding=padding, activation="tanh") for width in (48, 50)]
    net = pgdl.Network(
        randomized(keras.Sequential([keras.Input((side, 9, 49)), *body, layers.Flatten(), layers.Dense(3)]))
    )
    net = pgdl.Network(Lowered(dataclasses.replace(net.graph, backend=library), net.weights))
    backend, calls = backend_named(library), []
    in_strips = backend.affine_in_strips
    monkeypatch.setattr(backend, "affine_in_strips", lambda *arguments: calls.append(1) or in_strips(*arguments))
    x, y = np.random.default_rng(0).normal(size=(20, side, 9, 49)), np.arange(20) % 3
    for found, expected in zip(*(net.run(trained_slopes, x, y, fast=fast) for fast in (True, False)), strict=True):
        assert_close(found, expected)
    assert len(calls) == 2


@pytest.mark.parametrize(("taps", "strides", "dilation"), [((3, 2), (2, 1), (1, 1)), ((3,), (1,), (2,))])
def test_jax_convolves_by_patches_in_a_loop(taps, strides, dilation):
    pytest.importorskip("jax")
    rng, shape = np.random.default_rng(0), (8, 7)[: len(taps)]
    a, kernel = (rng.normal(size=size).astype(np.float32) for size in ((2, *shape, 3), (*taps, 3, 4)))
    geometry = Convolution(kernel.shape, a.shape[1:], strides, dilation)
    found = backend_named("jax").affine_in_loop(dataclasses.replace(geometry, pads=geometry.same_pads()), a, kernel, 1)
    assert_close(np.asarray(found), keras.ops.conv(a, kernel, strides, "same", dilation_rate=dilation) + 1)
