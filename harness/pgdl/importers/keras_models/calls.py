"""`KerasCall`: a node that Keras itself runs, for a layer that has no operation of ours."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from keras import tree

from pgdl.backends.tensors import Tensor, ops
from pgdl.importers.keras_models import dialects
from pgdl.importers.keras_models.state import LiveLayer
from pgdl.network.operations import Constant, Operation, Tensors

# These compute with state that is neither in their weights nor in their config.
_HIDDEN_STATE = ("Lambda", "Normalization", "IntegerLookup", "StringLookup", "Discretization", "TextVectorization")


@dataclass(frozen=True)
class InputSlot:
    """Stands in a call's arguments for one of the node's inputs, and says which other one is its mask."""

    position: int
    dtype: str
    mask: int | None = None


@dataclass(frozen=True)
class WeightSlot:
    """Stands for one of the node's weights, where an operation takes a variable as an argument."""

    position: int


@dataclass(frozen=True)
class KerasCall(Operation):
    """The node's weights are the layer's own, and then those of any `WeightSlot`. Several outputs come as a list."""

    operation: Any = field(compare=False)
    arguments: tuple[Any, dict[str, Any]] = field(compare=False)
    identity: Hashable
    mask_of_output: int | None = None  # to give, in place of the outputs, the mask of this one

    @classmethod
    def of(cls, operation: Any, arguments: tuple[Any, dict[str, Any]]) -> "KerasCall":
        return cls(operation, arguments, (_identity(operation), _hashable(arguments)))

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        own = len(getattr(self.operation, "weights", ()))

        def filled(item: Any) -> Any:
            if isinstance(item, WeightSlot):
                return weights[own + item.position]
            if not isinstance(item, InputSlot):
                return item
            tensor = ops.cast(inputs[item.position], item.dtype)
            if item.mask is not None:
                tensor = ops.copy(tensor)  # the mask is hung on the tensor, which other nodes read too
                dialects.set_keras_mask(tensor, inputs[item.mask])
            return tensor

        positional, named = tree.map_structure(filled, self.arguments)
        with dialects.in_float32(self.operation), dialects.with_weights(self.operation, weights[:own]):
            outputs = tree.flatten(self.operation(*positional, **named))
        if self.mask_of_output is not None:
            return dialects.get_keras_mask(outputs[self.mask_of_output])
        outputs = [_plain(output) for output in outputs]
        return outputs[0] if len(outputs) == 1 else outputs


def _plain(output: Tensor) -> Tensor:
    """In float32, and without a mask: masks travel as nodes of their own, which an edit of a tensor cannot drop."""
    if dialects.get_keras_mask(output) is not None:
        dialects.set_keras_mask(output, None)
    other_precision = "float" in dialects.dtype_name(output) and dialects.dtype_name(output) != "float32"
    return ops.cast(output, "float32") if other_precision else output


@dataclass(frozen=True, eq=False)
class _Unique:
    """Equal to nothing else."""


def _identity(operation: Any) -> Any:
    """Equal for operations that can share a trace. One with code or state of its own shares only with itself."""
    for part in dialects.layers_in(operation) or [operation]:
        functions = [value for name, value in vars(part).items() if name.endswith("activation") and callable(value)]
        builtin = dialects.is_builtin(type(part)) and dialects.builtin_name(part) not in (None, *_HIDDEN_STATE)
        if not builtin or not all(map(dialects.is_builtin, functions)):
            return LiveLayer.of(operation)
    try:
        return type(operation), _hashable(operation.get_config())
    except NotImplementedError:
        return LiveLayer.of(operation)


def _hashable(value: Any) -> Any:
    """By contents, whole: the text of a large array leaves most of it out."""
    if isinstance(value, Mapping):
        return tuple((key, _hashable(item)) for key, item in sorted(value.items()) if key != "name")
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, slice):
        return slice, _hashable((value.start, value.stop, value.step))
    if isinstance(value, bool | int | float | str | InputSlot | WeightSlot | None) or value is Ellipsis:
        return type(value), value
    if hasattr(value, "shape") and hasattr(value, "dtype") and hasattr(value, "__array__"):
        return Constant.of(dialects.to_array(value)).digest
    return _Unique()
