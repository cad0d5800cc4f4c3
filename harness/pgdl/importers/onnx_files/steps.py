"""An ONNX graph as a list of calls of PyTorch functions."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.importers.onnx_files.classical import standard_nodes
from pgdl.importers.onnx_files.operators import OPERATORS, Operator, torch_type
from pgdl.importers.onnx_files.reading import names_read, opset_of

_SINGLE_NUMBERS = ("min", "max", "constant_value", "axis", "k", "start", "limit", "delta")
_CONTROL_FLOW = ("If", "Loop")


@dataclass(frozen=True)
class Step:
    """One node. Tensors are known by their names, and "" is an operand that was left out."""

    kind: str
    function: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    computed_settings: Mapping[str, str] = field(default_factory=dict)  # the tensor that holds each of the others
    bodies: Mapping[str, "Body"] = field(default_factory=dict)  # of an If or a Loop
    outer_names: Mapping[str, str] = field(default_factory=dict)  # what the tensors around those are now called

    def call(self, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> dict[str, Tensor]:
        result = self.function(*(tensors[name] if name else None for name in self.inputs), **settings)
        return dict(zip(self.outputs, [result] if isinstance(result, Tensor) else result, strict=False))

    def settings_among(self, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        found = {key: tensors[name] for key, name in self.computed_settings.items()}
        plain = {key: value.item() if key in _SINGLE_NUMBERS else value.tolist() for key, value in found.items()}
        return {**self.settings, **plain}


@dataclass(frozen=True)
class Body:
    """A graph, or one that an `If` or a `Loop` holds, which may also read the tensors around it."""

    steps: list[Step]
    constants: dict[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, graph: onnx.GraphProto, opset: int) -> "Body":
        nodes, outputs = standard_nodes(graph), tuple(one.name for one in graph.output)
        _refuse_unknown(nodes)
        needed = {*outputs, *(name for node in nodes for name in names_read(node))}
        constants = {tensor.name: _as_tensor(tensor) for tensor in graph.initializer if tensor.name in needed}
        steps = []
        for node in nodes:
            if node.op_type == "Constant":
                constants[node.output[0]] = torch.as_tensor(_value(node.attribute[0]))
            else:
                steps.append(_control_step(node, opset) if node.op_type in _CONTROL_FLOW else _step(node, opset))
        return cls(steps, constants, tuple(one.name for one in graph.input), outputs)


@dataclass(frozen=True)
class StepSequence:
    steps: list[Step]
    constants: dict[str, Tensor]
    output: str

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "StepSequence":
        """Of a model with one output."""
        body = Body.of(model.graph, opset_of(model))
        return cls(body.steps, body.constants, body.outputs[0])


def _refuse_unknown(nodes: list[onnx.NodeProto]) -> None:
    names = {node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}" for node in nodes}
    unknown = sorted(names - {"Constant", *_CONTROL_FLOW, *OPERATORS})
    if any("Quantize" in name or "QLinear" in name or "Integer" in name for name in unknown):
        raise InputError("it is quantized, and so has no gradients. Give the model as it was before quantization.")
    if others := [name for name in unknown if "TreeEnsemble" in name or "SVM" in name]:
        raise InputError(f"it is no neural network: it uses {others[0]}. pgdl measures networks and linear models.")
    if unknown:
        raise InputError(
            f"it uses the operators {a_few(unknown)}, which pgdl does not run. If it is a neural network, give it in "
            "the framework that trained it."
        )


def _control_step(node: onnx.NodeProto, opset: int) -> Step:
    """It is never called: the rehearsal writes it out."""
    bodies = {one.name: Body.of(one.g, opset) for one in node.attribute}
    return Step(node.op_type, OPERATORS["Identity"], tuple(node.input), tuple(node.output), bodies=bodies)


def _step(node: onnx.NodeProto, opset: int) -> Step:
    function = OPERATORS[node.op_type]
    parameters = inspect.signature(function).parameters.values()
    keywords = {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
    roles = [operand.name for operand in onnx.defs.get_schema(node.op_type, opset).inputs]
    inputs, computed = [], {}
    for position, name in enumerate(node.input):
        role = roles[min(position, len(roles) - 1)]  # the last may repeat
        if role not in keywords:
            inputs.append(name)
        elif name:
            computed[role] = name
    settings = {attribute.name: _value(attribute) for attribute in node.attribute}
    settings |= {key: value for key, value in (("opset", opset), ("outputs", len(node.output))) if key in keywords}
    return Step(node.op_type, function, tuple(inputs), tuple(node.output), settings, computed)


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _as_tensor(value)
    return value.decode() if isinstance(value, bytes) else value


def _as_tensor(stored: onnx.TensorProto) -> Tensor:
    dtype = torch_type(stored.data_type)
    wide = np.float32 if dtype.is_floating_point else np.int64
    return torch.from_numpy(numpy_helper.to_array(stored).astype(wide)).to(dtype)
