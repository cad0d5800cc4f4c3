"""From an ONNX file to a PyTorch module that is known to give what onnxruntime gives."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from pgdl.arrays import Array
from pgdl.data.kinds import CHANNEL_COUNTS, input_role, is_channels_first
from pgdl.errors import InputError
from pgdl.importers.onnx_files.module import OnnxModule
from pgdl.importers.onnx_files.operators import torch_type
from pgdl.importers.onnx_files.reading import read_model
from pgdl.importers.onnx_files.rehearsal import Mismatch, rehearse
from pgdl.importers.onnx_files.steps import StepSequence
from pgdl.importers.torch_models.lowering import TorchInput
from pgdl.network.importing import Shape

_PROBES = 3
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 5e-2  # of the largest output
_LARGEST_FIXED_BATCH = 4096


@dataclass(frozen=True)
class _OnnxInput:
    name: str
    batch: int | None  # where the graph fixes it
    shape: Shape  # of one example, as the graph takes it
    element: int  # ONNX's code for its type
    dtype: torch.dtype  # as the module takes it
    channels_last: bool

    def for_module(self, x: Array) -> torch.Tensor:
        tensor = torch.from_numpy(x).to(self.dtype)
        return tensor.movedim(-1, 1) if self.channels_last else tensor


def open_onnx(path: Path, data_shapes: Sequence[Shape]) -> tuple[OnnxModule, list[TorchInput]]:
    """`data_shapes` fill in the sizes that the graph leaves open."""
    try:
        model = read_model(path)
        sequence, inputs = StepSequence.of(model, _output(model)), _inputs(model, data_shapes)
        module = _module(model, sequence, inputs)
    except InputError as error:
        names_file = str(error).startswith(str(path.parent))
        raise InputError(str(error) if names_file else f"{path}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # onnx and onnxruntime raise many types, with no common base
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path}: is not a valid ONNX model ({cause}). Export it again.") from None
    shapes = [(one.shape[-1], *one.shape[:-1]) if one.channels_last else one.shape for one in inputs]
    return module, [TorchInput(i.name, shape, i.dtype) for i, shape in zip(inputs, shapes, strict=True)]


def _module(model: onnx.ModelProto, sequence: StepSequence, inputs: list[_OnnxInput]) -> OnnxModule:
    if inputs[0].batch is None:
        # A graph that declares an open batch often has a 1 written into it all the same.
        with contextlib.suppress(Mismatch):
            return _checked_module(model, sequence, inputs, fixed_batch=None)
    return _checked_module(model, sequence, inputs, inputs[0].batch or 1)


def _checked_module(
    model: onnx.ModelProto, sequence: StepSequence, inputs: list[_OnnxInput], fixed_batch: int | None
) -> OnnxModule:
    examples = {one.name: torch.empty(one.shape, dtype=one.dtype, device="meta") for one in inputs}
    turned = [one.name for one in inputs if one.channels_last]
    module = OnnxModule(rehearse(sequence, examples, fixed_batch), list(examples), turned)
    batch = inputs[0].batch or 1
    probes = {one.name: _probe(one, batch * _PROBES) for one in inputs}
    expected = _run_onnxruntime(model, sequence.output, probes, batch)
    with torch.no_grad():
        ours = module(*(one.for_module(probes[one.name]) for one in inputs)).numpy()
    is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
    allowed = (_HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE) * np.abs(np.nan_to_num(expected)).max()
    if ours.shape != expected.shape or not np.allclose(ours, expected, rtol=0, atol=allowed, equal_nan=True):
        raise Mismatch(
            "pgdl's reading of it does not give what onnxruntime gives. Export it in evaluation mode and with a "
            "dynamic batch axis, or give it in the framework that trained it."
        )
    return module


def _run_onnxruntime(model: onnx.ModelProto, output: str, probes: dict[str, Array], batch: int) -> Array:
    """(examples, outputs), a batch at a time."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    starts = range(0, batch * _PROBES, batch)
    results = [session.run([output], {name: x[i : i + batch] for name, x in probes.items()})[0] for i in starts]
    return np.concatenate([np.reshape(result, (batch, -1)) for result in results])


