"""Derivatives and the measures of curvature, against a dense Hessian in float64."""

import functools

import keras
import numpy as np
import pytest
import scipy.special
from keras import layers

import pgdl
from pgdl_measures import curvature

RNG = np.random.default_rng(0)
DATA = pgdl.Data(RNG.normal(size=(24, 4)).astype(np.float32), np.arange(24) % 3)
SHAPES = [(4, 5), (5, 3), (5,), (3,)]
W = RNG.normal(0, 0.7, 43)
ACTIVATIONS = {"tanh": np.tanh, "relu": lambda z: np.maximum(z, 0)}
cases = pytest.mark.parametrize(("framework", "activation"), [(f, a) for f in ("keras", "torch") for a in ACTIVATIONS])


def shaped(w):
    return [part.reshape(shape) for part, shape in zip(np.split(w, [20, 35, 40]), SHAPES, strict=True)]


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def losses(w, activation):
    first, second, first_bias, second_bias = shaped(w)
    logits = ACTIVATIONS[activation](DATA.x @ first + first_bias) @ second + second_bias
    return -scipy.special.log_softmax(logits, axis=1)[np.arange(24), DATA.y]


def derivative(function, w, step):
    return np.stack([(function(w + step * unit) - function(w - step * unit)) / (2 * step) for unit in np.eye(43)], -1)


def gradients(w, activation):
    return derivative(lambda moved: losses(moved, activation), w, 1e-5)


@functools.cache
def hessian(activation):
    return derivative(lambda moved: gradients(moved, activation).mean(axis=0), W, 1e-4)


@functools.cache
def network(framework, activation):
    first, second, first_bias, second_bias = shaped(W)
    if framework == "keras":
        model = keras.Sequential([keras.Input((4,)), layers.Dense(5, activation), layers.Dense(3, "softmax")])
        model.set_weights([first, first_bias, second, second_bias])
        return pgdl.Network(model)
    torch = pytest.importorskip("torch")
    nn = torch.nn
    module = nn.Sequential(nn.Linear(4, 5), nn.Tanh() if activation == "tanh" else nn.ReLU(), nn.Linear(5, 3))
    arrays = map(torch.tensor, (first.T, first_bias, second.T, second_bias))
    module.load_state_dict(dict(zip(module.state_dict(), arrays, strict=True)))
    return pgdl.Network(module, input_shape=(4,))


