"""The margin, weighed against the logits' Jacobians at the layers (Morwani, Vashisht and Ramaswamy, 2020)."""

import math

import numpy as np

import pgdl
from pgdl import Samples, Tensor, ops
from pgdl_measures.sampling import MANY_CLASSES, affordable

_PASSES = 12_000
_DIRECTIONS_IN_ALL = 1500  # over a sample. They leave an error of about 1% in the Jacobians' term
_MOST_DIRECTIONS = 9  # for one example, with very many classes


@pgdl.measure(needs="layers")
def margin_jacobian(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    margin_samples: Samples | None = None,
    directions: Samples | None = None,
) -> float:
    """(l / gamma^2)^(1/l), plus the mean squared entry of the logits' Jacobians at the layers, over l gamma.

    An embedding has no Jacobian at its ids, and is left out of that mean. `samples` defaults to 12,000 / classes, or
    past 128 classes to 1,200, and `margin_samples` to `samples`.

    A Jacobian's squared norm is estimated without bias along random `directions` of the logits, or with `all` is exact.
    By default a sample shares 1,500 directions, which add little to its own error; the whole data gets the exact norm.
    Past 128 classes no example takes more than nine.
    """
    many = net.classes > MANY_CLASSES
    samples = samples or affordable(net, _PASSES // (_MOST_DIRECTIONS + 1 if many else net.classes), least=16)
    depth, gamma = len(net.layers), net.output_margin(data.sample(margin_samples or samples))
    sites = tuple(layer.input for layer in net.layers if not layer.input.discrete)
    if not sites:
        raise pgdl.Unsupported("the model's only layers are embeddings, and ids have no Jacobian")
    sample = data.sample(samples)
    if directions is None:
        directions = math.ceil(_DIRECTIONS_IN_ALL / len(sample)) if len(sample) < len(data) else net.classes
        directions = min(directions, _MOST_DIRECTIONS) if many else directions
    noise = (
        [] if directions == "all" or directions >= net.classes else [sample.noise((directions, net.classes), "logits")]
    )
    squares = net.map(_jacobian_squares, sample.inputs, *noise, passes=3, sites=sites).astype(np.float64)
    mean_entry = np.mean(squares / [net.classes * site.size for site in sites])
    return float((depth / gamma**2) ** (1 / depth) + mean_entry / (depth * gamma))


def _jacobian_squares(f: pgdl.Forward, x: Tensor, *noise: Tensor, sites: tuple[pgdl.Site, ...]) -> Tensor:
    """|df/da|_F^2 at each site, of shape (examples, sites).

    It is the sum of |u' df/da|^2 over unit vectors u. With `noise` of shape (examples, P, classes), u runs over P
    vectors of random signs over sqrt(P) instead, which has the same expectation.
    """
    trace, gradients = f.linearize(x, sites)

    def along(_: tuple[()], u: Tensor) -> tuple[tuple[()], Tensor]:
        return (), ops.stack([ops.row_squares(g) for g in gradients(ops.zeros_like(trace[-1]) + u)], axis=1)

    if noise:
        directions = ops.swapaxes(ops.sign(noise[0]), 0, 1) / math.sqrt(noise[0].shape[1])
    else:
        directions = ops.eye(trace[-1].shape[1])
    return ops.sum(ops.scan(along, (), directions)[1], axis=0)
