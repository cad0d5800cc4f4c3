"""Algorithm 1 followed in logit space, around the one fine-tuning that has no added example.

At each of its visits e, at step t_e, the added pair (x, y) gives the weights a push J' r_e / B_e. Here J is the
Jacobian of the logits at x, r_e is the one-hot y less the softmax there at that time, and B_e is the batch's size.
Momentum carries the push on and the training set pulls it back, so that s steps later it has moved the weights by
R(H, s) times the push, with H the curvature. The logits at step t are then

    f(t) = f_0(t) + sum over t_e < t of J R(H, t - t_e) J' r_e / B_e,

where f_0 is those of the fine-tuning with nothing added. Only the K x K matrices J R J' depend on the input.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

import pgdl
from pgdl import Array
from pgdl_measures.pnml.descent import Advance, Descent, logits_at
from pgdl_measures.pnml.keeping import Arrays
from pgdl_measures.pnml.kronecker import MOST_NUMBERS, Curvature, Factors, pulled_back
from pgdl_measures.pnml.tuning import Tuning, Visits
from pgdl_measures.softmax import log_softmax

MOST_CLASSES = 256
MOST_PARAMETERS = 2**24
_CHUNK_NUMBERS = 2**25


@dataclass(frozen=True)
class Linearized:
    """All that it needs of the training set."""

    tail: pgdl.Network
    tuning: Tuning
    visits: Visits
    path: list[list[Array]]  # the parameters before each visit, and at the end
    curvature: Curvature  # half way along it

    @classmethod
    def of(cls, tail: pgdl.Network, data: pgdl.Data, tuning: Tuning, advance: Advance) -> "Linearized":
        descent = Descent(tail, data, tuning)
        path = descent.path(advance)
        return cls(tail, tuning, descent.visits, path, Curvature.of(tail, data, path[len(path) // 2]))

    def to_arrays(self) -> Arrays:
        arrays = {"sharpest": self.curvature.sharpest, "eigenvalues": self.curvature.eigenvalues}
        for number, (inputs, outputs) in enumerate(self.curvature.factors):
            path = np.stack([weights[number] for weights in self.path])
            arrays |= {f"path {number}": path, f"inputs {number}": inputs, f"outputs {number}": outputs}
        return arrays

    @classmethod
    def from_arrays(cls, tail: pgdl.Network, tuning: Tuning, visits: Visits, arrays: Arrays) -> "Linearized":
        numbers = range(len(tail.parameters))
        path = [[arrays[f"path {number}"][visit] for number in numbers] for visit in range(len(visits.times))]
        factors = [Factors(arrays[f"inputs {number}"], arrays[f"outputs {number}"]) for number in numbers]
        return cls(tail, tuning, visits, path, Curvature(arrays["sharpest"], factors, arrays["eigenvalues"]))

    def logits(self, inputs: Array, labels: Array, advance: Advance) -> Array:
        """At each input, after training on it with each of its `labels`: shape (inputs, labels, classes)."""
        classes, halfway = self.tail.classes, self.path[len(self.path) // 2]
        unpushed = np.stack([self.tail.map(logits_at, inputs, shared=[weights]) for weights in self.path], axis=1)
        numbers = classes * max(sum(array.size for array in halfway), classes * len(self._responses.T))
        size, chunks = math.ceil(len(inputs) / math.ceil(len(inputs) / max(1, _CHUNK_NUMBERS // numbers))), []
        for start in range(0, len(inputs), size):
            rows = np.minimum(np.arange(start, start + size), len(inputs) - 1)  # all of one size, for one trace
            each_logit = np.tile(np.eye(classes), (size, 1, 1))
            kernels = self.curvature.kernels(self.tail.map(pulled_back, inputs[rows], each_logit, shared=[halfway]))
            chunks.append(self._followed(unpushed[rows], kernels)[: len(inputs) - start])
            advance(len(chunks[-1]))
        return np.take_along_axis(np.concatenate(chunks), labels[:, :, None], axis=1)

    def _followed(self, unpushed: Array, kernels: Array) -> Array:
        """From f_0, (inputs, visits + 1, K), and `Curvature.kernels` to the last logits, (inputs, labels, K)."""
        count, bands, classes, _ = kernels.shape
        times, kernels = np.array(self.visits.times), kernels.reshape(count, bands, -1).astype(np.float64)
        pushes = np.zeros((count, 0, classes, classes))
        for visit, time in enumerate(times):
            reach = (self._responses[time - times[:visit]] @ kernels).reshape(pushes.shape)
            logits = unpushed[:, visit, None] + np.sum(pushes @ reach, axis=1)
            if visit < len(self.visits.shares):
                push = (np.eye(classes) - np.exp(log_softmax(logits))) * self.visits.shares[visit]
                pushes = np.concatenate([pushes, push[:, None]], axis=1)
        return np.asarray(logits)

    @functools.cached_property
    def _responses(self) -> Array:
        return self.tuning.responses(self.curvature.band_eigenvalues, self.visits.steps)


def require_small_enough(tail: pgdl.Network) -> None:
    parameters = sum(array.size for array in tail.parameters)
    if tail.classes > MOST_CLASSES or parameters > MOST_PARAMETERS or tail.classes * parameters > MOST_NUMBERS:
        raise pgdl.InputError(
            f"the approximate learner takes up to {MOST_CLASSES} classes, {MOST_PARAMETERS:,} trained parameters, and "
            f"{MOST_NUMBERS:,} for their product; here there are {tail.classes} and {parameters:,}. Train fewer "
            "layers, or use the closed form (--analytic)."
        )
