"""Margins in the space of the inputs, to first order, and the Jacobians behind them."""

import math

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Count
from pgdl_measures.sampling import MANY_CLASSES, affordable

# Each example takes a backward pass for each class. This many fit the time limit on the competition's largest models.
PASSES = 12_000
DIRECTIONS = 9  # with very many classes, the backward passes that an example takes instead


@pgdl.measure(needs="continuous-inputs")
def input_layer_margin(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, rivals: Count | None = None
) -> float:
    """Minus the 10th percentile of the first-order distance from an input to the decision boundary.

    The distance is min over k != y of (f_y - f_k) / |grad_x (f_y - f_k)|. k runs over the `rivals` of largest logit:
    by default all, and past 128 classes nine. `samples` defaults to 12,000 / (rivals + 1).
    """
    return -_low_distance(net, data, samples, rivals)


@pgdl.measure(needs="continuous-inputs")
def constrained_margin(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    components: Count = 5,
    rivals: Count | None = None,
) -> float:
    """The input-layer margin with gradients projected on the data's leading principal components.

    Our reading of the abstract of Mouton, Theunissen and Davel (2024). Defaults are those of input-layer-margin.
    """
    spanning = data.sample(min(2000, max(100, 2**26 // math.prod(data.shape))))
    return -_low_distance(net, data, samples, rivals, principal_axes(spanning, components))


@pgdl.measure(needs="layers")
def margin_jacobian(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, margin_samples: Samples | None = None
) -> float:
    """(l / gamma^2)^(1/l), plus the mean squared entry of the logits' Jacobians at the layers, over l gamma.

    An embedding has no Jacobian at its ids, and is left out of that mean. Past 128 classes, a Jacobian's squared norm
    is estimated without bias from nine random combinations of the logits. `samples` defaults to 12,000 / classes, or
    there to 1,200, and `margin_samples` to `samples`.
    """
    many = net.classes > MANY_CLASSES
    samples = samples or affordable(net, PASSES // (DIRECTIONS + 1 if many else net.classes), least=16)
    depth, gamma = len(net.layers), net.output_margin(data.sample(margin_samples or samples))
    sites = tuple(layer.input for layer in net.layers if not layer.input.discrete)
    if not sites:
        raise pgdl.Unsupported("the model's only layers are embeddings, and ids have no Jacobian")
    sample = data.sample(samples)
    noise = [sample.noise((DIRECTIONS, net.classes), "logits")] if many else []
    squares = net.map(_jacobian_squares, sample.inputs, *noise, passes=3, sites=sites).astype(np.float64)
    mean_entry = np.mean(squares / [net.classes * site.size for site in sites])
    return float((depth / gamma**2) ** (1 / depth) + mean_entry / (depth * gamma))


@pgdl.per_task
def principal_axes(data: pgdl.Data, components: int) -> Array:
    """Unit columns, largest variance first."""
    x = data.inputs[:].reshape(len(data), -1)
    x -= x.mean(axis=0)
    variances, mixtures = np.linalg.eigh((x @ x.T if len(x) < x.shape[1] else x.T @ x).astype(np.float64))
    leading = mixtures[:, variances > 1e-6 * variances[-1]][:, ::-1][:, :components].astype(np.float32)
    if not leading.size:
        raise pgdl.Undefined("all of the inputs are the same")
    axes = x.T @ leading if len(x) < x.shape[1] else leading
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def _low_distance(
    net: pgdl.Network, data: pgdl.Data, samples: Samples | None, rivals: int | None, *axes: Array
) -> float:
    rivals = min(rivals or (DIRECTIONS if net.classes > MANY_CLASSES else net.classes), net.classes - 1)
    sample = data.sample(samples or affordable(net, max(PASSES // (rivals + 1), 4), least=16))
    gaps, squares = net.map(
        _gaps_and_slopes, sample.inputs, sample.y, shared=axes, passes=3, site=net.sites[0], rivals=rivals
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        low = np.percentile(np.nan_to_num(gaps / np.sqrt(squares, dtype=float), posinf=np.inf).min(axis=1), 10)
    if not (squares.any() and abs(low) < 1e300):
        raise pgdl.Undefined("the network is dead: its logits have no gradient at most inputs")
    return float(low)


def _gaps_and_slopes(
    f: pgdl.Forward, x: Tensor, y: Tensor, *axes: Tensor, site: pgdl.Site, rivals: int
) -> list[Tensor]:
    """f_y - f_k, and the squared length of its gradient, each of shape (examples, rivals)."""
    trace, gradients = f.linearize(x, [site])
    logits, own = trace[-1], ops.one_hot(y, trace[-1].shape[1])

    def against(_: tuple[()], rival: Tensor) -> tuple[tuple[()], Tensor]:
        contrast = own - ops.one_hot(rival, logits.shape[1])
        slope = ops.reshape(gradients(contrast)[0], (-1, site.size))
        return (), ops.stack([ops.row_dot(contrast, logits), ops.row_squares(slope @ axes[0] if axes else slope)])

    strongest = ops.top_k(ops.where(own > 0, -1e30, logits), rivals)[1]
    by_rival = ops.scan(against, (), ops.transpose(strongest))[1]
    return list(ops.unstack(ops.transpose(by_rival, (1, 2, 0)), 2))


def _jacobian_squares(f: pgdl.Forward, x: Tensor, *noise: Tensor, sites: tuple[pgdl.Site, ...]) -> Tensor:
    """|df/da|_F^2 at each site, of shape (examples, sites).

    It is the sum of |u' df/da|^2 over unit vectors u. With `noise` of shape (examples, P, classes), u runs over P
    vectors of random signs over sqrt(P) instead, which has the same expectation.
    """
    trace, gradients = f.linearize(x, sites)

    def along(_: tuple[()], u: Tensor) -> tuple[tuple[()], Tensor]:
        return (), ops.stack([ops.row_squares(g) for g in gradients(ops.zeros_like(trace[-1]) + u)], axis=1)

    directions = ops.swapaxes(ops.sign(noise[0]), 0, 1) / DIRECTIONS**0.5 if noise else ops.eye(trace[-1].shape[1])
    return ops.sum(ops.scan(along, (), directions)[1], axis=0)