def _probe(given: _OnnxInput, count: int) -> Array:
    """Examples that differ. Ids are 0 or 1, which any table has, and masks end at different places."""
    dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(given.element), (count, *given.shape)
    random = np.random.default_rng(0)
    if input_role(given.name) == "types":
        return np.zeros(shape, dtype)
    if input_role(given.name) == "mask" and len(given.shape) == 1:
        return np.asarray(np.arange(shape[1]) < np.linspace(1, shape[1], count)[:, None], dtype)
    return np.asarray(
        random.random(shape) if given.dtype.is_floating_point and dtype.kind == "f" else random.integers(0, 2, shape),
        dtype,
    )


def _output(model: onnx.ModelProto) -> str:
    """Beside its scores, a graph may give the winning class, features, or the probabilities of its logits."""
    outputs = list(model.graph.output)
    scores = [one.name for one in outputs if torch_type(one.type.tensor_type.elem_type).is_floating_point]
    for word in ("logit", "prob", "softmax", "score", "pred", "output", ""):
        if len(named := [name for name in scores if word in name.casefold()]) == 1:
            return str(named[0])
    listed = ", ".join(one.name for one in outputs)
    raise InputError(f"its outputs are {listed}. pgdl takes a classifier with one output of class scores.")


def _inputs(model: onnx.ModelProto, data_shapes: Sequence[Shape]) -> list[_OnnxInput]:
    weights = {tensor.name for tensor in model.graph.initializer}  # which old files list as inputs too
    declared = [one for one in model.graph.input if one.name not in weights]
    if len(data_shapes) != len(declared):
        data_shapes = [data_shapes[0] if data_shapes else ()] * len(declared)  # a mask is as long as its ids
    return [_input(*pair, model) for pair in zip(declared, data_shapes, strict=True)]


def _input(declared: onnx.ValueInfoProto, data_shape: Shape, model: onnx.ModelProto) -> _OnnxInput:
    name, tensor = declared.name, declared.type.tensor_type
    sizes = [max(axis.dim_value, 0) for axis in tensor.shape.dim]  # 0 where open
    if tensor.elem_type in (onnx.TensorProto.STRING, onnx.TensorProto.UNDEFINED) or not sizes:
        raise InputError(f"its input {name!r} is not a batch of numbers. Export the network without its preprocessing.")
    batch, *shape = sizes
    if batch > _LARGEST_FIXED_BATCH or (batch > 1 and not shape):
        raise InputError(f"its input {name!r} has the shape {tuple(sizes)}. Export it with the batch axis first.")
    channels_last = len(shape) == 3 and _has_channels_last(shape, model)
    if 0 in shape:
        if len(shape) == 3 and len(data_shape) in (2, 3):
            image = (*data_shape[1:], data_shape[0]) if is_channels_first(data_shape) else (*data_shape, 1)[:3]
            data_shape = image if channels_last else (image[2], *image[:2])
        if len(data_shape) != len(shape):
            shown = ", ".join(str(size or "any") for size in shape)
            given = f"and the data has {data_shape}. Use its own data" if data_shape else "so give input_shape"
            raise InputError(f"its input {name!r} has the shape ({shown}), {given}.")
        shape = [size or filled for size, filled in zip(shape, data_shape, strict=True)]
    return _OnnxInput(name, batch or None, tuple(shape), tensor.elem_type, _dtype(declared, model), channels_last)


def _dtype(declared: onnx.ValueInfoProto, model: onnx.ModelProto) -> torch.dtype:
    """What the graph casts it to, if it does: Keras's ids are floats, and some pixels are bytes."""
    casts = [node for node in model.graph.node if node.op_type == "Cast" and node.input[0] == declared.name]
    targets = {torch_type(attribute.i) for node in casts for attribute in node.attribute if attribute.name == "to"}
    element = declared.type.tensor_type.elem_type
    if element == onnx.TensorProto.UINT8 and len(declared.type.tensor_type.shape.dim) > 2:
        return torch.float32
    return torch.int64 if torch.int64 in targets else torch_type(element)


def _has_channels_last(shape: list[int], model: onnx.ModelProto) -> bool:
    """ONNX convolves with the channels first, so a graph that takes them last moves them before it does."""
    if (shape[0] in CHANNEL_COUNTS) != (shape[2] in CHANNEL_COUNTS):
        return shape[2] in CHANNEL_COUNTS
    first = next((node for node in model.graph.node if node.op_type in ("Transpose", "Conv")), None)
    return first is not None and any(a.name == "perm" and a.ints == [0, 3, 1, 2] for a in first.attribute)
