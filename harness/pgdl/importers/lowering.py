"""From a Keras model, however it is written, to the steps of a graph."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
from keras import layers, tree

from pgdl.backends.tensors import Tensor
from pgdl.errors import Unsupported
from pgdl.network.graph import Kind, Step
from pgdl.network.linear import Linear, Stored

_CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D, layers.DepthwiseConv1D, layers.DepthwiseConv2D)
_SEPARABLE = (layers.SeparableConv1D, layers.SeparableConv2D)
_IDLE = (layers.Dropout, layers.GaussianNoise, layers.GaussianDropout, layers.AlphaDropout, layers.Identity)
_KINDS: dict[Kind, tuple[type, ...]] = {
    "activation": (layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.ELU, layers.Softmax),
    "affine": (layers.BatchNormalization, layers.Normalization, layers.Rescaling),
    "normalization": (
        layers.LayerNormalization,
        layers.GroupNormalization,
        layers.RMSNormalization,
        layers.UnitNormalization,
    ),
}
_ACTIVATION_OPS = {"Relu", "Relu6", "Gelu", "Silu", "Tanh", "Sigmoid", "Softmax", "LogSoftmax", "LeakyRelu", "Elu"}


@dataclass(frozen=True)
class _Value:
    step: Step
    spec: keras.KerasTensor


def lower(model: keras.Model, input_shape: tuple[int, ...]) -> tuple[list[Step], Step]:
    """The steps in order, with nested models opened and what is idle at inference left out; and the output."""
    lowering = _Lowering(model, input_shape)
    # A mask travels beside the tensors, where only Keras's own code can carry it.
    masked = any(
        isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", 0) for layer in model._flatten_layers()
    )
    outputs = tree.flatten((lowering.opaque if masked else lowering.call)(model, (lowering.input,), {}))
    if len(outputs) != 1:
        raise Unsupported(f"the model has {len(outputs)} outputs, and a classifier has one")
    return lowering.steps, outputs[0].step


class _Lowering:
    def __init__(self, model: keras.Model, input_shape: tuple[int, ...]) -> None:
        self.positions = {id(variable): position for position, variable in enumerate(model.weights)}
        self.steps = [Step("input", "input", [], input_shape)]
        self.input = _Value(self.steps[0], keras.KerasTensor((None, *input_shape)))

    def call(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        own_call = type(operation).call
        if isinstance(operation, keras.Sequential) and own_call is keras.Sequential.call:
            return functools.reduce(lambda value, layer: self.call(layer, (value,), {}), operation.layers, args[0])
        if isinstance(operation, keras.Function) and own_call.__module__.startswith("keras."):
            return self._functional(operation, tree.flatten(args[0]))
        if isinstance(operation, _IDLE) and own_call.__module__.startswith("keras."):
            return args[0]
        if type(operation) is layers.Activation:
            return self._activation(operation, operation.activation, args[0], fused=False)
        plain = not getattr(operation, "lora_enabled", False) and not getattr(operation, "quantization_mode", None)
        if plain and type(operation) in (layers.Dense, *_CONVOLUTIONS, *_SEPARABLE):
            return self._activation(operation, operation.activation, self._linear(operation, args[0]), fused=True)
        return self.opaque(operation, args, kwargs)

    def _functional(self, model: Any, inputs: list[_Value]) -> Any:
        if len(inputs) != len(model.inputs):
            raise Unsupported(f"the model {model.name!r} has {len(model.inputs)} inputs, and a classifier has one")
        values = {id(tensor): value for tensor, value in zip(model.inputs, inputs, strict=True)}

        def known(item: Any) -> Any:
            return values.get(id(item)) if isinstance(item, keras.KerasTensor) else item

        # Keras has no public way to walk a graph; this is the order in which it runs one.
        for depth in sorted(model._nodes_by_depth, reverse=True):
            for node in model._nodes_by_depth[depth]:
                if not node.is_input and all(id(tensor) in values for tensor in node.input_tensors):
                    results = tree.flatten(self.call(node.operation, *node.arguments.convert(known)))
                    values.update(zip(map(id, node.outputs), results, strict=True))
        return tree.map_structure(known, model._outputs_struct)

    def _linear(self, layer: Any, value: _Value) -> _Value:
        first = getattr(layer, "data_format", None) == "channels_first"
        shape = value.step.shape[1:] + value.step.shape[:1] if first else value.step.shape
        output = tuple(layer.compute_output_shape(value.spec.shape)[1:])
        bias = self._position(layer.bias if layer.use_bias else None)
        if type(layer) is layers.Dense:
            return self._layer(layer, value, output, Linear(tuple(layer.kernel.shape), shape), layer.kernel, bias)
        kernel = layer.depthwise_kernel if type(layer) in _SEPARABLE else layer.kernel
        *taps, fan_in, outputs = kernel.shape
        if hasattr(layer, "depth_multiplier"):
            fan_in, outputs = 1, fan_in * outputs
        strides, dilation = tuple(layer.strides), tuple(layer.dilation_rate)
        linear = Linear((*taps, fan_in, outputs), shape, strides, dilation, ((0, 0),) * len(taps), first)
        causal = (((taps[0] - 1) * dilation[0], 0),)
        convolution = replace(
            linear, pads={"same": linear.same_pads(), "causal": causal, "valid": linear.pads}[layer.padding]
        )
        if type(layer) not in _SEPARABLE:
            return self._layer(layer, value, output, convolution, kernel, bias)
        positions, ones = output[1:] if first else output[:-1], (1,) * len(taps)
        between = (outputs, *positions) if first else (*positions, outputs)
        value = self._layer(layer, value, between, convolution, kernel, None)
        mixing = Linear(tuple(layer.pointwise_kernel.shape), (*positions, outputs), ones, ones, linear.pads, first)
        return self._layer(layer, value, output, mixing, layer.pointwise_kernel, bias)

    def _layer(
        self, layer: Any, value: _Value, shape: tuple[int, ...], linear: Linear, kernel: Any, bias: int | None
    ) -> _Value:
        stored = Stored(self.positions[id(kernel)], bias)
        return self._add(Step(layer.name, "layer", [value.step], shape, linear=linear, stored=stored, source=layer))

    def _activation(self, layer: Any, function: Any, value: _Value, *, fused: bool) -> _Value:
        if function in (None, keras.activations.linear):
            return value
        if isinstance(function, keras.Layer):
            result: _Value = self.call(function, (value,), {})
            result.step.fused = fused
            return result
        step = Step(layer.name, "activation", [value.step], value.step.shape, function, fused=fused, source=function)
        step.function = lambda inputs, _: function(inputs[0])
        return self._add(step)

    def opaque(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A step that Keras itself runs."""
        kwargs = {key: item for key, item in kwargs.items() if not (key == "mask" and not any(tree.flatten(item)))}
        if getattr(operation, "_call_has_training_arg", False):
            kwargs["training"] = False
        flat = tree.flatten((args, kwargs))
        slots = [position for position, item in enumerate(flat) if isinstance(item, _Value)]
        variables = list(getattr(operation, "weights", ()))

        def filled(inputs: Sequence[Any]) -> Any:
            given = dict(zip(slots, inputs, strict=True))
            return tree.pack_sequence_as((args, kwargs), [given.get(i, item) for i, item in enumerate(flat)])

        def run(inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
            positional, named = filled(inputs)
            with _in_float32(operation), keras.StatelessScope(list(zip(variables, weights, strict=True))):
                return operation(*positional, **named)

        positional, named = filled([flat[slot].spec for slot in slots])
        with _in_float32(operation):
            result = operation.compute_output_spec(*positional, **named)
        identity = (_identity(operation), repr(filled([None] * len(slots))))
        inputs, weights = [flat[slot].step for slot in slots], tuple(self.positions[id(v)] for v in variables)
        step = Step(operation.name, _kind(operation), inputs, (), identity, run, weights, source=operation)
        if isinstance(result, keras.KerasTensor):
            return self._add(step, result)
        self.steps.append(step)
        picks = [
            self._add(Step(step.name, "other", [step], (), ("pick", index), functools.partial(_pick, index)), spec)
            for index, spec in enumerate(tree.flatten(result))
        ]
        return tree.pack_sequence_as(result, picks)

    def _add(self, step: Step, spec: keras.KerasTensor | None = None) -> _Value:
        if spec is not None:
            step.shape = tuple(size or 1 for size in spec.shape[1:])
        self.steps.append(step)
        return _Value(step, keras.KerasTensor((None, *step.shape)) if spec is None else spec)

    def _position(self, variable: Any) -> int | None:
        return None if variable is None else self.positions[id(variable)]


def _pick(index: int, inputs: Sequence[Tensor], _: Sequence[Tensor]) -> Tensor:
    return tree.flatten(inputs[0])[index]


def _kind(operation: Any) -> Kind:
    name, builtin = type(operation).__name__, type(operation).__module__.startswith("keras.")
    for kind, classes in _KINDS.items():
        if type(operation) in classes:
            return kind
    if getattr(operation, "weights", None):
        return "unknown"
    if builtin and "Pool" in name:
        return "pooling"
    return "activation" if builtin and name in _ACTIVATION_OPS else "other"


def _identity(operation: Any) -> Any:
    """Equal for operations that can share a trace. What has code or constants of its own shares with no other."""
    constants = isinstance(operation, layers.Lambda | layers.Normalization | layers.Rescaling)
    if constants or getattr(operation, "_layers", None) or not type(operation).__module__.startswith("keras."):
        return operation
    config = {key: item for key, item in operation.get_config().items() if key not in ("name", "dtype")}
    return type(operation), repr(config)


@contextlib.contextmanager
def _in_float32(operation: Any) -> Iterator[None]:
    """Half precision is for training faster; it would put rounding noise into every measure."""
    inner = operation._flatten_layers() if isinstance(operation, keras.Layer) else []
    mixed = [(layer, layer.dtype_policy) for layer in inner if layer.dtype_policy.name.startswith("mixed")]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy
