"""What an ONNX graph takes: the shape, type and layout of each input, and where its batch lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import torch

from pgdl.arrays import Array
from pgdl.data.kinds import CHANNEL_COUNTS, input_role, is_channels_first
from pgdl.errors import InputError
from pgdl.importers.onnx_files.operators import torch_type
from pgdl.network.importing import Shape

_LARGEST_PROBES = 2**27  # numbers in one batch of one input
_READERS_OF_IDS = ("Cast", "Equal", "Greater", "Less", "Shape")  # any other may need the fractions of a float


@dataclass(frozen=True)
class OnnxInput:
    name: str
    batch: int | None  # where the graph fixes it
    batch_axis: int | None  # 1 where the steps of a sequence come first; None for a graph of one bare example
    shape: Shape  # of one example, as the graph takes it
    element: int  # ONNX's code for its type
    dtype: torch.dtype  # as the module takes it
    channels_last: bool

    def for_module(self, x: Array) -> torch.Tensor:
        tensor = torch.from_numpy(x).to(self.dtype)
        return tensor.movedim(-1, 1) if self.channels_last else tensor

    def for_onnxruntime(self, x: Array) -> Array:
        return x[0] if self.batch_axis is None else np.ascontiguousarray(np.moveaxis(x, 0, self.batch_axis))

    def probe(self, count: int) -> Array:
        """Examples that differ. Ids are 0 or 1, which any table has, and masks end at different places."""
        dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(self.element), (count, *self.shape)
        random = np.random.default_rng(0)
        if input_role(self.name) == "types":
            return np.zeros(shape, dtype)
        if input_role(self.name) == "mask" and len(self.shape) == 1:
            return np.asarray(np.arange(shape[1]) < np.linspace(1, shape[1], count)[:, None], dtype)
        is_continuous = self.dtype.is_floating_point and dtype.kind == "f"
        numbers = random.random(shape, np.float32) if is_continuous else random.integers(0, 2, shape, np.uint8)
        return np.asarray(numbers, dtype)


def inputs_of(model: onnx.ModelProto, output: onnx.ValueInfoProto, data_shapes: Sequence[Shape]) -> list[OnnxInput]:
    weights = {tensor.name for tensor in model.graph.initializer}  # which old files list as inputs too
    declared = [one for one in model.graph.input if one.name not in weights]
    if len(data_shapes) != len(declared):
        data_shapes = [data_shapes[0] if data_shapes else ()] * len(declared)  # a mask is as long as its ids
    return [_input(one, shape, model, output) for one, shape in zip(declared, data_shapes, strict=True)]


def _input(
    declared: onnx.ValueInfoProto, data_shape: Shape, model: onnx.ModelProto, output: onnx.ValueInfoProto
) -> OnnxInput:
    name, tensor = declared.name, declared.type.tensor_type
    shape = [max(axis.dim_value, 0) for axis in tensor.shape.dim]  # 0 where open
    if tensor.elem_type in (onnx.TensorProto.STRING, onnx.TensorProto.UNDEFINED) or not shape:
        raise InputError(f"its input {name!r} is not a batch of numbers. Export the network without its preprocessing.")
    batch_axis = _batch_axis(declared, output)
    batch = 1 if batch_axis is None else shape.pop(batch_axis)
    channels_last = len(shape) == 3 and _has_channels_last(shape, model)
    if 0 in shape:
        shape = _filled(name, shape, data_shape, channels_last=channels_last)
    if max(batch, 1) * np.prod(shape, dtype=float) > _LARGEST_PROBES:
        raise InputError(
            f"its input {name!r} takes {max(batch, 1):,} examples of shape {tuple(shape)} at once, past the limit of "
            f"{_LARGEST_PROBES:,} numbers. Export it with a dynamic batch axis, or for smaller inputs."
        )
    dtype = _dtype(declared, model)
    return OnnxInput(name, batch or None, batch_axis, tuple(shape), tensor.elem_type, dtype, channels_last)


def _batch_axis(declared: onnx.ValueInfoProto, output: onnx.ValueInfoProto) -> int | None:
    """The first, unless only the second has the name or the size of the output's rows, as `nn.LSTM` has it."""
    sizes, output_sizes = (
        [axis.dim_value or axis.dim_param for axis in one.type.tensor_type.shape.dim] for one in (declared, output)
    )
    if len(sizes) == 1:
        return None if isinstance(sizes[0], int) and sizes[0] > 1 else 0
    is_second = len(sizes) <= 3 and len(output_sizes) == 2 and sizes[0] != output_sizes[0] == sizes[1]
    # An open first axis before a 1 is the batch, in a graph whose output was declared for one example.
    return 1 if is_second and (isinstance(sizes[0], int) or isinstance(sizes[1], str)) else 0


def _filled(name: str, shape: list[int], data_shape: Shape, *, channels_last: bool) -> list[int]:
    """With the data's size for each that is open."""
    if len(shape) == 3 and len(data_shape) in (2, 3):
        image = (*data_shape[1:], data_shape[0]) if is_channels_first(data_shape) else (*data_shape, 1)[:3]
        data_shape = image if channels_last else (image[2], *image[:2])
    if len(data_shape) != len(shape):
        shown = ", ".join(str(size or "any") for size in shape)
        given = f"and the data has {data_shape}. Use its own data" if data_shape else "so give input_shape"
        raise InputError(f"its input {name!r} has the shape ({shown}), {given}.")
    return [size or filled for size, filled in zip(shape, data_shape, strict=True)]


def _dtype(declared: onnx.ValueInfoProto, model: onnx.ModelProto) -> torch.dtype:
    """What the graph casts it to, if it does: Keras's ids are floats, and some pixels are bytes."""
    readers = [node for node in model.graph.node if declared.name in node.input]
    casts = [node for node in readers if node.op_type == "Cast"]
    targets = {torch_type(attribute.i) for node in casts for attribute in node.attribute if attribute.name == "to"}
    element = declared.type.tensor_type.elem_type
    if element == onnx.TensorProto.UINT8 and len(declared.type.tensor_type.shape.dim) > 2:
        return torch.float32
    holds_only_ids = torch.int64 in targets and all(node.op_type in _READERS_OF_IDS for node in readers)
    return torch.int64 if holds_only_ids else torch_type(element)


def _has_channels_last(shape: list[int], model: onnx.ModelProto) -> bool:
    """ONNX convolves with the channels first, so a graph that takes them last moves them before it does."""
    if (shape[0] in CHANNEL_COUNTS) != (shape[2] in CHANNEL_COUNTS):
        return shape[2] in CHANNEL_COUNTS
    first = next((node for node in model.graph.node if node.op_type in ("Transpose", "Conv")), None)
    return first is not None and any(a.name == "perm" and a.ints == [0, 3, 1, 2] for a in first.attribute)
