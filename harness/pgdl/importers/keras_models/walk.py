"""Going through a Keras model on a few real inputs, and drafting a node for all that it does to them.

Keras computes every tensor on the way, so the shapes, types and masks are those that it really has.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import tree

from pgdl.backends.convolution import Convolution
from pgdl.backends.tensors import Tensor
from pgdl.importers.draft import Draft
from pgdl.importers.keras_models import dialects, opening, rules
from pgdl.importers.keras_models.attention import lower_attention
from pgdl.importers.keras_models.calls import InputSlot, KerasCall, WeightSlot
from pgdl.inspection.identity import identify
from pgdl.network.graph import Kind, Node
from pgdl.network.linear import Convolve
from pgdl.network.operations import Constant, NotZero, Pick, Repeat

_KINDS: dict[Kind, tuple[str, ...]] = {
    "activation": ("Activation", "ReLU", "PReLU", "ELU", "ThresholdedReLU", "Softmax", "Gelu", "LeakyRelu", "Elu"),
    "affine": ("BatchNormalization", "LayerScale"),  # the second is ConvNeXt's, in keras.applications
    "normalization": ("LayerNormalization", "GroupNormalization", "RMSNormalization", "UnitNormalization"),
}
_DIVISIONS = ("Divide", "TrueDivide")
_ARITHMETIC = ("Add", "Subtract", "Multiply", *_DIVISIONS)
_IDLE_WORDS = ("Dropout", "Random", "Noise", "Identity", "ActivityRegularization", "Cast", "ConvertToTensor")


@dataclass(frozen=True)
class _RealCall:
    """A call that Keras has just made on real tensors. `masks` are those that its inputs had then, by id."""

    operation: Any
    args: Any
    kwargs: dict[str, Any]
    masks: dict[int, Tensor]
    outputs: list[Tensor]

    @property
    def arguments(self) -> list[Any]:
        return [item for item in tree.flatten((self.args, self.kwargs)) if item is not None and item is not False]


class Walk:
    def __init__(self, model: Any, draft: Draft, inputs: list[Tensor]) -> None:
        self.draft = draft
        self.forces_training = False  # the model asks a layer for training mode, which we overrule
        self._positions = {id(variable): position for position, variable in enumerate(model.weights)}
        self._examples = len(inputs[0])
        self._nodes: dict[int, int] = {}
        self._alive: list[Tensor] = []  # an id stands for a tensor only while that tensor lives
        for tensor, node in zip(inputs, draft.starts, strict=True):
            self._note(tensor, node)

    def node_of(self, tensor: Tensor) -> int:
        return self._nodes[id(tensor)]

    def call(self, operation: Any, args: Any, kwargs: dict[str, Any], *, closed: bool = False) -> Any:
        """What Keras returns for the call. A `closed` layer or model becomes one node, which Keras runs."""
        name = None if closed else dialects.builtin_name(operation)
        self.forces_training |= kwargs.get("training") is True
        kwargs = {key: item for key, item in kwargs.items() if not (key.endswith("mask") and _is_nothing(item))}
        if name == "Sequential":
            return functools.reduce(lambda value, layer: self.call(layer, (value,), {}), operation.layers, args[0])
        if name == "Functional":
            given = args[0] if args else kwargs["inputs"]
            return self._follow(opening.inside_functional(operation), tree.flatten(given))
        if dialects.takes_argument(operation, "training"):
            args, kwargs = _in_inference(operation, args, kwargs)
        inputs = [item for item in tree.flatten((args, kwargs)) if self._is_known(item)]
        masks = {id(tensor): mask for tensor in inputs if (mask := dialects.get_keras_mask(tensor)) is not None}
        opened = None
        if name in (None, "Lambda") and not closed and not dialects.is_keras2(operation):
            opened = self._open(operation, args, kwargs, inputs, masks)
        elif name == "TimeDistributed" and dialects.builtin_name(operation.layer) == "Dense":
            opened = [self.call(operation.layer, (inputs[0],), {})]  # it maps the last axis with or without the wrapper
        result = operation(*args, **kwargs)
        made = _RealCall(operation, args, kwargs, masks, tree.flatten(result))
        self._require_rows(made)
        nodes = list(map(self.node_of, opened)) if opened else self._own_nodes(made, name) or self._keras_nodes(made)
        for number, (output, node) in enumerate(zip(made.outputs, nodes, strict=True)):
            self._note(output, node)
            mask = dialects.get_keras_mask(output)
            if mask is not None and not self._is_known(mask):
                self._note(mask, self._mask_node(made, number, opened and dialects.get_keras_mask(opened[number])))
        return result

    def _require_rows(self, call: _RealCall) -> None:
        """A site has a row for each example, or one for all. Code that merges the batch with an axis stays closed."""
        for output in call.outputs:
            if _dtype(output) == "float32" and len(output.shape) > 1 and output.shape[0] not in (1, self._examples):
                raise NotImplementedError(f"{call.operation.name} gives no row for each example")

    def _follow(self, inside: opening.Inside, inputs: list[Tensor]) -> Any:
        real = {id(symbol): tensor for symbol, tensor in zip(inside.inputs, inputs, strict=True)}
        for lookup in inside.fixed_lookups:
            if keras.ops.is_tensor(lookup.result) and not keras.backend.is_keras_tensor(lookup.ids):
                real[id(lookup.result)] = self._fixed_lookup(lookup)

        def known(item: Any) -> Any:
            return real.get(id(item), item)

        for call in inside.calls:
            args, kwargs = tree.map_structure(known, (call.args, call.kwargs))
            results = tree.flatten(self.call(opening.for_any_batch(call.operation, args), args, kwargs))
            real.update(zip(map(id, call.outputs), results, strict=True))
        return tree.map_structure(known, inside.outputs)

    def _open(
        self, layer: Any, args: Any, kwargs: dict[str, Any], inputs: list[Tensor], masks: dict[int, Tensor]
    ) -> list[Tensor] | None:
        """The outputs of a custom layer, by way of the calls inside it; None if these cannot be followed."""
        if dialects.takes_argument(layer, "mask") and len(inputs) == 1 and masks and "mask" not in kwargs:
            kwargs = kwargs | {"mask": masks[id(inputs[0])]}
        if (inside := opening.inside_custom(layer, args, kwargs, self._is_known)) is None:
            return None
        known = [item for item in tree.flatten((args, kwargs)) if self._is_known(item)]
        try:
            return list(tree.flatten(self._follow(inside, known)))
        except Exception:  # a call that took the size of the batch, which was None, can fail in any way on real tensors
            return None
        finally:
            for tensor in inputs:  # attention takes the masks off its inputs, and the real call is still to come
                dialects.set_keras_mask(tensor, masks.get(id(tensor)))

    def _fixed_lookup(self, lookup: opening.FixedLookup) -> Tensor:
        ids = dialects.to_array(lookup.ids).astype(np.int32)
        ids = ids[0] if ids.ndim > 1 and len(ids) == 1 else ids
        repeated = keras.ops.convert_to_tensor(np.broadcast_to(ids, (self._examples, *ids.shape)))
        node = Node("positions", "other", Repeat(Constant.of(ids)), (0,), ids.shape, dtype="int32")
        self._note(repeated, self.draft.add(node))
        return self.call(lookup.layer, (repeated,), {})

    def _own_nodes(self, call: _RealCall, name: str | None) -> list[int] | None:
        """By operations of ours, which any back end runs and any two models of one architecture share."""
        layer, arguments = call.operation, call.arguments
        if name is None or len(call.outputs) != 1 or not arguments or not self._is_known(arguments[0]):
            return None
        if getattr(layer, "lora_enabled", False) or getattr(layer, "quantization_mode", None):
            return None
        sources = tuple(self.node_of(item) for item in arguments if self._is_known(item))
        place = rules.Place(self.draft, self._positions, layer, sources, _shape(call.outputs[0]))
        node: int | None = None
        if any(word in name for word in _IDLE_WORDS) and _is_idle(name, arguments[0], call.outputs[0]):
            node = sources[0]
        elif name == "MultiHeadAttention":
            node = self._attention(call, place)
        elif name == "Matmul" and id(arguments[1]) in self._positions and len(arguments[1].shape) == 2:
            geometry = Convolution(tuple(arguments[1].shape), place.input_shape)
            node = place.add("layer", Convolve(geometry), stored=place.stored(arguments[1]))
        elif len(sources) == len(arguments) and (name in ("Embedding", "Flatten", "Reshape") or _is_float(call)):
            table = rules.MASK_BLIND if call.masks else rules.UNMASKED
            rule = rules.KERAS2_OPERATORS.get(layer.symbol) if name == "TFOpLambda" else table.get(name)
            node = rule(place) if rule else None
            if node is not None and name in rules.LAYERS_WITH_ACTIVATION:
                node = self._activated(place.after(node), call.outputs[0], fused=name != "Activation")
        return None if node is None else [node]

    def _attention(self, call: _RealCall, place: rules.Place) -> int | None:
        def mask_of(tensor: Tensor) -> int | None:
            return self.node_of(call.masks[id(tensor)]) if id(tensor) in call.masks else None

        if any(hasattr(item, "shape") and not self._is_known(item) for item in call.arguments):
            return None
        return lower_attention(place, call.args, call.kwargs, self.node_of, mask_of)

    def _activated(self, place: rules.Place, like: Tensor, *, fused: bool) -> int:
        """The layer's `activation` of the node at `place`. `like` is a tensor of that shape."""
        function = place.layer.activation
        if function is None or (dialects.is_builtin(function) and getattr(function, "__name__", "") == "linear"):
            return place.sources[0]
        if own := rules.activation_named(function):
            return place.add("activation", own, fused=fused)
        if not dialects.is_layer(function):
            if dialects.is_keras2(place.layer):
                self.draft.backend = "tensorflow"
            return place.add("activation", rules.Function(function, identify(function)), fused=fused)
        stand_in = like + 0
        self._note(stand_in, place.sources[0])
        node = self.node_of(self.call(function, (stand_in,), {}))
        if node != place.sources[0]:
            self.draft.nodes[node] = replace(self.draft.nodes[node], fused=fused)
        return node

    def _keras_nodes(self, call: _RealCall) -> list[int]:
        node = self._keras_node(call)
        if len(call.outputs) == 1:
            return [self.draft.add(replace(node, shape=_shape(call.outputs[0]), dtype=_dtype(call.outputs[0])))]
        listed = self.draft.add(node)
        return [
            self.draft.add(Node(node.name, "other", Pick(number), (listed,), _shape(output), dtype=_dtype(output)))
            for number, output in enumerate(call.outputs)
        ]

    def _keras_node(self, call: _RealCall) -> Node:
        operation, sources = call.operation, list[int]()
        weights = [self._positions[id(variable)] for variable in getattr(operation, "weights", ())]
        own = len(weights)

        def slot(item: Any) -> Any:
            if id(item) in self._positions:
                weights.append(self._positions[id(item)])
                return WeightSlot(len(weights) - own - 1)
            if not self._is_known(item):
                return item
            sources.append(self.node_of(item))
            if id(item) not in call.masks:
                return InputSlot(len(sources) - 1, dialects.dtype_name(item))
            sources.append(self.node_of(call.masks[id(item)]))
            return InputSlot(len(sources) - 2, dialects.dtype_name(item), len(sources) - 1)

        run = KerasCall.of(operation, tree.map_structure(slot, (call.args, call.kwargs)))
        if dialects.is_keras2(operation):
            self.draft.backend = "tensorflow"
        return Node(
            name=operation.name,
            kind=_kind(call, [self._is_known(item) for item in call.arguments], has_weights=bool(weights)),
            operation=run,
            inputs=tuple(sources),
            shape=(),
            weights=tuple(weights),
            channels_first=getattr(operation, "data_format", None) == "channels_first",
            description=type(operation).__name__,
        )

    def _mask_node(self, call: _RealCall, output: int, mask_inside: Tensor | None) -> int:
        mask = dialects.get_keras_mask(call.outputs[output])
        if mask_inside is not None and np.array_equal(dialects.to_array(mask_inside), dialects.to_array(mask)):
            return self.node_of(mask_inside)
        if dialects.builtin_name(call.operation) == "Embedding":
            source = self.node_of(call.arguments[0])
            return self.draft.add(Node("mask", "other", NotZero(), (source,), _shape(mask), dtype="bool"))
        node = self._keras_node(call)
        assert isinstance(node.operation, KerasCall)
        operation = replace(node.operation, mask_of_output=output)
        return self.draft.add(replace(node, kind="other", operation=operation, shape=_shape(mask), dtype="bool"))

    def _note(self, tensor: Tensor, node: int) -> None:
        self._nodes[id(tensor)] = node
        self._alive.append(tensor)

    def _is_known(self, item: Any) -> bool:
        return id(item) in self._nodes


