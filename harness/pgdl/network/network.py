"""`Network`: a trained classifier as measures think of it, whoever trained it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optree

from pgdl.arrays import Array
from pgdl.backends.interface import Tensor
from pgdl.data.examples import Data
from pgdl.data.rows import Rows
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.network import copies, rough, tail
from pgdl.network.executor import Executor, Program
from pgdl.network.forward import Forward
from pgdl.network.graph import Graph, Input, Site
from pgdl.network.importing import Shapes, import_model
from pgdl.network.layer import Layer
from pgdl.network.lowered import Lowered, Origin
from pgdl.network.passes import SharedPasses
from pgdl.network.weights import Weights, parameters_of

Inputs = Array | Rows | Sequence[Array] | Mapping[str, Array]


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Network:
    """A classifier in inference mode and float32, whose output is logits: a graph and its weights, which never change.

    `model` is anything that an importer takes, and is left as it is. `input_shape` is needed where the model leaves
    it open; for several inputs it is a list of shapes. `initial_weights` is like Keras's `get_weights()`, or
    PyTorch's `state_dict()`.
    """

    graph: Graph
    weights: Weights
    origin: Origin
    _executor: Executor
    _passes: SharedPasses

    def __init__(self, model: Any, *, input_shape: Shapes | None = None, initial_weights: Any = None) -> None:
        lowered = import_model(model, input_shape)
        graph, weights, origin = lowered.graph, lowered.weights, lowered.origin
        if initial_weights:
            kept = origin.as_arrays(initial_weights)
            origin = replace(origin, initial_weights=lambda: kept)
        executor = Executor(graph, weights)
        passes = SharedPasses(graph, weights, executor)
        vars(self).update(graph=graph, weights=weights, origin=origin, _executor=executor, _passes=passes)

    def __repr__(self) -> str:
        return f"Network(inputs of shape {self.input_shape}, {len(self.graph.layers)} layers, {self.classes} classes)"

    def __copy__(self) -> "Network":
        """The same network, which shares what has been computed and has a `model` of its own."""
        twin = object.__new__(Network)
        vars(twin).update({name: value for name, value in vars(self).items() if name != "model"})
        return twin

    @functools.cached_property
    def model(self) -> Any:
        """A copy in its own framework, which gives logits. It is yours to change, and this network stays as it is."""
        return self.origin.logits_model()

    @property
    def sites(self) -> tuple[Site, ...]:
        """Every place at which there is a tensor, from the input to the logits."""
        return self.graph.sites

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The arrays that it takes. Several are flattened and joined in this order, so that `x` is one array."""
        return self.graph.inputs

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one example, with the channels last."""
        return self.sites[0].shape

    @property
    def takes_tokens(self) -> bool:
        """Whether it looks some of its inputs up as ids, which cannot be blended or perturbed."""
        return self.sites[0].discrete

    @property
    def classes(self) -> int:
        """The number of logits."""
        return self.sites[-1].size

    @property
    def products(self) -> int:
        """The multiplications of its layers, for one example."""
        return self.graph.products

    @property
    def shares_weights(self) -> bool:
        """Whether it calls a layer more than once."""
        return self.graph.shares_weights

    @property
    def all_dense(self) -> bool:
        """Whether all its `parameters` belong to dense layers on vectors."""
        return copies.all_dense(self.graph)

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The convolutions, dense maps and embeddings, in order. One that is called several times counts once."""
        return self._passes.layers

    @functools.cached_property
    def initial(self) -> "Network":
        """The same network with the weights that it had before training."""
        if self.origin.initial_weights is None:
            raise Undefined("the model comes without its initial weights (weights_init.hdf5)")
        return Network(Lowered(self.graph, self.weights.refolded(self.graph, self.origin.initial_weights())))

    def with_weights(self, kernels: Sequence[Array], biases: Sequence[Array]) -> "Network":
        """The same network with other (folded) kernels and biases, one of each for each layer."""
        return Network(Lowered(self.graph, self.weights.with_layers(kernels, biases)))

    @property
    def parameters(self) -> list[Array]:
        """What derivatives are taken by: the layers' (folded) kernels, and then the biases of those that have one."""
        return parameters_of(self.graph, self.weights.kernels, self.weights.biases, self.weights.unfolded)

    @functools.cached_property
    def unfolded(self) -> "Network":
        """The same network, whose `parameters` are all those that the model was trained by, normalizations' too."""
        if not self.weights.unfolded:
            raise Unsupported("a network with changed kernels no longer has the parameters of its model")
        return Network(Lowered(replace(self.graph, own_parameters=True), self.weights, self.origin))

    @property
    def trained(self) -> "Network":
        """`unfolded`; or itself if it was given other kernels, which are then the only parameters that it has."""
        return self.unfolded if self.weights.unfolded else self

    def losses(self, data: Data) -> Array:
        """Each example's cross-entropy, in nats."""
        logits, rows = self.logits(data.inputs).astype(np.float64), np.arange(len(data))
        y = data.labels_for(self.classes)
        logits -= logits[rows, y, None]
        logits[rows, y] = -np.inf
        return np.asarray(np.logaddexp(0, np.logaddexp.reduce(logits, axis=1)))

    def loss_gradients(self, data: Data) -> list[Array]:
        """The gradient of the mean loss, by each of `parameters`."""
        return [total / len(data) for total in self.total(Forward.loss_gradients, *self._examples(data), passes=3)]

    def example_gradients(self, data: Data) -> Array:
        """Each example's loss gradient, with `parameters` flattened and joined: shape (examples, numbers)."""
        return np.asarray(self.map(Forward.example_gradients, *self._examples(data)))

    def hessian_times(self, data: Data, vectors: Sequence[Array]) -> list[Array]:
        """H v, for the Hessian H of the mean loss. v and the result have the shapes of `parameters`."""
        if [np.shape(vector) for vector in vectors] != [parameter.shape for parameter in self.parameters]:
            raise InputError("hessian_times takes a list of arrays with the shapes of net.parameters.")
        totals = self.total(Forward.hessian_times, *self._examples(data), shared=[list(vectors)], passes=6)
        return [total / len(data) for total in totals]

    def tail(self, layers: int) -> tuple[Callable[[Array | Rows], Array], "Network"]:
        """The network cut before its last `layers` layers: `features`, and `tail`, a network on those features."""
        if not 1 <= layers <= len(self.layers):
            raise InputError(f"the model has {len(self.layers)} layers; {layers} of them cannot be trained.")
        rest = tail.cut(self.graph, self.weights, layers)

        def features(x: Array | Rows) -> Array:
            return np.asarray(self.map(tail.features, self._rows(x), frontier=rest.frontier))

        return features, Network(Lowered(rest.graph, rest.weights))

    def logits(self, x: Inputs) -> Array:
        """Undefined if they are not finite, or if the network is dead: the same logits for all of many inputs."""
        rows = self._rows(x)
        logits = self._passes.logits(rows)
        if not np.isfinite(logits).all():
            raise Undefined("the logits are not finite")
        if len(rows) >= 8 and np.allclose(logits, logits[0], rtol=1e-6, atol=0) and (rows[:8] != rows[0]).any():
            raise Undefined("the network is dead: its logits do not depend on its input")
        return logits.copy()

    def accuracy(self, data: Data) -> float:
        """The share of the examples whose largest logit is their label's."""
        rows, y = self._examples(data)
        return float(np.mean(self._passes.logits(rows).argmax(axis=1) == y))

    def margins(self, data: Data) -> Array:
        """For each example, its label's logit minus the largest other logit."""
        return _margins(self.logits(data.inputs), data.labels_for(self.classes))

    def output_margin(self, data: Data) -> float:
        """gamma: the 10th percentile of the margins. Undefined unless it is positive."""
        rows, y = self._examples(data)

        def exact_margins(indices: Array) -> Array:
            return _margins(self._passes.logits(rows.take(indices)), y[indices])

        if (rough_logits := self._passes.rough_logits(rows)) is None:
            gamma = float(np.percentile(self.margins(data), 10))
        else:
            gamma = rough.percentile(_margins(rough_logits, y), exact_margins, 10)
        if gamma <= 0:
            raise Undefined(f"the 10th percentile of the margins is {gamma:.3g}: the model does not fit its data")
        return gamma

    def activations(self, x: Inputs, site: Site) -> Array:
        """The tensor at `site`, for each input."""
        return np.asarray(self.map(_activations, self._rows(x), site=site))

    def margin_gradients(self, data: Data, site: Site) -> tuple[Array, Array]:
        """Each example's margin, and the length of that margin's gradient with respect to the tensor at `site`."""
        margins, lengths = self.map(_margin_gradients, *self._examples(data), passes=3, site=site)
        if not lengths.any():
            raise Undefined(f"the network is dead: no margin has a gradient at {site.name!r}")
        return margins.astype(np.float64), lengths.astype(np.float64)

    def operator_norms(self) -> Array:
        """|W|_2 of each layer as a linear operator at its real input size, stride and padding."""
        return self._passes.operator_norms.copy()

    def map(self, program: Callable[..., Any], *batched: Any, shared: Any = (), passes: int = 1, **fixed: Any) -> Any:
        """`program(f, *batch, *shared, **fixed)` over batches of the arrays, with its outputs joined as arrays.

        `f` is a `Forward`. A program is compiled once for each architecture and each value of `fixed`, so define
        it at the top level of a module. `passes` is about how many forward passes' tensors it holds at once.
        """
        joined, count = None, len(batched[0])
        for batch in self._executor.in_batches(Program(program, fixed), batched, shared, passes):
            if joined is None:
                joined = optree.tree_map(lambda part: np.empty((count, *part.shape[1:]), part.dtype), batch.outputs)
            for whole, part in zip(optree.tree_leaves(joined), optree.tree_leaves(batch.outputs), strict=True):
                whole[batch.rows] = part
        return joined

    def total(self, program: Callable[..., Any], *batched: Any, shared: Any = (), passes: int = 1, **fixed: Any) -> Any:
        """Like `map`, with the outputs summed over the batches."""
        batches = self._executor.in_batches(Program(program, fixed), batched, shared, passes)
        return functools.reduce(functools.partial(optree.tree_map, np.add), (batch.outputs for batch in batches))

    def run(self, program: Callable[..., Any], *arguments: Any, **fixed: Any) -> Any:
        """`program(f, *arguments, **fixed)` in one compiled call, for work that is not example by example."""
        return self.bind(program, *arguments, **fixed)()

    def bind(self, program: Callable[..., Any], *arguments: Any, **fixed: Any) -> Callable[..., Any]:
        """`run` with its first arguments given, and copied to the device only once."""
        first = self._executor.tensors(list(arguments))
        return lambda *more: self._executor.once(Program(program, fixed), first + self._executor.tensors(list(more)))

    def _examples(self, data: Data) -> tuple[Rows, Array]:
        return self._rows(data.inputs), data.labels_for(self.classes)

    def _rows(self, x: Any) -> Rows:
        if isinstance(x, Mapping):
            x = [x[given.name] for given in self.inputs] if len(self.inputs) > 1 else next(iter(x.values()))
        if len(self.inputs) > 1 and isinstance(x, list | tuple):
            x = np.concatenate([np.reshape(array, (len(array), -1)) for array in x], axis=1, dtype=np.float32)
        rows, shape = Rows.of(x), self.input_shape
        is_channels_first = rows.shape[1:] != shape and rows.shape[1:] == (*shape[-1:], *shape[:-1])
        if self.inputs[0].channels_moved and is_channels_first:
            return rows.map(lambda batch: np.moveaxis(batch, 1, -1), shape, name="channels last")
        return _in_shape(rows, shape)


def _in_shape(rows: Rows, shape: tuple[int, ...]) -> Rows:
    if [size for size in rows.shape[1:] if size > 1] != [size for size in shape if size > 1]:
        raise InputError(f"the model takes inputs of shape {shape}, and was given {rows.shape[1:]}.")
    return rows.reshape(shape)


def _margins(logits: Array, y: Array) -> Array:
    others, rows = logits.astype(np.float64), np.arange(len(y))
    own = others[rows, y]
    others[rows, y] = -np.inf
    return np.asarray(own - others.max(axis=1))


def _activations(f: Forward, x: Tensor, *, site: Site) -> Tensor:
    return f.trace(x, until=site)[site]


def _margin_gradients(f: Forward, x: Tensor, y: Tensor, *, site: Site) -> tuple[Tensor, Tensor]:
    return f.margin_gradients(x, y, site)[:2]
