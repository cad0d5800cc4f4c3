"""What is computed from a network once, and shared among the measures that ask for it."""

import functools
from collections.abc import Callable, Hashable

import cachetools
import numpy as np

from pgdl.arrays import Array
from pgdl.backends.interface import Tensor
from pgdl.data.rows import Rows
from pgdl.errors import InputError, Unsupported
from pgdl.network import lanczos, rough
from pgdl.network.executor import Executor, Program
from pgdl.network.forward import Forward
from pgdl.network.graph import Graph
from pgdl.network.layer import Layer
from pgdl.network.weights import Weights

_LOGITS_KEPT_BYTES = 64 * 2**20


class SharedPasses:
    def __init__(self, graph: Graph, weights: Weights, executor: Executor) -> None:
        self._graph, self._weights, self._executor = graph, weights, executor
        self._logits = cachetools.LRUCache[Hashable, Array](_LOGITS_KEPT_BYTES, lambda kept: max(kept.nbytes, 2**20))

    @functools.cached_property
    def layers(self) -> tuple[Layer, ...]:
        self._graph.require_layers()
        return tuple(Layer.of(self._graph, self._weights, number) for number in range(len(self._graph.layers)))

    @functools.cached_property
    def operator_norms(self) -> Array:
        return lanczos.operator_norms(self.layers, self._executor)

    def rough_logits(self, x: Rows) -> Array | None:
        """None where they would save no time, or show a network that may be dead or overflow."""
        if not (self._executor.backend.gains_from_bfloat16 and rough.pays(self._graph, len(x))):
            return None
        logits = self.logits(x, rough.logits)
        return logits if np.isfinite(logits).all() and np.ptp(logits, axis=0).any() else None

    @cachetools.cachedmethod(lambda self: self._logits, key=lambda _, x, *program: (x.identity, *program))
    def logits(self, x: Rows, program: Callable[[Forward, Tensor], Tensor] = Forward.__call__, /) -> Array:
        """Kept by the identity of the rows, so that measures which draw the same sample share one pass."""
        if any(given.vocabulary for given in self._graph.inputs):
            x = x.map(functools.partial(_sound_ids, self._graph))
        batches = self._executor.in_batches(Program(program), [x], (), passes=1)
        return np.concatenate([batch.outputs for batch in batches])


def _sound_ids(graph: Graph, batch: Array) -> Array:
    """An embedding would round an id down, and on some back ends take its last row for one that is too large."""
    ends = np.cumsum([np.prod(given.shape, dtype=int) for given in graph.inputs])
    for given, ids in zip(graph.inputs, np.split(batch.reshape(len(batch), -1), ends[:-1], axis=1), strict=True):
        if given.vocabulary is None:
            continue
        if (ids != np.rint(ids)).any():
            raise Unsupported(
                "the model takes ids, and was given fractions: ids cannot be blended, scaled or perturbed"
            )
        if ids.min() < 0 or ids.max() >= given.vocabulary:
            raise InputError(
                f"the model knows the ids 0 to {given.vocabulary - 1}, and the data has {ids.min():.0f} to "
                f"{ids.max():.0f}. Encode it with the model's own vocabulary."
            )
    return batch