@cases
def test_losses_gradients_and_hessian_products(framework, activation):
    net, vector = network(framework, activation), RNG.normal(size=43)
    np.testing.assert_allclose(flat(net.parameters), W, atol=1e-6)
    np.testing.assert_allclose(net.losses(DATA), losses(W, activation), atol=1e-5)
    np.testing.assert_allclose(net.example_gradients(DATA), gradients(W, activation), atol=1e-4)
    np.testing.assert_allclose(flat(net.loss_gradients(DATA)), gradients(W, activation).mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(flat(net.hessian_times(DATA, shaped(vector))), hessian(activation) @ vector, atol=1e-3)


@cases
def test_the_four_measures(framework, activation):
    net, slopes = network(framework, activation), gradients(W, activation)
    top, trace = np.linalg.eigvalsh(hessian(activation))[-1], np.trace(hessian(activation))
    assert curvature.hessian_top_eigenvalue(net, DATA, tolerance=1e-3) == pytest.approx(top, rel=1e-4)
    assert curvature.hessian_top_eigenvalue(net, DATA) == pytest.approx(top, rel=0.01)
    assert curvature.hessian_trace(net, DATA, probes=150) == pytest.approx(trace, rel=0.08)
    assert curvature.fisher_rao_norm(net, DATA) == pytest.approx(W @ (slopes.T @ slopes / 24) @ W, rel=1e-4)
    u, rises = np.zeros(43), []
    for _ in range(2):
        uphill = np.abs(W) * gradients(W + np.abs(W) * u, activation).mean(axis=0)
        u += 0.5 * uphill / np.linalg.norm(uphill)
        u *= 0.5 / np.linalg.norm(u)
        rises.append(np.mean(losses(W + np.abs(W) * u, activation) - losses(W, activation)))
    assert curvature.adaptive_sharpness(net, DATA) == pytest.approx(max(rises), rel=1e-3)


def test_by_the_models_own_parameters():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Normalized(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.batch_norm = nn.Conv1d(1, 4, 2, bias=False), nn.BatchNorm1d(4)
            self.attention = nn.TransformerEncoderLayer(4, 1, 2, activation="gelu", batch_first=True)
            self.head = nn.Linear(12, 3)

        def forward(self, x):
            return self.head(self.attention(self.batch_norm(self.convolution(x[:, None])).mT).flatten(1))

    torch.manual_seed(0)
    module = Normalized().eval().double()
    module.batch_norm.running_var.uniform_(0.1, 0.3)
    names, sizes = zip(*((name, parameter.numel()) for name, parameter in module.named_parameters()), strict=True)

    def loss(w):
        moved = {
            name: part.view_as(module.get_parameter(name)) for name, part in zip(names, w.split(sizes), strict=True)
        }
        logits = torch.func.functional_call(module, moved, torch.tensor(DATA.x).double())
        return nn.functional.cross_entropy(logits, torch.tensor(DATA.y))

    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        dense = torch.autograd.functional.hessian(
            loss, nn.utils.parameters_to_vector(module.parameters()).detach()
        ).numpy()
    net = pgdl.Network(module, input_shape=(4,))
    found = curvature.hessian_top_eigenvalue(net, DATA, parameters="own", tolerance=1e-3)
    assert found == pytest.approx(np.linalg.eigvalsh(dense)[-1], rel=1e-3)
    assert curvature.hessian_trace(net, DATA, parameters="own", probes=20) == pytest.approx(np.trace(dense), rel=0.15)


def test_a_well_fitted_model_keeps_its_tiny_curvature():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, "sigmoid", use_bias=False)])
    model.set_weights([np.array([[30.0]])])
    net, data = pgdl.Network(model), pgdl.Data(np.float32([[1], [-1]]), np.array([1, 0]))
    for measure in (curvature.hessian_top_eigenvalue, curvature.hessian_trace):
        assert measure(net, data) == pytest.approx(np.exp(-30), rel=1e-3, abs=0)


@pytest.mark.parametrize("measure", [curvature.hessian_top_eigenvalue, curvature.hessian_trace])
def test_the_weighted_sample_stands_for_all_the_data(measure):
    net, data = pgdl.load_network("fashion-small/model_0"), pgdl.load_data("fashion-small")
    assert measure(net, data) == pytest.approx(measure(net, data, samples="all"), rel=0.1)


@pytest.mark.parametrize("seed", range(20))
def test_lanczos_finds_the_greatest_eigenvalue(seed):
    rng = np.random.default_rng(seed)
    matrix = (half := rng.normal(size=(30, 30))) + half.T - 3 * np.eye(30)
    found = curvature.top_eigenvalue(matrix.__matmul__, rng.normal(size=30), 1e-4)
    assert found == pytest.approx(np.linalg.eigvalsh(matrix)[-1], rel=1e-5)


def test_the_trace_with_a_layer_that_is_called_twice():
    inputs, shared = keras.Input((1,)), layers.Dense(1, use_bias=False)
    model = keras.Model(inputs, shared(shared(inputs)))
    model.set_weights([np.array([[0.8]])])
    p = scipy.special.expit(0.8**2)  # the loss is ln(1 + exp(-w^2))
    found = curvature.hessian_trace(pgdl.Network(model), pgdl.Data(np.float32([[1]]), np.array([1])), probes=2000)
    assert found == pytest.approx(1.6**2 * p * (1 - p) - 2 * (1 - p), abs=0.04)