def _in_inference(operation: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if dialects.is_keras2(operation):  # where `training` may come by position
        args, kwargs = operation._call_spec.set_arg_value("training", False, args, dict(kwargs), inputs_in_args=True)
        return tuple(args), kwargs
    return args, kwargs | {"training": False}


def _kind(call: _RealCall, varying: list[bool], *, has_weights: bool) -> Kind:
    """`varying` says, for each of the call's arguments, whether it depends on the examples."""
    name = dialects.builtin_name(call.operation) or ""
    for kind, names in _KINDS.items():
        if name in names:
            return kind
    if name in _ARITHMETIC:
        is_divisor = name in _DIVISIONS and not varying[0]
        return "affine" if sum(varying) == 1 and not call.masks and not is_divisor else "other"
    if has_weights:
        return "other" if _only_adds_tokens(call) else "unknown"
    if "Pool" in name:
        return "pooling"
    return "attention" if "Attention" in name else "other"


def _only_adds_tokens(call: _RealCall) -> bool:
    """Whether it is a layer that lengthens a sequence, and has no weights but some of the shape (1, tokens, width)."""
    weights, given, output = getattr(call.operation, "weights", ()), call.arguments[0], call.outputs[0]
    if not weights or len(dialects.layers_in(call.operation)) > 1 or len(getattr(given, "shape", ())) != 3:
        return False
    length, width = _shape(given)
    lengthens = len(output.shape) == 3 and output.shape[1] > length and output.shape[2] == width
    return lengthens and all(len(weight.shape) == 3 and tuple(weight.shape)[::2] == (1, width) for weight in weights)


def _is_idle(name: str, given: Tensor, output: Tensor) -> bool:
    """A cast between precisions counts, as we keep to float32."""
    if name in ("Cast", "ConvertToTensor"):
        return _dtype(given) == _dtype(output)
    return _shape(given) == _shape(output) and np.allclose(
        dialects.to_array(given), dialects.to_array(output), rtol=1e-6, atol=0, equal_nan=True
    )


def _is_nothing(mask: Any) -> bool:
    return all(item is None for item in tree.flatten(mask))


def _is_float(call: _RealCall) -> bool:
    return _dtype(call.outputs[0]) == "float32"


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, tensor.shape[1:]))


def _dtype(tensor: Tensor) -> str:
    name = dialects.dtype_name(tensor)
    if "float" in name:
        return "float32"
    return "bool" if name == "bool" else "int32"
