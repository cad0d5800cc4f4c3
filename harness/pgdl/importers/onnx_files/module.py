"""A rehearsed ONNX graph as a PyTorch module."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pgdl.importers.onnx_files.inputs import OnnxInput
from pgdl.importers.onnx_files.operators import EMBEDDING, LINEAR, SELECT
from pgdl.importers.onnx_files.rehearsal import Growing, Rehearsed
from pgdl.importers.onnx_files.steps import Step

# The operands that were trained. A batch normalization's last two are statistics.
_TRAINED: dict[str, tuple[int, ...]] = {"Embedding": (1,), "PRelu": (1,), "HiddenProduct": (0, 1)}
_TRAINED |= dict.fromkeys(("Conv", "ConvTranspose", "Linear"), (1, 2))
_TRAINED |= dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2, 3))
_TRAINED |= {f"{kind}Normalization": (1, 2) for kind in ("Batch", "Layer", "Instance", "Group", "RMS")}


class OnnxModule(torch.nn.Module):
    """It takes images with their channels first; they are turned round for a graph that takes them last."""

    def __init__(self, rehearsed: Rehearsed, inputs: Sequence[OnnxInput]) -> None:
        super().__init__()
        constants, self._output = dict(rehearsed.sequence.constants), rehearsed.sequence.output
        steps = [_as_layer(step, constants) for step in rehearsed.sequence.steps]
        self._steps = _with_biases(steps, constants, rehearsed.shapes)
        self._inputs = tuple(one.name for one in inputs)
        self._channels_last = tuple(one.name for one in inputs if one.channels_last)
        self._attributes: dict[str, str] = {}  # under which each constant is kept
        for step in self._steps:
            for position, name in enumerate(step.inputs):
                if name in constants and name not in self._attributes:
                    self._keep(name, constants[name], trained=position in _TRAINED.get(step.kind, ()))
        tables = [constants[step.inputs[1]] for step in self._steps if step.kind == "Embedding"]
        if tables and all(one.dtype.is_floating_point for one in inputs):
            self.num_embeddings = min(map(len, tables))  # some columns are ids, so the lowering must probe with ids
        # The lowering tells architectures apart by a module's plain attributes.
        self.architecture = repr([(step.kind, step.inputs, step.settings) for step in self._steps])
        self.eval()

    def forward(self, *inputs: Tensor) -> Tensor:
        batch = inputs[0].shape[0]
        tensors = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        for name, x in zip(self._inputs, inputs, strict=True):
            tensors[name] = x.permute(0, 2, 3, 1) if name in self._channels_last else x
        with torch.device(inputs[0].device):
            for step in self._steps:
                tensors |= step.call(tensors, {key: _at(batch, value) for key, value in step.settings.items()})
        output: Tensor = tensors[self._output]
        return output if output.ndim == 2 else output.reshape(batch, -1)

    def _keep(self, name: str, tensor: Tensor, *, trained: bool) -> None:
        # PyTorch writes attributes' names into the Python that it generates, so they hold nothing but a word.
        attribute = "onnx_" + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-80:]
        if hasattr(self, attribute):
            attribute += f"__{len(self._attributes)}"
        self._attributes[name] = attribute
        if trained:
            self.register_parameter(attribute, torch.nn.Parameter(tensor.contiguous()))
        else:
            self.register_buffer(attribute, tensor.contiguous())


def _at(batch: int, setting: Any) -> Any:
    if isinstance(setting, list):
        return [_at(batch, item) for item in setting]
    return setting.at(batch) if isinstance(setting, Growing) else setting


def _as_layer(step: Step, constants: dict[str, Tensor]) -> Step:
    """A product with a constant matrix as a linear map, and a look-up in one as an embedding. Adds to `constants`."""
    first, second, *rest = (*step.inputs, "", "")
    settings = step.settings
    if step.kind == "Gather" and second in constants and not constants[second].ndim:
        chosen = {"axis": settings.get("axis", 0), "index": int(constants[second])}
        return Step("Select", SELECT, (first,), step.outputs, chosen)
    if step.kind == "Gather" and _is_matrix(constants.get(first)) and not settings.get("axis"):
        return Step("Embedding", EMBEDDING, (second, first), step.outputs)
    if step.kind not in ("Gemm", "MatMul") or not _is_matrix(constants.get(second)) or settings.get("transA"):
        return step
    offset = rest[0]
    kernel = constants[second] if settings.get("transB") else constants[second].T
    if offset and not (offset in constants and constants[offset].numel() in (1, len(kernel))):
        return step

    def scaled(name: str, tensor: Tensor, factor: float) -> str:
        if factor != 1 or tensor is not constants[name]:
            name = f"{name} {factor:g} {'x'.join(map(str, tensor.shape))}"
            constants[name] = factor * tensor
        return name

    operands = [first, scaled(second, kernel, settings.get("alpha", 1))]
    if offset:
        bias = constants[offset]
        bias = bias if bias.shape == (len(kernel),) else bias.flatten().expand(len(kernel))
        operands.append(scaled(offset, bias, settings.get("beta", 1)))
    return Step("Linear", LINEAR, tuple(operands), step.outputs)


def _is_matrix(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.ndim == 2 and tensor.is_floating_point()


def _with_biases(steps: list[Step], constants: dict[str, Tensor], shapes: dict[str, tuple[int, ...]]) -> list[Step]:
    """Many exporters write a layer's bias as an addition after it. Adds to `constants`."""
    readers = Counter(name for step in steps for name in step.inputs)
    joined = {step.outputs[0]: step for step in steps}
    for step in filter(lambda step: step.kind == "Add", steps):
        product, offset = sorted(step.inputs, key=constants.__contains__)
        layer = joined.get(product)
        if not (layer and layer.kind in ("Conv", "Linear") and offset in constants) or readers[product] > 1:
            continue
        shape, bias = shapes[product], constants[offset]
        channel_axis = 1 if layer.kind == "Conv" else len(shape) - 1
        along_channels = tuple(size if axis == channel_axis else 1 for axis, size in enumerate(shape))
        if not any(layer.inputs[2:]) and (1,) * (len(shape) - bias.ndim) + tuple(bias.shape) == along_channels:
            constants[name := f"{offset} flat"] = bias.flatten()
            del joined[product]
            joined[step.outputs[0]] = replace(layer, inputs=(*layer.inputs[:2], name), outputs=step.outputs)
    return list(joined.values())
