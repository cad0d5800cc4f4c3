"""The training set's curvature, in a form that makes any function of it cheap.

The Gauss-Newton matrix H = mean of J' (diag p - p p') J is U' U, where each row of U is a gradient J' u of one
example, with u drawn to have that covariance. H's sharpest directions are kept as they are, since they tie the layers
together, which no Kronecker factor can. What is left is taken array by array, as diagonal in the product of the
eigenvectors of that array's two Kronecker factors (EKFAC: George et al., 2018).
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import pgdl
from pgdl import Array, Tensor, ops
from pgdl_measures.pnml.descent import logits_at
from pgdl_measures.softmax import log_softmax

MOST_NUMBERS = 2**28  # in U, and in one input's Jacobian
_POOL, _GRADIENTS, _LEAST_GRADIENTS = 16_384, 2048, 32
_GRADIENTS_FOR_A_DIRECTION = 8
_LONGEST_FACTOR = 1280  # a longer one, such as that of an embedding's ids, is taken as diagonal
_BAND = 1.25  # eigenvalues within this ratio are treated alike
_FLATTEST = 1e-7  # of the largest eigenvalue; all that are smaller share a band


class Factors(NamedTuple):
    """The eigenvectors, as columns, for an array seen as a matrix (inputs, outputs). Empty stands for the identity."""

    inputs: Array
    outputs: Array

    @classmethod
    def of(cls, gradients: Array) -> "Factors":
        """From gradients of the shape (samples, inputs, outputs)."""

        def eigenvectors(matrices: Array) -> Array:
            if (side := matrices.shape[1]) > _LONGEST_FACTOR:
                return np.empty((side, 0), np.float32)
            columns = np.swapaxes(matrices, 0, 1).reshape(side, -1)
            return np.linalg.eigh((columns @ columns.T).astype(np.float64))[1].astype(np.float32)

        return cls(eigenvectors(gradients), eigenvectors(gradients.mT))

    def rotated(self, matrices: Array) -> Array:
        matrices = self.inputs.T @ matrices if self.inputs.size else matrices
        return np.asarray(matrices @ self.outputs) if self.outputs.size else matrices


@dataclass(frozen=True)
class Curvature:
    """Over P numbers: the network's parameters, flattened and joined."""

    sharpest: Array  # (directions, P), orthonormal
    factors: list[Factors]  # for each array of parameters
    eigenvalues: Array  # (directions + P,): along `sharpest`, and then along the products of the factors

    @classmethod
    def of(cls, tail: pgdl.Network, data: pgdl.Data, weights: list[Array]) -> "Curvature":
        """Of the mean loss on `data`, where the parameters of `tail` are `weights`."""
        gradients = _sampled_gradients(tail, data, weights)
        if not (scale := np.abs(gradients).max()) < math.inf:
            raise pgdl.Undefined("the network's gradients are not finite")
        gradients /= scale or 1  # their squares could vanish in single precision
        variances, sharpest = _leading_directions(gradients, len(gradients) // _GRADIENTS_FOR_A_DIRECTION)
        for rows in np.array_split(gradients, 16):
            rows -= (rows @ sharpest.T) @ sharpest
        factors, diagonals = [], []
        for block in _blocks(gradients, [(array.size // _outputs(array), _outputs(array)) for array in weights]):
            factors.append(Factors.of(block))
            rotated = factors[-1].rotated(block)
            diagonals.append(np.einsum("sio,sio->io", rotated, rotated).ravel())
        return cls(sharpest, factors, np.concatenate([variances, *diagonals], dtype=np.float64) * float(scale) ** 2)

    @property
    def band_eigenvalues(self) -> Array:
        """The mean eigenvalue in each band."""
        return np.array([self.eigenvalues[members].mean() for members in self._bands])

    def kernels(self, jacobians: Array) -> Array:
        """J J' within each band of eigenvalues: from (inputs, K, P) to (inputs, bands, K, K).

        So J g(H) J' is their sum, weighted by g of `band_eigenvalues`.
        """
        rows = jacobians.reshape(-1, jacobians.shape[-1])
        along = rows @ self.sharpest.T
        blocks = _blocks(rows - along @ self.sharpest, [(len(f.inputs), len(f.outputs)) for f in self.factors])
        rotated = [f.rotated(block).reshape(len(rows), -1) for f, block in zip(self.factors, blocks, strict=True)]
        coordinates = np.concatenate([along, *rotated], axis=1).reshape(*jacobians.shape[:2], -1)
        bands = (coordinates.take(members, axis=2) for members in self._bands)
        return np.stack([band @ band.mT for band in bands], axis=1)

    @functools.cached_property
    def _bands(self) -> list[Array]:
        relative = np.maximum(self.eigenvalues / (self.eigenvalues.max() or 1), _FLATTEST)
        band = np.floor(np.log(relative) / math.log(_BAND))
        return [np.flatnonzero(band == number) for number in np.unique(band)]


def pulled_back(f: pgdl.Forward, x: Tensor, directions: Tensor, parameters: list[Tensor]) -> Tensor:
    """J' u for each example and each of its `directions` u: from (examples, count, K) to (examples, count, P)."""

    def of_example(_: tuple[()], example: list[Tensor]) -> tuple[tuple[()], Tensor]:
        pullback = ops.vjp(lambda moved: (logits_at(f.for_training, example[0][None], moved), ()), parameters)[1]

        def of_direction(_: tuple[()], u: Tensor) -> tuple[tuple[()], Tensor]:
            return (), ops.concatenate([ops.ravel(gradient) for gradient in pullback(u[None])])

        return ops.scan(of_direction, (), example[1])

    return ops.scan(of_example, (), [x, directions])[1]


def _sampled_gradients(tail: pgdl.Network, data: pgdl.Data, weights: list[Array]) -> Array:
    """U. Most examples are too well fitted to add curvature, so each is drawn in proportion to 1 - p . p."""
    pool, rng = data.sample(_POOL), data.rng("pnml curvature")
    count = int(np.clip(MOST_NUMBERS // sum(array.size for array in weights), _LEAST_GRADIENTS, _GRADIENTS))
    p = np.exp(log_softmax(tail.map(logits_at, pool.inputs, shared=[weights])))
    doubts = np.sum(p * (1 - p), axis=1) + 1e-30
    chances = doubts / doubts.sum()
    chosen = np.searchsorted(np.cumsum(chances), (np.arange(count) + 0.5) / count)
    # With random signs s, u = sqrt(p) s - p (sqrt(p) . s) has the covariance diag p - p p'.
    signed = np.sqrt(p[chosen]) * rng.choice([-1, 1], (count, tail.classes))
    u = (signed - p[chosen] * signed.sum(axis=1, keepdims=True)) / np.sqrt(count * len(pool) * chances[chosen, None])
    gradients = np.empty((count, sum(array.size for array in weights)), np.float32)
    for rows in np.array_split(np.arange(count), math.ceil(gradients.size / 2**24)):
        gradients[rows] = tail.map(pulled_back, pool.inputs[chosen[rows]], u[rows, None], shared=[weights])[:, 0]
    return gradients


def _leading_directions(rows: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues of U' U and their eigenvectors, as rows, by subspace iteration."""
    basis = rows[:: max(1, len(rows) // (2 * count))].T
    for _ in range(2):
        left = np.linalg.qr(rows @ basis)[0]
        basis = rows.T @ left
        basis /= np.abs(basis).max() or 1
    projected = left.T @ rows
    variances, mixes = np.linalg.eigh((projected @ projected.T).astype(np.float64))
    kept = np.flatnonzero(variances > 1e-4 * variances[-1])[-count:]  # smaller ones would lose their orthogonality
    return variances[kept], (mixes[:, kept] / np.sqrt(variances[kept])).T.astype(np.float32) @ projected


def _outputs(array: Array) -> int:
    return array.shape[-1] if array.ndim else 1


def _blocks(rows: Array, shapes: list[tuple[int, int]]) -> list[Array]:
    """From (rows, P) to (rows, inputs, outputs) for each array."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    return [part.reshape(-1, *shape) for part, shape in zip(np.split(rows, ends[:-1], axis=1), shapes, strict=True)]
