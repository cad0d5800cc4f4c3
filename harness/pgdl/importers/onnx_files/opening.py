"""From an ONNX file to a PyTorch module that is known to give what onnxruntime gives."""

import contextlib
import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from pgdl.arrays import Array
from pgdl.errors import InputError
from pgdl.importers.onnx_files.classical import unzip_outputs
from pgdl.importers.onnx_files.inputs import OnnxInput, inputs_of
from pgdl.importers.onnx_files.module import OnnxModule
from pgdl.importers.onnx_files.operators import OPERATORS, torch_type
from pgdl.importers.onnx_files.reading import drop_unused_nodes, read_model
from pgdl.importers.onnx_files.rehearsal import Mismatch, rehearse
from pgdl.importers.onnx_files.steps import Step, StepSequence
from pgdl.importers.torch_models.lowering import TorchInput
from pgdl.network.importing import Shape

_PROBES = 3
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 5e-2  # of the largest output


def open_onnx(path: Path, data_shapes: Sequence[Shape]) -> tuple[OnnxModule, list[TorchInput]]:
    """`data_shapes` fill in the sizes that the graph leaves open."""
    try:
        model = read_model(path)
        unzip_outputs(model.graph)
        output = copy.copy(_output(model))
        model.graph.ClearField("output")
        model.graph.output.append(output)
        drop_unused_nodes(model.graph)
        sequence, inputs = StepSequence.of(model), inputs_of(model, output, data_shapes)
        module = _module(model, _with_batch_first(sequence, inputs), inputs)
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


def _with_batch_first(sequence: StepSequence, inputs: list[OnnxInput]) -> StepSequence:
    """Preceded by a transposition of each input that the graph takes with its batch second."""
    turns = [
        Step("Transpose", OPERATORS["Transpose"], (one.name,), (one.name,), {"perm": [1, 0, 2][: len(one.shape) + 1]})
        for one in inputs
        if one.batch_axis == 1
    ]
    return replace(sequence, steps=[*turns, *sequence.steps])


def _module(model: onnx.ModelProto, sequence: StepSequence, inputs: list[OnnxInput]) -> OnnxModule:
    if inputs[0].batch is None:
        # A graph that declares an open batch often has a 1 written into it all the same.
        with contextlib.suppress(Mismatch):
            return _checked_module(model, sequence, inputs, fixed_batch=None)
    return _checked_module(model, sequence, inputs, inputs[0].batch or 1)


def _checked_module(
    model: onnx.ModelProto, sequence: StepSequence, inputs: list[OnnxInput], fixed_batch: int | None
) -> OnnxModule:
    examples = {one.name: torch.empty(one.shape, dtype=one.dtype, device="meta") for one in inputs}
    module = OnnxModule(rehearse(sequence, examples, fixed_batch), inputs)
    batch = inputs[0].batch or 1
    count = batch * math.ceil(_PROBES / batch)  # onnxruntime must have whole batches
    probes = {one.name: one.probe(count) for one in inputs}
    feeds = [
        {one.name: one.for_onnxruntime(probes[one.name][start : start + batch]) for one in inputs}
        for start in range(0, count, batch)
    ]
    expected = _run_onnxruntime(model, sequence.output, feeds, batch)[:_PROBES]
    with torch.no_grad():
        ours = module(*(one.for_module(probes[one.name][:_PROBES]) for one in inputs)).numpy()
    is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
    allowed = (_HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE) * np.abs(np.nan_to_num(expected)).max()
    if ours.shape != expected.shape or not np.allclose(ours, expected, rtol=0, atol=allowed, equal_nan=True):
        raise Mismatch(
            "pgdl's reading of it does not give what onnxruntime gives. Export it in evaluation mode and with a "
            "dynamic batch axis, or give it in the framework that trained it."
        )
    return module


def _run_onnxruntime(model: onnx.ModelProto, output: str, feeds: list[dict[str, Array]], batch: int) -> Array:
    """(examples, outputs), a batch at a time."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return np.concatenate([np.reshape(session.run([output], feed)[0], (batch, -1)) for feed in feeds])


def _output(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    """Beside its scores, a graph may give the winning class, features, or the probabilities of its logits."""
    outputs = list(model.graph.output)
    scores = [one for one in outputs if torch_type(one.type.tensor_type.elem_type).is_floating_point]
    for word in ("logit", "prob", "softmax", "score", "pred", "output", ""):
        if len(named := [one for one in scores if word in one.name.casefold()]) == 1:
            return named[0]
    listed = ", ".join(one.name for one in outputs)
    raise InputError(f"its outputs are {listed}. pgdl takes a classifier with one output of class scores.")
