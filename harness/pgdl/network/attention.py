"""The part of attention that has no weights. Its four projections are layers of their own."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pgdl.backends.tensors import Tensor, ops
from pgdl.network.operations import Operation, Tensors

MaskRole = Literal["queries", "keys", "pairs"]


@dataclass(frozen=True)
class Attend(Operation):
    """softmax(q k' / sqrt(d)) v, head by head.

    The inputs are q of shape (examples, T, heads d), k of (examples, S, heads d), v of (examples, S, heads e), and
    then a mask for each of `masks`, true where attention is allowed: over the queries (examples, T), the keys
    (examples, S), or the pairs (examples, T, S). The output has the shape (examples, T, heads e).
    """

    heads: int
    masks: tuple[MaskRole, ...] = ()
    causal: bool = False
    silences_masked_queries: bool = False  # else a query that may attend to nothing attends to everything alike

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        queries, keys, values = (self._by_head(projection) for projection in inputs[:3])
        scores = ops.matmul(queries * queries.shape[-1] ** -0.5, ops.swapaxes(keys, 2, 3))
        allowed = self._allowed(inputs[3:], queries.shape[2], keys.shape[2])
        shares = ops.softmax(scores if allowed is None else ops.where(allowed, scores, -1e30), axis=-1)
        if allowed is not None and self.silences_masked_queries:
            shares = ops.where(allowed, shares, 0.0)
        mixed = ops.swapaxes(ops.matmul(shares, values), 1, 2)
        return ops.reshape(mixed, (-1, inputs[0].shape[1], inputs[2].shape[2]))

    def _by_head(self, projection: Tensor) -> Tensor:
        _, length, width = projection.shape
        return ops.swapaxes(ops.reshape(projection, (-1, length, self.heads, width // self.heads)), 1, 2)

    def _allowed(self, masks: Tensors, queries: int, keys: int) -> Tensor | None:
        """Of a shape that broadcasts to (examples, heads, T, S)."""
        allowed = ops.convert_to_tensor(np.tri(queries, keys, dtype=bool)) if self.causal else None
        for role, given in zip(self.masks, masks, strict=True):
            mask = ops.cast(given, "bool")
            if role != "pairs":
                mask = ops.expand_dims(mask, 2 if role == "queries" else 1)
            if len(mask.shape) == 3:
                mask = ops.expand_dims(mask, 1)
            allowed = mask if allowed is None else ops.logical_and(allowed, mask)
        return allowed
