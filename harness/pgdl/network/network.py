"""`Network`: a trained Keras classifier as measures think of it."""

import copy
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.tensors import KerasModel, tree
from pgdl.data.examples import Data
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.network import operators, programs
from pgdl.network.forward import Forward
from pgdl.network.graph import Graph, Site
from pgdl.network.operators import Layer
from pgdl.network.programs import Program, to_tensors

T = TypeVar("T")
_REMEMBERED = 16


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    tokens: bool  # whether the model looks its values up, as ids


@dataclass(frozen=True)
class Origin:
    model: Callable[[], Any]  # a fresh model of its own framework, as it was saved
    initial_weights: Callable[[], list[Array]] | None


class Network:
    """A classifier in inference mode and float32, whose output is logits. It never changes the Keras model.

    `input_shape` is needed where the model leaves it open. `initial_weights` is like `model.get_weights()`.
    """

    batch_size: int | None = None  # chosen from the sizes of the activations, unless set

    def __init__(
        self,
        model: KerasModel,
        *,
        input_shape: Sequence[int] | None = None,
        initial_weights: Sequence[Array] | None = None,
    ) -> None:
        from pgdl.importers.rewriting import graph_of

        graph = graph_of(model, _input_shape(model, input_shape))
        self._begin(graph, model.get_weights(), lambda: model, initial_weights and (lambda: initial_weights))

    @classmethod
    def _of(cls, graph: Graph, weights: Sequence[Array], model: Any, initial: Any) -> "Network":
        network = cls.__new__(cls)
        network._begin(graph, weights, model, initial)
        return network

    def _begin(self, graph: Graph, weights: Sequence[Array], model: Any, initial: Any) -> None:
        weights = [np.asarray(array, np.float32) for array in weights]
        if not all(np.isfinite(array).all() for array in weights):
            raise Undefined("some of the model's weights are NaN or infinite, as after training that diverged")
        steps = [graph.steps[index] for index in graph.layers]
        folded = [step.stored.fold(weights, step.linear.kernel_shape) for step in steps if step.stored and step.linear]
        self._make_model, self._load_initial, self._model, self._stored = model, initial, None, weights
        self._others = {index: weights[index] for index in graph.other_weights}
        self._hold(graph, [kernel for kernel, _ in folded], [bias for _, bias in folded])

    def _hold(self, graph: Graph, kernels: Sequence[Array], biases: Sequence[Array]) -> None:
        self._graph = graph
        self._kernels, self._biases = [*map(_read_only, kernels)], [*map(_read_only, biases)]
        self._memory: dict[Hashable, Any] = {}
        self._tensors: Any = None

    @property
    def model(self) -> KerasModel:
        """The Keras model itself. This network follows changes to its weights; no other measure sees them."""
        if self._model is None:
            self._model = self._make_model()
        return self._model

    @property
    def origin(self) -> "Origin":
        return Origin(self._make_model, self._load_initial or None)

    @property
    def inputs(self) -> "tuple[Input, ...]":
        return (Input("input", self.input_shape, False),)

    @property
    def sites(self) -> tuple[Site, ...]:
        """Every place at which there is a tensor, from the input to the logits."""
        return self._graph.sites

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.sites[0].shape

    @property
    def classes(self) -> int:
        return self.sites[-1].size

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The convolutions and dense maps, in order."""
        self._graph.require_layers()
        return self._remember("layers", lambda: tuple(map(self._layer, range(len(self._kernels)))))

    @property
    def initial(self) -> "Network":
        """The same network with the weights that it had before training."""
        if not self._load_initial:
            raise Undefined("the model comes without its initial weights (weights_init.hdf5)")
        return self._remember("initial", lambda: Network._of(self._graph, self._load_initial(), _no_model, None))

    def with_weights(self, kernels: Sequence[Array], biases: Sequence[Array]) -> "Network":
        """The same network with other (folded) kernels and biases, one of each for each layer."""
        return self._derived(self._graph, kernels, biases)

    def tail(self, layers: int) -> tuple[Callable[[Array], Array], "Network"]:
        """The network cut before its last `layers` layers: `features`, and `tail`, a network on those features."""
        if not 1 <= layers <= len(self.layers):
            raise InputError(f"the model has {len(self.layers)} layers; {layers} of them cannot be trained.")
        graph, frontier, averaged = self._graph.tail(layers)
        shapes = [step.linear.kernel_shape for step in graph.steps if step.linear]
        kernels = [kernel.reshape(shape) for kernel, shape in zip(self._kernels[-layers:], shapes, strict=True)]
        features = functools.partial(self.map, programs.features, sites=tuple(frontier), averaged=averaged)
        return features, self._derived(graph, kernels, self._biases[-layers:])

    def logits(self, x: Array) -> Array:
        """Undefined if they are not finite, or if the network is dead: the same logits for all of many inputs."""
        logits = self._logits(x)
        if not np.isfinite(logits).all():
            raise Undefined("the logits are not finite")
        if len(x) >= 8 and np.allclose(logits, logits[0], rtol=1e-6, atol=0) and (x[:8] != x[0]).any():
            raise Undefined("the network is dead: its logits do not depend on its input")
        return logits.copy()

    def accuracy(self, data: Data) -> float:
        return float(np.mean(self._logits(data.x).argmax(axis=1) == data.y))

    def margins(self, data: Data) -> Array:
        """For each example, its label's logit minus the largest other logit."""
        logits, rows = self.logits(data.x).astype(np.float64), np.arange(len(data))
        own = logits[rows, data.y]
        logits[rows, data.y] = -np.inf
        return np.asarray(own - logits.max(axis=1))

    def output_margin(self, data: Data) -> float:
        """gamma: the 10th percentile of the margins. Undefined unless it is positive."""
        gamma = float(np.percentile(self.margins(data), 10))
        if gamma <= 0:
            raise Undefined(f"the 10th percentile of the margins is {gamma:.3g}: the model does not fit its data")
        return gamma

    def activations(self, x: Array, site: Site) -> Array:
        """The tensor at `site`, for each input."""
        return self.map(programs.activations, x, site=site)  # type: ignore[no-any-return]

    def margin_gradients(self, data: Data, site: Site) -> tuple[Array, Array]:
        """Each example's margin, and the length of that margin's gradient with respect to the tensor at `site`."""
        margins, lengths = self.map(programs.margin_gradients, data.x, data.y, passes=3, site=site)
        if not lengths.any():
            raise Undefined(f"the network is dead: no margin has a gradient at {site.name!r}")
        return margins.astype(np.float64), lengths.astype(np.float64)

    def operator_norms(self) -> Array:
        """|W|_2 of each layer as a linear operator at its real input size, stride and padding."""
        return self._remember("operator norms", lambda: operators.operator_norms(self.layers, self.run)).copy()

    def map(self, program: Callable[..., Any], *batched: Any, shared: Any = (), passes: int = 1, **fixed: Any) -> Any:
        """`program(f, *batch, *shared, **fixed)` over batches of the arrays, with its outputs joined as arrays.

        `f` is a `Forward`. A program is compiled once for each architecture and each value of `fixed`, so define
        it at the top level of a module. `passes` is about how many forward passes' tensors it holds at once.
        """
        outputs: list[Array] = []
        for rows, result in self._batches(program, batched, shared, passes, fixed):
            parts = tree.flatten(result)
            outputs = outputs or [np.empty((len(batched[0]), *part.shape[1:]), part.dtype) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        return tree.pack_sequence_as(result, outputs)

    def total(self, program: Callable[..., Any], *batched: Any, shared: Any = (), passes: int = 1, **fixed: Any) -> Any:
        """Like `map`, with the outputs summed over the batches."""
        results = (result for _, result in self._batches(program, batched, shared, passes, fixed))
        return functools.reduce(lambda sums, more: tree.map_structure(np.add, sums, more), results)

    def run(self, program: Callable[..., Any], *arguments: Any, **fixed: Any) -> Any:
        """`program(f, *arguments, **fixed)` in one compiled call, for work that is not example by example."""
        return self.bind(program, *arguments, **fixed)()

    def bind(self, program: Callable[..., Any], *arguments: Any, **fixed: Any) -> Callable[..., Any]:
        """`run` with its first arguments given, and copied to the device only once."""
        first = to_tensors(arguments)
        return lambda *more: Program(program, fixed, self._graph, self._weights()).once(first + to_tensors(more))

    def _batches(
        self, program: Callable[..., Any], batched: Sequence[Any], shared: Any, passes: int, fixed: dict[str, Any]
    ) -> Iterator[tuple[slice, Any]]:
        most = self.batch_size or programs.batch_size_for(self._graph, passes)
        return Program(program, fixed, self._graph, self._weights()).in_batches(batched, to_tensors(shared), most)

    def __copy__(self) -> "Network":
        """Shares what has been computed, and nothing that a measure can change."""
        network = Network.__new__(Network)
        vars(network).update(vars(self), _tensors=self._weights())
        return network

    def _derived(self, graph: Graph, kernels: Sequence[Array], biases: Sequence[Array]) -> "Network":
        network = copy.copy(self)
        network._make_model, network._load_initial, network._model = _no_model, None, None
        network._hold(graph, kernels, biases)
        return network

    def _follow_model(self) -> None:
        if (model := self._model) is not None and not all(map(np.array_equal, model.get_weights(), self._stored)):
            self._begin(self._graph, model.get_weights(), self._make_model, self._load_initial)
            self._model = model

    def _weights(self) -> Any:
        self._follow_model()
        if self._tensors is None:
            others = [self._others[index] for index in self._graph.other_weights]
            self._tensors = to_tensors([self._kernels, self._biases, others])
        return self._tensors

    def _layer(self, number: int) -> Layer:
        site = self.sites[self._graph.layers[number]]
        readers = [self.sites[index] for index in self._graph.consumers[site.index]]
        activated = readers[0] if [reader.kind for reader in readers] == ["activation"] else site
        linear, fused = self._graph.steps[site.index].linear, self._graph.steps[activated.index].fused
        assert linear
        weights = self._kernels[number], self._biases[number]
        return Layer(site.name, *weights, self.sites[site.inputs[0]], site, activated, fused, linear)

    def _logits(self, x: Array) -> Array:
        # By content, so that measures which draw the same sample share one pass.
        digest = hashlib.sha256(np.ascontiguousarray(x).data).digest()
        return self._remember((digest, x.shape, x.dtype.str), lambda: self.map(Forward.__call__, x))  # type: ignore[no-any-return]

    def _remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        self._follow_model()
        value: T = self._memory.pop(key) if key in self._memory else compute()
        self._memory[key] = value
        if len(self._memory) > _REMEMBERED:
            del self._memory[next(iter(self._memory))]
        return value


def _input_shape(model: KerasModel, given: Sequence[int] | None) -> tuple[int, ...]:
    declared = getattr(model, "input_shape", None)
    while isinstance(declared, list | dict):  # of several inputs, lowering says more
        declared = next(iter(declared.values() if isinstance(declared, dict) else declared))
    if declared and None not in declared[1:]:
        return tuple(declared[1:])
    if given is None:
        raise InputError("the model does not fix the shape of its input. Pass input_shape.")
    shape = (*given, declared[-1]) if declared and len(declared) == len(given) + 2 else tuple(given)
    if not model.built:
        model(np.zeros((1, *shape), np.float32))
    return tuple(own or size for own, size in zip(declared[1:], shape, strict=False)) if declared else shape


def _read_only(array: Array) -> Array:
    view = np.asarray(array, np.float32).view()
    view.flags.writeable = False
    return view


def _no_model() -> None:
    raise Unsupported("a network with changed weights has no Keras model")
