"""Seeing into models and custom layers, as the calls that they make."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import keras
from keras import tree

from pgdl.backends.tensors import Tensor
from pgdl.importers.keras_models import dialects


@dataclass(frozen=True)
class Call:
    """Of a layer or operation, on symbolic tensors."""

    operation: Any
    args: Any
    kwargs: dict[str, Any]
    outputs: list[Any]


@dataclass(frozen=True)
class FixedLookup:
    """An embedding of ids that are the same for every example, as positions are."""

    layer: Any
    ids: Any
    result: Tensor


@dataclass(frozen=True)
class Inside:
    """Symbolic inputs and outputs, and the calls between them in order."""

    inputs: list[Any]
    calls: list[Call]
    outputs: Any
    fixed_lookups: list[FixedLookup] = field(default_factory=list)


def inside_functional(model: Any) -> Inside:
    # Keras has no public way to walk a graph; this is the order in which it runs one.
    nodes = [node for depth in sorted(model._nodes_by_depth, reverse=True) for node in model._nodes_by_depth[depth]]
    outputs = model._nested_outputs if dialects.is_keras2(model) else model._outputs_struct
    return Inside(list(model.inputs), [_call_of(node) for node in nodes if not node.is_input], outputs)


def inside_custom(layer: Any, args: Any, kwargs: dict[str, Any], is_input: Callable[[Any], bool]) -> Inside | None:
    """A Keras 3 layer's `call` on symbolic tensors; None if it is not written in Keras's layers and operations.

    The inputs are those items of the flattened arguments for which `is_input` holds.
    """
    inputs: list[Any] = []

    def symbolic(item: Any) -> Any:
        if not is_input(item):
            return item
        inputs.append(keras.Input(tuple(item.shape[1:]), dtype=dialects.dtype_name(item)))
        return inputs[-1]

    try:
        flat = [symbolic(item) for item in tree.flatten((args, kwargs))]
        positional, named = tree.pack_sequence_as((args, kwargs), flat)
        with _unrecorded(layer), _variables_yielding(), _watching_embeddings(layer) as fixed_lookups:
            outputs = layer.call(*positional, **named)
            inside = Inside(inputs, _calls_behind(tree.flatten(outputs)), outputs, fixed_lookups)
    except Exception:  # any of the many ways in which other code fails on a symbolic tensor
        return None
    return inside if _uses_every_weight(inside, layer) else None


def for_any_batch(operation: Any, args: Any) -> Any:
    """Code that reshapes to `(ops.shape(x)[0], ...)` has left None for that size. `args` are the real arguments."""
    sizes = getattr(operation, "newshape", None)
    if not isinstance(sizes, list | tuple) or not sizes or sizes[0] is not None or None in sizes[1:]:
        return operation
    left_over = math.prod(args[0].shape[1:]) // math.prod(size for size in sizes[1:] if size != -1)
    return type(operation)((-1, *(left_over if size == -1 else size for size in sizes[1:])))


def _call_of(node: Any) -> Call:
    if hasattr(node, "call_args"):
        return Call(node.layer, node.call_args, dict(node.call_kwargs), tree.flatten(node.outputs))
    return Call(node.operation, node.arguments.args, dict(node.arguments.kwargs), node.outputs)


def _calls_behind(outputs: list[Any]) -> list[Call]:
    calls: dict[int, Call] = {}

    def visit(tensor: Any) -> None:
        history = tensor._keras_history
        node = history.operation._inbound_nodes[history.node_index]
        if not node.is_input and id(node) not in calls:
            for source in node.input_tensors:
                visit(source)
            calls[id(node)] = _call_of(node)

    for output in outputs:
        visit(output)
    return list(calls.values())


def _uses_every_weight(inside: Inside, layer: Any) -> bool:
    """An expression of variables alone is computed at once, and would pass for a constant."""
    used = [item for call in inside.calls for item in tree.flatten((call.args, call.kwargs))]
    used += [weight for call in inside.calls for weight in getattr(call.operation, "weights", ())]
    passed_on = {id(item) for item in used}
    used += [lookup.layer.embeddings for lookup in inside.fixed_lookups if id(lookup.result) in passed_on]
    return {id(weight) for weight in layer.weights} <= {id(item) for item in used}


@contextlib.contextmanager
def _unrecorded(layer: Any) -> Iterator[None]:
    """Keras notes every symbolic call in the layer, and the user's model is to stay as it was."""
    records = [nodes for part in dialects.layers_in(layer) for nodes in (part._inbound_nodes, part._outbound_nodes)]
    lengths = [len(nodes) for nodes in records]
    try:
        yield
    finally:
        for nodes, length in zip(records, lengths, strict=True):
            del nodes[length:]


@contextlib.contextmanager
def _variables_yielding() -> Iterator[None]:
    """`variable * tensor` fails on a symbolic tensor, unless the variable leaves the product to the tensor."""

    def yielding(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def unless_symbolic(variable: Any, other: Any) -> Any:
            return NotImplemented if isinstance(other, keras.KerasTensor) else method(variable, other)

        return unless_symbolic

    with contextlib.ExitStack() as patches:
        for name in ("__add__", "__sub__", "__mul__", "__truediv__"):
            patches.enter_context(mock.patch.object(keras.Variable, name, yielding(getattr(keras.Variable, name))))
        yield


@contextlib.contextmanager
def _watching_embeddings(layer: Any) -> Iterator[list[FixedLookup]]:
    seen: list[FixedLookup] = []

    def watch(embedding: Any) -> Callable[..., Tensor]:
        def call(inputs: Any) -> Tensor:
            seen.append(FixedLookup(embedding, inputs, type(embedding).call(embedding, inputs)))
            return seen[-1].result

        return call

    embeddings = [part for part in dialects.layers_in(layer) if dialects.builtin_name(part) == "Embedding"]
    try:
        for embedding in embeddings:
            vars(embedding)["call"] = watch(embedding)
        yield seen
    finally:
        for embedding in embeddings:
            del vars(embedding)["call"]
