"""Margins in the space of the inputs, to first order, and the Jacobians behind them."""

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Count

# Each example takes a backward pass for each class. This many fit the time limit on the competition's largest models.
PASSES = 12_000


@pgdl.measure
def input_layer_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None) -> float:
    """Minus the 10th percentile of the first-order distance from an input to the decision boundary.

    The distance is min over k != y of (f_y - f_k) / |grad_x (f_y - f_k)|. `samples` defaults to 12,000 / classes.
    """
    return -_low_distance(net, data.sample(samples or _affordable(net)))


@pgdl.measure
def constrained_margin(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, components: Count = 5
) -> float:
    """The input-layer margin with gradients projected on the data's leading principal components.

    Our reading of the abstract of Mouton, Theunissen and Davel (2024). `samples` defaults to 12,000 / classes.
    """
    return -_low_distance(net, data.sample(samples or _affordable(net)), principal_axes(data.sample(2000), components))


@pgdl.measure
def margin_jacobian(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, margin_samples: Samples | None = None
) -> float:
    """(l / gamma^2)^(1/l), plus the mean squared entry of the logits' Jacobians at the layers, over l gamma.

    `samples` defaults to 12,000 / classes, and `margin_samples` to `samples`.
    """
    samples = samples or _affordable(net)
    depth, gamma = len(net.layers), net.output_margin(data.sample(margin_samples or samples))
    squares = net.map(_jacobian_squares, data.sample(samples).x, passes=3).astype(np.float64)
    mean_entry = np.mean(squares / [net.classes * layer.input.size for layer in net.layers])
    return float((depth / gamma**2) ** (1 / depth) + mean_entry / (depth * gamma))


@pgdl.per_task
def principal_axes(data: pgdl.Data, components: int) -> Array:
    """Unit columns, largest variance first."""
    x = data.x.reshape(len(data), -1)
    x = x - x.mean(axis=0)
    variances, mixtures = np.linalg.eigh((x @ x.T if len(x) < x.shape[1] else x.T @ x).astype(np.float64))
    leading = mixtures[:, variances > 1e-6 * variances[-1]][:, ::-1][:, :components].astype(np.float32)
    if not leading.size:
        raise pgdl.Undefined("all of the inputs are the same")
    axes = x.T @ leading if len(x) < x.shape[1] else leading
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def _affordable(net: pgdl.Network) -> int:
    return max(PASSES // net.classes, 4)


def _low_distance(net: pgdl.Network, data: pgdl.Data, *axes: Array) -> float:
    gaps, squares = net.map(_gaps_and_slopes, data.x, data.y, shared=axes, passes=3, site=net.sites[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        low = np.percentile(np.nan_to_num(gaps / np.sqrt(squares, dtype=float), posinf=np.inf).min(axis=1), 10)
    if not (squares.any() and abs(low) < 1e300):
        raise pgdl.Undefined("the network is dead: its logits have no gradient at most inputs")
    return float(low)


def _gaps_and_slopes(f: pgdl.Forward, x: Tensor, y: Tensor, *axes: Tensor, site: pgdl.Site) -> list[Tensor]:
    trace, gradients = f.linearize(x, [site])
    classes = trace[-1].shape[1]

    def against(_: tuple[()], offset: Tensor) -> tuple[tuple[()], Tensor]:
        contrast = ops.one_hot(y, classes) - ops.one_hot((y + offset) % classes, classes)
        slope = ops.reshape(gradients(contrast)[0], (-1, site.size))
        return (), ops.stack([ops.row_dot(contrast, trace[-1]), ops.row_squares(slope @ axes[0] if axes else slope)])

    return list(ops.unstack(ops.transpose(ops.scan(against, (), ops.arange(1, classes))[1], (1, 2, 0)), 2))


def _jacobian_squares(f: pgdl.Forward, x: Tensor) -> Tensor:
    trace, gradients = f.linearize(x, [a for a, _ in f.layers])

    def of_logit(_: tuple[()], unit: Tensor) -> tuple[tuple[()], Tensor]:
        return (), ops.stack([ops.row_squares(g) for g in gradients(ops.zeros_like(trace[-1]) + unit)], axis=1)

    return ops.sum(ops.scan(of_logit, (), ops.eye(trace[-1].shape[1]))[1], axis=0)
